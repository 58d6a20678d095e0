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

// The first group's mean is nearly always near enough, which saves a pass. `share` is 1 / length.
FW_INLINE moments find_moments(fw_dtype storage, const char *row, const char *next,
                               const row_groups *groups, int64_t length, double share, double eps) {
    real first[REALS];
    EACH(i, REALS) first[i] = load_part(storage, row, i);
    lane centre = fold_group(first, plus) * (lane)(length < GROUP ? share : 1.0 / GROUP);
    for (int tries = 0;; tries++) {
        const moments found = moments_about(storage, row, next, groups, share, centre);
        if (!(found.variance < INFINITY) ||
            (storage != FW_FLOAT64 && found.variance + eps < 0x1p-100))
            return moments_in_double(storage, row, length);
        if (tries == 1 || 2 * found.shift * found.shift <= found.variance)
            return found;
        centre = (lane)(found.centre + found.shift);
    }
}
