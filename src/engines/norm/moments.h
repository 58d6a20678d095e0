// The mean and variance of a dense row. Deviations are taken from a centre near the mean, so
// nothing large cancels.
#pragma once

#include "engines/reduce/line.h"

typedef struct {
    lane centre;
    double shift, variance; // The mean is centre + shift.
} moments;

static inline moments centred(double mean, double variance) {
    const lane centre = isfinite(mean) ? (lane)mean : 0;
    return (moments){centre, mean - centre, variance};
}

// It prefetches `next`, which is about to be used.
FW_INLINE moments moments_about(fw_dtype storage, const char *row, const char *next,
                                const row_groups *groups, double share, lane centre) {
    real sums[REALS], squares[REALS];
    sum_levels levels[2];
    clear(sums);
    clear(squares);
    for (int64_t at = 0; at < groups->count; at++) {
        const int64_t offset = start_of(groups, at) * size_in(storage);
        real deviations[REALS];
        prefetch_group(storage, next + offset);
        EACH(i, REALS) deviations[i] = load_part(storage, row + offset, i) - centre;
        drop_stale(groups, at, deviations);
        EACH(i, REALS) {
            sums[i] += deviations[i];
            squares[i] = multiply_add(deviations[i], deviations[i], squares[i]);
        }
        carry(sums, &levels[0], at);
        carry(squares, &levels[1], at);
    }
    const double shift = total_of(sums, &levels[0], groups->count) * share;
    const double variance = total_of(squares, &levels[1], groups->count) * share - shift * shift;
    return (moments){centre, shift, variance < 0 ? 0 : variance};
}

// For squares that float32 cannot hold.
static __attribute__((noinline)) moments moments_in_double(fw_dtype storage, const char *row,
                                                           int64_t length) {
    // By differences, so that a constant row gives just its value.
    const double first = load_lane(storage, row), origin = isfinite(first) ? first : 0;
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < length; i++)
        sum += load_lane(storage, row + i * size_in(storage)) - origin;
    const double mean = origin + sum / (double)length;
    for (int64_t i = 0; i < length; i++) {
        const double deviation = load_lane(storage, row + i * size_in(storage)) - mean;
        squares += deviation * deviation;
    }
    return centred(mean, squares / (double)length);
}

// Whether a variance has overflowed, or may have lost its terms to underflow.
FW_INLINE bool needs_double(fw_dtype storage, double variance, double eps) {
    return !(variance < INFINITY) || (storage != FW_FLOAT64 && variance + eps < 0x1p-100);
}

// The first group's mean is nearly always near enough, which saves a pass. `share` is 1 / length.
FW_INLINE moments find_moments(fw_dtype storage, const char *row, const char *next,
                               const row_groups *groups, int64_t length, double share, double eps) {
    real first[REALS];
    EACH(i, REALS) first[i] = load_part(storage, row, i);
    lane centre = fold_group(first, plus) * (lane)(length < GROUP ? share : 1.0 / GROUP);
    for (int tries = 0;; tries++) {
        const moments found = moments_about(storage, row, next, groups, share, centre);
        if (needs_double(storage, found.variance, eps))
            return moments_in_double(storage, row, length);
        if (tries == 1 || 2 * found.shift * found.shift <= found.variance)
            return found;
        centre = (lane)(found.centre + found.shift);
    }
}

static __attribute__((noinline, unused)) double squares_in_double(fw_dtype storage, const char *row,
                                                                  int64_t length) {
    double squares = 0;
    for (int64_t i = 0; i < length; i++) {
        const double x = load_lane(storage, row + i * size_in(storage));
        squares += x * x;
    }
    return squares;
}

// The same about a mean of 0, so that the variance is the mean square.
FW_INLINE moments find_mean_square(fw_dtype storage, const char *row, const char *next,
                                   const row_groups *groups, int64_t length, double share,
                                   double eps) {
    real squares[REALS], group[REALS];
    sum_levels levels;
    clear(squares);
    for (int64_t at = 0; at < groups->count; at++) {
        const int64_t offset = start_of(groups, at) * size_in(storage);
        prefetch_group(storage, next + offset);
        EACH(i, REALS) group[i] = load_part(storage, row + offset, i);
        drop_stale(groups, at, group);
        EACH(i, REALS) squares[i] = multiply_add(group[i], group[i], squares[i]);
        carry(squares, &levels, at);
    }
    const double mean_square = total_of(squares, &levels, groups->count) * share;
    if (needs_double(storage, mean_square, eps))
        return (moments){0, 0, squares_in_double(storage, row, length) * share};
    return (moments){0, 0, mean_square};
}
