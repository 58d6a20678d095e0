// The step that every gathering operator ends in.
#pragma once

#include "ops/index/indices.h"

// How an index becomes an offset: a negative one has `wrap` added, and then it counts `bytes`.
typedef struct {
    int64_t bytes, wrap;
} fw_index_scale;

// Copies to each element of `result` what lies at its index's offset from the element of `source`.
// `source` has the shape of `result`, and `index` broadcasts to it.
fw_status fw_add_take(fw_plan *plan, const fw_view *result, const fw_view *source,
                      const fw_view *index, fw_index_scale scale);

// Adds each index's offset to `offsets`, which are int64.
fw_status fw_add_offsets(fw_plan *plan, const fw_view *offsets, const fw_view *index,
                         fw_index_scale scale);
