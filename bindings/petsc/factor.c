/* -pc_factor_mat_solver_type biloba: complete factors, as a package of PETSc's. */
#include "plugin.h"

/* Factors in f32 are refined to about the residual that those in f64 leave. Inertia needs the latter. */
static const char *const REFINED = "rtol = 1e-13\naccept_floor = true";
static const char *const WIDE = "rtol = 1e-13\naccept_floor = true\nprecond.precision = 'f64'";

/* A backward error that shows a sound solve. An eigensolver wants that even of a matrix that is nearly singular. */
static const double STABLE = 1e3 * PETSC_MACHINE_EPSILON;

/* The factors are those of a PC of biloba's, which follows the matrix. */
static Solver *SolverOf(Mat factors) { return &((Shared *)((PC)factors->data)->data)->solver; }

static PetscErrorCode Factor(Mat factors, Mat a, const MatFactorInfo *info) {
    PC pc = factors->data;
    Solver *solver = SolverOf(factors);
    PetscBool is_known, is_definite;
    PetscFunctionBegin;
    (void)info;
    PetscCall(MatIsSPDKnown(a, &is_known, &is_definite));
    is_definite = is_known && is_definite;
    const char *type = factors->factortype == MAT_FACTOR_LU ? "lu" : is_definite ? "cholesky" : "ldlt";
    char *own = ((Shared *)pc->data)->type;
    if (strcmp(own, type)) PetscCall(SolverReset(solver));
    PetscCall(PetscStrncpy(own, type, NAME_LENGTH));
    solver->settings = strcmp(type, "ldlt") ? REFINED : WIDE;
    PetscCall(PCSetOperators(pc, a, a));
    PetscCall(SolverUpdate(pc, a, a->erroriffailure, solver));
    factors->factorerrortype = solver->handle ? MAT_FACTOR_NOERROR : MAT_FACTOR_NUMERIC_ZEROPIVOT;
    factors->assembled = PETSC_TRUE;
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AnalyseLU(Mat factors, Mat a, IS rows, IS columns, const MatFactorInfo *info) {
    (void)a, (void)rows, (void)columns, (void)info;
    return SolverReset(SolverOf(factors));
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
    PetscCall(VecSet(x, 0));
    if (SolverOf(factors)->handle) PetscCall(SolverSolve(SolverOf(factors), is_transposed, b, x, &status, &report));
    if (HasFailed(factors, status, &report)) PetscCall(VecSet(x, (PetscReal)INFINITY));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SolveColumnsAs(Mat factors, PetscBool is_transposed, Mat b, Mat x) {
    biloba_report report = {.backward_error = 1};
    int status = BILOBA_NUMERICAL;
    PetscFunctionBegin;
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

static PetscErrorCode View(Mat factors, PetscViewer viewer) { return ViewText(viewer, biloba_solver_view(SolverOf(factors)->handle)); }

static PetscErrorCode GetPackage(Mat factors, MatSolverType *type) {
    (void)factors;
    *type = BILOBA;
    return PETSC_SUCCESS;
}

static PetscErrorCode Destroy(Mat factors) {
    PetscFunctionBegin;
    PetscCall(PCDestroy((PC *)&factors->data));
    PetscCall(PetscObjectComposeFunction((PetscObject)factors, "MatFactorGetSolverType_C", NULL));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode Create(Mat a, MatFactorType type, Mat *made) {
    MPI_Comm comm = PetscObjectComm((PetscObject)a);
    Mat factors;
    PC pc;
    PetscFunctionBegin;
    PetscCall(PCCreate(comm, &pc));
    PetscCall(PCSetType(pc, BILOBA));
    Shared *shared = pc->data;
    shared->solver.update = BILOBA_UPDATE_REFRESH;
    PetscCall(PetscOptionsGetInt(((PetscObject)a)->options, NULL, "-mat_biloba_threads", &shared->threads, NULL));
    PetscCall(MatCreate(comm, &factors));
    PetscCall(MatSetSizes(factors, a->rmap->n, a->cmap->n, a->rmap->N, a->cmap->N));
    PetscCall(PetscStrallocpy(BILOBA, &((PetscObject)factors)->type_name));
    PetscCall(MatSetUp(factors));
    PetscCall(PetscFree(factors->solvertype));
    PetscCall(PetscStrallocpy(BILOBA, &factors->solvertype));
    PetscCall(PetscObjectComposeFunction((PetscObject)factors, "MatFactorGetSolverType_C", GetPackage));
    factors->data = pc;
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
