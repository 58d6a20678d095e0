// A scheduled reduction.
#pragma once

#include "engines/reduce/reduce.h"
#include "loops/cursor.h"
#include "loops/stage.h"

// The operands of the axes. The inputs come first. The reduced axes have no outputs, but an index.
enum { FW_CENTRE = 2, FW_FIRST_OUTPUT, FW_INDEX = FW_FIRST_OUTPUT };

typedef struct {
    fw_reduction what;
    const fw_folders *kernels;
    int streams;     // The inputs that are read by tiles.
    int64_t count;   // Of the elements that make one result.
    int64_t repeats; // Of each of those, along expanded axes that are left out of `reduced`.
    int64_t group;   // The fewest columns that a kernel takes.
    fw_dtype part_dtypes[2];

    fw_iterator kept, reduced; // A tile lies in the first axis of each,
    bool packed;               // or else in two reduced axes, and is staged as one row.
    fw_tiles kept_tiles, reduced_tiles;
    int64_t splits, tiles_per_split; // Of a result's tiles among tasks.
    bool along;
    int64_t row_strides[FW_FIRST_OUTPUT], column_strides[FW_FIRST_OUTPUT];
    // Across rows, a result may have several columns, which are merged last. They are neighbours if
    // `adjacent`, and otherwise the results take turns.
    int64_t width;
    bool adjacent;

    fw_stage stages[FW_FIRST_OUTPUT + 1]; // Of the streams, and then of the prologue's result.
    int64_t part_bytes, partial_bytes;    // Of a part on the stack, and in the shared workspace.
    int64_t stack, centres, scratch;      // Offsets into the workspace. The stages lie before them.
} fw_reduce_state;

static inline int fw_part_count(fw_reducer reducer) {
    return 1 + (reducer == FW_MOMENTS || reducer == FW_COMOMENTS || reducer >= FW_RANGE);
}

fw_kernel fw_run_reduction, fw_merge_splits;
