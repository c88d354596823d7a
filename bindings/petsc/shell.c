/* Lets biloba multiply by a PETSc matrix that has no entries. */
#include "plugin.h"

static PetscErrorCode Multiply(const Copy *copy, int transposition, const PetscScalar *x, PetscScalar *y) {
    const PetscScalar *product;
    PetscScalar *given;
    PetscInt rows;
    PetscFunctionBegin;
    PetscCall(VecGetLocalSize(copy->room[0], &rows));
    PetscCall(VecGetArray(copy->room[0], &given));
    PetscCall(PetscArraycpy(given, x, rows));
    PetscCall(VecRestoreArray(copy->room[0], &given));
    PetscCall((transposition == BILOBA_PLAIN ? MatMult : MatMultHermitianTranspose)(copy->shell, copy->room[0], copy->room[1]));
    PetscCall(VecGetArrayRead(copy->room[1], &product));
    PetscCall(PetscArraycpy(y, product, rows));
    PetscCall(VecRestoreArrayRead(copy->room[1], &product));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static int Product(void *data, int transposition, const void *x, void *y) {
    Copy *copy = data;
    if (!copy->failure) copy->failure = Multiply(copy, transposition, x, y);
    return copy->failure != PETSC_SUCCESS;
}

/* The PC keeps `a` alive for as long as the copy is used. */
PetscErrorCode CopyShell(biloba_context *context, Mat a, Copy *copy) {
    PetscInt rows;
    PetscFunctionBegin;
    PetscCall(CopyReset(copy));
    copy->shell = a;
    PetscCall(MatCreateVecs(a, &copy->room[0], &copy->room[1]));
    PetscCall(MatGetLocalSize(a, &rows, NULL));
    BilobaCall(a, biloba_matrix_create_shell(context, SCALAR, rows, Product, copy, &copy->matrix));
    PetscFunctionReturn(PETSC_SUCCESS);
}
