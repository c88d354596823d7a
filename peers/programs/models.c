/* Seven ordinary PETSc programs, which take their solver from the options: models -model NAME [OPTIONS].
   It prints the seconds in the linear solver, set-up included, its iterations, and the norm of the result. */
#include <petsc.h>

static double seconds, started;
static PetscInt iterations, failures;

/* The time within any of these events is the linear solver's. */
static const char *const EVENTS[] = {"KSPSetUp", "PCSetUp", "PCSetUpOnBlocks", "KSPSolve", "KSPSolveTranspos"};
static PetscLogEvent events[5];
static int depth;

static PetscErrorCode Enter(PetscLogEvent event, int thread, PetscObject a, PetscObject b, PetscObject c, PetscObject d) {
    for (int at = 0; at < 5; at++)
        if (event == events[at] && depth++ == 0) {
            PetscCall(PetscBarrier(NULL));
            started = MPI_Wtime();
        }
    return PETSC_SUCCESS;
}

static PetscErrorCode Leave(PetscLogEvent event, int thread, PetscObject a, PetscObject b, PetscObject c, PetscObject d) {
    for (int at = 0; at < 5; at++)
        if (event == events[at] && --depth == 0) seconds += MPI_Wtime() - started;
    return PETSC_SUCCESS;
}

static PetscErrorCode Count(KSP ksp, Vec b, Vec x, void *unused) {
    KSPConvergedReason reason;
    PetscInt count;
    PetscCall(KSPGetIterationNumber(ksp, &count));
    PetscCall(KSPGetConvergedReason(ksp, &reason));
    iterations += count;
    failures += reason < 0;
    return PETSC_SUCCESS;
}

static PetscErrorCode Time(SNES snes) {
    KSP ksp;
    PetscCall(SNESGetKSP(snes, &ksp));
    PetscCall(PetscLogLegacyCallbacksBegin(Enter, Leave, NULL, NULL));
    for (int at = 0; at < 5; at++) {
        PetscCall(PetscLogEventGetId(EVENTS[at], &events[at]));
        PetscCheck(events[at] >= 0, PETSC_COMM_WORLD, PETSC_ERR_PLIB, "PETSc has no event %s", EVENTS[at]);
    }
    return KSPSetPostSolve(ksp, Count, NULL);
}

/* Finite differences on the unit square. Rows are multiplied by the area of a cell. */

#define AT(u, i, j, k) (u)[j][(i) * info->dof + (k)]
#define LAPLACE(u, k) (4 * AT(u, i, j, k) - AT(u, i - 1, j, k) - AT(u, i + 1, j, k) - AT(u, i, j - 1, k) - AT(u, i, j + 1, k))
#define UPWIND(u, k, vx, vy)                                                                                            \
    ((vx) * ((vx) > 0 ? AT(u, i, j, k) - AT(u, i - 1, j, k) : AT(u, i + 1, j, k) - AT(u, i, j, k)) +                    \
     (vy) * ((vy) > 0 ? AT(u, i, j, k) - AT(u, i, j - 1, k) : AT(u, i, j + 1, k) - AT(u, i, j, k)))
#define EACH_POINT                                                                                                      \
    for (PetscInt j = info->ys; j < info->ys + info->ym; j++)                                                           \
        for (PetscInt i = info->xs; i < info->xs + info->xm; i++)
#define IS_WALL (i == 0 || j == 0 || i == info->mx - 1 || j == info->my - 1)

static PetscErrorCode Bratu(DMDALocalInfo *info, void *given, void *result, void *unused) {
    PetscScalar **u = given, **f = result, h = 1.0 / (info->mx - 1);
    EACH_POINT {
        /* The walls are zero, and are left out so that the Jacobian is symmetric. */
        PetscScalar around = IS_WALL ? 0 : (i > 1) * u[j][i - 1] + (i < info->mx - 2) * u[j][i + 1] + (j > 1) * u[j - 1][i] + (j < info->my - 2) * u[j + 1][i];
        f[j][i] = 4 * u[j][i] - around - (IS_WALL ? 0 : 6 * h * h * exp(u[j][i]));
    }
    return PETSC_SUCCESS;
}

/* Two velocities, the vorticity and the temperature, under a moving lid and between a cold and a hot wall. */
static PetscErrorCode Cavity(DMDALocalInfo *info, void *given, void *result, void *unused) {
    const PetscReal lid = 50, grashof = 100, h = 1.0 / (info->mx - 1);
    PetscScalar **u = given, **f = result;
    EACH_POINT {
        PetscScalar vx = AT(u, i, j, 0), vy = AT(u, i, j, 1);
        if (IS_WALL) {
            PetscInt di = (i == 0) - (i == info->mx - 1), dj = di ? 0 : (j == 0) - (j == info->my - 1);
            AT(f, i, j, 0) = vx - (dj < 0 ? lid : 0);
            AT(f, i, j, 1) = vy;
            AT(f, i, j, 2) = AT(u, i, j, 2) - (di * (AT(u, i + di, j, 1) - vy) - dj * (AT(u, i, j + dj, 0) - vx)) / h;
            AT(f, i, j, 3) = AT(u, i, j, 3) - (di ? di < 0 : AT(u, i, j + dj, 3));
            continue;
        }
        AT(f, i, j, 0) = LAPLACE(u, 0) - h / 2 * (AT(u, i, j + 1, 2) - AT(u, i, j - 1, 2));
        AT(f, i, j, 1) = LAPLACE(u, 1) + h / 2 * (AT(u, i + 1, j, 2) - AT(u, i - 1, j, 2));
        AT(f, i, j, 2) = LAPLACE(u, 2) + h * UPWIND(u, 2, vx, vy) - grashof * h / 2 * (AT(u, i + 1, j, 3) - AT(u, i - 1, j, 3));
        AT(f, i, j, 3) = LAPLACE(u, 3) + h * UPWIND(u, 3, vx, vy);
    }
    return PETSC_SUCCESS;
}

/* The concentration and the chemical potential. */
static PetscErrorCode CahnHilliard(DMDALocalInfo *info, PetscReal t, void *given, void *change, void *result, void *unused) {
    PetscScalar **u = given, **rate = change, **f = result, area = 1.0 / (info->mx * info->my);
    EACH_POINT {
        PetscScalar c = AT(u, i, j, 0);
        AT(f, i, j, 0) = area * AT(rate, i, j, 0) + LAPLACE(u, 1);
        AT(f, i, j, 1) = area * (AT(u, i, j, 1) - c * c * c + c) - 2e-4 * LAPLACE(u, 0);
    }
    return PETSC_SUCCESS;
}

/* A substance that diffuses, reacts and is stirred. */
static PetscErrorCode Stirred(DMDALocalInfo *info, PetscReal t, void *given, void *change, void *result, void *unused) {
    PetscScalar **u = given, **rate = change, **f = result, h = 1.0 / info->mx;
    EACH_POINT {
        PetscScalar vx = sin(2 * PETSC_PI * j * h), vy = cos(2 * PETSC_PI * i * h);
        f[j][i] = h * h * (rate[j][i] + u[j][i] * u[j][i] * u[j][i]) + 0.02 * LAPLACE(u, 0) + h * UPWIND(u, 0, vx, vy);
    }
    return PETSC_SUCCESS;
}

static PetscErrorCode Grid(DMBoundaryType boundary, PetscInt points, PetscInt unknowns, DM *dm, Vec *u) {
    PetscCall(DMDACreate2d(PETSC_COMM_WORLD, boundary, boundary, DMDA_STENCIL_STAR, points, points, PETSC_DECIDE, PETSC_DECIDE, unknowns, 1, NULL, NULL, dm));
    PetscCall(DMSetFromOptions(*dm));
    PetscCall(DMSetUp(*dm));
    PetscCall(DMDASetUniformCoordinates(*dm, 0, 1, 0, 1, 0, 0));
    return DMCreateGlobalVector(*dm, u);
}

static PetscErrorCode Newton(DM dm, Vec u) {
    SNES snes;
    PetscCall(SNESCreate(PETSC_COMM_WORLD, &snes));
    PetscCall(SNESSetDM(snes, dm));
    PetscCall(SNESSetErrorIfNotConverged(snes, PETSC_TRUE));
    PetscCall(SNESSetFromOptions(snes));
    PetscCall(Time(snes));
    PetscCall(SNESSolve(snes, NULL, u));
    return SNESDestroy(&snes);
}

/* With an adjoint, `u` becomes the gradient of half its final norm squared. */
static PetscErrorCode Steps(DM dm, PetscReal step, PetscBool has_adjoint, Vec u) {
    DMDALocalInfo known, *info = &known;
    PetscScalar **values;
    SNES snes;
    Vec gradient;
    TS ts;
    PetscCall(DMDAGetLocalInfo(dm, info));
    PetscCall(DMDAVecGetArray(dm, u, &values));
    EACH_POINT {
        PetscReal x = 2 * PETSC_PI * i / info->mx, y = 2 * PETSC_PI * j / info->my;
        AT(values, i, j, 0) = 0.1 + 0.4 * sin(3 * x + cos(5 * y)) * cos(4 * y + sin(2 * x));
    }
    PetscCall(DMDAVecRestoreArray(dm, u, &values));
    PetscCall(TSCreate(PETSC_COMM_WORLD, &ts));
    PetscCall(TSSetDM(ts, dm));
    PetscCall(TSSetType(ts, TSBEULER));
    PetscCall(TSSetTimeStep(ts, step));
    PetscCall(TSSetMaxSteps(ts, 5));
    PetscCall(TSSetExactFinalTime(ts, TS_EXACTFINALTIME_STEPOVER));
    if (has_adjoint) PetscCall(TSSetSaveTrajectory(ts));
    PetscCall(TSSetFromOptions(ts));
    PetscCall(TSGetSNES(ts, &snes));
    PetscCall(Time(snes));
    PetscCall(TSSolve(ts, u));
    if (has_adjoint) {
        PetscCall(VecDuplicate(u, &gradient));
        PetscCall(VecCopy(u, gradient));
        PetscCall(TSSetCostGradients(ts, 1, &gradient, NULL));
        PetscCall(TSAdjointSolve(ts));
        PetscCall(VecCopy(gradient, u));
    }
    PetscCall(TSDestroy(&ts));
    return has_adjoint ? VecDestroy(&gradient) : PETSC_SUCCESS;
}

/* Finite elements, as terms of a weak form. */

#define STATE                                                                                                           \
    PetscInt dim, PetscInt fields, PetscInt others, const PetscInt at[], const PetscInt slope_at[], const PetscScalar u[], \
        const PetscScalar rate[], const PetscScalar slope[], const PetscInt other_at[], const PetscInt other_slope_at[], \
        const PetscScalar other[], const PetscScalar other_rate[], const PetscScalar other_slope[], PetscReal t
#define PLACE const PetscReal x[], PetscInt count, const PetscScalar constants[], PetscScalar out[]
#define TERM(name) static void name(STATE, PLACE)
#define DERIVATIVE(name) static void name(STATE, PetscReal shift, PLACE)
#define PAIRS                                                                                                           \
    for (PetscInt c = 0; c < dim; c++)                                                                                  \
        for (PetscInt d = 0; d < dim; d++)

static PetscReal inertia;

TERM(Convection) { PAIRS out[c] += inertia * u[d] * slope[c * dim + d]; }
TERM(Viscous) { PAIRS out[c * dim + d] = slope[c * dim + d] - (c == d) * u[dim]; }
TERM(Divergence) { PAIRS out[0] -= (c == d) * slope[c * dim + d]; }
DERIVATIVE(ConvectionByValue) { PAIRS out[c * dim + d] = inertia * slope[c * dim + d]; }
DERIVATIVE(ConvectionBySlope) { PAIRS out[(c * dim + c) * dim + d] = inertia * u[d]; }
DERIVATIVE(ViscousBySlope) { PAIRS out[((c * dim + c) * dim + d) * dim + d] = 1; }
DERIVATIVE(MinusTrace) { PAIRS out[c * dim + d] = -(c == d); }

TERM(Weight) { out[dim - 1] = 1; }
TERM(Stress) {
    PAIRS {
        out[c * dim + d] += slope[c * dim + d] + slope[d * dim + c];
        out[c * dim + c] += 1.5 * slope[d * dim + d];
    }
}
DERIVATIVE(StressBySlope) {
    PAIRS {
        out[((c * dim + c) * dim + d) * dim + d] += 1;
        out[((c * dim + d) * dim + d) * dim + c] += 1;
        out[((c * dim + d) * dim + c) * dim + d] += 1.5;
    }
}

/* On the left wall, fluid enters the upper half. A solid is held on its floor. */
static PetscErrorCode Wall(PetscInt dim, PetscReal t, const PetscReal x[], PetscInt count, PetscScalar *u, void *unused) {
    for (PetscInt c = 0; c < count; c++) u[c] = 0;
    if (dim == 2 && x[0] < 1e-9) u[0] = PetscMax(0, 16 * (x[1] - 0.5) * (1 - x[1]));
    return PETSC_SUCCESS;
}

static PetscErrorCode Elements(PetscBool is_solid, DM *dm, Vec *u) {
    PetscInt dim, walls[] = {1, 3, 4};
    PetscFE space;
    DMLabel label;
    PetscDS form;
    PetscCall(DMCreate(PETSC_COMM_WORLD, dm));
    PetscCall(DMSetType(*dm, DMPLEX));
    PetscCall(DMSetFromOptions(*dm));
    PetscCall(DMGetDimension(*dm, &dim));
    for (PetscInt field = 0; field < 2 - is_solid; field++) {
        PetscCall(PetscFECreateLagrange(PETSC_COMM_SELF, dim, field ? 1 : dim, PETSC_FALSE, is_solid ? 1 : 2 - field, 2 - is_solid, &space));
        PetscCall(PetscObjectSetName((PetscObject)space, field ? "p" : "u"));
        PetscCall(DMSetField(*dm, field, NULL, (PetscObject)space));
        PetscCall(PetscFEDestroy(&space));
    }
    PetscCall(DMCreateDS(*dm));
    PetscCall(DMGetDS(*dm, &form));
    PetscCall(PetscDSSetResidual(form, 0, is_solid ? Weight : Convection, is_solid ? Stress : Viscous));
    if (is_solid) PetscCall(PetscDSSetJacobian(form, 0, 0, NULL, NULL, NULL, StressBySlope));
    else {
        PetscCall(PetscDSSetResidual(form, 1, Divergence, NULL));
        PetscCall(PetscDSSetJacobian(form, 0, 0, ConvectionByValue, ConvectionBySlope, NULL, ViscousBySlope));
        PetscCall(PetscDSSetJacobian(form, 0, 1, NULL, NULL, MinusTrace, NULL));
        PetscCall(PetscDSSetJacobian(form, 1, 0, NULL, MinusTrace, NULL, NULL));
    }
    PetscCall(DMGetLabel(*dm, "Face Sets", &label));
    PetscCall(DMAddBoundary(*dm, DM_BC_ESSENTIAL, "walls", label, is_solid ? 1 : 3, walls, 0, 0, NULL, (void (*)(void))Wall, NULL, NULL, NULL));
    PetscCall(DMPlexSetSNESLocalFEM(*dm, PETSC_FALSE, NULL));
    return DMCreateGlobalVector(*dm, u);
}

static PetscErrorCode RigidBody(DM dm, PetscInt original, PetscInt field, MatNullSpace *modes) { return DMPlexCreateRigidBody(dm, field, modes); }

int main(int argc, char **argv) {
    enum { BRATU, CAVITY, STOKES, ELASTICITY, NAVIER_STOKES, CAHN_HILLIARD, ADJOINT, MODELS };
    const char *const names[] = {"bratu", "cavity", "stokes", "elasticity", "navier_stokes", "cahn_hilliard", "adjoint"};
    PetscInt model = BRATU, rows;
    PetscReal norm;
    DM dm;
    Vec u;
    PetscCall(PetscInitialize(&argc, &argv, NULL, NULL));
    PetscCall(PetscOptionsGetEList(NULL, NULL, "-model", names, MODELS, &model, NULL));
    if (model == BRATU || model == CAVITY) {
        PetscCall(Grid(DM_BOUNDARY_NONE, 9, model == CAVITY ? 4 : 1, &dm, &u));
        PetscCall(DMDASNESSetFunctionLocal(dm, INSERT_VALUES, model == CAVITY ? Cavity : Bratu, NULL));
        PetscCall(Newton(dm, u));
    } else if (model == CAHN_HILLIARD || model == ADJOINT) {
        PetscCall(Grid(DM_BOUNDARY_PERIODIC, 15, model == ADJOINT ? 1 : 2, &dm, &u));
        PetscCall(DMDATSSetIFunctionLocal(dm, INSERT_VALUES, model == ADJOINT ? Stirred : CahnHilliard, NULL));
        PetscCall(Steps(dm, model == ADJOINT ? 0.05 : 1e-4, model == ADJOINT, u));
    } else {
        inertia = model == NAVIER_STOKES ? 100 : 0;
        PetscCall(Elements(model == ELASTICITY, &dm, &u));
        if (model == ELASTICITY) PetscCall(DMSetNearNullSpaceConstructor(dm, 0, RigidBody));
        PetscCall(Newton(dm, u));
    }
    PetscCall(VecNorm(u, NORM_2, &norm));
    PetscCall(VecGetSize(u, &rows));
    PetscCall(PetscPrintf(PETSC_COMM_WORLD, "%g %" PetscInt_FMT " %" PetscInt_FMT " %.9e\n", seconds, iterations, rows, norm));
    PetscCall(VecDestroy(&u));
    PetscCall(DMDestroy(&dm));
    PetscCall(PetscFinalize());
    return failures > 0;
}
