//! `⟨M x, y⟩ = ⟨x, Mᴴ y⟩` for every operator, and solves with a transpose.

use biloba::comm::testing::rank_test;
use biloba::{
    C64, Coarsening, Context, ErrorKind, Matrix, Method, Operator, Precond, Schur, Smoother, Split,
    Transposition, Vector,
};

use crate::contract;
use crate::coupled::{Flow, assembled, dealt, eddy_currents};
use crate::fields::{Basis, Line, flood, matrix, transport};
use crate::harness::{COMPLEX, GENERAL, System, distribute, everywhere, jacobi};
use crate::layout::{assert_fails, context};

contract!(turned: transposed_solves_are_right, device_operators_have_adjoints);

/// Gives each entry a phase. With no `skew`, a symmetric matrix becomes Hermitian.
fn twisted(a: &Matrix<f64>, skew: f64) -> Matrix<C64> {
    let angle = |i: u64, j: u64| 0.05 * ((i % 7) as f64 - (j % 7) as f64) + skew * (i % 3) as f64;
    a.convert::<C64>().unwrap().map(|i, j, it| it * C64::from_polar(1.0, angle(i, j))).unwrap()
}

/// Five-point diffusion with an upwind flow.
fn grid(context: &Context, edge: usize, wind: f64) -> Matrix<f64> {
    let (rows, mut entries) = (dealt(context, edge * edge), Vec::new());
    for row in 0..edge * edge {
        entries.push((row, row, 4.5 + wind));
        let before = [(row % edge > 0, 1, wind), (row >= edge, edge, 0.0)];
        for (_, step, wind) in before.into_iter().filter(|it| it.0) {
            entries.extend([(row, row - step, -1.0 - wind), (row - step, row, -1.0)]);
        }
    }
    assembled(&rows, &rows, &entries)
}

#[track_caller]
fn assert_adjoint(m: &Operator<C64>, what: &str) {
    let wave = |pace: u64| {
        let entry = |i: u64| C64::from_polar(1.0 + (i % 5) as f64, (i * i * pace % 101) as f64);
        Vector::from_fn(m.partition(), entry).unwrap()
    };
    let image = |form, given: &Vector<C64>| {
        let mut image = Vector::zeros(m.partition()).unwrap();
        m.apply_as(form, given, &mut image).unwrap_or_else(|error| panic!("{what}: {error}"));
        everywhere(&image)
    };
    let (x, y) = (wave(3), wave(7));
    let plain = image(Transposition::Plain, &x);
    let [adjoint, transposed] =
        [Transposition::Adjoint, Transposition::Transposed].map(|form| image(form, &y));
    let (x, y) = (everywhere(&x), everywhere(&y));
    let defects = [y.dotc(&plain) - adjoint.dotc(&x), y.dot(&plain) - transposed.dot(&x)];
    let defects = defects.map(|it| it.norm() / (y.norm() * plain.norm()));
    // Blocks that are stored as real f32 may round the two copies of a complex entry apart.
    assert!(defects.iter().all(|&it| it < 1e-9), "{defects:?}: {what}");
}

/// Also after a refresh, which must reach whatever was transposed.
#[track_caller]
fn assert_adjoints(a: &Matrix<C64>, preconds: impl IntoIterator<Item = Precond>) {
    assert_adjoint(&a.into(), "the matrix");
    let other = a.map(|i, j, it| it * if i == j { 2.5 } else { 2.0 }).unwrap();
    for precond in preconds {
        let mut m = precond.build(a).unwrap();
        assert_adjoint(&m, &m.view().unwrap().to_string());
        m.refresh(&other).unwrap();
        assert_adjoint(&m, &format!("refreshed {}", m.view().unwrap()));
    }
}

fn device_operators_have_adjoints(context: &Context) {
    let named = ["none", "jacobi", "block-jacobi", "ilu", "lu"];
    let a = twisted(&grid(context, 7, 2.0), 0.1);
    assert_adjoints(&a, named.map(|name| name.parse().unwrap()));
    assert_adjoints(&twisted(&grid(context, 24, 2.0), 0.1), [Precond::amg()]);
}

rank_test!(scalar_preconditioners_have_adjoints, [1, 3], |comm| {
    let (context, amg) = (context(comm), Precond::amg);
    let named = ["ic", "block-ic", "cholesky", "ldlt", "amg", "spectral-schwarz", "auto"];
    assert_adjoints(&twisted(&grid(&context, 36, 0.0), 0.0), named.map(|it| it.parse().unwrap()));
    let symmetric = grid(&context, 12, 0.0).convert::<C64>().unwrap().shift(C64::new(-1.0, 0.5));
    assert_adjoints(&symmetric.unwrap(), [Precond::ldlt(), Precond::auto()]);
    let parts = [Precond::jacobi(), Precond::ilu(), amg()];
    assert_adjoints(
        &twisted(&grid(&context, 36, 3.0), 0.1),
        [
            Precond::ilu(),
            Precond::ilut().matching(true),
            Precond::lu(),
            amg().smoother(Smoother::GaussSeidel),
            amg().smoother(Smoother::Chebyshev),
            amg().smoother(Smoother::L1Jacobi).sweeps(2),
            amg().coarsening(Coarsening::PetrovGalerkin),
            amg().coarsening(Coarsening::Plain),
            Precond::schwarz(Precond::ilu()),
            Precond::schwarz(Precond::lu()).restricted(true),
            Precond::sum(parts.clone()),
            Precond::sequence(parts),
        ],
    );
});

rank_test!(coupled_preconditioners_have_adjoints, [1, 3], |comm| {
    let (context, split) = (context(comm), Precond::field_split);
    let forms = [Split::SchurDiagonal, Split::SchurLower, Split::SchurUpper, Split::SchurFull];
    let flow = Flow { wind: 5.0, ..Flow::stokes(6) }.with_fields(&context);
    let splits = forms.map(|form| split().split(form).parts([Precond::ilu(), Precond::jacobi()]));
    assert_adjoints(&twisted(&flow, 0.1), splits.into_iter().chain([split().schur(Schur::Lsc)]));
    // The ranks cut nodes, whose pieces are regular only with a shift.
    let nodes = matrix(&context, &transport(12, 3, |node| node)).shift(4.0).unwrap();
    let nodes = nodes.with_block_size(3).unwrap();
    assert_adjoints(
        &twisted(&nodes, 0.1),
        [
            Precond::block_ilu(),
            Precond::block_jacobi(),
            split().split(Split::Multiplicative),
            split().split(Split::Additive).decouple(true),
        ],
    );
    let reservoir = matrix(&context, &flood(12, 0)).with_block_size(2).unwrap();
    assert_adjoints(&twisted(&reservoir, 0.02), [Precond::cpr()]);
    let elements = Line { cells: 5, order: 3, basis: Basis::Hierarchical }.diffusion();
    assert_adjoints(&twisted(&matrix(&context, &elements), 0.02), [Precond::pmg()]);
    assert_adjoints(&twisted(&eddy_currents(&context, (6, 2), |_| 10.0), 0.02), [Precond::ams()]);

    let chain =
        (0..30).flat_map(|i| [(i, i, 4.0), (i, (i + 1) % 30, -2.0), ((i + 1) % 30, i, -1.0)]);
    let ties = (0..4).flat_map(|k| [(30 + k, 7 * k, 1.0), (30 + k, 7 * k + 3, -0.5)]);
    let ties = ties.flat_map(|(i, j, it)| [(i, j, it), (j, i, it)]);
    let constrained = matrix(&context, &chain.chain(ties).collect());
    assert_adjoints(&twisted(&constrained, 0.0), [Precond::elimination()]);
});

fn transposed_solves_are_right(context: &Context) {
    let system = System::dominant(COMPLEX, 14, 2, |entry| 0.5 * entry * C64::I);
    let rows = system.partition(context);
    let (a, b) = (distribute::<C64>(&rows, &system.a), Vector::from_nalgebra(&rows, &system.b));
    let (b, auto) = (b.unwrap(), Method::auto());
    let others = [auto.clone().precond(Precond::lu()), jacobi("gmres").reorder(true), auto];
    for method in GENERAL.iter().map(|name| jacobi(name)).chain(others) {
        let mut solver = method.rtol(1e-11).build(&a).unwrap();
        for (form, whole) in [
            (Transposition::Adjoint, system.a.adjoint()),
            (Transposition::Plain, system.a.clone()),
            (Transposition::Transposed, system.a.transpose()),
        ] {
            let mut x = Vector::zeros_with_columns(&rows, 2).unwrap();
            assert!(solver.try_solve_as(form, &b, &mut x).unwrap().report.converged());
            let exact = whole.lu().solve(&system.b).unwrap();
            assert!((everywhere(&x) - &exact).norm() < 1e-9 * exact.norm(), "{form:?}: {solver:?}");
        }
    }

    let (forward, backward) = (a.clone(), a.clone());
    let plain = Operator::from_fn(&rows, move |x, y| forward.apply(x, y));
    let mut x = Vector::zeros_with_columns(&rows, 2).unwrap();
    let refused = Method::gmres().build(&plain).unwrap().solve_adjoint(&b, &mut x);
    assert_fails(refused, ErrorKind::InvalidInput, "no adjoint");
    let both = plain.with_adjoint(move |x, y| backward.apply_adjoint(x, y));
    Method::gmres().build(&both).unwrap().solve_adjoint(&b, &mut x).unwrap();
    assert!((system.a.adjoint() * everywhere(&x) - &system.b).norm() < 1e-7 * system.b.norm());
}
