// 1x1 layers with no stride and no padding, which are matrix products.
#pragma once

#include "engines/convolution/layer.h"

// The weights' gradient of such a layer treats its two images alike. This swaps them, if the direct
// algorithms then have less to transpose.
void fw_orient_gradient(fw_layer *layer);

// Infinity if the engine of matrix products cannot run the layer. Otherwise below or above any
// other estimate, by a rule of its own.
double fw_estimate_product(const fw_layer *layer);

fw_status fw_schedule_product(fw_job *job, const fw_layer *layer);
