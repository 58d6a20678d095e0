// The arguments that nearest resampling and interpolation have in common.
#pragma once

#include "aten/arguments.h"
#include "simd/formulas/filters.h"

typedef struct {
    int axes;
    bool backward;
    unsigned dtypes;
    bool keeps_channels_last;
} fw_resize_rules;

// For an operator whose details start with its rules.
unsigned fw_resize_dtypes(const fw_operator *op);

// Checks a call, describes its result, and gives its spatial axes, outermost first.
fw_status fw_infer_resize(fw_plan *plan, const fw_arg *args, const fw_resize_rules *rules,
                          fw_resize_axis *axes);
