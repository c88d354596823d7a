//! Products in every format, with every pair of stored and vector types.

use std::collections::BTreeMap;

use biloba::{C64, Precision, Scalar, ScalarKind, WideScalar};
use biloba_core::{CsrView, Device, DeviceMatrix, FusedDot, Pattern, Product, with_scalar};
use proptest::prelude::*;

use super::reference::{self, Sparse};
use super::{download, upload};
use crate::support::{Noise, any_precision};

#[derive(Clone, Copy, Debug)]
pub enum Family {
    /// Five diagonals, and a few entries off them.
    Stencil,
    /// Nodes of `size` unknowns, the first of which lacks `missing`, with a few entries absent.
    Nodes { size: usize, missing: usize },
    /// A few entries in each row, near the diagonal.
    Mesh,
    /// A few entries in each row, on each of three lines of a mesh. Some rows are empty, and a few long.
    Lines,
    /// A few entries in each row, anywhere among 200,000 columns.
    Wide,
    /// Short rows, empty ones, and one in a hundred long.
    Uneven,
}

#[derive(Clone, Debug)]
pub struct Case {
    family: Family,
    rows: usize,
    symmetric: bool,
    stored: ScalarKind,
    /// Whether the values are ones that a narrower type holds.
    whole: bool,
    /// Whether the main diagonal has one value throughout.
    constant: bool,
    /// Whether it is loaded as wide values with row and column factors.
    scaled: bool,
    wide_vectors: bool,
    columns: usize,
    accumulate: bool,
    seed: u64,
}

impl Case {
    fn width(&self) -> usize {
        if let Family::Wide = self.family { 200_000 } else { self.rows }
    }

    fn matrix(&self, noise: &mut Noise) -> Sparse {
        let (n, mut rows) = (self.rows, vec![BTreeMap::new(); self.rows]);
        for i in 0..n {
            let near = |noise: &mut Noise, i: usize| (i + noise.below(100)).wrapping_sub(50);
            let columns: Vec<usize> = match self.family {
                Family::Stencil => {
                    let stray = (noise.below(50) == 0).then(|| noise.below(n));
                    // Periodic lines give rows of the usual length, but with other columns.
                    let periodic = self.seed % 2 == 1;
                    let next = if periodic && i % 37 == 36 { -36 } else { 1 };
                    [-37, -1, 0, next, 37]
                        .iter()
                        .map(|&d| i.wrapping_add_signed(d))
                        .chain(stray)
                        .collect()
                }
                Family::Nodes { size, missing } => {
                    let node = (i + missing) / size;
                    let mut shared =
                        Noise(self.seed ^ (node as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
                    let nodes = [
                        node,
                        near(&mut shared, node),
                        near(&mut shared, node),
                        near(&mut shared, node),
                    ];
                    let unknowns = nodes
                        .into_iter()
                        .filter(|&node| node < n)
                        .flat_map(|node| node * size..(node + 1) * size);
                    unknowns
                        .map(|j| j.wrapping_sub(missing))
                        .filter(|_| noise.below(40) > 0)
                        .collect()
                }
                Family::Mesh => (0..4 + noise.below(4)).map(|_| near(noise, i)).collect(),
                Family::Lines if i % 700 == 333 => (i - 20..i + 25).collect(),
                Family::Lines if i % 400 >= 380 => Vec::new(),
                Family::Lines => {
                    (0..9).map(|k| (i + k % 3 * 90 + noise.below(12)).wrapping_sub(100)).collect()
                }
                Family::Wide => {
                    (0..3 + noise.below(3)).map(|_| noise.below(self.width())).collect()
                }
                Family::Uneven => (0..if i % 100 == 7 { 300 } else { noise.below(3) })
                    .map(|_| noise.below(n))
                    .collect(),
            };
            for j in columns.into_iter().filter(|&j| j < self.width()) {
                let value =
                    if self.whole { noise.whole(self.stored) } else { noise.value(self.stored) };
                let value = if self.constant && i == j { C64::from(1.5) } else { value };
                rows[i].insert(j, value);
                if self.symmetric && j < n {
                    rows[j].insert(i, value);
                }
            }
        }
        rows.into_iter().map(|row| row.into_iter().collect()).collect()
    }

    fn load(&self, device: &Device, a: &Sparse) -> Box<dyn DeviceMatrix> {
        let ends = a.iter().scan(0, |end, row| {
            *end += row.len();
            Some(*end)
        });
        let columns = a.iter().flatten().map(|&(j, _)| j as u32).collect();
        let pattern =
            Pattern::new(self.width(), [0].into_iter().chain(ends).collect(), columns).unwrap();
        // Other values go first, and leave their layout with the pattern.
        let others: Vec<_> = (0..pattern.columns().len()).map(|at| at as f64).collect();
        device.load_matrix(CsrView::new(&pattern, &others), Precision::F64).unwrap();
        match (self.scaled, self.stored.complex) {
            (true, false) => self.load_scaled::<f64>(device, a, &pattern),
            (true, true) => self.load_scaled::<C64>(device, a, &pattern),
            (false, _) => with_scalar!(self.stored, |T| {
                let values: Vec<T> =
                    a.iter().flatten().map(|&(_, value)| T::from_c64(value)).collect();
                device.load_matrix(CsrView::new(&pattern, &values), self.stored.precision).unwrap()
            }),
        }
    }

    /// The factors are powers of two, so that scaling gives exactly `a`.
    fn load_scaled<W: WideScalar>(
        &self,
        device: &Device,
        a: &Sparse,
        pattern: &Pattern,
    ) -> Box<dyn DeviceMatrix> {
        let power = |at: usize| f64::from(1 << (at % 7));
        let left: Vec<_> = (0..self.rows).map(|i| W::from_real(power(i))).collect();
        let right: Vec<_> = (0..self.width()).map(|j| W::from_real(power(3 * j))).collect();
        let entries = a
            .iter()
            .enumerate()
            .flat_map(|(i, row)| row.iter().map(move |&(j, value)| (i, j, value)));
        let values: Vec<_> =
            entries.map(|(i, j, value)| W::from_c64(value / (power(i) * power(3 * j)))).collect();
        device
            .load_matrix(CsrView::scaled(pattern, &values, &left, &right), self.stored.precision)
            .unwrap()
    }
}

pub fn any_case() -> impl Strategy<Value = Case> {
    let nodes = (2..8usize, 0..2usize).prop_map(|(size, missing)| Family::Nodes { size, missing });
    let others = prop::sample::select(vec![
        Family::Stencil,
        Family::Mesh,
        Family::Lines,
        Family::Wide,
        Family::Uneven,
    ]);
    let rows = prop_oneof![3 => 0..20usize, 3 => 100..1100usize, 1 => 6000..7000usize];
    let switches = any::<[bool; 7]>();
    (prop_oneof![1 => nodes, 2 => others], rows, any_precision(), switches, 1..3usize, any::<u64>())
        .prop_map(
            |(
                family,
                rows,
                precision,
                [symmetric, complex, whole, constant, scaled, wide_vectors, accumulate],
                columns,
                seed,
            )| {
                let stored = ScalarKind { precision, complex };
                Case {
                    family,
                    rows,
                    symmetric,
                    stored,
                    whole,
                    constant,
                    scaled,
                    wide_vectors,
                    columns,
                    accumulate,
                    seed,
                }
            },
        )
}

pub fn matches_reference(device: &Device, case: &Case) -> Result<(), TestCaseError> {
    let mut noise = Noise(case.seed);
    let a = case.matrix(&mut noise);
    let kind = if case.wide_vectors { case.stored.wide() } else { case.stored.compute() };
    let (alpha, beta) = if case.accumulate {
        (noise.value(kind), noise.value(kind))
    } else {
        (C64::ONE, C64::ZERO)
    };
    let mut random = |len| -> Vec<Vec<_>> {
        (0..case.columns).map(|_| (0..len).map(|_| noise.value(kind)).collect()).collect()
    };
    let (x, old_y, with) = (random(case.width()), random(case.rows), random(case.rows));
    let mut y = upload(device, kind, &old_y);
    if !case.accumulate {
        y.fill(f64::NAN.into())?;
    }

    let mut dots = vec![C64::ZERO; case.columns];
    let count = usize::from(case.accumulate) * case.columns;
    let [gamma, delta] = [0, 1].map(|at| if at < count { noise.value(kind) } else { C64::ZERO });
    let addends = [(gamma, &upload(device, kind, &with)), (delta, &upload(device, kind, &old_y))];
    let addends = &addends[..count];
    let product = Product { alpha, x: &upload(device, kind, &x), beta, addends, y: &mut y };
    let matrix = case.load(device, &a);
    matrix.multiply(
        product,
        Some(FusedDot { with: &upload(device, kind, &with), sums: &mut dots, register: None }),
    )?;

    let (y, format) = (download(&y), matrix.storage().format);
    for j in 0..case.columns {
        let y = &y[j * case.rows..][..case.rows];
        for (i, (sum, size)) in reference::product(&a, &x[j]).into_iter().enumerate() {
            let expected = alpha * sum + (beta + delta) * old_y[j][i] + gamma * with[j][i];
            let bound = 16.0
                * kind.precision.epsilon()
                * (size + (1.0 + delta.norm()) * old_y[j][i].norm() + (gamma * with[j][i]).norm());
            prop_assert!(
                (y[i] - expected).norm() <= bound,
                "row {i} is {}, not {expected}, in {format} on {device:?}",
                y[i]
            );
        }
        let expected: C64 = with[j].iter().zip(y).map(|(with, y)| with.conj() * y).sum();
        prop_assert!(
            (dots[j] - expected).norm() <= 1e-13 * case.rows as f64,
            "the dot in {format} on {device:?}"
        );
    }
    Ok(())
}

/// Asserts that a matrix of this family and so many rows gets this format, in every precision, and multiplies right.
pub fn gets_format(
    device: &Device,
    (family, rows): (Family, usize),
    symmetric: bool,
    format: &str,
) {
    for (&precision, whole) in Precision::ALL.iter().flat_map(|one| [(one, false), (one, true)]) {
        let stored = ScalarKind { precision, complex: false };
        let case = Case {
            family,
            rows,
            symmetric,
            stored,
            whole,
            constant: symmetric,
            scaled: precision == Precision::F32,
            wide_vectors: whole,
            columns: 1,
            accumulate: true,
            seed: 3,
        };
        let storage = case.load(device, &case.matrix(&mut Noise(3))).storage();
        let narrowest = if whole && precision.bytes() > 2 { Precision::F16 } else { precision };
        assert_eq!((storage.format.as_str(), storage.precision), (format, narrowest));
        matches_reference(device, &case).unwrap();
    }
}
