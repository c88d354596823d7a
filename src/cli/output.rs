//! What the program prints: from rank 0, as text or as one line of JSON.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::time::Instant;

use biloba::comm::{Communicator, Route};
use biloba::{Context, DeviceKind, Error, ErrorKind, Result};
use serde::Serialize;

/// Prints a command's result. Collective.
pub fn print(comm: &Communicator, json: bool, result: &(impl Serialize + Display)) -> Result<()> {
    on_first_rank(comm, || {
        let text = if json { serde_json::to_string(result)? } else { result.to_string() };
        writeln!(io::stdout(), "{}", text.trim_end())
    })
}

/// Tells the user something that does not stop the command.
pub fn warn(comm: &Communicator, message: impl Display) {
    if comm.rank() == 0 {
        tell(format_args!("warning: {message}"));
    }
}

/// A line on standard error. If that is full or closed, the exit status must speak alone.
pub fn tell(message: impl Display) {
    _ = writeln!(io::stderr(), "biloba: {message}");
}

/// Collective, so that a failure to print ends every rank.
pub fn on_first_rank(comm: &Communicator, print: impl FnOnce() -> io::Result<()>) -> Result<()> {
    let printed = if comm.rank() == 0 { print() } else { Ok(()) };
    comm.agree(printed.map_err(|cause| Error::new(ErrorKind::Io, format!("cannot print: {cause}"))))
}

/// Runs `work` between barriers, and also returns the seconds that it took. Collective.
pub fn timed<R>(comm: &Communicator, work: impl FnOnce() -> Result<R>) -> Result<(R, f64)> {
    comm.barrier()?;
    let start = Instant::now();
    let result = work()?;
    comm.barrier()?;
    Ok((result, start.elapsed().as_secs_f64()))
}

/// What a command ran on.
#[derive(Serialize)]
pub struct Machine {
    ranks: usize,
    threads: usize,
    device: DeviceKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    gpu: Option<Gpu>,
}

#[derive(Serialize)]
struct Gpu {
    name: String,
    route: Route,
}

impl Machine {
    pub fn of(context: &Context) -> Self {
        #[cfg(feature = "cuda")]
        let gpu = context.gpu().map(|gpu| Gpu { name: gpu.name().into(), route: gpu.route() });
        #[cfg(not(feature = "cuda"))]
        let gpu = None;
        Self {
            ranks: context.comm().size(),
            threads: context.threads(),
            device: context.device_kind(),
            gpu,
        }
    }
}

impl Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} with {}", count(self.ranks, "rank"), count(self.threads, "thread"))?;
        self.gpu.iter().try_for_each(|Gpu { name, route }| write!(f, " and {name}, route {route}"))
    }
}

/// "1 rank", "2 ranks".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
