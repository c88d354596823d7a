// to = factor * from / divisor, for real `Item`s, by arithmetic in `Compute`. The two may be one buffer.

constexpr u32 PACK = 16 / sizeof(Item);
struct alignas(16) Pack { Item items[PACK]; };

struct ScaleArguments {
    const Item *from;
    Item *to;
    u64 count;
    const Item *factor;  // If null, one of the next two.
    u64 whole_factor;
    f64 real_factor, divisor;
};

constexpr bool WHOLE = (Compute)0.5 == 0;

template <class To, class X> __device__ To converted(X x) {
    if constexpr (WHOLE) return (To)x;
    else return as<To>(x);
}

KERNEL(scale, ScaleArguments) {
    const Compute factor = a.factor ? converted<Compute>(*a.factor)
                           : WHOLE  ? (Compute)a.whole_factor
                                    : (Compute)a.real_factor;
    const Compute divisor = (Compute)a.divisor;
    auto scaled = [=](Item x) {
        const Compute product = factor * converted<Compute>(x);
        return converted<Item>(divisor == 1 ? product : product / divisor);
    };

    // Whole packs lie between a head and a tail, if both buffers reach an aligned address together.
    const bool together = (((u64)a.from ^ (u64)a.to) & 15) == 0;
    const u64 to_aligned = (0 - (u64)a.from) % 16 / sizeof(Item);
    const u64 head = together && to_aligned < a.count ? to_aligned : a.count;
    const u64 packs = (a.count - head) / PACK;
    for (u64 p = thread_in_grid(); p < packs; p += threads_in_grid()) {
        Pack pack = ((const Pack *)(a.from + head))[p];
#pragma unroll
        for (u32 i = 0; i < PACK; i++) pack.items[i] = scaled(pack.items[i]);
        ((Pack *)(a.to + head))[p] = pack;
    }
    for (u64 i = thread_in_grid(); i < a.count - packs * PACK; i += threads_in_grid()) {
        const u64 at = i < head ? i : i + packs * PACK;
        a.to[at] = scaled(a.from[at]);
    }
}
