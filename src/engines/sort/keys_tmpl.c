// Sorting and selecting by 32-bit digits. The compiler vectorises the plain loops.
#include "engines/sort/keys.h"
#include "simd/storage.h"

FW_INLINE fw_key_range range_in(fw_dtype dtype, int64_t stride, const char *data, bool descending,
                                int64_t count) {
    if (fw_size_of(dtype) == 8) {
        fw_key_range range = {UINT64_MAX, 0};
        for (int64_t i = 0; i < count; i++) {
            const uint64_t key = fw_wide_key(dtype, descending, data + i * stride);
            range.least = key < range.least ? key : range.least;
            range.most = key > range.most ? key : range.most;
        }
        return range;
    }
    uint32_t least = UINT32_MAX, most = 0;
    for (int64_t i = 0; i < count; i++) {
        const uint32_t key = fw_narrow_key(dtype, descending, data + i * stride);
        least = key < least ? key : least;
        most = key > most ? key : most;
    }
    return (fw_key_range){least, most};
}

FW_INLINE void digits_in(fw_dtype dtype, int64_t stride, const char *data, bool descending,
                         int64_t count, fw_key_scale scale, uint32_t *restrict digits) {
    for (int64_t i = 0; i < count; i++)
        digits[i] =
            fw_size_of(dtype) == 8
                ? (uint32_t)((fw_wide_key(dtype, descending, data + i * stride) - scale.least) >>
                             scale.shift)
                : fw_narrow_key(dtype, descending, data + i * stride) - (uint32_t)scale.least;
}

// Finds the range, or if there is a place for them, the digits.
FW_INLINE fw_key_range read_keys_in(fw_dtype dtype, const fw_sort_line *line, int64_t first,
                                    int64_t count, fw_key_scale scale, uint32_t *digits) {
    const char *data = line->data + first * line->stride;
    const int64_t size = fw_size_of(dtype);
    if (!digits)
        return line->stride == size ? range_in(dtype, size, data, line->descending, count)
                                    : range_in(dtype, line->stride, data, line->descending, count);
    if (line->stride == size)
        digits_in(dtype, size, data, line->descending, count, scale, digits);
    else
        digits_in(dtype, line->stride, data, line->descending, count, scale, digits);
    return (fw_key_range){0, 0};
}

static fw_key_range read_keys(const fw_sort_line *line, int64_t first, int64_t count,
                              fw_key_scale scale, uint32_t *digits) {
    switch (line->dtype) {
    case FW_BOOL: return read_keys_in(FW_BOOL, line, first, count, scale, digits);
    case FW_INT8: return read_keys_in(FW_INT8, line, first, count, scale, digits);
    case FW_INT16: return read_keys_in(FW_INT16, line, first, count, scale, digits);
    case FW_INT32: return read_keys_in(FW_INT32, line, first, count, scale, digits);
    case FW_INT64: return read_keys_in(FW_INT64, line, first, count, scale, digits);
    case FW_FLOAT16: return read_keys_in(FW_FLOAT16, line, first, count, scale, digits);
    case FW_BFLOAT16: return read_keys_in(FW_BFLOAT16, line, first, count, scale, digits);
    case FW_FLOAT32: return read_keys_in(FW_FLOAT32, line, first, count, scale, digits);
    case FW_FLOAT64: return read_keys_in(FW_FLOAT64, line, first, count, scale, digits);
    default: return read_keys_in(FW_UINT8, line, first, count, scale, digits);
    }
}

static fw_key_range find_range(const fw_sort_line *line, int64_t first, int64_t count) {
    return read_keys(line, first, count, (fw_key_scale){0, 0}, NULL);
}

static void find_digits(const fw_sort_line *line, int64_t first, int64_t count, fw_key_scale scale,
                        uint32_t *digits) {
    read_keys(line, first, count, scale, digits);
}

enum { MOST_RANKED = LANES > 1 ? 16 * LANES : 24 };

// 1 where a comparison held.
FW_INLINE real count_of(mask held) { return VECTOR_BYTES ? -truth(held) : truth(held); }

// An item's place is the number of those that come before it, which takes no branch.
static void sort_by_ranks(fw_item *items, fw_item *spare, int64_t count) {
    lane digits[MOST_RANKED], ranks[LANES];
    real lanes = splat(0);
    for (int i = 0; i < LANES; i++)
        LANE(lanes, i) = i;
    store(REAL_DTYPE, digits + (count - 1) / LANES * LANES, splat(0));
    for (int64_t i = 0; i < count; i++)
        digits[i] = (lane)(fw_digit_of(spare[i] = items[i]) ^ (uint32_t)INT32_MIN);
    for (int64_t first = 0; first < count; first += LANES) {
        const int64_t end = fw_min(first + LANES, count);
        const real own = load(REAL_DTYPE, digits + first);
        real rank = splat((lane)first);
#pragma GCC unroll 4
        for (int64_t i = 0; i < first; i++)
            rank -= count_of(splat(digits[i]) > own);
        for (int64_t i = first; i < end; i++)
            rank +=
                count_of((own > digits[i]) | ((own == digits[i]) & (lanes > (lane)(i - first))));
#pragma GCC unroll 4
        for (int64_t i = end; i < count; i++)
            rank += count_of(own > digits[i]);
        store(REAL_DTYPE, ranks, rank);
        for (int64_t i = first; i < end; i++)
            items[ranks[i - first]] = spare[i];
    }
}

// From the lowest bits up. `base` is the least item's digit, in place.
FW_INLINE void sort_by_radix(int passes, fw_item *items, fw_sort_scratch scratch, int64_t count,
                             fw_item base, int width) {
    uint32_t *places = scratch.histograms;
    const uint32_t buckets = 1U << width, low = buckets - 1;
    memset(places, 0, sizeof *places * passes * buckets);
    for (int64_t i = 0; i < count; i++) {
        const uint32_t digit = fw_digit_of(items[i] - base);
#pragma GCC unroll 4
        for (int pass = 0; pass < passes; pass++)
            places[pass * buckets + (digit >> pass * width & low)]++;
    }
    uint32_t totals[FW_MOST_PASSES] = {0};
    for (uint32_t bucket = 0; bucket < buckets; bucket++) {
#pragma GCC unroll 4
        for (int pass = 0; pass < passes; pass++) {
            const uint32_t own = places[pass * buckets + bucket];
            places[pass * buckets + bucket] = totals[pass];
            totals[pass] += own;
        }
    }
    fw_item *from = items, *to = scratch.spare;
#pragma GCC unroll 1
    for (int pass = 0; pass < passes; pass++) {
        fw_deal_all(to, places + (size_t)pass * buckets, from, count, base, 32 + pass * width, low);
        FW_SWAP(fw_item *, from, to);
    }
    if (from != items)
        memcpy(items, from, count * sizeof *items);
}

static void sort(fw_item *items, fw_sort_scratch scratch, int64_t count) {
    if (count <= MOST_RANKED) {
        sort_by_ranks(items, scratch.spare, count);
        return;
    }
    uint32_t least = UINT32_MAX, most = 0;
    for (int64_t i = 0; i < count; i++) {
        least = fw_digit_of(items[i]) < least ? fw_digit_of(items[i]) : least;
        most = fw_digit_of(items[i]) > most ? fw_digit_of(items[i]) : most;
    }
    const int bits = fw_bit_length(most - least);
    const int passes = (int)fw_ceil_div(bits, fw_widest_radix(count)),
              width = passes ? (int)fw_ceil_div(bits, passes) : 0;
    const fw_item base = fw_make_item(least, 0);
    switch (passes) {
    case 0: break;
    case 1: sort_by_radix(1, items, scratch, count, base, width); break;
    case 2: sort_by_radix(2, items, scratch, count, base, width); break;
    case 3: sort_by_radix(3, items, scratch, count, base, width); break;
    default: sort_by_radix(FW_MOST_PASSES, items, scratch, count, base, width);
    }
}

// Laid out in rows, the digits have a least in each column. The `wanted`th of those bounds the
// answer.
static uint32_t find_bound(const uint32_t *digits, int64_t count, int64_t wanted, fw_item *items,
                           fw_sort_scratch scratch) {
    const int64_t width = fw_selection_width(wanted);
    uint32_t *restrict leasts = (uint32_t *)scratch.spare;
    memcpy(leasts, digits, width * sizeof *digits);
    for (const uint32_t *row = digits + width; row + width <= digits + count; row += width)
        for (int64_t i = 0; i < width; i++)
            leasts[i] = row[i] < leasts[i] ? row[i] : leasts[i];
    for (int64_t i = 0; i < width; i++)
        items[i] = fw_make_item(leasts[i], i);
    sort(items, scratch, width);
    return fw_digit_of(items[wanted - 1]);
}

static int64_t select_least(const uint32_t *digits, int64_t count, int64_t wanted, fw_item *items,
                            fw_sort_scratch scratch) {
    enum { BLOCK = 16 };
    const uint32_t bound = find_bound(digits, count, wanted, items, scratch);
    int64_t found = 0;
    for (int64_t first = 0; first < count; first += BLOCK) {
        mask within = splat((lane)(count - first < BLOCK)) != 0;
        for (int i = 0; i < BLOCK && first + BLOCK <= count; i += LANES)
            within |= (real_bits)load(REAL_DTYPE, digits + first + i) <= bound;
        if (!any(within))
            continue;
        for (int64_t i = first; i < fw_min(first + BLOCK, count); i++) {
            items[found] = fw_make_item(digits[i], i);
            found += digits[i] <= bound;
        }
    }
    return found;
}

const fw_sort_kernels FW_VARIANT(fw_sort) = {find_range, find_digits, sort, select_least};
