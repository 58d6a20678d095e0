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

// What to find: the digits or the minima if there is a place for them, and otherwise the range.
typedef struct {
    fw_key_scale scale;
    uint32_t *digits;
    int64_t group, *minima;
} request;

FW_INLINE fw_key_range read_strided(fw_dtype dtype, int64_t stride, const char *data,
                                    bool descending, int64_t count, request asked) {
    if (asked.digits)
        digits_in(dtype, stride, data, descending, count, asked.scale, asked.digits);
    else if (asked.minima)
        for (int64_t at = 0; at < count; at += asked.group)
            *asked.minima++ = (int64_t)(range_in(dtype, stride, data + at * stride, descending,
                                                 fw_min(asked.group, count - at))
                                            .least ^
                                        (uint64_t)INT64_MIN);
    else
        return range_in(dtype, stride, data, descending, count);
    return (fw_key_range){0, 0};
}

FW_INLINE fw_key_range read_keys_in(fw_dtype dtype, const fw_sort_line *line, int64_t first,
                                    int64_t count, const request *asked) {
    const char *data = line->data + first * line->stride;
    return line->stride == fw_size_of(dtype)
               ? read_strided(dtype, fw_size_of(dtype), data, line->descending, count, *asked)
               : read_strided(dtype, line->stride, data, line->descending, count, *asked);
}

static fw_key_range read_keys(const fw_sort_line *line, int64_t first, int64_t count,
                              const request *asked) {
    switch (line->dtype) {
    case FW_BOOL: return read_keys_in(FW_BOOL, line, first, count, asked);
    case FW_INT8: return read_keys_in(FW_INT8, line, first, count, asked);
    case FW_INT16: return read_keys_in(FW_INT16, line, first, count, asked);
    case FW_INT32: return read_keys_in(FW_INT32, line, first, count, asked);
    case FW_INT64: return read_keys_in(FW_INT64, line, first, count, asked);
    case FW_FLOAT16: return read_keys_in(FW_FLOAT16, line, first, count, asked);
    case FW_BFLOAT16: return read_keys_in(FW_BFLOAT16, line, first, count, asked);
    case FW_FLOAT32: return read_keys_in(FW_FLOAT32, line, first, count, asked);
    case FW_FLOAT64: return read_keys_in(FW_FLOAT64, line, first, count, asked);
    default: return read_keys_in(FW_UINT8, line, first, count, asked);
    }
}

static fw_key_range find_range(const fw_sort_line *line, int64_t first, int64_t count) {
    return read_keys(line, first, count, &(request){.digits = NULL});
}

static void find_digits(const fw_sort_line *line, int64_t first, int64_t count, fw_key_scale scale,
                        uint32_t *digits) {
    read_keys(line, first, count, &(request){scale, .digits = digits});
}

static void find_minima(const fw_sort_line *line, int64_t first, int64_t count, int64_t group,
                        int64_t *minima) {
    read_keys(line, first, count, &(request){.group = group, .minima = minima});
}

enum {
    MOST_RANKED =
        LANES > 1 ? 16 * LANES : 24, // Ranking is quadratic, and beyond this a radix sort wins.
    FEWEST_CHECKED = 24, // Ranking so few takes little longer than seeing if they are in order.
};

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

// Items that are in order already, or strictly in reverse, need no sort.
static bool order_one_run(fw_item *items, int64_t count) {
    const bool falls = fw_digit_of(items[count - 1]) < fw_digit_of(items[0]);
    for (int64_t i = 1; i < count; i++)
        if ((fw_digit_of(items[i]) < fw_digit_of(items[i - 1])) != falls)
            return false;
    for (int64_t i = 0; i < count / 2 && falls; i++)
        FW_SWAP(fw_item, items[i], items[count - 1 - i]);
    return true;
}

static void sort(fw_item *items, fw_sort_scratch scratch, int64_t count) {
    if (count >= FEWEST_CHECKED && order_one_run(items, count))
        return;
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
              width = (int)fw_ceil_div(bits, fw_max(passes, 1));
    const fw_item base = fw_make_item(least, 0);
    switch (passes) {
    case 1: sort_by_radix(1, items, scratch, count, base, width); break;
    case 2: sort_by_radix(2, items, scratch, count, base, width); break;
    case 3: sort_by_radix(3, items, scratch, count, base, width); break;
    default: sort_by_radix(FW_MOST_PASSES, items, scratch, count, base, width);
    }
}

// Finds by bisection a number that at least `wanted` digits do not pass. Unless some tie with it,
// few more are within it.
static uint32_t bisect(const uint32_t *digits, int64_t count, int64_t wanted) {
    uint32_t low = UINT32_MAX, high = 0;
    for (int64_t i = 0; i < count; i++) {
        low = digits[i] < low ? digits[i] : low;
        high = digits[i] > high ? digits[i] : high;
    }
    // The first probe settles a line that is nearly all masked.
    for (uint32_t probe = high - 1; low < high; probe = low + (high - low) / 2) {
        uint32_t within = 0;
        for (int64_t i = 0; i < count; i++)
            within += digits[i] <= probe;
        if ((uint64_t)(within - wanted) <= (uint64_t)wanted / 8)
            return probe;
        low = within < wanted ? probe + 1 : low;
        high = within < wanted ? high : probe;
    }
    return high;
}

// Laid out in rows, the digits have a least in each column. A bound for `wanted` of those bounds
// the answer too.
static uint32_t find_bound(const uint32_t *digits, int64_t count, int64_t wanted,
                           uint32_t *restrict leasts) {
    enum { FEWEST_ROWS = 4 };
    const int64_t width = fw_round_up(2 * wanted, 16);
    if (count < FEWEST_ROWS * width)
        return bisect(digits, count, wanted);
    memcpy(leasts, digits, width * sizeof *digits);
    for (const uint32_t *row = digits + width; row + width <= digits + count; row += width)
        for (int64_t i = 0; i < width; i++)
            leasts[i] = row[i] < leasts[i] ? row[i] : leasts[i];
    return bisect(leasts, width, wanted);
}

static int64_t select_least(const uint32_t *digits, int64_t count, int64_t wanted, int64_t exact,
                            fw_item *items) {
    enum { BLOCK = 16 };
    uint32_t bound = find_bound(digits, count, wanted, (uint32_t *)items);
    int64_t found = 0;
    for (int64_t first = 0, enough = bound >= exact ? wanted : INT64_MAX; first < count;
         first += BLOCK) {
        mask within = splat((lane)(count - first < BLOCK)) != 0;
        for (int i = 0; i < BLOCK && first + BLOCK <= count; i += LANES)
            within |= (real_bits)load(REAL_DTYPE, digits + first + i) <= bound;
        if (!any(within))
            continue;
        for (int64_t i = first; i < fw_min(first + BLOCK, count); i++) {
            items[found] = fw_make_item(digits[i], i);
            found += digits[i] <= bound;
        }
        // Once enough are within the bound, a later tie with it would come after them all.
        if (found >= enough && bound-- == 0)
            break;
        enough = found >= enough ? INT64_MAX : enough;
    }
    return found;
}

// Inserts each row in turn among the best so far, in every lane at once. An entry is its position
// and then the one or two words of its key, highest first.
FW_INLINE void insert_rows(int words, const lane *keys, int64_t rows, int64_t columns, int64_t kept,
                           lane (*best)[3][FW_NETWORK_LINES]) {
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t at = 0; at < columns; at += LANES) {
            real carried[3] = {splat((lane)row)};
#pragma GCC unroll 3
            for (int word = 1; word <= words; word++)
                carried[word] =
                    load(REAL_DTYPE, keys + ((word - 1) * rows + row) * columns + at) ^ INT32_MIN;
            const real high = carried[1], low = carried[words];
            for (int64_t rank = 0; rank < fw_min(row, kept); rank++) {
                real held[3];
#pragma GCC unroll 3
                for (int word = 0; word <= words; word++)
                    held[word] = load(REAL_DTYPE, best[rank][word] + at);
                mask before = high < held[1];
                if (words == 2)
                    before |= (high == held[1]) & (low < held[2]);
#pragma GCC unroll 3
                for (int word = 0; word <= words; word++) {
                    store(REAL_DTYPE, best[rank][word] + at,
                          choose(before, carried[word], held[word]));
                    carried[word] = choose(before, held[word], carried[word]);
                }
            }
#pragma GCC unroll 3
            for (int word = 0; word <= words; word++)
                if (row < kept)
                    store(REAL_DTYPE, best[row][word] + at, carried[word]);
        }
    }
}

static void network(const fw_sort_line *matrix, int64_t rows, int64_t columns, int64_t kept,
                    void *scratch, fw_item *items) {
    // Spare lanes read on into the next row, and at the end into `best`.
    lane *keys = scratch,
         (*best)[3][FW_NETWORK_LINES] = (void *)(keys + 2 * rows * FW_NETWORK_LINES);
    const bool wide = fw_size_of(matrix->dtype) == 8;
    find_digits(matrix, 0, rows * columns, (fw_key_scale){.shift = 32}, (uint32_t *)keys);
    if (wide) {
        find_digits(matrix, 0, rows * columns, (fw_key_scale){0},
                    (uint32_t *)keys + rows * columns);
        insert_rows(2, keys, rows, columns, kept, best);
    } else {
        insert_rows(1, keys, rows, columns, kept, best);
    }
    for (int64_t rank = 0; rank < kept; rank++)
        for (int64_t at = 0; at < columns; at++)
            items[rank * FW_NETWORK_LINES + at] = (uint32_t)best[rank][0][at];
}

const fw_sort_kernels FW_VARIANT(fw_sorters) = {find_range, find_digits,  find_minima,
                                                sort,       select_least, network};
