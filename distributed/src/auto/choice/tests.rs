//! The choice on made-up facts and events.

use biloba_core::{Deadline, Precision, error};

use super::*;
use crate::auto::facts::{Diagonal, Facts};
use crate::auto::piece::Piece;
use crate::auto::survey::{Smooth, Survey};
use crate::context::strategy::Methods;

const LARGE: u64 = 1_000_000;

/// For a matrix with 7 entries a row, on two cores.
fn choice(rows: u64, hermitian: bool, diagonal: Diagonal) -> Choice {
    choice_on_nodes(rows, hermitian, diagonal, None, Survey::PLAIN)
}

/// For a large matrix of which a piece has been looked at.
fn choice_after(hermitian: bool, piece: Piece) -> Choice {
    choice_of(Facts { piece, ..facts(LARGE, hermitian, Diagonal::Strong) })
}

fn facts(rows: u64, hermitian: bool, diagonal: Diagonal) -> Facts {
    Facts {
        rows,
        is_slight: rows < LARGE,
        hermitian,
        symmetric: hermitian,
        methods: Methods::Any,
        diagonal: Some(diagonal),
        coupling: None,
        has_schur: false,
        survey: Survey::PLAIN,
        piece: Piece::UNKNOWN,
        spread_limit_mb: None,
    }
}

fn choice_on_nodes(
    rows: u64,
    hermitian: bool,
    diagonal: Diagonal,
    spread_limit_mb: Option<usize>,
    survey: Survey,
) -> Choice {
    choice_of(Facts { survey, spread_limit_mb, ..facts(rows, hermitian, diagonal) })
}

fn choice_of(facts: Facts) -> Choice {
    let rows = facts.rows as f64;
    let model = CostModel {
        rows,
        entries: 7.0 * rows,
        cores: 2.0,
        node_cores: 2.0,
        gpu_cores: None,
        limit_mb: 2000,
    };
    Choice::new(Plan::new(&Method::auto(), facts, true), Some(model), Vec::new())
}

fn told(action: &Action) -> String {
    match action {
        Action::Analyse(stage) => format!("analyse {}", stage.name()),
        Action::Sample(stage) => format!("sample {}", stage.name()),
        Action::Build(stage) => format!("build {}", stage.name()),
        Action::Factor(stage) => format!("factor {}", stage.name()),
        other => format!("{other:?}"),
    }
}

/// A choice whose first stage, CG with multigrid, is running.
fn running() -> (Choice, Method) {
    let mut choice = choice(LARGE, true, Diagonal::Strong);
    let Action::Build(stage) = choice.step(Event::Wanted) else { panic!("no stage to build") };
    assert_eq!(stage.name(), "cg with amg");
    assert_eq!(choice.step(Event::Built(Ok(()))), Action::Continue);
    (choice, *stage)
}

/// Iterates at a steady `rate` from iteration `from`, until the tolerance or another action.
fn iterate(choice: &mut Choice, stage: &Method, rate: f64, from: usize) -> (usize, Action) {
    let (stop, deadline) = (stage.stop(Precision::F64), Deadline::default());
    let all: Vec<_> = (1..=1000).map(|k| rate.powi(k)).take_while(|&it| it > stop.rtol).collect();
    let step = |total| {
        let residuals = &all[..total];
        let values = if stage.name().ends_with("jacobi") { LARGE } else { 10 * LARGE };
        let iteration = Iteration { stage, values, total, residuals, stop, deadline };
        (total, choice.step(Event::Iterated(iteration)))
    };
    let other = (from..=all.len()).map(step).find(|(_, action)| *action != Action::Continue);
    other.unwrap_or((all.len(), Action::Continue))
}

fn cost(flops: f64) -> Cost {
    Cost { flops, bytes: 1e8, peak_bytes: 2e8, precision: Precision::F64 }
}

fn sampled(flops: f64) -> Event<'static> {
    Event::Sampled(Some(Sampled { cost: cost(flops), compression: 1.0 }))
}

fn analysed(flops: f64) -> Event<'static> {
    Event::Analysed(Ok(cost(flops)))
}

/// What follows `event` if a sample shows the factors to be dear.
fn without_factors(choice: &mut Choice, event: Event<'_>) -> String {
    match choice.step(event) {
        Action::Sample(_) => told(&choice.step(sampled(1e15))),
        action => told(&action),
    }
}

fn failed(stage: &Method, reason: Reason) -> Event<'_> {
    Event::Failed { stage, reason, note: Some("it failed".into()) }
}

#[test]
fn the_first_stage_follows_from_the_facts() {
    let cases = [
        (100, true, Diagonal::Strong, "factor cg with cholesky"),
        (100, false, Diagonal::HasZeros, "factor fgmres with lu"),
        (LARGE, false, Diagonal::Dominant, "build bicgstab with jacobi"),
        (LARGE, false, Diagonal::Strong, "build bicgstab with amg"),
        (LARGE, true, Diagonal::Mixed, "build minres with jacobi"),
    ];
    for (rows, hermitian, diagonal, expected) in cases {
        assert_eq!(
            without_factors(&mut choice(rows, hermitian, diagonal), Event::Wanted),
            expected
        );
    }
}

#[test]
fn the_coarse_space_follows_from_the_smooth_errors() {
    for (hermitian, smooth, node_size, expected) in [
        (true, Smooth::Vertices, 1, "build cg with pmg"),
        (true, Smooth::Some, 4, "build cg with pmg"),
        (true, Smooth::Components, 3, "build cg with amg"),
        (false, Smooth::Some, 2, "build fgmres with cpr"),
        (false, Smooth::Components, 4, "build bicgstab with block-ilu"),
    ] {
        let survey = Survey { smooth, node_size, ..Survey::PLAIN };
        let mut choice = choice_on_nodes(LARGE, hermitian, Diagonal::OneSign, None, survey);
        assert_eq!(without_factors(&mut choice, Event::Wanted), expected);
    }
}

#[test]
fn cheap_factors_come_before_a_doubtful_stage_unless_time_is_limited() {
    let doubtful = || choice_after(true, Piece { low_share: 0.08, ..Piece::UNKNOWN });
    assert_eq!(told(&doubtful().step(Event::Hurried)), "build cg with amg");
    for (flops, expected) in [(1e9, "factor fgmres with ldlt"), (1e15, "build cg with amg")] {
        let mut choice = doubtful();
        assert_eq!(told(&choice.step(Event::Wanted)), "sample fgmres with ldlt");
        assert_eq!(told(&choice.step(sampled(1e9))), "analyse fgmres with ldlt");
        assert_eq!(told(&choice.step(analysed(flops))), expected);
    }
}

#[test]
fn an_easy_matrix_gets_a_local_preconditioner() {
    for (hermitian, jacobi, expected) in [
        (true, 40.0, "build cg with jacobi"),
        (true, 900.0, "build cg with amg"),
        (false, 25.0, "build bicgstab with jacobi"),
        (false, 120.0, "build bicgstab with ilu"),
        (false, 900.0, "build bicgstab with amg"),
    ] {
        let mut choice = choice_after(hermitian, Piece { jacobi, ..Piece::UNKNOWN });
        assert_eq!(without_factors(&mut choice, Event::Wanted), expected);
    }
}

#[test]
fn an_indefinite_piece_closes_the_definite_stages() {
    let mut choice = choice_after(true, Piece { is_indefinite: true, ..Piece::UNKNOWN });
    assert_eq!(without_factors(&mut choice, Event::Wanted), "build minres with jacobi");
}

#[test]
fn a_trial_of_jacobi_ends_soon_if_the_matrix_is_not_easy() {
    for (rate, most, expected) in [(0.6, 36, Action::Continue), (0.97, 31, Action::Abandon)] {
        let mut choice = choice_after(true, Piece { jacobi: 30.0, ..Piece::UNKNOWN });
        let Action::Build(stage) = choice.step(Event::Wanted) else { panic!("no stage to build") };
        choice.step(Event::Built(Ok(())));
        assert_eq!(stage.name(), "cg with jacobi");
        let (taken, action) = iterate(&mut choice, &stage, rate, 1);
        assert!(taken <= most && action == expected, "{taken}, {action:?}");
        let line = choice.ledger.notes().next().unwrap();
        assert!(line.contains("to take 30 iterations") && line.contains(&format!("took {taken},")));
    }
}

#[test]
fn many_right_hand_sides_of_one_matrix_pay_for_factors() {
    let first_asked = |columns, last, is_renewed| {
        let (mut choice, stage) = running();
        (1..=100).find(|_| {
            if is_renewed {
                choice.step(Event::Renewed);
            }
            choice.step(Event::Started { last, stage: &stage, values: 10 * LARGE, columns })
                != Action::Continue
        })
    };
    assert_eq!(first_asked(100, 25, true), Some(1));
    assert!(first_asked(1, 25, false).is_some_and(|solve| solve < 10));
    // Each new matrix would have to be factored, which only slow solves repay.
    assert_eq!(first_asked(1, 25, true), None);
    assert!(first_asked(1, 100, true).is_some_and(|solve| solve < 10));

    // If they cannot be made after all, the stage stays.
    let ((mut choice, stage), error) = (running(), error!(Numerical, "a pivot"));
    choice.step(Event::Started { last: 0, stage: &stage, values: 10 * LARGE, columns: 100 });
    choice.step(sampled(1e9));
    assert_eq!(told(&choice.step(analysed(1e9))), "factor fgmres with ldlt");
    let failure = Event::Built(Err(Setback { error: &error, is_late: false }));
    assert_eq!(choice.step(failure), Action::GiveUp);
}

#[test]
fn a_quick_stage_is_left_alone() {
    let (mut choice, stage) = running();
    assert_eq!(iterate(&mut choice, &stage, 0.5, 1), (26, Action::Continue));
    assert!(choice.notes.is_empty());
}

#[test]
fn a_slow_stage_gives_way_to_cheap_factors() {
    let (mut choice, stage) = running();
    let (iteration, action) = iterate(&mut choice, &stage, 0.99, 1);
    assert!((FIRST_REVIEW..2 * FIRST_REVIEW).contains(&iteration), "{iteration}");
    assert_eq!(told(&action), "sample fgmres with ldlt");
    assert_eq!(told(&choice.step(sampled(1e9))), "analyse fgmres with ldlt");
    assert_eq!(choice.step(analysed(1e9)), Action::Abandon);
    assert_eq!(told(&choice.step(failed(&stage, Reason::Stagnated))), "factor fgmres with ldlt");
    assert!(
        choice.notes.len() == 2
            && choice.notes[1].starts_with(&format!("after {iteration} iterations"))
    );
}

#[test]
fn dear_factors_are_sampled_once_and_not_analysed() {
    let (mut choice, stage) = running();
    let (iteration, _) = iterate(&mut choice, &stage, 0.99, 1);
    assert_eq!(choice.step(sampled(1e15)), Action::Continue);
    assert_eq!(iterate(&mut choice, &stage, 0.99, iteration + 1), (1000, Action::Continue));
}

#[test]
fn a_limit_rules_factors_out_unless_it_is_of_time() {
    let error = error!(Limit, "too much");
    for is_late in [false, true] {
        let (mut choice, stage) = running();
        let (iteration, _) = iterate(&mut choice, &stage, 0.99, 1);
        choice.step(sampled(1e9));
        let refusal = Event::Analysed(Err(Setback { error: &error, is_late }));
        assert_eq!(choice.step(refusal), Action::Continue);
        assert_eq!(choice.obstacle, (!is_late).then_some(Cause::MemoryLimit { megabytes: 2000 }));
        let (_, later) = iterate(&mut choice, &stage, 0.99, iteration + 1);
        assert_eq!(matches!(later, Action::Analyse(_)), is_late);
    }
}

#[test]
fn indefiniteness_closes_the_definite_stages() {
    let cases =
        [(Reason::Stagnated, "build cg with ic"), (Reason::Indefinite, "build minres with jacobi")];
    for (reason, expected) in cases {
        let (mut choice, stage) = running();
        assert_eq!(without_factors(&mut choice, failed(&stage, reason)), expected);
        assert_eq!(choice.notes, ["it failed"]);
    }
}

#[test]
fn ilut_is_weighed_against_the_direct_solver() {
    for (flops, expected) in [(1e9, "factor fgmres with lu"), (1e15, "build gmres with ilut")] {
        let mut choice = choice(LARGE, false, Diagonal::HasZeros);
        choice.step(Event::Wanted);
        assert_eq!(told(&choice.step(Event::Sampled(None))), "analyse fgmres with lu");
        assert_eq!(told(&choice.step(analysed(flops))), expected);
    }
}

#[test]
fn a_stage_that_cannot_be_built_is_passed_over() {
    let (numerical, invalid) = (error!(Numerical, "a pivot"), error!(InvalidInput, "a hint"));
    let cases = [
        (&numerical, false, "factor fgmres with ldlt"),
        (&invalid, false, "GiveUp"),
        (&numerical, true, "GiveUp"),
    ];
    for (error, is_late, expected) in cases {
        let mut choice = choice(100, true, Diagonal::Strong);
        choice.step(Event::Wanted);
        assert_eq!(told(&choice.step(Event::Built(Err(Setback { error, is_late })))), expected);
        let is_kept = choice.plan.open().any(|(_, it)| it.method.name() == "cg with cholesky");
        assert_eq!(is_kept, is_late);
    }
}

#[test]
fn mumps_comes_last_where_the_factors_pass_one_of_several_nodes() {
    let (limit, numerical) = (error!(Limit, "too much"), error!(Numerical, "no good"));
    for (spread, error, is_tried) in
        [(Some(500), &limit, true), (Some(500), &numerical, false), (None, &limit, false)]
    {
        let mut choice = choice_on_nodes(LARGE, false, Diagonal::HasZeros, spread, Survey::PLAIN);
        let (setback, mut asked) = (Setback { error, is_late: false }, Vec::new());
        choice.step(Event::Wanted);
        choice.step(Event::Sampled(None));
        let mut action = choice.step(Event::Analysed(Err(setback)));
        while let Action::Build(stage) | Action::Factor(stage) = action {
            asked.push(stage.precond);
            action = choice.step(Event::Built(Err(setback)));
        }
        let mumps = crate::Precond::mumps().memory_limit_mb(500);
        assert_eq!(
            (asked.len(), asked.last() == Some(&mumps)),
            (2 + usize::from(is_tried), is_tried)
        );
    }
}
