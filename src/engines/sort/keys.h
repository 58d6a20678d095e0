// Every dtype is sorted by an unsigned key that rises with it. All NaNs have one key, above every
// number's, and both zeros have one.
#pragma once

#include "base/dtype.h"
#include "base/util.h"

typedef struct {
    const char *data;
    int64_t stride;
    fw_dtype dtype;
    bool descending;
} fw_sort_line;

typedef struct {
    uint64_t least, most;
} fw_key_range;

// A digit is a key's distance from `least`, shifted down to fit 32 bits.
typedef struct {
    uint64_t least;
    int shift;
    int64_t exact; // From this digit up, equal digits mean equal keys.
} fw_key_scale;

static inline int fw_bit_length(uint64_t x) { return x ? 64 - __builtin_clzll(x) : 0; }

// What a digit leaves out.
FW_INLINE uint32_t fw_low_bits(uint64_t key, fw_key_scale scale) {
    return (uint32_t)((key - scale.least) & ((UINT64_C(1) << scale.shift) - 1));
}

// Masked elements, of which there may be many, have the largest key. So if there is room, `least`
// is lowered until that key has a digit of its own.
static inline fw_key_scale fw_scale_for(fw_key_range range) {
    const uint64_t span = range.most - range.least;
    fw_key_scale scale = {range.least, (int)fw_max(fw_bit_length(span) - 32, 0), 0};
    if (scale.shift > 0) {
        scale.exact = (int64_t)(span >> scale.shift) + 1;
        if (scale.exact <= UINT32_MAX)
            scale.least = range.most - ((uint64_t)scale.exact << scale.shift);
    }
    return scale;
}

// An item is a digit above a position in the line.
typedef uint64_t fw_item;

FW_INLINE fw_item fw_make_item(uint32_t digit, int64_t position) {
    return (fw_item)digit << 32 | (uint32_t)position;
}
FW_INLINE uint32_t fw_digit_of(fw_item item) { return (uint32_t)(item >> 32); }
FW_INLINE int64_t fw_position_of(fw_item item) { return (uint32_t)item; }

enum { FW_DEALT = 8 };

// Appends up to FW_DEALT items to the buckets that some of their bits name. All places are found
// first, since a load may have to wait until the address of every earlier store is known.
FW_INLINE void fw_deal(fw_item *to, uint32_t *places, const fw_item *from, int count, fw_item base,
                       int shift, uint32_t low) {
    fw_item items[FW_DEALT];
    uint32_t *buckets[FW_DEALT], found[FW_DEALT];
#pragma GCC unroll 8
    for (int i = 0; i < count; i++) {
        items[i] = from[i];
        buckets[i] = places + ((items[i] - base) >> shift & low);
    }
#pragma GCC unroll 8
    for (int i = 0; i < count; i++)
        found[i] = (*buckets[i])++;
#pragma GCC unroll 8
    for (int i = 0; i < count; i++)
        to[found[i]] = items[i];
}

static inline void fw_deal_all(fw_item *to, uint32_t *places, const fw_item *from, int64_t count,
                               fw_item base, int shift, uint32_t low) {
    int64_t i = 0;
    for (; i + FW_DEALT <= count; i += FW_DEALT)
        fw_deal(to, places, from + i, FW_DEALT, base, shift, low);
    for (; i < count; i++)
        fw_deal(to, places, from + i, 1, base, shift, low);
}

// For dtypes of up to four bytes.
FW_INLINE uint32_t fw_narrow_key(fw_dtype dtype, bool descending, const char *element) {
    static const int32_t infinities[FW_DTYPE_COUNT] = {
        [FW_FLOAT16] = 0x7C00, [FW_BFLOAT16] = 0x7F80, [FW_FLOAT32] = 0x7F800000};
    int32_t key = dtype == FW_INT8 ? *(const int8_t *)element : *(const uint8_t *)element;
    if (fw_size_of(dtype) > 1)
        key = fw_size_of(dtype) == 2 ? *(const int16_t *)element : *(const int32_t *)element;
    if (dtype == FW_BOOL)
        key = key != 0;
    if (!fw_is_integral(dtype)) {
        const int32_t size = key & (dtype == FW_FLOAT32 ? INT32_MAX : INT16_MAX),
                      number = key < 0 ? -size : size;
        key = size > infinities[dtype] ? infinities[dtype] + 1 : number;
    }
    return (uint32_t)key ^ (descending ? (uint32_t)INT32_MAX : (uint32_t)INT32_MIN);
}

FW_INLINE uint64_t fw_wide_key(fw_dtype dtype, bool descending, const char *element) {
    const int64_t bits = *(const int64_t *)element, infinity = INT64_C(0x7FF) << 52,
                  size = bits & INT64_MAX, number = bits < 0 ? -size : size,
                  of_float = size > infinity ? infinity + 1 : number;
    return (uint64_t)(dtype == FW_INT64 ? bits : of_float) ^
           (descending ? (uint64_t)INT64_MAX : (uint64_t)INT64_MIN);
}

// An ascending key of any dtype.
static inline uint64_t fw_key_of(fw_dtype dtype, const char *element) {
    return fw_size_of(dtype) == 8 ? fw_wide_key(dtype, false, element)
                                  : fw_narrow_key(dtype, false, element);
}

enum { FW_NARROWEST_RADIX = 8, FW_WIDEST_RADIX = 11, FW_MOST_PASSES = 32 / FW_NARROWEST_RADIX };

// In bits. More buckets than items would cost more than another pass.
static inline int fw_widest_radix(int64_t count) {
    return (int)fw_min(fw_max(fw_bit_length(count) - 1, FW_NARROWEST_RADIX), FW_WIDEST_RADIX);
}

static inline int64_t fw_histogram_bytes(int64_t count) {
    return (int64_t)sizeof(uint32_t) * FW_MOST_PASSES << fw_widest_radix(count);
}

// What a sort may overwrite: room for as many items again, and fw_histogram_bytes().
typedef struct {
    fw_item *spare;
    uint32_t *histograms;
} fw_sort_scratch;

enum { FW_NETWORK_LINES = 32 };

typedef struct {
    fw_key_range (*range)(const fw_sort_line *line, int64_t first, int64_t count);
    void (*digits)(const fw_sort_line *line, int64_t first, int64_t count, fw_key_scale scale,
                   uint32_t *digits);
    // For each `group` elements, a number that rises with their least key.
    void (*minima)(const fw_sort_line *line, int64_t first, int64_t count, int64_t group,
                   int64_t *minima);
    // By digit, keeping the order of equals.
    void (*sort)(fw_item *items, fw_sort_scratch scratch, int64_t count);
    // Makes items of at least the `wanted` least digits, in order of position, and returns their
    // number. That takes in all that tie with them, unless their digit is `exact` or more.
    int64_t (*select)(const uint32_t *digits, int64_t count, int64_t wanted, int64_t exact,
                      fw_item *items);
    // Sorts each column of a dense matrix, of up to FW_NETWORK_LINES. It gives `kept` rows of
    // that many items, which have only positions. `scratch` has room for `rows + 2 * kept` such
    // rows.
    void (*network)(const fw_sort_line *matrix, int64_t rows, int64_t columns, int64_t kept,
                    void *scratch, fw_item *items);
} fw_sort_kernels;
