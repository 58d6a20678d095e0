// A tile's moments in float32, which is several times quicker than double. They are taken about the
// mean of a sample of each line, and then moved to the result's own centre in double.
#pragma once

#include "engines/reduce/across.h"

enum { SAMPLED = 8 };

// The lanes' means over some of `count` groups, evenly spread, and the distance between two
// samples.
FW_INLINE void sample_means(fw_dtype storage, const char *x, int64_t step, int64_t count,
                            real *means, real *spreads) {
    const int64_t taken = fw_min(count, SAMPLED), gap = count / SAMPLED + (count < SAMPLED);
    const lane share = 1 / (lane)taken;
    real first[REALS];
    EACH(i, REALS) {
        means[i] = first[i] = load_part(storage, x + gap / 2 * step, i);
        spreads[i] = splat(0);
    }
    // By differences, so that a constant line gives just its value.
    for (int64_t k = 1; k < taken; k++) {
        const char *sample = x + (k * gap + gap / 2) * step;
        EACH(i, REALS) {
            spreads[i] = load_part(storage, sample, i) - first[i];
            means[i] = multiply_add(spreads[i], splat(share), means[i]);
        }
    }
}

// Drops the bits of a mean that are small beside the spread of its line. Each deviation would round
// them away alike, and so bias the sum.
FW_INLINE real coarsen(real mean, real spread) {
    const real rounder = spread * 0x1p10F;
    return mean + rounder - rounder;
}

static __attribute__((noinline)) void
moments_in_double(const fw_fold *fold, const char *x, int64_t step, int64_t count, int64_t result) {
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < count; i++) {
        const double deviation =
            load_lane(ANY_STORAGE(fold->storage), x + i * step) - fold->centres[result];
        sum += deviation;
        squares += deviation * deviation;
    }
    ((double *)fold->parts[0])[result] = sum;
    ((double *)fold->parts[1])[result] = squares;
}

// False if the sample was far from the mean, or if squares may have left float32's range.
FW_INLINE bool is_sound(double sum, double squares, double count, double sampled) {
    return (squares < INFINITY) & ((squares > 0x1p-80) | (fabs(sampled) > 0x1p-16)) &
           (sum * sum <= 0.6 * count * squares);
}

// Takes the results' parts from being about `sampled` to being about their centres. Those that are
// not sound are made a NaN, and then start again in double. Their lines are `gap` bytes apart.
FW_INLINE void recentre(const fw_fold *fold, int64_t gap, int64_t step, int64_t count,
                        int64_t results, const lane *sampled) {
    double *sums = (double *)fold->parts[0], *squares = (double *)fold->parts[1];
    const double *centres = fold->centres, n = (double)count;
    int64_t unsound = 0;
    for (int64_t i = 0; i < results; i++) {
        const double shift = sampled[i] - centres[i],
                     moved = squares[i] + shift * (2 * sums[i] + n * shift);
        squares[i] = is_sound(sums[i], squares[i], n, sampled[i]) ? moved : NAN;
        unsound += isnan(squares[i]) ? 1 : 0;
        sums[i] += n * shift;
    }
    for (int64_t i = 0; i < results && unsound; i++)
        if (isnan(squares[i]))
            moments_in_double(fold, fold->x + i * gap, step, count, i);
}
