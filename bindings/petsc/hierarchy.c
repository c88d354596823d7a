/* Hands biloba the interpolations between a DM and those that it was refined from. */
#include <petscdmda.h>

#include "plugin.h"

/* From so few rows on, biloba's own coarsening or factors are quicker than more levels. */
static const PetscInt FEW_ROWS = 2000;

typedef struct {
    biloba_matrix *matrix;
    PetscInt columns;
} Level;

static int TakeProlongation(void *data, const biloba_csr *csr) {
    const Level *level = data;
    return biloba_matrix_add_prolongation(level->matrix, csr, level->columns);
}

/* As PCMG counts its levels. The coarser grids are not kept, so a DM's hooks have nothing to fill. */
PetscErrorCode SetHierarchy(DM dm, Mat a, biloba_matrix *matrix) {
    PetscInt refined, coarsened, rows;
    PetscBool is_grid;
    DM fine = dm, coarse = NULL;
    PetscFunctionBegin;
    PetscCall(DMGetRefineLevel(dm, &refined));
    PetscCall(DMGetCoarsenLevel(dm, &coarsened));
    PetscCall(PetscObjectTypeCompare((PetscObject)dm, DMDA, &is_grid));
    PetscCall(MatGetSize(a, &rows, NULL));
    PetscCall(PetscObjectReference((PetscObject)fine));
    for (PetscInt left = refined - coarsened; left > 0 && rows > FEW_ROWS; left--) {
        Level level = {matrix, 0};
        Mat interpolation;
        int status;
        PetscCall(DMGetCoarseDM(fine, &coarse));
        if (coarse) PetscCall(PetscObjectReference((PetscObject)coarse));
        else if (is_grid) PetscCall(DMCoarsen(fine, MPI_COMM_NULL, &coarse));
        else break;
        PetscCall(DMCreateInterpolation(coarse, fine, &interpolation, NULL));
        PetscCall(MatGetLocalSize(interpolation, NULL, &level.columns));
        PetscCall(MatGetSize(interpolation, NULL, &rows));
        PetscCall(WithCsr(interpolation, PETSC_TRUE, TakeProlongation, &level, &status));
        PetscCall(MatDestroy(&interpolation));
        BilobaCall(a, status);
        PetscCall(DMDestroy(&fine));
        fine = coarse;
    }
    PetscCall(DMDestroy(&fine));
    PetscFunctionReturn(PETSC_SUCCESS);
}
