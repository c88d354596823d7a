/* Hands biloba what PETSc knows of a matrix besides its entries. */
#include <petscdmda.h>

#include "plugin.h"

/* This rank's `rows` of each vector of `space` in turn, the constant among them. The caller frees them. */
static PetscErrorCode GetVectors(MatNullSpace space, PetscInt rows, int *count, PetscScalar **values) {
    PetscBool has_constant = PETSC_FALSE;
    PetscInt listed = 0;
    const Vec *vectors = NULL;
    PetscFunctionBegin;
    if (space) PetscCall(MatNullSpaceGetVecs(space, &has_constant, &listed, &vectors));
    *count = (int)listed + has_constant;
    PetscCall(PetscMalloc1((size_t)*count * rows, values));
    for (PetscInt j = 0; j < listed; j++) {
        const PetscScalar *vector;
        PetscCall(VecGetArrayRead(vectors[j], &vector));
        PetscCall(PetscArraycpy(*values + (size_t)j * rows, vector, rows));
        PetscCall(VecRestoreArrayRead(vectors[j], &vector));
    }
    for (size_t at = (size_t)listed * rows; at < (size_t)*count * rows; at++) (*values)[at] = 1;
    PetscFunctionReturn(PETSC_SUCCESS);
}

typedef int SetSpace(biloba_matrix *, int, int64_t, int, const void *);

static PetscErrorCode SetVectors(Mat a, MatNullSpace space, SetSpace *set, biloba_matrix *matrix) {
    PetscScalar *values;
    PetscInt rows;
    int count;
    PetscFunctionBegin;
    PetscCall(MatGetLocalSize(a, &rows, NULL));
    PetscCall(GetVectors(space, rows, &count, &values));
    int status = count ? set(matrix, SCALAR, rows, count, values) : BILOBA_OK;
    PetscCall(PetscFree(values));
    BilobaCall(a, status);
    PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode SetNullSpace(Mat a, MatNullSpace space, biloba_matrix *matrix) {
    return SetVectors(a, space, biloba_matrix_set_null_space, matrix);
}

static int TakeSchur(void *matrix, const biloba_csr *csr) { return biloba_matrix_set_schur(matrix, csr); }

/* The field of each row. Rows in no set are one more. They are valid if all ranks' sets hold only their own rows. */
static PetscErrorCode NumberFields(Mat a, PetscInt count, const IS *sets, int *fields, int *are_valid) {
    PetscInt first, end, rows;
    PetscFunctionBegin;
    PetscCall(MatGetOwnershipRange(a, &first, &end));
    *are_valid = 1;
    for (PetscInt i = 0; i < end - first; i++) fields[i] = (int)count;
    for (PetscInt field = 0; field < count; field++) {
        const PetscInt *members;
        PetscCall(ISGetLocalSize(sets[field], &rows));
        PetscCall(ISGetIndices(sets[field], &members));
        for (PetscInt i = 0; i < rows; i++) {
            if (members[i] < first || members[i] >= end || fields[members[i] - first] != count) *are_valid = 0;
            else fields[members[i] - first] = (int)field;
        }
        PetscCall(ISRestoreIndices(sets[field], &members));
    }
    PetscCallMPI(MPI_Allreduce(MPI_IN_PLACE, are_valid, 1, MPI_INT, MPI_MIN, PetscObjectComm((PetscObject)a)));
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* A field has the hints of its set, or of its diagonal `block` in a nest. */
static PetscErrorCode SetFieldHints(Mat a, int field, IS set, Mat block, biloba_matrix *matrix) {
    MatNullSpace modes;
    PetscScalar *values;
    PetscInt size, rows;
    int vectors;
    PetscFunctionBegin;
    PetscCall(ISGetLocalSize(set, &rows));
    PetscCall(block ? MatGetBlockSize(block, &size) : ISGetBlockSize(set, &size));
    PetscCall(block ? MatGetNearNullSpace(block, &modes) : PetscObjectQuery((PetscObject)set, "nearnullspace", (PetscObject *)&modes));
    PetscCall(GetVectors(modes, rows, &vectors, &values));
    int status = biloba_matrix_set_field_hints(matrix, field, (int)size, SCALAR, rows, vectors, values);
    PetscCall(PetscFree(values));
    BilobaCall(a, status);
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* Sets that do not fit the matrix are left out: a block of another PC may have the DM of the whole. */
static PetscErrorCode SetFields(Mat a, PetscInt count, const IS *sets, Mat **blocks, Mat schur, biloba_matrix *matrix, PetscBool *are_set) {
    PetscInt rows;
    int *fields, are_valid, status = BILOBA_OK;
    PetscFunctionBegin;
    PetscCall(MatGetLocalSize(a, &rows, NULL));
    PetscCall(PetscMalloc1(rows, &fields));
    PetscCall(NumberFields(a, count, sets, fields, &are_valid));
    *are_set = are_valid && biloba_matrix_set_fields(matrix, rows, fields) == BILOBA_OK;
    PetscCall(PetscFree(fields));
    if (!*are_set) PetscFunctionReturn(PetscInfo(a, "biloba leaves out fields that do not fit the matrix\n"));
    for (PetscInt field = 0; field < count; field++)
        PetscCall(SetFieldHints(a, (int)field, sets[field], blocks ? blocks[field][field] : NULL, matrix));
    if (!schur) PetscCall(PetscObjectQuery((PetscObject)sets[count - 1], "pmat", (PetscObject *)&schur));
    if (schur) PetscCall(WithCsr(schur, PETSC_FALSE, TakeSchur, matrix, &status));
    BilobaCall(a, status);
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SetFieldsOfNest(Mat nest, Mat schur, biloba_matrix *matrix, PetscBool *are_set) {
    PetscInt count;
    Mat **blocks;
    IS *sets;
    PetscFunctionBegin;
    PetscCall(MatNestGetSubMats(nest, &count, NULL, &blocks));
    PetscCall(PetscMalloc1(count, &sets));
    PetscCall(MatNestGetISs(nest, sets, NULL));
    PetscCall(SetFields(nest, count, sets, blocks, schur, matrix, are_set));
    PetscCall(PetscFree(sets));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SetFieldsOfDM(DM dm, Mat a, Mat schur, biloba_matrix *matrix, PetscBool *are_set) {
    PetscInt count = 0;
    IS *sets = NULL;
    DM *parts = NULL;
    PetscFunctionBegin;
    PetscCall(DMCreateFieldDecomposition(dm, &count, NULL, &sets, &parts));
    if (count > 1 && sets) PetscCall(SetFields(a, count, sets, NULL, schur, matrix, are_set));
    for (PetscInt field = 0; field < count; field++) {
        if (sets) PetscCall(ISDestroy(&sets[field]));
        if (parts) PetscCall(DMDestroy(&parts[field]));
    }
    PetscCall(PetscFree(sets));
    PetscCall(PetscFree(parts));
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* The PC's DM, if its vectors are those of `a`. PETSc gives a shell without vectors to a solver that has none. */
static PetscErrorCode GetOwnDM(PC pc, Mat a, DM *dm) {
    PetscBool is_shell = PETSC_FALSE;
    PetscInt rows, own;
    Vec vector = NULL;
    PetscFunctionBegin;
    *dm = NULL;
    if (!pc->dm) PetscFunctionReturn(PETSC_SUCCESS);
    PetscCall(PetscObjectTypeCompare((PetscObject)pc->dm, DMSHELL, &is_shell));
    PetscCall(PetscPushErrorHandler(PetscReturnErrorHandler, NULL));
    PetscErrorCode code = DMCreateGlobalVector(pc->dm, &vector);
    PetscCall(PetscPopErrorHandler());
    if (code && is_shell) PetscFunctionReturn(PETSC_SUCCESS);
    PetscCall(code);
    PetscCall(MatGetLocalSize(a, &rows, NULL));
    PetscCall(VecGetLocalSize(vector, &own));
    PetscCall(VecDestroy(&vector));
    int fits = rows == own;
    PetscCallMPI(MPI_Allreduce(MPI_IN_PLACE, &fits, 1, MPI_INT, MPI_MIN, PetscObjectComm((PetscObject)a)));
    if (fits) *dm = pc->dm;
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* They give the rigid-body modes, if the grid has as many unknowns a node as axes. */
static PetscErrorCode SetGridCoordinates(DM grid, Mat a, PetscInt size, biloba_matrix *matrix) {
    const PetscScalar *given;
    PetscInt axes, len;
    double *values;
    Vec coordinates;
    PetscFunctionBegin;
    PetscCall(DMGetCoordinateDim(grid, &axes));
    PetscCall(DMGetCoordinates(grid, &coordinates));
    if (!coordinates || axes != size || (axes != 2 && axes != 3)) PetscFunctionReturn(PETSC_SUCCESS);
    PetscCall(VecGetLocalSize(coordinates, &len));
    PetscCall(PetscMalloc1(len, &values));
    PetscCall(VecGetArrayRead(coordinates, &given));
    for (PetscInt at = 0; at < len; at++) values[at] = PetscRealPart(given[at]);
    PetscCall(VecRestoreArrayRead(coordinates, &given));
    int status = biloba_matrix_set_coordinates(matrix, len / axes, (int)axes, values);
    PetscCall(PetscFree(values));
    BilobaCall(a, status);
    PetscFunctionReturn(PETSC_SUCCESS);
}

typedef struct {
    const Hints *hints;
    biloba_matrix *matrix;
} Edges;

static int TakeGradient(void *data, const biloba_csr *csr) {
    const Edges *edges = data;
    return biloba_matrix_set_gradient(edges->matrix, csr, edges->hints->nodes, (int)edges->hints->axes, edges->hints->coordinates);
}

PetscErrorCode SetHints(PC pc, Mat a, biloba_matrix *matrix) {
    const Shared *shared = pc->data;
    const Hints *hints = &shared->hints;
    PetscBool is_nest, is_grid = PETSC_FALSE, has_fields = PETSC_FALSE;
    int status = BILOBA_OK;
    MatNullSpace modes;
    PetscInt size;
    DM dm;
    PetscFunctionBegin;
    PetscCall(GetOwnDM(pc, a, &dm));
    if (dm) PetscCall(PetscObjectTypeCompare((PetscObject)dm, DMDA, &is_grid));
    PetscCall(PetscObjectTypeCompare((PetscObject)a, MATNEST, &is_nest));
    PetscCall(MatGetBlockSize(a, &size));
    if (hints->fields) PetscCall(SetFields(a, hints->fields, hints->sets, NULL, hints->schur, matrix, &has_fields));
    else if (is_nest) PetscCall(SetFieldsOfNest(a, hints->schur, matrix, &has_fields));
    /* Fields that share their nodes are better known by the block size. */
    else if (dm && !is_grid && size == 1) PetscCall(SetFieldsOfDM(dm, a, hints->schur, matrix, &has_fields));
    if (!has_fields && !is_nest) BilobaCall(a, biloba_matrix_set_block_size(matrix, (int)size));

    PetscCall(MatGetNearNullSpace(a, &modes));
    if (!modes) PetscCall(MatGetNearNullSpace(pc->mat, &modes));
    if (hints->gradient && hints->axes) PetscCall(WithCsr(hints->gradient, PETSC_TRUE, TakeGradient, &(Edges){hints, matrix}, &status));
    else if (hints->axes > 1 && hints->axes == size && !has_fields) status = biloba_matrix_set_coordinates(matrix, hints->nodes, (int)hints->axes, hints->coordinates);
    else if (is_grid && !modes && !has_fields) PetscCall(SetGridCoordinates(dm, a, size, matrix));
    BilobaCall(a, status);
    PetscCall(SetVectors(a, modes, biloba_matrix_set_near_null_space, matrix));
    if (dm && shared->coarsens_dm && !has_fields) PetscCall(SetHierarchy(dm, a, matrix));
    PetscFunctionReturn(PETSC_SUCCESS);
}
