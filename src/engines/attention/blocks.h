// What the forward and the backward share: a chunk of a head's rows, held as panels, meets its keys
// a block at a time. Panels and blocks are cut by shape alone, and so is what masks let them skip.
#pragma once

#include "engines/attention/heads.h"

typedef struct {
    fw_heads heads;
    int64_t block_keys, chunk_rows;
    fw_stage keys, values;
    fw_stage mask;       // A panel's part of it, as it lies.
    fw_stage bias, keep; // Panels.
} fw_blocking;

// The longest chunk, if each row has so many vectors of features in the workspace.
int64_t fw_longest_chunk(const fw_heads *heads, int copies);

// Completes a blocking whose heads and chunk_rows are set.
void fw_plan_blocks(fw_blocking *blocking, int64_t *workspace_size);

// Room for a chunk's panels, each of so many rows.
fw_stage fw_reserve_panels(const fw_blocking *blocking, int64_t *workspace_size, int64_t rows);

// The one of those that starts at this row of the chunk.
static inline fw_tile fw_panel_at(const fw_stage *panels, char *workspace, int64_t rows,
                                  int64_t top) {
    fw_tile panel = fw_buffer(panels, workspace);
    panel.data += top * rows * panel.column_stride;
    return panel;
}

// Transposes rows into a panel, whose other lanes become 0.
void fw_read_panel(const fw_head *head, fw_row_part part, fw_tile panel);

typedef struct {
    const fw_blocking *blocking;
    fw_head head;
    char *workspace;
    int64_t top, rows; // The chunk.
    int64_t end;       // Of the keys that it may see.

    int64_t first, count; // The block of keys.
    fw_tile keys, values; // From `first` on. They have no data until a panel has seen some.
    fw_key_range visible; // By the mask, to the last panel or to all. It counts from `first`.
    bool biased;          // The panel of biases holds that range.

    fw_lookahead lookahead;
} fw_block_walk;

// Starts on the chunk of a head from this row on. The caller has set `blocking` and `workspace`.
void fw_start_chunk(fw_block_walk *walk, char *const *data, int64_t head, int64_t top);

static inline bool fw_is_last_block(const fw_block_walk *walk) {
    return walk->first + walk->count == walk->end;
}

// Has some tensors fetched during this block: their rows for a head's chunk from `top` on, or for
// its first block. `tensors` has a bit for each.
void fw_expect(fw_block_walk *walk, char *const *data, int64_t head, int64_t top, unsigned tensors);

// Moves on to the chunk's next block.
bool fw_next_block(fw_block_walk *walk);

// Finds the block's keys that the panel at this row of the chunk sees, and gives them their rows of
// `scores`. It also sets the step's `queries`, `keys`, `scores` and `keep`, for that range.
fw_key_range fw_score_panel(fw_block_walk *walk, int64_t top, fw_tile queries, fw_tile scores,
                            fw_softmax_step *step);

// to = a b + addend, where the addend may have no data.
void fw_multiply_tiles(fw_block_walk *walk, fw_tile to, fw_tile a, fw_tile b, fw_tile addend,
                       int64_t rows, int64_t depth, int64_t columns);
