/* The C interface on any number of ranks. Only the last rank makes each mistake, and all must hear of it. */
#include <complex.h>
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#include <biloba.h>

#define EXPECT(condition)                                                                            \
    do {                                                                                             \
        if (condition) break;                                                                        \
        fprintf(stderr, "line %d: %s\n%s\n", __LINE__, #condition, biloba_error_message());          \
        MPI_Abort(MPI_COMM_WORLD, 1);                                                                \
    } while (0)
#define OK(call) EXPECT((call) == BILOBA_OK)
#define REFUSED(call, words) EXPECT((call) == BILOBA_INVALID_INPUT && strstr(biloba_error_message(), words))

enum { ROWS = 6, ENTRIES = 3 * ROWS };
static int rank, ranks, is_last;
static int64_t offsets[ROWS + 1], columns[ENTRIES];

/* A ring, whose rows are unsorted at its ends, counted from 1. */
static biloba_csr ring(int scalar, const void *values) {
    for (int at = 0, n = ranks * ROWS; at < ENTRIES; at++) columns[at] = 1 + (rank * ROWS + at / 3 + at % 3 - 1 + n) % n;
    for (int i = 0; i <= ROWS; i++) offsets[i] = 1 + 3 * i;
    return (biloba_csr){scalar, sizeof(int64_t), 1, ROWS, ENTRIES, offsets, columns, values};
}

static void fill(double *values, double diagonal) {
    for (int at = 0; at < ENTRIES; at++) values[at] = at % 3 == 1 ? diagonal : -1;
}

static int is_constant(const double *x, double value) {
    int holds = 1;
    for (int i = 0; i < ROWS; i++) holds &= fabs(x[i] - value) < 1e-6;
    return holds;
}

static int stop_on_the_last_rank(void *calls, int64_t iteration, double residual) {
    ++*(int *)calls;
    return is_last && iteration == 2 && residual > 0;
}

static void test_mistakes(biloba_context *context) {
    double values[ENTRIES], b[ROWS] = {0}, x[ROWS] = {0};
    fill(values, 3);
    biloba_csr good = ring(BILOBA_F64, values), bad[] = {good, good, good, good, good, good, good};
    const char *words[] = {"offsets is a null", "values is a null", "-1 rows", "span 18 entries", "start at 0", "not 2", "scalar type"};
    bad[0].offsets = NULL, bad[1].values = NULL, bad[2].rows = -1, bad[3].entries = 17;
    bad[4].base = 0, bad[5].index_bytes = 2, bad[6].scalar = 9;
    biloba_matrix *a;
    biloba_solver *solver;
    for (int i = 0; i < 7; i++) {
        REFUSED(biloba_matrix_create(context, is_last ? &bad[i] : &good, &a), words[i]);
        EXPECT(!a);
    }
    REFUSED(biloba_matrix_create(context, is_last ? NULL : &good, &a), "CSR is a null");
    REFUSED(biloba_matrix_create(context, &good, is_last ? NULL : &a), "handle is a null");
    REFUSED(biloba_matrix_create(NULL, &good, &a), "context is a null");
    REFUSED(biloba_solver_solve(NULL, BILOBA_F64, ROWS, b, x, NULL), "solver is a null");
    REFUSED(biloba_context_set_device(context, 5), "not a device");
    EXPECT(biloba_context_set_device(context, BILOBA_DEVICE_CUDA) == BILOBA_DEVICE);
    REFUSED(biloba_context_create(MPI_COMM_NULL, 1, &(biloba_context *){NULL}), "null communicator");

    OK(biloba_matrix_create(context, &good, &a));
    REFUSED(biloba_matrix_set_block_size(a, is_last ? -2 : 2), "-2 rows in a block");
    REFUSED(biloba_matrix_set_coordinates(a, ROWS, 2, is_last ? NULL : values), "coordinates is a null");
    REFUSED(biloba_matrix_set_null_space(a, BILOBA_F64, ROWS - is_last, 1, values), "5 values were given");
    REFUSED(biloba_solver_create(a, NULL, is_last ? "rtoll = 1" : NULL, &solver), "Did you mean `rtol`");
    OK(biloba_solver_create(a, NULL, NULL, &solver));
    REFUSED(biloba_solver_solve(solver, BILOBA_F64, ROWS, b, is_last ? NULL : x, NULL), "null pointer");
    REFUSED(biloba_solver_solve(solver, BILOBA_F64, ROWS, b, is_last ? b : x, NULL), "overlap");
    REFUSED(biloba_solver_solve(solver, BILOBA_F64, ROWS - is_last, b, x, NULL), "has 5 values");
    REFUSED(biloba_solver_solve(solver, is_last ? BILOBA_F32 : BILOBA_F64, ROWS, b, x, NULL), "in f32 were given");
    REFUSED(biloba_solver_update(solver, a, NULL, is_last ? 9 : 0), "not a way to update");
    biloba_solver_destroy(&solver);
    biloba_solver_destroy(&solver);
    biloba_matrix_destroy(&a);
    biloba_matrix_destroy(NULL);
}

static void test_new_values(biloba_context *context) {
    double values[ENTRIES] = {0}, b[ROWS] = {1, 1, 1, 1, 1, 1}, x[ROWS] = {0};
    biloba_csr csr = ring(BILOBA_F64, values);
    biloba_matrix *a;
    biloba_solver *solver;
    biloba_preconditioner *inverse;
    biloba_report report;
    fill(values, 3);
    OK(biloba_matrix_create(context, &csr, &a));
    OK(biloba_solver_create(a, NULL, "solver = 'cg'\r\nprecond.type = 'jacobi'", &solver));
    OK(biloba_preconditioner_create(a, "precond.type = 'lu'", &inverse));
    EXPECT(strstr(biloba_solver_view(solver), "jacobi") && strstr(biloba_preconditioner_view(inverse), "lu"));
    for (int how = BILOBA_UPDATE_AUTO; how <= BILOBA_UPDATE_REBUILD; how++) {
        fill(values, 4 + how);
        OK(biloba_matrix_set_values(a, &csr));
        OK(biloba_preconditioner_refresh(inverse, a));
        OK(biloba_solver_update(solver, a, NULL, how));
        OK(biloba_solver_solve(solver, BILOBA_F64, ROWS, b, x, &report));
        EXPECT(report.reason == BILOBA_REASON_CONVERGED && report.residual <= 1e-8 && is_constant(x, 1.0 / (2 + how)));
        EXPECT(report.backward_error <= 1e-6 && !(report.error_estimate > 1e-4));
        for (int i = 0; i < ROWS; i++) x[i] = INFINITY;
        OK(biloba_preconditioner_apply(inverse, BILOBA_F64, ROWS, b, x));
        EXPECT(is_constant(x, 1.0 / (2 + how)));
    }
    biloba_matrix_destroy(&a);
    int calls = 0;
    b[0] = rank + 5, b[1] = -2;
    OK(biloba_solver_set_tolerances(solver, 1e-14, 0, 1));
    EXPECT(biloba_solver_solve(solver, BILOBA_F64, ROWS, b, x, &report) == BILOBA_NOT_CONVERGED);
    EXPECT(report.reason == BILOBA_REASON_LIMIT && report.iterations == 1);
    OK(biloba_solver_set_tolerances(solver, 1e-14, 0, 100));
    OK(biloba_solver_set_monitor(solver, stop_on_the_last_rank, &calls));
    EXPECT(biloba_solver_solve(solver, BILOBA_F64, ROWS, b, x, &report) == BILOBA_NOT_CONVERGED);
    EXPECT(report.reason == BILOBA_REASON_STOPPED && calls == 2);
    biloba_preconditioner_destroy(&inverse);
    biloba_solver_destroy(&solver);
}

static void test_a_coarse_space(biloba_context *context) {
    double values[ENTRIES], ones[ROWS] = {1, 1, 1, 1, 1, 1}, x[ROWS] = {0};
    int64_t starts[ROWS + 1], halves[ROWS];
    for (int i = 0; i <= ROWS; i++) starts[i] = i;
    for (int i = 0; i < ROWS; i++) halves[i] = 2 * rank + 2 * i / ROWS;
    fill(values, 3);
    biloba_csr csr = ring(BILOBA_F64, values), p = {BILOBA_F64, sizeof(int64_t), 0, ROWS, ROWS, starts, halves, ones};
    biloba_matrix *a;
    biloba_solver *solver;
    OK(biloba_matrix_create(context, &csr, &a));
    REFUSED(biloba_matrix_add_prolongation(a, &p, is_last ? -1 : 2), "-1 columns");
    OK(biloba_matrix_add_prolongation(a, &p, 2));
    OK(biloba_solver_create(a, NULL, "precond.type = 'pmg'", &solver));
    OK(biloba_solver_solve(solver, BILOBA_F64, ROWS, ones, x, NULL));
    EXPECT(is_constant(x, 1) && strstr(biloba_solver_view(solver), "the given space"));
    biloba_solver_destroy(&solver);
    biloba_matrix_destroy(&a);
}

static void test_complex_floats(biloba_context *context) {
    float complex values[ENTRIES], b[ROWS] = {1, 1, 1, 1, 1, 1}, x[ROWS] = {0};
    for (int at = 0; at < ENTRIES; at++) values[at] = at % 3 == 1 ? 2 + 2 * I : -1;
    biloba_csr csr = ring(BILOBA_C32, values);
    biloba_matrix *a;
    biloba_solver *solver;
    OK(biloba_matrix_create(context, &csr, &a));
    OK(biloba_solver_create(a, a, NULL, &solver));
    OK(biloba_solver_update(solver, a, a, BILOBA_UPDATE_REFRESH));
    OK(biloba_solver_solve(solver, BILOBA_C32, ROWS, b, x, NULL));
    EXPECT(cabsf(x[3] + 0.5f * I) < 1e-3);
    biloba_solver_destroy(&solver);
    biloba_matrix_destroy(&a);
}

/* 3 on the diagonal, and -2 before it on this rank. */
static int bidiagonal(void *calls, int transposition, const void *from, void *to) {
    const double *x = from;
    double *y = to;
    for (int i = 0; i < ROWS; i++) {
        int j = transposition == BILOBA_PLAIN ? i - 1 : i + 1;
        y[i] = 3 * x[i] - (0 <= j && j < ROWS ? 2 * x[j] : 0);
    }
    return --*(int *)calls < 0 && is_last;
}

static int keep_the_iterate(void *x, int64_t iteration, double residual, biloba_iterate *iterate) {
    (void)iteration, (void)residual;
    return biloba_iterate_get(iterate, BILOBA_F64, ROWS, 2, x);
}

static void test_a_transposed_shell(biloba_context *context) {
    double b[2 * ROWS], x[2 * ROWS] = {0}, seen[2 * ROWS];
    int calls = 1000;
    for (int i = 0; i < 2 * ROWS; i++) b[i] = (1 + i / ROWS) * (i % ROWS == ROWS - 1 ? 3 : 1);
    biloba_matrix *a;
    biloba_solver *solver;
    OK(biloba_matrix_create_shell(context, BILOBA_F64, ROWS, bidiagonal, &calls, &a));
    REFUSED(biloba_matrix_set_block_size(a, 2), "a shell has none");
    OK(biloba_solver_create(a, NULL, NULL, &solver));
    OK(biloba_solver_set_watcher(solver, keep_the_iterate, seen));
    OK(biloba_solver_solve_as(solver, BILOBA_TRANSPOSED, BILOBA_F64, ROWS, 2, b, x, NULL));
    EXPECT(is_constant(x, 1) && is_constant(x + ROWS, 2) && is_constant(seen + ROWS, 2));
    REFUSED(biloba_solver_solve_as(solver, 7, BILOBA_F64, ROWS, 2, b, x, NULL), "not a transposition");
    calls = 0;
    REFUSED(biloba_solver_solve_as(solver, BILOBA_PLAIN, BILOBA_F64, ROWS, 2, b, x, NULL), "product failed");
    biloba_solver_destroy(&solver);
    biloba_matrix_destroy(&a);
}

static void test_a_batch(biloba_context *context) {
    const int starts[] = {0, 2, 3}, places[] = {1, 0, 1};
    const double values[] = {1, 2, 4, 1, 0, 0, 1, 1, 2}, b[] = {3, 4, 1, 1, 5, 4};
    double x[6];
    biloba_report reports[3];
    biloba_batch *batch;
    OK(biloba_batch_create(context, &(biloba_csr){BILOBA_F64, sizeof(int), 0, 2, 3, starts, places, values}, NULL, &batch));
    EXPECT(biloba_batch_solve(batch, BILOBA_F64, 3, values, b, x, reports) == BILOBA_NOT_CONVERGED);
    EXPECT(x[0] == 1 && x[1] == 1 && x[4] == 3 && x[5] == 2);
    EXPECT(reports[1].reason != BILOBA_REASON_CONVERGED && reports[2].reason == BILOBA_REASON_CONVERGED);
    REFUSED(biloba_batch_solve(batch, BILOBA_F32, 3, values, b, x, NULL), "f32");
    biloba_batch_destroy(&batch);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    is_last = rank == ranks - 1;
    biloba_context *context;
    OK(biloba_context_create(MPI_COMM_WORLD, 1, &context));
    test_mistakes(context);
    test_new_values(context);
    test_a_coarse_space(context);
    test_complex_floats(context);
    test_a_transposed_shell(context);
    test_a_batch(context);
    MPI_Finalize();
    biloba_context_destroy(&context);
    return 0;
}
