// From a grid's coordinate along one axis to the taps that it reads. Any value is safe.
#pragma once

#include "engines/resample/grid/sample.h"
#include "simd/real.h"

typedef struct {
    real position; // A whole number. One that is outside the axis, or NaN, is not read.
    real weight;
    real slope; // Of the weight, against the coordinate.
} axis_tap;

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
    if (rule->padding == FW_PAD_REFLECTION)
        x = reflect(x, size, rule->align_corners, slope);
    return rule->padding == FW_PAD_ZEROS ? x : clip(x, size, slope);
}

// Keys' cubic with a = -0.75, at a distance from 0 to 1 or, if `far`, from 1 to 2.
FW_INLINE axis_tap cubic_tap(real position, real x, bool far, real slope) {
    const lane a = (lane)-0.75;
    if (far)
        return (axis_tap){position, ((a * x - 5 * a) * x + 8 * a) * x - 4 * a,
                          slope * ((3 * a * x - 10 * a) * x + 8 * a)};
    return (axis_tap){position, ((a + 2) * x - (a + 3)) * x * x + 1,
                      slope * ((3 * (a + 2) * x - 2 * (a + 3)) * x)};
}

// A point along an axis, in elements. The cubic pads each tap, and the other modes the point.
typedef struct {
    real before, fraction, slope;
} axis_point;

FW_INLINE axis_point find_point(const fw_sampling *rule, fw_sample_mode mode, real coordinate,
                                lane size) {
    real slope = splat((size - (lane)rule->align_corners) / 2);
    const real shift = splat(rule->align_corners ? 0 : (lane)-0.5);
    // This rounds as PyTorch does in each rank, except that rank never changes which element is
    // nearest.
    real x = rule->axes == 2 || mode == FW_SAMPLE_NEAREST
                 ? multiply_add(coordinate + 1, slope, shift)
                 : (coordinate + 1) * slope + shift;
    if (mode != FW_SAMPLE_CUBIC)
        x = pad(rule, x, size, &slope);
    const real before = mode == FW_SAMPLE_NEAREST ? round_to_even(x) : round_down(x);
    return (axis_point){before, x - before, slope};
}

FW_INLINE axis_tap find_tap(const fw_sampling *rule, fw_sample_mode mode, int tap, axis_point point,
                            lane size) {
    const real t = point.fraction;
    real ignored = t;
    if (mode == FW_SAMPLE_NEAREST)
        return (axis_tap){point.before, splat(1), splat(0)};
    if (mode == FW_SAMPLE_LINEAR)
        return tap ? (axis_tap){point.before + 1, t, point.slope}
                   : (axis_tap){point.before, 1 - t, -point.slope};
    const real position = pad(rule, point.before + (lane)(tap - 1), size, &ignored);
    return tap < 2 ? cubic_tap(position, t + (lane)(1 - tap), tap == 0, point.slope)
                   : cubic_tap(position, (lane)(tap - 1) - t, tap == 3, -point.slope);
}
