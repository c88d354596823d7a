/* -ksp_type preonly -pc_type biloba: a whole solve, as with a factorisation, unless it is a block of another PC. */
#include <fnmatch.h>

#include "plugin.h"

/* PETSc keeps no link from a KSP to the PC that it serves. Its nest level misses asm, fieldsplit and mg, and SNES, TS and
   SLEPc raise the tab level too. That leaves the prefixes which PETSc's PCs give to their blocks and levels. */
static const char *const BLOCKS[] = {"*_sub_",       "*_sub_[0-9]*",  "*_fieldsplit_*", "*_mg_levels_*", "*_mg_coarse_*", "*_mg_fine_*",
                                     "*_galerkin_*", "*_deflation_*", "*_pc_bddc_*",    "*_pc_hpddm_*",  "*_is_local[DN]_*"};

static PetscErrorCode IsBlock(const char *prefix, PetscBool *is_block) {
    char words[PETSC_MAX_PATH_LEN];
    PetscFunctionBegin;
    PetscCall(PetscSNPrintf(words, sizeof words, "_%s", prefix ? prefix : ""));
    *is_block = PETSC_FALSE;
    for (size_t at = 0; at < sizeof BLOCKS / sizeof *BLOCKS; at++)
        if (!fnmatch(BLOCKS[at], words, 0)) *is_block = PETSC_TRUE;
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* Whether the PC must solve for `ksp`, or without one for the KSP that the options describe. */
PetscErrorCode MustSolve(PC pc, KSP ksp, PetscBool *solves) {
    const Shared *shared = pc->data;
    PetscObject object = ksp ? (PetscObject)ksp : (PetscObject)pc;
    char named[NAME_LENGTH] = "";
    PetscBool is_block = shared->preonly == PREONLY_APPLY;
    PetscFunctionBegin;
    if (!ksp) PetscCall(PetscOptionsGetString(object->options, object->prefix, "-ksp_type", named, sizeof named, NULL));
    const char *type = ksp ? object->type_name : named;
    PetscBool is_preonly = !strcmp(type, KSPPREONLY) || !strcmp(type, "none");
    if (is_preonly && shared->preonly == PREONLY_AUTO && (!ksp || object->tablevel > 0)) PetscCall(IsBlock(object->prefix, &is_block));
    *solves = is_preonly && !is_block;
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* To biloba's tolerance, since preonly has none. A failure of the PC is the only one that it reports. */
PetscErrorCode SolveAsPC(PC pc, PetscBool is_transposed, Vec b, Vec x) {
    Solver *solver = &((Shared *)pc->data)->solver;
    int status;
    PetscFunctionBegin;
    PetscCall(SolverUpdate(pc, pc->pmat, pc->erroriffailure, solver));
    if (!solver->handle) PetscFunctionReturn(VecSet(x, (PetscReal)INFINITY));
    PetscCall(VecSet(x, 0));
    PetscCall(SolverSolve(solver, is_transposed, b, x, &status, NULL));
    if (status == BILOBA_OK) PetscFunctionReturn(PETSC_SUCCESS);
    pc->failedreason = PC_SUBPC_ERROR;
    PetscCheck(!pc->erroriffailure, PetscObjectComm((PetscObject)pc), PETSC_ERR_NOT_CONVERGED, "biloba: %s", biloba_error_message());
    PetscCall(PetscInfo(pc, "%s\n", biloba_error_message()));
    PetscCall(VecSet(x, (PetscReal)INFINITY));
    PetscFunctionReturn(PETSC_SUCCESS);
}
