/* -ksp_type biloba: the whole solve. */
#include "plugin.h"

/* In the order of their numbers in biloba.h. */
static const char *const UPDATES[] = {"auto", "keep", "refresh", "rebuild"};

typedef struct {
    char method[NAME_LENGTH];
    PetscInt update;
    Copy a, source;
    biloba_solver *solver;
    /* Whether the preconditioner was kept for values that it has not seen. */
    PetscBool is_behind;
    PetscBool is_unfinished;
    /* Of the running solve. */
    PetscBool is_iterating;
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
        PetscCall(PCSetType(*pc, BILOBA));
        PetscObjectOptionsBegin((PetscObject)*pc);
        PetscCall((*pc)->ops->setfromoptions(*pc, PetscOptionsObject));
        PetscOptionsEnd();
    }
    ((Shared *)(*pc)->data)->is_driven = PETSC_TRUE;
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode Reset(KSP ksp) {
    Data *data = ksp->data;
    biloba_solver_destroy(&data->solver);
    biloba_matrix_destroy(&data->a.matrix);
    biloba_matrix_destroy(&data->source.matrix);
    return PETSC_SUCCESS;
}

/* Follows whatever has changed. PETSc does not call for that after each change, so every solve does. */
static PetscErrorCode SetUp(KSP ksp) {
    Data *data = ksp->data;
    Change change, source_change = UNCHANGED;
    char *options;
    PC pc;
    PetscFunctionBegin;
    PetscCall(TakePC(ksp, &pc));
    if (!((Shared *)pc->data)->context || (pc->pmat == pc->mat && data->source.matrix)) PetscCall(Reset(ksp));
    /* After an error on the way, a copy may be newer than the solver. */
    if (data->is_unfinished) PetscCall(Reset(ksp));
    data->is_unfinished = PETSC_TRUE;
    PetscCall(CopyUpdate(pc, pc->mat, &data->a, &change));
    if (pc->pmat != pc->mat) PetscCall(CopyUpdate(pc, pc->pmat, &data->source, &source_change));
    change = PetscMax(change, source_change);
    int how = pc->reusepreconditioner ? BILOBA_UPDATE_KEEP : (int)data->update, status = BILOBA_OK;
    PetscBool is_due = change == NEW_VALUES || (data->is_behind && how != BILOBA_UPDATE_KEEP);
    if (change == NEW_PATTERN || !data->solver || (is_due && how == BILOBA_UPDATE_REBUILD)) {
        biloba_solver_destroy(&data->solver);
        PetscCall(OptionsText(pc, data->method, &options));
        status = biloba_solver_create(data->a.matrix, data->source.matrix, options, &data->solver);
        PetscCall(PetscFree(options));
        data->is_behind = PETSC_FALSE;
    } else if (is_due) {
        status = biloba_solver_update(data->solver, data->a.matrix, data->source.matrix, how);
        data->is_behind = how == BILOBA_UPDATE_KEEP;
    }
    if (status != BILOBA_OK) biloba_solver_destroy(&data->solver);
    PetscCall(NoteSetUp(pc, status, ksp->errorifnotconverged));
    data->is_unfinished = PETSC_FALSE;
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* Tells the monitors, and the convergence test if it `asks` that. */
static PetscErrorCode Tell(KSP ksp, PetscInt iteration, PetscReal norm, PetscBool asks) {
    PetscFunctionBegin;
    ksp->its = iteration;
    ksp->rnorm = norm;
    PetscCall(KSPLogResidualHistory(ksp, norm));
    PetscCall(KSPMonitor(ksp, iteration, norm));
    if (asks) PetscCall(ksp->converged(ksp, iteration, norm, &ksp->reason, ksp->cnvP));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static int Monitor(void *context, int64_t iteration, double residual) {
    KSP ksp = context;
    Data *data = ksp->data;
    /* PETSc's own test would believe the estimate, where biloba goes by the true residual. */
    data->failure = Tell(ksp, (PetscInt)iteration, (PetscReal)residual * data->b_norm, ksp->converged != KSPConvergedDefault);
    return data->failure || ksp->reason;
}

static KSPConvergedReason Reason(KSP ksp, int reason) {
    switch (reason) {
    case BILOBA_REASON_CONVERGED: return ksp->rnorm <= ksp->abstol ? KSP_CONVERGED_ATOL : KSP_CONVERGED_RTOL;
    case BILOBA_REASON_LIMIT: return KSP_DIVERGED_ITS;
    case BILOBA_REASON_INDEFINITE: return KSP_DIVERGED_INDEFINITE_MAT;
    case BILOBA_REASON_NOT_FINITE: return KSP_DIVERGED_NANORINF;
    default: return KSP_DIVERGED_BREAKDOWN;
    }
}

/* Iteration 0, from which PETSc's own test also works out the norm to reach. */
static PetscErrorCode Begin(KSP ksp) {
    Data *data = ksp->data;
    PetscReal norm;
    Vec residual;
    PetscFunctionBegin;
    PetscCall(VecNorm(ksp->vec_rhs, NORM_2, &data->b_norm));
    norm = data->b_norm;
    if (!ksp->guess_zero) {
        PetscCall(VecDuplicate(ksp->vec_rhs, &residual));
        PetscCall(MatResidual(ksp->pc->mat, ksp->vec_rhs, ksp->vec_sol, residual));
        PetscCall(VecNorm(residual, NORM_2, &norm));
        PetscCall(VecDestroy(&residual));
    }
    ksp->reason = KSP_CONVERGED_ITERATING;
    ksp->ttol = ksp->rtol * data->b_norm;
    PetscCall(Tell(ksp, 0, norm, PETSC_TRUE));
    /* A poor guess is no divergence. */
    if (ksp->reason == KSP_DIVERGED_DTOL) ksp->reason = KSP_CONVERGED_ITERATING;
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode Solve(KSP ksp) {
    Data *data = ksp->data;
    PetscBool is_known, is_symmetric;
    biloba_report report;
    const PetscScalar *b;
    PetscScalar *x;
    PetscInt rows;
    PetscFunctionBegin;
    PetscCall(SetUp(ksp));
    if (!data->solver) {
        ksp->its = 0;
        ksp->reason = KSP_DIVERGED_PC_FAILED;
        PetscFunctionReturn(PETSC_SUCCESS);
    }
    PetscCall(MatIsSymmetricKnown(ksp->pc->mat, &is_known, &is_symmetric));
    PetscCheck(!ksp->transpose_solve || (is_known && is_symmetric), PetscObjectComm((PetscObject)ksp), PETSC_ERR_SUP,
               "biloba solves with a transpose only if the matrix is marked symmetric, or with -ksp_use_explicittranspose");
    PetscCall(Begin(ksp));
    if (ksp->reason) PetscFunctionReturn(PETSC_SUCCESS);

    double rtol = ksp->ttol > ksp->abstol && data->b_norm > 0 ? ksp->ttol / data->b_norm : 0;
    BilobaCall(ksp, biloba_solver_set_tolerances(data->solver, rtol, ksp->abstol, ksp->max_it));
    BilobaCall(ksp, biloba_solver_set_monitor(data->solver, Monitor, ksp));
    PetscCall(CommonRows(ksp->vec_rhs, ksp->vec_sol, &rows));
    PetscCall(VecGetArrayRead(ksp->vec_rhs, &b));
    PetscCall(VecGetArray(ksp->vec_sol, &x));
    data->is_iterating = PETSC_TRUE;
    data->failure = PETSC_SUCCESS;
    int status = biloba_solver_solve(data->solver, SCALAR, rows, b, x, &report);
    data->is_iterating = PETSC_FALSE;
    PetscCall(VecRestoreArray(ksp->vec_sol, &x));
    PetscCall(VecRestoreArrayRead(ksp->vec_rhs, &b));
    PetscCall(data->failure);
    if (status == BILOBA_NOT_CONVERGED) PetscCall(PetscInfo(ksp, "%s\n", biloba_error_message()));
    else BilobaCall(ksp, status);

    ksp->its = (PetscInt)report.iterations;
    ksp->rnorm = (PetscReal)report.residual * data->b_norm;
    if (!ksp->reason) ksp->reason = Reason(ksp, report.reason);
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode BuildSolution(KSP ksp, Vec room, Vec *solution) {
    PetscFunctionBegin;
    PetscCheck(!((Data *)ksp->data)->is_iterating, PetscObjectComm((PetscObject)ksp), PETSC_ERR_SUP,
               "biloba has no solution to show while it iterates. -ksp_monitor prints the unpreconditioned residual");
    if (room) PetscCall(VecCopy(ksp->vec_sol, room));
    if (solution) *solution = room ? room : ksp->vec_sol;
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SetFromOptions(KSP ksp, OptionItems PetscOptionsObject) {
    Data *data = ksp->data;
    PetscFunctionBegin;
    PetscOptionsHeadBegin(PetscOptionsObject, "biloba's solver");
    PetscCall(PetscOptionsString("-ksp_biloba_type", "Such as cg or gmres", NULL, data->method, data->method, sizeof data->method, NULL));
    PetscCall(PetscOptionsEList("-ksp_biloba_update", "What new values do to the preconditioner", NULL, UPDATES, 4, UPDATES[data->update], &data->update, NULL));
    PetscOptionsHeadEnd();
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode View(KSP ksp, PetscViewer viewer) { return ViewText(viewer, biloba_solver_view(((Data *)ksp->data)->solver)); }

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
    *data = (Data){.method = "auto", .update = BILOBA_UPDATE_REFRESH};
    ksp->data = data;
    ksp->ops->setup = SetUp;
    ksp->ops->solve = Solve;
    ksp->ops->buildsolution = BuildSolution;
    ksp->ops->buildresidual = KSPBuildResidualDefault;
    ksp->ops->setfromoptions = SetFromOptions;
    ksp->ops->view = View;
    ksp->ops->reset = Reset;
    ksp->ops->destroy = Destroy;
    PetscCall(KSPSetSupportedNorm(ksp, KSP_NORM_UNPRECONDITIONED, PC_RIGHT, 3));
    PetscCall(KSPSetSupportedNorm(ksp, KSP_NORM_UNPRECONDITIONED, PC_LEFT, 2));
    PetscCall(TakePC(ksp, &pc));
    PetscFunctionReturn(PETSC_SUCCESS);
}
