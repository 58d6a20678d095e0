// A scheduled reduction.
#pragma once

#include "engines/map/loops.h"
#include "engines/reduce/reduce.h"
#include "loops/partition.h"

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

    int64_t part_bytes,
        partial_bytes; // Of a part on the stack, and packed in the shared workspace.
    int64_t stack, centres, buffers[2], scratch[2]; // Offsets into the workspace.
    int64_t partials; // The offset of the splits' results in the shared workspace.
} fw_reduce_state;

fw_kernel fw_run_reduction, fw_merge_splits;
