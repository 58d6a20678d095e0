// The driver of the reductions.
//
// It cuts one kept axis and one reduced axis into tiles, folds each tile, and merges the partial
// results pairwise. The cuts depend on the shape and strides alone, and a result's tiles are shared
// among tasks only in whole subtrees, so the number of threads never changes a bit.
#pragma once

#include "aten/steps.h"
#include "base/dtype.h"
#include "engines/map/loops.h"
#include "engines/reduce/folds.h"
#include "loops/partition.h"

typedef enum { FW_AS_FOLDED, FW_MEAN, FW_ROOT, FW_VARIANCE, FW_DEVIATION } fw_finish;

// What an operator asks of the driver. The first tensor is x.
typedef struct {
    unsigned axes; // A bit for each that is reduced.
    bool keepdim;
    fw_dtype dtype;   // x is cast to it,
    fw_dtype storage; // then to this,
    fw_formula map;   // and then goes through this, if there is one.
    fw_reducer reducer;
    fw_finish finish;
    double parameter; // A norm's order, or a variance's correction.
    int first_part;   // Of the partial result, which goes to the first output.
} fw_reduction;

// The operands of the kept axes. The reduced axes have an index in the place of the centre.
enum { FW_X, FW_Y, FW_CENTRE, FW_INDEX = FW_CENTRE, FW_FIRST_OUTPUT };

typedef struct {
    fw_reduction what;
    const fw_folder *folder;
    fw_pointwise_loop *map;
    int map_shift;
    int64_t count; // Of the elements that make one result.
    fw_dtype part_dtypes[2];

    fw_iterator kept, reduced; // A tile lies in the first axis of each.
    fw_partition kept_cut, reduced_cut;
    int64_t kept_tiles[FW_MAX_RANK], reduced_tiles[FW_MAX_RANK];
    int64_t result_tiles, tiles_per_result;
    int64_t splits, tiles_per_split;
    int64_t group; // The fewest columns that a kernel takes.
    bool along;
    bool staged[2];
    int64_t pitch;

    fw_dtype centre_dtype;
    int centre_tensor;    // Or -1, for the shared workspace.
    int64_t centre_place; // There.

    int64_t part_bytes,
        partial_bytes; // Of a part on the stack, and packed in the shared workspace.
    int64_t stack, centres, buffers[2], scratch[2]; // Offsets into the workspace.
    int64_t partials; // The offset of the splits' results in the shared workspace.
} fw_reduce_state;

// Describes the outputs, which have these dtypes.
void fw_infer_reduction(fw_plan *plan, fw_dtype first, fw_dtype second);

fw_status fw_schedule_reduction(fw_plan *plan);
fw_plan_kernel fw_run_reduction, fw_merge_splits;
