//! Configurations as releases have stored them, which must read the same in every later one.
//!
//! Add a sample for each new key or name, and never change one.

use std::time::Duration;

use biloba::Precision::{Bf16, F16, F32, F64};
use biloba::{Coarsening, Context, Method, Precond, Schur, Smoother, Split};

use crate::coupled::{Flow, consistent, eddy_currents};
use crate::{LAPLACE, fields, stencil, vectors};

fn samples() -> Vec<(&'static str, Method)> {
    let amg = |smoother| Precond::amg().smoother(smoother);
    let inner = Method::cg().max_iters(40).precond(Precond::jacobi().precision(F16));
    vec![
        ("", Method::auto()),
        ("expected_solves = 50", Method::auto().expected_solves(50)),
        ("accept_floor = true", Method::auto().accept_floor(true)),
        ("projected_guess = 4", Method::auto().projected_guess(4)),
        (
            r#"solver = "auto"
            rtol = 1e-6
            atol = 1e-30
            max_iters = 500
            max_seconds = 600
            reorder = true
            precond = { type = "auto", memory_limit_mb = 100 }"#,
            Method::auto()
                .rtol(1e-6)
                .atol(1e-30)
                .max_iters(500)
                .max_time(Duration::from_secs(600))
                .reorder(true)
                .precond(Precond::auto().memory_limit_mb(100)),
        ),
        (
            r#"solver = "cg"
            [precond]
            type = "amg"
            smoother = "chebyshev"
            sweeps = 3
            threshold = 0.1
            plain_levels = 0"#,
            Method::cg().precond(amg(Smoother::Chebyshev).sweeps(3).threshold(0.1).plain_levels(0)),
        ),
        (
            r#"precond = { type = "amg", coarsening = "smoothed", adaptive = true }"#,
            Method::auto().precond(Precond::amg().coarsening(Coarsening::Smoothed).adaptive(true)),
        ),
        (
            r#"precond = { type = "amg", coarsening = "semi" }"#,
            Method::auto().precond(Precond::amg().coarsening(Coarsening::Semi)),
        ),
        (
            r#"precond = { type = "amg", coarsening = "petrov-galerkin", smoother = "jacobi" }"#,
            Method::auto().precond(amg(Smoother::Jacobi).coarsening(Coarsening::PetrovGalerkin)),
        ),
        (
            r#"precond = { type = "amg", coarsening = "plain" }"#,
            Method::auto().precond(Precond::amg().coarsening(Coarsening::Plain)),
        ),
        (
            r#"solver = "pipecg"
            precond = { type = "amg", smoother = "l1-jacobi" }"#,
            Method::pipecg().precond(amg(Smoother::L1Jacobi)),
        ),
        (
            r#"solver = "fcg"
            precond = { type = "amg", smoother = "gauss-seidel" }"#,
            Method::fcg().precond(amg(Smoother::GaussSeidel)),
        ),
        (
            r#"solver = "minres"
            precond = { type = "cholesky", precision = "f64" }"#,
            Method::minres().precond(Precond::cholesky().precision(F64)),
        ),
        (
            r#"solver = "minres"
            precond = { type = "jacobi", absolute = true }"#,
            Method::minres().precond(Precond::jacobi().absolute(true)),
        ),
        (
            r#"precond = { type = "block-ic", block_size = 2, levels = 1 }"#,
            Method::auto().precond(Precond::block_ic().block_size(2).levels(1)),
        ),
        (
            r#"precond = { type = "block-ilu", downwind = true }"#,
            Method::auto().precond(Precond::block_ilu().downwind(true)),
        ),
        (r#"precond = { type = "pmg" }"#, Method::auto().precond(Precond::pmg())),
        (
            r#"precond = { type = "spectral-schwarz", subdomains = 4, modes = 2 }"#,
            Method::auto().precond(Precond::spectral_schwarz().subdomains(4).modes(2)),
        ),
        (r#"precond = { type = "ldlt" }"#, Method::auto().precond(Precond::ldlt())),
        (r#"precond = { type = "mumps" }"#, Method::auto().precond(Precond::mumps())),
        (
            r#"solver = "bicgstab"
            precond = { type = "ilu", matching = true }"#,
            Method::bicgstab().precond(Precond::ilu().matching(true)),
        ),
        (
            r#"solver = "cgs"
            precond = { type = "lu" }"#,
            Method::cgs().precond(Precond::lu()),
        ),
        (
            r#"solver = "gmres"
            restart = 20
            basis_precision = "f32"
            precond = { type = "ilut", drop_tolerance = 1e-3, fill = 5 }"#,
            Method::gmres()
                .restart(20)
                .basis_precision(F32)
                .precond(Precond::ilut().drop_tolerance(1e-3).fill(5.0)),
        ),
        (
            r#"solver = "fgmres"
            precond = { type = "schwarz", overlap = 2, restricted = false, local = { type = "ic" } }"#,
            Method::fgmres().precond(Precond::schwarz(Precond::ic()).overlap(2).restricted(false)),
        ),
        (
            r#"solver = "gcr"
            precond = { type = "block-jacobi", block_size = 3, precision = "bf16" }"#,
            Method::gcr().precond(Precond::block_jacobi().block_size(3).precision(Bf16)),
        ),
        (
            r#"solver = "idr"
            shadows = 2"#,
            Method::idr().shadows(2),
        ),
        (
            r#"solver = "chebyshev"
            spectrum = [0.1, 8]
            precond = { type = "none" }"#,
            Method::chebyshev().spectrum(0.1, 8.0).precond(Precond::none()),
        ),
        (
            r#"solver = "ir"
            [precond]
            type = "solver"
            [precond.method]
            solver = "cg"
            max_iters = 40
            precond = { type = "jacobi", precision = "f16" }"#,
            Method::ir().precond(Precond::solver(inner)),
        ),
    ]
}

/// Those that need a matrix with hints.
fn coupled_samples() -> Vec<(&'static str, Method)> {
    let (around, split) =
        (|precond| Method::auto().precond(precond), |split| Precond::field_split().split(split));
    vec![
        (r#"precond = { type = "ams", sweeps = 2 }"#, around(Precond::ams().sweeps(2))),
        (
            r#"precond = { type = "field-split", split = "schur-upper", schur = "fitted", decouple = false }"#,
            around(split(Split::SchurUpper).schur(Schur::Fitted).decouple(false)),
        ),
        (
            r#"precond = { type = "field-split", split = "schur-lower", schur = "selfp", groups = [[0], [1]] }"#,
            around(split(Split::SchurLower).schur(Schur::Selfp).groups([[0], [1]])),
        ),
        (
            r#"precond = { type = "field-split", split = "schur-diagonal", schur = "given" }"#,
            around(split(Split::SchurDiagonal).schur(Schur::Given)),
        ),
        (
            r#"precond = { type = "field-split", schur = "fixed-stress" }"#,
            around(Precond::field_split().schur(Schur::FixedStress)),
        ),
        (r#"precond = { type = "elimination" }"#, around(Precond::elimination())),
        (r#"precond = { type = "cpr", pressure = 1 }"#, around(Precond::cpr().pressure(1))),
        (
            r#"[precond]
            type = "sequence"
            [[precond.parts]]
            type = "sum"
            parts = [
                { type = "field-split", split = "additive", groups = [[0]] },
                { type = "field-split", split = "multiplicative", groups = [[0]] },
            ]
            [[precond.parts]]
            type = "field-split"
            split = "schur-full"
            schur = "lsc""#,
            around(Precond::sequence([
                Precond::sum(
                    [Split::Additive, Split::Multiplicative].map(|it| split(it).groups([[0]])),
                ),
                split(Split::SchurFull).schur(Schur::Lsc),
            ])),
        ),
    ]
}

#[test]
fn each_coupled_sample_reads_as_it_did_and_solves() {
    let (context, flow) = (Context::local().unwrap(), Flow::stokes(4));
    let flow = flow.with_fields(&context).with_schur(&flow.mass(&context)).unwrap();
    let eddies = eddy_currents(&context, (12, 2), |_| 1.0);
    let flood = fields::matrix(&context, &fields::flood(8, 1));
    for (text, method) in coupled_samples() {
        assert_eq!(Method::from_toml(text).as_ref(), Ok(&method));
        assert_eq!(Method::from_toml(&method.to_toml().unwrap()).as_ref(), Ok(&method));
        let others = [("ams", &eddies), ("cpr", &flood)];
        let a = others.into_iter().find(|it| text.contains(it.0)).map_or(&flow, |it| it.1);
        let (_, mut x) = vectors(a.row_partition());
        let solved = method.build(a).and_then(|mut solver| solver.solve(&consistent(a), &mut x));
        assert!(solved.is_ok(), "{solved:?} for {text}");
    }
}

#[test]
fn each_sample_reads_as_it_did_and_solves() {
    let a = stencil(&Context::local().unwrap(), 12, LAPLACE);
    for (text, method) in samples() {
        assert_eq!(Method::from_toml(text).as_ref(), Ok(&method));
        assert_eq!(Method::from_toml(&method.to_toml().unwrap()).as_ref(), Ok(&method));
        // MUMPS would start MPI in this process. Its own tests run it on ranks.
        if text.contains("mumps") {
            continue;
        }
        let (b, mut x) = vectors(a.row_partition());
        let solved = method.build(&a).and_then(|mut solver| solver.solve(&b, &mut x));
        assert!(solved.is_ok(), "{solved:?} for {text}");
    }
}

/// The error for an unknown key or name lists the known ones.
#[test]
fn every_key_and_name_has_a_sample() {
    let written: String = samples()
        .into_iter()
        .chain(coupled_samples())
        .map(|(_, method)| method.to_toml().unwrap())
        .collect();
    for (unknown, forms) in [
        ("x = 0", &["\n{} = ", "[{}]"][..]),
        ("precond.x = 0", &["\n{} = ", "[precond.{}]"]),
        ("solver = 'x'", &["solver = \"{}\""]),
        ("precond.type = 'x'", &["type = \"{}\""]),
        ("precond.smoother = 'x'", &["smoother = \"{}\""]),
        ("precond.coarsening = 'x'", &["coarsening = \"{}\""]),
        ("precond.split = 'x'", &["split = \"{}\""]),
        ("precond.schur = 'x'", &["schur = \"{}\""]),
        ("precond.precision = 'x'", &["precision = \"{}\""]),
    ] {
        let message = Method::from_toml(unknown).unwrap_err().to_string();
        let known: Vec<_> = message.split('`').skip(3).step_by(2).collect();
        assert!(known.len() >= 3, "{message}");
        for word in known {
            let stored = forms.iter().any(|form| written.contains(&form.replace("{}", word)));
            assert!(stored, "`{word}` has no sample");
        }
    }
}

#[test]
fn the_stopping_rule_keeps_its_defaults() {
    let a = stencil(&Context::local().unwrap(), 4, LAPLACE);
    let inner = Method::ir().precond(Precond::solver(Method::cg())).build(&a).unwrap().view();
    assert_eq!(inner.notes[0], "in f64, to rtol 1e-8, at most 10000 iterations");
    assert_eq!(inner.parts[0].parts[0].notes[0], "in f64, to rtol 1e-2, at most 10000 iterations");
    let half = Method::cg().build(&a.convert::<biloba::f16>().unwrap()).unwrap().view();
    assert_eq!(half.notes[0], "in f16, to rtol 3.125e-2, at most 10000 iterations");
}
