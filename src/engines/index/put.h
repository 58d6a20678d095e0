// The step that every scattering operator ends in. Where indices repeat, elements are combined in
// their order along the axis.
#pragma once

#include "aten/index/indices.h"

typedef enum { FW_REPLACE, FW_ADD, FW_MULTIPLY } fw_combination;

typedef struct {
    int axis;
    fw_combination combination;
    fw_scalar alpha; // It scales what is added.
    // An embedding's gradient skips one index, and may average the rows of the others.
    bool embeds, averages;
    int64_t padding;
} fw_put;

// Combines each element of `source` with the one of `target` at its index. `source` and `index`
// have one shape, and `target` has it too, except along the axis.
fw_status fw_add_put(fw_plan *plan, const fw_view *target, const fw_view *source,
                     const fw_view *index, const fw_put *how);
