// The masks of `_masked_softmax`, which multi-head attention shares. They hide where they are true.
#pragma once

#include "aten/plan.h"

// The values of `mask_type`. A mask of the first two kinds is a matrix, for scores of rank 4.
typedef enum { FW_QUERIES_BY_KEYS, FW_BATCH_BY_KEYS, FW_WHOLE_MASK } fw_mask_type;

// Finds the type of the plan's tensor `mask`, and checks its shape.
fw_status fw_take_mask_type(const fw_plan *plan, const fw_arg *args, int mask,
                            const fw_tensor *scores, fw_mask_type *type);

// A view of it that broadcasts to the scores, with the size 1 wherever it repeats.
fw_view fw_view_of_mask(const fw_plan *plan, int mask, fw_mask_type type);

// to = from, but -inf where the mask, a bool, is true.
fw_status fw_add_hiding(fw_plan *plan, const fw_view *to, const fw_view *from, const fw_view *mask);
