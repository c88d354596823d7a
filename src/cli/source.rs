//! Where a command's matrix comes from: a file, or a built-in problem.

use std::path::{Path, PathBuf};

use biloba::io::{PetscScalar, ReadOptions, Reader};
use biloba::{Context, Error, ErrorKind, Matrix, Result, Scalar, problems};
use clap::Args;

use crate::output;
use crate::overwrite::Role;

/// The built-in problems, and the axes of their grids.
const PROBLEMS: [(&str, usize); 2] = [("poisson2d", 2), ("poisson3d", 3)];

#[derive(Args)]
pub struct MatrixOptions {
    /// A Matrix Market file (plain, gzip or in a tar archive), a PETSc binary file, scipy's .npz, a
    /// Harwell-Boeing file, poisson2d:N or poisson3d:N
    pub matrix: PathBuf,
    /// The scalars of PETSc files, where their length leaves it open: f64, f32, f128, or one of
    /// them after complex-
    #[arg(long, value_name = "TYPE")]
    petsc_scalar: Option<PetscScalar>,
    /// The file holds one triangle of a symmetric matrix
    #[arg(long)]
    symmetric: bool,
}

pub enum Source {
    File(Box<Reader>),
    Poisson(Vec<u64>),
}

impl MatrixOptions {
    /// The axes of the built-in problem that it names, and the text of its size.
    fn problem(&self) -> Option<(usize, &str)> {
        self.matrix.to_str().and_then(|text| text.split_once(':')).and_then(|(name, size)| {
            PROBLEMS
                .iter()
                .find(|(known, _)| name.eq_ignore_ascii_case(known))
                .map(|&(_, axes)| (axes, size))
        })
    }

    pub fn file(&self) -> Role<'_> {
        ("the matrix", self.problem().is_none().then_some(&self.matrix))
    }

    /// Reads no more than the header. Collective.
    pub fn open(&self, context: &Context, options: ReadOptions) -> Result<Source> {
        match self.problem() {
            Some((axes, size)) => match size.parse() {
                Ok(size) => Ok(Source::Poisson(vec![size; axes])),
                Err(_) => {
                    let message = format!("{size:?} is not a number of points along an edge");
                    Err(Error::new(ErrorKind::InvalidInput, message).at(self.matrix.display()))
                }
            },
            None => Ok(Source::File(Box::new(self.open_file(
                context,
                &self.matrix,
                options.symmetric(self.symmetric),
            )?))),
        }
    }

    /// Opens a matrix that stands for this one or a part of it, and so is symmetric if this is.
    /// Collective.
    pub fn open_beside(&self, context: &Context, path: Option<&Path>) -> Result<Option<Reader>> {
        let options = ReadOptions::new().symmetric(self.symmetric);
        path.map(|path| self.open_file(context, path, options)).transpose()
    }

    /// Opens a file that goes with the matrix. Collective.
    pub fn open_file(
        &self,
        context: &Context,
        path: &Path,
        options: ReadOptions,
    ) -> Result<Reader> {
        let reader = Reader::open_with(context, path, options.petsc_scalar(self.petsc_scalar))?;
        Ok(with_warning(context, reader))
    }

    /// Opens a file of vectors that are no right-hand side. Collective.
    pub fn open_vectors(&self, context: &Context, path: Option<&Path>) -> Result<Option<Reader>> {
        let Some(path) = path else { return Ok(None) };
        let reader = self.open_file(context, path, ReadOptions::new())?;
        if reader.right_hand_side()?.is_some() {
            let cause = "the tar archive gives only a matrix and its right-hand side: unpack it, and name a file";
            return Err(Error::new(ErrorKind::InvalidInput, cause).at(path.display()));
        }
        Ok(Some(reader))
    }
}

/// Opens the right-hand side in `file`, if that is an archive with one. Collective.
pub fn archived_rhs(context: &Context, file: &Reader) -> Result<Option<Reader>> {
    Ok(file.right_hand_side()?.map(|reader| with_warning(context, reader)))
}

fn with_warning(context: &Context, reader: Reader) -> Reader {
    if let Some(warning) = reader.warning() {
        output::warn(context.comm(), warning);
    }
    reader
}

impl Source {
    pub fn is_complex(&self) -> bool {
        matches!(self, Self::File(reader) if reader.is_complex())
    }

    /// Collective.
    pub fn matrix<T: Scalar>(&self, context: &Context) -> Result<Matrix<T>> {
        match self {
            Self::File(reader) => read_matrix(context, reader),
            Self::Poisson(extents) => problems::poisson(context, extents),
        }
    }
}

/// Also passes on what reading adds to the file's warning. Collective.
pub fn read_matrix<T: Scalar>(context: &Context, reader: &Reader) -> Result<Matrix<T>> {
    let (known, matrix) = (reader.warning(), reader.matrix()?);
    if let Some(warning) = reader.warning().filter(|warning| Some(warning) != known.as_ref()) {
        output::warn(context.comm(), warning);
    }
    Ok(matrix)
}

/// Calls `$function::<T>(...)`, with the scalar type `T` of a precision and a field.
macro_rules! in_precision {
    ($precision:expr, $complex:expr, $function:ident $arguments:tt) => {{
        use biloba::{C32, C64, Complex, Precision, bf16, f16};
        match ($precision, $complex) {
            (Precision::F16, false) => $function::<f16> $arguments,
            (Precision::Bf16, false) => $function::<bf16> $arguments,
            (Precision::F32, false) => $function::<f32> $arguments,
            (_, false) => $function::<f64> $arguments,
            (Precision::F16, true) => $function::<Complex<f16>> $arguments,
            (Precision::Bf16, true) => $function::<Complex<bf16>> $arguments,
            (Precision::F32, true) => $function::<C32> $arguments,
            (_, true) => $function::<C64> $arguments,
        }
    }};
}
pub(crate) use in_precision;
