//! `biloba bench`.

mod collectives;

use std::fmt;

use biloba::io::ReadOptions;
use biloba::{Context, Precision, Result, Scalar, Vector};
use clap::{Args, Subcommand};
use serde::Serialize;

use crate::output::{self, timed};
use crate::source::{MatrixOptions, Source, in_precision};

#[derive(Subcommand)]
pub enum Command {
    /// Time a product, a dot and an axpy: medians of one call, between barriers
    Kernels(KernelOptions),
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
    ranks: usize,
    threads: usize,
}

pub fn run(context: &Context, command: &Command) -> Result<()> {
    match command {
        Command::Kernels(options) => run_kernels(context, options),
        Command::Collectives(options) => collectives::run(context.comm(), options),
    }
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn run_kernels(context: &Context, options: &KernelOptions) -> Result<()> {
    let source = options.source.open(context, ReadOptions::new())?;
    let times = in_precision!(
        options.precision,
        source.is_complex(),
        time_kernels(context, options, &source)
    )?;
    output::print(context.comm(), options.json, &times)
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
    let time = |work: &mut dyn FnMut() -> Result<()>| {
        let times = (0..options.repeats.get()).map(|_| Ok(timed(context.comm(), &mut *work)?.1));
        times.collect::<Result<_>>().map(median)
    };
    Ok(KernelTimes {
        spmv_s: time(&mut || a.apply(&x, &mut y))?,
        dot_s: time(&mut || z.conj_dot(&y).map(drop))?,
        axpy_s: time(&mut || y.axpy(T::Wide::from_real(0.5), &z))?,
        format: format!("{} in {}", storage.format, storage.precision),
        ranks: context.comm().size(),
        threads: context.threads(),
    })
}

impl fmt::Display for KernelTimes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "product  {:9.4} ms  {}", 1e3 * self.spmv_s, self.format)?;
        writeln!(f, "dot      {:9.4} ms", 1e3 * self.dot_s)?;
        writeln!(f, "axpy     {:9.4} ms", 1e3 * self.axpy_s)
    }
}
