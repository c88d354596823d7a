/* Hands a PETSc matrix to biloba, with the hints that PETSc holds. */
#include "plugin.h"

/* Makes the copy, or gives it new values. A conversion may drop zeros, and so change the pattern unannounced. */
static PetscErrorCode SetEntries(Shared *shared, Mat a, biloba_matrix **matrix, Change *change) {
    Mat aij = a, rows;
    PetscBool is_aij, is_parallel, has_rows;
    const PetscInt *offsets, *columns;
    const PetscScalar *values;
    PetscInt height, width;
    MatType type;
    PetscFunctionBegin;
    PetscCall(MatGetType(a, &type));
    PetscCall(PetscObjectBaseTypeCompareAny((PetscObject)a, &is_aij, MATSEQAIJ, MATMPIAIJ, ""));
    PetscCall(MatHasOperation(a, MATOP_GET_ROW, &has_rows));
    PetscCheck(has_rows || !strcmp(type, MATNEST) || !strcmp(type, MATIS), PetscObjectComm((PetscObject)a), PETSC_ERR_SUP,
               "biloba needs the entries of a matrix, and one of type %s has none. Use -pc_type biloba under one of "
               "PETSc's methods, with an assembled matrix for the preconditioner", type);
    PetscCall(MatGetSize(a, &height, &width));
    PetscCheck(height == width, PetscObjectComm((PetscObject)a), PETSC_ERR_ARG_SIZ, "biloba needs a square matrix");
    if (!is_aij) PetscCall(MatConvert(a, MATAIJ, MAT_INITIAL_MATRIX, &aij));
    PetscCall(PetscObjectBaseTypeCompare((PetscObject)aij, MATMPIAIJ, &is_parallel));
    rows = aij;
    if (is_parallel) PetscCall(MatMPIAIJGetLocalMat(aij, MAT_INITIAL_MATRIX, &rows));
    PetscCall(MatGetRowIJ(rows, 0, PETSC_FALSE, PETSC_FALSE, &height, &offsets, &columns, &has_rows));
    PetscCall(MatSeqAIJGetArrayRead(rows, &values));

    biloba_csr csr = {SCALAR, sizeof(PetscInt), 0, height, offsets[height], offsets, columns, values};
    int status = *change == NEW_VALUES ? biloba_matrix_set_values(*matrix, &csr) : BILOBA_INVALID_INPUT;
    if (status == BILOBA_INVALID_INPUT) {
        *change = NEW_PATTERN;
        biloba_matrix_destroy(matrix);
        status = biloba_matrix_create(shared->context, &csr, matrix);
    }

    PetscCall(MatSeqAIJRestoreArrayRead(rows, &values));
    PetscCall(MatRestoreRowIJ(rows, 0, PETSC_FALSE, PETSC_FALSE, &height, &offsets, &columns, &has_rows));
    if (is_parallel) PetscCall(MatDestroy(&rows));
    if (!is_aij) PetscCall(MatDestroy(&aij));
    BilobaCall(a, status);
    PetscFunctionReturn(PETSC_SUCCESS);
}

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

/* Each row of blocks of a nest is a field, with the hints of its diagonal block. */
static PetscErrorCode SetFields(Mat nest, biloba_matrix *matrix) {
    PetscInt count, first, end, rows;
    IS *sets;
    int *fields;
    PetscFunctionBegin;
    PetscCall(MatNestGetSize(nest, &count, NULL));
    PetscCall(MatGetOwnershipRange(nest, &first, &end));
    PetscCall(PetscMalloc2(count, &sets, end - first, &fields));
    PetscCall(MatNestGetISs(nest, sets, NULL));
    for (PetscInt field = 0; field < count; field++) {
        const PetscInt *members;
        PetscCall(ISGetLocalSize(sets[field], &rows));
        PetscCall(ISGetIndices(sets[field], &members));
        for (PetscInt i = 0; i < rows; i++)
            if (first <= members[i] && members[i] < end) fields[members[i] - first] = (int)field;
        PetscCall(ISRestoreIndices(sets[field], &members));
    }
    int status = biloba_matrix_set_fields(matrix, end - first, fields);
    for (PetscInt field = 0; field < count && status == BILOBA_OK; field++) {
        MatNullSpace modes;
        PetscScalar *values;
        PetscInt size;
        Mat block;
        int vectors;
        PetscCall(MatNestGetSubMat(nest, field, field, &block));
        if (!block) continue;
        PetscCall(MatGetLocalSize(block, &rows, NULL));
        PetscCall(MatGetBlockSize(block, &size));
        PetscCall(MatGetNearNullSpace(block, &modes));
        PetscCall(GetVectors(modes, rows, &vectors, &values));
        status = biloba_matrix_set_field_hints(matrix, (int)field, (int)size, SCALAR, rows, vectors, values);
        PetscCall(PetscFree(values));
    }
    PetscCall(PetscFree2(sets, fields));
    BilobaCall(nest, status);
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SetHints(PC pc, Mat a, MatNullSpace null_space, biloba_matrix *matrix) {
    const Shared *shared = pc->data;
    MatNullSpace modes;
    PetscBool is_nest;
    PetscInt size;
    PetscFunctionBegin;
    PetscCall(PetscObjectTypeCompare((PetscObject)a, MATNEST, &is_nest));
    PetscCall(MatGetBlockSize(a, &size));
    if (is_nest) PetscCall(SetFields(a, matrix));
    else BilobaCall(a, biloba_matrix_set_block_size(matrix, (int)size));
    if (shared->axes > 1 && shared->axes == size)
        BilobaCall(a, biloba_matrix_set_coordinates(matrix, shared->nodes, (int)shared->axes, shared->coordinates));
    PetscCall(MatGetNearNullSpace(a, &modes));
    if (!modes) PetscCall(MatGetNearNullSpace(pc->mat, &modes));
    PetscCall(SetVectors(a, modes, biloba_matrix_set_near_null_space, matrix));
    PetscCall(SetVectors(a, null_space, biloba_matrix_set_null_space, matrix));
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* The states of a nest do not follow those of its blocks, unless it is assembled again. */
static PetscErrorCode AddStates(Mat a, PetscObjectState *state, PetscObjectState *pattern) {
    PetscObjectState own;
    PetscBool is_nest;
    PetscInt height = 0, width = 0;
    Mat **blocks = NULL;
    PetscFunctionBegin;
    PetscCall(PetscObjectStateGet((PetscObject)a, &own));
    *state += own;
    PetscCall(MatGetNonzeroState(a, &own));
    *pattern += own;
    PetscCall(PetscObjectTypeCompare((PetscObject)a, MATNEST, &is_nest));
    if (is_nest) PetscCall(MatNestGetSubMats(a, &height, &width, &blocks));
    for (PetscInt at = 0; at < height * width; at++)
        if (blocks[at / width][at % width]) PetscCall(AddStates(blocks[at / width][at % width], state, pattern));
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* Brings the copy of one of the PC's two matrices up to date. */
PetscErrorCode CopyUpdate(PC pc, Mat a, Copy *copy, Change *change) {
    Shared *shared = pc->data;
    MPI_Comm comm = PetscObjectComm((PetscObject)a);
    MatNullSpace null_space;
    Copy now = {0};
    PetscFunctionBegin;
    PetscCall(PetscObjectGetId((PetscObject)a, &now.id));
    PetscCall(AddStates(a, &now.state, &now.pattern));
    PetscCall(MatGetNullSpace(a, &null_space));
    if (null_space) PetscCall(PetscObjectGetId((PetscObject)null_space, &now.null_space));
    PetscBool is_new = !copy->matrix || now.id != copy->id || now.pattern != copy->pattern || now.null_space != copy->null_space;
    int changed = is_new ? NEW_PATTERN : now.state != copy->state ? NEW_VALUES : UNCHANGED;
    PetscCallMPI(MPI_Allreduce(MPI_IN_PLACE, &changed, 1, MPI_INT, MPI_MAX, comm));
    if ((*change = (Change)changed) == UNCHANGED) PetscFunctionReturn(PETSC_SUCCESS);

    if (!shared->context) BilobaCall(a, biloba_context_create(comm, (int)shared->threads, &shared->context));
    /* After an error, the next call starts afresh. */
    copy->id = -1;
    PetscCall(SetEntries(shared, a, &copy->matrix, change));
    if (*change == NEW_PATTERN) PetscCall(SetHints(pc, a, null_space, copy->matrix));
    *copy = (Copy){copy->matrix, now.id, now.null_space, 0, 0};
    PetscCall(AddStates(a, &copy->state, &copy->pattern));
    PetscFunctionReturn(PETSC_SUCCESS);
}
