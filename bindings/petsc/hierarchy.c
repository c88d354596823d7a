/* Hands biloba the interpolations between a DM and those that it was refined from. */
#include <petsc/private/dmdaimpl.h>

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

/* Whether PETSc can coarsen a DMDA and interpolate from the result. It would otherwise fail, perhaps on only some ranks. */
static PetscBool CanCoarsen(DM dm) {
    const DM_DA *grid = dm->data;
    const PetscInt points[] = {grid->M, grid->N, grid->P}, ratios[] = {grid->coarsen_x, grid->coarsen_y, grid->coarsen_z};
    const PetscInt ranks[] = {grid->m, grid->n, grid->p}, *const owned[] = {grid->lx, grid->ly, grid->lz};
    const DMBoundaryType ends[] = {grid->bx, grid->by, grid->bz};
    const PetscBool is_of_cells = grid->interptype == DMDA_Q0;
    if (grid->s < 1 || (is_of_cells && dm->dim == 1)) return PETSC_FALSE;
    for (PetscInt axis = 0; axis < dm->dim; axis++) {
        PetscInt cells = points[axis] - !(is_of_cells || ends[axis] == DM_BOUNDARY_PERIODIC);
        if (cells % ratios[axis] || (is_of_cells && ratios[axis] != 2)) return PETSC_FALSE;
        for (PetscInt rank = 0; rank < ranks[axis]; rank++)
            if (owned[axis][rank] < ratios[axis] * (grid->s + 1)) return PETSC_FALSE;
    }
    return PETSC_TRUE;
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
        Vec scale = NULL;
        int status;
        PetscCall(DMGetCoarseDM(fine, &coarse));
        if (coarse) PetscCall(PetscObjectReference((PetscObject)coarse));
        else if (is_grid && CanCoarsen(fine)) PetscCall(DMCoarsen(fine, MPI_COMM_NULL, &coarse));
        else break;
        /* The DM of a variational inequality sets the scale even if that is not asked for. */
        PetscCall(DMCreateInterpolation(coarse, fine, &interpolation, &scale));
        PetscCall(VecDestroy(&scale));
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
