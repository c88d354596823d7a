/* PETSc's side of peers/time_step.py, which describes the problem. time_step.rs is biloba's.
 *
 *     time_step MESH STATE [-blocked] [-lag N] [-copy] [-extrapolate DEGREE] [PETSc options]
 *
 * It inserts by the COO interface, or with -blocked by MatSetValuesBlocked. It sets the preconditioner up in
 * every Nth step: with -copy from a copy of the matrix, which a lagged GAMG needs to stay definite. It starts from
 * the last solution, from a polynomial through the last few, or from what -ksp_guess_type names.
 * It writes the final state, and prints one line of JSON. */
#include <petscksp.h>

enum { STEPS = 50, MOST_DEGREE = 5 };
static const double DT = 0.01;

typedef struct {
    double point[3], mass, is_cold;
} Node;

static double dot(const double *a, const double *b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

/* The lumped mass of a tetrahedron, plus DT times its stiffness at the temperatures u. */
static void element(const double *corners[4], const double u[4], double *matrix) {
    double edges[3][3], normals[4][3];
    for (int i = 0; i < 3; i++)
        for (int k = 0; k < 3; k++) edges[i][k] = corners[i + 1][k] - corners[0][k];
    for (int i = 0; i < 3; i++) {
        const double *a = edges[(i + 1) % 3], *b = edges[(i + 2) % 3];
        for (int k = 0; k < 3; k++) normals[i + 1][k] = a[(k + 1) % 3] * b[(k + 2) % 3] - a[(k + 2) % 3] * b[(k + 1) % 3];
    }
    for (int k = 0; k < 3; k++) normals[0][k] = -(normals[1][k] + normals[2][k] + normals[3][k]);
    double volume = fabs(dot(edges[0], normals[1])) / 6;
    double conductivity = sqrt(1 + fabs(u[0] + u[1] + u[2] + u[3]) / 4);
    double factor = DT * conductivity / (36 * volume);
    for (int i = 0; i < 4; i++) {
        for (int j = 0; j < 4; j++) matrix[4 * i + j] = factor * dot(normals[i], normals[j]);
        matrix[5 * i] += volume / 4;
    }
}

/* The heat that a point is given in a step. */
static double source(const double *point, int step) {
    double progress = (double)step / STEPS;
    double away[3] = {point[0] - (0.3 + 1.4 * progress), point[1] - 0.8, point[2] - 0.5};
    double bump = fmax(1 - dot(away, away) / 0.09, 0);
    return DT * 1e8 * progress * progress * bump * bump;
}

/* The seconds since the last call, once all ranks are here. */
static double lap(void) {
    static double last;
    MPI_Barrier(PETSC_COMM_WORLD);
    double start = last;
    last = MPI_Wtime();
    return last - start;
}

/* Keeps u among the earlier states, and replaces it with the next value of the polynomial through them. */
static PetscErrorCode extrapolate(Vec u, Vec *earlier, PetscInt degree, PetscInt known) {
    PetscScalar weights[MOST_DEGREE + 1];
    Vec oldest = earlier[degree];
    PetscFunctionBeginUser;
    for (PetscInt i = degree; i > 0; i--) earlier[i] = earlier[i - 1];
    earlier[0] = oldest;
    PetscCall(VecCopy(u, earlier[0]));
    PetscInt count = PetscMin(degree + 1, known);
    for (PetscInt i = 0; i < count; i++) weights[i] = i == 0 ? count : -weights[i - 1] * (count - i) / (i + 1);
    PetscCall(VecMAXPBY(u, count, weights, 0, earlier));
    PetscFunctionReturn(PETSC_SUCCESS);
}

int main(int argc, char **argv) {
    PetscCall(PetscInitialize(&argc, &argv, NULL, NULL));
    PetscBool blocked = PETSC_FALSE, copies = PETSC_FALSE;
    PetscInt lag = 1, degree = 0;
    PetscCall(PetscOptionsGetBool(NULL, NULL, "-blocked", &blocked, NULL));
    PetscCall(PetscOptionsGetBool(NULL, NULL, "-copy", &copies, NULL));
    PetscCall(PetscOptionsGetInt(NULL, NULL, "-lag", &lag, NULL));
    PetscCall(PetscOptionsGetInt(NULL, NULL, "-extrapolate", &degree, NULL));
    FILE *file = argc > 2 ? fopen(argv[1], "rb") : NULL;
    PetscCheck(file && lag > 0 && degree <= MOST_DEGREE, PETSC_COMM_WORLD, PETSC_ERR_USER, "see the usage in time_step.c");

    int64_t count, cell[4];
    Node *nodes;
    PetscCheck(fread(&count, sizeof count, 1, file) == 1, PETSC_COMM_WORLD, PETSC_ERR_FILE_READ, "the mesh is empty");
    PetscCall(PetscMalloc1(count, &nodes));
    PetscCheck(fread(nodes, sizeof *nodes, count, file) == (size_t)count, PETSC_COMM_WORLD, PETSC_ERR_FILE_READ, "the mesh is cut short");
    PetscInt size = (PetscInt)count, own = PETSC_DECIDE, end, *cells, *slots, *beyond, corners = 0, ghosts = 0;
    PetscCall(PetscSplitOwnership(PETSC_COMM_WORLD, &own, &size));
    PetscCallMPI(MPI_Scan(&own, &end, 1, MPIU_INT, MPI_SUM, PETSC_COMM_WORLD));
    PetscInt first = end - own;
    PetscSegBuffer list;
    PetscCall(PetscSegBufferCreate(sizeof(PetscInt), 1 << 20, &list));
    while (fread(cell, sizeof cell, 1, file) == 1) {
        if (cell[0] < first || cell[0] >= end) continue;
        PetscCall(PetscSegBufferGetInts(list, 4, &cells));
        for (int i = 0; i < 4; i++, corners++) cells[i] = (PetscInt)cell[i];
    }
    PetscCall(PetscSegBufferExtractAlloc(list, &cells));
    PetscCall(PetscMalloc2(corners, &slots, corners, &beyond));
    for (PetscInt i = 0; i < corners; i++)
        if (cells[i] >= end) beyond[ghosts++] = cells[i];
    PetscCall(PetscSortRemoveDupsInt(&ghosts, beyond));
    for (PetscInt i = 0; i < corners; i++) {
        PetscCall(PetscFindInt(cells[i], ghosts, beyond, &slots[i]));
        slots[i] = cells[i] < end ? cells[i] - first : own + slots[i];
    }

    /* Cold nodes get negative indices, which PETSc passes over, and then an entry on the diagonal. */
    PetscInt *unknowns, *is, *js;
    PetscScalar *values;
    PetscCount entries = 0;
    PetscCall(PetscMalloc4(corners, &unknowns, 4 * corners + own, &is, 4 * corners + own, &js, 4 * corners + own, &values));
    for (PetscInt i = 0; i < corners; i++) unknowns[i] = nodes[cells[i]].is_cold ? -1 : cells[i];
    for (PetscInt i = 0; i < corners; i++)
        for (int j = 0; j < 4; j++, entries++) is[entries] = unknowns[i], js[entries] = unknowns[i / 4 * 4 + j];
    for (PetscInt i = first; i < end; i++)
        if (nodes[i].is_cold) is[entries] = js[entries] = i, values[entries++] = 1e-3;

    Mat a, copy = NULL;
    Vec u, b, local, *earlier;
    KSP ksp;
    lap();
    PetscCall(MatCreateFromOptions(PETSC_COMM_WORLD, NULL, 1, own, own, size, size, &a));
    PetscCall(MatSetPreallocationCOO(a, entries, is, js));
    PetscCall(MatSetOption(a, MAT_SPD, PETSC_TRUE));
    PetscCall(MatSetOption(a, MAT_SPD_ETERNAL, PETSC_TRUE));
    if (blocked) PetscCall(MatSetOption(a, MAT_SUBSET_OFF_PROC_ENTRIES, PETSC_TRUE));
    PetscCall(VecCreateGhost(PETSC_COMM_WORLD, own, size, ghosts, beyond, &u));
    PetscCall(VecDuplicate(u, &b));
    PetscCall(VecDuplicateVecs(u, degree + 1, &earlier));
    PetscCall(KSPCreate(PETSC_COMM_WORLD, &ksp));
    PetscCall(KSPSetOperators(ksp, a, a));
    PetscCall(KSPSetNormType(ksp, KSP_NORM_UNPRECONDITIONED));
    PetscCall(KSPSetTolerances(ksp, 1e-8, 0, PETSC_CURRENT, 10000));
    PetscCall(KSPSetInitialGuessNonzero(ksp, PETSC_TRUE));
    PetscCall(KSPSetErrorIfNotConverged(ksp, PETSC_TRUE));
    PetscCall(KSPSetFromOptions(ksp));
    double pattern_s = lap(), steps_s = 0, inserts[STEPS];

    PetscInt iterations, set_ups = 0;
    for (int step = 1; step <= STEPS; step++) {
        lap();
        PetscCall(VecGhostUpdateBegin(u, INSERT_VALUES, SCATTER_FORWARD));
        PetscCall(VecGhostUpdateEnd(u, INSERT_VALUES, SCATTER_FORWARD));
        steps_s += lap();

        const PetscScalar *state;
        PetscScalar *load;
        PetscCall(VecGhostGetLocalForm(u, &local));
        PetscCall(VecGetArrayRead(local, &state));
        PetscCall(VecGetArrayWrite(b, &load));
        for (PetscInt at = 0; at < corners; at += 4) {
            const double *points[4];
            double temperatures[4];
            for (int i = 0; i < 4; i++) points[i] = nodes[cells[at + i]].point, temperatures[i] = state[slots[at + i]];
            element(points, temperatures, &values[4 * at]);
        }
        for (PetscInt i = 0; i < own; i++) {
            const Node *node = &nodes[first + i];
            load[i] = (1 - node->is_cold) * node->mass * (state[i] + source(node->point, step));
        }
        PetscCall(VecRestoreArrayWrite(b, &load));
        PetscCall(VecRestoreArrayRead(local, &state));
        PetscCall(VecGhostRestoreLocalForm(u, &local));
        lap();

        if (blocked) {
            PetscCall(MatZeroEntries(a));
            for (PetscInt at = 0; at < corners; at += 4)
                PetscCall(MatSetValuesBlocked(a, 4, &unknowns[at], 4, &unknowns[at], &values[4 * at], ADD_VALUES));
            for (PetscInt i = first; i < end; i++)
                if (nodes[i].is_cold) PetscCall(MatSetValue(a, i, i, 1e-3, ADD_VALUES));
            PetscCall(MatAssemblyBegin(a, MAT_FINAL_ASSEMBLY));
            PetscCall(MatAssemblyEnd(a, MAT_FINAL_ASSEMBLY));
        } else {
            PetscCall(MatSetValuesCOO(a, values, INSERT_VALUES));
        }
        steps_s += inserts[step - 1] = lap();

        PetscBool is_kept = (step - 1) % lag != 0;
        set_ups += !is_kept;
        if (copies && !is_kept) {
            PetscCall(copy ? MatCopy(a, copy, SAME_NONZERO_PATTERN) : MatDuplicate(a, MAT_COPY_VALUES, &copy));
            PetscCall(KSPSetOperators(ksp, a, copy));
        }
        PetscCall(KSPSetReusePreconditioner(ksp, is_kept));
        if (degree > 0) PetscCall(extrapolate(u, earlier, degree, step));
        PetscCall(KSPSolve(ksp, b, u));
        steps_s += lap();
    }
    PetscViewer viewer;
    PetscCall(PetscViewerBinaryOpen(PETSC_COMM_WORLD, argv[2], FILE_MODE_WRITE, &viewer));
    PetscCall(VecView(u, viewer));
    PetscCall(PetscViewerDestroy(&viewer));
    PetscCall(PetscSortReal(STEPS, inserts));
    PetscCall(KSPGetTotalIterations(ksp, &iterations));
    PetscCall(PetscPrintf(PETSC_COMM_WORLD, "{\"pattern_s\": %e, \"insert_s\": %e, \"steps_s\": %e, \"iterations\": %d, \"set_ups\": %d}\n",
                          pattern_s, inserts[STEPS / 2], steps_s, (int)iterations, (int)set_ups));
    PetscCall(PetscFinalize());
    return 0;
}
