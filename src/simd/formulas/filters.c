#include "simd/formulas/filters.h"

#include "simd/formulas/filter_weights.h"

static fw_range identity_span(const fw_tap_rule *rule, int64_t output) {
    (void)rule;
    return (fw_range){output, 1};
}

static void fill_identity(const fw_tap_rule *rule, fw_range outputs, fw_taps *taps,
                          double *numbers) {
    (void)rule;
    (void)numbers;
    for (int64_t i = 0; i < outputs.count; i++)
        taps[i] = (fw_taps){outputs.first + i, 1, 0};
}

fw_tap_rule fw_identity_rule(int64_t size) {
    return (fw_tap_rule){identity_span, fill_identity, size, size, .longest = 1, .weight = 1};
}

bool fw_is_identity_rule(const fw_tap_rule *rule) { return rule->span == identity_span; }

fw_tap_rule fw_filter_rule(fw_filter filter, fw_resize_axis axis) {
    const double in = (double)axis.in, out = (double)axis.out;
    // The bound keeps positions finite. Beyond it none would change.
    const double given = axis.scale > 0 ? 1 / fmax(axis.scale, 0x1p-64) : in / out;
    const double step = !filter.align_corners ? given : axis.out > 1 ? (in - 1) / (out - 1) : 0;
    // Of all the filters, only PyTorch's plain cubic heeds a scale that leaves the size as it is.
    if (axis.in == axis.out && (step == 1 || axis.in == 1 || filter.antialias || !filter.cubic))
        return fw_identity_rule(axis.in);
    fw_tap_rule rule = {
        fw_plain_span,
        filter.cubic ? fw_fill_cubic : fw_fill_linear,
        axis.in,
        axis.out,
        filter.cubic ? 4 : 2,
        FW_WITH_WEIGHTS,
        .filter = {step, filter.align_corners ? 0 : 0.5, filter.cubic, filter.antialias}};
    if (filter.antialias) {
        rule.span = fw_wide_span;
        rule.fill = fw_fill_wide;
        rule.longest = (int64_t)fmin(2 * filter_radius(&rule) + 2, in);
    }
    return rule;
}
