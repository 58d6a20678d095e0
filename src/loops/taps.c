#include "loops/taps.h"

#include <math.h>
#include <string.h>

fw_range fw_reach(const fw_tap_rule *rule, bool transposed, fw_range range) {
    const int64_t last = range.first + range.count - 1;
    if (transposed) {
        const int64_t first =
            range.first ? fw_first_beyond(rule, rule->span, range.first, true) : 0;
        const int64_t end =
            last < rule->in - 1 ? fw_first_beyond(rule, rule->span, last, false) : rule->out;
        return (fw_range){first, fw_max(end - first, 0)};
    }
    const fw_range low = rule->span(rule, range.first), high = rule->span(rule, last);
    return (fw_range){low.first, high.first + high.count - low.first};
}

static int64_t numbers_per_output(const fw_tap_rule *rule) {
    return rule->numbers == FW_WITH_WEIGHTS ? rule->longest : rule->numbers == FW_WITH_DIVISORS;
}

// In order: the forward's taps, the one weight, the numbers, and the transposed taps and weights.
int64_t fw_tap_table_size(const fw_tap_rule *rule, int64_t outputs, int64_t inputs) {
    const int64_t each = numbers_per_output(rule);
    if (rule->longest > UINT32_MAX || outputs > UINT32_MAX / fw_max(each, 1))
        return INT64_MAX;
    const int64_t copies = inputs && rule->numbers == FW_WITH_WEIGHTS ? 2 : 1;
    return (outputs + inputs) * (int64_t)sizeof(fw_taps) +
           (1 + copies * outputs * each) * (int64_t)sizeof(double);
}

// As many as keep the largest weight within int16. With them, results equal PyTorch's.
static int count_fraction_bits(const double *weights, int64_t count) {
    enum { MOST = 22 };
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = weights[i] > largest ? weights[i] : largest;
    int bits = 0;
    while (bits < MOST && ldexp(largest, bits + 1) + 0.5 < 1 << 15)
        bits++;
    return bits;
}

// In place, since no dtype is wider than double. Copying a block out first lets the loops
// vectorise.
static void convert(char *numbers, int64_t count, fw_dtype dtype, int fraction_bits) {
    enum { BLOCK = 64 };
    const double one = 1 << fraction_bits;
    for (int64_t at = 0; at < count && dtype != FW_FLOAT64; at += BLOCK) {
        const int64_t length = fw_min(BLOCK, count - at),
                      size = dtype == FW_UINT8 ? 2 : fw_size_of(dtype);
        const double *from = (const double *)numbers + at;
        union {
            float floats[BLOCK];
            int64_t integers[BLOCK];
            int16_t fixed[BLOCK];
        } block;
        for (int64_t i = 0; i < length && dtype == FW_FLOAT32; i++)
            block.floats[i] = (float)from[i];
        for (int64_t i = 0; i < length && dtype == FW_INT64; i++)
            block.integers[i] = (int64_t)from[i];
        for (int64_t i = 0; i < length && dtype == FW_UINT8; i++)
            block.fixed[i] = (int16_t)(from[i] * one + copysign(0.5, from[i]));
        memcpy(numbers + at * size, &block, length * size);
    }
}

// The outputs that read an input are consecutive, because spans never fall. Returns how many taps
// there are in all.
static int64_t transpose_taps(fw_taps *transposed, fw_range inputs, const fw_taps *taps,
                              fw_range outputs, bool weighted) {
    int64_t begin = 0, end = 0, total = 0;
    for (int64_t i = 0; i < inputs.count; i++) {
        const int64_t input = inputs.first + i;
        while (end < outputs.count && taps[end].first <= input)
            end++;
        while (begin < end && taps[begin].first + taps[begin].count <= input)
            begin++;
        transposed[i] =
            (fw_taps){outputs.first + begin, (uint32_t)(end - begin), weighted ? total : 0};
        total += end - begin;
    }
    return total;
}

static void transpose_weights(double *to, const fw_taps *transposed, fw_range inputs,
                              const double *from, const fw_taps *taps, int64_t first_output) {
    for (int64_t i = 0; i < inputs.count; i++) {
        const fw_taps *reader = taps + (transposed[i].first - first_output);
        for (uint32_t tap = 0; tap < transposed[i].count; tap++, reader++)
            *to++ = from[reader->weights + (inputs.first + i - reader->first)];
    }
}

fw_tap_table fw_make_tap_table(const fw_tap_rule *rule, fw_dtype dtype, fw_range outputs,
                               fw_range inputs, void *memory) {
    const bool weighted = rule->numbers == FW_WITH_WEIGHTS;
    const int64_t each = numbers_per_output(rule);
    fw_taps *taps = memory;
    double *weight = (double *)(taps + outputs.count), *numbers = weight + 1;
    int64_t number_count = outputs.count * each;
    *weight = rule->weight;
    rule->fill(rule, outputs, taps, numbers);

    fw_tap_table table = {.taps = taps, .weight_step = weighted};
    if (inputs.count) {
        fw_taps *transposed = (fw_taps *)(numbers + number_count);
        const int64_t total = transpose_taps(transposed, inputs, taps, outputs, weighted);
        table.taps = transposed;
        if (weighted) {
            double *weights = (double *)(transposed + inputs.count);
            transpose_weights(weights, transposed, inputs, numbers, taps, outputs.first);
            numbers = weights;
            number_count = total;
        }
    }
    if (dtype == FW_UINT8)
        table.fraction_bits =
            weighted ? count_fraction_bits(numbers, number_count) : count_fraction_bits(weight, 1);
    convert((char *)weight, 1, dtype, table.fraction_bits);
    convert((char *)numbers, number_count, dtype, table.fraction_bits);
    table.weights = (char *)(weighted ? numbers : weight);
    table.divisors = rule->numbers == FW_WITH_DIVISORS ? (char *)numbers : NULL;
    return table;
}
