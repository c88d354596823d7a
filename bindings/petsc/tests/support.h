/* Systems and solves for the test programs. Run each with -dll_append, on any number of ranks. */
#include <petscksp.h>
#include <string.h>

#if PETSC_VERSION_LT(3, 19, 0)
#define PETSC_SUCCESS 0
#endif
#define EXPECT(...) PetscCheck(__VA_ARGS__, PETSC_COMM_SELF, PETSC_ERR_PLIB, "expected %s", #__VA_ARGS__)

enum { LENGTH = 96, WIDTH = 12, NODES = LENGTH * WIDTH };
static char view[1 << 14];

/* A strip of bars along the edges and the diagonals of a grid, with springs of this stiffness at one end. */
static inline PetscErrorCode Truss(MatType type, PetscReal springs, Mat *a, Vec *points) {
    PetscInt first, end;
    PetscFunctionBeginUser;
    PetscCall(MatCreate(PETSC_COMM_WORLD, a));
    PetscCall(MatSetSizes(*a, PETSC_DECIDE, PETSC_DECIDE, 2 * NODES, 2 * NODES));
    PetscCall(MatSetBlockSize(*a, 2));
    PetscCall(MatSetType(*a, type));
    PetscCall(MatSetUp(*a));
    if (!strcmp(type, MATSBAIJ)) PetscCall(MatSetOption(*a, MAT_IGNORE_LOWER_TRIANGULAR, PETSC_TRUE));
    PetscCall(MatCreateVecs(*a, points, NULL));
    PetscCall(MatGetOwnershipRange(*a, &first, &end));
    for (PetscInt node = first / 2; node < end / 2; node++) {
        PetscInt x = node / WIDTH, y = node % WIDTH;
        PetscScalar own[4] = {x ? 0 : springs, 0, 0, x ? 0 : springs};
        PetscCall(VecSetValuesBlocked(*points, 1, &node, (PetscScalar[]){x, y}, INSERT_VALUES));
        PetscCall(MatSetValuesBlocked(*a, 1, &node, 1, &node, own, ADD_VALUES));
        for (int step = 0; step < 9; step++) {
            PetscInt dx = step / 3 - 1, dy = step % 3 - 1, other = node + dx * WIDTH + dy;
            if (x + dx < 0 || x + dx == LENGTH || y + dy < 0 || y + dy == WIDTH) continue;
            PetscScalar bar[4] = {dx * dx, dx * dy, dx * dy, dy * dy}, pull[4] = {-bar[0], -bar[1], -bar[2], -bar[3]};
            PetscCall(MatSetValuesBlocked(*a, 1, &node, 1, &node, bar, ADD_VALUES));
            PetscCall(MatSetValuesBlocked(*a, 1, &node, 1, &other, pull, ADD_VALUES));
        }
    }
    PetscCall(MatAssemblyBegin(*a, MAT_FINAL_ASSEMBLY));
    PetscCall(MatAssemblyEnd(*a, MAT_FINAL_ASSEMBLY));
    PetscCall(VecAssemblyBegin(*points));
    PetscCall(VecAssemblyEnd(*points));
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* Sets the values of five-point diffusion with an upwind flow. It makes the matrix if there is none. */
static inline PetscErrorCode Grid(PetscInt edge, PetscReal wind, PetscReal shift, Mat *a) {
    PetscInt first, end;
    PetscFunctionBeginUser;
    if (!*a) PetscCall(MatCreateAIJ(PETSC_COMM_WORLD, PETSC_DECIDE, PETSC_DECIDE, edge * edge, edge * edge, 5, NULL, 4, NULL, a));
    PetscCall(MatGetOwnershipRange(*a, &first, &end));
    for (PetscInt row = first; row < end; row++) {
        /* PETSc skips negative columns. */
        PetscInt x = row % edge, columns[] = {row - edge, x ? row - 1 : -1, row, x + 1 < edge ? row + 1 : -1, row + edge < edge * edge ? row + edge : -1};
        PetscScalar values[] = {-1, -1 - wind, 4 + wind + shift, -1, -1};
        PetscCall(MatSetValues(*a, 1, &row, 5, columns, values, INSERT_VALUES));
    }
    PetscCall(MatAssemblyBegin(*a, MAT_FINAL_ASSEMBLY));
    PetscCall(MatAssemblyEnd(*a, MAT_FINAL_ASSEMBLY));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static inline PetscErrorCode Create(const char *options, Mat a, Mat source, KSP *ksp) {
    static int count;
    char prefix[16], text[256];
    PetscFunctionBeginUser;
    PetscCall(PetscSNPrintf(prefix, sizeof prefix, "case%d_", count++));
    PetscCall(PetscSNPrintf(text, sizeof text, "-prefix_push %s -ksp_rtol 1e-7 %s -prefix_pop", prefix, options));
    PetscCall(PetscOptionsInsertString(NULL, text));
    PetscCall(KSPCreate(PETSC_COMM_WORLD, ksp));
    PetscCall(KSPSetOptionsPrefix(*ksp, prefix));
    PetscCall(KSPSetOperators(*ksp, a, source));
    PetscCall(KSPSetFromOptions(*ksp));
    PetscFunctionReturn(PETSC_SUCCESS);
}

typedef struct {
    KSPConvergedReason reason;
    PetscInt iterations;
    PetscReal residual;
} Ending;

/* For a right-hand side in the range. The residual is PETSc's own. It leaves what KSPView shows in `view`. */
static inline PetscErrorCode Solve(KSP ksp, Vec x, Ending *ending) {
    PetscViewer viewer;
    PetscMPIInt rank;
    PetscReal norm;
    Vec b, r;
    Mat a;
    PetscFunctionBeginUser;
    PetscCall(KSPGetOperators(ksp, &a, NULL));
    PetscCall(MatCreateVecs(a, &r, &b));
    PetscCall(VecSetRandom(r, NULL));
    PetscCall(MatMult(a, r, b));
    PetscCall(VecNorm(b, NORM_2, &norm));
    PetscCall(KSPSolve(ksp, b, x));
    PetscCall(MatResidual(a, b, x, r));
    PetscCall(VecNorm(r, NORM_2, &ending->residual));
    ending->residual /= norm;
    PetscCall(KSPGetConvergedReason(ksp, &ending->reason));
    PetscCall(KSPGetIterationNumber(ksp, &ending->iterations));
    PetscCall(VecDestroy(&b));
    PetscCall(VecDestroy(&r));

    PetscCallMPI(MPI_Comm_rank(PETSC_COMM_WORLD, &rank));
    FILE *file = fmemopen(view, sizeof view, "w");
    PetscCall(PetscViewerASCIIOpenWithFILE(PETSC_COMM_WORLD, file, &viewer));
    PetscCall(KSPView(ksp, viewer));
    PetscCall(PetscViewerDestroy(&viewer));
    fclose(file);
    PetscCallMPI(MPI_Bcast(view, sizeof view, MPI_CHAR, 0, PETSC_COMM_WORLD));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static inline PetscErrorCode SolveOnce(const char *options, Mat a, Mat source, Ending *ending) {
    KSP ksp;
    Vec x;
    PetscFunctionBeginUser;
    PetscCall(MatCreateVecs(a, &x, NULL));
    PetscCall(Create(options, a, source, &ksp));
    PetscCall(Solve(ksp, x, ending));
    PetscCall(KSPDestroy(&ksp));
    PetscCall(VecDestroy(&x));
    PetscFunctionReturn(PETSC_SUCCESS);
}

#define SOLVED(ending) ((ending).reason == KSP_CONVERGED_RTOL && (ending).residual <= 1.001e-7)

static inline PetscErrorCode Keep(MPI_Comm comm, int line, const char *function, const char *file, PetscErrorCode code,
                           PetscErrorType type, const char *message, void *kept) {
    (void)comm, (void)line, (void)function, (void)file;
    if (type == PETSC_ERROR_INITIAL) snprintf(kept, 512, "%s", message);
    return code;
}

static inline PetscErrorCode ExpectError(const char *options, Mat a, const char *words) {
    char message[512] = "";
    KSP ksp;
    PetscFunctionBeginUser;
    PetscCall(Create(options, a, a, &ksp));
    PetscCall(PetscPushErrorHandler(Keep, message));
    PetscErrorCode code = KSPSetUp(ksp);
    PetscCall(PetscPopErrorHandler());
    PetscCheck(code && strstr(message, words), PETSC_COMM_SELF, PETSC_ERR_PLIB, "'%s' is not about '%s'", message, words);
    PetscCall(KSPDestroy(&ksp));
    PetscFunctionReturn(PETSC_SUCCESS);
}
