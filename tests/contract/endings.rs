//! Systems that are solved at once, or not at all.

use biloba::Reason::{Breakdown, Converged, Indefinite, MaxIterations, NotFinite, Stagnated};
use biloba::{C64, Context, Precision};
use nalgebra::DMatrix;

use crate::contract;
use crate::harness::{ALL, F64, FINITE, System, jacobi, plain};

contract!(solved: nothing_is_left_to_do, a_lucky_breakdown_is_convergence, a_consistent_singular_system);
contract!(unsolved: a_missing_diagonal, no_solution, not_definite, limits_of_range_and_precision);

fn nothing_is_left_to_do(context: &Context) {
    let exact = System::real(&[1.0, 0.0, 0.0, 3.0], &[1.0, 3.0]);
    let exact = System { guess: DMatrix::from_element(2, 1, C64::ONE), ..exact };
    let zero = System { b: DMatrix::zeros(2, 1), ..exact.clone() };
    let near = System::real(&[2.0, 0.0, 0.0, 2.0], &[1.0, 2.0]);
    for name in ALL {
        assert_eq!(near.count(context, &plain(name).atol(3.0)), 0, "{name}");
        for (system, x) in [(&exact, &exact.guess), (&zero, &zero.b)] {
            let outcome = system.solve(context, &plain(name).rtol(0.0));
            assert_eq!((outcome.ending(), &outcome.x), ((Converged, 0), x), "{name}");
        }
    }
}

fn a_lucky_breakdown_is_convergence(context: &Context) {
    let double = System::real(&[2.0, 0.0, 0.0, 2.0], &[1.0, 2.0]);
    let diagonal = System::real(&[2.0, 0.0, 0.0, 8.0], &[1.0, 2.0]);
    let single = System::real(&[4.0], &[3.0]);
    // Its squares overflow f16.
    let large = System::real(&[1.0, 0.0, 0.0, 1.0], &[300.0, 400.0]);
    let large = System { kind: F64.with(Precision::F16), ..large };
    for name in ALL {
        assert_eq!(diagonal.count(context, &jacobi(name)), 1, "{name}");
        assert_eq!(single.count(context, &jacobi(name)), 1, "{name}");
        assert_eq!(large.count(context, &plain(name).rtol(4e-3)), 1, "{name}");
        if name != "ir" {
            assert_eq!(double.count(context, &plain(name)), 1, "{name}");
        }
    }
}

fn a_consistent_singular_system(context: &Context) {
    let path = [1.0, -1.0, 0.0, -1.0, 2.0, -1.0, 0.0, -1.0, 1.0];
    let system = System::real(&path, &[2.0, 1.0, -3.0]);
    for &name in FINITE {
        let steps = if name == "idr" { 1 } else { 2 };
        assert_eq!(system.count(context, &plain(name)), steps, "{name}");
    }
}

/// The first residual is orthogonal to its product.
fn a_missing_diagonal(context: &Context) {
    let swap = System::real(&[0.0, 1.0, 1.0, 0.0], &[1.0, 0.0]);
    for name in ALL {
        let expected = match name {
            "cg" | "fcg" | "pipecg" | "cgs" => (Breakdown, 0),
            "gcr" => (Breakdown, 1),
            "minres" | "gmres" | "fgmres" => (Converged, 2),
            "bicgstab" => (Converged, 3),
            "idr" => (Converged, 1),
            "chebyshev" => (Indefinite, 0),
            _ => (Stagnated, 21),
        };
        assert_eq!(swap.solve(context, &plain(name)).ending(), expected, "{name}");
    }
    // Here every residual is.
    let skew = System::real(&[0.0, 1.0, -1.0, 0.0], &[1.0, 0.0]);
    assert_eq!(skew.count(context, &plain("bicgstab")), 3);
    assert_eq!(skew.solve(context, &plain("gmres").restart(1)).ending(), (Stagnated, 1));
}

fn no_solution(context: &Context) {
    let singular = System::real(&[1.0, -1.0, -1.0, 1.0], &[1.0, 0.0]);
    let zero = System::real(&[0.0; 4], &[1.0, 2.0]);
    for name in ALL {
        let report = singular.solve(context, &plain(name).max_iters(30)).report;
        assert!(!report.converged(), "{name}: {report}");
        assert!(report.true_residual <= 1.0 || report.reason == MaxIterations, "{name}: {report}");
        if ["minres", "gmres", "fgmres", "gcr"].contains(&name) {
            assert!((report.true_residual - 0.5f64.sqrt()).abs() < 1e-12, "{name}: {report}");
        }
        let reason = if name == "ir" { Stagnated } else { Breakdown };
        assert_eq!(zero.solve(context, &plain(name)).report.reason, reason, "{name}");
    }
}

fn not_definite(context: &Context) {
    let system = System::real(&[1.0, 0.0, 0.0, -1.0], &[2.0, 1.0]);
    for name in ["cg", "fcg", "pipecg"] {
        assert_eq!(system.solve(context, &plain(name)).ending(), (Indefinite, 1), "{name}");
    }
    let coupled = System::real(&[1.0, 0.5, 0.5, -1.0], &[2.0, 1.0]);
    assert_eq!(coupled.solve(context, &jacobi("minres")).ending(), (Indefinite, 0));
}

fn limits_of_range_and_precision(context: &Context) {
    let overflowing = System::real(&[1e-100, 0.0, 0.0, 1e-100], &[1e250, 1e250]);
    let thirds = System::real(&[3.0, 0.0, 0.0, 3.0], &[1.0, 1.0]);
    let thirds = System { kind: F64.with(Precision::F32), ..thirds };
    let system = System::definite(F64, 16, 1);
    for name in ALL {
        assert_eq!(overflowing.solve(context, &jacobi(name)).report.reason, NotFinite, "{name}");
        let report = thirds.solve(context, &jacobi(name).rtol(1e-12)).report;
        assert!(report.reason == Stagnated && report.iterations <= 6, "{name}: {report}");
        let report = system.solve(context, &jacobi(name).rtol(0.0).max_iters(2)).report;
        assert_eq!((report.reason, report.iterations), (MaxIterations, 2), "{name}");
        assert!(report.true_residual < 0.25, "{name}: {report}");
    }
}
