// What an embedding bag and its gradients check alike.
#pragma once

#include "aten/index/indices.h"
#include "engines/index/bags.h"

// From `mode` and `padding_idx`.
fw_status fw_take_bag_options(const fw_plan *plan, const fw_arg *args, fw_bags *how);

// They have the dtype of the call's first tensor, and an element for each of `indices`.
fw_status fw_check_sample_weights(const fw_plan *plan, int tensor, fw_bag_mode mode, int indices);
