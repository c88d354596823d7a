// The eight scalars: how they are stored, converted and multiplied.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef float f32;
typedef double f64;

struct f16 { u16 bits; };
struct bf16 { u16 bits; };
template <class R> struct alignas(2 * sizeof(R)) Complex { R re, im; };

typedef Complex<f16> complex_f16;
typedef Complex<bf16> complex_bf16;
typedef Complex<f32> complex_f32;
typedef Complex<f64> complex_f64;

// A coefficient or a sum, as the host lays it out.
struct Number { f64 re, im; };

enum : u32 { WARP = 32, ALL_LANES = 0xffffffffu };

// Rounds so that a second rounding, to a half type, equals one direct rounding (Boldo and
// Melquiond, IEEE Trans. Computers 57(4), 2008).
__device__ inline f32 round_to_odd(f64 value) {
    const f32 nearest = (f32)value;
    const u32 overshot = fabs((f64)nearest) > fabs(value), inexact = (f64)nearest != value;
    return __uint_as_float((__float_as_uint(nearest) - overshot) | inexact);
}
__device__ inline f32 round_to_odd(f32 value) { return value; }

__device__ inline f32 widened(f16 x) { return f16_to_f32(x.bits); }
__device__ inline f32 widened(bf16 x) { return __uint_as_float((u32)x.bits << 16); }
__device__ inline f32 widened(f32 x) { return x; }
__device__ inline f64 widened(f64 x) { return x; }

// A real type takes the real part of a complex value.
template <class R> __device__ R re(R x) { return x; }
template <class R> __device__ R re(Complex<R> x) { return x.re; }
__device__ inline f64 re(Number x) { return x.re; }
template <class R> __device__ R im(R) { return R{}; }
template <class R> __device__ R im(Complex<R> x) { return x.im; }
__device__ inline f64 im(Number x) { return x.im; }

template <class To> struct Cast {
    template <class X> __device__ static To from(X x) { return (To)widened(re(x)); }
};
template <> struct Cast<f16> {
    template <class X> __device__ static f16 from(X x) {
        return {f32_to_f16(round_to_odd(widened(re(x))))};
    }
};
template <> struct Cast<bf16> {
    template <class X> __device__ static bf16 from(X x) {
        const f32 value = round_to_odd(widened(re(x)));
        const u32 bits = __float_as_uint(value), tie_to_even = bits >> 16 & 1;
        return {(u16)(value != value ? bits >> 16 | 0x40 : (bits + 0x7fff + tie_to_even) >> 16)};
    }
};
template <class R> struct Cast<Complex<R>> {
    template <class X> __device__ static Complex<R> from(X x) {
        return {Cast<R>::from(re(x)), Cast<R>::from(im(x))};
    }
};

// The nearest value of type `To`, rounded once.
template <class To, class X> __device__ To as(X x) { return Cast<To>::from(x); }

template <class R> __device__ Complex<R> operator+(Complex<R> x, Complex<R> y) {
    return {x.re + y.re, x.im + y.im};
}
template <class R> __device__ Complex<R> operator*(Complex<R> x, Complex<R> y) {
    return {x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re};
}
template <class R> __device__ R conjugate(R x) { return x; }
template <class R> __device__ Complex<R> conjugate(Complex<R> x) { return {x.re, -x.im}; }

__device__ inline f64 modulus(f64 x) { return fabs(x); }
__device__ inline f64 modulus(complex_f64 x) {
    const f64 square = x.re * x.re + x.im * x.im;
    return square > 1e-290 && square < 1e290 ? sqrt(square) : hypot(x.re, x.im);
}
__device__ inline bool is_zero(Number x) { return x.re == 0 && x.im == 0; }

// The value of the lane whose number differs in the bits of `mask`. All lanes must call it.
template <class R> __device__ R exchanged(R x, u32 mask) {
    return __shfl_xor_sync(ALL_LANES, x, mask);
}
template <class R> __device__ Complex<R> exchanged(Complex<R> x, u32 mask) {
    return {exchanged(x.re, mask), exchanged(x.im, mask)};
}

__device__ inline u64 thread_in_grid() { return (u64)blockIdx.x * BLOCK + threadIdx.x; }
__device__ inline u64 threads_in_grid() { return (u64)gridDim.x * BLOCK; }

// The host states the size that it gives each struct of arguments.
#define KERNEL(name, Arguments)                                                        \
    static_assert(sizeof(Arguments) == Arguments##Bytes && sizeof(Arguments) <= 4096); \
    ENTRY_POINT(name, Arguments)
