// Depthwise layers, with vectors along the groups.
#pragma once

#include "engines/convolution/layer.h"

// A rough time in cycles, or infinity if the layer is not depthwise.
double fw_estimate_depthwise(const fw_layer *layer);

fw_status fw_schedule_depthwise(fw_job *job, const fw_layer *layer, int64_t cost);
