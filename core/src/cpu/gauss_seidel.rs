//! The triangular solves of hybrid Gauss-Seidel smoothing: Gauss-Seidel within each thread's rows,
//! and Jacobi between them.
//!
//! What a row has outside its thread's strip is added to its diagonal, by halves of the moduli,
//! which keeps the smoother convergent on any partition (Baker, Falgout, Kolev and Yang, SIAM J.
//! Sci. Comput. 33(5), 2011). A diagonal is also raised to the sum of the moduli in either of its
//! row's triangles, since substitution would otherwise grow from row to row, as it does along a flow.

use std::ops::Range;

use super::Cpu;
use super::field::{Field, with_field};
use super::simd::{Isa, vectorize};
use crate::memory::{Buffer, cast, cast_mut};
use crate::sparse::{Csr, Patched, strips};
use crate::{Block, Result, Scalar, ScalarKind, Sense, WideScalar, parallel};

/// The two triangles of each thread's square of a matrix.
pub struct GaussSeidel {
    cpu: Cpu,
    kind: ScalarKind,
    /// Where each strip starts in a column, and where the last ends, in bytes.
    cuts: Vec<usize>,
    strips: Vec<ThreadRows>,
}

/// Each row is its entries left of the diagonal, the diagonal's inverse, and those right of it.
struct ThreadRows {
    offsets: Vec<usize>,
    diagonals: Vec<usize>,
    columns: Vec<u32>,
    values: Buffer,
}

impl GaussSeidel {
    /// For `diag(left) A diag(right)` and vectors of `kind`. A row's columns within the square
    /// ascend.
    pub fn new<W: WideScalar>(
        cpu: &Cpu,
        a: &Patched<'_, W>,
        left: &[W],
        right: &[W],
        kind: ScalarKind,
    ) -> Result<Self> {
        cpu.install(|| {
            let ranges = strips(a.height());
            let ends = ranges.iter().map(|range| range.end * kind.bytes());
            let cuts = [0].into_iter().chain(ends).collect();
            let strips =
                parallel::try_map(ranges, |rows| ThreadRows::new(a, rows, left, right, kind))?;
            Ok(Self { cpu: cpu.clone(), kind, cuts, strips })
        })
    }

    /// Solves with the lower triangle, or going `backward` with the upper, for each column of `b`. The
    /// adjoint takes that of the other triangle, which goes the same way.
    pub fn solve(&self, sense: Sense, backward: bool, b: &Block, x: &mut Block) -> Result<()> {
        let height = self.cuts[self.strips.len()].max(1);
        for (b, x) in b.bytes()?.chunks(height).zip(x.bytes_mut()?.chunks_mut(height)) {
            self.cpu.team.run_on_pieces(x, &self.cuts, &|strip, x| {
                let (b, strip) = (&b[self.cuts[strip]..][..x.len()], &self.strips[strip]);
                with_field!(self.kind, |X| {
                    vectorize!(self.cpu.simd, |isa| match sense {
                        Sense::Plain => strip.solve::<X>(isa, backward, cast(b), cast_mut(x)),
                        Sense::Adjoint =>
                            strip.solve_adjoint::<X>(isa, backward, cast(b), cast_mut(x)),
                    })
                });
            });
        }
        Ok(())
    }
}

impl ThreadRows {
    fn new<W: WideScalar>(
        a: &Patched<'_, W>,
        rows: Range<usize>,
        left: &[W],
        right: &[W],
        kind: ScalarKind,
    ) -> Result<Self> {
        let (mut square, mut diagonals) = (Csr::with_capacity(rows.len(), 0)?, Vec::new());
        for row in rows.clone() {
            let (columns, values) = a.row(row);
            let entries = columns
                .iter()
                .zip(values)
                .map(|(&j, &value)| (j as usize, value * left[row] * right[j as usize]));
            let weight = |(j, value): (usize, W)| if j == row { 1.0 } else if rows.contains(&j) { 0.0 } else { 0.5 } * value.modulus();
            let size = |part: Range<usize>| {
                let inside = entries.clone().filter(|(j, _)| part.contains(j));
                inside.map(|(_, value)| value.modulus()).sum::<f64>()
            };
            let least = size(rows.start..row).max(size(row + 1..rows.end));
            let diagonal = least.max(entries.clone().map(weight).sum());
            let push = |square: &mut Csr<W>, part: Range<usize>| {
                let inside = entries.clone().filter(|(j, _)| part.contains(j));
                inside.for_each(|(j, value)| square.push((j - rows.start) as u32, value));
            };
            push(&mut square, rows.start..row);
            diagonals.push(square.columns.len());
            square.push(0, W::from_real(if diagonal > 0.0 { diagonal.recip() } else { 0.0 }));
            push(&mut square, row + 1..rows.end);
            square.end_row();
        }
        let Csr { offsets, columns, values } = square;
        Ok(Self { offsets, diagonals, columns, values: Buffer::rounded(&values, kind)? })
    }

    /// The entries of a row's upper or lower triangle.
    #[inline(always)]
    fn side(&self, row: usize, is_upper: bool) -> Range<usize> {
        let diagonal = self.diagonals[row];
        if is_upper { diagonal + 1..self.offsets[row + 1] } else { self.offsets[row]..diagonal }
    }

    #[inline(always)]
    fn solve_adjoint<X: Field>(&self, isa: impl Isa, backward: bool, b: &[X], x: &mut [X]) {
        let values = self.values.view::<X>();
        x.copy_from_slice(b);
        for step in 0..x.len() {
            let row = if backward { x.len() - 1 - step } else { step };
            let (known, later) = (values[self.diagonals[row]] * x[row], self.side(row, !backward));
            x[row] = known;
            for (&value, &column) in values[later.clone()].iter().zip(&self.columns[later]) {
                x[column as usize] = (-Scalar::conj(value)).mul_add(isa, known, x[column as usize]);
            }
        }
    }

    #[inline(always)]
    fn solve<X: Field>(&self, isa: impl Isa, backward: bool, b: &[X], x: &mut [X]) {
        let values = self.values.view::<X>();
        for step in 0..x.len() {
            let row = if backward { x.len() - 1 - step } else { step };
            let (diagonal, known) = (self.diagonals[row], self.side(row, backward));
            let mut sum = b[row];
            for (&value, &column) in values[known.clone()].iter().zip(&self.columns[known]) {
                sum = (-value).mul_add(isa, x[column as usize], sum);
            }
            x[row] = values[diagonal] * sum;
        }
    }
}
