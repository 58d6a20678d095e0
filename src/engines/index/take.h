// The step that every gathering operator ends in.
#pragma once

#include "aten/index/indices.h"

typedef struct {
    fw_view indices;
    fw_index_scale scale;
} fw_picker;

// For offsets in bytes that an earlier step has made. They have either sign, and none is refused.
#define FW_OFFSET_SCALE ((fw_index_scale){1, 0, UINT64_MAX, true})

// Copies to each element of `result` what lies at the offset that one or two pickers add up to from
// the element of `source`. That has the result's shape, and the pickers broadcast to it.
fw_status fw_add_take(fw_plan *plan, const fw_view *result, const fw_view *source,
                      const fw_picker *pickers, int count);

// Replaces the first of two pickers with their sum, a new temporary of this shape.
fw_status fw_join_pickers(fw_plan *plan, const fw_tensor *shape, fw_picker *pickers);
