// y = alpha A x + beta y + addends, and the dot of y with another vector.
//
// Stored   the type of the values of A
// Compute  the type of the vectors
// SIZE     the rows and columns of a dense block, or 1

struct Operands {
    Number alpha, beta, factors[2];
    const Compute *x;
    u64 x_stride;
    Compute *y;
    const Compute *addends[2], *dot_with;  // Each may be null.
};

__device__ inline void write_row(const Operands &v, u64 row, Compute sum, Wide &dot) {
    sum = as<Compute>(v.alpha) * sum;
    if (!is_zero(v.beta)) sum = as<Compute>(v.beta) * v.y[row] + sum;
#pragma unroll
    for (u32 i = 0; i < 2; i++)
        if (v.addends[i]) sum = as<Compute>(v.factors[i]) * v.addends[i][row] + sum;
    v.y[row] = sum;
    if (v.dot_with) dot = conjugate(as<Wide>(v.dot_with[row])) * as<Wide>(sum) + dot;
}

__device__ inline void finish_dot(const Control &control, Wide dot) {
    if (!control.sums) return;
    dot = merged_over_block(false, dot);
    if (threadIdx.x == 0) post_partial(control, 0, dot);
    finish_sums(control);
}

// A thread has one node, which is SIZE rows. Each warp's 32 nodes are one slice, padded to its longest
// and stored a value at a time, so that the warp's loads are contiguous. Nodes are sorted by length
// within each tile of BLOCK.
struct SlicedArguments {
    Control control;
    Operands vectors;
    u64 tiles, rows;
    u64 missing;        // The rows of the first node that lie before row 0.
    const u64 *starts;  // Of each slice's blocks.
    const u32 *bases;   // What each slice's columns count from.
    const u8 *order;    // Each thread's node within its tile.
    const void *columns;
    const Stored *values;
};

template <class Index> __device__ __forceinline__ void multiply_slices(const SlicedArguments &a) {
    constexpr u32 AHEAD = SIZE == 1 ? 4 : SIZE == 2 ? 2 : 1, AREA = SIZE * SIZE;
    const Index *columns = (const Index *)a.columns;
    const u64 tiles = has_ended(a.control) ? 0 : a.tiles;
    const u32 lane = threadIdx.x % WARP;
    Wide dot = {};
    for (u64 tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
        const u64 thread = tile * BLOCK + threadIdx.x, slice = thread / WARP, end = a.starts[slice + 1];
        const Compute *x = a.vectors.x + a.bases[slice];
        Compute sum[SIZE] = {};
        // Loads are grouped, because a thread that waits for each in turn leaves the memory idle.
        for (u64 at = a.starts[slice]; at < end; at += AHEAD * WARP) {
            Index column[AHEAD] = {};
            Stored value[AHEAD][AREA] = {};
            Compute factor[AHEAD][SIZE] = {};
#pragma unroll
            for (u32 k = 0; k < AHEAD; k++)
                if (at + k * WARP < end) {
                    column[k] = columns[at + k * WARP + lane];
#pragma unroll
                    for (u32 e = 0; e < AREA; e++)
                        value[k][e] = a.values[(at + k * WARP) * AREA + e * WARP + lane];
                }
#pragma unroll
            for (u32 k = 0; k < AHEAD; k++)
#pragma unroll
                for (u32 j = 0; j < SIZE; j++)
                    if (at + k * WARP < end) factor[k][j] = x[column[k] + j];
#pragma unroll
            for (u32 k = 0; k < AHEAD; k++)
#pragma unroll
                for (u32 e = 0; e < AREA; e++)
                    sum[e / SIZE] = as<Compute>(value[k][e]) * factor[k][e % SIZE] + sum[e / SIZE];
        }
        // The rows before row 0 wrap around, and so count as past the last.
        const u64 top = (tile * BLOCK + a.order[thread]) * SIZE - a.missing;
#pragma unroll
        for (u32 i = 0; i < SIZE; i++)
            if (top + i < a.rows) write_row(a.vectors, top + i, sum[i], dot);
    }
    finish_dot(a.control, dot);
}

KERNEL(slices_16, SlicedArguments) { multiply_slices<u16>(a); }
KERNEL(slices_32, SlicedArguments) { multiply_slices<u32>(a); }

#if SIZE == 1

// Consecutive entries, and the place of their sum in y.
struct Segment { u64 start; u32 length, target; };

// Segments of similar lengths. Neighbouring threads share one, and join their sums by shuffles.
struct Bin {
    const Segment *segments;
    u64 count;
    u64 lanes_log2;  // Of the threads for each segment, at most a warp.
    u64 end_tile;
};

struct RowsArguments {
    Control control;
    Operands vectors;
    Bin bins[BINS];  // The last one's segments are of `pieces`, and not of the matrix.
    const u32 *columns;
    const Stored *values;
    const Compute *pieces;
};

KERNEL(rows, RowsArguments) {
    const u64 tiles = has_ended(a.control) ? 0 : a.bins[BINS - 1].end_tile;
    Wide dot = {};
    u32 b = 0;
    for (u64 tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
        while (tile >= a.bins[b].end_tile) b++;
        const Bin &bin = a.bins[b];
        const u32 lanes = 1u << bin.lanes_log2, lane = threadIdx.x & (lanes - 1);
        const u64 first_tile = b ? a.bins[b - 1].end_tile : 0;
        const u64 index = ((tile - first_tile) * BLOCK + threadIdx.x) >> bin.lanes_log2;
        const Segment segment = index < bin.count ? bin.segments[index] : Segment{};
        const u64 end = segment.start + segment.length;
        Compute sum = {};
        if (b == BINS - 1) {
            for (u64 at = segment.start + lane; at < end; at += lanes) sum = a.pieces[at] + sum;
        } else {
#pragma unroll 4
            for (u64 at = segment.start + lane; at < end; at += lanes)
                sum = as<Compute>(a.values[at]) * a.vectors.x[a.columns[at] * a.vectors.x_stride] + sum;
        }
        for (u32 mask = lanes / 2; mask > 0; mask /= 2) sum = sum + exchanged(sum, mask);
        if (index < bin.count && lane == 0) write_row(a.vectors, segment.target, sum, dot);
    }
    finish_dot(a.control, dot);
}

#endif
