//! `biloba solve`.

use std::fmt;
use std::path::PathBuf;

use biloba::io::{ReadOptions, Reader, Writer};
use biloba::{
    Context, Error, ErrorKind, Matrix, Method, Precision, Profile, Reason, Report, Result, Scalar,
    Vector, View,
};
use clap::Args;
use serde::Serialize;

use crate::method::MethodOptions;
use crate::output::{self, Machine, count, timed};
use crate::progress::Spinner;
use crate::source::{MatrixOptions, Source, in_precision};
use crate::{Status, plot};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    source: MatrixOptions,
    /// Right-hand side, of one or more columns [default: the vector after the matrix in a PETSc
    /// file, else all ones]
    #[arg(long, value_name = "FILE")]
    rhs: Option<PathBuf>,
    /// Starting point [default: zero]
    #[arg(long, value_name = "FILE")]
    guess: Option<PathBuf>,
    /// Where to write the solution, converged or not
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Storage of the matrix and vectors: f64, f32, f16 or bf16
    #[arg(long, value_name = "P", default_value = "f64")]
    precision: Precision,
    /// Unknowns at each mesh node
    #[arg(long, value_name = "K", default_value_t = 1)]
    block_size: usize,
    /// Solve once before the timed solve, so that a GPU's kernels are compiled
    #[arg(long)]
    warm_up: bool,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
    /// Also print the solver as it was built, with what auto chose and why
    #[arg(long)]
    view: bool,
    /// Also print the time, calls, bytes and messages of each phase
    #[arg(long)]
    pub profile: bool,
    /// Draw the residual of each iteration
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    method: MethodOptions,
}

/// The files of a system, of which only the headers have been read.
struct Inputs {
    matrix: Source,
    rhs: Option<Reader>,
    guess: Option<Reader>,
}

/// A system as it was read, before any rounding.
struct System<W: Scalar> {
    a: Matrix<W>,
    b: Vector<W>,
    guess: Vector<W>,
}

#[derive(Serialize)]
struct Summary {
    converged: bool,
    reason: Reason,
    iterations: usize,
    true_residual: f64,
    solver: String,
    precond: String,
    precond_entries: u64,
    precision: Precision,
    complex: bool,
    rows: u64,
    entries: u64,
    right_hand_sides: usize,
    #[serde(flatten)]
    machine: Machine,
    read_s: f64,
    setup_s: f64,
    solve_s: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    view: Option<View>,
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<Profile>,
    #[serde(skip)]
    report: Report,
}

pub fn run(context: &Context, options: &Options) -> Result<Status> {
    let method = options.method.method(context.comm())?;
    let (inputs, open_s) = timed(context.comm(), || Inputs::open(context, options))?;
    // An output that cannot be written should fail now, not after the solve.
    let writer = options.output.as_ref().map(|path| Writer::create(context, path)).transpose()?;
    let mut summary = in_precision!(
        options.precision,
        inputs.is_complex(),
        solve(context, options, &method, &inputs, writer)
    )?;
    summary.read_s += open_s;
    output::print(context.comm(), options.json, &summary)?;
    Ok(if summary.converged { Status::Done } else { Status::NotConverged })
}

fn solve<T: Scalar>(
    context: &Context,
    options: &Options,
    method: &Method,
    inputs: &Inputs,
    writer: Option<Writer>,
) -> Result<Summary> {
    let comm = context.comm();
    let spinner = Spinner::new(comm);
    spinner.show("reading");
    let (System { a, b, guess }, read_s) =
        timed(comm, || inputs.read::<T::Wide>(context, options))?;
    spinner.show("setting up");
    let ((mut solver, mut x), setup_s) = timed(comm, || {
        let solver = a.convert::<T>().and_then(|rounded| method.build(&rounded));
        let x = guess.convert::<T>().map_err(|error| error.at("the guess"))?;
        drop(guess);
        Ok((solver.map_err(|error| error.at(options.source.matrix.display()))?, x))
    })?;
    spinner.follow(&mut solver);
    if options.warm_up {
        let _ = solver.try_solve_against(&a, &b, &mut x.duplicate()?)?;
    }
    let (report, solve_s) = timed(comm, || Ok(solver.try_solve_against(&a, &b, &mut x)?.report))?;
    if let Some(mut writer) = writer {
        spinner.show("writing");
        writer.vector(&x.convert::<T::Wide>()?)?;
        writer.finish()?;
    }
    let view = solver.view();
    if let Some(path) = &options.plot {
        let title = format!(
            "{} with {}: {}",
            view.name,
            view.parts[0].name,
            options.source.matrix.display()
        );
        plot::convergence(comm, path, &title, solver.history(), report.true_residual)?;
    }
    Ok(Summary {
        converged: report.converged(),
        reason: report.reason,
        iterations: report.iterations,
        true_residual: report.true_residual,
        solver: view.name.clone(),
        precond: view.parts[0].name.clone(),
        precond_entries: view.entries,
        precision: options.precision,
        complex: T::KIND.complex,
        rows: a.shape().0,
        entries: a.entries(),
        right_hand_sides: b.columns(),
        machine: Machine::of(context),
        read_s,
        setup_s,
        solve_s,
        view: options.view.then_some(view),
        profile: options.profile.then(|| context.profile()).transpose()?,
        report,
    })
}

impl Inputs {
    fn open(context: &Context, options: &Options) -> Result<Self> {
        let open = |path: &Option<PathBuf>| {
            path.as_ref()
                .map(|path| options.source.open_file(context, path, ReadOptions::new()))
                .transpose()
        };
        let matrix = options.source.open(context, ReadOptions::new())?;
        Ok(Self { matrix, rhs: open(&options.rhs)?, guess: open(&options.guess)? })
    }

    fn is_complex(&self) -> bool {
        self.matrix.is_complex() || self.rhs.iter().chain(&self.guess).any(Reader::is_complex)
    }

    fn read<W: Scalar>(&self, context: &Context, options: &Options) -> Result<System<W>> {
        let refuse = |path: &PathBuf, cause: String| {
            Err(Error::new(ErrorKind::InvalidInput, cause).at(path.display()))
        };
        let a = self.matrix.matrix::<W>(context)?;
        let a = a
            .with_block_size(options.block_size)
            .map_err(|error| error.at(options.source.matrix.display()))?;
        let ((rows, columns), partition) = (a.shape(), a.row_partition());
        if rows != columns {
            return refuse(
                &options.source.matrix,
                format!("a {rows} x {columns} matrix is not square"),
            );
        }
        let b = match (&self.rhs, &self.matrix) {
            (Some(file), _) => file.vector(partition, 0)?,
            (None, Source::File(file)) if file.trailing_vectors() > 0 => {
                file.vector(partition, 0)?
            }
            _ => Vector::from_fn(partition, |_| W::one())?,
        };
        let guess = match self.guess.as_ref().zip(options.guess.as_ref()) {
            Some((file, path)) => {
                let guess = file.vector(partition, 0)?;
                let (found, wanted) = (count(guess.columns(), "column"), b.columns());
                if guess.columns() != wanted {
                    return refuse(
                        path,
                        format!("the guess has {found}, but the right-hand side has {wanted}"),
                    );
                }
                guess
            }
            None => Vector::zeros_with_columns(partition, b.columns())?,
        };
        Ok(System { a, b, guess })
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            rows,
            entries,
            solver,
            precond,
            precision,
            read_s,
            setup_s,
            solve_s,
            report,
            ..
        } = self;
        let field = if self.complex { "complex " } else { "" };
        writeln!(
            f,
            "system   {rows} rows, {entries} entries, {}",
            count(self.right_hand_sides, "right-hand side")
        )?;
        writeln!(f, "method   {solver}, preconditioner {precond}, in {field}{precision}")?;
        writeln!(f, "machine  {}", self.machine)?;
        writeln!(f, "time     read {read_s:.3} s, set-up {setup_s:.3} s, solve {solve_s:.3} s")?;
        writeln!(f, "result   {report}")?;
        self.view.iter().try_for_each(|view| write!(f, "\n{view}"))?;
        self.profile.iter().try_for_each(|profile| write!(f, "\n{profile}"))
    }
}
