/* An ordinary PETSc program, which knows biloba only as a name. */
#include "support.h"

static PetscErrorCode TestFormatsAndHints(MatType type) {
    Ending plain, hinted, other;
    MatNullSpace modes;
    PetscScalar *values;
    PetscReal coordinates[2 * NODES];
    PetscInt rows;
    Vec points;
    KSP ksp;
    Mat a;
    PC pc;
    PetscFunctionBeginUser;
    PetscCall(Truss(type, 1, &a, &points));
    PetscCall(SolveOnce("-ksp_type biloba -ksp_biloba_type cg -pc_biloba_type amg", a, a, &plain));
    PetscCall(MatNullSpaceCreateRigidBody(points, &modes));
    PetscCall(Create("-ksp_type cg -ksp_norm_type unpreconditioned -pc_type biloba", a, a, &ksp));
    PetscCall(KSPGetPC(ksp, &pc));
    PetscCall(VecGetLocalSize(points, &rows));
    PetscCall(VecGetArray(points, &values));
    for (PetscInt i = 0; i < rows; i++) coordinates[i] = PetscRealPart(values[i]);
    PetscCall(VecRestoreArray(points, &values));
    PetscCall(PCSetCoordinates(pc, 2, rows / 2, coordinates));
    PetscCall(Solve(ksp, points, &other));
    EXPECT(SOLVED(other) && strstr(view, "given modes"));
    PetscCall(MatScale(a, 100));
    PetscCall(MatShift(a, 1e4));
    PetscCall(Solve(ksp, points, &other));
    EXPECT(SOLVED(other) && other.iterations < 8);
    PetscCall(MatShift(a, -1e4));

    PetscCall(MatSetNearNullSpace(a, modes));
    PetscCall(SolveOnce("-ksp_type biloba -pc_type lu -pc_biloba_type amg", a, a, &hinted));
    EXPECT(SOLVED(plain) && SOLVED(hinted) && hinted.iterations < plain.iterations && strstr(view, "given modes"));
    PetscCall(KSPDestroy(&ksp));
    PetscCall(MatDestroy(&a));
    PetscCall(VecDestroy(&points));

    PetscCall(Truss(type, 0, &a, &points));
    PetscCall(MatSetNullSpace(a, modes));
    PetscCall(SolveOnce("-ksp_type biloba", a, a, &other));
    EXPECT(SOLVED(other) && strstr(view, "null space of dimension 3"));
    PetscCall(MatNullSpaceDestroy(&modes));
    PetscCall(MatDestroy(&a));
    PetscCall(VecDestroy(&points));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode Count(KSP ksp, PetscInt iteration, PetscReal norm, void *calls) {
    PetscFunctionBeginUser;
    EXPECT(ksp && norm >= 0 && iteration == (*(PetscInt *)calls)++);
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode StopAtThree(KSP ksp, PetscInt iteration, PetscReal norm, KSPConvergedReason *reason, void *unused) {
    (void)ksp, (void)norm, (void)unused;
    *reason = iteration == 3 ? KSP_CONVERGED_ITS : KSP_CONVERGED_ITERATING;
    return PETSC_SUCCESS;
}

static PetscErrorCode TestConventions(Mat a, Vec x) {
    PetscInt calls = 0, first, logged;
    Ending ending;
    KSP ksp;
    Vec b;
    PetscFunctionBeginUser;
    PetscCall(Create("-ksp_type biloba -ksp_biloba_type cg -pc_biloba_type jacobi", a, a, &ksp));
    PetscCall(KSPMonitorSet(ksp, Count, &calls, NULL));
    PetscCall(KSPSetResidualHistory(ksp, NULL, PETSC_DECIDE, PETSC_TRUE));
    PetscCall(Solve(ksp, x, &ending));
    PetscCall(KSPGetResidualHistory(ksp, NULL, &logged));
    EXPECT(SOLVED(ending) && calls == ending.iterations + 1 && logged == calls);
    first = ending.iterations;
    PetscCall(KSPMonitorCancel(ksp));
    PetscCall(KSPSetInitialGuessNonzero(ksp, PETSC_TRUE));
    PetscCall(Solve(ksp, x, &ending));
    EXPECT(SOLVED(ending) && ending.iterations == 0);
    PetscCall(KSPSetTolerances(ksp, 1e-8, 0, PETSC_DEFAULT, 1000));
    PetscCall(Solve(ksp, x, &ending));
    EXPECT(ending.residual <= 1e-8 && 0 < ending.iterations && ending.iterations < first);
    PetscCall(KSPSetInitialGuessNonzero(ksp, PETSC_FALSE));
    PetscCall(KSPSetTolerances(ksp, 1e-7, 1, PETSC_DEFAULT, 1000));
    PetscCall(Solve(ksp, x, &ending));
    EXPECT(ending.reason == KSP_CONVERGED_ATOL && ending.residual > 1e-4);
    PetscCall(KSPSetTolerances(ksp, 1e-7, 0, PETSC_DEFAULT, 5));
    PetscCall(Solve(ksp, x, &ending));
    EXPECT(ending.reason == KSP_DIVERGED_ITS && ending.iterations == 5);
    PetscCall(VecDuplicate(x, &b));
    PetscCall(VecSet(b, INFINITY));
    PetscCall(KSPSolve(ksp, b, x));
    PetscCall(KSPGetConvergedReason(ksp, &ending.reason));
    EXPECT(ending.reason == KSP_DIVERGED_NANORINF);
    PetscCall(VecDestroy(&b));
    PetscCall(KSPDestroy(&ksp));

    PetscCall(Create("-ksp_type biloba", a, a, &ksp));
    PetscCall(KSPSetConvergenceTest(ksp, StopAtThree, NULL, NULL));
    PetscCall(Solve(ksp, x, &ending));
    EXPECT(ending.reason == KSP_CONVERGED_ITS && ending.iterations == 3);
    PetscCall(KSPSetType(ksp, KSPCG));
    PetscCall(Solve(ksp, x, &ending));
    EXPECT(ending.residual < 0.1 && strstr(view, "amg"));
    PetscCall(KSPDestroy(&ksp));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode TestChanges(Mat a, Vec x) {
    Mat source, nest;
    Ending ending;
    PetscInt first;
    KSP ksp;
    PetscFunctionBeginUser;
    PetscCall(Create("-ksp_type biloba -ksp_biloba_type gmres -pc_biloba_type lu -ksp_biloba_update refresh", a, a, &ksp));
    PetscCall(Solve(ksp, x, &ending));
    PetscCall(KSPSetReusePreconditioner(ksp, PETSC_TRUE));
    PetscCall(MatShift(a, 0.01));
    PetscCall(Solve(ksp, x, &ending));
    EXPECT(SOLVED(ending) && ending.iterations > 4);
    PetscCall(KSPSetReusePreconditioner(ksp, PETSC_FALSE));
    PetscCall(Solve(ksp, x, &ending));
    EXPECT(SOLVED(ending) && ending.iterations <= 3);
    PetscCall(MatSetOption(a, MAT_NEW_NONZERO_ALLOCATION_ERR, PETSC_FALSE));
    PetscCall(MatGetOwnershipRange(a, &first, NULL));
    if (first == 0) PetscCall(MatSetValue(a, 0, 2 * NODES - 1, 0.5, INSERT_VALUES));
    PetscCall(MatAssemblyBegin(a, MAT_FINAL_ASSEMBLY));
    PetscCall(MatAssemblyEnd(a, MAT_FINAL_ASSEMBLY));
    PetscCall(Solve(ksp, x, &ending));
    EXPECT(SOLVED(ending) && ending.iterations <= 3);

    PetscCall(MatDuplicate(a, MAT_COPY_VALUES, &source));
    PetscCall(MatShift(source, 0.01));
    PetscCall(KSPSetOperators(ksp, a, source));
    PetscCall(Solve(ksp, x, &ending));
    EXPECT(SOLVED(ending) && ending.iterations > 4);
    PetscCall(MatShift(source, -0.01));
    PetscCall(Solve(ksp, x, &ending));
    EXPECT(SOLVED(ending) && ending.iterations <= 3);
    PetscCall(KSPDestroy(&ksp));

    PetscCall(MatScale(source, 1e-3));
    PetscCall(MatCreateNest(PETSC_COMM_WORLD, 2, NULL, 2, NULL, (Mat[]){a, source, NULL, a}, &nest));
    PetscCall(SolveOnce("-ksp_type biloba", nest, nest, &ending));
    EXPECT(SOLVED(ending) && strstr(view, "field-split"));
    PetscCall(MatDestroy(&nest));
    PetscCall(MatDestroy(&source));
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* As deal.II's, it has a tolerance of its own. */
typedef struct {
    PetscReal rtol, first;
} Control;

static PetscErrorCode Reduce(KSP ksp, PetscInt iteration, PetscReal norm, KSPConvergedReason *reason, void *context) {
    Control *control = context;
    (void)ksp;
    if (iteration == 0) control->first = norm;
    *reason = norm <= control->rtol * control->first ? KSP_CONVERGED_RTOL : KSP_CONVERGED_ITERATING;
    return PETSC_SUCCESS;
}

static PetscErrorCode TestOwnTest(const char *options) {
    Control control = {1e-11, 0};
    Ending ending;
    Mat a = NULL;
    KSP ksp;
    Vec x;
    PetscFunctionBeginUser;
    PetscCall(Grid(50, 0, 0, &a));
    PetscCall(MatCreateVecs(a, &x, NULL));
    PetscCall(Create(options, a, a, &ksp));
    PetscCall(KSPSetConvergenceTest(ksp, Reduce, &control, NULL));
    PetscCall(KSPSetTolerances(ksp, 1e-3, 1, PETSC_DEFAULT, 1000));
    PetscCall(Solve(ksp, x, &ending));
    EXPECT(ending.reason == KSP_CONVERGED_RTOL && ending.residual <= 1.002e-11);
    control.rtol = 1e-2;
    PetscCall(KSPSetTolerances(ksp, 1e-12, 0, PETSC_DEFAULT, 1000));
    PetscCall(Solve(ksp, x, &ending));
    EXPECT(ending.reason == KSP_CONVERGED_RTOL && 1e-5 < ending.residual && ending.residual <= 1.002e-2);
    /* An estimate gets there, but no true residual does. */
    control.rtol = 1e-19;
    PetscCall(Solve(ksp, x, &ending));
    EXPECT(ending.reason < 0 && ending.residual < 1e-12);
    PetscCall(KSPSetTolerances(ksp, 0.5, 0, PETSC_DEFAULT, 4));
    PetscCall(Solve(ksp, x, &ending));
    EXPECT(ending.reason == KSP_DIVERGED_ITS && ending.iterations == 4);
    PetscCall(KSPDestroy(&ksp));
    PetscCall(MatDestroy(&a));
    PetscCall(VecDestroy(&x));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode TestTightTolerance(void) {
    Ending ending;
    Mat a = NULL;
    PetscFunctionBeginUser;
    PetscCall(Grid(60, 0, 0, &a));
    PetscCall(SolveOnce("-ksp_type gmres -pc_type biloba -ksp_rtol 1e-12", a, a, &ending));
    EXPECT(ending.reason > 0 && ending.residual < 1e-11 && strstr(view, "amg"));
    PetscCall(SolveOnce("-ksp_type bcgs -pc_type biloba -ksp_rtol 1e-12", a, a, &ending));
    EXPECT(ending.reason > 0 && ending.residual < 1e-11);
    PetscCall(MatDestroy(&a));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode TestNewKind(const char *options, PetscInt edge, PetscReal wind, PetscReal shift) {
    Ending ending;
    Mat a = NULL;
    KSP ksp;
    Vec x;
    PetscFunctionBeginUser;
    PetscCall(Grid(edge, 0, 0, &a));
    PetscCall(MatCreateVecs(a, &x, NULL));
    PetscCall(Create(options, a, a, &ksp));
    PetscCall(Solve(ksp, x, &ending));
    PetscCall(Grid(edge, wind, shift, &a));
    PetscCall(Solve(ksp, x, &ending));
    EXPECT(ending.reason > 0 && ending.residual < 1e-5 && ending.iterations < 300);
    PetscCall(KSPDestroy(&ksp));
    PetscCall(MatDestroy(&a));
    PetscCall(VecDestroy(&x));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode TestPreonly(void) {
    /* In each of these, a solve of the blocks would show a tolerance in the view. */
    const char *const blocks[] = {
        "-pc_type bjacobi -sub_pc_type biloba",
        "-pc_type asm -sub_pc_type biloba",
        "-pc_type fieldsplit -pc_fieldsplit_block_size 2 -fieldsplit_0_pc_type biloba",
        "-pc_type gamg -mg_coarse_ksp_type preonly -mg_coarse_pc_type biloba",
        "-pc_type biloba -pc_biloba_preonly apply",
    };
    char options[256];
    Ending ending;
    Mat a = NULL;
    KSP ksp;
    Vec x;
    PetscFunctionBeginUser;
    PetscCall(Grid(60, 0, 0, &a));
    PetscCall(MatCreateVecs(a, &x, NULL));
    PetscCall(SolveOnce("-ksp_type preonly -pc_type biloba", a, a, &ending));
    EXPECT(ending.reason == KSP_CONVERGED_ITS && ending.residual <= 1e-8 && strstr(view, "rtol"));
    for (size_t at = 0; at < sizeof blocks / sizeof *blocks; at++) {
        PetscCall(PetscSNPrintf(options, sizeof options, "-ksp_type preonly %s", blocks[at]));
        PetscCall(SolveOnce(options, a, a, &ending));
        EXPECT(ending.reason > 0 && ending.residual > 1e-4 && strstr(view, "type: biloba") && !strstr(view, "rtol"));
    }
    PetscCall(SolveOnce("-ksp_type preonly -pc_type bjacobi -pc_bjacobi_blocks 1 -sub_ksp_type preonly -sub_pc_type biloba "
                        "-sub_pc_biloba_preonly solve", a, a, &ending));
    EXPECT(ending.reason > 0 && ending.residual <= 1e-8);

    /* The program names the type, and the KSP is indented as that of a SNES is. */
    PetscCall(Create("-pc_type biloba", a, a, &ksp));
    PetscCall(PetscObjectIncrementTabLevel((PetscObject)ksp, NULL, 1));
    PetscCall(KSPSetType(ksp, KSPPREONLY));
    PetscCall(Solve(ksp, x, &ending));
    EXPECT(ending.reason > 0 && ending.residual <= 1e-8);
    PetscCall(Grid(60, 0, 0.01, &a));
    PetscCall(Solve(ksp, x, &ending));
    EXPECT(ending.reason > 0 && ending.residual <= 1e-8);
    PetscCall(KSPSetType(ksp, KSPGMRES));
    PetscCall(Solve(ksp, x, &ending));
    EXPECT(ending.reason > 0 && ending.residual < 1e-5 && ending.iterations > 3);

    /* With an empty row there is no solution, and the next values have one again. */
    PetscCall(KSPSetType(ksp, KSPPREONLY));
    PetscCall(MatSetOption(a, MAT_KEEP_NONZERO_PATTERN, PETSC_TRUE));
    PetscCall(MatZeroRows(a, 1, (PetscInt[]){7}, 0, NULL, NULL));
    PetscCall(VecSet(x, 1));
    PetscCall(KSPSolve(ksp, x, x));
    PetscCall(KSPGetConvergedReason(ksp, &ending.reason));
    EXPECT(ending.reason == KSP_DIVERGED_PC_FAILED);
    PetscCall(Grid(60, 0, 0, &a));
    PetscCall(Solve(ksp, x, &ending));
    EXPECT(ending.reason > 0 && ending.residual <= 1e-8);
    PetscCall(KSPDestroy(&ksp));
    PetscCall(MatDestroy(&a));
    PetscCall(VecDestroy(&x));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode TestRecovery(const char *options, Mat zero, Vec x) {
    Ending ending;
    KSP ksp;
    PetscFunctionBeginUser;
    PetscCall(Create(options, zero, zero, &ksp));
    PetscCall(VecSet(x, 1));
    PetscCall(KSPSolve(ksp, x, x));
    PetscCall(KSPGetConvergedReason(ksp, &ending.reason));
    EXPECT(ending.reason == KSP_DIVERGED_PC_FAILED);
    PetscCall(MatShift(zero, 2));
    PetscCall(Solve(ksp, x, &ending));
    EXPECT(ending.reason > 0 && ending.residual < 1e-7);
    PetscCall(MatZeroEntries(zero));
    PetscCall(KSPDestroy(&ksp));
    PetscFunctionReturn(PETSC_SUCCESS);
}

int main(int argc, char **argv) {
    Mat a, shell;
    Vec x;
    PetscCall(PetscInitialize(&argc, &argv, NULL, NULL));
    PetscCall(TestFormatsAndHints(MATAIJ));
    PetscCall(TestFormatsAndHints(MATBAIJ));
    PetscCall(TestFormatsAndHints(MATSBAIJ));
    PetscCall(Truss(MATAIJ, 1, &a, &x));
    PetscCall(MatShift(a, 0.01));
    PetscCall(TestConventions(a, x));
    PetscCall(TestChanges(a, x));
    PetscCall(TestOwnTest("-ksp_type biloba -pc_biloba_type amg"));
    PetscCall(TestOwnTest("-ksp_type biloba -ksp_biloba_type minres -pc_biloba_type ic"));
    PetscCall(TestTightTolerance());
    PetscCall(TestPreonly());
    PetscCall(MatCreateShell(PETSC_COMM_WORLD, 3, 3, PETSC_DETERMINE, PETSC_DETERMINE, NULL, &shell));
    PetscCall(ExpectError("-pc_type biloba", shell, "type shell has none"));
    PetscCall(ExpectError("-ksp_type biloba -pc_biloba_type amgg", a, "Did you mean `amg`"));
    PetscCall(ExpectError("-pc_type biloba -pc_biloba_config missing.toml", a, "missing.toml cannot be read"));
    PetscCall(MatZeroEntries(a));
    PetscCall(ExpectError("-pc_type biloba -pc_biloba_type jacobi -ksp_error_if_not_converged", a, "zero on the diagonal"));
    PetscCall(TestRecovery("-ksp_type biloba -pc_biloba_type jacobi", a, x));
    PetscCall(TestRecovery("-ksp_type preonly -pc_type biloba -pc_biloba_type jacobi", a, x));
    const char *const ways[] = {"-pc_type biloba", "-ksp_type biloba", "-ksp_type preonly -pc_type biloba"};
    for (size_t way = 0; way < sizeof ways / sizeof *ways; way++)
        for (PetscInt edge = 20; edge <= 60; edge += 40) {
            PetscCall(TestNewKind(ways[way], edge, 2, 0));
            PetscCall(TestNewKind(ways[way], edge, 0, -0.2));
        }
    PetscCall(MatDestroy(&shell));
    PetscCall(MatDestroy(&a));
    PetscCall(VecDestroy(&x));
    PetscCall(PetscFinalize());
    return 0;
}
