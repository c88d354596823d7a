use biloba::ErrorKind::{Format, InvalidInput};
use biloba::comm::testing::rank_test;
use biloba::{Context, Method, Precision, Precond, Smoother};

use crate::layout::{assert_fails, context};
use crate::{LAPLACE, stencil, vectors};

const NESTED: &str = r#"
solver = "fgmres"
rtol = 1e-11
restart = 20

[precond]
type = "solver"
precision = "f32"

[precond.method]
solver = "cg"
max_iters = 40

[precond.method.precond]
type = "schwarz"
overlap = 2
local = { type = "ic" }
"#;

fn nested() -> Method {
    let inner = Method::cg().max_iters(40).precond(Precond::schwarz(Precond::ic()).overlap(2));
    let precond = Precond::solver(inner).precision(Precision::F32);
    Method::fgmres().rtol(1e-11).restart(20).precond(precond)
}

#[test]
fn toml_reads_as_people_save_it_and_writes_back() {
    for text in
        [NESTED.into(), format!("\u{feff}{}", NESTED.replace('\n', "\r\n").replace(' ', "\t"))]
    {
        assert_eq!(Method::from_toml(&text), Ok(nested()));
    }
    assert_eq!(Method::from_toml(&nested().to_toml().unwrap()), Ok(nested()));
    assert_eq!(
        Method::from_toml("solver = 'BiCGStab'\nprecond = { type = 'ILU' }"),
        Ok(Method::bicgstab().precond(Precond::ilu()))
    );
    assert_eq!(
        Method::from_toml("precond = { type = 'AMG', smoother = 'L1-Jacobi', precision = 'F16' }"),
        Ok(Method::auto()
            .precond(Precond::amg().smoother(Smoother::L1Jacobi).precision(Precision::F16)))
    );
}

#[test]
fn the_largest_count_means_no_limit() {
    let a = stencil(&Context::local().unwrap(), 12, LAPLACE);
    for precond in [
        Precond::lu().memory_limit_mb(usize::MAX),
        Precond::amg().plain_levels(usize::MAX),
        Precond::schwarz(Precond::ic()).overlap(usize::MAX),
    ] {
        let method = Method::gmres().max_iters(usize::MAX).precond(precond);
        assert_eq!(Method::from_toml(&method.to_toml().unwrap()).as_ref(), Ok(&method));
        let (b, mut x) = vectors(a.row_partition());
        method.build(&a).unwrap().solve(&b, &mut x).unwrap();
    }
}

rank_test!(ranks_with_different_settings_are_told, [2], |comm| {
    let a = stencil(&context(comm), 6, LAPLACE);
    let method = Method::cg().max_iters(10 + comm.rank()).build(&a).map(drop);
    let precond = Precond::amg().sweeps(1 + comm.rank()).build(&a).map(drop);
    for built in [method, precond] {
        match comm.size() {
            1 => built.unwrap(),
            _ => assert_fails(built, InvalidInput, "different solver settings"),
        }
    }
});

#[test]
fn mistakes_are_named() {
    for (text, kind, words) in [
        ("rtol = 1e-3\nmax_iter = 4", Format, "line 2: unknown key `max_iter`"),
        ("max_iter = 4", Format, "Did you mean `max_iters`?"),
        ("[precond.method.precond]\noverlapp = 1", Format, "Did you mean `overlap`?"),
        ("solver = 'gmress'", Format, "Did you mean `gmres`?"),
        ("rtol = 'small'", Format, "line 1"),
        ("solver = 'cg'\nrestart = 5", InvalidInput, "cg has no setting `restart`"),
        ("solver = 'gmres'\nrestart = 0", InvalidInput, "restart must be from 1"),
        (
            "precond = { type = 'schwarz', local = { type = 'ic', fill = 2 } }",
            InvalidInput,
            "ic has no setting `fill`",
        ),
        ("solver = 'chebyshev'\nspectrum = [-1, 1]", InvalidInput, "without zero"),
        ("atol = nan", InvalidInput, "atol must be finite"),
    ] {
        assert_fails(Method::from_toml(text), kind, words);
    }
}

#[test]
fn the_view_shows_what_was_built() {
    let a = stencil(&Context::local().unwrap(), 12, LAPLACE);
    let (b, mut x) = vectors(a.row_partition());
    let mut solver = nested().build(&a).unwrap();
    assert!(solver.solve(&b, &mut x).unwrap().iterations <= 7, "two digits an iteration");
    let view = solver.view();
    let parts = std::iter::successors(Some(&view), |view| view.parts.first());
    assert!(parts.map(|view| &view.name).eq(["fgmres", "solver", "cg", "schwarz", "ic"]), "{view}");
    assert!(view.entries >= 144 && view.to_string().contains("in f32"), "{view}");
}

#[test]
fn a_value_of_the_wrong_form_is_explained_by_an_example() {
    for (text, words) in [
        (
            "precond = 'amg'",
            r#"found the string "amg", expected a table, such as { type = "amg" }"#,
        ),
        (
            "precond = { type = 'solver', method = 'cg' }",
            r#"expected a table, such as { solver = "cg""#,
        ),
        ("restart = -1", "found the integer `-1`, expected a whole number from 0, such as 30"),
        ("max_iters = 1e3", "found the number `1000.0`, expected a whole number"),
        ("rtol = '1e-6'", "expected a number, such as 1e-8"),
        ("reorder = 1", "expected true or false"),
        ("solver = ['cg']", "found a list, expected a name in quotes"),
        ("spectrum = [1]", "found a list of 1, expected two numbers"),
        ("precond.parts = { type = 'amg' }", "found a table, expected a list in brackets"),
        ("solver = 'cgg'", "unknown name `cgg`"),
    ] {
        assert_fails(Method::from_toml(text), Format, words);
    }
}
