/* biloba for C. Generated from bindings/c/src: do not edit.
 *
 * A function that returns an int returns BILOBA_OK or an error, which biloba_error_message explains. One that
 * is marked collective is called by all ranks of the context, and fails on all if it fails on one, unless a
 * handle is null. Rows are divided in rank order. Arrays are read during a call, and never kept. A handle may be
 * destroyed before those that were made from it, and is used by one thread at a time. */

#ifndef BILOBA_H
#define BILOBA_H

#include <stdint.h>

// Values of type double.
#define BILOBA_F64 1

// Values of type float.
#define BILOBA_F32 2

// Values of type double complex.
#define BILOBA_C64 3

// Values of type float complex.
#define BILOBA_C32 4

// The matrix itself.
#define BILOBA_PLAIN 0

// Its transpose.
#define BILOBA_TRANSPOSED 1

// Its conjugate transpose.
#define BILOBA_ADJOINT 2

// Vectors and matrices are in the host's memory.
#define BILOBA_DEVICE_CPU 0

// They are on an NVIDIA GPU, which needs a build with the feature cuda. The caller's arrays stay on the host.
#define BILOBA_DEVICE_CUDA 1

// The residual, recomputed in double precision, meets the tolerance. Later releases may add reasons.
#define BILOBA_REASON_CONVERGED 0

// The limit on iterations or on time was reached.
#define BILOBA_REASON_LIMIT 1

// The monitor asked to stop.
#define BILOBA_REASON_STOPPED 2

// The residual stopped falling.
#define BILOBA_REASON_STAGNATED 3

// The method broke down.
#define BILOBA_REASON_BREAKDOWN 4

// The method needs a definite matrix and preconditioner.
#define BILOBA_REASON_INDEFINITE 5

// A value overflowed or became NaN.
#define BILOBA_REASON_NOT_FINITE 6

// A success: x is as accurate as rounding allows, and no tolerance was given or accept_floor is set.
#define BILOBA_REASON_ROUNDING_FLOOR 7

// Keep, refresh or rebuild the preconditioner, whichever earlier solves say is cheapest.
#define BILOBA_UPDATE_AUTO 0

// Keep it as it is.
#define BILOBA_UPDATE_KEEP 1

// Give it the new values, reusing all that depends on the pattern.
#define BILOBA_UPDATE_REFRESH 2

// Build it anew.
#define BILOBA_UPDATE_REBUILD 3

// Success. Later releases may add errors to those below.
#define BILOBA_OK 0

// An argument is null, is out of range, or does not fit another.
#define BILOBA_INVALID_INPUT 1

// A solve ended without meeting its tolerance.
#define BILOBA_NOT_CONVERGED 2

// The numbers rule the method out, or overflow their precision.
#define BILOBA_NUMERICAL 3

// A size is past a stated limit, or memory ran out.
#define BILOBA_LIMIT 4

// MPI failed, or this build lacks it.
#define BILOBA_COMMUNICATION 5

// A fault in biloba. Destroy the handles that the call was given.
#define BILOBA_INTERNAL 6

// The GPU failed or is missing, or this build lacks it.
#define BILOBA_DEVICE 7

// A solver of independent systems that share a pattern, on this rank's threads. It suits 10 to 2000 rows.
typedef struct biloba_batch biloba_batch;

// The ranks that share matrices, and each one's threads.
typedef struct biloba_context biloba_context;

// The solution so far, during one call of a biloba_watcher.
typedef struct biloba_iterate biloba_iterate;

// A square sparse matrix, with what is known of it besides its entries.
typedef struct biloba_matrix biloba_matrix;

// An approximate inverse of a matrix.
typedef struct biloba_preconditioner biloba_preconditioner;

// A method and its preconditioner, bound to a matrix.
typedef struct biloba_solver biloba_solver;

// A rank's rows as compressed sparse rows, with global columns. A row's entries may come in any order, and
// repeated ones are summed.
typedef struct {
  // The type of the values, such as BILOBA_F64.
  int scalar;
  // The size of an offset and of a column: 4 or 8. They are signed.
  int index_bytes;
  // What offsets and columns count from: 0 or 1.
  int base;
  // Those of this rank. There is one offset more.
  int64_t rows;
  // The length of `columns` and of `values`.
  int64_t entries;
  // Where each row starts, and then where the last one ends.
  const void *offsets;
  // The column of each entry.
  const void *columns;
  // The value of each entry.
  const void *values;
} biloba_csr;

// How a solve ended.
typedef struct {
  // Such as BILOBA_REASON_CONVERGED.
  int reason;
  // Over all restarts.
  int64_t iterations;
  // |b - A x| / |b|, recomputed in double precision.
  double residual;
  // The largest residual of a row, relative to the size of its terms.
  double backward_error;
  // The relative error of x in its worst field, or NaN if the preconditioner gives no estimate.
  double error_estimate;
} biloba_report;

// Is told the method's own estimate of |b - A x| / |b| after each iteration. If it returns other than zero on any
// rank, the solve stops on all. It must not use the solver, throw or jump out.
typedef int (*biloba_monitor)(void *data, int64_t iteration, double residual);

// A biloba_monitor that may also ask for the `iterate`.
typedef int (*biloba_watcher)(void *data, int64_t iteration, double residual, biloba_iterate *iterate);

// Sets this rank's rows of `y` to the matrix times `x`, and returns zero. The `transposition` is BILOBA_PLAIN or,
// in a transposed solve, BILOBA_ADJOINT. All ranks call it together. It must not throw or jump out.
typedef int (*biloba_product)(void *data, int transposition, const void *x, void *y);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Prepares for systems like a `typical` one, in BILOBA_F64 or BILOBA_C64. `options` are a solver's.
int biloba_batch_create(const biloba_context *context,
                        const biloba_csr *typical,
                        const char *options,
                        biloba_batch **batch);

// Solves so many `systems`. They follow each other in all arrays, and the `values` of each are in the order of
// the typical one's. After BILOBA_NOT_CONVERGED the others are solved all the same, and `reports`, which may be
// null, tells them apart.
int biloba_batch_solve(biloba_batch *batch,
                       int scalar,
                       int64_t systems,
                       const void *values,
                       const void *b,
                       void *x,
                       biloba_report *reports);

// See biloba_context_destroy.
void biloba_batch_destroy(biloba_batch **batch);

// Makes a context of this process alone, which needs no MPI. Zero `threads` stands for its share of the cores.
int biloba_context_create_local(int threads, biloba_context **context);

// As biloba_context_create, for a communicator's Fortran handle. Collective.
int biloba_context_create_f(int comm, int threads, biloba_context **context);

// Chooses the `device`, such as BILOBA_DEVICE_CUDA, of the matrices that are made from now on. Collective.
int biloba_context_set_device(biloba_context *context, int device);

// Frees it, unless it is null, and makes it null. Like all that destroy, it is not collective.
void biloba_context_destroy(biloba_context **context);

// Makes a matrix from each rank's rows. Collective.
int biloba_matrix_create(const biloba_context *context, const biloba_csr *csr, biloba_matrix **matrix);

// Takes new values on the same pattern, and keeps the hints. A solver goes on with the old values until it is
// updated. Collective.
int biloba_matrix_set_values(biloba_matrix *matrix, const biloba_csr *csr);

// As biloba_matrix_set_values, from two blocks as PETSc and hypre keep them, with no copy on the way. The columns
// of `own` count among this rank's rows. Those of `halo` count among the other columns in which it has entries, in
// ascending order. Both have all its rows, each by ascending column. Collective.
int biloba_matrix_set_split_values(biloba_matrix *matrix, const biloba_csr *own, const biloba_csr *halo);

// Says that each run of `size` rows holds the unknowns of one mesh node. Collective.
int biloba_matrix_set_block_size(biloba_matrix *matrix, int size);

// Gives the 2 or 3 coordinates of each of this rank's nodes in turn. With a block size of as many, which is
// set first, they give the rigid-body modes. Collective.
int biloba_matrix_set_coordinates(biloba_matrix *matrix, int64_t nodes, int axes, const double *values);

// Says that the matrix is singular, and gives this rank's `rows` of each of `count` null vectors in turn. A
// count of zero stands for the constants. Collective.
int biloba_matrix_set_null_space(biloba_matrix *matrix, int scalar, int64_t rows, int count, const void *vectors);

// Likewise gives vectors that the matrix nearly maps to zero, for multigrid. Collective.
int biloba_matrix_set_near_null_space(biloba_matrix *matrix, int scalar, int64_t rows, int count, const void *vectors);

// Gives the field of each of this rank's rows, counting from 0. Collective.
int biloba_matrix_set_fields(biloba_matrix *matrix, int64_t rows, const int *fields);

// Gives the block size of one field, and `count` near null vectors on its rows, or none. Collective.
int biloba_matrix_set_field_hints(biloba_matrix *matrix,
                                  int field,
                                  int block_size,
                                  int scalar,
                                  int64_t rows,
                                  int count,
                                  const void *vectors);

// Gives an approximation of the last field's Schur complement, up to its sign. Collective.
int biloba_matrix_set_schur(biloba_matrix *matrix, const biloba_csr *schur);

// Says that the rows are edge elements. `gradient` holds doubles, with a row for each edge and a column for each
// node. The coordinates are as for biloba_matrix_set_coordinates. Collective.
int biloba_matrix_set_gradient(biloba_matrix *matrix,
                               const biloba_csr *gradient,
                               int64_t nodes,
                               int axes,
                               const double *values);

// Gives the next coarser space, for `pmg`. `prolongation` holds doubles, with a row for each unknown of the last
// space. This rank gets `columns` of the new space's unknowns. Collective.
int biloba_matrix_add_prolongation(biloba_matrix *matrix, const biloba_csr *prolongation, int64_t columns);

// See biloba_context_destroy.
void biloba_matrix_destroy(biloba_matrix **matrix);

// Sets a function to call with `data` in later solves.
int biloba_solver_set_monitor(biloba_solver *solver, biloba_monitor monitor, void *data);

// The same for a `watcher`, which takes the monitor's place. Null removes either.
int biloba_solver_set_watcher(biloba_solver *solver, biloba_watcher watcher, void *data);

// Puts it together in `x`, which is like that of the solve. Collective.
int biloba_iterate_get(biloba_iterate *iterate, int scalar, int64_t rows, int columns, void *x);

// Builds the one that a solver's `options` name, such as "precond.type = 'amg'". They may be null. Collective.
int biloba_preconditioner_create(const biloba_matrix *a, const char *options, biloba_preconditioner **preconditioner);

// Takes the values that `a` has now, on the same pattern. Collective.
int biloba_preconditioner_refresh(biloba_preconditioner *preconditioner, const biloba_matrix *a);

// Sets this rank's `rows` of `y` to about the inverse of the matrix times `x`. Collective.
int biloba_preconditioner_apply(biloba_preconditioner *preconditioner,
                                int scalar,
                                int64_t rows,
                                const void *x,
                                void *y);

// The same with its `transposition`, such as BILOBA_TRANSPOSED. Collective.
int biloba_preconditioner_apply_as(biloba_preconditioner *preconditioner,
                                   int transposition,
                                   int scalar,
                                   int64_t rows,
                                   const void *x,
                                   void *y);

// As biloba_solver_view.
const char *biloba_preconditioner_view(biloba_preconditioner *preconditioner);

// See biloba_context_destroy.
void biloba_preconditioner_destroy(biloba_preconditioner **preconditioner);

// Makes a shell: a matrix without entries, of which this rank has `rows`. It takes no hint but a null space, and
// its solver takes a preconditioner from a `source`. Collective.
int biloba_matrix_create_shell(const biloba_context *context,
                               int scalar,
                               int64_t rows,
                               biloba_product product,
                               void *data,
                               biloba_matrix **matrix);

// Chooses a method and builds its preconditioner: from `source`, or from `a` if that is null. `options` is
// TOML, such as "solver = 'cg'\nrtol = 1e-6", or null. Collective.
int biloba_solver_create(const biloba_matrix *a,
                         const biloba_matrix *source,
                         const char *options,
                         biloba_solver **solver);

// Solves with the values that `a` has now. `how` is such as BILOBA_UPDATE_AUTO, which alone takes another pattern
// too. A solver that was made with a `source` is kept, or else refreshed from one. Collective.
int biloba_solver_update(biloba_solver *solver, const biloba_matrix *a, const biloba_matrix *source, int how);

// From now on it stops at |b - A x| <= max(rtol |b|, atol), or after so many iterations. Collective.
int biloba_solver_set_tolerances(biloba_solver *solver, double rtol, double atol, int64_t max_iters);

// Solves A x = b for this rank's `rows` of both, starting from `x`. After BILOBA_NOT_CONVERGED, `x` is the best
// that was found. `report` may be null. Collective.
int biloba_solver_solve(biloba_solver *solver, int scalar, int64_t rows, const void *b, void *x, biloba_report *report);

// The same with the `transposition`, such as BILOBA_TRANSPOSED, of A, on the same set-up. `b` and `x` hold
// `columns` vectors in turn, and the report is of the worst. Collective.
int biloba_solver_solve_as(biloba_solver *solver,
                           int transposition,
                           int scalar,
                           int64_t rows,
                           int columns,
                           const void *b,
                           void *x,
                           biloba_report *report);

// Sets `counts` to the numbers of positive, negative and zero eigenvalues. That takes `ldlt` or `cholesky` as the
// preconditioner of a Hermitian matrix, and is BILOBA_NUMERICAL if rounding leaves them in doubt.
int biloba_solver_inertia(biloba_solver *solver, int64_t (*counts)[3]);

// What was chosen and built, for people to read. The text lasts until the solver is next used.
const char *biloba_solver_view(biloba_solver *solver);

// See biloba_context_destroy.
void biloba_solver_destroy(biloba_solver **solver);

// The cause of this thread's last error. It lasts until its next.
const char *biloba_error_message(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* BILOBA_H */

#if defined(MPI_VERSION) && !defined(BILOBA_MPI_H)
#define BILOBA_MPI_H
/* Makes a context on a duplicate of `comm`. Include mpi.h first. Collective. */
static inline int biloba_context_create(MPI_Comm comm, int threads, biloba_context **context) {
  return biloba_context_create_f((int)MPI_Comm_c2f(comm), threads, context);
}
#endif
