// From a grid's coordinate along one axis to the taps that it reads. Any value is safe.
#pragma once

#include "ops/grid/sample.h"
#include "simd/real.h"

enum { MOST_TAPS = 4 };

typedef struct {
    real positions[MOST_TAPS]; // Whole numbers. One that is outside the axis, or NaN, is not read.
    real weights[MOST_TAPS];
    real slopes[MOST_TAPS]; // Of the weights, against the coordinate.
} axis_taps;

// A NaN becomes 0. The slope is zero on the edges too.
FW_INLINE real clip(real x, lane size, real *slope) {
    const real last = splat(size - 1);
    *slope = choose((x > 0) & (x < last), *slope, splat(0));
    return choose(x > 0, choose(x < last, x, last), splat(0));
}

// The mirrors are the end pixels' centres if corners are aligned, and else their outer edges.
FW_INLINE real reflect(real x, lane size, bool align_corners, real *slope) {
    const lane mirror = align_corners ? 0 : (lane)-0.5, period = 2 * (size - (lane)align_corners);
    const real distance = magnitude(x - mirror);
    const real rest = multiply_add(round_down(distance / period), splat(-period), distance);
    const mask returning = rest > period - rest;
    *slope = choose(returning ^ (x < mirror), -*slope, *slope);
    return choose(returning, period - rest, rest) + mirror;
}

FW_INLINE real pad(const fw_sampling *rule, real x, lane size, real *slope) {
    if (rule->padding == FW_GRID_REFLECTION)
        x = reflect(x, size, rule->align_corners, slope);
    return rule->padding == FW_GRID_ZEROS ? x : clip(x, size, slope);
}

// Keys' cubic with a = -0.75, at a distance from 0 to 1 or, if `far`, from 1 to 2.
FW_INLINE void cubic_tap(axis_taps *taps, int tap, real x, bool far, real slope) {
    const lane a = (lane)-0.75;
    taps->weights[tap] =
        far ? ((a * x - 5 * a) * x + 8 * a) * x - 4 * a : ((a + 2) * x - (a + 3)) * x * x + 1;
    taps->slopes[tap] =
        slope * (far ? (3 * a * x - 10 * a) * x + 8 * a : (3 * (a + 2) * x - 2 * (a + 3)) * x);
}

FW_INLINE axis_taps find_taps(const fw_sampling *rule, fw_grid_mode mode, real coordinate,
                              lane size) {
    axis_taps taps = {0};
    real slope = splat((size - (lane)rule->align_corners) / 2), ignored = slope;
    real x = (coordinate + 1) * slope - (rule->align_corners ? 0 : (lane)0.5);
    // The cubic pads each tap, and the others the point.
    if (mode != FW_GRID_CUBIC)
        x = pad(rule, x, size, &slope);
    const real before = round_down(x), t = x - before;
    if (mode == FW_GRID_NEAREST)
        return (axis_taps){{round_to_even(x)}, {splat(1)}, {splat(0)}};
    if (mode == FW_GRID_LINEAR)
        return (axis_taps){{before, before + 1}, {1 - t, t}, {-slope, slope}};
    cubic_tap(&taps, 0, t + 1, true, slope);
    cubic_tap(&taps, 1, t, false, slope);
    cubic_tap(&taps, 2, 1 - t, false, -slope);
    cubic_tap(&taps, 3, 2 - t, true, -slope);
#pragma GCC unroll 4
    for (int tap = 0; tap < MOST_TAPS; tap++)
        taps.positions[tap] = pad(rule, before + (lane)(tap - 1), size, &ignored);
    return taps;
}
