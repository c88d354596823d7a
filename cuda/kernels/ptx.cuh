// What only a GPU can run. NVRTC has no cuda_fp16.h, so the conversions are inline PTX.

__device__ inline float f16_to_f32(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ inline unsigned short f32_to_f16(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

// Every kernel takes one struct, `a`, which stays in constant memory even where it is indexed.
// RESIDENT blocks must fit on a multiprocessor. With no such bound, ptxas spills registers to fit one more.
#define ENTRY_POINT(name, Arguments) \
    extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT) name(const __grid_constant__ Arguments a)
