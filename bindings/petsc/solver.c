/* A solver that follows the matrices of a PC. */
#include "plugin.h"

PetscErrorCode SolverReset(Solver *solver) {
    PetscFunctionBegin;
    biloba_solver_destroy(&solver->handle);
    PetscCall(CopyReset(&solver->a));
    PetscCall(CopyReset(&solver->source));
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* A shell's own error says more than biloba's report of it. */
static PetscErrorCode TakeFailure(Solver *solver) {
    PetscErrorCode failure = solver->a.failure;
    solver->a.failure = PETSC_SUCCESS;
    return failure;
}

/* Follows whatever has changed in `a`, or in the PC's Pmat. After a numerical failure there is no handle. */
PetscErrorCode SolverUpdate(PC pc, Mat a, PetscBool is_strict, Solver *solver) {
    Change change, source_change = UNCHANGED;
    PetscBool has_source;
    char *options;
    PetscFunctionBegin;
    PetscCall(HasEntries(pc->pmat, &has_source));
    has_source = has_source && pc->pmat != a;
    /* After an error on the way, a copy may be newer than the solver. */
    if (!((Shared *)pc->data)->context || has_source != (solver->source.matrix != NULL) || solver->is_unfinished) PetscCall(SolverReset(solver));
    solver->is_unfinished = PETSC_TRUE;
    PetscCall(CopyUpdate(pc, a, &solver->a, &change));
    int how = pc->reusepreconditioner ? BILOBA_UPDATE_KEEP : (int)solver->update, status = BILOBA_OK;
    if (has_source && (how != BILOBA_UPDATE_KEEP || !solver->handle)) PetscCall(CopyUpdate(pc, pc->pmat, &solver->source, &source_change));
    /* A preconditioner is kept for another `Mat` too, if that has the same pattern. */
    if (change == NEW_PATTERN && how == BILOBA_UPDATE_KEEP && solver->handle) {
        solver->is_behind = biloba_solver_update(solver->handle, solver->a.matrix, solver->source.matrix, how) == BILOBA_OK;
        if (solver->is_behind) change = UNCHANGED;
        else if (has_source) PetscCall(CopyUpdate(pc, pc->pmat, &solver->source, &source_change));
    }
    change = PetscMax(change, source_change);
    PetscBool is_due = change == NEW_VALUES || (solver->is_behind && how != BILOBA_UPDATE_KEEP);
    if (change == NEW_PATTERN || !solver->handle || (is_due && how == BILOBA_UPDATE_REBUILD)) {
        biloba_solver_destroy(&solver->handle);
        PetscCall(OptionsText(pc, solver, &options));
        status = biloba_solver_create(solver->a.matrix, solver->source.matrix, options, &solver->handle);
        PetscCall(PetscFree(options));
        solver->is_behind = PETSC_FALSE;
    } else if (is_due) {
        status = biloba_solver_update(solver->handle, solver->a.matrix, solver->source.matrix, how);
        solver->is_behind = how == BILOBA_UPDATE_KEEP;
    }
    if (status != BILOBA_OK) biloba_solver_destroy(&solver->handle);
    PetscCall(TakeFailure(solver));
    solver->has_overflowed = status == BILOBA_LIMIT && solver->may_overflow;
    if (!solver->has_overflowed) PetscCall(NoteSetUp(pc, status, is_strict));
    solver->is_unfinished = PETSC_FALSE;
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* `status` is BILOBA_OK or BILOBA_NOT_CONVERGED. Any other is an error. */
PetscErrorCode SolverSolve(Solver *solver, PetscBool is_transposed, Vec b, Vec x, int *status, biloba_report *report) {
    const PetscScalar *from;
    PetscScalar *to;
    PetscInt rows;
    PetscFunctionBegin;
    PetscCall(CommonRows(b, x, &rows));
    PetscCall(VecGetArrayRead(b, &from));
    PetscCall(VecGetArray(x, &to));
    *status = biloba_solver_solve_as(solver->handle, is_transposed ? BILOBA_TRANSPOSED : BILOBA_PLAIN, SCALAR, rows, 1, from, to, report);
    PetscCall(VecRestoreArray(x, &to));
    PetscCall(VecRestoreArrayRead(b, &from));
    PetscCall(TakeFailure(solver));
    if (*status != BILOBA_NOT_CONVERGED) BilobaCall(b, *status);
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* Copies between a dense matrix, whose columns may lie apart, and columns that follow each other. */
static PetscErrorCode Move(Mat dense, PetscScalar *packed, PetscBool is_inward) {
    PetscInt rows, columns, stride;
    PetscScalar *values;
    PetscFunctionBegin;
    PetscCall(MatGetLocalSize(dense, &rows, NULL));
    PetscCall(MatGetSize(dense, NULL, &columns));
    PetscCall(MatDenseGetLDA(dense, &stride));
    PetscCall(is_inward ? MatDenseGetArray(dense, &values) : MatDenseGetArrayRead(dense, (const PetscScalar **)&values));
    for (size_t j = 0; j < (size_t)columns; j++) {
        PetscScalar *own = values + j * stride, *other = packed + j * rows;
        PetscCall(PetscArraycpy(is_inward ? own : other, is_inward ? other : own, rows));
    }
    PetscCall(is_inward ? MatDenseRestoreArray(dense, &values) : MatDenseRestoreArrayRead(dense, (const PetscScalar **)&values));
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* The same for all columns of two dense matrices of one shape, in one solve. */
PetscErrorCode SolverSolveColumns(Solver *solver, PetscBool is_transposed, Mat b, Mat x, int *status, biloba_report *report) {
    PetscInt rows, columns;
    PetscScalar *from, *to;
    PetscFunctionBegin;
    PetscCall(MatGetLocalSize(b, &rows, NULL));
    PetscCall(MatGetSize(b, NULL, &columns));
    PetscCall(PetscMalloc2((size_t)rows * columns, &from, (size_t)rows * columns, &to));
    PetscCall(Move(b, from, PETSC_FALSE));
    PetscCall(Move(x, to, PETSC_FALSE));
    *status = biloba_solver_solve_as(solver->handle, is_transposed ? BILOBA_TRANSPOSED : BILOBA_PLAIN, SCALAR, rows, (int)columns, from, to, report);
    PetscCall(Move(x, to, PETSC_TRUE));
    PetscCall(PetscFree2(from, to));
    PetscCall(TakeFailure(solver));
    if (*status != BILOBA_NOT_CONVERGED) BilobaCall(b, *status);
    PetscFunctionReturn(PETSC_SUCCESS);
}
