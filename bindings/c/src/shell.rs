//! Matrices that are known only by their products.

use std::ffi::{c_int, c_void};
use std::ptr::with_exposed_provenance_mut;

use biloba::{Error, ErrorKind, Operator, Partition, Vector};

use crate::arrays::{BILOBA_ADJOINT, BILOBA_PLAIN, count, with_scalar};
use crate::context::{biloba_context, expect_same};
use crate::matrix::biloba_matrix;
use crate::status::{cleared, given, status_of};

/// Sets this rank's rows of `y` to the matrix times `x`, and returns zero. The `transposition` is BILOBA_PLAIN or,
/// in a transposed solve, BILOBA_ADJOINT. All ranks call it together. It must not throw or jump out.
pub type biloba_product = Option<
    unsafe extern "C" fn(
        data: *mut c_void,
        transposition: c_int,
        x: *const c_void,
        y: *mut c_void,
    ) -> c_int,
>;

/// Makes a shell: a matrix without entries, of which this rank has `rows`. It takes no hint but a null space, and
/// its solver takes a preconditioner from a `source`. Collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_matrix_create_shell(
    context: Option<&biloba_context>,
    scalar: c_int,
    rows: i64,
    product: biloba_product,
    data: *mut c_void,
    matrix: Option<&mut *mut biloba_matrix>,
) -> c_int {
    status_of(|| {
        let (place, context) = (cleared(matrix), given(context, "the context")?.0.clone());
        let checked = || Ok((place?, given(product, "the product")?, count(rows, "rows")?));
        let ((place, product, rows), data) =
            (context.comm().agree(checked())?, data.expose_provenance());
        expect_same(&context, scalar, "scalar types")?;
        let partition = Partition::from_local_len(&context, rows)?;
        let matrix = with_scalar!(scalar, |T| {
            let apply = |transposition| {
                move |x: &Vector<T>, y: &mut Vector<T>| {
                    let (columns, x) = (x.columns(), x.to_local_vec()?);
                    let mut image = x.clone();
                    // A failure skips no column, since the other ranks go on with theirs.
                    let failures = (0..columns).filter(|j| {
                        let (x, y) = (x[j * rows..].as_ptr(), image[j * rows..].as_mut_ptr());
                        let data = with_exposed_provenance_mut(data);
                        // SAFETY: the caller's promise. It is called on the thread that solves.
                        unsafe { product(data, transposition, x.cast(), y.cast()) != 0 }
                    });
                    let failure =
                        || Error::new(ErrorKind::InvalidInput, "the shell's product failed");
                    (failures.count() == 0).then_some(()).ok_or_else(failure)?;
                    y.set_local(&image)
                }
            };
            let plain = Operator::from_fn(&partition, apply(BILOBA_PLAIN));
            Ok(Box::new(plain.with_adjoint(apply(BILOBA_ADJOINT))) as _)
        })?;
        *place = Box::into_raw(Box::new(biloba_matrix { context, scalar, matrix }));
        Ok(())
    })
}
