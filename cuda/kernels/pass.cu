// A fused vector pass. The steps are data, so one kernel serves every solver.
//
// A block takes a tile of rows through all steps, and a thread keeps to the same rows throughout,
// so what a step writes or reads is in cache for the next. Sums have a fixed order: by thread, by
// shuffles within a warp, by tile, by warp, and in `finish_sums` by block.
//
// Compute  the type of the arithmetic
// WIDEST   the bytes of the widest type stored, of which a thread loads 16 at a time
// PACKS    the loads that a thread has in flight for each operand

constexpr u32 PACK = 16 / WIDEST, TILE = BLOCK * PACKS * PACK;

enum Action : u32 { FILL, UPDATE, DOT, CONJUGATE_DOT, SQUARES, TOTAL, MODULI, LARGEST };

struct Operand { Array values, weights; };

struct Step {
    u32 action, slot;
    u16 alpha_from, beta_from;  // References that take the place of `alpha` and `beta`.
    u32 checks;                 // See `has_ended`.
    Number alpha, beta;
    Operand x, y;
};

struct PassArguments {
    Control control;
    u64 rows, count;
    Step steps[STEPS];
};

// The bits of up to PACK stored values.
struct alignas(16) Raw { u32 words[4]; };
struct alignas(8) HalfRaw { u32 words[2]; };

// Where a thread's pack of a column is, and whether one aligned access covers it.
struct Place {
    u8 *start;
    u32 bytes;
    bool whole;

    __device__ Place(const Array &column, u64 row, u64 rows) {
        const u32 full = PACK * column.bytes;
        start = column.start + row * column.bytes;
        bytes = row + PACK <= rows ? full : row < rows ? (u32)(rows - row) * column.bytes : 0;
        whole = bytes == full && ((u64)start & (full - 1)) == 0;
    }
};

// Rows past the end read as zero.
__device__ inline Raw fetch(Place place) {
    Raw raw = {};
    if (place.whole && place.bytes == 16) {
        raw = *(const Raw *)place.start;
    } else if (place.whole && place.bytes == 8) {
        const HalfRaw half = *(const HalfRaw *)place.start;
        raw.words[0] = half.words[0], raw.words[1] = half.words[1];
    } else if ((((u64)place.start | place.bytes) & 3) == 0) {
#pragma unroll
        for (u32 i = 0; i < 4; i++)
            if (4 * i < place.bytes) raw.words[i] = ((const u32 *)place.start)[i];
    } else {
#pragma unroll
        for (u32 i = 0; i < 8; i++)
            if (2 * i < place.bytes)
                raw.words[i / 2] |= (u32)((const u16 *)place.start)[i] << i % 2 * 16;
    }
    return raw;
}

__device__ inline void put(Place place, Raw raw) {
    if (place.whole && place.bytes == 16) {
        *(Raw *)place.start = raw;
    } else if (place.whole && place.bytes == 8) {
        *(HalfRaw *)place.start = {{raw.words[0], raw.words[1]}};
    } else if ((((u64)place.start | place.bytes) & 3) == 0) {
#pragma unroll
        for (u32 i = 0; i < 4; i++)
            if (4 * i < place.bytes) ((u32 *)place.start)[i] = raw.words[i];
    } else {
#pragma unroll
        for (u32 i = 0; i < 8; i++)
            if (2 * i < place.bytes) ((u16 *)place.start)[i] = raw.words[i / 2] >> i % 2 * 16;
    }
}

// One thread's share of a tile.
struct Share {
    static constexpr u32 SIZE = PACKS * PACK;
    struct Bits { Raw packs[PACKS]; };
    struct Values { Compute at[SIZE]; };

    u64 first, rows;

    __device__ Place place(const Array &column, u32 pack) const {
        return Place(column, first + pack * BLOCK * PACK, rows);
    }

    __device__ __forceinline__ Bits load(const Array &column) const {
        Bits bits = {};
        if (column.start)
#pragma unroll
            for (u32 p = 0; p < PACKS; p++) bits.packs[p] = fetch(place(column, p));
        return bits;
    }

    __device__ __forceinline__ static Values decode(const Array &column, const Bits &bits) {
        Values values = {};
        with_type<false, WIDEST>(column.type, [&](auto example) {
#pragma unroll
            for (u32 p = 0; p < PACKS; p++) {
                decltype(example) stored[PACK];
                memcpy(stored, &bits.packs[p], sizeof stored);
#pragma unroll
                for (u32 i = 0; i < PACK; i++) values.at[p * PACK + i] = as<Compute>(stored[i]);
            }
        });
        return values;
    }

    __device__ __forceinline__ Values weighted(const Operand &x, const Bits &bits) const {
        Values values = decode(x.values, bits);
        if (x.weights.start) {
            const Values weights = decode(x.weights, load(x.weights));
#pragma unroll
            for (u32 i = 0; i < SIZE; i++) values.at[i] = weights.at[i] * values.at[i];
        }
        return values;
    }

    __device__ __forceinline__ void store(const Array &column, const Values &values) const {
        Bits bits = {};
        with_type<true, WIDEST>(column.type, [&](auto example) {
#pragma unroll
            for (u32 p = 0; p < PACKS; p++) {
                decltype(example) stored[PACK];
#pragma unroll
                for (u32 i = 0; i < PACK; i++)
                    stored[i] = as<decltype(example)>(values.at[p * PACK + i]);
                // Copied straight into `bits`, the several types would keep it out of registers.
                u32 words[4] = {};
                memcpy(words, stored, sizeof stored);
                bits.packs[p] = {{words[0], words[1], words[2], words[3]}};
            }
        });
#pragma unroll
        for (u32 p = 0; p < PACKS; p++) put(place(column, p), bits.packs[p]);
    }
};

__device__ __forceinline__ Wide summed(const Step &step, const Share::Values &x,
                                       const Share::Values &y) {
    Wide sum = {};
    auto add = [&](auto term) {
#pragma unroll
        for (u32 i = 0; i < Share::SIZE; i++)
            sum = merged(step.action == LARGEST, sum,
                         as<Wide>(term(as<Wide>(x.at[i]), as<Wide>(y.at[i]))));
    };
    switch (step.action) {
    case DOT: add([](Wide u, Wide v) { return u * v; }); break;
    case CONJUGATE_DOT: add([](Wide u, Wide v) { return conjugate(u) * v; }); break;
    case TOTAL: add([](Wide u, Wide) { return u; }); break;
    case SQUARES:
        add([&](Wide u, Wide) {
            const f64 real = step.alpha.re * re(u), imaginary = step.alpha.re * im(u);
            return real * real + imaginary * imaginary;
        });
        break;
    default: add([](Wide u, Wide) { return modulus(u); });
    }
    return sum;
}

KERNEL(pass, PassArguments) {
    __shared__ Wide sums[STEPS][WARPS];
    __shared__ Number alphas[STEPS], betas[STEPS];
    __shared__ bool is_skipped[STEPS];
    if (threadIdx.x < a.count) {
        const Step &step = a.steps[threadIdx.x];
        const Number alpha = step.alpha_from ? value_of(*a.control.recurrence, step.alpha_from) : step.alpha;
        const Number beta = step.beta_from ? value_of(*a.control.recurrence, step.beta_from) : step.beta;
        const bool adds_nothing = step.alpha_from && is_zero(alpha) && beta.re == 1 && beta.im == 0;
        alphas[threadIdx.x] = alpha, betas[threadIdx.x] = beta;
        is_skipped[threadIdx.x] = adds_nothing || has_ended(a.control, step.checks);
    }
    const u32 warp = threadIdx.x / WARP;
    const bool first_lane = threadIdx.x % WARP == 0;
    if (first_lane)
        for (u32 s = 0; s < a.count; s++) sums[s][warp] = {};
    __syncthreads();

    for (u64 tile = (u64)blockIdx.x * TILE; tile < a.rows; tile += (u64)gridDim.x * TILE) {
        const Share share = {tile + threadIdx.x * PACK, a.rows};
#pragma unroll 1
        for (u32 s = 0; s < a.count; s++) {
            if (is_skipped[s]) continue;
            const Step &step = a.steps[s];
            const bool writes = step.action <= UPDATE, reads_y = !writes || !is_zero(betas[s]);
            // Both loads are under way before either value is needed.
            const Share::Bits x_bits = share.load(step.x.values);
            const Share::Bits y_bits = reads_y ? share.load(step.y.values) : Share::Bits{};
            Share::Values x = share.weighted(step.x, x_bits);
            const Share::Values y = share.weighted(step.y, y_bits);
            if (writes) {
                const Compute alpha = as<Compute>(alphas[s]), beta = as<Compute>(betas[s]);
                const bool copies = alphas[s].re == 1 && alphas[s].im == 0;
#pragma unroll
                for (u32 i = 0; i < Share::SIZE; i++) {
                    // A complex product with one would turn infinity into NaN.
                    if (!copies || sizeof(Wide) == 8) x.at[i] = alpha * x.at[i];
                    if (step.action == FILL) x.at[i] = alpha;
                    if (reads_y) x.at[i] = beta * y.at[i] + x.at[i];
                }
                share.store(step.y.values, x);
            } else {
                const bool largest = step.action == LARGEST;
                const Wide sum = merged_over_warp(largest, summed(step, x, y));
                if (first_lane) sums[s][warp] = merged(largest, sums[s][warp], sum);
            }
        }
    }

    if (!a.control.sums) return;
    __syncthreads();
    if (threadIdx.x < a.count && a.steps[threadIdx.x].action > UPDATE) {
        const Step &step = a.steps[threadIdx.x];
        Wide sum = {};
        for (u32 w = 0; w < WARPS; w++)
            sum = merged(step.action == LARGEST, sum, sums[threadIdx.x][w]);
        post_partial(a.control, step.slot, sum);
    }
    finish_sums(a.control);
}

// For instructions that follow no sum of this GPU's own.
KERNEL(program, Control) {
    if (threadIdx.x == 0) run_program(a);
}
