// Just enough of CUDA to run biloba's kernels on a CPU, for tests. It stands in for ptx.cuh.
//
// Each thread of a block is a fiber, which runs until it meets a barrier or a shuffle. Blocks take
// turns to run their threads upwards and downwards, so a missing barrier gives a wrong result. A
// barrier or shuffle that not all of its threads reach is reported.

#include <math.h>
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#define __device__
#define __forceinline__ inline
#define __shared__ static

static struct { unsigned x; } threadIdx, blockIdx, gridDim;

namespace shim {

constexpr unsigned THREADS = 256, WARP = 32;
enum Status { DONE, WRONG_ARGUMENTS, DIVERGED };

static jmp_buf scheduler, fibers[THREADS];
static bool finished[THREADS];
static unsigned long progress;
static void (*kernel)(const void *);
static const void *arguments;

static void yield() {
    if (!_setjmp(fibers[threadIdx.x])) _longjmp(scheduler, 1);
}

struct Barrier {
    unsigned arrived, round;

    void wait(unsigned count) {
        const unsigned mine = round;
        progress++;
        if (++arrived == count) arrived = 0, round++;
        while (round == mine) yield();
    }
};
static Barrier block_barrier, warp_barriers[THREADS / WARP];

static void fiber() {
    for (;;) {
        yield();
        kernel(arguments);
        finished[threadIdx.x] = true;
        progress++;
    }
}

// Contexts only give each fiber its stack. Switching by them would cost a system call each time.
static bool start_fibers() {
    static char stacks[THREADS][1 << 16];
    static ucontext_t context;
    for (threadIdx.x = 0; threadIdx.x < THREADS; threadIdx.x++) {
        getcontext(&context);
        context.uc_stack = {stacks[threadIdx.x], 0, sizeof stacks[0]};
        makecontext(&context, fiber, 0);
        if (!_setjmp(scheduler)) setcontext(&context);
    }
    block_barrier = {};
    memset(warp_barriers, 0, sizeof warp_barriers);
    return true;
}

__attribute__((noinline)) static void resume(unsigned thread) {
    threadIdx.x = thread;
    if (!finished[thread] && !_setjmp(scheduler)) _longjmp(fibers[thread], 1);
}

static Status launch(void (*body)(const void *), const void *parameter, unsigned blocks) {
    static bool started, downwards;
    started = started || start_fibers();
    kernel = body, arguments = parameter, gridDim.x = blocks;
    // A GPU promises no order of blocks. Steps of a large prime reach each once.
    static unsigned long launches;
    const unsigned long start = ++launches, prime = 2654435761;
    for (unsigned long turn = 0; turn < blocks; turn++) {
        blockIdx.x = (start + turn * prime) % blocks;
        downwards = !downwards;
        memset(finished, 0, sizeof finished);
        while (memchr(finished, false, THREADS)) {
            const unsigned long before = progress;
            // One warp gets as far ahead of the others as it can.
            for (unsigned first = 0; first < THREADS; first += WARP)
                for (unsigned long seen = ~progress; seen != progress;) {
                    seen = progress;
                    for (unsigned t = first; t < first + WARP; t++)
                        resume(downwards ? THREADS - 1 - t : t);
                }
            if (progress == before) return started = false, DIVERGED;
        }
    }
    return DONE;
}

template <class To, class From> To bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

}  // namespace shim

#define ENTRY_POINT(name, Arguments)                                                         \
    static void name##_body(const Arguments &a);                                             \
    extern "C" const size_t name##_bytes = sizeof(Arguments);                                \
    extern "C" int name(const void *parameter, size_t bytes, unsigned blocks) {              \
        static_assert(BLOCK == shim::THREADS);                                               \
        static Arguments copy;                                                               \
        if (bytes != sizeof copy) return shim::WRONG_ARGUMENTS;                              \
        memcpy(&copy, parameter, bytes);                                                     \
        auto body = [](const void *a) { name##_body(*(const Arguments *)a); };               \
        return shim::launch(body, &copy, blocks);                                            \
    }                                                                                        \
    static void name##_body(const Arguments &a)

static void __syncthreads() { shim::block_barrier.wait(shim::THREADS); }

static void __syncwarp() { shim::warp_barriers[threadIdx.x / shim::WARP].wait(shim::WARP); }

// Threads never run at the same time.
static void __threadfence() {}
static unsigned atomicAdd(unsigned *counter, unsigned step) { return (*counter += step) - step; }

template <class T> T __shfl_xor_sync(unsigned lanes, T value, unsigned mask) {
    // By turns, so that one wait keeps a lane from overwriting what another has yet to read.
    static T posted[2][shim::THREADS];
    shim::Barrier &warp = shim::warp_barriers[threadIdx.x / shim::WARP];
    T *values = posted[warp.round % 2];
    values[threadIdx.x] = value;
    warp.wait(__builtin_popcount(lanes));
    return values[threadIdx.x ^ mask % shim::WARP];
}

static float __uint_as_float(unsigned x) { return shim::bits<float>(x); }
static unsigned __float_as_uint(float x) { return shim::bits<unsigned>(x); }
static long long __double_as_longlong(double x) { return shim::bits<long long>(x); }

static float f16_to_f32(unsigned short bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                       : exponent     ? ldexpf(fraction + 1024, exponent - 25)
                                      : ldexpf(fraction, -24);
    return bits >> 15 ? -size : size;
}

static unsigned short f32_to_f16(float value) {
    if (isnan(value)) return 0x7fff;
    const float size = fminf(fabsf(value), 65536);
    const int exponent = size < 0x1p-14f ? -14 : ilogbf(size);
    // A fraction that rounds up to 2048 carries into the exponent.
    const int bits = ((exponent + 14) << 10) + (int)nearbyintf(ldexpf(size, 10 - exponent));
    return bits | (signbit(value) ? 0x8000 : 0);
}
