// y = alpha A x + beta y, with the values of A stored as `Stored` and the vectors as `Compute`.

struct Operands {
    Number alpha, beta;
    const Compute *x;
    u64 x_stride;
    Compute *y;
};

__device__ inline void write_row(const Operands &v, u64 row, Compute sum) {
    sum = as<Compute>(v.alpha) * sum;
    v.y[row] = is_zero(v.beta) ? sum : as<Compute>(v.beta) * v.y[row] + sum;
}

// Each warp's 32 rows are one slice, padded to its longest and stored a position at a time, so
// that the warp's loads are contiguous. Rows are sorted by length within each block.
struct SlicedArguments {
    Operands vectors;
    u64 rows;
    const u64 *starts;  // Of each slice's entries.
    const u32 *bases;   // What each slice's columns count from.
    const u8 *order;    // Each thread's row within its block.
    const void *columns;
    const Stored *values;
};

template <class Index> __device__ __forceinline__ void multiply_slices(const SlicedArguments &a) {
    constexpr u32 AHEAD = 4;
    const u64 thread = thread_in_grid(), slice = thread / WARP, end = a.starts[slice + 1];
    const Index *columns = (const Index *)a.columns;
    const Compute *x = a.vectors.x + a.bases[slice];
    Compute sum = {};
    // Loads are grouped, because a thread that waits for each in turn leaves the memory idle.
    for (u64 at = a.starts[slice] + thread % WARP; at < end; at += AHEAD * WARP) {
        Index column[AHEAD] = {};
        Stored value[AHEAD] = {};
        Compute factor[AHEAD] = {};
#pragma unroll
        for (u32 k = 0; k < AHEAD; k++)
            if (at + k * WARP < end)
                column[k] = columns[at + k * WARP], value[k] = a.values[at + k * WARP];
#pragma unroll
        for (u32 k = 0; k < AHEAD; k++)
            if (at + k * WARP < end) factor[k] = x[column[k]];
#pragma unroll
        for (u32 k = 0; k < AHEAD; k++) sum = as<Compute>(value[k]) * factor[k] + sum;
    }
    const u64 row = (u64)blockIdx.x * BLOCK + a.order[thread];
    if (row < a.rows) write_row(a.vectors, row, sum);
}

KERNEL(slices_16, SlicedArguments) { multiply_slices<u16>(a); }
KERNEL(slices_32, SlicedArguments) { multiply_slices<u32>(a); }

// Some rows of a matrix as CSR. Neighbouring threads share a row, and join their sums by shuffles.
struct RowsArguments {
    Operands vectors;
    u64 count;
    u64 lanes_log2;      // Of the threads for each row, at most a warp.
    const u32 *targets;  // Each row's place in y.
    const u64 *offsets;
    const u32 *columns;
    const Stored *values;
};

KERNEL(rows, RowsArguments) {
    const u32 lanes = 1u << a.lanes_log2, lane = threadIdx.x & (lanes - 1);
    const u64 row = thread_in_grid() >> a.lanes_log2;
    Compute sum = {};
    if (row < a.count) {
        const u64 end = a.offsets[row + 1];
#pragma unroll 4
        for (u64 at = a.offsets[row] + lane; at < end; at += lanes)
            sum = as<Compute>(a.values[at]) * a.vectors.x[a.columns[at] * a.vectors.x_stride] + sum;
    }
    for (u32 mask = lanes / 2; mask > 0; mask /= 2) sum = sum + exchanged(sum, mask);
    if (row < a.count && lane == 0) write_row(a.vectors, a.targets[row], sum);
}
