//! `biloba bench vectors`.

use std::fmt;

use biloba::{Context, Norm, Partition, Result, Vector};
use clap::Args;
use serde::Serialize;

use super::Timing;
use crate::output;

#[derive(Args)]
pub struct Options {
    /// The f64 values in each vector, over all ranks
    #[arg(long, value_name = "N", default_value_t = 1 << 24)]
    length: u64,
    #[command(flatten)]
    timing: Timing,
}

#[derive(Serialize)]
struct Times {
    length: u64,
    copy_s: f64,
    dot_s: f64,
    norm_s: f64,
    axpy_s: f64,
}

pub fn run(context: &Context, options: &Options) -> Result<()> {
    let Options { length, ref timing } = *options;
    let x = Vector::from_fn(&Partition::uniform(context, length)?, |i| (i % 101) as f64 / 101.0)?;
    let mut y = x.duplicate()?;
    let times = Times {
        length,
        copy_s: timing.median(context, || y.copy_from(&x))?,
        dot_s: timing.median(context, || x.dot(&y).map(drop))?,
        norm_s: timing.median(context, || x.norm(Norm::Two).map(drop))?,
        axpy_s: timing.median(context, || y.axpy(0.5, &x))?,
    };
    output::print(context.comm(), timing.json, &times)
}

impl fmt::Display for Times {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { length, copy_s, dot_s, norm_s, axpy_s } = *self;
        for (name, seconds, streams) in
            [("copy", copy_s, 2), ("dot", dot_s, 2), ("norm", norm_s, 1), ("axpy", axpy_s, 3)]
        {
            let bandwidth = (8 * streams * length) as f64 / seconds / 1e9;
            writeln!(f, "{name:8} {:9.4} ms  {bandwidth:7.1} GB/s", 1e3 * seconds)?;
        }
        Ok(())
    }
}
