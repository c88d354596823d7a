/* Hands the entries of a PETSc matrix to biloba, and follows their changes. */
#include "plugin.h"

/* A shell can be converted too, but only by one product for each column. */
PetscErrorCode HasEntries(Mat a, PetscBool *has_entries) {
    static const char *const TARGETS[] = {MATSEQAIJ, MATMPIAIJ, MATAIJ};
    char name[2 * NAME_LENGTH];
    MatType type;
    PetscFunctionBegin;
    PetscCall(MatGetType(a, &type));
    PetscCall(MatHasOperation(a, MATOP_GET_ROW, has_entries));
    if (!strcmp(type, MATNEST) || !strcmp(type, MATIS)) *has_entries = PETSC_TRUE;
    for (size_t at = 0; at < sizeof TARGETS / sizeof *TARGETS && !*has_entries; at++) {
        void (*conversion)(void);
        PetscCall(PetscSNPrintf(name, sizeof name, "MatConvert_%s_%s_C", type, TARGETS[at]));
        PetscCall(PetscObjectQueryFunction((PetscObject)a, name, &conversion));
        *has_entries = conversion != NULL;
    }
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* The arrays of a sequential AIJ matrix, until they are restored. */
static PetscErrorCode GetArrays(Mat rows, biloba_csr *csr) {
    const PetscInt *offsets, *columns;
    const PetscScalar *values;
    PetscBool has_rows;
    PetscInt height;
    PetscFunctionBegin;
    PetscCall(MatGetRowIJ(rows, 0, PETSC_FALSE, PETSC_FALSE, &height, &offsets, &columns, &has_rows));
    PetscCall(MatSeqAIJGetArrayRead(rows, &values));
    *csr = (biloba_csr){SCALAR, sizeof(PetscInt), 0, height, offsets[height], offsets, columns, values};
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode RestoreArrays(Mat rows, const biloba_csr *csr) {
    const PetscInt *offsets = csr->offsets, *columns = csr->columns;
    const PetscScalar *values = csr->values;
    PetscInt height = (PetscInt)csr->rows;
    PetscBool has_rows;
    PetscFunctionBegin;
    PetscCall(MatSeqAIJRestoreArrayRead(rows, &values));
    PetscCall(MatRestoreRowIJ(rows, 0, PETSC_FALSE, PETSC_FALSE, &height, &offsets, &columns, &has_rows));
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* Sets `status` to what `take` makes of this rank's rows. */
PetscErrorCode WithCsr(Mat a, PetscBool as_doubles, TakeCsr *take, void *data, int *status) {
    Mat aij = a, rows;
    PetscBool is_aij, is_parallel;
    biloba_csr arrays;
    double *doubles = NULL;
    PetscFunctionBegin;
    PetscCall(PetscObjectBaseTypeCompareAny((PetscObject)a, &is_aij, MATSEQAIJ, MATMPIAIJ, ""));
    if (!is_aij) PetscCall(MatConvert(a, MATAIJ, MAT_INITIAL_MATRIX, &aij));
    PetscCall(PetscObjectBaseTypeCompare((PetscObject)aij, MATMPIAIJ, &is_parallel));
    rows = aij;
    if (is_parallel) PetscCall(MatMPIAIJGetLocalMat(aij, MAT_INITIAL_MATRIX, &rows));
    PetscCall(GetArrays(rows, &arrays));

    biloba_csr csr = arrays;
    if (as_doubles && csr.scalar != BILOBA_F64) {
        PetscCall(PetscMalloc1(csr.entries, &doubles));
        for (PetscInt at = 0; at < csr.entries; at++) doubles[at] = PetscRealPart(((const PetscScalar *)arrays.values)[at]);
        csr.scalar = BILOBA_F64;
        csr.values = doubles;
    }
    *status = take(data, &csr);

    PetscCall(PetscFree(doubles));
    PetscCall(RestoreArrays(rows, &arrays));
    if (is_parallel) PetscCall(MatDestroy(&rows));
    if (!is_aij) PetscCall(MatDestroy(&aij));
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* New values straight from the two blocks of an MPIAIJ matrix, which merging would hold twice more. */
static PetscErrorCode TakeBlocks(Mat a, biloba_matrix *matrix, int *status) {
    PetscBool is_split;
    biloba_csr arrays[2];
    Mat blocks[2];
    PetscFunctionBegin;
    PetscCall(PetscObjectBaseTypeCompare((PetscObject)a, MATMPIAIJ, &is_split));
    if (!is_split) PetscFunctionReturn(PETSC_SUCCESS);
    PetscCall(MatMPIAIJGetSeqAIJ(a, &blocks[0], &blocks[1], NULL));
    for (int at = 0; at < 2; at++) PetscCall(GetArrays(blocks[at], &arrays[at]));
    *status = biloba_matrix_set_split_values(matrix, &arrays[0], &arrays[1]);
    for (int at = 0; at < 2; at++) PetscCall(RestoreArrays(blocks[at], &arrays[at]));
    PetscFunctionReturn(PETSC_SUCCESS);
}

typedef struct {
    biloba_context *context;
    biloba_matrix **matrix;
    Change *change;
} Target;

/* Makes the copy, or gives it new values. A conversion may drop zeros, and so change the pattern unannounced. */
static int TakeEntries(void *data, const biloba_csr *csr) {
    const Target *target = data;
    int status = *target->change == NEW_VALUES ? biloba_matrix_set_values(*target->matrix, csr) : BILOBA_INVALID_INPUT;
    if (status != BILOBA_INVALID_INPUT) return status;
    *target->change = NEW_PATTERN;
    biloba_matrix_destroy(target->matrix);
    return biloba_matrix_create(target->context, csr, target->matrix);
}

PetscErrorCode CopyReset(Copy *copy) {
    PetscFunctionBegin;
    biloba_matrix_destroy(&copy->matrix);
    PetscCall(VecDestroy(&copy->room[0]));
    PetscCall(VecDestroy(&copy->room[1]));
    *copy = (Copy){.id = -1};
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
    PetscBool has_entries;
    PetscInt height, width;
    Copy now = {0};
    int status;
    PetscFunctionBegin;
    PetscCall(PetscObjectGetId((PetscObject)a, &now.id));
    PetscCall(AddStates(a, &now.state, &now.pattern));
    PetscCall(MatGetNullSpace(a, &null_space));
    if (null_space) PetscCall(PetscObjectGetId((PetscObject)null_space, &now.null_space));
    PetscBool is_new = !copy->matrix || now.id != copy->id || now.pattern != copy->pattern || now.null_space != copy->null_space;
    int changed = is_new ? NEW_PATTERN : now.state != copy->state ? NEW_VALUES : UNCHANGED;
    PetscCallMPI(MPI_Allreduce(MPI_IN_PLACE, &changed, 1, MPI_INT, MPI_MAX, comm));
    if ((*change = (Change)changed) == UNCHANGED) PetscFunctionReturn(PETSC_SUCCESS);

    if (!shared->context) {
        status = biloba_context_create(comm, (int)shared->threads, &shared->context);
        if (status == BILOBA_OK && shared->device) status = biloba_context_set_device(shared->context, (int)shared->device);
        if (status != BILOBA_OK) biloba_context_destroy(&shared->context);
        BilobaCall(a, status);
    }
    /* After an error, the next call starts afresh. */
    copy->id = -1;
    PetscCall(MatGetSize(a, &height, &width));
    PetscCheck(height == width, comm, PETSC_ERR_ARG_SIZ, "biloba needs a square matrix");
    PetscCall(HasEntries(a, &has_entries));
    if (has_entries) {
        if (copy->shell) PetscCall(CopyReset(copy));
        status = BILOBA_INVALID_INPUT;
        if (*change == NEW_VALUES) PetscCall(TakeBlocks(a, copy->matrix, &status));
        if (status == BILOBA_INVALID_INPUT) PetscCall(WithCsr(a, PETSC_FALSE, TakeEntries, &(Target){shared->context, &copy->matrix, change}, &status));
        BilobaCall(a, status);
        if (*change == NEW_PATTERN && a == pc->pmat) PetscCall(SetHints(pc, a, copy->matrix));
    } else if (*change == NEW_PATTERN) PetscCall(CopyShell(shared->context, a, copy));
    /* A shell always multiplies by its current values. */
    else *change = UNCHANGED;
    if (*change == NEW_PATTERN) PetscCall(SetNullSpace(a, null_space, copy->matrix));
    copy->id = now.id;
    copy->null_space = now.null_space;
    copy->state = copy->pattern = 0;
    PetscCall(AddStates(a, &copy->state, &copy->pattern));
    PetscFunctionReturn(PETSC_SUCCESS);
}
