// The numeric work on new values of a known pattern.

// Scales the values of a CSR matrix, rounds them, and puts them where its format keeps them.
struct ArrangeArguments {
    u64 rows;
    const u64 *offsets;
    const u32 *columns;
    const u32 *places;         // Null if the format keeps their order.
    const Wide *left, *right;  // Null if there is no scaling.
    Array given, stored;
};

KERNEL(arrange, ArrangeArguments) {
    const u64 row = thread_in_grid() / ARRANGE_LANES;
    if (row >= a.rows) return;
    for (u64 at = a.offsets[row] + threadIdx.x % ARRANGE_LANES; at < a.offsets[row + 1]; at += ARRANGE_LANES) {
        Wide value = element(a.given, at);
        // The factors are multiplied first, so that equal ones keep a matrix symmetric, bit for bit.
        if (a.left) value = value * (a.left[row] * a.right[a.columns[at]]);
        set_element(a.stored, a.places ? a.places[at] : at, value);
    }
}

struct Row { const u32 *columns; Wide *values; u32 length; };

struct Csr {
    const u64 *offsets;
    const u32 *columns;
    Wide *values;

    __device__ Row row(u64 i) const {
        return {columns + offsets[i], values + offsets[i], (u32)(offsets[i + 1] - offsets[i])};
    }
};

// A matrix, and other entries for the few rows that reach other ranks.
struct Patched {
    Csr own, patches;
    const u32 *patch_of;  // For each row, one more than the number of its patch, or zero. It may be null.

    __device__ u32 patch(u64 i) const { return patch_of ? patch_of[i] : 0; }
    __device__ Row row(u64 i) const { return patch(i) ? patches.row(patch(i) - 1) : own.row(i); }
};

// The values of `left right`, which start at zero. A patch of a factor replaces its row, and one of the
// product continues it.
struct MultiplyArguments {
    u64 rows;
    u64 lanes;  // For each row: 1, or a warp.
    Patched left, right, product;
};

// Gustavson's product, on a known pattern. Lanes share a row of `right`, whose columns differ, so no
// two add to one entry, and the order of each sum is fixed.
KERNEL(multiply_on_pattern, MultiplyArguments) {
    const u64 i = thread_in_grid() / a.lanes;
    if (i >= a.rows) return;
    const Row factors = a.left.row(i), own = a.product.own.row(i);
    const Row beyond = a.product.patch(i) ? a.product.row(i) : Row{};
    for (u32 k = 0; k < factors.length; k++) {
        const Row terms = a.right.row(factors.columns[k]);
        for (u32 t = threadIdx.x % a.lanes; t < terms.length; t += a.lanes) {
            const u32 column = terms.columns[t];
            const Wide term = factors.values[k] * terms.values[t];
            u32 at = 0;
            for (u32 end = own.length; at < end;) {
                const u32 middle = at + (end - at) / 2;
                if (own.columns[middle] < column) at = middle + 1;
                else end = middle;
            }
            if (at < own.length && own.columns[at] == column) own.values[at] = own.values[at] + term;
            else
                for (at = 0; at < beyond.length; at++)
                    if (beyond.columns[at] == column) beyond.values[at] = beyond.values[at] + term;
        }
        if (a.lanes > 1) __syncwarp();
    }
}
