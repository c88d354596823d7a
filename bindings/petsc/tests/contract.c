/* What PETSc's own solvers do besides a plain solve, and the structure that they read. */
#include <petscdmda.h>
#include <petscsnes.h>

#include "support.h"

/* The error of solving for a random vector, with the matrix or its transpose. */
static PetscErrorCode Miss(KSP ksp, PetscBool is_transposed, PetscReal *error) {
    KSPConvergedReason reason;
    Vec b, x, exact;
    Mat a;
    PetscFunctionBeginUser;
    PetscCall(KSPGetOperators(ksp, &a, NULL));
    PetscCall(MatCreateVecs(a, &x, &b));
    PetscCall(VecDuplicate(x, &exact));
    PetscCall(VecSetRandom(exact, NULL));
    PetscCall((is_transposed ? MatMultTranspose : MatMult)(a, exact, b));
    PetscCall((is_transposed ? KSPSolveTranspose : KSPSolve)(ksp, b, x));
    PetscCall(KSPGetConvergedReason(ksp, &reason));
    EXPECT(reason > 0);
    PetscCall(VecAXPY(x, -1, exact));
    PetscCall(VecNorm(x, NORM_INFINITY, error));
    PetscCall(VecDestroy(&exact));
    PetscCall(VecDestroy(&b));
    PetscCall(VecDestroy(&x));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode TestBothWays(const char *options, Mat a, Mat source) {
    PetscReal plain, transposed;
    KSP ksp;
    PetscFunctionBeginUser;
    PetscCall(Create(options, a, source, &ksp));
    PetscCall(KSPSetTolerances(ksp, 1e-11, 0, PETSC_DEFAULT, 500));
    PetscCall(Miss(ksp, PETSC_FALSE, &plain));
    PetscCall(Miss(ksp, PETSC_TRUE, &transposed));
    PetscCheck(plain < 1e-6 && transposed < 1e-6, PETSC_COMM_SELF, PETSC_ERR_PLIB, "%s: errors %g and %g", options, (double)plain, (double)transposed);
    PetscCall(KSPDestroy(&ksp));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode TestColumns(const char *options, Mat a) {
    PetscReal error;
    PetscInt rows;
    Mat b, x, exact;
    KSP ksp;
    PetscFunctionBeginUser;
    PetscCall(MatGetLocalSize(a, &rows, NULL));
    PetscCall(MatCreateDense(PETSC_COMM_WORLD, rows, PETSC_DECIDE, PETSC_DETERMINE, 5, NULL, &exact));
    PetscCall(MatSetRandom(exact, NULL));
    PetscCall(MatDuplicate(exact, MAT_DO_NOT_COPY_VALUES, &x));
    PetscCall(MatMatMult(a, exact, MAT_INITIAL_MATRIX, PETSC_DEFAULT, &b));
    PetscCall(Create(options, a, a, &ksp));
    PetscCall(KSPSetTolerances(ksp, 1e-11, 0, PETSC_DEFAULT, 500));
    PetscCall(KSPMatSolve(ksp, b, x));
    PetscCall(MatAXPY(x, -1, exact, SAME_NONZERO_PATTERN));
    PetscCall(MatNorm(x, NORM_FROBENIUS, &error));
    EXPECT(error < 1e-6);
    PetscCall(KSPDestroy(&ksp));
    PetscCall(MatDestroy(&exact));
    PetscCall(MatDestroy(&b));
    PetscCall(MatDestroy(&x));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode Multiply(Mat shell, Vec x, Vec y) {
    Mat a;
    PetscFunctionBeginUser;
    PetscCall(MatShellGetContext(shell, &a));
    PetscFunctionReturn(MatMult(a, x, y));
}

static PetscErrorCode MultiplyTransposed(Mat shell, Vec x, Vec y) {
    Mat a;
    PetscFunctionBeginUser;
    PetscCall(MatShellGetContext(shell, &a));
    PetscFunctionReturn(MatMultTranspose(a, x, y));
}

static PetscErrorCode TestOperators(Mat a) {
    Mat shell, source = NULL, sell;
    PetscInt rows;
    PetscFunctionBeginUser;
    PetscCall(MatGetLocalSize(a, &rows, NULL));
    PetscCall(MatCreateShell(PETSC_COMM_WORLD, rows, rows, PETSC_DETERMINE, PETSC_DETERMINE, a, &shell));
    PetscCall(MatShellSetOperation(shell, MATOP_MULT, (void (*)(void))Multiply));
    PetscCall(MatShellSetOperation(shell, MATOP_MULT_TRANSPOSE, (void (*)(void))MultiplyTransposed));
    PetscCall(Grid(30, 0.8, 0.1, &source));
    PetscCall(TestBothWays("-ksp_type biloba", shell, source));
    PetscCall(TestBothWays("-ksp_type biloba", shell, shell));
    PetscCall(MatConvert(a, MATSELL, MAT_INITIAL_MATRIX, &sell));
    PetscCall(TestBothWays("-ksp_type biloba", a, sell));
    PetscCall(MatDestroy(&sell));
    PetscCall(MatDestroy(&source));
    PetscCall(MatDestroy(&shell));
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* The iterate that PETSc builds must have the residual that the monitor is told. */
static PetscErrorCode CheckIterate(KSP ksp, PetscInt iteration, PetscReal norm, void *calls) {
    PetscReal own;
    Vec residual;
    PetscFunctionBeginUser;
    PetscCall(KSPBuildResidual(ksp, NULL, NULL, &residual));
    PetscCall(VecNorm(residual, NORM_2, &own));
    PetscCall(VecDestroy(&residual));
    EXPECT(iteration == (*(PetscInt *)calls)++ && PetscAbs(own - norm) < 1e-3 * norm);
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode TestEndings(Mat a) {
    const char *const counting[] = {"-ksp_norm_type none", "-ksp_convergence_test skip", "-ksp_converged_maxits"};
    PetscInt calls = 0;
    char options[256];
    Ending ending;
    KSP ksp;
    Vec x;
    PetscFunctionBeginUser;
    PetscCall(MatCreateVecs(a, &x, NULL));
    PetscCall(Create("-ksp_type biloba -ksp_biloba_type gmres -pc_biloba_type ilu", a, a, &ksp));
    PetscCall(KSPMonitorSet(ksp, CheckIterate, &calls, NULL));
    PetscCall(Solve(ksp, x, &ending));
    EXPECT(SOLVED(ending) && calls == ending.iterations + 1 && calls > 5);
    PetscCall(KSPDestroy(&ksp));
    PetscCall(VecDestroy(&x));
    for (size_t at = 0; at < sizeof counting / sizeof *counting; at++) {
        PetscCall(PetscSNPrintf(options, sizeof options, "-ksp_type biloba -pc_biloba_type jacobi -ksp_max_it 4 %s", counting[at]));
        PetscCall(SolveOnce(options, a, a, &ending));
        EXPECT(ending.reason == KSP_CONVERGED_ITS && ending.iterations == 4);
    }
    PetscCall(SolveOnce("-ksp_type biloba -ksp_norm_type preconditioned", a, a, &ending));
    EXPECT(SOLVED(ending));
    PetscCall(SolveOnce("-ksp_type biloba -ksp_rtol 1e-18", a, a, &ending));
    EXPECT(ending.reason > 0 && ending.residual < 1e-14);
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode TestInertia(void) {
    enum { EDGE = 20 };
    PetscInt negative, zero, positive, below = 0;
    Mat a = NULL, factors;
    KSP ksp;
    PC pc;
    PetscFunctionBeginUser;
    for (int i = 1; i <= EDGE; i++)
        for (int j = 1; j <= EDGE; j++) below += 4 - 2 * cos(PETSC_PI * i / (EDGE + 1)) - 2 * cos(PETSC_PI * j / (EDGE + 1)) < 0.9;
    PetscCall(Grid(EDGE, 0, -0.9, &a));
    PetscCall(MatSetOption(a, MAT_SYMMETRIC, PETSC_TRUE));
    PetscCall(Create("-ksp_type preonly -pc_type cholesky -pc_factor_mat_solver_type biloba", a, a, &ksp));
    PetscCall(KSPSetUp(ksp));
    PetscCall(KSPGetPC(ksp, &pc));
    PetscCall(PCFactorGetMatrix(pc, &factors));
    PetscCall(MatGetInertia(factors, &negative, &zero, &positive));
    EXPECT(below > 0 && negative == below && zero == 0 && positive == EDGE * EDGE - below);
    PetscCall(KSPDestroy(&ksp));
    PetscCall(MatDestroy(&a));
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* Factors past a limit go to MUMPS, and follow new values there. */
static PetscErrorCode TestSpreading(void) {
    const char *options = "-ksp_type preonly -pc_type lu -pc_factor_mat_solver_type biloba";
    PetscReal error;
    Ending ending;
    Mat a = NULL;
    KSP ksp;
    Vec x;
    PetscFunctionBeginUser;
    PetscCall(PetscOptionsSetValue(NULL, "-mat_biloba_gathered_mb", "1"));
    PetscCall(Grid(100, 1, 0, &a));
#if defined(PETSC_HAVE_MUMPS)
    PetscCall(MatCreateVecs(a, &x, NULL));
    PetscCall(Create(options, a, a, &ksp));
    for (int wind = 1; wind < 3; wind++) {
        PetscCall(Grid(100, wind, 0, &a));
        PetscCall(Solve(ksp, x, &ending));
        PetscCall(Miss(ksp, PETSC_TRUE, &error));
        EXPECT(ending.residual < 1e-12 && error < 1e-9 && strstr(view, "PETSc's MUMPS"));
    }
    PetscCall(TestColumns(options, a));
    PetscCall(KSPDestroy(&ksp));
    PetscCall(VecDestroy(&x));
#else
    (void)error, (void)ending, (void)ksp, (void)x;
    PetscCall(ExpectError(options, a, "memory_limit_mb"));
#endif
    PetscCall(PetscOptionsClearValue(NULL, "-mat_biloba_gathered_mb"));
    PetscCall(MatDestroy(&a));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode TestFields(Mat a) {
    PetscInt first, end;
    Ending ending;
    KSP ksp;
    Vec x;
    PC pc;
    PetscFunctionBeginUser;
    PetscCall(MatCreateVecs(a, &x, NULL));
    PetscCall(MatGetOwnershipRange(a, &first, &end));
    PetscCall(Create("-ksp_type biloba -pc_biloba_type field-split", a, a, &ksp));
    PetscCall(KSPGetPC(ksp, &pc));
    for (PetscInt field = 0; field < 2; field++) {
        IS set;
        PetscCall(ISCreateStride(PETSC_COMM_WORLD, (end - first + 1 - field) / 2, first + field, 2, &set));
        PetscCall(PCFieldSplitSetIS(pc, NULL, set));
        PetscCall(ISDestroy(&set));
    }
    PetscCall(Solve(ksp, x, &ending));
    EXPECT(SOLVED(ending) && strstr(view, "field-split"));
    PetscCall(KSPDestroy(&ksp));
    PetscCall(VecDestroy(&x));
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* A grid of 33 by 33 points, refined once, has the former as its next level. */
static PetscErrorCode TestHierarchy(const char *options, DMDAInterpolationType type, PetscBool is_geometric) {
    DMDALocalInfo own;
    PetscInt first, end;
    IS inactive;
    DM coarse, grid;
    Ending ending;
    KSP ksp;
    Mat a;
    Vec x;
    PC pc;
    PetscFunctionBeginUser;
    PetscCall(DMDACreate2d(PETSC_COMM_WORLD, DM_BOUNDARY_NONE, DM_BOUNDARY_NONE, DMDA_STENCIL_STAR, 33, 33, PETSC_DECIDE, PETSC_DECIDE, 1, 1, NULL, NULL, &coarse));
    PetscCall(DMSetUp(coarse));
    PetscCall(DMRefine(coarse, PETSC_COMM_WORLD, &grid));
    PetscCall(DMDASetInterpolationType(grid, type));
    PetscCall(DMCreateMatrix(grid, &a));
    PetscCall(DMDAGetLocalInfo(grid, &own));
    for (PetscInt j = own.ys; j < own.ys + own.ym; j++)
        for (PetscInt i = own.xs; i < own.xs + own.xm; i++) {
            MatStencil columns[] = {{.j = j, .i = i}, {.j = j, .i = i - 1}, {.j = j, .i = i + 1}, {.j = j - 1, .i = i}, {.j = j + 1, .i = i}};
            for (int at = 0; at < 5; at++) {
                MatStencil to = columns[at];
                if (to.i >= 0 && to.j >= 0 && to.i < own.mx && to.j < own.my)
                    PetscCall(MatSetValuesStencil(a, 1, columns, 1, &to, (PetscScalar[]){at ? -1 : 4}, INSERT_VALUES));
            }
        }
    PetscCall(MatAssemblyBegin(a, MAT_FINAL_ASSEMBLY));
    PetscCall(MatAssemblyEnd(a, MAT_FINAL_ASSEMBLY));
    PetscCall(MatCreateVecs(a, &x, NULL));
    PetscCall(Create(options, a, a, &ksp));
    PetscCall(KSPGetPC(ksp, &pc));
    PetscCall(PCSetDM(pc, grid));
    PetscCall(Solve(ksp, x, &ending));
    EXPECT(SOLVED(ending) && ending.iterations < 20 && (strstr(view, "1089 rows") != NULL) == is_geometric);

    /* The same under bounds, of which none is active. */
    PetscCall(MatGetOwnershipRange(a, &first, &end));
    PetscCall(ISCreateStride(PETSC_COMM_WORLD, end - first, first, 1, &inactive));
    PetscCall(DMSetVI(grid, inactive));
    PetscCall(KSPReset(ksp));
    PetscCall(KSPSetOperators(ksp, a, a));
    PetscCall(Solve(ksp, x, &ending));
    EXPECT(SOLVED(ending) && (strstr(view, "1089 rows") != NULL) == is_geometric);
    PetscCall(DMDestroyVI(grid));
    PetscCall(ISDestroy(&inactive));
    PetscCall(KSPDestroy(&ksp));
    PetscCall(VecDestroy(&x));
    PetscCall(MatDestroy(&a));
    PetscCall(DMDestroy(&grid));
    PetscCall(DMDestroy(&coarse));
    PetscFunctionReturn(PETSC_SUCCESS);
}

int main(int argc, char **argv) {
    const char *const ways[] = {
        "-ksp_type biloba",
        "-ksp_type biloba -pc_biloba_type amg",
        "-ksp_type gmres -pc_type biloba -pc_biloba_type ilu",
        "-ksp_type preonly -pc_type lu -pc_factor_mat_solver_type biloba",
    };
    Mat a = NULL;
    PetscCall(PetscInitialize(&argc, &argv, NULL, NULL));
    PetscCall(Grid(30, 1, 0, &a));
#if defined(PETSC_USE_COMPLEX)
    /* The transpose must differ from the adjoint. */
    PetscCall(MatShift(a, 0.1 * PETSC_i));
#endif
    for (size_t way = 0; way < sizeof ways / sizeof *ways; way++) {
        PetscCall(TestBothWays(ways[way], a, a));
        PetscCall(TestColumns(ways[way], a));
    }
    PetscCall(TestOperators(a));
    PetscCall(TestEndings(a));
    PetscCall(TestInertia());
    PetscCall(TestSpreading());
    PetscCall(TestFields(a));
    PetscCall(TestHierarchy("-ksp_type biloba -pc_biloba_type amg", DMDA_Q1, PETSC_TRUE));
    /* An odd number of cells has no coarser grid. */
    PetscCall(TestHierarchy("-ksp_type biloba -pc_biloba_type amg", DMDA_Q0, PETSC_FALSE));
    PetscCall(TestHierarchy("-ksp_type biloba -pc_biloba_type amg -pc_biloba_coarsen_dm 0", DMDA_Q1, PETSC_FALSE));
    PetscCall(MatDestroy(&a));
    PetscCall(PetscFinalize());
    return 0;
}
