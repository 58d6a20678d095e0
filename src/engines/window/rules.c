// The tap rules of pooling.
#include "engines/window/window.h"

int64_t fw_count_windows(fw_sliding window, int64_t in, bool ceil_mode) {
    const int64_t room =
        in + 2 * window.padding - fw_extent_of(window) + (ceil_mode ? window.stride - 1 : 0);
    const int64_t count = room < 0 ? 0 : room / window.stride + 1;
    // Rounding up adds no window that would start beyond the input.
    return count - (ceil_mode && (count - 1) * window.stride >= in + window.padding);
}

static fw_range sliding_span(const fw_tap_rule *rule, int64_t output) {
    const int64_t start = output * rule->window.stride - rule->window.padding;
    const int64_t end = start + rule->window.dilation * (rule->window.kernel - 1) + 1;
    return (fw_range){fw_max(start, 0), fw_min(end, rule->in) - fw_max(start, 0)};
}

static int64_t sliding_divisor(const fw_tap_rule *rule, int64_t output) {
    const int64_t left = rule->in + 2 * rule->window.padding - output * rule->window.stride;
    return rule->window.counts_padding ? fw_min(rule->window.kernel, left)
                                       : sliding_span(rule, output).count;
}

static void fill_sliding(const fw_tap_rule *given, fw_range outputs, fw_taps *taps,
                         double *divisors) {
    const fw_tap_rule rule = *given;
    const int64_t dilation = rule.window.dilation;
    for (int64_t i = 0; i < outputs.count; i++) {
        fw_range span = sliding_span(&rule, outputs.first + i);
        if (dilation > 1) {
            const int64_t start = (outputs.first + i) * rule.window.stride - rule.window.padding;
            const int64_t skipped = start < 0 ? (start % dilation + dilation) % dilation : 0;
            span = (fw_range){span.first + skipped, fw_ceil_div(span.count - skipped, dilation)};
        }
        taps[i] = (fw_taps){span.first, (uint32_t)span.count, 0};
        if (rule.numbers == FW_WITH_DIVISORS)
            divisors[i] = (double)sliding_divisor(&rule, outputs.first + i);
    }
}

fw_tap_rule fw_sliding_rule(fw_sliding window, int64_t in, int64_t out) {
    if (window.kernel == 1 && window.stride == 1)
        return fw_identity_rule(in);
    return (fw_tap_rule){
        sliding_span,
        fill_sliding,
        in,
        out,
        fw_min(fw_extent_of(window), in),
        .weight = 1,
        .window = {window.kernel, window.stride, window.padding, window.dilation, false}};
}

// a * b / c, rounded down. Sizes below 2^56 can make a product that needs 128 bits.
static int64_t scale_down(int64_t a, int64_t b, int64_t c, bool *exact) {
    __extension__ typedef unsigned __int128 wide;
    const uint64_t quotient = (a | b | c) >> 16 == 0 ? (uint32_t)(a * b) / (uint32_t)c
                                                     : (uint64_t)((wide)a * (wide)b / (wide)c);
    *exact = quotient * (uint64_t)c == (uint64_t)a * (uint64_t)b;
    return (int64_t)quotient;
}

static fw_range adaptive_span(const fw_tap_rule *rule, int64_t output) {
    bool exact = false;
    const int64_t first = scale_down(output, rule->in, rule->out, &exact);
    const int64_t end = scale_down(output + 1, rule->in, rule->out, &exact);
    return (fw_range){first, end + !exact - first};
}

static void fill_adaptive(const fw_tap_rule *rule, fw_range outputs, fw_taps *taps,
                          double *divisors) {
    for (int64_t i = 0; i < outputs.count; i++) {
        const fw_range span = adaptive_span(rule, outputs.first + i);
        taps[i] = (fw_taps){span.first, (uint32_t)span.count, 0};
        if (rule->numbers == FW_WITH_DIVISORS)
            divisors[i] = (double)span.count;
    }
}

fw_tap_rule fw_adaptive_rule(int64_t in, int64_t out) {
    if (in % out == 0)
        return fw_sliding_rule((fw_sliding){in / out, in / out, 0, 1}, in, out);
    return (fw_tap_rule){adaptive_span,
                         fill_adaptive,
                         in,
                         out,
                         fw_min(in / out + 2, in),
                         .weight = 1,
                         .window = {.dilation = 1}};
}

int64_t fw_common_divisor(const fw_tap_rule *rule) {
    if (rule->span != sliding_span)
        return fw_is_identity_rule(rule);
    const int64_t kernel = rule->window.kernel;
    const bool whole =
        sliding_divisor(rule, 0) == kernel && sliding_divisor(rule, rule->out - 1) == kernel;
    return whole ? kernel : 0;
}
