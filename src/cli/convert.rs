//! `biloba convert`: any readable file into the format that the output's name asks for.

use std::path::PathBuf;

use biloba::io::{Format, ReadOptions, Writer};
use biloba::{C64, Context, Error, ErrorKind, Result, Scalar};
use clap::Args;

use crate::source::{MatrixOptions, Source};
use crate::{output, overwrite};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    input: MatrixOptions,
    /// The file to write, whole or not at all: .mtx, .mtx.gz or .petsc, or for a vector .npy
    output: PathBuf,
}

pub fn run(context: &Context, options: &Options) -> Result<()> {
    let format = Format::of(&options.output).ok_or_else(|| {
        Error::new(
            ErrorKind::InvalidInput,
            "the name must end with .mtx, .mtx.gz or .petsc, or for a vector .npy",
        )
        .at(options.output.display())
    })?;
    let source = options.input.open(context, ReadOptions::new().allow_non_finite(true))?;
    overwrite::refuse(
        context.comm(),
        ("the output", Some(&options.output)),
        [options.input.file()],
    )?;
    let trailing = match &source {
        Source::File(reader) => reader.trailing_vectors(),
        Source::Poisson(_) => 0,
    };
    let carried = if format == Format::Petsc { trailing } else { 0 };

    let mut writer = Writer::create(context, &options.output)?;
    let copy = if source.is_complex() { copy::<C64> } else { copy::<f64> };
    copy(context, &source, carried, &mut writer)?;
    writer.finish()?;
    if carried < trailing {
        let message = format!(
            "{}: left out {} after the first object of {}: only .petsc holds several",
            options.output.display(),
            output::count(trailing, "vector"),
            options.input.matrix.display()
        );
        output::warn(context.comm(), message);
    }
    // One that cannot be opened is left out all the same.
    if matches!(&source, Source::File(file) if !matches!(file.right_hand_side(), Ok(None))) {
        let (output, input) = (options.output.display(), options.input.matrix.display());
        let message = format!("{output}: left out the right-hand side in {input}: unpack it");
        output::warn(context.comm(), message);
    }
    Ok(())
}

/// Writes the first object of `source`, and `trailing` vectors after it.
fn copy<T: Scalar>(
    context: &Context,
    source: &Source,
    trailing: usize,
    writer: &mut Writer,
) -> Result<()> {
    let starts_with_vector = matches!(source, Source::File(reader) if reader.is_vector());
    if !starts_with_vector {
        writer.matrix(&source.matrix::<T>(context)?)?;
    }
    if let Source::File(reader) = source {
        for index in 0..usize::from(starts_with_vector) + trailing {
            writer.vector(&reader.vector::<T>(&reader.vector_partition(index)?, index)?)?;
        }
    }
    Ok(())
}
