// Which positions of the source one of the result reads along an axis, and with what weights.
#pragma once

#include "kernels/pieces.h"
#include "simd/formulas/filter_weights.h"
#include "simd/maths/base.h"

FW_INLINE fw_range any_span(const fw_tap_rule *rule, int64_t output) {
    return rule->filter.antialias ? fw_wide_span(rule, output) : fw_plain_span(rule, output);
}

// A backward takes the very weights of the forward, and so is its exact transpose. Its table has
// `longest` rows, with a column for each output. An input's weights lie side by side in the row
// that is its index modulo `longest`, which no two taps of one output share.
FW_INLINE uint32_t transposed_place(const fw_tap_rule *rule, int64_t input, int64_t output) {
    return (uint32_t)input % (uint32_t)rule->longest * (uint32_t)rule->out + (uint32_t)output;
}

// Puts an output's weights in a transposed table, or else side by side. Returns its span.
FW_INLINE fw_range find_weights(const fw_tap_rule *rule, int64_t output, bool transposed,
                                real *weights) {
    const fw_range span = any_span(rule, output), one = {output, 1};
    if (!rule->filter.antialias) {
        fw_taps taps;
        double exact[4] = {0};
        if (rule->filter.cubic)
            fw_fill_cubic(rule, one, &taps, exact);
        else
            fw_fill_linear(rule, one, &taps, exact);
        for (int i = 0; i < span.count; i++)
            weights[transposed ? transposed_place(rule, span.first + i, output) : (uint32_t)i] =
                (real)exact[i];
        return span;
    }
    // Working each weight out twice is quicker than keeping it in memory.
    const wide_filter filter = place_wide_filter(rule, output);
    double total = 0;
    for (int i = 0; i < span.count; i++)
        total += wide_weight(filter, span.first + i);
    const double share = total != 0 ? 1 / total : 1;
    for (int i = 0; i < span.count; i++)
        weights[transposed ? transposed_place(rule, span.first + i, output) : (uint32_t)i] =
            (real)(wide_weight(filter, span.first + i) * share);
    return span;
}

FW_INLINE void tabulate_weights(const fw_cuda_axis *axis, bool backward, int64_t output) {
    const uint32_t start = backward ? 0 : (uint32_t)(output * axis->rule.longest);
    const fw_range span =
        find_weights(&axis->rule, output, backward, (real *)axis->weights + start);
    const fw_taps taps = {span.first, (uint32_t)span.count, start};
    if (!backward)
        axis->taps[output] = taps;
}

FW_INLINE void tabulate_readers(const fw_cuda_axis *axis, int64_t input) {
    const fw_tap_rule *rule = &axis->rule;
    const int64_t first = fw_first_beyond(rule, any_span, input, true);
    const fw_taps readers = {first,
                             (uint32_t)(fw_first_beyond(rule, any_span, input, false) - first),
                             transposed_place(rule, input, first)};
    axis->taps[input] = readers;
}

FW_INLINE void make_tables(const fw_cuda_tables *p) {
    const unsigned job = blockIdx.x % FW_TABLE_JOBS;
    const int64_t index = (int64_t)(blockIdx.x / FW_TABLE_JOBS) * FW_THREADS + threadIdx.x;
    const fw_cuda_axis *axis = &p->axes[job / 2];
    if (axis->taps && job % 2 == 0 && index < axis->rule.out)
        tabulate_weights(axis, p->backward, index);
    if (axis->taps && job % 2 == 1 && p->backward && index < axis->rule.in)
        tabulate_readers(axis, index);
}

typedef struct {
    int first, count;
    const real *weights; // NULL if all are 1.
} reach;

OUT_OF_LINE fw_range find_own_weights(const fw_tap_rule *rule, int64_t output, real *weights) {
    return find_weights(rule, output, false, weights);
}

OUT_OF_LINE int find_first_copy(const fw_index_map *map, int64_t source) {
    return (int)fw_first_copy(map, source);
}

// fw_first_copy(), with the usual case inline.
FW_INLINE int first_copy(const fw_index_map *map, uint32_t source) {
    if (map->shift < 0)
        return find_first_copy(map, source);
    return (int)(source < map->in ? fw_min((int64_t)source << map->shift, map->out) : map->out);
}

// Without tables the weights go in `own_weights`.
FW_INLINE reach reach_of(const fw_cuda_axis *axis, uint32_t index, real *own_weights) {
    reach found = {(int)index, 1, NULL};
    if (axis->filters && own_weights) {
        const fw_range span = find_own_weights(&axis->rule, index, own_weights);
        found.first = (int)span.first;
        found.count = (int)span.count;
        found.weights = own_weights;
    } else if (axis->filters) {
        const fw_taps taps = axis->taps[index];
        found.first = (int)taps.first;
        found.count = (int)taps.count;
        found.weights = (const real *)axis->weights + taps.weights;
    } else if (axis->maps) {
        found.first = first_copy(&axis->map, index);
        found.count = first_copy(&axis->map, index + 1) - found.first;
    }
    return found;
}

FW_INLINE real weight_of(const reach *own, int tap) { return own->weights ? own->weights[tap] : 1; }
