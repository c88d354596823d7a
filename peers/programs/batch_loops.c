/* What a batch is compared with: a loop over KLU's refactorisation, and one over LAPACK, on two threads.
   Each system is CSR, so both solve with the transpose of what they take for its columns. */
#include <klu.h>
#include <stdlib.h>
#include <string.h>

void dgetrf_(const int *, const int *, double *, const int *, int *, int *);
void dgetrs_(const char *, const int *, const int *, double *, const int *, int *, double *, const int *, int *, size_t);
void dgbsv_(const int *, const int *, const int *, const int *, double *, const int *, int *, double *, const int *, int *);

/* `x` holds the right-hand sides, and then the solutions. */
void by_klu(int n, int *offsets, int *columns, long systems, double *values, double *x) {
#pragma omp parallel num_threads(2)
    {
        klu_common common;
        klu_defaults(&common);
        common.scale = -1;
        klu_symbolic *symbolic = klu_analyze(n, offsets, columns, &common);
        klu_numeric *numeric = klu_factor(offsets, columns, values, symbolic, &common);
#pragma omp for
        for (long at = 0; at < systems; at++) {
            klu_refactor(offsets, columns, values + at * offsets[n], symbolic, numeric, &common);
            klu_tsolve(symbolic, numeric, n, 1, x + at * n, &common);
        }
        klu_free_numeric(&numeric, &common);
        klu_free_symbolic(&symbolic, &common);
    }
}

/* Banded, if that stores less. */
void by_lapack(int n, int *offsets, int *columns, long systems, double *values, double *x) {
    int reach = 0, one = 1;
    for (int i = 0; i < n; i++)
        for (int k = offsets[i]; k < offsets[i + 1]; k++) reach = abs(columns[k] - i) > reach ? abs(columns[k] - i) : reach;
    int is_banded = 3 * reach + 1 < n, height = is_banded ? 3 * reach + 1 : n;
#pragma omp parallel num_threads(2)
    {
        double *a = malloc(sizeof(double) * height * n);
        int *pivots = malloc(sizeof(int) * n), info;
#pragma omp for
        for (long at = 0; at < systems; at++) {
            memset(a, 0, sizeof(double) * height * n);
            for (int i = 0; i < n; i++)
                for (int k = offsets[i]; k < offsets[i + 1]; k++)
                    a[is_banded ? columns[k] * height + 2 * reach + i - columns[k] : i * n + columns[k]] = values[at * offsets[n] + k];
            if (is_banded) {
                dgbsv_(&n, &reach, &reach, &one, a, &height, pivots, x + at * n, &n, &info);
            } else {
                dgetrf_(&n, &n, a, &n, pivots, &info);
                dgetrs_("T", &n, &one, a, &n, pivots, x + at * n, &n, &info, 1);
            }
        }
        free(a);
        free(pivots);
    }
}
