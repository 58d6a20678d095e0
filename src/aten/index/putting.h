// Lowering a write at indices. Where indices repeat, elements are combined in order.
#pragma once

#include "aten/index/indices.h"
#include "engines/index/put.h"

static inline fw_put fw_plain_put(int axis, fw_move combination) {
    return (fw_put){axis, combination, .alpha = 1, .skipped = FW_NONE_SKIPPED};
}

// The index and the source have one shape, and the target has it too, except along the axis.
typedef struct {
    fw_put how;
    fw_scalar alpha; // The same as how.alpha, but exact for integers.
    fw_view target, index, source;
    // If the indices are offsets: the tensor in which they and the target's first element lie.
    const fw_view *whole;
} fw_putting;

// It heeds all of `how` except `skipped`, and may change the views.
fw_status fw_add_put(fw_plan *plan, fw_putting *put);

// Sorts the index, which has an element for each row, into two int64 vectors: values and positions.
fw_status fw_sort_index(fw_plan *plan, const fw_view *index, fw_view *sorted);

// The views are the engine's (engines/index/put.h).
fw_status fw_add_row_sums(fw_plan *plan, fw_put how, const fw_view *views);

// Starts the result as a copy of the first argument, unless the call is in place.
fw_status fw_start_from_self(fw_plan *plan);
