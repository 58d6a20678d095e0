// The tap rules of interpolation.
#pragma once

#include "aten/resize/shape.h"
#include "loops/taps.h"

typedef struct {
    bool cubic, antialias, align_corners;
} fw_filter;

fw_tap_rule fw_filter_rule(fw_filter filter, fw_resize_axis axis);
