/* -pc_type biloba: a preconditioner under one of PETSc's methods. It also holds the options for -ksp_type biloba. */
#include "plugin.h"

/* In the order of `Preonly`. */
static const char *const PREONLY[] = {"auto", "solve", "apply"};

/* In the order of their numbers in biloba.h. */
static const char *const DEVICES[] = {"cpu", "cuda"};

/* The file that the options name, or else the names that they give, as TOML. The caller frees it. */
PetscErrorCode OptionsText(PC pc, const Solver *of, char **text) {
    const Shared *shared = pc->data;
    const char *solver = of->method;
    MPI_Comm comm = PetscObjectComm((PetscObject)pc);
    enum { MOST_BYTES = 1 << 16 };
    PetscMPIInt rank;
    int length = -1;
    PetscFunctionBegin;
    PetscCheck(!strpbrk(solver, "'\r\n") && !strpbrk(shared->type, "'\r\n"), comm, PETSC_ERR_ARG_WRONG, "biloba's names have no quotes");
    PetscCheck(!shared->config[0] || (!strcmp(solver, "auto") && !strcmp(shared->type, "auto")), comm, PETSC_ERR_ARG_INCOMP,
               "with -pc_biloba_config, name the method and the preconditioner in that file");
    PetscCall(PetscCalloc1(MOST_BYTES, text));
    if (!shared->config[0]) {
        PetscCall(PetscSNPrintf(*text, MOST_BYTES, "solver = '%s'\nprecond.type = '%s'\n%s", solver, shared->type, of->settings));
        PetscFunctionReturn(PETSC_SUCCESS);
    }
    PetscCallMPI(MPI_Comm_rank(comm, &rank));
    FILE *file = rank == 0 ? fopen(shared->config, "rb") : NULL;
    if (file) {
        length = (int)fread(*text, 1, MOST_BYTES, file);
        if (ferror(file) || length == MOST_BYTES) length = -1;
        fclose(file);
    }
    PetscCallMPI(MPI_Bcast(&length, 1, MPI_INT, 0, comm));
    if (length < 0) PetscCall(PetscFree(*text));
    PetscCheck(length >= 0, comm, PETSC_ERR_FILE_OPEN, "%s cannot be read, or is longer than 64 kB", shared->config);
    PetscCallMPI(MPI_Bcast(*text, length, MPI_CHAR, 0, comm));
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* A line at a time, so that each is indented. */
PetscErrorCode ViewText(PetscViewer viewer, const char *text) {
    PetscBool is_ascii;
    PetscFunctionBegin;
    PetscCall(PetscObjectTypeCompare((PetscObject)viewer, PETSCVIEWERASCII, &is_ascii));
    while (is_ascii && *text) {
        int length = (int)strcspn(text, "\n");
        PetscCall(PetscViewerASCIIPrintf(viewer, "  %.*s\n", length, text));
        text += length + (text[length] != '\0');
    }
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* As for PETSc's own, numbers that rule a preconditioner out only fail the solve, so that a step can be rejected. */
PetscErrorCode NoteSetUp(PC pc, int status, PetscBool is_strict) {
    PetscFunctionBegin;
    pc->failedreason = status == BILOBA_NUMERICAL ? PC_FACTOR_OTHER : PC_NOERROR;
    if (status == BILOBA_NUMERICAL && !is_strict) PetscCall(PetscInfo(pc, "%s\n", biloba_error_message()));
    else BilobaCall(pc, status);
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* The fewer, which biloba refuses on all ranks unless they are the matrix's. */
PetscErrorCode CommonRows(Vec x, Vec y, PetscInt *rows) {
    PetscInt other;
    PetscFunctionBegin;
    PetscCall(VecGetLocalSize(x, rows));
    PetscCall(VecGetLocalSize(y, &other));
    *rows = PetscMin(*rows, other);
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode Build(PC pc) {
    Shared *shared = pc->data;
    Change change;
    char *options;
    PetscBool has_entries;
    int status = BILOBA_OK;
    PetscFunctionBegin;
    PetscCall(HasEntries(pc->pmat, &has_entries));
    PetscCheck(has_entries, PetscObjectComm((PetscObject)pc), PETSC_ERR_SUP,
               "biloba's preconditioner needs the entries of a matrix, and one of type %s has none", ((PetscObject)pc->pmat)->type_name);
    PetscCall(CopyUpdate(pc, pc->pmat, &shared->source, &change));
    if (change == NEW_PATTERN || !shared->preconditioner) {
        biloba_preconditioner_destroy(&shared->preconditioner);
        PetscCall(OptionsText(pc, &(Solver)NEW_SOLVER, &options));
        status = biloba_preconditioner_create(shared->source.matrix, options, &shared->preconditioner);
        PetscCall(PetscFree(options));
    } else if (change == NEW_VALUES) {
        status = biloba_preconditioner_refresh(shared->preconditioner, shared->source.matrix);
    }
    if (status != BILOBA_OK) biloba_preconditioner_destroy(&shared->preconditioner);
    PetscCall(NoteSetUp(pc, status, pc->erroriffailure));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SetUp(PC pc) {
    Shared *shared = pc->data;
    if (shared->is_driven) return PETSC_SUCCESS;
    return shared->solves ? SolverUpdate(pc, pc->pmat, pc->erroriffailure, &shared->solver) : Build(pc);
}

/* Frees what was built for the other part. Applying the PC builds what is missing. */
static PetscErrorCode TakePart(PC pc, KSP ksp) {
    Shared *shared = pc->data;
    PetscFunctionBegin;
    PetscCall(MustSolve(pc, ksp, &shared->solves));
    if (shared->solves) {
        biloba_preconditioner_destroy(&shared->preconditioner);
        PetscCall(CopyReset(&shared->source));
    } else PetscCall(SolverReset(&shared->solver));
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* Only here does PETSc tell a PC of its KSP. */
static PetscErrorCode PreSolve(PC pc, KSP ksp, Vec b, Vec x) {
    PetscFunctionBegin;
    (void)b, (void)x;
    PetscCall(TakePart(pc, ksp));
#if PETSC_VERSION_LT(3, 24, 0)
    /* PETSc calls this function in place of the user's. */
    if (pc->presolve) PetscCall(pc->presolve(pc, ksp));
#endif
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ApplyAs(PC pc, PetscBool is_transposed, Vec x, Vec y) {
    Shared *shared = pc->data;
    const PetscScalar *from;
    PetscScalar *to;
    PetscInt rows;
    PetscFunctionBegin;
    PetscCheck(!shared->is_driven, PetscObjectComm((PetscObject)pc), PETSC_ERR_SUP, "the PC of -ksp_type biloba cannot be applied on its own");
    if (shared->solves) PetscFunctionReturn(SolveAsPC(pc, is_transposed, x, y));
    if (!shared->preconditioner) PetscCall(Build(pc));
    if (!shared->preconditioner) PetscFunctionReturn(VecSet(y, (PetscReal)INFINITY));
    PetscCall(CommonRows(x, y, &rows));
    PetscCall(VecGetArrayRead(x, &from));
    PetscCall(VecGetArrayWrite(y, &to));
    int status = biloba_preconditioner_apply_as(shared->preconditioner, is_transposed ? BILOBA_TRANSPOSED : BILOBA_PLAIN, SCALAR, rows, from, to);
    PetscCall(VecRestoreArrayWrite(y, &to));
    PetscCall(VecRestoreArrayRead(x, &from));
    BilobaCall(pc, status);
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode Apply(PC pc, Vec x, Vec y) { return ApplyAs(pc, PETSC_FALSE, x, y); }

static PetscErrorCode ApplyTranspose(PC pc, Vec x, Vec y) { return ApplyAs(pc, PETSC_TRUE, x, y); }

static PetscErrorCode SetFromOptions(PC pc, OptionItems PetscOptionsObject) {
    Shared *shared = pc->data;
    PetscFunctionBegin;
    PetscOptionsHeadBegin(PetscOptionsObject, "biloba's preconditioner");
    PetscCall(PetscOptionsString("-pc_biloba_type", "Such as amg, ilut or lu", NULL, shared->type, shared->type, sizeof shared->type, NULL));
    PetscCall(PetscOptionsString("-pc_biloba_config", "A solver's TOML file", NULL, shared->config, shared->config, sizeof shared->config, NULL));
    PetscCall(PetscOptionsInt("-pc_biloba_threads", "Of each rank, or 0 for its share of the cores", NULL, shared->threads, &shared->threads, NULL));
    PetscCall(PetscOptionsEList("-pc_biloba_device", "Where biloba solves", NULL, DEVICES, 2, DEVICES[shared->device], &shared->device, NULL));
    PetscCall(PetscOptionsEList("-pc_biloba_preonly", "What -ksp_type preonly does", NULL, PREONLY, 3, PREONLY[shared->preonly], &shared->preonly, NULL));
    PetscCall(PetscOptionsBool("-pc_biloba_coarsen_dm", "Whether a refined DM gives the coarse levels", NULL, shared->coarsens_dm, &shared->coarsens_dm, NULL));
    PetscOptionsHeadEnd();
    /* Set-up comes before the KSP shows itself, and would otherwise build for the wrong part. */
    if (!pc->setupcalled) PetscCall(TakePart(pc, NULL));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode View(PC pc, PetscViewer viewer) {
    Shared *shared = pc->data;
    if (shared->is_driven) return ViewText(viewer, "built and applied by the KSP");
    return ViewText(viewer, shared->solves ? biloba_solver_view(shared->solver.handle) : biloba_preconditioner_view(shared->preconditioner));
}

static PetscErrorCode Reset(PC pc) {
    Shared *shared = pc->data;
    PetscFunctionBegin;
    biloba_preconditioner_destroy(&shared->preconditioner);
    PetscCall(CopyReset(&shared->source));
    PetscCall(SolverReset(&shared->solver));
    PetscFunctionReturn(HintsReset(&shared->hints));
}

static PetscErrorCode Destroy(PC pc) {
    PetscFunctionBegin;
    PetscCall(Reset(pc));
    biloba_context_destroy(&((Shared *)pc->data)->context);
    PetscCall(ListenForHints(pc, PETSC_FALSE));
    PetscCall(PetscFree(pc->data));
    PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode PCCreate_Biloba(PC pc) {
    Shared *shared;
    PetscFunctionBegin;
    PetscCall(PetscNew(&shared));
    /* PETSc's programs fill the cores with ranks. */
    *shared = (Shared){.type = "auto", .threads = 1, .coarsens_dm = PETSC_TRUE, .solver = NEW_SOLVER};
    pc->data = shared;
    pc->ops->setup = SetUp;
    pc->ops->presolve = PreSolve;
    pc->ops->apply = Apply;
    pc->ops->applytranspose = ApplyTranspose;
    pc->ops->setfromoptions = SetFromOptions;
    pc->ops->view = View;
    pc->ops->reset = Reset;
    pc->ops->destroy = Destroy;
    PetscCall(ListenForHints(pc, PETSC_TRUE));
    PetscFunctionReturn(PETSC_SUCCESS);
}
