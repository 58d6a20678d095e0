// Finding a thread's piece of a row, and moving it: as 16 bytes if it can be, or else by elements.
#pragma once

#include "core/element.h"
#include "parameters.h"
#include "simd/storage.h"

// As FOR_STORAGE, and also for halves that are only moved.
#define FOR_PIECES(storage, function, ...)                                                         \
    (sizeof(lane) == 4 && (storage) == FW_INT16 ? function(FW_INT16, __VA_ARGS__)                  \
                                                : FOR_STORAGE(storage, function, __VA_ARGS__))

enum { WORDS = FW_PIECE / sizeof(lane), WIDEST = 2 * WORDS };

typedef struct __attribute__((aligned(FW_PIECE))) {
    lane_bits words[WORDS];
} piece;

FW_INLINE bool is_narrow(fw_dtype storage) { return storage != REAL_DTYPE; }
FW_INLINE int width_of(fw_dtype storage) { return is_narrow(storage) ? WIDEST : WORDS; }
FW_INLINE int size_of(fw_dtype storage) { return FW_PIECE / width_of(storage); }

// The piece for this thread's round, in a block that is `block` among those of its tensor.
FW_INLINE int64_t piece_number(int64_t block, int rounds, int round) {
    return (block * rounds + round) * FW_THREADS + threadIdx.x;
}

// How many of a piece's elements are within the row.
FW_INLINE int clip(int64_t left, int width) { return left < width ? (int)fw_max(left, 0) : width; }

// The first of `count` items whose run of blocks ends after this block.
FW_INLINE int find_item(const uint32_t *ends, int count, int64_t *block) {
    int item = 0;
    for (int step = 32; step > 0; step /= 2)
        item += item + step < count && ends[item + step - 1] <= blockIdx.x ? step : 0;
    *block = blockIdx.x - (item > 0 ? ends[item - 1] : 0);
    return item;
}

FW_INLINE real decode(fw_dtype storage, lane_bits stored) {
    return storage == FW_FLOAT16 ? fw_from_f16((uint16_t)stored)
           : is_narrow(storage)  ? from_bits(stored << 16)
                                 : from_bits(stored);
}

FW_INLINE lane_bits encode(fw_dtype storage, real x) {
    return storage == FW_FLOAT16    ? fw_to_f16((float)x)
           : storage == FW_BFLOAT16 ? fw_to_bf16((float)x)
                                    : bits_of(x) >> (is_narrow(storage) ? 16 : 0);
}

FW_INLINE real load_one(fw_dtype storage, const char *at) {
    return decode(storage, is_narrow(storage) ? *(const uint16_t *)at : *(const lane_bits *)at);
}

FW_INLINE void store_one(fw_dtype storage, char *at, real x) {
    if (is_narrow(storage))
        *(uint16_t *)at = (uint16_t)encode(storage, x);
    else
        *(lane_bits *)at = encode(storage, x);
}

FW_INLINE double load_number(const fw_cuda_number *number) {
    return number->data ? fw_load_float(number->dtype, number->data, 0) : number->value;
}

FW_INLINE bool is_whole(const char *at, int64_t stride, int count, int size, int width) {
    return count == width && stride == size && (uintptr_t)at % (unsigned)(size * width) == 0;
}

FW_INLINE void load_piece(fw_dtype storage, const char *at, int64_t stride, int count, real *x) {
    const int width = width_of(storage);
    if (is_whole(at, stride, count, size_of(storage), width)) {
        const piece whole = *(const piece *)at;
        UNROLLED
        for (int i = 0; i < width; i++)
            x[i] = decode(storage, is_narrow(storage) ? whole.words[i / 2] >> i % 2 * 16
                                                      : whole.words[i % WORDS]);
        return;
    }
    UNROLLED
    for (int i = 0; i < width; i++)
        x[i] = i >= count ? 0 : i > 0 && stride == 0 ? x[0] : load_one(storage, at + i * stride);
}

FW_INLINE void store_piece(fw_dtype storage, char *at, int64_t stride, int count, const real *x) {
    const int width = width_of(storage);
    if (is_whole(at, stride, count, size_of(storage), width)) {
        piece whole;
        UNROLLED
        for (int i = 0; i < WORDS; i++, x += width / WORDS)
            whole.words[i] =
                encode(storage, x[0]) | (is_narrow(storage) ? encode(storage, x[1]) << 16 : 0);
        *(piece *)at = whole;
        return;
    }
    UNROLLED
    for (int i = 0; i < width; i++)
        if (i < count)
            store_one(storage, at + i * stride, x[i]);
}

FW_INLINE void load_truths(int width, const char *at, int64_t stride, int count, real *x) {
    if (is_whole(at, stride, count, 1, width)) {
        const uint64_t all = width == 8   ? *(const uint64_t *)at
                             : width == 4 ? *(const uint32_t *)at
                                          : *(const uint16_t *)at;
        UNROLLED
        for (int i = 0; i < width; i++)
            x[i] = truth((all >> 8 * i & 0xFF) != 0);
        return;
    }
    UNROLLED
    for (int i = 0; i < width; i++)
        x[i] = truth(i < count && at[i * stride] != 0);
}

FW_INLINE void store_truths(int width, char *at, int64_t stride, int count, const real *x) {
    uint64_t all = 0;
    UNROLLED
    for (int i = 0; i < width; i++)
        all |= (uint64_t)as_mask(x[i]) << 8 * i;
    if (!is_whole(at, stride, count, 1, width))
        for (int i = 0; i < count; i++)
            at[i * stride] = (char)(all >> 8 * i & 1);
    else if (width == 8)
        *(uint64_t *)at = all;
    else if (width == 4)
        *(uint32_t *)at = (uint32_t)all;
    else
        *(uint16_t *)at = (uint16_t)all;
}
