// Largest and smallest elements, and where they first occur.
#include "engines/reduce/across.h"

FW_INLINE bool has_index(fw_reducer kind) { return kind >= FW_FIRST_LARGEST; }
FW_INLINE int value_parts(fw_reducer kind) { return kind == FW_RANGE ? 2 : 1; }

FW_INLINE bool seeks_largest(fw_reducer kind, int part) {
    return kind == FW_LARGEST || kind == FW_FIRST_LARGEST || part == 1;
}

FW_INLINE mask beats(bool largest, real x, real best) {
    return unless((largest ? x <= best : x >= best) | is_nan(best));
}

FW_INLINE real places_of(int part) {
    real places = splat(0);
    for (int i = 0; i < LANES; i++)
        LANE(places, i) = (lane)((int64_t)part * LANES + i);
    return places;
}

// The first column of a row that holds `extreme`, or with `of_nan` a NaN. 0 if there is none.
FW_INLINE int64_t find(fw_dtype storage, bool of_nan, const char *row, int64_t columns,
                       lane extreme) {
    for (int64_t place = 0; place < columns; place += GROUP) {
        const int64_t column = fw_min(place, columns - GROUP);
        mask found[REALS], some = {0};
        EACH(i, REALS) {
            const real x = load_part(storage, row + column * size_in(storage), i);
            some |= found[i] = of_nan ? is_nan(x) : x == extreme;
        }
        if (any(some)) {
            real places[REALS];
            EACH(i, REALS) places[i] = choose(found[i], places_of(i), splat(GROUP));
            return column + (int64_t)fold_group(places, smaller_of);
        }
    }
    return 0;
}

static __attribute__((noinline)) int64_t find_nan(fw_dtype storage, const char *row,
                                                  int64_t columns) {
    return FOR_VECTOR_STORAGE(storage, find, true, row, columns, 0);
}

// The quick ways below pass over NaNs. They also add up what they read, and look again only if that
// sum is NaN.
FW_INLINE real quickly_better(bool largest, real best, real x) {
    return largest ? larger_of(x, best) : smaller_of(x, best);
}

FW_INLINE lane extreme_of_row(fw_dtype storage, bool largest, const char *row, int64_t columns) {
    const int64_t step = GROUP * size_in(storage);
    const char *next = row, *last = row + (columns - GROUP) * size_in(storage);
    real best[REALS], sums[REALS];
    EACH(i, REALS) sums[i] = best[i] = load_part(storage, last, i);
    for (; next < last; next += 2 * step) {
        const char *after = last - next > step ? next + step : last;
        for (int64_t at = 0; at < 2 * step; at += FW_ALIGNMENT)
            __builtin_prefetch(next + at + PREFETCH_BYTES);
        EACH(i, REALS) {
            const real a = load_part(storage, next, i), b = load_part(storage, after, i);
            best[i] = quickly_better(largest, best[i], quickly_better(largest, a, b));
            sums[i] += a + b;
        }
    }
    mask suspect = {0};
    EACH(i, REALS) suspect |= is_nan(sums[i]);
    const lane extreme = largest ? fold_group(best, larger_of) : fold_group(best, smaller_of);
    if (!any(suspect))
        return extreme;
    const lane found = load_lane(storage, row + find_nan(storage, row, columns) * size_in(storage));
    return isnan((double)found) ? found : extreme;
}

FW_INLINE void along(fw_dtype storage, fw_reducer kind, const fw_fold *fold) {
    for (int64_t row = 0; row < fold->rows; row++) {
        const char *x = fold->x + row * fold->x_step;
        lane *first = (lane *)fold->parts[0] + row;
        *first = extreme_of_row(storage, seeks_largest(kind, 0), x, fold->columns);
        if (kind == FW_RANGE)
            ((lane *)fold->parts[1])[row] = extreme_of_row(storage, true, x, fold->columns);
        if (has_index(kind)) {
            const int64_t column = isnan((double)*first)
                                       ? find_nan(storage, x, fold->columns)
                                       : find(storage, false, x, fold->columns, *first);
            *first =
                load_lane(storage, x + column * size_in(storage)); // With its own sign, if zero.
            ((int64_t *)fold->parts[1])[row] = fold->first_index + column * fold->index_step;
        }
    }
}

// The second part is the largest, or the number of the best row as a lane. Unless it is `careful`,
// it gives up, with nothing stored, if it may have met a NaN.
FW_INLINE bool take_rows(fw_dtype storage, fw_reducer kind, bool careful, const fw_fold *fold,
                         int64_t top, int64_t place) {
    const char *x = fold->x + top * fold->x_step + column_of(fold, place) * size_in(storage);
    char *first = fold->parts[0] + place * sizeof(lane),
         *second = fold->parts[1] + place * sizeof(lane);
    const bool largest = seeks_largest(kind, 0), two = kind >= FW_RANGE;
    real best[REALS], other[REALS], sums[REALS], number = splat((lane)top);
    EACH(i, REALS) {
        best[i] = top ? load_part(REAL_DTYPE, first, i) : load_part(storage, x, i);
        other[i] = has_index(kind) ? splat(0) : best[i];
        if (top && two)
            other[i] = load_part(REAL_DTYPE, second, i);
        sums[i] = splat(0);
    }
    const int64_t rows = fw_min(FW_FOLD_ROWS, fold->rows - top);

#pragma GCC unroll 2
    for (int64_t row = 0; row < rows; row++, number += 1) {
        EACH(i, REALS) {
            const real next = load_part(storage, x + row * fold->x_step, i);
            const mask better = largest ? next > best[i] : next < best[i],
                       wins = careful ? beats(largest, next, best[i]) : better;
            best[i] =
                careful ? choose(wins, next, best[i]) : quickly_better(largest, best[i], next);
            if (has_index(kind))
                other[i] = choose(wins, number, other[i]);
            else
                other[i] = careful ? maximum(other[i], next) : larger_of(next, other[i]);
            sums[i] += next;
        }
    }
    mask suspect = {0};
    EACH(i, REALS) suspect |= is_nan(sums[i]);
    if (!careful && any(suspect))
        return false;
    EACH(i, REALS) {
        store(REAL_DTYPE, first + i * sizeof(real), best[i]);
        if (two)
            store(REAL_DTYPE, second + i * sizeof(real), other[i]);
    }
    return true;
}

static __attribute__((noinline)) void take_rows_carefully(fw_reducer kind, const fw_fold *fold,
                                                          int64_t top, int64_t place) {
    take_rows(ANY_STORAGE(fold->storage), kind, true, fold, top, place);
}

// In place, and so from the last on.
static __attribute__((noinline)) void number_rows(const fw_fold *fold) {
    for (int64_t i = fold->columns; i-- > 0;) {
        lane row;
        memcpy(&row, fold->parts[1] + i * sizeof row, sizeof row);
        const int64_t index = fold->first_index + (int64_t)row * fold->index_step;
        memcpy(fold->parts[1] + i * sizeof index, &index, sizeof index);
    }
}

FW_INLINE void across(fw_dtype storage, fw_reducer kind, const fw_fold *given) {
    const fw_fold fold = *given; // The stores below cannot alias a copy.
    for (int64_t top = 0; top < fold.rows; top += FW_FOLD_ROWS)
        for (int64_t place = 0; place < fold.columns; place += GROUP)
            if (!take_rows(storage, kind, false, &fold, top, place))
                take_rows_carefully(kind, given, top, place);
    for (int part = 0; part <= (kind >= FW_RANGE); part++)
        settle_last_group(&fold, fold.parts[part], sizeof(lane));
    if (has_index(kind))
        number_rows(given);
}

// Whole vectors, since the arrays have room. The later one's indices need not be the larger.
FW_INLINE void merge(fw_reducer kind, char *const *into, char *const *later, int64_t count) {
    for (int64_t at = 0; at < count; at += LANES) {
#pragma GCC unroll 2
        for (int part = 0; part < value_parts(kind); part++) {
            const bool largest = seeks_largest(kind, part);
            char *place = into[part] + at * sizeof(lane);
            const real best = load(REAL_DTYPE, place),
                       next = load(REAL_DTYPE, later[part] + at * sizeof(lane));
            mask wins = beats(largest, next, best);
            const mask loses = beats(largest, best, next);
            for (int i = 0; i < LANES && at + i < count && has_index(kind); i++) {
                int64_t *index = (int64_t *)into[1] + at + i;
                const int64_t other = ((const int64_t *)later[1])[at + i];
                const bool takes =
                    (LANE(wins, i) != 0) | ((LANE(loses, i) == 0) & (other < *index));
                LANE(wins, i) = (mask_lane)(VECTOR_BYTES ? -takes : takes);
                *index = takes ? other : *index;
            }
            store(REAL_DTYPE, place, choose(wins, next, best));
        }
    }
}

FOLDER(FW_LARGEST)
FOLDER(FW_SMALLEST)
FOLDER(FW_RANGE)
FOLDER(FW_FIRST_LARGEST)
FOLDER(FW_FIRST_SMALLEST)

const fw_folders FW_VARIANT(fw_extremes) = {.folders = {LISTED(FW_LARGEST), LISTED(FW_SMALLEST),
                                                        LISTED(FW_RANGE), LISTED(FW_FIRST_LARGEST),
                                                        LISTED(FW_FIRST_SMALLEST)}};
