// One parameter's update by a fused optimizer, as it has been checked.
#pragma once

#include "aten/plan.h"
#include "engines/map/map.h"

typedef struct {
    fw_map map;
    fw_update_settings settings;
    double lr;
    // The tensors that hold a number each, or -1.
    int step_tensor, lr_tensor, scale_tensor, found_inf_tensor;
} fw_update_state;

fw_status fw_lower_update(fw_plan *plan);
