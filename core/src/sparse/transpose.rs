//! The transpose of a local matrix, by a counting sort in which each thread fills its own rows.

use std::ops::Range;

use super::{Csr, in_strips, strips};
use crate::{Pattern, Result, Scalar, memory, parallel};

/// A thread skips so many rows at once, if none of them reaches its columns.
const CHUNK: usize = 256;

/// With the `extra` entries, each a row of the result, a column and a value, after the others of their rows.
pub fn transpose<T: Scalar>(
    pattern: &Pattern,
    values: &[T],
    extra: &[(usize, u32, T)],
) -> Result<Csr<T>> {
    let chunks = |rows: Range<usize>| {
        rows.clone().step_by(CHUNK).map(move |first| first..rows.end.min(first + CHUNK))
    };
    let reach = |rows: Range<usize>| {
        let ends =
            rows.clone().map(|row| pattern.row(row)).filter_map(|row| row.first().zip(row.last()));
        let (least, greatest) = ends.fold((u32::MAX, 0), |(least, greatest), (&first, &last)| {
            (least.min(first), greatest.max(last))
        });
        (rows, least as usize, greatest as usize)
    };
    let reaches =
        parallel::map(strips(pattern.height()), |rows| chunks(rows).map(reach).collect::<Vec<_>>())
            .concat();
    let reaching = |columns: &Range<usize>| {
        let (start, end) = (columns.start, columns.end);
        reaches
            .iter()
            .filter(move |&&(_, least, greatest)| least < end && greatest >= start)
            .map(|(rows, ..)| rows.clone())
    };

    let mut offsets = memory::zeros::<usize>(pattern.width() + 1)?;
    let sizes = in_strips(&mut offsets[1..], |own, counts| {
        let entries = reaching(&own).flat_map(|rows| {
            &pattern.columns()[pattern.offsets()[rows.start]..pattern.offsets()[rows.end]]
        });
        entries.map(|&column| column as usize).chain(extra.iter().map(|entry| entry.0)).for_each(
            |row| {
                if let Some(count) = counts.get_mut(row.wrapping_sub(own.start)) {
                    *count += 1;
                }
            },
        );
        // Each becomes its row's start within the strip, so that filling the row moves it to the end.
        counts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start))
    });
    let entries = sizes.iter().sum();
    let (mut all_columns, mut all_values) =
        (memory::zeros::<u32>(entries)?, memory::zeros::<T>(entries)?);
    let (mut rest, mut before) =
        ((&mut offsets[1..], &mut all_columns[..], &mut all_values[..]), 0);
    let parts = strips(pattern.width()).into_iter().zip(sizes).filter_map(|(own, size)| {
        before += size;
        let arrays = (
            rest.0.split_off_mut(..own.len())?,
            rest.1.split_off_mut(..size)?,
            rest.2.split_off_mut(..size)?,
        );
        Some((own, before - size, arrays))
    });
    parallel::map(parts, |(own, before, (ends, columns, into))| {
        let mut place = |row: usize, column: u32, value: T| {
            if let Some(at) = ends.get_mut(row.wrapping_sub(own.start)) {
                (columns[*at], into[*at]) = (column, value);
                *at += 1;
            }
        };
        for row in reaching(&own).flatten() {
            let entries = pattern.row(row).iter().zip(&values[pattern.span(row)]);
            entries.for_each(|(&column, &value)| place(column as usize, row as u32, value));
        }
        extra.iter().for_each(|&(row, column, value)| place(row, column, value));
        ends.iter_mut().for_each(|end| *end += before);
    });
    Ok(Csr { offsets, columns: all_columns, values: all_values })
}
