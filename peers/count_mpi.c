/* Counts a program's messages and collectives as biloba's profile does, through MPI's profiling interface.
   Load it with LD_PRELOAD. */

#include <mpi.h>
#include <search.h>

/* Messages, their bytes, collectives, and the bytes that they reduce or deliver to this rank. */
long long mpi_counts[4];

static long long bytes(long long count, MPI_Datatype type) {
    int size = 0;
    PMPI_Type_size(type, &size);
    return count * size;
}

static int ranks(MPI_Comm comm) {
    int size = 0;
    PMPI_Comm_size(comm, &size);
    return size;
}

static void message(long long size) { mpi_counts[0]++, mpi_counts[1] += size; }

static void collective(MPI_Comm comm, long long size) {
    if (ranks(comm) > 1) mpi_counts[2]++, mpi_counts[3] += size;
}

#define COUNTED(name, parameters, arguments, note) \
    int MPI_##name parameters { note; return PMPI_##name arguments; }

#define TO const void *s, int n, MPI_Datatype t, int to, int tag, MPI_Comm c
COUNTED(Send, (TO), (s, n, t, to, tag, c), message(bytes(n, t)))
COUNTED(Isend, (TO, MPI_Request *q), (s, n, t, to, tag, c, q), message(bytes(n, t)))
COUNTED(Irsend, (TO, MPI_Request *q), (s, n, t, to, tag, c, q), message(bytes(n, t)))
COUNTED(Issend, (TO, MPI_Request *q), (s, n, t, to, tag, c, q), message(bytes(n, t)))

#define REDUCED const void *s, void *r, int n, MPI_Datatype t, MPI_Op op
COUNTED(Allreduce, (REDUCED, MPI_Comm c), (s, r, n, t, op, c), collective(c, bytes(n, t)))
COUNTED(Iallreduce, (REDUCED, MPI_Comm c, MPI_Request *q), (s, r, n, t, op, c, q), collective(c, bytes(n, t)))
COUNTED(Reduce, (REDUCED, int root, MPI_Comm c), (s, r, n, t, op, root, c), collective(c, bytes(n, t)))
COUNTED(Scan, (REDUCED, MPI_Comm c), (s, r, n, t, op, c), collective(c, bytes(n, t)))
COUNTED(Exscan, (REDUCED, MPI_Comm c), (s, r, n, t, op, c), collective(c, bytes(n, t)))
COUNTED(Reduce_scatter_block, (REDUCED, MPI_Comm c), (s, r, n, t, op, c), collective(c, ranks(c) * bytes(n, t)))
COUNTED(Barrier, (MPI_Comm c), (c), collective(c, 0))
COUNTED(Ibarrier, (MPI_Comm c, MPI_Request *q), (c, q), collective(c, 0))
COUNTED(Bcast, (void *r, int n, MPI_Datatype t, int root, MPI_Comm c), (r, n, t, root, c), collective(c, bytes(n, t)))

static long long total(const int *counts, MPI_Datatype type, MPI_Comm comm) {
    long long sum = 0;
    for (int rank = 0; rank < ranks(comm); rank++) sum += counts[rank];
    return bytes(sum, type);
}

#define SENT const void *s, int m, MPI_Datatype u, void *r
COUNTED(Allgather, (SENT, int n, MPI_Datatype t, MPI_Comm c), (s, m, u, r, n, t, c), collective(c, ranks(c) * bytes(n, t)))
COUNTED(Alltoall, (SENT, int n, MPI_Datatype t, MPI_Comm c), (s, m, u, r, n, t, c), collective(c, ranks(c) * bytes(n, t)))
COUNTED(Allgatherv, (SENT, const int *n, const int *at, MPI_Datatype t, MPI_Comm c), (s, m, u, r, n, at, t, c),
        collective(c, total(n, t, c)))

/* A persistent send is a message each time that it is started. */
enum { MOST_PERSISTENT = 1 << 16 };
static struct Persistent { MPI_Request request; long long bytes; } sends[MOST_PERSISTENT];
static size_t send_count;

static int differ(const void *request, const void *send) {
    return *(const MPI_Request *)request != ((const struct Persistent *)send)->request;
}

static struct Persistent *send_of(const MPI_Request *request) {
    return lfind(request, sends, &send_count, sizeof *sends, differ);
}

int MPI_Send_init(TO, MPI_Request *q) {
    const int status = PMPI_Send_init(s, n, t, to, tag, c, q);
    if (send_count == MOST_PERSISTENT) PMPI_Abort(c, 1);
    sends[send_count++] = (struct Persistent){*q, bytes(n, t)};
    return status;
}

static void start(int count, const MPI_Request *requests) {
    for (int i = 0; i < count; i++)
        if (send_of(&requests[i])) message(send_of(&requests[i])->bytes);
}

static void forget(const MPI_Request *request) {
    struct Persistent *send = send_of(request);
    if (send) *send = sends[--send_count];
}

COUNTED(Start, (MPI_Request *q), (q), start(1, q))
COUNTED(Startall, (int n, MPI_Request *q), (n, q), start(n, q))
COUNTED(Request_free, (MPI_Request *q), (q), forget(q))
