// The spans and weights of interpolation's filters, in double.
#pragma once

#include <math.h>

#include "simd/formulas/tap_rule.h"

// PyTorch follows OpenCV's cubic, but Pillow's when it antialiases.
static const double sharp = -0.75, soft = -0.5;

// Keys' cubic convolution, within one position of its centre and from one to two.
static inline double cubic_near(double x, double a) { return ((a + 2) * x - (a + 3)) * x * x + 1; }
static inline double cubic_far(double x, double a) {
    return ((a * x - 5 * a) * x + 8 * a) * x - 4 * a;
}

static inline double between(double x, double low, double high) {
    return x < low ? low : x > high ? high : x;
}

FW_INLINE double centre_of(const fw_tap_rule *rule, int64_t output) {
    return ((double)output + rule->filter.half) * rule->filter.step - rule->filter.half;
}

// The input position at or before an output's centre, and how far past it the centre lies.
FW_INLINE int64_t locate_centre(const fw_tap_rule *rule, int64_t output, bool cubic,
                                double *fraction) {
    const double centre = between(centre_of(rule, output), cubic ? -1 : 0, (double)rule->in);
    const int64_t before = centre < 0 ? -1 : fw_min((int64_t)centre, rule->in - 1);
    *fraction = centre - (double)before;
    return before;
}

FW_INLINE fw_range span_around(const fw_tap_rule *rule, int64_t before, bool cubic) {
    const int64_t first = fw_max(before - cubic, 0);
    return (fw_range){first, fw_min(before + 2 + cubic, rule->in) - first};
}

static inline fw_range fw_plain_span(const fw_tap_rule *rule, int64_t output) {
    double fraction = 0;
    return span_around(rule, locate_centre(rule, output, rule->filter.cubic, &fraction),
                       rule->filter.cubic);
}

static inline void fw_fill_linear(const fw_tap_rule *given, fw_range outputs, fw_taps *taps,
                                  double *weights) {
    const fw_tap_rule rule = *given;
    const double last = (double)(rule.in - 1);
    for (int64_t i = 0; i < outputs.count; i++) {
        const double centre = centre_of(&rule, outputs.first + i);
        // Past either end there is no slope.
        const int64_t before = centre >= last ? rule.in - 1 : centre > 0 ? (int64_t)centre : 0;
        const double t = centre > 0 && centre < last ? centre - (double)before : 0;
        taps[i] = (fw_taps){before, before < rule.in - 1 ? 2U : 1U, (uint32_t)(2 * i)};
        weights[2 * i] = 1 - t;
        weights[2 * i + 1] = t;
    }
}

// Taps beyond an edge add their weight to the one on it.
static inline void fw_fill_cubic(const fw_tap_rule *rule, fw_range outputs, fw_taps *taps,
                                 double *weights) {
    for (int64_t i = 0; i < outputs.count; i++, weights += 4) {
        double t = 0;
        const int64_t before = locate_centre(rule, outputs.first + i, true, &t);
        const fw_range span = span_around(rule, before, true);
        const double unmerged[4] = {cubic_far(t + 1, sharp), cubic_near(t, sharp),
                                    cubic_near(1 - t, sharp), cubic_far(2 - t, sharp)};
        taps[i] = (fw_taps){span.first, (uint32_t)span.count, (uint32_t)(i * rule->longest)};
        weights[0] = weights[1] = weights[2] = weights[3] = 0;
        for (int tap = 0; tap < 4; tap++)
            weights[fw_min(fw_max(before - 1 + tap, 0), rule->in - 1) - span.first] +=
                unmerged[tap];
    }
}

// To antialias, the filter is stretched over all that an output covers. Its centre takes no account
// of `align_corners`.
static inline double stretch(const fw_tap_rule *rule) {
    return rule->filter.step > 1 ? rule->filter.step : 1;
}
static inline double filter_radius(const fw_tap_rule *rule) {
    return stretch(rule) * (rule->filter.cubic ? 2 : 1);
}

static inline double wide_centre(const fw_tap_rule *rule, int64_t output) {
    return rule->filter.step * ((double)output + 0.5);
}

static inline fw_range fw_wide_span(const fw_tap_rule *rule, int64_t output) {
    const double centre = wide_centre(rule, output), in = (double)rule->in;
    const int64_t first = (int64_t)between(centre - filter_radius(rule) + 0.5, 0, in);
    return (fw_range){first, (int64_t)between(centre + filter_radius(rule) + 0.5, 0, in) - first};
}

// The filter of one output.
typedef struct {
    double centre, shrink;
    bool cubic;
} wide_filter;

FW_INLINE wide_filter place_wide_filter(const fw_tap_rule *rule, int64_t output) {
    const wide_filter filter = {wide_centre(rule, output), 1 / stretch(rule), rule->filter.cubic};
    return filter;
}

// Before it is divided by the total of the output's weights.
FW_INLINE double wide_weight(wide_filter filter, int64_t input) {
    const double distance = fabs(((double)input - filter.centre + 0.5) * filter.shrink);
    if (!filter.cubic)
        return distance < 1 ? 1 - distance : 0;
    return distance < 1 ? cubic_near(distance, soft) : distance < 2 ? cubic_far(distance, soft) : 0;
}

static inline void fw_fill_wide(const fw_tap_rule *rule, fw_range outputs, fw_taps *taps,
                                double *weights) {
    for (int64_t i = 0; i < outputs.count; i++, weights += rule->longest) {
        const fw_range span = fw_wide_span(rule, outputs.first + i);
        const wide_filter filter = place_wide_filter(rule, outputs.first + i);
        double total = 0;
        taps[i] = (fw_taps){span.first, (uint32_t)span.count, (uint32_t)(i * rule->longest)};
        for (int64_t tap = 0; tap < span.count; tap++)
            total += weights[tap] = wide_weight(filter, span.first + tap);
        total = total != 0 ? total : 1;
        for (int64_t tap = 0; tap < span.count; tap++)
            weights[tap] /= total;
        for (int64_t tap = span.count; tap < rule->longest; tap++)
            weights[tap] = 0;
    }
}
