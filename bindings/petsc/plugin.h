/* What the parts of the PETSc plug-in share. */
#ifndef BILOBA_PLUGIN_H
#define BILOBA_PLUGIN_H

#include <petsc/private/kspimpl.h>
#include <petsc/private/matimpl.h>
#include <petsc/private/pcimpl.h>

#include "biloba.h"

#if PETSC_VERSION_LT(3, 18, 0)
#error "biloba's plug-in needs PETSc 3.18 or later"
#elif defined(PETSC_HAVE_MPIUNI)
#error "biloba's plug-in needs a PETSc that was built with MPI"
#elif !defined(PETSC_USE_REAL_DOUBLE) && !defined(PETSC_USE_REAL_SINGLE)
#error "biloba's plug-in needs a PETSc in double or single precision"
#endif

#if PETSC_VERSION_LT(3, 19, 0)
#define PETSC_SUCCESS 0
#endif
#if PETSC_VERSION_LT(3, 23, 0)
typedef PetscOptionItems *OptionItems;
#else
typedef PetscOptionItems OptionItems;
#endif

#define BILOBA "biloba"

enum {
#if defined(PETSC_USE_COMPLEX)
    SCALAR = sizeof(PetscReal) == sizeof(double) ? BILOBA_C64 : BILOBA_C32,
#else
    SCALAR = sizeof(PetscReal) == sizeof(double) ? BILOBA_F64 : BILOBA_F32,
#endif
    NAME_LENGTH = 64
};

/* Turns the status of a collective call on the communicator of `object` into a PETSc error. */
#define BilobaCall(object, ...)                                                                                       \
    do {                                                                                                              \
        int status_ = __VA_ARGS__;                                                                                    \
        PetscCheck(status_ == BILOBA_OK, PetscObjectComm((PetscObject)(object)), ErrorCode(status_), "biloba: %s",    \
                   biloba_error_message());                                                                           \
    } while (0)

static inline PetscErrorCode ErrorCode(int status) {
    return status == BILOBA_INVALID_INPUT ? PETSC_ERR_ARG_WRONG : status == BILOBA_LIMIT ? PETSC_ERR_MEM : PETSC_ERR_LIB;
}

/* A PETSc matrix as biloba holds it, and which one that was. */
typedef struct {
    biloba_matrix *matrix;
    /* If it has no entries: the matrix, room for its products, and how the last one failed. */
    Mat shell;
    Vec room[2];
    PetscErrorCode failure;
    PetscObjectId id, null_space;
    PetscObjectState state, pattern;
} Copy;

/* Another `Mat` is a new pattern, though its entries may be in the same places. */
typedef enum { UNCHANGED, NEW_VALUES, NEW_PATTERN } Change;

/* A solver, and the matrices that it last saw. */
typedef struct {
    char method[NAME_LENGTH];
    /* More lines of TOML. */
    const char *settings;
    PetscInt update;
    Copy a, source;
    biloba_solver *handle;
    /* Whether the preconditioner was kept for values that it has not seen. */
    PetscBool is_behind;
    PetscBool is_unfinished;
    /* Whether passing the memory limit is no error, and whether the last set-up did. */
    PetscBool may_overflow, has_overflowed;
} Solver;

#define NEW_SOLVER {.method = "auto", .settings = "", .update = BILOBA_UPDATE_AUTO}

/* What a PC does under -ksp_type preonly. */
typedef enum { PREONLY_AUTO, PREONLY_SOLVE, PREONLY_APPLY } Preonly;

/* What a program has told PETSc's own preconditioners. */
typedef struct {
    PetscInt nodes, axes, fields;
    double *coordinates;
    IS *sets;
    Mat schur, gradient;
} Hints;

/* The data of a PC, which a KSP of biloba's shares. */
typedef struct {
    char type[NAME_LENGTH], config[PETSC_MAX_PATH_LEN];
    PetscInt threads, device;
    PetscBool coarsens_dm;
    Hints hints;
    biloba_context *context;
    Copy source;
    biloba_preconditioner *preconditioner;
    /* Whether its KSP is biloba's, whose solver has a preconditioner of its own. */
    PetscBool is_driven;
    /* Whether nothing iterates around it, so that `solver` takes the place of `preconditioner`. */
    PetscBool solves;
    PetscInt preonly;
    Solver solver;
} Shared;

typedef int TakeCsr(void *data, const biloba_csr *csr);

PetscErrorCode WithCsr(Mat a, PetscBool as_doubles, TakeCsr *take, void *data, int *status);
PetscErrorCode HasEntries(Mat a, PetscBool *has_entries);
PetscErrorCode CopyUpdate(PC pc, Mat a, Copy *copy, Change *change);
PetscErrorCode CopyReset(Copy *copy);
PetscErrorCode CopyShell(biloba_context *context, Mat a, Copy *copy);
PetscErrorCode SetNullSpace(Mat a, MatNullSpace space, biloba_matrix *matrix);
PetscErrorCode SetHints(PC pc, Mat a, biloba_matrix *matrix);
PetscErrorCode SetHierarchy(DM dm, Mat a, biloba_matrix *matrix);
PetscErrorCode ListenForHints(PC pc, PetscBool listens);
PetscErrorCode BecomeBiloba(PC pc);
PetscErrorCode HintsReset(Hints *hints);
PetscErrorCode SolverReset(Solver *solver);
PetscErrorCode SolverUpdate(PC pc, Mat a, PetscBool is_strict, Solver *solver);
PetscErrorCode SolverSolve(Solver *solver, PetscBool is_transposed, Vec b, Vec x, int *status, biloba_report *report);
PetscErrorCode SolverSolveColumns(Solver *solver, PetscBool is_transposed, Mat b, Mat x, int *status, biloba_report *report);
PetscErrorCode MustSolve(PC pc, KSP ksp, PetscBool *solves);
PetscErrorCode SolveAsPC(PC pc, PetscBool is_transposed, Vec b, Vec x);
PetscErrorCode OptionsText(PC pc, const Solver *solver, char **text);
PetscErrorCode NoteSetUp(PC pc, int status, PetscBool is_strict);
PetscErrorCode CommonRows(Vec x, Vec y, PetscInt *rows);
PetscErrorCode ViewText(PetscViewer viewer, const char *text);
PetscErrorCode RegisterFactors(void);
PetscErrorCode PCCreate_Biloba(PC pc);
PetscErrorCode KSPCreate_Biloba(KSP ksp);

#endif
