//! Many small systems in one call, against nalgebra.

use biloba::{C64, Context, Csr, ErrorKind, Method, Reason};
use biloba_core::WideScalar;
use nalgebra::{DMatrix, DVector};

use crate::layout::assert_fails;
use crate::support::Noise;

/// Systems on a pattern with no symmetry, whose rows list their entries out of order.
struct Systems<W> {
    offsets: Vec<usize>,
    columns: Vec<usize>,
    values: Vec<W>,
    b: Vec<W>,
}

impl<W: WideScalar> Systems<W> {
    /// `dominant` says which of a row's three entries is large, in each system.
    fn new(rows: usize, count: usize, dominant: impl Fn(usize) -> usize) -> Self {
        let noise = &mut Noise(rows as u64);
        let mut value = |size: f64| W::from_c64(noise.whole(W::KIND) * 1e-9 + size);
        let sizes = (0..count * rows * 3).map(|at| match at % 3 == dominant(at / (rows * 3)) {
            true => 3.0 + (at % 11) as f64,
            false => (at % 2) as f64,
        });
        Self {
            offsets: (0..=rows).map(|row| 3 * row).collect(),
            columns: (0..rows).flat_map(|i| [(i + 5) % rows, i, (i + rows - 1) % rows]).collect(),
            values: sizes.map(&mut value).collect(),
            b: (0..count * rows).map(|at| value(1.0 + (at % 7) as f64)).collect(),
        }
    }

    fn solve(&self, threads: usize) -> (biloba::Result<()>, Vec<Reason>, Vec<W>) {
        let context = Context::builder().threads(threads);
        let context = context.build(&biloba::comm::Communicator::solo()).unwrap();
        let typical = Csr::new(&self.offsets, &self.columns, &self.values[..self.columns.len()]);
        let mut batch = Method::auto().build_batch(&context, typical).unwrap();
        let mut x = vec![W::from_c64(f64::NAN.into()); self.b.len()];
        let outcome = batch.solve(&self.values, &self.b, &mut x);
        (outcome, batch.reports().iter().map(|it| it.reason).collect(), x)
    }

    fn error(&self, system: usize, x: &[W]) -> f64 {
        let (rows, entries) = (self.offsets.len() - 1, self.columns.len());
        let mut a = DMatrix::<C64>::zeros(rows, rows);
        for (at, &column) in self.columns.iter().enumerate() {
            a[(at / 3, column)] += self.values[system * entries + at].to_c64();
        }
        let part = |all: &[W]| DVector::from_fn(rows, |i, _| all[system * rows + i].to_c64());
        let exact = a.lu().solve(&part(&self.b)).unwrap();
        (part(x) - &exact).norm() / exact.norm()
    }
}

fn all_are_right<W: WideScalar>(dominant: fn(usize) -> usize) {
    for (rows, count) in [(10, 1), (23, 37), (60, 19)] {
        let systems = Systems::<W>::new(rows, count, dominant);
        let ((outcome, reasons, x), alone) = (systems.solve(2), systems.solve(1).2);
        outcome.unwrap();
        assert_eq!(reasons, vec![Reason::Converged; count]);
        assert!(x == alone, "the threads changed the result");
        (0..count).for_each(|at| assert!(systems.error(at, &x) < 1e-8, "system {at}"));
    }
}

#[test]
fn alike_systems_are_solved() {
    all_are_right::<f64>(|_| 1);
    all_are_right::<C64>(|_| 0);
}

#[test]
fn systems_that_need_other_pivots_get_them() {
    all_are_right::<f64>(|system| (system + 1) % 3);
    all_are_right::<C64>(|system| usize::from(system != 5));
}

#[test]
fn failures_spoil_no_other_system() {
    let mut systems = Systems::<f64>::new(12, 20, |_| 1);
    systems.values[3 * 36 + 4] = f64::NAN;
    systems.values[9 * 36..][..3].fill(0.0);
    systems.b[11 * 12..][..12].fill(0.0);
    let (outcome, reasons, x) = systems.solve(2);
    assert_fails(outcome, ErrorKind::NotConverged, "2 of 20 systems failed, and first number 3");
    assert!(reasons[3] == Reason::NotFinite && reasons[9] != Reason::Converged);
    assert!(x.iter().all(|it| it.is_finite()) && x[11 * 12..][..12] == [0.0; 12]);
    for at in (0..20).filter(|at| ![3, 9, 11].contains(at)) {
        assert!(reasons[at] == Reason::Converged && systems.error(at, &x) < 1e-12, "system {at}");
    }
    systems.b.pop();
    assert_fails(systems.solve(1).0, ErrorKind::InvalidInput, "cannot have");
}
