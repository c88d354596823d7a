/* Keeps what a program tells PETSc's own preconditioners, since biloba's takes their place. */
#include "plugin.h"

static Hints *HintsOf(PC pc) { return &((Shared *)pc->data)->hints; }

static PetscErrorCode Keep(Mat given, Mat *kept) {
    PetscFunctionBegin;
    PetscCall(PetscObjectReference((PetscObject)given));
    PetscCall(MatDestroy(kept));
    *kept = given;
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AddField(Hints *hints, IS set) {
    PetscFunctionBegin;
    PetscCall(PetscRealloc((size_t)(hints->fields + 1) * sizeof(IS), &hints->sets));
    PetscCall(PetscObjectReference((PetscObject)set));
    hints->sets[hints->fields++] = set;
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SetIS(PC pc, const char *name, IS set) {
    (void)name;
    /* As for PETSc's split, the fields are fixed by the first set-up. */
    return pc->setupcalled ? PETSC_SUCCESS : AddField(HintsOf(pc), set);
}

static PetscErrorCode SetSchurPre(PC pc, PCFieldSplitSchurPreType type, Mat schur) {
    PetscBool has_entries = PETSC_FALSE;
    PetscFunctionBegin;
    if (type == PC_FIELDSPLIT_SCHUR_PRE_USER && schur) PetscCall(HasEntries(schur, &has_entries));
    if (has_entries) PetscCall(Keep(schur, &HintsOf(pc)->schur));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SetGradient(PC pc, Mat gradient) { return Keep(gradient, &HintsOf(pc)->gradient); }

static PetscErrorCode SetCoordinates(PC pc, PetscInt axes, PetscInt nodes, PetscReal *coordinates) {
    Hints *hints = HintsOf(pc);
    PetscFunctionBegin;
    PetscCall(PetscFree(hints->coordinates));
    PetscCall(PetscMalloc1((size_t)nodes * axes, &hints->coordinates));
    for (size_t at = 0; at < (size_t)nodes * axes; at++) hints->coordinates[at] = coordinates[at];
    hints->nodes = nodes;
    hints->axes = axes;
    PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode ListenForHints(PC pc, PetscBool listens) {
    PetscObject object = (PetscObject)pc;
    PetscFunctionBegin;
    PetscCall(PetscObjectComposeFunction(object, "PCSetCoordinates_C", (listens ? SetCoordinates : NULL)));
    PetscCall(PetscObjectComposeFunction(object, "PCFieldSplitSetIS_C", (listens ? SetIS : NULL)));
    PetscCall(PetscObjectComposeFunction(object, "PCFieldSplitSetSchurPre_C", (listens ? SetSchurPre : NULL)));
    PetscCall(PetscObjectComposeFunction(object, "PCHYPRESetDiscreteGradient_C", (listens ? SetGradient : NULL)));
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* PETSc's split does not say how many sets it has, so they are taken until it refuses. */
static PetscErrorCode TakeFromSplit(PC pc, Hints *hints) {
    PCFieldSplitSchurPreType type;
    PetscBool has_entries = PETSC_FALSE;
    Mat schur = NULL;
    IS set;
    PetscFunctionBegin;
    PetscCall(PetscPushErrorHandler(PetscReturnErrorHandler, NULL));
    while (!PCFieldSplitGetISByIndex(pc, hints->fields, &set) && set && !AddField(hints, set)) continue;
    if (PCFieldSplitGetSchurPre(pc, &type, &schur) || type != PC_FIELDSPLIT_SCHUR_PRE_USER) schur = NULL;
    PetscCall(PetscPopErrorHandler());
    if (schur) PetscCall(HasEntries(schur, &has_entries));
    if (has_entries) PetscCall(Keep(schur, &hints->schur));
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* Changes the type of a PC, and keeps its fields. */
PetscErrorCode BecomeBiloba(PC pc) {
    Hints hints = {0};
    PetscBool is_split;
    PetscFunctionBegin;
    PetscCall(PetscObjectTypeCompare((PetscObject)pc, PCFIELDSPLIT, &is_split));
    if (is_split) PetscCall(TakeFromSplit(pc, &hints));
    PetscCall(PCSetType(pc, BILOBA));
    *HintsOf(pc) = hints;
    PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode HintsReset(Hints *hints) {
    PetscFunctionBegin;
    for (PetscInt field = 0; field < hints->fields; field++) PetscCall(ISDestroy(&hints->sets[field]));
    PetscCall(PetscFree(hints->sets));
    PetscCall(PetscFree(hints->coordinates));
    PetscCall(MatDestroy(&hints->schur));
    PetscCall(MatDestroy(&hints->gradient));
    *hints = (Hints){0};
    PetscFunctionReturn(PETSC_SUCCESS);
}
