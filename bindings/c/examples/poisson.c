/* -u'' = 1 on the unit interval, with each rank's rows as CSR. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>

#include <biloba.h>

enum { ROWS = 1000 };

static void check(int status) {
    if (status == BILOBA_OK) return;
    fprintf(stderr, "%s\n", biloba_error_message());
    MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char **argv) {
    int rank, ranks, offsets[ROWS + 1] = {0}, columns[3 * ROWS], entries = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    double h = 1.0 / (ranks * ROWS + 1), values[3 * ROWS], b[ROWS], x[ROWS] = {0}, error = 0;
    for (int i = 0, row = rank * ROWS; i < ROWS; i++, row++) {
        for (int column = row - 1; column <= row + 1; column++) {
            if (column < 0 || column == ranks * ROWS) continue;
            columns[entries] = column;
            values[entries++] = column == row ? 2 : -1;
        }
        offsets[i + 1] = entries;
        b[i] = h * h;
    }

    biloba_context *context;
    biloba_matrix *a;
    biloba_solver *solver;
    biloba_report report;
    biloba_csr csr = {BILOBA_F64, sizeof(int), 0, ROWS, entries, offsets, columns, values};
    check(biloba_context_create(MPI_COMM_WORLD, 0, &context));
    check(biloba_matrix_create(context, &csr, &a));
    check(biloba_solver_create(a, NULL, "rtol = 1e-8", &solver));
    check(biloba_solver_solve(solver, BILOBA_F64, ROWS, b, x, &report));
    biloba_solver_destroy(&solver);
    biloba_matrix_destroy(&a);
    biloba_context_destroy(&context);

    for (int i = 0; i < ROWS; i++) {
        double at = h * (rank * ROWS + i + 1);
        error = fmax(error, fabs(x[i] - at * (1 - at) / 2));
    }
    if (rank == 0) printf("%d iterations, residual %.1e, error %.1e\n", (int)report.iterations, report.residual, error);
    MPI_Finalize();
    return !(error < 1e-8);
}
