// The kernels behind sums.h.
#include "base/element.h"
#include "engines/resample/nearest/sums.h"
#include "loops/bytes.h"
#include "simd/storage.h"
#include "simd/transpose.h"

// Several vectors at once hide the latency of adding, and share the loops' overhead.
enum { UNROLL = 4, UNROLLED_LANES = UNROLL * LANES };

// Sums `vectors` vectors down a box. If `paired`, they are in load_pair()'s order. Starting from
// -0 changes nothing, so for a box of one row the compiler drops the additions.
FW_INLINE void sum_box(fw_dtype storage, real *sums, const char *from, const fw_row *row,
                       const fw_row_format *format, int vectors, bool paired) {
    const int64_t vector_size = fw_size_of(storage) * LANES;
#pragma GCC unroll 4
    for (int v = 0; v < vectors; v++)
        sums[v] = splat((lane)-0.0);
    int64_t depth = row->depth;
    do {
        const char *at = from;
        int64_t height = row->height;
        do {
#pragma GCC unroll 4
            for (int v = 0; v < vectors; v++) {
                const char *vector = at + v * vector_size;
                if (paired && v % 2)
                    sums[v] += load_pair(storage, vector - vector_size).second;
                else
                    sums[v] += paired ? load_pair(storage, vector).first : load(storage, vector);
            }
            at += format->height_stride;
        } while (--height);
        from += format->depth_stride;
    } while (--depth);
}

FW_INLINE void sum_down_at(fw_dtype storage, lane *to, const fw_row *row,
                           const fw_row_format *format, int64_t at, int vectors) {
    real sums[UNROLL];
    sum_box(storage, sums, row->from + at * fw_size_of(storage), row, format, vectors, false);
#pragma GCC unroll 4
    for (int64_t v = 0; v < vectors; v++)
        store(REAL_DTYPE, to + at + v * LANES, sums[v]);
}

FW_INLINE void sum_down_row(fw_dtype storage, lane *to, fw_row row, fw_row_format format,
                            int64_t count) {
    int64_t at = 0;
    // In one dimension there is nothing to sum, and this loop is all of it.
    if (row.depth == 1 && row.height == 1)
#pragma GCC unroll 4
        for (; at + LANES <= count; at += LANES)
            store(REAL_DTYPE, to + at, load(storage, row.from + at * fw_size_of(storage)));
    for (; at + UNROLLED_LANES <= count; at += UNROLLED_LANES)
        sum_down_at(storage, to, &row, &format, at, UNROLL);
    for (; at < count && count >= LANES; at += LANES)
        sum_down_at(storage, to, &row, &format, fw_min(at, count - LANES), 1);
    for (; at < count; at++) {
        lane sum = 0;
        for (int64_t d = 0; d < row.depth; d++)
            for (int64_t h = 0; h < row.height; h++)
                sum +=
                    (lane)fw_load_element(
                        storage, row.from + d * format.depth_stride + h * format.height_stride, at)
                        .real;
        to[at] = sum;
    }
}

FW_INLINE void sum_down_as(fw_dtype storage, lane *sums, const fw_row *rows, int64_t row_count,
                           fw_row_format format, int64_t count) {
    for (int64_t i = 0; i < row_count; i++)
        sum_down_row(storage, sums + i * count, rows[i], format, count);
}

static void sum_down(void *sums, const fw_row *rows, int64_t row_count, const fw_row_format *format,
                     int64_t count) {
    FOR_STORAGE(format->storage, sum_down_as, sums, rows, row_count, *format, count);
}

#if VECTOR_BYTES
enum { SIDE = LANE128_BYTES / sizeof(lane) };
typedef int32_t lane_counts __attribute__((vector_size(LANES * sizeof(int32_t))));

// Loads a 128-bit lane from each lane's run. Transposed, they give vectors of the runs' next items.
FW_INLINE real add_taps(real sum, const lane *items, const int32_t *starts, mask left) {
    vec_bytes x[SIDE];
#pragma GCC unroll 4
    for (int i = 0; i < SIDE; i++) {
        const void *addresses[LANES128];
#pragma GCC unroll 4
        for (int g = 0; g < LANES128; g++)
            addresses[g] = items + starts[g * SIDE + i];
        x[i] = load_lanes128(addresses);
    }
    transpose_lanes128(x, sizeof(lane));
#pragma GCC unroll 4
    for (int tap = 0; tap < SIDE; tap++)
        sum += (real)((mask)x[tap] & (left > tap));
    return sum;
}

FW_INLINE real sum_any_runs(const lane *items, const fw_runs *runs, int64_t at) {
    const int32_t *starts = runs->starts + at;
    lane_counts begins, ends;
    memcpy(&begins, starts, sizeof begins);
    memcpy(&ends, starts + 1, sizeof ends);
    const mask lengths = __builtin_convertvector(ends - begins, mask);
    real sum = add_taps(splat(0), items, starts, lengths);
    for (int32_t tap = SIDE; tap < runs->longest[(uint64_t)at / LANES]; tap += SIDE)
        sum = add_taps(sum, items + tap, starts, lengths - tap);
    return sum;
}

// Whether a 128-bit lane holds any two runs side by side.
static bool are_short(const fw_runs *runs) { return SIDE == 4 && runs->longest_of_all <= 2; }

static void prepare_runs(fw_runs *runs, int64_t count) {
    const int32_t *starts = runs->starts;
    runs->longest_of_all = 0;
    for (int64_t at = 0; at < count; at += LANES) {
        int64_t longest = 0;
        for (int64_t i = at; i < at + LANES; i++)
            longest = fw_max(longest, starts[i + 1] - starts[i]);
        runs->longest[at / LANES] = (int32_t)longest;
        runs->longest_of_all = (int32_t)fw_max(longest, runs->longest_of_all);
    }
    if (!are_short(runs))
        return;
    // A vector of results has two of picks, with two results in each 128-bit lane.
    const uint32_t first_lane = 0x03020100, next_lane = 0x04040404, zero = 0x80808080;
    for (int64_t at = 0; at < count; at += LANES) {
#pragma GCC unroll 16
        for (int64_t i = 0; i < LANES; i++) {
            const int32_t *run = starts + at + i;
            const uint32_t pick = first_lane + next_lane * (run[0] - run[-(i % 2)]);
            uint32_t *picks = runs->picks + 2 * at + i / 2 % 2 * LANES + i / 4 * 4 + i % 2 * 2;
            picks[0] = run[1] - run[0] > 0 ? pick : zero;
            picks[1] = run[1] - run[0] > 1 ? pick + next_lane : zero;
        }
    }
}

// Half the loads of sum_any_runs(): each 128-bit lane is shuffled into two runs of exactly two.
FW_INLINE real sum_short_runs(const lane *items, const fw_runs *runs, int64_t at) {
    vec_bytes x[2];
#pragma GCC unroll 2
    for (int64_t half = 0; half < 2; half++) {
        const void *addresses[LANES128];
#pragma GCC unroll 4
        for (int64_t g = 0; g < LANES128; g++)
            addresses[g] = items + runs->starts[at + g * SIDE + half * 2];
        x[half] = shuffle_lanes128(load_lanes128(addresses),
                                   load_bytes(runs->picks + 2 * at + half * LANES));
    }
    return splat(0) + even_lanes((real)x[0], (real)x[1]) + odd_lanes((real)x[0], (real)x[1]);
}

FW_INLINE void sum_across_as(fw_dtype storage, char *to, const lane *items, fw_runs runs,
                             int64_t count, bool short_runs) {
    const int64_t size = fw_size_of(storage);
    for (int64_t at = 0; at < count; at += LANES) {
        const real sum =
            short_runs ? sum_short_runs(items, &runs, at) : sum_any_runs(items, &runs, at);
        if (at + LANES > count) {
            char last[VECTOR_BYTES];
            store_result(storage, last, sum);
            copy_bytes(to + at * size, last, (count - at) * size);
            break;
        }
        store_result(storage, to + at * size, sum);
    }
}

static void sum_across(char *to, fw_dtype storage, const void *items, const fw_runs *runs,
                       int64_t count) {
    if (are_short(runs))
        FOR_STORAGE(storage, sum_across_as, to, items, *runs, count, true);
    else
        FOR_STORAGE(storage, sum_across_as, to, items, *runs, count, false);
}

// With runs of one length that divides a 128-bit lane, plain loads and unzipping find the taps.
FW_INLINE void sum_even_runs_at(fw_dtype storage, const fw_row *row, const fw_row_format *format,
                                int64_t at, int length) {
    const int64_t size = fw_size_of(storage);
    // Pairs of bfloat16 come split into even and odd elements already.
    const bool paired = storage == FW_BFLOAT16;
    real x[UNROLL], ordered = splat(0);
    sum_box(storage, x, row->from + at * length * size, row, format, length, paired);
    const int unsplit = paired ? 0 : length;
#pragma GCC unroll 2
    for (int v = 0; v < unsplit; v += 2) {
        const real even = even_lanes(x[v], x[v + 1]);
        x[v + 1] = odd_lanes(x[v], x[v + 1]);
        x[v] = even;
    }
    real total = splat(0) + (length == 2 ? x[0] : even_lanes(x[0], x[2]));
    total += length == 2 ? x[1] : even_lanes(x[1], x[3]);
    if (length == 4)
        total = total + odd_lanes(x[0], x[2]) + odd_lanes(x[1], x[3]);
    // Unzipping stays within 128-bit lanes, so each holds the totals from its place in every load.
    const int each = SIDE / length * (paired ? 2 : 1);
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        ordered[i] = total[i / each % LANES128 * SIDE + i / each / LANES128 * each + i % each];
    store_result(storage, row->to + at * size, ordered);
}

FW_INLINE void sum_even_runs_as(fw_dtype storage, const fw_row *rows, int64_t row_count,
                                fw_row_format format, int64_t count, int length) {
    for (int64_t i = 0; i < row_count; i++) {
        const fw_row row = rows[i], single = {row.from, 1, 1, row.to};
        int64_t at = 0;
        if (row.depth == 1 && row.height == 1)
            for (; at + LANES <= count; at += LANES)
                sum_even_runs_at(storage, &single, &format, at, length);
        for (; at < count; at += LANES)
            sum_even_runs_at(storage, &row, &format, fw_min(at, count - LANES), length);
    }
}

static void sum_even_runs(const fw_row *rows, int64_t row_count, const fw_row_format *format,
                          int64_t count, int length) {
    if (length == 2)
        FOR_STORAGE(format->storage, sum_even_runs_as, rows, row_count, *format, count, 2);
    else
        FOR_STORAGE(format->storage, sum_even_runs_as, rows, row_count, *format, count, SIDE);
}
#else
#define prepare_runs NULL
#define sum_across NULL
#define sum_even_runs NULL
#endif

FW_INLINE void sum_item_at(fw_dtype storage, char *to, const char *from, int64_t taps,
                           const fw_row *row, const fw_row_format *format, int vectors) {
    const int64_t size = fw_size_of(storage);
    real totals[UNROLL] = {0}, sums[UNROLL];
    for (; taps > 0; taps--, from += format->width * size) {
        sum_box(storage, sums, from, row, format, vectors, false);
#pragma GCC unroll 4
        for (int v = 0; v < vectors; v++)
            totals[v] += sums[v];
    }
#pragma GCC unroll 4
    for (int64_t v = 0; v < vectors; v++)
        store_result(storage, to + v * LANES * size, totals[v]);
}

FW_INLINE void sum_items_as(fw_dtype storage, fw_row row, fw_row_format format,
                            const int32_t *starts, int64_t count) {
    const int64_t size = fw_size_of(storage), last = fw_max(format.width - LANES, 0);
    for (int64_t i = 0; i < count; i++) {
        char *to = row.to + i * format.width * size;
        const char *from = row.from + starts[i] * format.width * size;
        const int64_t taps = starts[i + 1] - starts[i];
        int64_t at = 0;
        for (; at + UNROLLED_LANES <= format.width; at += UNROLLED_LANES)
            sum_item_at(storage, to + at * size, from + at * size, taps, &row, &format, UNROLL);
        for (; at < format.width; at += LANES)
            sum_item_at(storage, to + fw_min(at, last) * size, from + fw_min(at, last) * size, taps,
                        &row, &format, 1);
    }
}

static void sum_items(const fw_row *row, const fw_row_format *format, const int32_t *starts,
                      int64_t count) {
    FOR_STORAGE(format->storage, sum_items_as, *row, *format, starts, count);
}

static void scatter(void *sums, const void *items, int64_t width, const fw_index_map *given,
                    int64_t first, int64_t count, int64_t base, int32_t *sources) {
    const fw_index_map map = *given;
    if (map.wide)
        for (int64_t i = 0; i < count; i++)
            sources[i] = (int32_t)(fw_source(&map, first + i) - base);
    else
        for (int32_t i = 0; i < count; i++)
            sources[i] = fw_narrow_source(&map, (int32_t)first + i) - (int32_t)base;
    sources[count] = -1;
    for (int64_t channel = 0; channel < width; channel++) {
        const lane *item = (const lane *)items + channel;
        // In a shrink few sums have a second term to wait for.
        if (map.out <= map.in) {
#pragma GCC unroll 4
            for (int64_t i = 0; i < count; i++)
                ((lane *)sums)[sources[i] * width + channel] += item[i * width];
            continue;
        }
        for (int64_t i = 0; i < count;) {
            const int32_t source = sources[i];
            lane *to = (lane *)sums + source * width + channel, sum = *to;
            do
                sum += item[i * width];
            while (sources[++i] == source);
            *to = sum;
        }
    }
}

const fw_sum_kernels FW_VARIANT(fw_sums) = {LANES,         sum_down,  prepare_runs, sum_across,
                                            sum_even_runs, sum_items, scatter};
