/* What PETSc calls as it loads the library. */
#include <stdio.h>
#include <string.h>

#include "plugin.h"

#if defined(OMPI_MAJOR_VERSION)
static const PetscBool IS_OPEN_MPI = PETSC_TRUE;
#else
static const PetscBool IS_OPEN_MPI = PETSC_FALSE;
#endif

/* How the running PETSc differs from the one whose headers these are. It passes no handle, and no PetscInt. */
static const char *Mismatch(void) {
    char text[1 << 13] = "", release[32];
    size_t index_bytes = 0;
    PetscDataType scalar;
    PetscBool is_known;
    int length;
    /* Another release has another name, under which the loader has just brought in a second, idle library. */
    if (PetscGlobalSize < 1) return "release";
    snprintf(release, sizeof release, " %d.%d.", PETSC_VERSION_MAJOR, PETSC_VERSION_MINOR);
    if (PetscGetVersion(text, sizeof text) || (PETSC_VERSION_RELEASE && !strstr(text, release))) return "release";
    if (MPI_Get_library_version(text, &length) || (strstr(text, "Open MPI") != NULL) != IS_OPEN_MPI) return "MPI";
    if (PetscDataTypeGetSize(PETSC_INT, &index_bytes) || index_bytes != sizeof(PetscInt)) return "index width";
    if (PetscDataTypeFromString("SCALAR", &scalar, &is_known) || scalar != PETSC_SCALAR) return "scalar type";
    if (PetscDataTypeFromString("REAL", &scalar, &is_known) || scalar != PETSC_REAL) return "precision";
    return NULL;
}

PETSC_EXTERN PetscErrorCode PetscDLLibraryRegister_biloba_petsc(void) {
    const char *mismatch = Mismatch();
    if (mismatch) {
        /* PETSc's own way to report an error takes a communicator, which may be another MPI's. */
        fprintf(stderr, "libbiloba_petsc.so was built for a PETSc with another %s: build it again, against this one\n", mismatch);
        return PETSC_ERR_LIB;
    }
    PetscFunctionBegin;
    PetscCall(PCRegister(BILOBA, PCCreate_Biloba));
    PetscCall(KSPRegister(BILOBA, KSPCreate_Biloba));
    PetscCall(RegisterFactors());
    PetscFunctionReturn(PETSC_SUCCESS);
}
