// Arrays whose type is known only at run time.
//
// Wide  the type that they are read as

enum Type : u32 { F16, BF16, F32, F64, COMPLEX };

// Absent if `start` is null.
struct Array { u8 *start; u32 type, bytes; };

// Calls `visit` with a value of the type. Those that cannot occur cost no code: no type has more than
// `WIDEST` bytes, and a complex kernel may read real arrays, but writes none.
template <bool WRITES, u32 WIDEST, class Visit>
__device__ __forceinline__ void with_type(u32 type, Visit visit) {
    constexpr bool complex = sizeof(Wide) == 16;
    auto visit_if = [&](u32 code, auto example) {
        if constexpr (sizeof example <= WIDEST)
            if (type == code) visit(example);
    };
    if constexpr (!(complex && WRITES))
        visit_if(F16, f16{}), visit_if(BF16, bf16{}), visit_if(F32, f32{}), visit_if(F64, f64{});
    if constexpr (complex) {
        visit_if(COMPLEX + F16, complex_f16{}), visit_if(COMPLEX + BF16, complex_bf16{});
        visit_if(COMPLEX + F32, complex_f32{}), visit_if(COMPLEX + F64, complex_f64{});
    }
}

__device__ __forceinline__ Wide element(const Array &array, u64 at) {
    Wide value = {};
    with_type<false, 16>(array.type, [&](auto example) {
        value = as<Wide>(((const decltype(example) *)array.start)[at]);
    });
    return value;
}

__device__ __forceinline__ void set_element(const Array &array, u64 at, Wide value) {
    with_type<true, 16>(array.type, [&](auto example) {
        ((decltype(example) *)array.start)[at] = as<decltype(example)>(value);
    });
}
