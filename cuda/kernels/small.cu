// A run of small products and updates, such as multigrid's last levels, in one block. A barrier
// between two costs far less than a launch.

// y = alpha A x + beta y + addends. Without `offsets` there is no matrix.
struct SmallStep {
    Number alpha, beta, factors[2];
    Array x, y, addends[2], values;
    const u64 *offsets;
    const u32 *columns;
    u32 rows;
    u32 lanes_log2;  // Of the threads for each row, at most a warp.
};

struct SmallArguments {
    Control control;
    u64 count;
    SmallStep steps[STEPS];
};

// A lane's share of a row. `read` gives the product of a value and an entry of x.
template <class Read> __device__ __forceinline__ Wide sum_of(const SmallStep &step, u32 row, u32 lane, Read read) {
    const u32 end = step.offsets[row + 1], lanes = 1u << step.lanes_log2;
    Wide sum = {};
#pragma unroll 1
    for (u32 at = step.offsets[row] + lane; at < end; at += lanes) sum = read(at, step.columns[at]) + sum;
    return sum;
}

// The types are told once a row, and not for each entry.
__device__ __forceinline__ Wide row_sum(const SmallStep &step, u32 row, u32 lane) {
    Wide sum = {};
    with_type<false, 16>(step.values.type, [&](auto value) {
        with_type<false, 16>(step.x.type, [&](auto factor) {
            const auto *values = (const decltype(value) *)step.values.start;
            const auto *x = (const decltype(factor) *)step.x.start;
            sum = sum_of(step, row, lane, [=](u32 at, u32 column) { return as<Wide>(values[at]) * as<Wide>(x[column]); });
        });
    });
    return sum;
}

KERNEL(small, SmallArguments) {
    if (has_ended(a.control)) return;
#pragma unroll 1
    for (u32 s = 0; s < a.count; s++) {
        const SmallStep &step = a.steps[s];
        const u32 lanes = 1u << step.lanes_log2, lane = threadIdx.x & (lanes - 1);
        for (u32 first = 0; first < step.rows; first += BLOCK / lanes) {
            const u32 row = first + threadIdx.x / lanes;
            Wide sum = step.offsets && row < step.rows ? row_sum(step, row, lane) : Wide{};
            for (u32 mask = lanes / 2; mask > 0; mask /= 2) sum = sum + exchanged(sum, mask);
            if (row < step.rows && lane == 0) {
                sum = as<Wide>(step.alpha) * sum;
                if (!is_zero(step.beta)) sum = as<Wide>(step.beta) * element(step.y, row) + sum;
#pragma unroll 1
                for (u32 i = 0; i < 2; i++)
                    if (step.addends[i].start)
                        sum = as<Wide>(step.factors[i]) * element(step.addends[i], row) + sum;
                set_element(step.y, row, sum);
            }
        }
        __syncthreads();
    }
}
