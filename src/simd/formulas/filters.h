// The tap rules of interpolation.
#pragma once

#include "simd/formulas/tap_rule.h"

typedef struct {
    int64_t in, out;
    double scale; // Finite. As in PyTorch, one that is not positive counts as not given.
} fw_resize_axis;

typedef struct {
    bool cubic, antialias, align_corners;
} fw_filter;

fw_tap_rule fw_filter_rule(fw_filter filter, fw_resize_axis axis);
