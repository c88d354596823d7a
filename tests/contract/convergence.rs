//! How many iterations each method takes. Restarts would hide a wrong recurrence from any other test.

use biloba::{C64, Context, Method, Precision, Precond, ScalarKind};
use nalgebra::DMatrix;

use crate::contract;
use crate::harness::{ALL, COMPLEX, F64, FINITE, GENERAL, System, jacobi, plain};

contract!(scalars: every_scalar_converges_at_the_rate_of_theory);
contract!(steps: n_steps_are_enough, residuals_are_least, scaling_changes_nothing);
contract!(columns: right_hand_sides_end_on_their_own);
contract!(settings: restarts_and_narrow_bases, chebyshev_meets_its_bound, inner_solvers);

/// The iterations to gain `rtol` where the eigenvalues lie within 1/2 of 1.
fn bound(name: &str, rtol: f64) -> usize {
    let gain = match name {
        "ir" => 2.0,
        "bicgstab" | "cgs" => 7.0,
        "idr" => 100.0,
        _ => 2.0 + 3f64.sqrt(),
    };
    (2.0 / rtol).log(gain).ceil() as usize + 1
}

fn every_scalar_converges_at_the_rate_of_theory(context: &Context) {
    for (&precision, complex) in Precision::ALL.iter().flat_map(|p| [(p, false), (p, true)]) {
        let system = System::definite(ScalarKind { precision, complex }, 24, 1);
        let rtol = (2.0 * precision.epsilon()).max(1e-9);
        for name in ALL {
            let count = system.count(context, &jacobi(name).rtol(rtol));
            assert!(count <= bound(name, rtol), "{name} in {}: {count}", system.kind);
        }
    }
}

fn n_steps_are_enough(context: &Context) {
    let hermitian = System::definite(COMPLEX, 5, 1);
    let negative = System { a: -&hermitian.a, ..hermitian.clone() };
    let mut indefinite = hermitian.clone();
    indefinite.a[(2, 2)] *= -1.0;
    let symmetric = System::dominant(COMPLEX, 5, 1, |entry| entry);
    let unsymmetric = System::dominant(F64, 5, 1, |entry| 1.0 - entry);
    for (system, names) in
        [(&hermitian, FINITE), (&negative, FINITE), (&symmetric, GENERAL), (&unsymmetric, GENERAL)]
    {
        for (&name, method) in
            names.iter().flat_map(|name| [(name, plain(name)), (name, jacobi(name))])
        {
            // IDR(4) needs n + n/4 products, at 5 to a cycle.
            let steps = if name == "idr" { 2 } else { 5 };
            assert_eq!(system.count(context, &method.rtol(1e-12)), steps, "{name}");
        }
    }
    assert_eq!(indefinite.count(context, &plain("minres").rtol(1e-12)), 5);
    assert_eq!(symmetric.count(context, &plain("idr").shadows(9).rtol(1e-12)), 1);
    assert_eq!(symmetric.count(context, &plain("idr").shadows(1).rtol(1e-12)), 5);
}

fn residuals_are_least(context: &Context) {
    let system = System::definite(COMPLEX, 12, 1);
    let (mut powers, mut least) = (DMatrix::<C64>::zeros(12, 0), Vec::new());
    let mut power = system.b.clone();
    for k in 0..4 {
        power = (&system.a * power).normalize();
        powers = powers.insert_column(k, C64::ZERO);
        powers.column_mut(k).copy_from(&power);
        let q = powers.clone().qr().q();
        least.push((&system.b - &q * q.ad_mul(&system.b)).norm() / system.b.norm());
    }
    for name in ["minres", "gmres", "fgmres", "gcr"] {
        let outcome = system.solve(context, &plain(name).max_iters(4));
        let found = outcome.history.iter().chain([&outcome.report.true_residual]);
        let mut pairs = found.zip(least.iter().chain(least.last()));
        assert_eq!(outcome.history.len(), 4);
        assert!(pairs.all(|(found, least)| (found / least - 1.0).abs() < 1e-9), "{name}");
    }
}

fn scaling_changes_nothing(context: &Context) {
    let system = System::definite(F64, 8, 1);
    let scaled = |a, b| System::new(F64, system.a.scale(a), system.b.scale(b));
    for name in ALL {
        let method = if name == "ir" { jacobi(name) } else { plain(name) }.rtol(1e-5);
        let report = system.solve(context, &method).report;
        assert!(report.converged(), "{name}: {report}");
        assert_eq!(scaled(1.0, 2f64.powi(-700)).solve(context, &method).report, report, "{name}");
        for (a, b) in [(1.0, 1e200), (1e100, 1.0), (1e-100, 1e-200)] {
            assert_eq!(scaled(a, b).count(context, &method), report.iterations, "{name} {a} {b}");
        }
    }
}

fn right_hand_sides_end_on_their_own(context: &Context) {
    // In two batches: a zero, one that a single step solves, and others.
    let mut system = System::definite(F64, 10, 9);
    system.a.row_mut(0).fill(C64::ZERO);
    system.a.column_mut(0).fill(C64::ZERO);
    system.a[(0, 0)] = 4.0.into();
    system.b.columns_mut(0, 2).fill(C64::ZERO);
    system.b[(0, 1)] = 1e30.into();
    let methods =
        ALL.map(jacobi).into_iter().chain(["gmres", "gcr"].map(|name| jacobi(name).restart(2)));
    for method in methods.map(|method| method.rtol(1e-4)) {
        let together = system.solve(context, &method);
        assert!(together.report.converged(), "{method:?}: {}", together.report);
        for j in [1, 2, 8] {
            let alone = System::new(F64, system.a.clone(), system.b.columns(j, 1).into());
            let x = alone.solve(context, &method).x;
            assert!((&x - together.x.column(j)).norm() <= 1e-12 * x.norm(), "{method:?}: {j}");
        }
    }
}

fn restarts_and_narrow_bases(context: &Context) {
    let system = System::dominant(COMPLEX, 24, 1, |entry| 1.0 - entry);
    let count = |method: Method| system.count(context, &method.rtol(1e-10));
    let [whole, restarted] = [30, 3].map(|restart| count(jacobi("gmres").restart(restart)));
    assert!(whole <= restarted && restarted <= bound("ir", 1e-10), "{whole}, {restarted}");
    for name in ["fgmres", "gcr"] {
        assert_eq!(count(jacobi(name).restart(3)), restarted, "{name}");
    }
    for (name, precision) in [("gmres", Precision::F16), ("fgmres", Precision::F32)] {
        let narrow = count(jacobi(name).basis_precision(precision));
        assert!((whole..=whole + 4).contains(&narrow), "{name}: {narrow}, against {whole}");
    }

    // One pass of Gram-Schmidt would lose orthogonality here, and with it the end after n steps.
    let graded =
        DMatrix::from_fn(20, 20, |i, j| C64::from(f64::from(i == j) * 2f64.powi(i as i32)));
    let graded = System::new(F64, graded, DMatrix::from_element(20, 1, C64::ONE));
    for name in ["gmres", "gcr"] {
        assert_eq!(graded.count(context, &plain(name).rtol(1e-9)), 20, "{name}");
    }
}

fn chebyshev_meets_its_bound(context: &Context) {
    // The residual at both ends of the spectrum is that of the Chebyshev polynomial.
    let system = System::real(&[1.0, 0.0, 0.0, 9.0], &[1.0, 1.0]);
    let history = system.solve(context, &plain("chebyshev").spectrum(1.0, 9.0)).history;
    assert_eq!(history.len(), 28);
    for (residual, k) in history.into_iter().zip(1..) {
        assert!((residual * (2f64.powi(k) + 2f64.powi(-k)) - 2.0).abs() < 1e-6);
    }
    assert_eq!(system.count(context, &plain("chebyshev")), 28);
    let negative = System { a: -&system.a, ..system.clone() };
    assert_eq!(negative.count(context, &plain("chebyshev")), 28);
    let report = system.solve(context, &plain("chebyshev").spectrum(1.0, 2.0)).report;
    assert!(!report.converged() && report.iterations < 10, "{report}");
}

fn inner_solvers(context: &Context) {
    let system = System::definite(F64, 24, 2);
    let inner = |name, precision| Precond::solver(jacobi(name).rtol(1e-2)).precision(precision);
    for (name, inner) in [
        ("ir", inner("gmres", Precision::F32)),
        ("ir", inner("cg", Precision::F16)),
        ("fcg", inner("chebyshev", Precision::F32)),
        ("fgmres", inner("bicgstab", Precision::F16)),
        ("gcr", inner("idr", Precision::F32)),
    ] {
        // Each iteration gains the inner solver's two digits.
        let count = system.count(context, &plain(name).precond(inner).rtol(1e-11));
        assert!((2..=6).contains(&count), "{name}: {count}");
    }
}
