//! Opening and reading a file of any format.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use biloba_core::events::Activity;
use biloba_core::{C64, Error, Result, Scalar, WideScalar, ensure, error};

use super::contents::{Contents, Header};
use super::input::Input;
use super::scatter::{Sink, collect_vector};
use super::whole::{Kind, Whole};
use super::{ReadOptions, market, petsc, triangle};
use crate::assembly::{Entry, Triplets};
use crate::comm::ReduceOp;
use crate::{Context, Matrix, Partition, Rows, Vector};

/// An open file. Of a Matrix Market or PETSc file only the headers have been read, and any other is whole on rank 0.
///
/// Every rank must see the same file under the path that it gives. Opening and reading are
/// collective. Asking what the headers say is not.
#[derive(Debug)]
pub struct Reader {
    context: Context,
    input: Input,
    contents: Contents,
    allow_non_finite: bool,
    symmetric: bool,
    /// Whether the matrix has been read, and had only one triangle.
    is_one_triangle: AtomicBool,
}

impl Reader {
    /// Opens a file with the default [`ReadOptions`]. Collective.
    pub fn open(context: &Context, path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(context, path, ReadOptions::new())
    }

    /// Opens a file, tells its format from its content, and checks its header. Collective.
    pub fn open_with(
        context: &Context,
        path: impl AsRef<Path>,
        options: ReadOptions,
    ) -> Result<Self> {
        let path = path.as_ref();
        let input = Input::open(path).map_err(|error| error.at(path.display()));
        Self::of(context, context.comm().agree(input)?, options)
    }

    /// Opens `NAME_b.mtx`, if the file is a tar archive that has one beside its matrix. Collective.
    pub fn right_hand_side(&self) -> Result<Option<Self>> {
        if !self.input.is_archive() {
            return Ok(None);
        }
        let (comm, options) =
            (self.context.comm(), ReadOptions::new().allow_non_finite(self.allow_non_finite));
        let input =
            comm.agree(self.input.right_hand_side().map_err(|error| self.in_file(error)))?;
        let same = comm.is_unanimous(&input.is_some())?;
        ensure!(same, Io, "{}: the ranks see different files", self.input.path.display());
        input.map(|input| Self::of(&self.context, input, options)).transpose()
    }

    /// The rows and columns of the file's first object. A vector has one column.
    pub fn shape(&self) -> (u64, u64) {
        self.contents.claim(0).shape
    }

    /// Whether the values are complex, and so need a complex scalar type.
    pub fn is_complex(&self) -> bool {
        self.contents.claim(0).complex
    }

    /// Whether the first object is a PETSc `Vec`, a `vector`, an array of one column, or columns of text.
    pub fn is_vector(&self) -> bool {
        self.contents.claim(0).is_vector
    }

    /// How many vectors follow the first object of a PETSc or Harwell-Boeing file.
    pub fn trailing_vectors(&self) -> usize {
        match &self.contents {
            Contents::Market(_) => 0,
            Contents::Petsc(layout) => layout.objects.len() - 1,
            Contents::Whole(whole) => whole.claims.len() - 1,
        }
    }

    /// Something about the file that its user should be told, though it can be read. Reading its
    /// [`matrix`](Self::matrix) may add to that.
    pub fn warning(&self) -> Option<String> {
        const TRIANGLE: &str = "it holds only one triangle: if that stands for a symmetric matrix, say \
                                so with the symmetric option";
        let of_header = match &self.contents {
            Contents::Market(header) => header.warning().map(String::from),
            Contents::Petsc(layout) => layout.warning(&self.input),
            Contents::Whole(_) => None,
        };
        let of_entries = self.is_one_triangle.load(Ordering::Relaxed).then(|| TRIANGLE.into());
        let warnings: Vec<_> = of_header.into_iter().chain(of_entries).collect();
        (!warnings.is_empty())
            .then(|| format!("{}: {}", self.input.path.display(), warnings.join("; ")))
    }

    /// Reads the first object as a matrix, split evenly over the ranks. Collective.
    ///
    /// It is an error if a value overflows `T`, or if the file is complex and `T` is not.
    pub fn matrix<T: Scalar>(&self) -> Result<Matrix<T>> {
        let _event = self.context.begin(Activity::Read);
        let matrix = if T::KIND.complex {
            self.complex_matrix().and_then(|wide| wide.convert())
        } else {
            self.real_matrix().and_then(|wide| wide.convert())
        };
        matrix.map_err(|error| self.in_file(error))
    }

    /// Reads the file's `index`th vector, from 0, onto `partition`. Collective.
    ///
    /// A file with a matrix and nothing else holds one vector: the columns of that matrix. That of an
    /// archive is its [`right_hand_side`](Self::right_hand_side), and never a square matrix.
    pub fn vector<T: Scalar>(&self, partition: &Partition, index: usize) -> Result<Vector<T>> {
        if let Some(member) = self.member_for_vectors()? {
            return member.vector(partition, index);
        }
        let _event = self.context.begin(Activity::Read);
        let vector = if T::KIND.complex {
            self.complex_vector(partition, index).and_then(|wide| wide.convert())
        } else {
            self.real_vector(partition, index).and_then(|wide| wide.convert())
        };
        vector.map_err(|error| self.in_file(error))
    }

    /// An even partition for the `index`th [`vector`](Self::vector). Collective.
    pub fn vector_partition(&self, index: usize) -> Result<Partition> {
        if let Some(member) = self.member_for_vectors()? {
            return member.vector_partition(index);
        }
        let partition = self.vector_object(index).and_then(|object| self.row_partition(object));
        partition.map_err(|error| self.in_file(error))
    }

    /// The member of an archive that vectors are read from, if it is not this one. Collective.
    fn member_for_vectors(&self) -> Result<Option<Self>> {
        if self.is_vector() {
            return Ok(None);
        }
        let (member, (rows, columns)) = (self.right_hand_side()?, self.shape());
        ensure!(
            member.is_some() || !self.input.is_archive() || rows != columns,
            InvalidInput,
            "{}: the tar archive holds a square matrix, but no vector NAME_b.mtx beside it",
            self.input.path.display()
        );
        Ok(member)
    }

    fn of(context: &Context, input: Input, options: ReadOptions) -> Result<Self> {
        let path = &input.path;
        let header = Header::read(&input, options).map_err(|error| error.at(path.display()));
        let header = context.comm().agree(header)?;

        // Ranks that saw different headers would go on to different collective calls.
        let same = context.comm().is_unanimous(&(
            &header,
            input.len,
            input.is_stream(),
            input.is_archive(),
        ))?;
        let different = || error!(Io, "{}: the ranks see different files", path.display());
        context.comm().agree(same.then_some(()).ok_or_else(different))?;

        let ReadOptions { allow_non_finite, symmetric, .. } = options;
        let same = context.comm().is_unanimous(&symmetric)?;
        ensure!(same, InvalidInput, "only some ranks set the symmetric option");
        let contents = match header {
            Header::Market(header) => Contents::Market(header),
            Header::Petsc(layout) => Contents::Petsc(layout),
            Header::Whole(kind) => Contents::Whole(
                Whole::read(context.comm(), &input, kind, allow_non_finite)
                    .map_err(|error| error.at(path.display()))?,
            ),
        };
        let (context, is_one_triangle) = (context.clone(), AtomicBool::new(false));
        let reader =
            Self { context, input, contents, allow_non_finite, symmetric, is_one_triangle };
        let ((rows, columns), ranks) = (reader.shape(), reader.context.comm().size());
        if rows.max(columns).div_ceil(ranks as u64) > u32::MAX.into() {
            let limit = u32::MAX;
            let cause = error!(
                Limit,
                "{rows} by {columns} is past the limit of {limit} rows or columns a rank"
            );
            return Err(reader.in_file(reader.in_header(cause)));
        }
        Ok(reader)
    }

    // These four keep the readers out of the code that is compiled for each scalar type.
    fn real_matrix(&self) -> Result<Matrix<f64>> {
        self.wide_matrix()
    }

    fn complex_matrix(&self) -> Result<Matrix<C64>> {
        self.wide_matrix()
    }

    fn real_vector(&self, partition: &Partition, index: usize) -> Result<Vector<f64>> {
        self.wide_vector(partition, self.vector_object(index)?)
    }

    fn complex_vector(&self, partition: &Partition, index: usize) -> Result<Vector<C64>> {
        self.wide_vector(partition, self.vector_object(index)?)
    }

    fn wide_matrix<W: WideScalar>(&self) -> Result<Matrix<W>> {
        let stored = self.stored_matrix()?;
        if self.symmetric {
            return triangle::completed(&stored);
        }
        self.is_one_triangle.store(triangle::is_one_triangle(&stored)?, Ordering::Relaxed);
        Ok(stored)
    }

    fn stored_matrix<W: WideScalar>(&self) -> Result<Matrix<W>> {
        self.check_field::<W>(0)?;
        let (shape, rows) = (self.shape(), self.row_partition(0)?);
        let square = shape.0 == shape.1;
        let columns =
            if square { rows.clone() } else { Partition::uniform(&self.context, shape.1)? };
        match &self.contents {
            Contents::Petsc(layout) => {
                let (offsets, indices, values) = self.petsc(layout, 0).rows(&rows)?;
                Matrix::from_rows(&rows, &columns, Rows::new(offsets, indices, values))
            }
            Contents::Whole(Whole { kind: Kind::Table, .. }) => Err(error!(
                Format,
                "line 1: neither PETSc binary nor Matrix Market, whose first line is \"%%MatrixMarket ...\": columns \
                 of numbers are read only as vectors"
            )),
            _ => {
                let mut triplets = Triplets::new(&rows);
                self.entries::<W>(0, &mut |mut batches| {
                    for batch in batches.iter_mut().filter(|_| self.contents.claim(0).is_dense) {
                        batch.retain(|entry| !entry.value.is_zero());
                        batch.shrink_to_fit();
                    }
                    triplets.append(batches);
                    triplets.flush()
                })?;
                Matrix::from_rows(&rows, &columns, triplets.into_rows()?)
            }
        }
    }

    fn wide_vector<W: WideScalar>(
        &self,
        partition: &Partition,
        object: usize,
    ) -> Result<Vector<W>> {
        self.check_field::<W>(object)?;
        let claim = self.contents.claim(object);
        claim.check_vector(partition.global_len()).map_err(|cause| self.in_header(cause))?;
        collect_vector(partition, claim.shape.1 as usize, |sink| self.entries(object, sink))
    }

    /// Passes the entries of an object to `sink`, each on some rank. Collective.
    fn entries<W: WideScalar>(&self, object: usize, sink: Sink<'_, W>) -> Result<()> {
        let Self { context, input, allow_non_finite, .. } = self;
        match &self.contents {
            Contents::Market(header) => {
                market::read_entries(context, input, header, *allow_non_finite, sink)
            }
            Contents::Whole(whole) => whole.entries(object, sink),
            Contents::Petsc(layout) => {
                let rows = Partition::uniform(context, self.contents.claim(object).shape.0)?;
                let (offsets, columns, values) = self.petsc(layout, object).rows(&rows)?;
                let places = rows.owned().zip(offsets.windows(2));
                let row_of_each =
                    places.flat_map(|(row, ends)| (ends[0]..ends[1]).map(move |_| row));
                let mut entries = (row_of_each.zip(columns).zip(values))
                    .map(|((row, column), value)| Entry { row, column, value });
                const ROUND: usize = 1 << 18;
                let mut rounds = [offsets[rows.local_len()].div_ceil(ROUND)];
                context.comm().all_reduce_in_place(&mut rounds, ReduceOp::Max)?;
                (0..rounds[0]).try_for_each(|_| sink(vec![entries.by_ref().take(ROUND).collect()]))
            }
        }
    }

    fn petsc<'a>(&'a self, layout: &'a petsc::Layout, object: usize) -> petsc::Source<'a> {
        let Self { context, input, allow_non_finite, .. } = self;
        let object = &layout.objects[object];
        petsc::Source { context, input, layout, object, allow_non_finite: *allow_non_finite }
    }

    /// Which object of the file is its `index`th vector.
    fn vector_object(&self, index: usize) -> Result<usize> {
        let first = usize::from(!self.is_vector() && self.trailing_vectors() > 0);
        let vectors = self.trailing_vectors() + 1 - first;
        ensure!(
            index < vectors,
            InvalidInput,
            "no vector {index}: the file holds {vectors}, from 0"
        );
        Ok(first + index)
    }

    fn row_partition(&self, object: usize) -> Result<Partition> {
        let claim = self.contents.claim(object);
        claim.check_rows().map_err(|cause| self.in_header(cause))?;
        Partition::uniform(&self.context, claim.shape.0)
    }

    fn check_field<W: WideScalar>(&self, object: usize) -> Result<()> {
        let fits = W::KIND.complex || !self.contents.claim(object).complex;
        ensure!(fits, InvalidInput, "the values are complex: read them into a complex type");
        Ok(())
    }

    fn in_file(&self, error: Error) -> Error {
        error.at(self.input.path.display())
    }

    fn in_header(&self, error: Error) -> Error {
        match &self.contents {
            Contents::Market(header) => error.at(format_args!("line {}", header.size_line)),
            _ => error,
        }
    }
}
