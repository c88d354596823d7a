//! Small dense systems, solved by biloba and judged by nalgebra.

use biloba::{
    C64, Context, Matrix, Method, Partition, Precision, Precond, Reason, Report, Scalar,
    ScalarKind, Vector,
};
use nalgebra::DMatrix;
use nalgebra_sparse::CsrMatrix;

use crate::support::Noise;

pub const F64: ScalarKind = ScalarKind { precision: Precision::F64, complex: false };
pub const COMPLEX: ScalarKind = ScalarKind { precision: Precision::F64, complex: true };

pub const ALL: [&str; 12] = [
    "cg",
    "fcg",
    "pipecg",
    "minres",
    "bicgstab",
    "cgs",
    "idr",
    "gmres",
    "fgmres",
    "gcr",
    "chebyshev",
    "ir",
];
/// Those that end after at most as many steps as the matrix has distinct eigenvalues.
pub const FINITE: &[&str] = ALL.split_at(10).0;
/// Those of them that need no symmetry.
pub const GENERAL: &[&str] = FINITE.split_at(4).1;

/// The method with no preconditioner.
pub fn plain(name: &str) -> Method {
    name.parse::<Method>().unwrap().precond(Precond::none())
}

pub fn jacobi(name: &str) -> Method {
    plain(name).precond(Precond::jacobi())
}

pub fn distribute<T: Scalar>(partition: &Partition, whole: &DMatrix<C64>) -> Matrix<T> {
    let sparse = CsrMatrix::from(&whole.map(T::from_c64));
    Matrix::from_nalgebra(partition, partition, &sparse).unwrap()
}

pub fn everywhere<T: Scalar>(x: &Vector<T>) -> DMatrix<C64> {
    let gathered = x.gather(0).unwrap().map_or(Vec::new(), |whole| whole.as_slice().to_vec());
    let values = x.partition().context().comm().broadcast_vec(gathered, 0).unwrap();
    DMatrix::from_vec(x.partition().global_len() as usize, x.columns(), values).map(T::to_c64)
}

/// `A x = b` and a guess, in values that `kind` holds exactly.
#[derive(Clone)]
pub struct System {
    pub kind: ScalarKind,
    pub a: DMatrix<C64>,
    pub b: DMatrix<C64>,
    pub guess: DMatrix<C64>,
}

pub struct Outcome {
    pub report: Report,
    pub x: DMatrix<C64>,
    pub history: Vec<f64>,
}

impl Outcome {
    pub fn ending(&self) -> (Reason, usize) {
        (self.report.reason, self.report.iterations)
    }
}

impl System {
    pub fn new(kind: ScalarKind, a: DMatrix<C64>, b: DMatrix<C64>) -> Self {
        Self { kind, a, guess: b.map(|_| C64::ZERO), b }
    }

    pub fn real(rows: &[f64], b: &[f64]) -> Self {
        let a = DMatrix::from_row_slice(b.len(), b.len(), rows).map(C64::from);
        Self::new(F64, a, DMatrix::from_column_slice(b.len(), 1, b).map(C64::from))
    }

    /// Whole numbers, with twice the diagonal that would make it dominant. So Jacobi leaves the
    /// eigenvalues within 1/2 of 1. `mirror` gives an entry from the one across the diagonal.
    pub fn dominant(kind: ScalarKind, n: usize, columns: usize, mirror: fn(C64) -> C64) -> Self {
        let (noise, mut a) = (&mut Noise(n as u64), DMatrix::<C64>::zeros(n, n));
        for (i, j) in (1..n).flat_map(|i| [(i, i / 2), (i, i - 1)]) {
            a[(i, j)] = noise.whole(kind) + 0.5;
            a[(j, i)] = mirror(a[(i, j)]);
        }
        for i in 0..n {
            a[(i, i)] = (2.0 * a.row(i).map(C64::norm).sum().ceil() + i as f64).into();
        }
        Self::new(kind, a, DMatrix::from_fn(n, columns, |_, _| noise.whole(kind) + 0.5))
    }

    pub fn definite(kind: ScalarKind, n: usize, columns: usize) -> Self {
        Self::dominant(kind, n, columns, |entry| entry.conj())
    }

    /// Rows are dealt in turn to all ranks but the second.
    pub fn partition(&self, context: &Context) -> Partition {
        let ranks: Vec<_> = match context.comm().size() {
            size @ ..=2 => (0..size).collect(),
            size => (0..size).filter(|&rank| rank != 1).collect(),
        };
        let owners: Vec<_> = ranks.into_iter().cycle().take(self.b.nrows()).collect();
        Partition::from_owners(context, &owners).unwrap()
    }

    /// The worst relative residual of any column.
    pub fn residual(&self, x: &DMatrix<C64>) -> f64 {
        let residual = &self.b - &self.a * x;
        let relative = |j| match self.b.column(j).map(C64::norm).max() {
            0.0 => residual.column(j).norm(),
            unit => residual.column(j).unscale(unit).norm() / self.b.column(j).unscale(unit).norm(),
        };
        (0..x.ncols()).map(relative).fold(0.0, f64::max)
    }

    /// Solves, and asserts what holds after any ending: `x` is finite and the report is true.
    #[track_caller]
    pub fn solve(&self, context: &Context, method: &Method) -> Outcome {
        let partition = self.partition(context);
        let outcome = biloba_core::with_scalar!(self.kind, |T| self.run::<T>(&partition, method));
        let (report, residual) = (outcome.report, self.residual(&outcome.x));
        assert!(outcome.x.iter().all(|x| x.is_finite()), "{method:?}: {report}");
        let rounding = 1e-14 * (&self.a.map(C64::norm) * outcome.x.map(C64::norm)).max()
            / self.b.map(C64::norm).max().max(f64::MIN_POSITIVE);
        assert!(
            (report.true_residual - residual).abs() <= rounding + 1e-14 * residual,
            "{method:?}: {report}, but the residual is {residual:e}"
        );
        outcome
    }

    /// The iterations that it takes to converge.
    #[track_caller]
    pub fn count(&self, context: &Context, method: &Method) -> usize {
        let report = self.solve(context, method).report;
        assert!(report.converged(), "{method:?} in {}: {report}", self.kind);
        report.iterations
    }

    fn run<T: Scalar>(&self, partition: &Partition, method: &Method) -> Outcome {
        let vector = |whole: &DMatrix<C64>| {
            Vector::from_nalgebra(partition, &whole.map(T::from_c64)).unwrap()
        };
        let (b, mut x) = (vector(&self.b), vector(&self.guess));
        let mut solver = method.build(&distribute::<T>(partition, &self.a)).unwrap();
        let report = solver.try_solve(&b, &mut x).unwrap().report;
        Outcome { report, x: everywhere(&x), history: solver.history().to_vec() }
    }
}
