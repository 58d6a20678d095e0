// The drivers' `describe`: a call as a node for a back end.
#pragma once

#include "aten/plan.h"
#include "fatwood/nodes.h"

// `tensors` has an operand for each of the plan's, perhaps without data. It returns why no back end
// may take the call, or NULL.
typedef fw_failure fw_describer(const fw_plan *plan, const fw_device_operand *tensors,
                                fw_device_node *node);

fw_describer fw_describe_formula, fw_describe_update;
