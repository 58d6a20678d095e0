// Sums and products. Floats are added eight at a time in the compute type, and from there in
// double.
#include "engines/reduce/across.h"
#ifdef FW_REAL_f32
#include "engines/reduce/moments.h"
#endif
#include "simd/wide.h"

enum { RUN = 8, TOTALS = REALS * WIDES };

typedef struct {
    wide first[TOTALS], second[TOTALS];
    real centres[REALS];
} running;

FW_INLINE bool has_two_parts(fw_reducer kind) { return kind == FW_MOMENTS || kind == FW_COMOMENTS; }

FW_INLINE void start(fw_reducer kind, running *sums) {
    EACH(i, TOTALS) {
        sums->first[i] = (wide){0} + (kind == FW_PRODUCT);
        sums->second[i] = (wide){0};
    }
}

FW_INLINE real term_of(fw_reducer kind, real x) {
#ifdef REAL_IS_FLOAT
    if (kind == FW_MAGNITUDES)
        return magnitude(x);
#endif
    return kind == FW_NUMBERS ? choose(is_nan(x), splat(0), x) : x;
}

// Half of one of a group's vectors. Loading just that half saves a shuffle.
FW_INLINE wide load_widened(fw_dtype storage, const char *x, int part, int half) {
#if defined(FW_REAL_f32) && VECTOR_BYTES
    if (storage == FW_FLOAT32) {
        const loose_lane *lanes =
            (const loose_lane *)x + (part * WIDES + half) * (ptrdiff_t)WIDE_LANES;
        wide widened = {0};
        EACH(i, WIDE_LANES) widened[i] = lanes[i];
        return widened;
    }
#endif
    return widen(load_part(storage, x, part), half);
}

// Takes in `count` groups. Lanes before the place `skipped` are left out.
FW_INLINE void take(fw_reducer kind, fw_dtype storage, running *sums, const char *x, int64_t x_step,
                    const char *y, int64_t y_step, int count, bool masked, int64_t skipped) {
    EACH(part, REALS) {
        const real centre = sums->centres[part],
                   neutral = has_two_parts(kind) ? centre : splat((lane)(kind == FW_PRODUCT));
        real a[RUN], b[RUN];
#pragma GCC unroll 8
        for (int i = 0; i < count; i++) {
            a[i] = load_part(storage, x + i * x_step, part);
            // gcc would load the last first, which is a tenth slower from L3.
            if (kind == FW_SQUARES && storage == FW_FLOAT32)
                __asm__ volatile("" ::: "memory");
            b[i] = kind == FW_COMOMENTS ? load_part(storage, y + i * y_step, part)
                                        : term_of(kind, a[i]);
            if (masked) {
                a[i] = choose(lanes_from(skipped, part), a[i], neutral);
                b[i] = choose(lanes_from(skipped, part), b[i], splat(0));
            }
            a[i] = has_two_parts(kind) ? a[i] - centre : a[i];
            b[i] = kind == FW_MOMENTS ? a[i] : b[i];
        }
        // Two chains, which do not wait for each other.
        real chains[2];
#pragma GCC unroll 8
        for (int i = 0; i < count; i++) {
            chains[i % 2] = i < 2 ? b[i] * a[i] : multiply_add(b[i], a[i], chains[i % 2]);
        }
        const real weighted = count == RUN ? chains[0] + chains[1] : chains[0];
        const real plain =
            count == RUN ? ((b[0] + b[1]) + (b[2] + b[3])) + ((b[4] + b[5]) + (b[6] + b[7])) : b[0];
#pragma GCC unroll 2
        for (int half = 0; half < WIDES; half++) {
            wide *first = &sums->first[part * WIDES + half],
                 *second = &sums->second[part * WIDES + half];
            if (kind == FW_PRODUCT) {
                *first *= masked ? widen(a[0], half) : load_widened(storage, x, part, half);
            } else {
                *first += widen(kind == FW_SQUARES ? weighted : plain, half);
                *second += widen(weighted, half);
            }
        }
    }
}

FW_INLINE void take_groups(fw_reducer kind, fw_dtype storage, running *sums, const char *x,
                           int64_t x_step, const char *y, int64_t y_step, int64_t count,
                           bool along) {
    int64_t i = 0;
    if (kind != FW_PRODUCT)
        for (; i + RUN <= count; i += RUN) {
            for (int64_t at = 0; at < (along ? size_in(storage) * RUN * GROUP : 0);
                 at += FW_ALIGNMENT)
                __builtin_prefetch(x + i * x_step + at + PREFETCH_BYTES);
            take(kind, storage, sums, x + i * x_step, x_step, y + i * y_step, y_step, RUN, false,
                 0);
        }
    for (; i < count; i++) {
        if (along && kind == FW_PRODUCT)
            __builtin_prefetch(x + i * x_step + PREFETCH_BYTES);
        take(kind, storage, sums, x + i * x_step, 0, y + i * y_step, 0, 1, false, 0);
    }
}

FW_INLINE wide_lane fold_totals(fw_reducer kind, wide *group) {
    EACH(step, TOTALS - 1) {
        const int half = half_at(TOTALS, step), i = step - (TOTALS - 2 * half);
        group[i] = kind == FW_PRODUCT ? group[i] * group[i + half] : group[i] + group[i + half];
    }
#if VECTOR_BYTES
    EACH(round, __builtin_ctz(WIDE_LANES)) {
        const wide upper = (wide)lower_half((vec_bytes)group[0], VECTOR_BYTES / 2 >> round);
        group[0] = kind == FW_PRODUCT ? group[0] * upper : group[0] + upper;
    }
#endif
    return LANE(group[0], 0);
}

FW_INLINE lane centre_of_row(fw_dtype storage, fw_reducer kind, const fw_fold *fold, int64_t row) {
#ifdef FW_REAL_f32
    if (kind == FW_MOMENTS) {
        real means[REALS], spreads[REALS];
        sample_means(storage, fold->x + row * fold->x_step, GROUP * size_in(storage),
                     fold->columns / GROUP, means, spreads);
        return LANE(coarsen(splat(fold_group(means, plus) / GROUP), spreads[0]), 0);
    }
#endif
    (void)storage;
    return has_two_parts(kind) ? (lane)fold->centres[row] : 0;
}

FW_INLINE void along(fw_dtype storage, fw_reducer kind, const fw_fold *fold) {
    const int64_t step = GROUP * size_in(storage), extra = fold->columns % GROUP,
                  last = (fold->columns - GROUP) * size_in(storage);
    lane *centres = (lane *)fold->scratch;
    for (int64_t row = 0; row < fold->rows && has_two_parts(kind); row++)
        centres[row] = centre_of_row(storage, kind, fold, row);
    for (int64_t row = 0; row < fold->rows; row++) {
        const char *x = fold->x + row * fold->x_step, *y = fold->y + row * fold->y_step;
        running sums;
        start(kind, &sums);
        EACH(i, REALS) sums.centres[i] = splat(has_two_parts(kind) ? centres[row] : 0);
        take_groups(kind, storage, &sums, x, step, y, step, fold->columns / GROUP, true);
        if (extra)
            take(kind, storage, &sums, x + last, 0, y + last, 0, 1, true, GROUP - extra);
        ((wide_lane *)fold->parts[0])[row] = fold_totals(kind, sums.first);
        if (has_two_parts(kind))
            ((wide_lane *)fold->parts[1])[row] = fold_totals(kind, sums.second);
    }
#ifdef FW_REAL_f32
    if (kind == FW_MOMENTS)
        recentre(fold, fold->x_step, size_in(storage), fold->columns, fold->rows, centres);
#endif
}

FW_INLINE void find_centres(fw_dtype storage, fw_reducer kind, const fw_fold *fold, lane *centres) {
#ifdef FW_REAL_f32
    for (int64_t place = 0; place < fold->columns && kind == FW_MOMENTS; place += GROUP) {
        const int64_t column = column_of(fold, place);
        real means[REALS], spreads[REALS];
        sample_means(storage, fold->x + column * size_in(storage), fold->x_step, fold->rows, means,
                     spreads);
        EACH(i, REALS) means[i] = coarsen(means[i], spreads[i]);
        memcpy(centres + column, means, sizeof means);
    }
#endif
    for (int64_t i = 0; i < fold->columns &&
                        (kind == FW_COMOMENTS || (kind == FW_MOMENTS && storage == FW_FLOAT64));
         i++)
        centres[i] = (lane)fold->centres[i];
}

FW_INLINE void across(fw_dtype storage, fw_reducer kind, const fw_fold *given) {
    const fw_fold fold = *given; // The stores below cannot alias a copy.
    lane *centres = (lane *)fold.scratch;
    find_centres(storage, kind, &fold, centres);
    for (int64_t top = 0; top < fold.rows; top += FW_FOLD_ROWS) {
        for (int64_t place = 0; place < fold.columns; place += GROUP) {
            const int64_t column = column_of(&fold, place), offset = column * size_in(storage);
            char *first = fold.parts[0] + place * sizeof(wide_lane),
                 *second = fold.parts[1] + place * sizeof(wide_lane);
            running sums;
            start(kind, &sums);
            EACH(i, TOTALS) {
                if (top > 0)
                    memcpy(&sums.first[i], first + i * sizeof(wide), sizeof(wide));
                if (top > 0 && has_two_parts(kind))
                    memcpy(&sums.second[i], second + i * sizeof(wide), sizeof(wide));
            }
            EACH(i, REALS)
            sums.centres[i] = has_two_parts(kind)
                                  ? load_part(REAL_DTYPE, (const char *)(centres + column), i)
                                  : splat(0);

            take_groups(kind, storage, &sums, fold.x + top * fold.x_step + offset, fold.x_step,
                        fold.y + top * fold.y_step + offset, fold.y_step,
                        fw_min(FW_FOLD_ROWS, fold.rows - top), false);
            EACH(i, TOTALS) {
                memcpy(first + i * sizeof(wide), &sums.first[i], sizeof(wide));
                if (has_two_parts(kind))
                    memcpy(second + i * sizeof(wide), &sums.second[i], sizeof(wide));
            }
        }
    }
    for (int part = 0; part <= has_two_parts(kind); part++)
        settle_last_group(&fold, fold.parts[part], sizeof(wide_lane));
#ifdef FW_REAL_f32
    if (kind == FW_MOMENTS)
        recentre(given, size_in(storage), fold.x_step, fold.rows, fold.columns, centres);
#endif
}

FW_INLINE void merge(fw_reducer kind, char *const *into, char *const *later, int64_t count) {
    for (int part = 0; part <= has_two_parts(kind); part++) {
        wide_lane *restrict totals = (wide_lane *)into[part];
        const wide_lane *restrict more = (const wide_lane *)later[part];
        for (int64_t i = 0; i < count; i++)
            totals[i] = kind == FW_PRODUCT ? totals[i] * more[i] : totals[i] + more[i];
    }
}

FOLDER(FW_SUM)
FOLDER(FW_PRODUCT)

#ifndef REAL_IS_FLOAT
const fw_folders FW_VARIANT(fw_totals) = {.folders = {LISTED(FW_SUM), LISTED(FW_PRODUCT)}};
#else
FOLDER(FW_SQUARES)
FOLDER(FW_MAGNITUDES)
FOLDER(FW_NUMBERS)
FOLDER(FW_MOMENTS)
FOLDER(FW_COMOMENTS)

// In float32, rounding the result hides a reciprocal's error.
FW_INLINE double divided(double x, double count) {
    return fw_size_of(REAL_DTYPE) > 4 ? x / count : x * (1 / count);
}

static void finish(fw_finish how, double count, double parameter, const double *centres,
                   char *const *parts, int64_t results) {
    double *restrict first = (double *)parts[0], *restrict second = (double *)parts[1];
    const double freedom = fmax(count - parameter, 0);
    for (int64_t i = 0; i < results && how >= FW_VARIANCE; i++) {
        const double shift = divided(first[i], count);
        const bool overflowed = (second[i] == INFINITY) & (fabs(shift) < INFINITY);
        const double squares = overflowed ? second[i] : second[i] - first[i] * shift;
        first[i] = divided(squares < 0 ? 0 : squares, freedom);
        second[i] = centres[i] + shift;
    }
    if (how == FW_DEVIATION || (how == FW_ROOT && parameter == 2))
        for (int64_t i = 0; i < results; i++)
            first[i] = sqrt(first[i]);
    else if (how == FW_ROOT)
        for (int64_t i = 0; i < results; i++)
            first[i] = pow(first[i], 1 / parameter);
    else if (how == FW_MEAN)
        for (int64_t i = 0; i < results; i++)
            first[i] = divided(first[i], count);
}

const fw_folders FW_VARIANT(fw_totals) = {{LISTED(FW_SUM), LISTED(FW_PRODUCT), LISTED(FW_SQUARES),
                                           LISTED(FW_MAGNITUDES), LISTED(FW_NUMBERS),
                                           LISTED(FW_MOMENTS), LISTED(FW_COMOMENTS)},
                                          finish};
#endif
