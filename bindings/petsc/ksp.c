/* -ksp_type biloba: the whole solve. */
#include "plugin.h"

/* In the order of their numbers in biloba.h. */
static const char *const UPDATES[] = {"auto", "keep", "refresh", "rebuild"};

/* A true residual within this factor of the estimate is not worth asking a test twice about one iteration. */
static const PetscReal ESTIMATE_SLACK = 1.001;

typedef struct {
    Solver solver;
    /* Of the running solve. The first is there while biloba tells of an iteration. */
    biloba_iterate *iterate;
    Vec current;
    PetscInt earlier_iterations;
    PetscReal b_norm;
    PetscErrorCode failure;
} Data;

/* Gives the KSP a PC of biloba's, so that PETSc builds no other. */
static PetscErrorCode TakePC(KSP ksp, PC *pc) {
    PetscBool is_ours;
    PetscFunctionBegin;
    PetscCall(KSPGetPC(ksp, pc));
    PetscCall(PetscObjectTypeCompare((PetscObject)*pc, BILOBA, &is_ours));
    if (!is_ours) {
        PetscCall(BecomeBiloba(*pc));
        PetscObjectOptionsBegin((PetscObject)*pc);
        PetscCall((*pc)->ops->setfromoptions(*pc, PetscOptionsObject));
        PetscOptionsEnd();
    }
    ((Shared *)(*pc)->data)->is_driven = PETSC_TRUE;
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode Reset(KSP ksp) {
    Data *data = ksp->data;
    PetscFunctionBegin;
    PetscCall(VecDestroy(&data->current));
    PetscFunctionReturn(SolverReset(&data->solver));
}

/* PETSc does not call for this after each change, so every solve does. */
static PetscErrorCode SetUp(KSP ksp) {
    PC pc;
    PetscFunctionBegin;
    PetscCall(TakePC(ksp, &pc));
    PetscCall(SolverUpdate(pc, pc->mat, ksp->errorifnotconverged, &((Data *)ksp->data)->solver));
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* PETSc's default test would believe the estimate, and knows nothing but the residual. So biloba judges in its place. */
static PetscBool HasOwnTest(KSP ksp) { return ksp->converged != KSPConvergedDefault || ksp->normtype == KSP_NORM_NONE; }

static PetscBool OnlyCounts(KSP ksp) { return ksp->converged == KSPConvergedSkip || (ksp->converged == KSPConvergedDefault && ksp->normtype == KSP_NORM_NONE); }

static PetscErrorCode Ask(KSP ksp) { return (OnlyCounts(ksp) ? KSPConvergedSkip : ksp->converged)(ksp, ksp->its, ksp->rnorm, &ksp->reason, ksp->cnvP); }

static PetscInt LeastIterations(KSP ksp) {
#if PETSC_VERSION_GE(3, 20, 0)
    return PetscMin(ksp->min_it, ksp->max_it);
#else
    (void)ksp;
    return 0;
#endif
}

/* Tells the monitors, and the convergence test if it `asks` that. */
static PetscErrorCode Tell(KSP ksp, PetscInt iteration, PetscReal norm, PetscBool asks) {
    PetscFunctionBegin;
    ksp->its = iteration;
    ksp->rnorm = norm;
    PetscCall(KSPLogResidualHistory(ksp, norm));
    PetscCall(KSPMonitor(ksp, iteration, norm));
    if (asks) PetscCall(Ask(ksp));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static int Monitor(void *context, int64_t iteration, double residual, biloba_iterate *iterate) {
    KSP ksp = context;
    Data *data = ksp->data;
    data->iterate = iterate;
    data->failure = Tell(ksp, data->earlier_iterations + (PetscInt)iteration, (PetscReal)residual * data->b_norm, HasOwnTest(ksp));
    data->iterate = NULL;
    return data->failure || ksp->reason;
}

static KSPConvergedReason Reason(KSP ksp, int reason) {
    switch (reason) {
    case BILOBA_REASON_CONVERGED: return ksp->rnorm <= ksp->abstol ? KSP_CONVERGED_ATOL : KSP_CONVERGED_RTOL;
    case BILOBA_REASON_ROUNDING_FLOOR: return KSP_CONVERGED_RTOL;
    case BILOBA_REASON_LIMIT: return KSP_DIVERGED_ITS;
    case BILOBA_REASON_INDEFINITE: return KSP_DIVERGED_INDEFINITE_MAT;
    case BILOBA_REASON_NOT_FINITE: return KSP_DIVERGED_NANORINF;
    default: return KSP_DIVERGED_BREAKDOWN;
    }
}

/* Iteration 0, from which PETSc's default test also works out the norm to reach. */
static PetscErrorCode Begin(KSP ksp) {
    Data *data = ksp->data;
    PetscReal norm;
    Vec residual;
    PetscFunctionBegin;
    PetscCall(VecNorm(ksp->vec_rhs, NORM_2, &data->b_norm));
    norm = data->b_norm;
    if (!ksp->guess_zero) {
        PetscCall(VecDuplicate(ksp->vec_rhs, &residual));
        PetscCall(KSP_MatMult(ksp, ksp->pc->mat, ksp->vec_sol, residual));
        PetscCall(VecAYPX(residual, -1, ksp->vec_rhs));
        PetscCall(VecNorm(residual, NORM_2, &norm));
        PetscCall(VecDestroy(&residual));
    }
    ksp->reason = KSP_CONVERGED_ITERATING;
    PetscCall(Tell(ksp, 0, norm, PETSC_TRUE));
    /* A poor guess is no divergence, and biloba judges a good one. */
    PetscBool is_small = ksp->reason == KSP_CONVERGED_RTOL || ksp->reason == KSP_CONVERGED_ATOL;
    if (!HasOwnTest(ksp) && (ksp->reason == KSP_DIVERGED_DTOL || (is_small && norm > 0))) ksp->reason = KSP_CONVERGED_ITERATING;
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* Goes on from the current solution. It leaves the true residual in `report`, and the last estimate in the KSP. */
static PetscErrorCode Iterate(KSP ksp, double rtol, double atol, PetscInt last, biloba_report *report) {
    Data *data = ksp->data;
    int status;
    PetscFunctionBegin;
    data->earlier_iterations = ksp->its;
    BilobaCall(ksp, biloba_solver_set_tolerances(data->solver.handle, rtol, atol, last - ksp->its));
    /* A watcher costs a reduction in each iteration. */
    PetscBool is_watched = ksp->numbermonitors > 0 || ksp->res_hist || HasOwnTest(ksp);
    BilobaCall(ksp, biloba_solver_set_watcher(data->solver.handle, is_watched ? Monitor : NULL, ksp));
    data->failure = PETSC_SUCCESS;
    PetscErrorCode code = SolverSolve(&data->solver, ksp->transpose_solve, ksp->vec_rhs, ksp->vec_sol, &status, report);
    PetscCall(data->failure);
    PetscCall(code);
    if (status == BILOBA_NOT_CONVERGED) PetscCall(PetscInfo(ksp, "%s\n", biloba_error_message()));
    ksp->its = data->earlier_iterations + (PetscInt)report->iterations;
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* Where nothing is left to gain, the iterations up to the `last` leave the solution as it is. */
static PetscErrorCode Idle(KSP ksp, PetscInt last) {
    PetscFunctionBegin;
    while (ksp->its < last) PetscCall(Tell(ksp, ksp->its + 1, ksp->rnorm, PETSC_FALSE));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode MeetTolerances(KSP ksp) {
    const Data *data = ksp->data;
    biloba_report report;
    PetscFunctionBegin;
    if (LeastIterations(ksp) > 0) {
        PetscCall(Iterate(ksp, 0, 0, LeastIterations(ksp), &report));
        ksp->rnorm = (PetscReal)report.residual * data->b_norm;
        PetscCall(Idle(ksp, LeastIterations(ksp)));
    }
    PetscCall(Iterate(ksp, ksp->ttol > ksp->abstol && data->b_norm > 0 ? ksp->ttol / data->b_norm : 0, ksp->abstol, ksp->max_it, &report));
    ksp->rnorm = (PetscReal)report.residual * data->b_norm;
    /* Only PETSc's test knows of -ksp_converged_maxits. */
    if (report.reason == BILOBA_REASON_LIMIT) PetscCall(Ask(ksp));
    if (ksp->reason != KSP_CONVERGED_ITS) ksp->reason = Reason(ksp, report.reason);
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* biloba gets no tolerance, so the test ends the solve. Its approval of an estimate must hold for the true residual too. */
static PetscErrorCode MeetOwnTest(KSP ksp) {
    const Data *data = ksp->data;
    PetscReal before = PETSC_MAX_REAL;
    biloba_report report;
    PetscFunctionBegin;
    while (!ksp->reason) {
        PetscCall(Iterate(ksp, 0, 0, ksp->max_it, &report));
        PetscReal estimate = ksp->rnorm, norm = ksp->rnorm = (PetscReal)report.residual * data->b_norm;
        if (!ksp->reason || (ksp->reason > 0 && norm > ESTIMATE_SLACK * estimate))
            PetscCall(Ask(ksp));
        if (ksp->reason) break;
        if (OnlyCounts(ksp) && report.reason != BILOBA_REASON_NOT_FINITE) {
            PetscCall(Idle(ksp, ksp->max_it));
            ksp->reason = KSP_CONVERGED_ITS;
        } else if (ksp->its >= ksp->max_it) ksp->reason = KSP_DIVERGED_ITS;
        else if (report.reason == BILOBA_REASON_ROUNDING_FLOOR) ksp->reason = KSP_DIVERGED_BREAKDOWN;
        else if (report.reason != BILOBA_REASON_STOPPED || norm >= before) ksp->reason = Reason(ksp, report.reason);
        before = norm;
    }
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode Solve(KSP ksp) {
    Data *data = ksp->data;
    PetscFunctionBegin;
    PetscCall(SetUp(ksp));
    if (!data->solver.handle) {
        ksp->its = 0;
        ksp->reason = KSP_DIVERGED_PC_FAILED;
        PetscFunctionReturn(PETSC_SUCCESS);
    }
    PetscCall(Begin(ksp));
    if (ksp->reason) PetscFunctionReturn(PETSC_SUCCESS);
    PetscCall(HasOwnTest(ksp) ? MeetOwnTest(ksp) : MeetTolerances(ksp));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SolveEachColumn(KSP ksp, Mat b, Mat x) {
    KSPConvergedReason worst = KSP_CONVERGED_RTOL;
    PetscInt columns;
    Vec given, found;
    PetscFunctionBegin;
    PetscCall(MatGetSize(b, NULL, &columns));
    for (PetscInt j = 0; j < columns; j++) {
        PetscCall(MatDenseGetColumnVecRead(b, j, &given));
        PetscCall(MatDenseGetColumnVec(x, j, &found));
        PetscCall((ksp->transpose_solve ? KSPSolveTranspose : KSPSolve)(ksp, given, found));
        PetscCall(MatDenseRestoreColumnVec(x, j, &found));
        PetscCall(MatDenseRestoreColumnVecRead(b, j, &given));
        if (worst > 0) worst = ksp->reason;
    }
    ksp->reason = worst;
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* All at once, unless a monitor or a test wants each column's norms. */
static PetscErrorCode SolveColumns(KSP ksp, Mat b, Mat x) {
    Solver *solver = &((Data *)ksp->data)->solver;
    biloba_report report;
    int status;
    PetscFunctionBegin;
    PetscCall(SetUp(ksp));
    if (!solver->handle || ksp->numbermonitors > 0 || HasOwnTest(ksp)) PetscFunctionReturn(SolveEachColumn(ksp, b, x));
    BilobaCall(ksp, biloba_solver_set_tolerances(solver->handle, ksp->rtol, ksp->abstol, ksp->max_it));
    BilobaCall(ksp, biloba_solver_set_watcher(solver->handle, NULL, NULL));
    if (ksp->guess_zero) PetscCall(MatZeroEntries(x));
    PetscCall(SolverSolveColumns(solver, ksp->transpose_solve, b, x, &status, &report));
    ksp->its = (PetscInt)report.iterations;
    ksp->reason = status == BILOBA_OK ? KSP_CONVERGED_RTOL : Reason(ksp, report.reason);
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode BuildSolution(KSP ksp, Vec room, Vec *solution) {
    Data *data = ksp->data;
    PetscScalar *values;
    PetscInt rows;
    PetscFunctionBegin;
    if (data->iterate) {
        if (!room && !data->current) PetscCall(VecDuplicate(ksp->vec_sol, &data->current));
        room = room ? room : data->current;
        PetscCall(VecGetLocalSize(room, &rows));
        PetscCall(VecGetArrayWrite(room, &values));
        int status = biloba_iterate_get(data->iterate, SCALAR, rows, 1, values);
        PetscCall(VecRestoreArrayWrite(room, &values));
        BilobaCall(ksp, status);
    } else if (room) PetscCall(VecCopy(ksp->vec_sol, room));
    if (solution) *solution = room ? room : ksp->vec_sol;
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SingularValues(KSP ksp, PetscReal *largest, PetscReal *least) {
    (void)largest, (void)least;
    SETERRQ(PetscObjectComm((PetscObject)ksp), PETSC_ERR_SUP, "biloba has no estimates of singular values: use -ksp_type gmres -pc_type biloba");
}

static PetscErrorCode SetFromOptions(KSP ksp, OptionItems PetscOptionsObject) {
    Solver *solver = &((Data *)ksp->data)->solver;
    PetscFunctionBegin;
    PetscOptionsHeadBegin(PetscOptionsObject, "biloba's solver");
    PetscCall(PetscOptionsString("-ksp_biloba_type", "Such as cg or gmres", NULL, solver->method, solver->method, sizeof solver->method, NULL));
    PetscCall(PetscOptionsEList("-ksp_biloba_update", "What new values do to the preconditioner", NULL, UPDATES, 4, UPDATES[solver->update], &solver->update, NULL));
    PetscOptionsHeadEnd();
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode View(KSP ksp, PetscViewer viewer) { return ViewText(viewer, biloba_solver_view(((Data *)ksp->data)->solver.handle)); }

static PetscErrorCode Destroy(KSP ksp) {
    PetscBool is_ours;
    PetscFunctionBegin;
    PetscCall(Reset(ksp));
    PetscCall(PetscObjectTypeCompare((PetscObject)ksp->pc, BILOBA, &is_ours));
    if (is_ours) ((Shared *)ksp->pc->data)->is_driven = PETSC_FALSE;
    PetscCall(PetscFree(ksp->data));
    PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode KSPCreate_Biloba(KSP ksp) {
    Data *data;
    PC pc;
    PetscFunctionBegin;
    PetscCall(PetscNew(&data));
    *data = (Data){.solver = NEW_SOLVER};
    data->solver.settings = "accept_floor = true";
    ksp->data = data;
    ksp->ops->setup = SetUp;
    ksp->ops->solve = Solve;
    ksp->ops->matsolve = SolveColumns;
    ksp->ops->computeextremesingularvalues = SingularValues;
    ksp->ops->buildsolution = BuildSolution;
    ksp->ops->buildresidual = KSPBuildResidualDefault;
    ksp->ops->setfromoptions = SetFromOptions;
    ksp->ops->view = View;
    ksp->ops->reset = Reset;
    ksp->ops->destroy = Destroy;
    /* biloba chooses the side, so every norm but none stands for the unpreconditioned one. */
    for (int norm = KSP_NORM_NONE; norm <= KSP_NORM_NATURAL; norm++)
        for (int side = PC_LEFT; side <= PC_SYMMETRIC; side++) PetscCall(KSPSetSupportedNorm(ksp, (KSPNormType)norm, (PCSide)side, 1));
    PetscCall(KSPSetSupportedNorm(ksp, KSP_NORM_UNPRECONDITIONED, PC_RIGHT, 3));
    PetscCall(KSPSetSupportedNorm(ksp, KSP_NORM_UNPRECONDITIONED, PC_LEFT, 2));
    PetscCall(TakePC(ksp, &pc));
    PetscFunctionReturn(PETSC_SUCCESS);
}
