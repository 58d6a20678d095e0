// Finding a row in each operand, and moving its pieces.
#pragma once

#include "kernels/pieces.h"

// An operand that is absent stays NULL.
FW_INLINE void find_row(const fw_cuda_rows *p, uint32_t row, int operands, char **starts) {
    int64_t offsets[FW_ROW_OPERANDS] = {0};
    ROLLED
    for (int axis = 0; axis < p->rank; axis++) {
        const uint32_t index = take_index(&row, &p->axes[axis]);
        UNROLLED
        for (int i = 0; i < operands; i++)
            offsets[i] += index * p->operands[i].strides[axis];
    }
    UNROLLED
    for (int i = 0; i < operands; i++)
        starts[i] = p->operands[i].data ? p->operands[i].data + offsets[i] : NULL;
}

// Some elements of a row, up to a piece of the storage.
typedef struct {
    int64_t first;
    int count;
} part;

FW_INLINE part part_of(fw_dtype storage, const fw_cuda_rows *p, int64_t number) {
    const int64_t first = number * width_of(storage);
    const part own = {first, clip(p->length - first, width_of(storage))};
    return own;
}

// The same place in the second half of the row.
FW_INLINE part partner_of(const fw_cuda_rows *p, part own) {
    own.first += p->length;
    return own;
}

// With a thread for each piece. False if this one has none.
FW_INLINE bool find_own_part(fw_dtype storage, const fw_cuda_rows *p, int operands, char **starts,
                             part *own) {
    uint64_t row = thread_number();
    *own = part_of(storage, p, take_wide_index(&row, &p->pieces));
    find_row(p, (uint32_t)row, operands, starts);
    return row < p->count;
}

// The elements that it lacks are 0.
FW_INLINE piece load_part(fw_dtype storage, const char *row, part own) {
    piece raw = {{0}};
    if (own.count > 0)
        load_piece(size_of(storage), width_of(storage), row + own.first * size_of(storage),
                   own.count, &raw);
    return raw;
}

FW_INLINE void store_part(fw_dtype storage, char *row, part own, const real *x) {
    const piece raw = encode_piece(storage, x);
    if (own.count > 0)
        store_piece(size_of(storage), width_of(storage), row + own.first * size_of(storage),
                    own.count, &raw);
}

// The second piece that a part of halves takes in the compute type.
FW_INLINE part upper_of(part own) {
    const part upper = {own.first + WORDS, own.count - WORDS};
    return upper;
}

FW_INLINE part lower_of(part own) {
    own.count = clip(own.count, WORDS);
    return own;
}

// For a weight or a table, whose `dtype` is the storage or the compute type.
FW_INLINE void read_part(fw_dtype storage, fw_dtype dtype, const char *row, part own, real *x) {
    if (!is_narrow(storage) || dtype == storage) {
        const piece raw = load_part(storage, row, own);
        decode_piece(storage, &raw, x);
    } else {
        const piece lower = load_part(REAL_DTYPE, row, lower_of(own)),
                    upper = load_part(REAL_DTYPE, row, upper_of(own));
        decode_piece(REAL_DTYPE, &lower, x);
        decode_piece(REAL_DTYPE, &upper, x + WORDS);
    }
}

FW_INLINE void round_to(fw_dtype storage, real *x) {
    const piece raw = encode_piece(storage, x);
    decode_piece(storage, &raw, x);
}
