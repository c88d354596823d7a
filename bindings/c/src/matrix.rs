//! Matrices and their hints.

use std::any::Any;
use std::ffi::{c_int, c_void};

use biloba::{Context, Matrix, NullSpace, Operator, Partition, Result, Scalar, Vector};

use crate::arrays::{self, BILOBA_F64, biloba_csr, count, expect_scalar, with_scalar};
use crate::context::{biloba_context, expect_same};
use crate::status::{cleared, destroy, given, invalid, status_of};

/// A square sparse matrix, with what is known of it besides its entries.
pub struct biloba_matrix {
    pub(crate) context: Context,
    pub(crate) scalar: c_int,
    /// A `Matrix`, or for a shell an `Operator`.
    pub(crate) matrix: Box<dyn Any>,
}

impl biloba_matrix {
    pub(crate) fn get<T: Scalar>(&self) -> Result<&Matrix<T>> {
        self.matrix.downcast_ref().ok_or_else(|| match self.matrix.is::<Operator<T>>() {
            true => invalid("that takes the entries of a matrix, and a shell has none"),
            false => invalid("the matrix has another scalar type"),
        })
    }

    pub(crate) fn operator<T: Scalar>(&self) -> Result<Operator<T>> {
        self.matrix.downcast_ref().cloned().map_or_else(|| self.get().map(Operator::from), Ok)
    }
}

/// Replaces the matrix with the body, in which `$a` is the old one, of type `$T`.
macro_rules! change {
    ($matrix:expr, |$a:ident: $T:ident, $own:pat_param, $comm:pat_param| $body:expr) => {
        status_of(|| {
            let matrix = given($matrix, "the matrix")?;
            let ($own, $comm) = (matrix.scalar, matrix.context.comm());
            with_scalar!(matrix.scalar, |$T| {
                let $a = matrix.get::<$T>()?.clone();
                let changed: Result<Matrix<$T>> = $body;
                changed.map(|changed| matrix.matrix = Box::new(changed))
            })
        })
    };
}

/// The arrays, once all ranks have some of one type. Collective.
fn agreed(context: &Context, csr: Option<&biloba_csr>) -> Result<biloba_csr> {
    let csr = *context.comm().agree(given(csr, "the CSR"))?;
    expect_same(context, csr.scalar, "scalar types").map(|()| csr)
}

/// Square, unless the `columns` are given. Collective.
unsafe fn read<T: Scalar>(
    context: &Context,
    csr: biloba_csr,
    columns: Option<&Partition>,
) -> Result<Matrix<T>> {
    // SAFETY: the caller's promise.
    let arrays = context.comm().agree(unsafe { csr.borrow() })?;
    let rows = Partition::from_local_len(context, csr.rows as usize)?;
    Matrix::from_csr(&rows, columns.unwrap_or(&rows), arrays)
}

/// Collective.
unsafe fn coordinates(
    context: &Context,
    nodes: i64,
    axes: c_int,
    values: *const f64,
) -> Result<Vector<f64>> {
    let read = || {
        let (nodes, axes) = (count(nodes, "nodes")?, count(axes, "axes")?);
        // SAFETY: the caller's promise.
        Ok((nodes, axes, unsafe {
            arrays::slice::<f64>(values.cast(), nodes.saturating_mul(axes), "coordinates")
        }?))
    };
    let (nodes, axes, values) = context.comm().agree(read())?;
    let mut vector = Vector::zeros_with_columns(&Partition::from_local_len(context, nodes)?, axes)?;
    let by_axis: Vec<_> =
        (0..axes).flat_map(|axis| values.iter().skip(axis).step_by(axes)).copied().collect();
    vector.set_local(&by_axis).map(|()| vector)
}

/// Makes a matrix from each rank's rows. Collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_matrix_create(
    context: Option<&biloba_context>,
    csr: Option<&biloba_csr>,
    matrix: Option<&mut *mut biloba_matrix>,
) -> c_int {
    status_of(|| {
        let (place, context) = (cleared(matrix), given(context, "the context")?.0.clone());
        let (place, csr) = (context.comm().agree(place)?, agreed(&context, csr)?);
        let matrix = with_scalar!(csr.scalar, |T| {
            // SAFETY: the caller's promise.
            let a = unsafe { read::<T>(&context, csr, None) }?;
            Ok(Box::new(a) as _)
        })?;
        *place = Box::into_raw(Box::new(biloba_matrix { context, scalar: csr.scalar, matrix }));
        Ok(())
    })
}

/// Takes new values on the same pattern, and keeps the hints. A solver goes on with the old values until it is
/// updated. Collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_matrix_set_values(
    matrix: Option<&mut biloba_matrix>,
    csr: Option<&biloba_csr>,
) -> c_int {
    change!(matrix, |a: T, own, comm| {
        // SAFETY: the caller's promise.
        let arrays = given(csr, "the CSR")
            .and_then(|csr| expect_scalar(own, csr.scalar).and_then(|()| unsafe { csr.borrow() }));
        a.with_csr(comm.agree(arrays)?)
    })
}

/// As biloba_matrix_set_values, from two blocks as PETSc and hypre keep them, with no copy on the way. The columns
/// of `own` count among this rank's rows. Those of `halo` count among the other columns in which it has entries, in
/// ascending order. Both have all its rows, each by ascending column. Collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_matrix_set_split_values(
    matrix: Option<&mut biloba_matrix>,
    own: Option<&biloba_csr>,
    halo: Option<&biloba_csr>,
) -> c_int {
    change!(matrix, |a: T, scalar, comm| {
        let [own, halo] = [own, halo].map(|csr| {
            let csr = given(csr, "the CSR")?;
            expect_scalar(scalar, csr.scalar)?;
            // SAFETY: the caller's promise.
            unsafe { csr.borrow() }
        });
        let (own, halo) = comm.agree(own.and_then(|own| Ok((own, halo?))))?;
        a.with_split_csr(own, halo)
    })
}

/// Says that each run of `size` rows holds the unknowns of one mesh node. Collective.
#[unsafe(no_mangle)]
pub extern "C" fn biloba_matrix_set_block_size(
    matrix: Option<&mut biloba_matrix>,
    size: c_int,
) -> c_int {
    change!(matrix, |a: T, _, comm| comm
        .agree(count(size, "rows in a block").and_then(|size| a.with_block_size(size))))
}

/// Gives the 2 or 3 coordinates of each of this rank's nodes in turn. With a block size of as many, which is
/// set first, they give the rigid-body modes. Collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_matrix_set_coordinates(
    matrix: Option<&mut biloba_matrix>,
    nodes: i64,
    axes: c_int,
    values: *const f64,
) -> c_int {
    change!(matrix, |a: T, _, _| {
        // SAFETY: the caller's promise.
        let coordinates = unsafe { coordinates(a.row_partition().context(), nodes, axes, values) }?;
        a.with_coordinates(&coordinates)
    })
}

/// Says that the matrix is singular, and gives this rank's `rows` of each of `count` null vectors in turn. A
/// count of zero stands for the constants. Collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_matrix_set_null_space(
    matrix: Option<&mut biloba_matrix>,
    scalar: c_int,
    rows: i64,
    count: c_int,
    vectors: *const c_void,
) -> c_int {
    status_of(|| {
        let matrix = given(matrix, "the matrix")?;
        with_scalar!(matrix.scalar, |T| {
            let (a, types) = (matrix.operator::<T>()?, [matrix.scalar, scalar]);
            // SAFETY: the caller's promise.
            let space = unsafe { span(a.partition(), types, (rows, count), vectors) }?;
            matrix.matrix = match matrix.get::<T>() {
                Ok(a) => Box::new(a.clone().with_null_space(&space)?),
                Err(_) => Box::new(a.with_null_space(&space)?),
            };
            Ok(())
        })
    })
}

/// Likewise gives vectors that the matrix nearly maps to zero, for multigrid. Collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_matrix_set_near_null_space(
    matrix: Option<&mut biloba_matrix>,
    scalar: c_int,
    rows: i64,
    count: c_int,
    vectors: *const c_void,
) -> c_int {
    change!(matrix, |a: T, own, _| {
        // SAFETY: the caller's promise.
        let space = unsafe { span(a.row_partition(), [own, scalar], (rows, count), vectors) }?;
        a.with_near_null_space(&space)
    })
}

/// Collective.
unsafe fn span<T: Scalar>(
    partition: &Partition,
    [own, scalar]: [c_int; 2],
    shape: (i64, c_int),
    vectors: *const c_void,
) -> Result<NullSpace<T>> {
    partition.context().comm().agree(expect_scalar(own, scalar))?;
    // SAFETY: the caller's promise.
    let vectors = unsafe { arrays::vector(partition, shape, vectors) }?;
    if vectors.columns() == 0 { NullSpace::constants(partition) } else { NullSpace::new(&vectors) }
}

/// Gives the field of each of this rank's rows, counting from 0. Collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_matrix_set_fields(
    matrix: Option<&mut biloba_matrix>,
    rows: i64,
    fields: *const c_int,
) -> c_int {
    change!(matrix, |a: T, _, comm| {
        // SAFETY: the caller's promise.
        let fields = count(rows, "rows")
            .and_then(|rows| unsafe { arrays::slice::<c_int>(fields.cast(), rows, "fields") });
        let number = |&field| {
            usize::try_from(field).map_err(|_| invalid("a row has a field before the first"))
        };
        a.with_fields(&comm.agree(
            fields.and_then(|fields| fields.iter().map(number).collect::<Result<Vec<_>>>()),
        )?)
    })
}

/// Gives the block size of one field, and `count` near null vectors on its rows, or none. Collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_matrix_set_field_hints(
    matrix: Option<&mut biloba_matrix>,
    field: c_int,
    block_size: c_int,
    scalar: c_int,
    rows: i64,
    count: c_int,
    vectors: *const c_void,
) -> c_int {
    change!(matrix, |a: T, own, comm| {
        expect_same(a.row_partition().context(), field, "fields")?;
        let sized = || {
            let (field, size) =
                (arrays::count(field, "fields")?, arrays::count(block_size, "rows in a block")?);
            expect_scalar(own, scalar)
                .and_then(|()| Ok((field, a.with_field_block_size(field, size)?)))
        };
        let (field, a) = comm.agree(sized())?;
        // SAFETY: the caller's promise.
        let modes = unsafe { arrays::vector(a.field_partition(field)?, (rows, count), vectors) }?;
        if modes.columns() == 0 {
            Ok(a)
        } else {
            a.with_field_near_null_space(field, &NullSpace::new(&modes)?)
        }
    })
}

/// Gives an approximation of the last field's Schur complement, up to its sign. Collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_matrix_set_schur(
    matrix: Option<&mut biloba_matrix>,
    schur: Option<&biloba_csr>,
) -> c_int {
    change!(matrix, |a: T, own, _| {
        let context = a.row_partition().context();
        let csr = agreed(context, schur)?;
        expect_scalar(own, csr.scalar)?;
        // SAFETY: the caller's promise.
        let schur = unsafe { read(context, csr, None) }?;
        a.with_schur(&schur)
    })
}

/// Says that the rows are edge elements. `gradient` holds doubles, with a row for each edge and a column for each
/// node. The coordinates are as for biloba_matrix_set_coordinates. Collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_matrix_set_gradient(
    matrix: Option<&mut biloba_matrix>,
    gradient: Option<&biloba_csr>,
    nodes: i64,
    axes: c_int,
    values: *const f64,
) -> c_int {
    change!(matrix, |a: T, _, _| {
        let context = a.row_partition().context();
        let csr = agreed(context, gradient)?;
        expect_scalar(BILOBA_F64, csr.scalar)?;
        // SAFETY: the caller's promise.
        let coordinates = unsafe { coordinates(context, nodes, axes, values) }?;
        // SAFETY: likewise.
        let gradient = unsafe { read::<f64>(context, csr, Some(coordinates.partition())) }?;
        a.with_gradient(&gradient, &coordinates)
    })
}

/// Gives the next coarser space, for `pmg`. `prolongation` holds doubles, with a row for each unknown of the last
/// space. This rank gets `columns` of the new space's unknowns. Collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_matrix_add_prolongation(
    matrix: Option<&mut biloba_matrix>,
    prolongation: Option<&biloba_csr>,
    columns: i64,
) -> c_int {
    change!(matrix, |a: T, _, comm| {
        let context = a.row_partition().context();
        let csr = agreed(context, prolongation)?;
        expect_scalar(BILOBA_F64, csr.scalar)?;
        let coarse = Partition::from_local_len(context, comm.agree(count(columns, "columns"))?)?;
        // SAFETY: the caller's promise.
        let prolongation = unsafe { read::<f64>(context, csr, Some(&coarse)) }?;
        a.with_prolongation(&prolongation)
    })
}

/// See biloba_context_destroy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_matrix_destroy(matrix: Option<&mut *mut biloba_matrix>) {
    // SAFETY: the caller's promise.
    unsafe { destroy(matrix) }
}
