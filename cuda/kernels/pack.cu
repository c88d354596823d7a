// Gathers the entries that other ranks need, with the columns of each side by side.
//
// BYTES  the size of one value

struct alignas(BYTES) Value { u8 bytes[BYTES]; };

struct PackArguments {
    u64 count, rows, columns;
    const u32 *exports;
    const Value *x;
    Value *packed;
};

KERNEL(pack, PackArguments) {
    for (u64 at = thread_in_grid(); at < a.count * a.columns; at += threads_in_grid())
        a.packed[at] = a.x[at % a.columns * a.rows + a.exports[at / a.columns]];
}
