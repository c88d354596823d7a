//! Runs a [`Pass`] a tile at a time, so that its steps share one trip through memory.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use arrayvec::ArrayVec;

use super::convert::convert_bytes;
use super::fan::{self, FAN};
use super::field::{Field, with_field, with_pair};
use super::simd::{Fused, Isa, Portable, vectorize};
use super::team::Sums;
use super::{Cpu, Simd, tile, tile_binned};
use crate::memory::{cast, cast_mut};
use crate::{
    BinnedSum, Block, C64, Column, MAX_STEPS, Memory, Operand, Pass, Precision, Result, Scalar,
    ScalarKind, Step,
};

/// Short enough that the streams of all steps stay in flight together.
const TILE: usize = 256;

/// The rows that a [`Fan`] takes at a time: enough for the prefetcher to reach its stride in each
/// stream, and few enough that the shared vector stays in the second-level cache.
const STRETCH: usize = 32 * TILE;

/// Fewer rows than this do not repay waking a thread.
const LEAST_ROWS_PER_THREAD: usize = 4096;

/// The results go to `binned` if it is given, and otherwise to `sums`.
pub(super) fn run(
    cpu: &Cpu,
    mut pass: Pass<'_>,
    sums: &mut [C64],
    binned: Option<&mut [BinnedSum]>,
) -> Result<()> {
    let (team, binned) = (&cpu.team, binned.map(Mutex::new));
    let (steps, rows, compute) = (pass.steps(), pass.rows(), pass.compute());
    let mut streams = [Streams::default(); MAX_STEPS];
    for (step, streams) in steps.iter().zip(&mut streams) {
        *streams = Streams::of(step, &mut pass)?;
    }
    let groups = group(steps, &streams, compute, binned.is_some());
    let stretch = if groups.iter().any(|(_, fan)| fan.is_some()) { STRETCH } else { rows.max(1) };
    let parts = (rows / LEAST_ROWS_PER_THREAD).clamp(1, team.size());
    let bound = |part: usize| (rows.div_ceil(TILE) * part / parts * TILE).min(rows);
    let job = |part: usize, sums: &mut Sums| {
        let end = bound(part + 1);
        let mut bins = ArrayVec::<_, MAX_STEPS>::new();
        if binned.is_some() {
            bins.extend(steps.iter().map(|_| BinnedSum::default()));
        }
        for start in (bound(part)..end).step_by(stretch) {
            for (members, fan) in &groups {
                let (steps, streams) = (&steps[members.clone()], &streams[members.clone()]);
                let (rows, sums) = (start..end.min(start + stretch), &mut sums[members.clone()]);
                let bins = bins.get_mut(members.clone()).unwrap_or_default();
                // SAFETY: `Pass` has checked that each stream has these rows, and holds the only
                // borrow of each target. The parts do not overlap.
                unsafe {
                    match fan {
                        Some(fan) => fan.run(cpu, steps, streams, rows, sums),
                        None => with_field!(compute, |X| vectorize!(cpu.simd, |isa| {
                            sweep::<X>(cpu, isa, steps, streams, rows, sums, bins)
                        })),
                    }
                }
            }
        }
        if let Some(binned) = &binned {
            // The threads may come in any order.
            let mut binned = binned.lock().unwrap_or_else(PoisonError::into_inner);
            let summing = steps.iter().zip(&bins).filter(|(step, _)| step.target().is_none());
            binned.iter_mut().zip(summing).for_each(|(sum, (_, partial))| sum.merge(partial));
        }
    };
    sums.fill(C64::ZERO);
    team.run(parts, &job, |partial| {
        let summing = steps.iter().zip(partial).filter(|(step, _)| step.target().is_none());
        for (sum, (step, &partial)) in sums.iter_mut().zip(summing) {
            *sum = step.merge(*sum, partial);
        }
    });
    Ok(())
}

/// The start of a column.
#[derive(Clone, Copy, PartialEq)]
struct Stream {
    start: *mut u8,
    kind: ScalarKind,
}

// SAFETY: a stream is only an address. Its users keep to their own rows.
unsafe impl Sync for Stream {}

/// A step's columns, resolved to addresses.
#[derive(Clone, Copy, Default)]
struct Streams {
    target: Option<Stream>,
    operands: [Option<Source>; 2],
}

#[derive(Clone, Copy)]
struct Source {
    values: Stream,
    weights: Option<Stream>,
    /// The step overwrites these values, so it must read a copy.
    aliased: bool,
}

impl Streams {
    fn of(step: &Step, pass: &mut Pass<'_>) -> Result<Self> {
        let target = step.target().map(|column| Stream::of(column, pass)).transpose()?;
        let mut streams = Self { target, operands: [None; 2] };
        for (source, operand) in streams.operands.iter_mut().zip(step.operands()) {
            let Some(Operand { values, weights }) = operand else { break };
            *source = Some(Source {
                values: Stream::of(values, pass)?,
                weights: weights.map(|column| Stream::of(column, pass)).transpose()?,
                aliased: step.target() == Some(values),
            });
        }
        Ok(streams)
    }
}

impl Stream {
    fn of(column: Column, pass: &mut Pass<'_>) -> Result<Self> {
        let kind = pass.block(column).kind();
        let stride = pass.rows() * kind.bytes();
        let bytes = match pass.block_mut(column).map(Block::memory_mut) {
            Some(Memory::Host(buffer)) => buffer.as_raw_mut(),
            _ => std::ptr::from_ref(pass.block(column).bytes()?).cast_mut(),
        };
        assert!((column.index + 1) * stride <= bytes.len(), "a block's memory has shrunk");
        Ok(Self { start: bytes.cast::<u8>().wrapping_add(column.index * stride), kind })
    }

    #[inline(always)]
    fn tile<T>(self, rows: &Range<usize>) -> *mut [T] {
        let bytes = self.kind.bytes();
        let start = self.start.wrapping_add(rows.start * bytes);
        std::ptr::slice_from_raw_parts_mut(start.cast(), rows.len() * bytes / size_of::<T>())
    }

    /// The rows as `X`: in place, or converted into `scratch`.
    ///
    /// # Safety
    /// The column has these rows, and nothing writes them while the result lives.
    #[inline(always)]
    unsafe fn read<'a, X: Field>(
        self,
        simd: Simd,
        rows: &Range<usize>,
        scratch: &'a mut [X],
    ) -> &'a [X] {
        if self.kind == X::KIND {
            // SAFETY: the caller's promise.
            return unsafe { &*self.tile(rows) };
        }
        let scratch = &mut scratch[..rows.len()];
        // SAFETY: the caller's promise.
        convert_bytes(simd, self.kind, unsafe { &*self.tile(rows) }, X::KIND, cast_mut(scratch));
        scratch
    }
}

/// What consecutive steps share, if they all add a vector to one target, or all take a dot with
/// one vector.
#[derive(Clone, Copy, PartialEq)]
struct Fan {
    shared: Stream,
    summing: bool,
    /// That of the other vectors.
    precision: Precision,
}

/// Divides the steps into fans, and the steps between those. Binned sums form no fans.
fn group(
    steps: &[Step],
    streams: &[Streams],
    compute: ScalarKind,
    binned: bool,
) -> ArrayVec<(Range<usize>, Option<Fan>), MAX_STEPS> {
    let fans = steps.iter().zip(streams).map(|(step, streams)| Fan::of(step, streams, compute));
    let fans: ArrayVec<_, MAX_STEPS> = fans.collect();
    let mut groups = ArrayVec::<(Range<usize>, _), MAX_STEPS>::new();
    for alike in fans.chunk_by(|first, second| first == second) {
        let fan = alike[0].filter(|fan| alike.len() >= FAN - 1 && !(binned && fan.summing));
        let start = groups.last().map_or(0, |(members, _)| members.end);
        match groups.last_mut() {
            Some((members, None)) if fan.is_none() => members.end += alike.len(),
            _ => groups.push((start..start + alike.len(), fan)),
        }
    }
    groups
}

impl Fan {
    fn of(step: &Step, streams: &Streams, compute: ScalarKind) -> Option<Self> {
        let plain = |i: usize| streams.operands[i].filter(|x| x.weights.is_none() && !x.aliased);
        let (shared, summing) = match *step {
            Step::Update { beta: C64::ONE, .. } => (streams.target?, false),
            Step::Dot { conjugate: true, .. } => (plain(1)?.values, true),
            _ => return None,
        };
        let ScalarKind { precision, complex } = plain(0)?.values.kind;
        (shared.kind == compute && complex == compute.complex).then_some(Self {
            shared,
            summing,
            precision,
        })
    }

    /// Runs its steps over `rows`, adding step `i`'s result into `sums[i]`.
    ///
    /// # Safety
    /// As for [`sweep`].
    unsafe fn run(
        self,
        cpu: &Cpu,
        steps: &[Step],
        streams: &[Streams],
        rows: Range<usize>,
        sums: &mut [C64],
    ) {
        for ((steps, streams), sums) in
            steps.chunks(FAN).zip(streams.chunks(FAN)).zip(sums.chunks_mut(FAN))
        {
            // A short fan repeats its first vector, with no weight.
            let others: [Stream; FAN] = std::array::from_fn(|k| {
                streams.get(k).unwrap_or(&streams[0]).operands[0].expect("an operand").values
            });
            let alphas: [C64; FAN] = std::array::from_fn(|k| match steps.get(k) {
                Some(&Step::Update { alpha, .. }) => alpha,
                _ => C64::ZERO,
            });
            with_pair!(self.precision, self.shared.kind, |V, X| {
                // SAFETY: the caller's promise. None of the others is a target of these steps.
                let xs = others.map(|x| unsafe { &*x.tile::<V>(&rows) });
                if self.summing {
                    // SAFETY: the caller's promise. Nothing is written.
                    let y = unsafe { &*self.shared.tile::<X>(&rows) };
                    let dots = vectorize!(cpu.simd, |isa| fan::dots(isa, xs, y));
                    sums.iter_mut().zip(dots).for_each(|(sum, dot)| *sum += dot);
                } else {
                    // SAFETY: the caller's promise.
                    let y = unsafe { &mut *self.shared.tile::<X>(&rows) };
                    let alphas = alphas.map(X::from_c64);
                    if cpu.fuses_in_software() {
                        fan::combine(Fused(Portable), y, alphas, xs);
                    } else {
                        vectorize!(cpu.simd, |isa| fan::combine(isa, y, alphas, xs));
                    }
                }
            });
        }
    }
}

/// Tiles for an operand's values and weights, if they need converting, and for their product.
#[repr(align(64))]
struct Scratch<X>([[X; TILE]; 3]);

impl Source {
    /// # Safety
    /// As for [`Stream::read`], except that an aliased source may be written.
    #[inline(always)]
    unsafe fn read<'a, X: Field>(
        self,
        simd: Simd,
        rows: &Range<usize>,
        scratch: &'a mut Scratch<X>,
    ) -> &'a [X] {
        let [for_values, for_weights, result] = &mut scratch.0;
        let result = &mut result[..rows.len()];
        // SAFETY: the caller's promise. An aliased source is copied before it is written.
        let values = unsafe { self.values.read(simd, rows, for_values) };
        match self.weights {
            Some(weights) => {
                // SAFETY: the caller's promise. The weights are used before anything is written.
                let weights = unsafe { weights.read(simd, rows, for_weights) };
                tile::multiply(result, weights, values);
            }
            None if self.aliased => result.copy_from_slice(values),
            None => return values,
        }
        result
    }
}

/// Runs all steps over `rows`, adding step `i`'s result into `bins[i]`, or else into `sums[i]`.
///
/// # Safety
/// Every stream has these rows, and no other thread uses those of a target.
#[inline(always)]
unsafe fn sweep<X: Field>(
    cpu: &Cpu,
    isa: impl Isa,
    steps: &[Step],
    streams: &[Streams],
    rows: Range<usize>,
    sums: &mut [C64],
    bins: &mut [BinnedSum],
) {
    let simd = cpu.simd;
    let mut first = Scratch([[X::zero(); TILE]; 3]);
    let mut second = Scratch([[X::zero(); TILE]; 3]);
    for start in rows.clone().step_by(TILE) {
        let rows = start..rows.end.min(start + TILE);
        for (i, ((step, streams), sum)) in steps.iter().zip(streams).zip(&mut *sums).enumerate() {
            let x = match streams.operands[0] {
                // SAFETY: the only stream written while `x` lives is the target, known to it.
                Some(source) => unsafe { source.read(simd, &rows, &mut first) },
                None => &[],
            };
            let partial = match (*step, streams.target, streams.operands[1]) {
                (_, Some(target), _) => {
                    // SAFETY: the caller's promise, and `x` is a copy if it is the target.
                    unsafe { write(cpu, isa, step, x, target, &rows, &mut second.0[0]) };
                    continue;
                }
                (_, _, y) if !bins.is_empty() => {
                    let y = match y {
                        // SAFETY: a summing step writes nothing.
                        Some(y) => unsafe { y.read(simd, &rows, &mut second) },
                        None => &[],
                    };
                    tile_binned::add(step, x, y, &mut bins[i]);
                    continue;
                }
                (Step::Dot { conjugate, .. }, _, Some(y)) => {
                    // SAFETY: a summing step writes nothing.
                    tile::dot(isa, x, unsafe { y.read(simd, &rows, &mut second) }, conjugate)
                }
                (Step::Squares { scale, .. }, ..) => tile::squares(isa, x, scale).into(),
                (Step::Total { .. }, ..) => tile::total(x),
                (Step::Moduli { .. }, ..) => tile::moduli(x).into(),
                _ => tile::largest(x).into(),
            };
            *sum = step.merge(*sum, partial);
        }
    }
}

/// Runs a writing step on one tile.
///
/// # Safety
/// The target has these rows, and nothing else uses them, `x` included.
#[inline(always)]
unsafe fn write<X: Field, I: Isa>(
    cpu: &Cpu,
    isa: I,
    step: &Step,
    x: &[X],
    target: Stream,
    rows: &Range<usize>,
    scratch: &mut [X],
) {
    // SAFETY: the caller's promise.
    let stored: &mut [u8] = unsafe { &mut *target.tile(rows) };
    let (simd, in_place) = (cpu.simd, target.kind == X::KIND);
    let scratch = &mut scratch[..rows.len()];
    match *step {
        Step::Update { alpha, beta, .. } => {
            if !in_place && beta != C64::ZERO {
                convert_bytes(simd, target.kind, stored, X::KIND, cast_mut(scratch));
            }
            let y = if in_place { cast_mut(stored) } else { &mut *scratch };
            let (alpha, beta) = (X::from_c64(alpha), X::from_c64(beta));
            if !I::FUSED && cpu.reproducible {
                tile::update(Fused(isa), y, alpha, x, beta);
            } else {
                tile::update(isa, y, alpha, x, beta);
            }
        }
        Step::Fill { value, .. } => {
            return crate::with_scalar!(target.kind, |T| {
                cast_mut(stored).fill(T::from_c64(value));
            });
        }
        _ => unreachable!("only updates and fills have a target"),
    }
    if !in_place {
        convert_bytes(simd, X::KIND, cast(scratch), target.kind, stored);
    }
}
