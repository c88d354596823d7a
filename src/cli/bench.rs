//! `biloba bench`.

mod collectives;
mod vectors;

use std::fmt;

use biloba::io::ReadOptions;
use biloba::{Context, Precision, Result, Scalar, Vector};
use clap::{Args, Subcommand};
use serde::Serialize;

use crate::output::{self, Machine, timed};
use crate::source::{MatrixOptions, Source, in_precision};

#[derive(Subcommand)]
pub enum Command {
    /// Time a product, a dot and an axpy: medians of one call, between barriers
    Kernels(KernelOptions),
    /// Time a copy, a dot, a norm and an axpy, and show their bandwidth
    Vectors(vectors::Options),
    /// Time collectives by size and type, beside the raw MPI calls
    Collectives(collectives::Options),
}

#[derive(Args)]
pub struct KernelOptions {
    #[command(flatten)]
    source: MatrixOptions,
    /// Storage of the matrix and vectors: f64, f32, f16 or bf16
    #[arg(long, value_name = "P", default_value = "f64")]
    precision: Precision,
    #[command(flatten)]
    timing: Timing,
}

#[derive(Args)]
struct Timing {
    /// The calls to take each median of
    #[arg(long, value_name = "N", default_value = "30")]
    repeats: std::num::NonZero<usize>,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct KernelTimes {
    spmv_s: f64,
    dot_s: f64,
    axpy_s: f64,
    format: String,
    #[serde(flatten)]
    machine: Machine,
}

pub fn run(context: &Context, command: &Command) -> Result<()> {
    match command {
        Command::Kernels(options) => run_kernels(context, options),
        Command::Vectors(options) => vectors::run(context, options),
        Command::Collectives(options) => collectives::run(context.comm(), options),
    }
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

impl Timing {
    /// The median seconds of `work`, until the device has finished it. Collective.
    fn median(&self, context: &Context, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
        let mut once = || timed(context.comm(), || work().and_then(|()| context.synchronize()));
        (0..self.repeats.get()).map(|_| Ok(once()?.1)).collect::<Result<_>>().map(median)
    }
}

fn run_kernels(context: &Context, options: &KernelOptions) -> Result<()> {
    let source = options.source.open(context, ReadOptions::new())?;
    let times = in_precision!(
        options.precision,
        source.is_complex(),
        time_kernels(context, options, &source)
    )?;
    output::print(context.comm(), options.timing.json, &times)
}

fn time_kernels<T: Scalar>(
    context: &Context,
    options: &KernelOptions,
    source: &Source,
) -> Result<KernelTimes> {
    let a = source.matrix::<T>(context)?;
    let storage = a.storage()?;
    let varied = |partition| Vector::from_fn(partition, |i| T::from_real((i % 101) as f64 / 101.0));
    let (x, z, mut y) =
        (varied(a.column_partition())?, varied(a.row_partition())?, varied(a.row_partition())?);
    Ok(KernelTimes {
        spmv_s: options.timing.median(context, || a.apply(&x, &mut y))?,
        dot_s: options.timing.median(context, || z.conj_dot(&y).map(drop))?,
        axpy_s: options.timing.median(context, || y.axpy(T::Wide::from_real(0.5), &z))?,
        format: format!("{} in {}", storage.format, storage.precision),
        machine: Machine::of(context),
    })
}

impl fmt::Display for KernelTimes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "product  {:9.4} ms  {}", 1e3 * self.spmv_s, self.format)?;
        writeln!(f, "dot      {:9.4} ms", 1e3 * self.dot_s)?;
        writeln!(f, "axpy     {:9.4} ms", 1e3 * self.axpy_s)
    }
}
