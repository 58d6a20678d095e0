// One code serves both ways. Along a line, a pass steps by groups and ends by folding the lanes.
// Across lines, it steps by rows, and each lane is a line.
#include "engines/reduce/line.h"
#include "engines/softmax/kernels.h"
#include "simd/maths/exp.h"
#include "simd/maths/log.h"

typedef struct {
    row_groups groups;
    char *data[3];
    int64_t steps[3], lasts[3]; // Bytes to the next group, and from the first to the last.
    int64_t ahead[3];           // Bytes to the next line or group of lines, which is prefetched.
    int sweep;
    bool along, keeps;
    fw_line_note *notes; // From this line's on. NULL if it is whole.
    const fw_line_note *totals;
} walk;

FW_INLINE void note(const walk *path, const real *largest, const real *sums) {
    lane lanes[2][GROUP];
    EACH(i, REALS) {
        store(REAL_DTYPE, lanes[0] + (ptrdiff_t)i * LANES, largest[i]);
        store(REAL_DTYPE, lanes[1] + (ptrdiff_t)i * LANES, sums[i]);
    }
    for (int i = 0; i < (path->along ? 1 : GROUP); i++)
        path->notes[i] = (fw_line_note){lanes[0][i], lanes[1][i]};
}

// The largest elements or the sums, of the whole lines.
FW_INLINE void recall(const walk *path, bool sums, real *group) {
    lane lanes[GROUP];
    for (int i = 0; i < GROUP; i++) {
        const fw_line_note *total = &path->totals[path->along ? 0 : i];
        lanes[i] = (lane)(sums ? total->second : total->first);
    }
    EACH(i, REALS) group[i] = load_part(REAL_DTYPE, (const char *)lanes, i);
}

FW_INLINE char *place_of(const walk *path, int operand, int64_t index) {
    return path->data[operand] +
           (index + 1 < path->groups.count ? index * path->steps[operand] : path->lasts[operand]);
}

FW_INLINE void spread(const walk *path, real *group, real (*combine)(real, real)) {
    if (path->along) {
        const real all = splat(fold_group(group, combine));
        EACH(i, REALS) group[i] = all;
    }
}

// A difference has been rounded, which outweighs what one step of reduction loses.
FW_INLINE real exp_of_difference(real x) {
    const real biased = exp_biased(x),
               r = multiply_add(biased - BIASED_ROUNDER, splat((lane)-M_LN2), x);
    real sum = splat(exp_terms[FW_COUNT(exp_terms) - 1]);
#pragma GCC unroll 16
    for (int k = FW_COUNT(exp_terms) - 2; k >= -2; k--)
        sum = multiply_add(sum, r, splat(k < 0 ? 1 : exp_terms[k]));
    return sum * power_of_two(biased);
}

// Masked scores are so low that the result is 0, with no need for the slow way.
FW_INLINE real remote_exp(real x) {
    return any((x < -exp_usual) & (x >= -exp_limit)) ? unusual_exp_times(x, splat(1)) : splat(0);
}

// Of a group of numbers that are not positive, with one test for all.
FW_INLINE void exponentials(real *results, const real *x) {
    real least = splat(0);
    EACH(i, REALS) least = smaller_of(x[i], least);
    const bool has_remote = RARELY(least < -exp_usual);
    EACH(i, REALS) results[i] = exp_of_difference(x[i]);
    if (has_remote)
        EACH(i, REALS) results[i] = choose(x[i] < -exp_usual, remote_exp(x[i]), results[i]);
}

// Copies the line to `kept`. A NaN may be missed here, and still reaches every result.
FW_INLINE void find_largest(fw_dtype storage, const walk *path, real *kept, real *largest) {
    EACH(i, REALS) largest[i] = splat(-INFINITY);
    for (int64_t at = 0; at < path->groups.count; at++) {
        const char *from = place_of(path, 0, at);
        EACH(i, REALS)
        largest[i] = larger_of(kept[at * REALS + i] = load_part(storage, from, i), largest[i]);
    }
}

FW_INLINE void sum_exponentials(fw_dtype storage, bool of_log, const walk *path, real *kept,
                                const real *largest, real *sums) {
    sum_levels levels;
    clear(sums);
    for (int64_t at = 0; at < path->groups.count; at++, kept += REALS) {
        real terms[REALS];
        prefetch_group(storage, place_of(path, 1, at));
        prefetch_group(storage, place_of(path, 0, at) + path->ahead[0]);
        real lowered[REALS];
        EACH(i, REALS) lowered[i] = kept[i] - largest[i];
        exponentials(terms, lowered);
        if (!of_log)
            EACH(i, REALS) kept[i] = terms[i];
        drop_stale(&path->groups, at, terms);
        EACH(i, REALS) sums[i] += terms[i];
        carry(sums, &levels, at);
    }
    gather_levels(sums, &levels, path->groups.count);
}

FW_INLINE void write_results(fw_dtype storage, bool of_log, const walk *path, const real *kept,
                             const real *largest, const real *scales) {
    for (int64_t at = 0; at < path->groups.count; at++, kept += REALS) {
        real results[REALS];
        EACH(i, REALS) results[i] = of_log ? kept[i] - largest[i] - scales[i] : kept[i] * scales[i];
        store_group(storage, place_of(path, 1, at), results);
    }
}

FW_INLINE void forward(fw_dtype storage, bool of_log, const walk *path, real *kept) {
    real largest[REALS], sums[REALS];
    clear(largest);
    clear(sums);
    if (path->sweep == 0 || !path->keeps) {
        FOR_VECTOR_STORAGE(storage, find_largest, path, kept, largest);
        spread(path, largest, larger_of);
    }
    if (path->notes && path->sweep == 0) {
        note(path, largest, largest);
        return;
    }
    if (path->notes)
        recall(path, false, largest);
    if (path->sweep < 2 || !(of_log || path->keeps)) {
        sum_exponentials(storage, of_log, path, kept, largest, sums);
        spread(path, sums, plus);
    }
    if (path->notes && path->sweep == 1) {
        note(path, largest, sums);
        return;
    }
    if (path->notes)
        recall(path, true, sums);
    EACH(i, REALS) {
        if (i > 0 && path->along)
            sums[i] = sums[0];
        else
            sums[i] = of_log ? logarithm(sums[i]) : 1 / sums[i];
    }
    FOR_VECTOR_STORAGE(storage, write_results, of_log, path, kept, largest, sums);
}

FW_INLINE void backward(fw_dtype storage, bool of_log, const walk *path) {
    real sums[REALS], group[REALS];
    sum_levels levels;
    clear(sums);
    const int64_t summed = path->sweep == 0 ? path->groups.count : 0;
    for (int64_t at = 0; at < summed; at++) {
        const char *grad = place_of(path, 0, at), *output = place_of(path, 1, at);
        prefetch_group(storage, place_of(path, 2, at));
        EACH(i, REALS)
        group[i] = of_log ? load_part(storage, grad, i)
                          : load_part(storage, grad, i) * load_part(storage, output, i);
        drop_stale(&path->groups, at, group);
        EACH(i, REALS) sums[i] += group[i];
        carry(sums, &levels, at);
    }
    gather_levels(sums, &levels, summed);
    spread(path, sums, plus);
    if (path->notes && path->sweep == 0) {
        note(path, sums, sums);
        return;
    }
    if (path->notes)
        recall(path, true, sums);
    for (int64_t at = 0; at < path->groups.count; at++) {
        const char *grad = place_of(path, 0, at), *output = place_of(path, 1, at);
        prefetch_group(storage, grad + path->ahead[0]);
        prefetch_group(storage, output + path->ahead[1]);
        EACH(i, REALS) {
            const real g = load_part(storage, grad, i), y = load_part(storage, output, i);
            group[i] = of_log ? multiply_add(exponential(y), -sums[i], g) : y * (g - sums[i]);
        }
        store_group(storage, place_of(path, 2, at), group);
    }
}

// On longer lines, prefetching the next is worth the walk's upkeep.
enum { SHORT_LINE = 8 * GROUP };
_Static_assert(SHORT_LINE < BLOCK * GROUP, "a short line's sum has one level");

// The same for the softmax itself, with no walk.
FW_INLINE void backward_along_short_lines(fw_dtype storage, const fw_line_tile *given) {
    const fw_line_tile tile = *given; // The stores below cannot alias a copy.
    const row_groups groups = groups_of(tile.length);
    const int64_t step = GROUP * size_in(storage), last = groups.last * size_in(storage);
    for (int64_t line = 0; line < tile.lines; line++) {
        const char *grad = tile.data[0] + line * tile.steps[0],
                   *output = tile.data[1] + line * tile.steps[1];
        char *result = tile.data[2] + line * tile.steps[2];
        real sums[REALS], group[REALS];
        clear(sums);
        for (int64_t at = 0; at < last; at += step)
            EACH(i, REALS)
        sums[i] += load_part(storage, grad + at, i) * load_part(storage, output + at, i);
        EACH(i, REALS) {
            const real term =
                load_part(storage, grad + last, i) * load_part(storage, output + last, i);
            sums[i] += choose(groups.fresh[i], term, splat(0));
        }
        const real sum = splat(fold_group(sums, plus));
        for (int64_t next = 0; next < last + step; next += step) {
            const int64_t at = fw_min(next, last);
            EACH(i, REALS)
            group[i] =
                load_part(storage, output + at, i) * (load_part(storage, grad + at, i) - sum);
            store_group(storage, result + at, group);
        }
    }
}

FW_INLINE void each_line(bool is_backward, bool of_log, const fw_line_tile *tile) {
    const fw_dtype storage = ANY_STORAGE(tile->storage);
    const int64_t size = size_in(storage), last = fw_max(tile->lines - GROUP, 0);
    const int output = 1 + is_backward;
    const int64_t next = tile->along ? tile->length : GROUP; // Elements to the next piece or group.
    walk path;
    path.totals = tile->totals;
    path.along = tile->along;
    path.groups = groups_of(tile->along ? tile->length : tile->length * GROUP);
    path.sweep = tile->sweep;
    path.keeps = *(const bool *)tile->context;
    const bool in_order = tile->along && (!tile->notes || (path.keeps && !is_backward));
    for (int64_t line = 0; line < tile->lines; line += tile->along ? 1 : GROUP) {
        const int64_t first = tile->along ? line : fw_min(line, last);
        for (int i = 0; i <= output; i++) {
            path.data[i] = tile->data[i] + first * (tile->along ? tile->steps[i] : size);
            path.steps[i] = tile->along ? GROUP * size : tile->steps[i];
            path.ahead[i] = in_order ? tile->steps[i] : next * size;
            path.lasts[i] =
                tile->along ? path.groups.last * size : (tile->length - 1) * tile->steps[i];
        }
        // The output is prefetched only if it will be written soon.
        if (tile->notes && !in_order && tile->sweep < 2 - is_backward)
            path.data[output] = path.data[0];
        path.notes = tile->notes ? tile->notes + first : NULL;
        if (tile->notes)
            path.totals = tile->totals + first;
        if (is_backward && !of_log)
            FOR_VECTOR_STORAGE(storage, backward, false, &path);
        else if (is_backward)
            backward(storage, true, &path);
        else
            forward(storage, of_log, &path,
                    (real *)tile->scratch + (path.keeps ? tile->first / LANES : 0));
    }
}

static void softmax(const fw_line_tile *tile) { each_line(false, false, tile); }
static void log_softmax(const fw_line_tile *tile) { each_line(false, true, tile); }
static void softmax_backward(const fw_line_tile *tile) {
    if (tile->along && !tile->notes && tile->length <= SHORT_LINE)
        FOR_VECTOR_STORAGE(tile->storage, backward_along_short_lines, tile);
    else
        each_line(true, false, tile);
}
static void log_softmax_backward(const fw_line_tile *tile) { each_line(true, true, tile); }

const fw_softmax_kernels FW_VARIANT(fw_softmax_variants) = {
    {{softmax, log_softmax}, {softmax_backward, log_softmax_backward}}};
