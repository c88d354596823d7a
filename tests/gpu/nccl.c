// A stand-in for NCCL, with the signatures and codes of nccl.h. It works at once, on host memory,
// over MPI_COMM_WORLD, and its arithmetic is right for small whole numbers.

#include <assert.h>
#include <math.h>
#include <mpi.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { INT8, UINT8, INT32, UINT32, INT64, UINT64, FLOAT16, FLOAT32, FLOAT64, BFLOAT16 };
enum { SUM, PRODUCT, MAX, MIN, AVG, FIRST_OWN_OP };
enum { SYSTEM_ERROR = 2, IN_PROGRESS = 7 };
static const size_t BYTES[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};

typedef struct { char bytes[128]; } Id;
typedef struct { MPI_Comm mpi; int rank, size, polls_left; } Comm;
typedef struct { size_t size; unsigned magic, version; int blocking; } Config;

static int made, alive, grouped, posted;
static MPI_Request requests[64];

static struct { int is_alive, type; const void *on_device; double value; } own_ops[4];
static int ops_made, fault;

int communicators_alive(void) { return alive; }
int operations_made(void) { return ops_made; }

int operations_alive(void) {
    int count = 0;
    for (int i = 0; i < 4; i++) count += own_ops[i].is_alive;
    return count;
}

// From now on nothing travels, and each communicator has this status.
void fail_with(int status) { fault = 1 + status; }

// It starts, and fails at its first sum. The other ranks never get theirs.
static int fails_to_connect;
void fail_to_connect(int status) { fails_to_connect = 1 + status; }

static double load(int type, const void *from, size_t i) {
    switch (type) {
    case INT8: return ((const int8_t *)from)[i];
    case UINT8: return ((const uint8_t *)from)[i];
    case INT32: return ((const int32_t *)from)[i];
    case UINT32: return ((const uint32_t *)from)[i];
    case INT64: return ((const int64_t *)from)[i];
    case UINT64: return ((const uint64_t *)from)[i];
    case FLOAT32: return ((const float *)from)[i];
    case FLOAT64: return ((const double *)from)[i];
    }
    // Moved into an f32, the bits of an f16 are its value over 2^112.
    const uint32_t half = ((const uint16_t *)from)[i];
    const uint32_t bits = type == BFLOAT16 ? half << 16 : (half & 0x8000) << 16 | (half & 0x7fff) << 13;
    float value;
    memcpy(&value, &bits, sizeof value);
    return type == BFLOAT16 ? value : ldexp(value, 112);
}

static void store(int type, void *to, size_t i, double value) {
    switch (type) {
    case INT8: case UINT8: ((int8_t *)to)[i] = (int64_t)value; return;
    case INT32: case UINT32: ((int32_t *)to)[i] = (int64_t)value; return;
    case INT64: case UINT64: ((int64_t *)to)[i] = (int64_t)value; return;
    case FLOAT32: ((float *)to)[i] = value; return;
    case FLOAT64: ((double *)to)[i] = value; return;
    }
    const float narrow = type == BFLOAT16 ? value : ldexp(value, -112);
    uint32_t bits;
    memcpy(&bits, &narrow, sizeof bits);
    ((uint16_t *)to)[i] = type == BFLOAT16 ? bits >> 16 : (bits >> 16 & 0x8000) | (bits >> 13 & 0x7fff);
}

// Reduces `count` values from each rank, and keeps `kept` of the results, from `first`.
static int reduce(const void *send, void *recv, size_t count, size_t first, size_t kept, int type,
                  int op, Comm *comm) {
    assert(!comm->polls_left);
    if (fails_to_connect) fault = fails_to_connect;
    if (fault) return 0;
    const int bytes = count * BYTES[type];
    double factor = 1, factors[8];
    if (op >= FIRST_OWN_OP) {
        const int own = op - FIRST_OWN_OP;
        assert(own_ops[own].is_alive && own_ops[own].type == type);
        factor = own_ops[own].on_device ? load(type, own_ops[own].on_device, 0) : own_ops[own].value;
    }
    MPI_Allgather(&factor, 1, MPI_DOUBLE, factors, 1, MPI_DOUBLE, comm->mpi);
    void *all = malloc(bytes * comm->size + 1);
    MPI_Allgather(send, bytes, MPI_BYTE, all, bytes, MPI_BYTE, comm->mpi);
    for (size_t i = 0; i < kept; i++) {
        double x = factors[0] * load(type, all, first + i);
        for (int rank = 1; rank < comm->size; rank++) {
            const double y = factors[rank] * load(type, all, rank * count + first + i);
            x = op == PRODUCT ? x * y : op == MAX ? fmax(x, y) : op == MIN ? fmin(x, y) : x + y;
        }
        store(type, recv, i, op == AVG ? x / comm->size : x);
    }
    free(all);
    comm->polls_left = 2;
    return IN_PROGRESS;
}

const char *ncclGetErrorString(int status) { return "the stand-in failed"; }

int ncclGetUniqueId(Id *id) {
    // Its groups of ranks have different leaders.
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    memset(id, ++made + 32 * rank, sizeof *id);
    return 0;
}

int ncclCommInitRankConfig(Comm **comm, int size, Id id, int rank, Config *config) {
    assert(config->magic == 0xcafebeef && config->size >= sizeof *config && !config->blocking);
    Comm *new = *comm = calloc(1, sizeof *new);
    new->polls_left = 2;
    if (fault) return IN_PROGRESS;
    MPI_Comm_split(MPI_COMM_WORLD, id.bytes[127] & 127, rank, &new->mpi);
    MPI_Comm_rank(new->mpi, &new->rank);
    MPI_Comm_size(new->mpi, &new->size);
    alive++;
    return new->rank != rank || new->size != size ? SYSTEM_ERROR : IN_PROGRESS;
}

int ncclCommGetAsyncError(Comm *comm, int *status) {
    *status = fault ? fault - 1 : comm->polls_left ? IN_PROGRESS : 0;
    if (comm->polls_left) comm->polls_left--;
    return 0;
}

// It is called on a thread that may not call MPI, so the communicator leaks.
int ncclCommAbort(Comm *comm) { return 0; }

int ncclRedOpCreatePreMulSum(int *op, void *scalar, int type, int is_on_host, Comm *comm) {
    int own = 0;
    while (own_ops[own].is_alive) assert(++own < 4);
    own_ops[own].is_alive = 1, own_ops[own].type = type;
    own_ops[own].on_device = is_on_host ? NULL : scalar;
    own_ops[own].value = is_on_host ? load(type, scalar, 0) : 0;
    *op = FIRST_OWN_OP + own, ops_made++;
    return 0;
}

int ncclRedOpDestroy(int op, Comm *comm) {
    assert(op >= FIRST_OWN_OP && own_ops[op - FIRST_OWN_OP].is_alive);
    own_ops[op - FIRST_OWN_OP].is_alive = 0;
    return 0;
}

// Like the real one, it waits for the other ranks.
int ncclCommDestroy(Comm *comm) {
    MPI_Barrier(comm->mpi);
    MPI_Comm_free(&comm->mpi);
    free(comm);
    alive--;
    return 0;
}

int ncclGroupStart(void) { return grouped++; }

int ncclGroupEnd(void) {
    MPI_Waitall(posted, requests, MPI_STATUSES_IGNORE);
    posted = 0;
    return --grouped;
}

int ncclSend(const void *send, size_t count, int type, int peer, Comm *comm, void *stream) {
    assert(grouped && stream);
    if (fault) return 0;
    return MPI_Isend(send, count * BYTES[type], MPI_BYTE, peer, 0, comm->mpi, &requests[posted++]);
}

int ncclRecv(void *recv, size_t count, int type, int peer, Comm *comm, void *stream) {
    assert(grouped && stream);
    if (fault) return 0;
    return MPI_Irecv(recv, count * BYTES[type], MPI_BYTE, peer, 0, comm->mpi, &requests[posted++]);
}

int ncclBroadcast(const void *send, void *recv, size_t count, int type, int root, Comm *comm,
                  void *stream) {
    if (comm->rank == root) memmove(recv, send, count * BYTES[type]);
    return MPI_Bcast(recv, count * BYTES[type], MPI_BYTE, root, comm->mpi);
}

int ncclAllGather(const void *send, void *recv, size_t count, int type, Comm *comm, void *stream) {
    const int bytes = count * BYTES[type];
    return MPI_Allgather(send, bytes, MPI_BYTE, recv, bytes, MPI_BYTE, comm->mpi);
}

int ncclAllReduce(const void *send, void *recv, size_t count, int type, int op, Comm *comm,
                  void *stream) {
    return reduce(send, recv, count, 0, count, type, op, comm);
}

int ncclReduce(const void *send, void *recv, size_t count, int type, int op, int root, Comm *comm,
               void *stream) {
    return reduce(send, recv, count, 0, comm->rank == root ? count : 0, type, op, comm);
}

int ncclReduceScatter(const void *send, void *recv, size_t count, int type, int op, Comm *comm,
                      void *stream) {
    return reduce(send, recv, count * comm->size, count * comm->rank, count, type, op, comm);
}
