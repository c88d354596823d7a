/* -pc_factor_mat_solver_type biloba: complete factors, as a package of PETSc's. */
#include "plugin.h"

/* A backward error that shows a sound solve. An eigensolver wants that even of a matrix that is nearly singular. */
static const double STABLE = 1e3 * PETSC_MACHINE_EPSILON;

typedef struct {
    /* A PC of biloba's, which follows the matrix. */
    PC pc;
    char settings[256];
    /* The most that biloba's own factors may take, or 0 for its default. */
    PetscInt megabytes;
    /* The factors of PETSc's MUMPS, if they take more. */
    Mat spread;
} Package;

static Solver *SolverOf(Mat factors) { return &((Shared *)((Package *)factors->data)->pc->data)->solver; }

static Mat SpreadOf(Mat factors) { return ((Package *)factors->data)->spread; }

/* On one node MUMPS has no more memory than biloba, unless the user has set a limit. */
static PetscErrorCode CanSpread(Mat a, MatFactorType type, PetscBool is_asked, PetscBool *can) {
    MPI_Comm comm = PetscObjectComm((PetscObject)a), node;
    PetscMPIInt ranks, on_node;
    PetscFunctionBegin;
    PetscCall(MatGetFactorAvailable(a, MATSOLVERMUMPS, type, can));
    if (!*can || is_asked) PetscFunctionReturn(PETSC_SUCCESS);
    PetscCallMPI(MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node));
    PetscCallMPI(MPI_Comm_size(comm, &ranks));
    PetscCallMPI(MPI_Comm_size(node, &on_node));
    PetscCallMPI(MPI_Comm_free(&node));
    *can = on_node < ranks;
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode Spread(Mat factors, Mat a, const MatFactorInfo *info) {
    Package *package = factors->data;
    PetscBool is_lu = factors->factortype == MAT_FACTOR_LU;
    PetscFunctionBegin;
    if (!package->spread) {
        PetscCall(SolverReset(SolverOf(factors)));
        PetscCall(MatGetFactor(a, MATSOLVERMUMPS, factors->factortype, &package->spread));
        PetscCall(MatSetOptionsPrefix(package->spread, ((PetscObject)factors)->prefix));
        PetscCall(is_lu ? MatLUFactorSymbolic(package->spread, a, NULL, NULL, info) : MatCholeskyFactorSymbolic(package->spread, a, NULL, info));
    }
    PetscCall((is_lu ? MatLUFactorNumeric : MatCholeskyFactorNumeric)(package->spread, a, info));
    PetscCall(MatFactorGetError(package->spread, &factors->factorerrortype));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode Gather(Mat factors, Mat a) {
    Package *package = factors->data;
    Solver *solver = SolverOf(factors);
    PetscBool is_known, is_definite;
    char limit[NAME_LENGTH] = "";
    PetscFunctionBegin;
    PetscCall(MatIsSPDKnown(a, &is_known, &is_definite));
    is_definite = is_known && is_definite;
    const char *type = factors->factortype == MAT_FACTOR_LU ? "lu" : is_definite ? "cholesky" : "ldlt";
    char *own = ((Shared *)package->pc->data)->type;
    if (strcmp(own, type)) PetscCall(SolverReset(solver));
    PetscCall(PetscStrncpy(own, type, NAME_LENGTH));
    if (package->megabytes) PetscCall(PetscSNPrintf(limit, sizeof limit, "precond.memory_limit_mb = %" PetscInt_FMT "\n", package->megabytes));
    /* Factors in f32 are refined to about the residual that those in f64 leave. Inertia needs the latter. */
    PetscCall(PetscSNPrintf(package->settings, sizeof package->settings, "rtol = 1e-13\naccept_floor = true\n%s%s", limit,
                            strcmp(type, "ldlt") ? "" : "precond.precision = 'f64'"));
    PetscCall(PCSetOperators(package->pc, a, a));
    PetscCall(SolverUpdate(package->pc, a, a->erroriffailure, solver));
    factors->factorerrortype = solver->handle ? MAT_FACTOR_NOERROR : MAT_FACTOR_NUMERIC_ZEROPIVOT;
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode Factor(Mat factors, Mat a, const MatFactorInfo *info) {
    PetscFunctionBegin;
    if (!SpreadOf(factors)) PetscCall(Gather(factors, a));
    if (SolverOf(factors)->has_overflowed) PetscCall(Spread(factors, a, info));
    factors->assembled = PETSC_TRUE;
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AnalyseLU(Mat factors, Mat a, IS rows, IS columns, const MatFactorInfo *info) {
    (void)a, (void)rows, (void)columns, (void)info;
    PetscFunctionBegin;
    PetscCall(MatDestroy(&((Package *)factors->data)->spread));
    PetscFunctionReturn(SolverReset(SolverOf(factors)));
}

static PetscErrorCode AnalyseCholesky(Mat factors, Mat a, IS order, const MatFactorInfo *info) { return AnalyseLU(factors, a, order, order, info); }

/* Infinite values tell PETSc's solvers of a failure. */
static PetscBool HasFailed(Mat factors, int status, const biloba_report *report) {
    if (status == BILOBA_OK || report->backward_error <= STABLE) return PETSC_FALSE;
    factors->factorerrortype = MAT_FACTOR_NUMERIC_ZEROPIVOT;
    return PETSC_TRUE;
}

static PetscErrorCode SolveAs(Mat factors, PetscBool is_transposed, Vec b, Vec x) {
    biloba_report report = {.backward_error = 1};
    int status = BILOBA_NUMERICAL;
    PetscFunctionBegin;
    if (SpreadOf(factors)) PetscFunctionReturn((is_transposed ? MatSolveTranspose : MatSolve)(SpreadOf(factors), b, x));
    PetscCall(VecSet(x, 0));
    if (SolverOf(factors)->handle) PetscCall(SolverSolve(SolverOf(factors), is_transposed, b, x, &status, &report));
    if (HasFailed(factors, status, &report)) PetscCall(VecSet(x, (PetscReal)INFINITY));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SolveColumnsAs(Mat factors, PetscBool is_transposed, Mat b, Mat x) {
    biloba_report report = {.backward_error = 1};
    int status = BILOBA_NUMERICAL;
    PetscFunctionBegin;
    if (SpreadOf(factors)) PetscFunctionReturn((is_transposed ? MatMatSolveTranspose : MatMatSolve)(SpreadOf(factors), b, x));
    PetscCall(MatZeroEntries(x));
    if (SolverOf(factors)->handle) PetscCall(SolverSolveColumns(SolverOf(factors), is_transposed, b, x, &status, &report));
    if (HasFailed(factors, status, &report)) PetscCall(MatScale(x, (PetscReal)INFINITY));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode Solve(Mat factors, Vec b, Vec x) { return SolveAs(factors, PETSC_FALSE, b, x); }

static PetscErrorCode SolveTranspose(Mat factors, Vec b, Vec x) { return SolveAs(factors, PETSC_TRUE, b, x); }

static PetscErrorCode SolveColumns(Mat factors, Mat b, Mat x) { return SolveColumnsAs(factors, PETSC_FALSE, b, x); }

static PetscErrorCode SolveColumnsTranspose(Mat factors, Mat b, Mat x) { return SolveColumnsAs(factors, PETSC_TRUE, b, x); }

static PetscErrorCode GetInertia(Mat factors, PetscInt *negative, PetscInt *zero, PetscInt *positive) {
    int64_t counts[3];
    PetscFunctionBegin;
    if (SpreadOf(factors)) PetscFunctionReturn(MatGetInertia(SpreadOf(factors), negative, zero, positive));
    BilobaCall(factors, biloba_solver_inertia(SolverOf(factors)->handle, &counts));
    if (positive) *positive = (PetscInt)counts[0];
    if (negative) *negative = (PetscInt)counts[1];
    if (zero) *zero = (PetscInt)counts[2];
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* The view has the counts. */
static PetscErrorCode GetInfo(Mat factors, MatInfoType type, MatInfo *info) {
    (void)factors, (void)type;
    *info = (MatInfo){.block_size = 1};
    return PETSC_SUCCESS;
}

static PetscErrorCode View(Mat factors, PetscViewer viewer) {
    return ViewText(viewer, SpreadOf(factors) ? "by PETSc's MUMPS, since the factors are too large to gather" : biloba_solver_view(SolverOf(factors)->handle));
}

static PetscErrorCode GetPackage(Mat factors, MatSolverType *type) {
    (void)factors;
    *type = BILOBA;
    return PETSC_SUCCESS;
}

static PetscErrorCode Destroy(Mat factors) {
    Package *package = factors->data;
    PetscFunctionBegin;
    PetscCall(MatDestroy(&package->spread));
    PetscCall(PCDestroy(&package->pc));
    PetscCall(PetscFree(factors->data));
    PetscCall(PetscObjectComposeFunction((PetscObject)factors, "MatFactorGetSolverType_C", NULL));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode Create(Mat a, MatFactorType type, Mat *made) {
    MPI_Comm comm = PetscObjectComm((PetscObject)a);
    Mat factors;
    Package *package;
    PetscFunctionBegin;
    PetscCall(PetscNew(&package));
    PetscCall(PCCreate(comm, &package->pc));
    PetscCall(PCSetType(package->pc, BILOBA));
    Shared *shared = package->pc->data;
    shared->solver.settings = package->settings;
    shared->solver.update = BILOBA_UPDATE_REFRESH;
    PetscCall(PetscOptionsGetInt(((PetscObject)a)->options, NULL, "-mat_biloba_threads", &shared->threads, NULL));
    PetscCall(PetscOptionsGetInt(((PetscObject)a)->options, NULL, "-mat_biloba_gathered_mb", &package->megabytes, NULL));
    PetscCall(CanSpread(a, type, package->megabytes != 0, &shared->solver.may_overflow));
    PetscCall(MatCreate(comm, &factors));
    PetscCall(MatSetSizes(factors, a->rmap->n, a->cmap->n, a->rmap->N, a->cmap->N));
    PetscCall(PetscStrallocpy(BILOBA, &((PetscObject)factors)->type_name));
    PetscCall(MatSetUp(factors));
    PetscCall(PetscFree(factors->solvertype));
    PetscCall(PetscStrallocpy(BILOBA, &factors->solvertype));
    PetscCall(PetscObjectComposeFunction((PetscObject)factors, "MatFactorGetSolverType_C", GetPackage));
    factors->data = package;
    factors->factortype = type;
    factors->ops->lufactorsymbolic = AnalyseLU;
    factors->ops->choleskyfactorsymbolic = AnalyseCholesky;
    factors->ops->lufactornumeric = factors->ops->choleskyfactornumeric = Factor;
    factors->ops->solve = Solve;
    factors->ops->solvetranspose = SolveTranspose;
    factors->ops->matsolve = SolveColumns;
    factors->ops->matsolvetranspose = SolveColumnsTranspose;
    factors->ops->getinertia = type == MAT_FACTOR_CHOLESKY ? GetInertia : NULL;
    factors->ops->getinfo = GetInfo;
    factors->ops->view = View;
    factors->ops->destroy = Destroy;
    *made = factors;
    PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode RegisterFactors(void) {
    static const char *const TYPES[] = {MATSEQAIJ, MATMPIAIJ, MATSEQBAIJ, MATMPIBAIJ, MATSEQSBAIJ, MATMPISBAIJ, MATSEQSELL, MATMPISELL, MATNEST, MATIS};
    PetscFunctionBegin;
    for (size_t at = 0; at < sizeof TYPES / sizeof *TYPES; at++) {
        PetscCall(MatSolverTypeRegister(BILOBA, TYPES[at], MAT_FACTOR_LU, Create));
        PetscCall(MatSolverTypeRegister(BILOBA, TYPES[at], MAT_FACTOR_CHOLESKY, Create));
    }
    PetscFunctionReturn(PETSC_SUCCESS);
}
