// Copying a tensor through an index map for each axis, for any dtype and layout. With identity maps
// it is a permutation.
//
// It is a gather (gather.h). Its pattern covers the result's innermost axes, the last of them in
// chunks, and each position along the other axes is one line.
#pragma once

#include "aten/plan.h"
#include "simd/formulas/index_map.h"

typedef struct {
    fw_index_map map;
    int64_t from_stride, to_stride; // In bytes, of the tensor read and of the one written.
} fw_mapped_axis;

// Makes `inner` stand for both axes, if both are only copied and one continues the other.
static inline bool fw_merge_axes(fw_mapped_axis *inner, const fw_mapped_axis *outer) {
    const bool merges = fw_is_identity(&inner->map) && fw_is_identity(&outer->map) &&
                        outer->from_stride == inner->from_stride * inner->map.out &&
                        outer->to_stride == inner->to_stride * inner->map.out;
    if (merges)
        inner->map = fw_identity_map(inner->map.out * outer->map.out);
    return merges;
}

// Shuffles split up to two axes, and the schedule may add one of size 1.
enum { FW_MAX_REMAP_RANK = FW_MAX_RANK + 3 };

// A driver's state. The driver sets `rank` and `axes`, in any order, and the schedule sorts them.
typedef struct {
    int rank, line_rank;
    int64_t item_size;
    int64_t chunk;      // Positions along the last of a line's axes.
    int64_t line_items; // In a full chunk.
    int64_t lines;      // Per chunk.
    fw_mapped_axis axes[FW_MAX_REMAP_RANK];
} fw_remap;

// Sorts the axes as the result lies in memory, innermost first, and merges those that are only
// copied.
void fw_order_axes(fw_remap *remap);

// From a plan's first tensor to its second.
void fw_schedule_remap(fw_plan *plan);
void fw_run_remap(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace);
