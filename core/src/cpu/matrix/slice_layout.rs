//! Sorts rows into slices of eight, and lays their columns side by side.
//!
//! Rows are sorted by length within a window, so that slices need little padding. Columns are
//! 16-bit offsets in each window that spans few enough. This is SELL-C-σ: Kreutzer, Hager, Wellein,
//! Fehske and Bishop, SIAM J. Sci. Comput. 36(5), 2014.

use super::{StripPattern, WINDOW};
use crate::Result;
use crate::cpu::simd::LANES;
use crate::memory::{Buffer, cast_mut};

const SLICES: usize = WINDOW / LANES;

pub(super) struct SliceLayout {
    pub windows: Vec<Window>,
    /// By window, slice, entry and then lane, as the values are.
    pub offsets: Buffer,
    pub width: usize,
    /// The lanes of values.
    pub len: usize,
}

pub(super) struct Window {
    /// The row in each lane of each slice. Lanes past the strip's end are empty.
    pub rows: [[u8; LANES]; SLICES],
    pub lengths: [u16; SLICES],
    /// Where it starts, in lanes of values and in lanes of 16-bit words.
    pub starts: (usize, usize),
    /// The column that offsets count from.
    pub base: u32,
    /// The largest offset.
    pub reach: u32,
    /// Whether offsets take 32 bits.
    pub wide: bool,
    /// Whether the rows stand in their own order.
    pub in_order: bool,
}

impl SliceLayout {
    /// `None` if the rows are too uneven.
    pub(super) fn find(strip: &StripPattern<'_>) -> Result<Option<Self>> {
        let (mut windows, mut lens) = (Vec::new(), (0, 0));
        for rows in strip.windows() {
            let Some(window) = Window::new(strip.of_rows(&rows), lens) else { return Ok(None) };
            lens = (lens.0 + window.len(), lens.1 + (window.len() << u8::from(window.wide)));
            windows.push(window);
        }
        // Where columns mostly keep their 32 bits, slices save no bytes to make up for padding.
        let most = if 2 * lens.1 > 3 * lens.0 { 1.125 } else { 1.5 };
        if (lens.0 * LANES) as f64 > most * strip.entries() as f64 {
            return Ok(None);
        }
        let mut offsets = Buffer::zeros(lens.1 * LANES, size_of::<u16>())?;
        for (window, rows) in windows.iter().zip(strip.windows()) {
            let (starts, columns) = strip.of_rows(&rows);
            let offsets = &mut offsets.view_mut::<[u16; LANES]>()[window.starts.1..];
            if window.wide {
                let offsets = cast_mut(&mut offsets[..2 * window.len()]);
                window.interleave(starts, columns, offsets, |column| column - window.base);
            } else {
                window.interleave(starts, columns, offsets, |column| (column - window.base) as u16);
            }
        }
        Ok(Some(Self { windows, offsets, width: strip.width(), len: lens.0 }))
    }
}

impl Window {
    fn new((offsets, columns): (&[usize], &[u32]), starts: (usize, usize)) -> Option<Self> {
        let mut lengths = [0; WINDOW];
        let (mut least, mut most) = (u32::MAX, 0);
        for (length, pair) in lengths.iter_mut().zip(offsets.windows(2)) {
            let columns = &columns[pair[0] - offsets[0]..pair[1] - offsets[0]];
            *length = u16::try_from(columns.len()).ok()?;
            if let (Some(&first), Some(&last)) = (columns.first(), columns.last()) {
                (least, most) = (least.min(first), most.max(last));
            }
        }
        let in_order = lengths.is_sorted_by(|earlier, later| earlier >= later);
        let order =
            if in_order { std::array::from_fn(|row| row as u8) } else { longest_first(&lengths) };
        let (rows, base): ([[u8; LANES]; SLICES], _) = (bytemuck::cast(order), least.min(most));
        let lengths =
            rows.map(|rows| rows.iter().fold(0, |most, &row| lengths[usize::from(row)].max(most)));
        let reach = most - base;
        Some(Self { rows, lengths, starts, base, reach, wide: reach > u16::MAX.into(), in_order })
    }

    /// The lanes of values that it holds.
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.lengths.iter().map(|&length| usize::from(length)).sum()
    }

    /// Puts the entries of its rows, which start at `offsets`, in their lanes. Padding is left as it is.
    pub(super) fn interleave<S: Copy, T>(
        &self,
        offsets: &[usize],
        entries: &[S],
        mut slices: &mut [[T; LANES]],
        convert: impl Fn(S) -> T,
    ) {
        let mut starts = [entries.len(); WINDOW + 1];
        starts.iter_mut().zip(offsets).for_each(|(start, offset)| *start = offset - offsets[0]);
        for (rows, &length) in self.rows.iter().zip(&self.lengths) {
            let slice = slices.split_off_mut(..length.into()).expect("room for the window");
            let span = |row: u8| starts[usize::from(row)]..starts[usize::from(row) + 1];
            if rows.iter().all(|&row| span(row).len() == slice.len()) {
                let rows = rows.map(|row| &entries[span(row).start..][..slice.len()]);
                for (k, lanes) in slice.iter_mut().enumerate() {
                    lanes.iter_mut().zip(rows).for_each(|(lane, row)| *lane = convert(row[k]));
                }
            } else {
                for (lane, &row) in rows.iter().enumerate() {
                    let row = slice.iter_mut().zip(&entries[span(row)]);
                    row.for_each(|(lanes, &entry)| lanes[lane] = convert(entry));
                }
            }
        }
    }
}

/// A counting sort, which leaves the very long rows in their own order.
fn longest_first(lengths: &[u16; WINDOW]) -> [u8; WINDOW] {
    let bucket = |length: u16| 255 - usize::from(length.min(255));
    let mut next = [0u16; 256];
    lengths.iter().for_each(|&length| next[bucket(length)] += 1);
    next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    let mut order = [0; WINDOW];
    for (row, &length) in lengths.iter().enumerate() {
        order[usize::from(next[bucket(length)])] = row as u8;
        next[bucket(length)] += 1;
    }
    order
}
