// What lets an iteration run without the host: sums that are finished by the launch that starts
// them, and a recurrence's scalars. `cuda/src/control.rs` is the host's side.
//
// Wide  the type of the sums

enum Ending : u32 { RUNNING, CONVERGED, NOT_FINITE, BREAKDOWN, INDEFINITE };
enum Operation : u32 { DIVIDE, EXPECT_SIGN, END_ITERATION };

// The low byte of a reference holds a register's age and index. Without `PRESENT` there is none.
enum : u32 { PRESENT = 1 << 8, REAL = 1 << 9, ROOT = 1 << 10, CONJUGATE = 1 << 11, NEGATED = 1 << 12 };

struct Recurrence {
    u32 since_end;  // Zero while it runs. Then 1, and one more with each later instruction.
    u32 ending;
    u32 bank;       // Counts every END_ITERATION, and so picks the newest registers.
    u32 iterations;
    u64 first_sign;
    f64 target;
    f64 residuals[LOG];
    Number registers[BANKS][REGISTERS];
};
static_assert(sizeof(Recurrence) == RecurrenceBytes);

struct Instruction { u32 operation, to, x, y; };

// The first argument of each kernel that an iteration launches.
struct Control {
    Recurrence *recurrence;  // Null outside a recurrence.
    Number *partials;        // For each sum, one for each block.
    u32 *arrivals;
    Number *totals;          // If null, the sums go to the registers from `first_register` on.
    u32 sums, first_register;
    u32 largest;             // One bit for each sum that is a maximum.
    u32 length;
    Instruction program[PROGRAM];
};

// Whether the recurrence had ended before its last `checks` instructions.
__device__ inline bool has_ended(const Control &control, u32 checks = 0) {
    return control.recurrence && control.recurrence->since_end > checks;
}

__device__ inline Number &place_of(Recurrence &state, u32 reference) {
    const u32 age = (reference & 0xff) / REGISTERS;
    return state.registers[(state.bank - age) % BANKS][reference % REGISTERS];
}

__device__ inline Number value_of(Recurrence &state, u32 reference) {
    Number x = place_of(state, reference);
    if (reference & REAL) x.im = 0;
    if (reference & ROOT) x = {sqrt(x.re), 0};
    if (reference & CONJUGATE) x.im = -x.im;
    return reference & NEGATED ? Number{-x.re, -x.im} : x;
}

__device__ inline bool is_finite(Number x) { return isfinite(x.re) && isfinite(x.im); }

// Squares no modulus, so it does not overflow early (Smith, Comm. ACM 5(8), 1962).
__device__ inline Number divided(Number x, Number y) {
    if (fabs(y.im) > fabs(y.re)) x = {x.im, -x.re}, y = {y.im, -y.re};
    const f64 ratio = y.im / y.re, scale = y.re + y.im * ratio;
    return {(x.re + x.im * ratio) / scale, (x.im - x.re * ratio) / scale};
}

// For one thread, while no other reads the recurrence.
__device__ inline void run_program(const Control &control) {
#pragma unroll 1
    for (u32 i = 0; i < control.length; i++) {
        Recurrence &state = *control.recurrence;
        const Instruction &instruction = control.program[i];
        const Number x = value_of(state, instruction.x);
        u32 ending = RUNNING;
        if (instruction.operation == DIVIDE) {
            const Number y = value_of(state, instruction.y), quotient = divided(x, y);
            place_of(state, instruction.to) = quotient;
            if (!is_finite(quotient)) ending = BREAKDOWN;
            if (!is_finite(x) || !is_finite(y)) ending = NOT_FINITE;
        } else if (instruction.operation == EXPECT_SIGN) {
            const u64 sign = x.re < 0 ? 2 : 1;
            if (!state.first_sign) state.first_sign = sign;
            if (sign != state.first_sign) ending = INDEFINITE;
        } else {
            if (!state.since_end) state.residuals[state.iterations++ % LOG] = x.re;
            if (x.re <= state.target) ending = CONVERGED;
            if (!is_finite(x)) ending = NOT_FINITE;
            state.bank++;
        }
        if (state.since_end) state.since_end++;
        else if (ending != RUNNING) state.since_end = 1, state.ending = ending;
    }
}

constexpr u32 WARPS = BLOCK / WARP;

// Moduli are ordered by their bits, in which NaN is above all numbers.
__device__ inline Wide merged(bool largest, Wide x, Wide y) {
    if (!largest) return x + y;
    const f64 first = fabs(re(x)), second = fabs(re(y));
    return as<Wide>(__double_as_longlong(first) > __double_as_longlong(second) ? first : second);
}

__device__ inline Wide merged_over_warp(bool largest, Wide x) {
    for (u32 mask = WARP / 2; mask > 0; mask /= 2) x = merged(largest, x, exchanged(x, mask));
    return x;
}

// All threads must call it, and thread 0 gets the result.
__device__ inline Wide merged_over_block(bool largest, Wide x) {
    __shared__ Wide of_warp[WARPS];
    x = merged_over_warp(largest, x);
    __syncthreads();
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = x;
    __syncthreads();
    if (threadIdx.x == 0)
        for (u32 w = 1; w < WARPS; w++) x = merged(largest, x, of_warp[w]);
    return x;
}

__device__ inline void post_partial(const Control &control, u32 slot, Wide sum) {
    control.partials[slot * gridDim.x + blockIdx.x] = {re(sum), im(sum)};
}

// All threads must call it, once the block has posted its partial sums. The block that arrives last
// adds them up, in an order that does not depend on the arrivals, and runs the program.
__device__ inline void finish_sums(const Control &control) {
    __shared__ bool is_last;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) is_last = atomicAdd(control.arrivals, 1u) == gridDim.x - 1;
    __syncthreads();
    if (!is_last) return;
    __threadfence();
#pragma unroll 1
    for (u32 slot = 0; slot < control.sums; slot++) {
        const bool largest = control.largest >> slot & 1;
        const volatile Number *partials = control.partials + slot * gridDim.x;
        Wide sum = {};
        for (u32 block = threadIdx.x; block < gridDim.x; block += BLOCK)
            sum = merged(largest, sum, as<Wide>(Number{partials[block].re, partials[block].im}));
        sum = merged_over_block(largest, sum);
        if (threadIdx.x == 0)
            (control.totals ? control.totals[slot]
                            : place_of(*control.recurrence, control.first_register + slot)) = {re(sum), im(sum)};
    }
    if (threadIdx.x == 0) *control.arrivals = 0, run_program(control);
}
