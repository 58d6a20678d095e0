// The loops that take and put share. Each moves items between a plain operand, which it walks in
// order, and an indexed one, in which one or two scaled indices add to an item's offset. An item is
// an element, or for take a dense row whose elements share their indices.
#pragma once

#include "engines/index/indices.h"
#include "loops/cursor.h"

enum { FW_PLAIN, FW_INDEX, FW_INDEXED, FW_SECOND_INDEX, FW_MOVE_OPERANDS };

typedef struct {
    fw_move move;
    fw_tier tier;
    fw_dtype dtype;
    int64_t item_bytes;
    int index_count;
    fw_index_scale scales[2];
    char *data[FW_MOVE_OPERANDS];
    fw_axis axes[3]; // Innermost first.
} fw_box;

static inline bool fw_is_unindexed(const fw_axis *axis) {
    return axis->strides[FW_INDEX] == 0 && axis->strides[FW_SECOND_INDEX] == 0;
}

// These return false at an index that is out of range. A plane is a box's two innermost axes.
bool fw_move_plane(const fw_box *box);
bool fw_move_box(fw_box *box); // It spoils the box.

// A task is a tile of `others` with the whole of `line`, which comes at `place` among a box's axes.
typedef struct {
    fw_index_checks checks;
    fw_box box;                    // All but its data and axes.
    int tensors[FW_MOVE_OPERANDS]; // The job's, for each operand.
    fw_axis line;
    int place;
    fw_iterator others;
    fw_tiles tiles;
} fw_moves;

void fw_find_box(const fw_moves *moves, const fw_cursor *at, char *const *data, fw_box *box);

// For a job whose state is an fw_moves.
fw_kernel fw_run_moves;
