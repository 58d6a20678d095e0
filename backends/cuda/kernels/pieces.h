// Moving a piece: as 16 bytes if it can be, or else by elements.
//
// A load leaves the bytes as they are, and decoding is a step of its own. So a thread can start all
// its loads before it waits for any.
#pragma once

#include "base/element.h"
#include "parameters.h"
#include "simd/storage.h"

// As FOR_STORAGE, for halves alone, including those that are only moved.
#define FOR_HALVES(storage, function, ...)                                                         \
    ((storage) == FW_BFLOAT16  ? function(FW_BFLOAT16, __VA_ARGS__)                                \
     : (storage) == FW_FLOAT16 ? function(FW_FLOAT16, __VA_ARGS__)                                 \
                               : function(FW_INT16, __VA_ARGS__))

// For any storage.
#define FOR_PIECES(storage, function, ...)                                                         \
    (is_narrow(storage) ? FOR_HALVES(storage, function, __VA_ARGS__)                               \
                        : function(REAL_DTYPE, __VA_ARGS__))

// The same for code that goes by the elements' size alone.
#define FOR_SIZE(storage, function, ...)                                                           \
    (is_narrow(storage) ? function(FW_INT16, __VA_ARGS__) : function(REAL_DTYPE, __VA_ARGS__))

enum { WORDS = FW_PIECE / sizeof(lane), WIDEST = 2 * WORDS };

// With bools it holds as many elements as the other operands' pieces, and so is not full.
typedef struct __attribute__((aligned(FW_PIECE))) {
    lane_bits words[WORDS];
} piece;

FW_INLINE bool is_narrow(fw_dtype storage) { return sizeof(lane) == 4 && storage != REAL_DTYPE; }
FW_INLINE int width_of(fw_dtype storage) { return is_narrow(storage) ? WIDEST : WORDS; }
FW_INLINE int size_of(fw_dtype storage) { return FW_PIECE / width_of(storage); }

FW_INLINE uint64_t thread_number(void) { return (uint64_t)blockIdx.x * FW_THREADS + threadIdx.x; }

// The first element of a thread's piece, in a block that is `block` among those of its tensor.
FW_INLINE int64_t first_of_piece(uint32_t block, int pieces, int which, int width) {
    return (int64_t)block * (int64_t)(pieces * FW_THREADS * width) +
           (int64_t)((which * FW_THREADS + threadIdx.x) * width);
}

// How many of a piece's elements are within the tensor. It may be negative.
FW_INLINE int clip(int64_t left, int width) { return left < width ? (int)left : width; }

// The first of `count` items whose run of blocks ends after this block.
FW_INLINE int find_item(const uint32_t *ends, int count, uint32_t *block) {
    int item = 0;
    for (int step = 32; step > 0; step /= 2)
        item += item + step < count && ends[item + step - 1] <= blockIdx.x ? step : 0;
    *block = blockIdx.x - (item > 0 ? ends[item - 1] : 0);
    return item;
}

// The element's bits, and above them those of any that follow it in its word.
FW_INLINE lane_bits element_of(const piece *raw, int size, int i) {
    const int per_word = (int)sizeof(lane) / size;
    return raw->words[i / per_word] >> i % per_word * 8 * size;
}

// Elements are put in order, from the first.
FW_INLINE void put_element(piece *raw, int size, int i, lane_bits bits) {
    const int per_word = (int)sizeof(lane) / size;
    lane_bits *word = &raw->words[i / per_word];
    *word = i % per_word ? *word | bits << i % per_word * 8 * size : bits;
}

FW_INLINE lane_bits load_bits(int size, const char *at) {
    switch (size) {
    case 1: return *(const uint8_t *)at;
    case 2: return *(const uint16_t *)at;
    case 4: return *(const uint32_t *)at;
    default: return (lane_bits) * (const uint64_t *)at;
    }
}

FW_INLINE void store_bits(int size, char *at, lane_bits bits) {
    switch (size) {
    case 1: *(uint8_t *)at = (uint8_t)bits; break;
    case 2: *(uint16_t *)at = (uint16_t)bits; break;
    case 4: *(uint32_t *)at = (uint32_t)bits; break;
    default: *(uint64_t *)at = bits;
    }
}

typedef struct __attribute__((aligned(2 * sizeof(lane)))) {
    lane_bits low, high;
} word_pair;

// These two move `bytes` at an address that is a multiple of that.
FW_INLINE void load_whole(int bytes, const char *at, piece *raw) {
    if (bytes == FW_PIECE) {
        *raw = *(const piece *)at;
    } else if (bytes == sizeof(word_pair)) {
        const word_pair both = *(const word_pair *)at;
        raw->words[0] = both.low;
        raw->words[1] = both.high;
    } else {
        raw->words[0] = load_bits(bytes, at);
    }
}

FW_INLINE void store_whole(int bytes, char *at, const piece *raw) {
    const word_pair both = {raw->words[0], raw->words[1]};
    if (bytes == FW_PIECE)
        *(piece *)at = *raw;
    else if (bytes == sizeof both)
        *(word_pair *)at = both;
    else
        store_bits(bytes, at, raw->words[0]);
}

FW_INLINE bool is_whole(int size, int width, const char *at, int count) {
    // nvcc would make `% (size * width)` a division by `count`.
    return (count == width) & (((uintptr_t)at & (unsigned)(size * width - 1)) == 0);
}

// These move the first `count` of `width` elements that lie side by side.
FW_INLINE void load_elements(int size, int width, const char *at, int count, piece *raw) {
    UNROLLED
    for (int i = 0; i < width; i++)
        put_element(raw, size, i, i < count ? load_bits(size, at + (ptrdiff_t)i * size) : 0);
}

FW_INLINE void store_elements(int size, int width, char *at, int count, const piece *raw) {
    UNROLLED
    for (int i = 0; i < width; i++)
        if (i < count)
            store_bits(size, at + (ptrdiff_t)i * size, element_of(raw, size, i));
}

FW_INLINE void load_piece(int size, int width, const char *at, int count, piece *raw) {
    if (is_whole(size, width, at, count))
        load_whole(size * width, at, raw);
    else
        load_elements(size, width, at, count, raw);
}

FW_INLINE void store_piece(int size, int width, char *at, int count, const piece *raw) {
    if (is_whole(size, width, at, count))
        store_whole(size * width, at, raw);
    else
        store_elements(size, width, at, count, raw);
}

FW_INLINE real decode(fw_dtype storage, lane_bits stored) {
    if (storage == FW_FLOAT16)
        return fw_from_f16((uint16_t)stored);
    return from_bits(is_narrow(storage) ? stored << 16 : stored);
}

FW_INLINE lane_bits encode(fw_dtype storage, real x) {
    if (storage == FW_FLOAT16 || storage == FW_BFLOAT16)
        return storage == FW_FLOAT16 ? fw_to_f16((float)x) : fw_to_bf16((float)x);
    return bits_of(x) >> (is_narrow(storage) ? 16 : 0);
}

FW_INLINE lane_bits encode_pair(fw_dtype storage, real low, real high) {
#ifdef __CUDACC__
    // One instruction rounds both, and is quicker than that for one.
    if (storage == FW_FLOAT16) {
        const __half2 pair = __floats2half2_rn((float)low, (float)high);
        return *(const uint32_t *)&pair;
    }
    if (storage == FW_BFLOAT16) {
        const __nv_bfloat162 pair = __floats2bfloat162_rn((float)low, (float)high);
        return *(const uint32_t *)&pair;
    }
#endif
    return encode(storage, low) | encode(storage, high) << 16;
}

FW_INLINE void decode_piece(fw_dtype storage, const piece *raw, real *x) {
    UNROLLED
    for (int i = 0; i < width_of(storage); i++)
        x[i] = decode(storage, element_of(raw, size_of(storage), i));
}

FW_INLINE piece encode_piece(fw_dtype storage, const real *x) {
    piece raw;
    UNROLLED
    for (ptrdiff_t i = 0; i < WORDS; i++)
        raw.words[i] =
            is_narrow(storage) ? encode_pair(storage, x[2 * i], x[2 * i + 1]) : bits_of(x[i]);
    return raw;
}

FW_INLINE double load_number(const fw_cuda_number *number) {
    return number->data ? fw_load_float(number->dtype, number->data, 0) : number->value;
}
