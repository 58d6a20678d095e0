// How a map's operands reach its chain when they do not all lie alike.
#pragma once

#include "engines/map/map.h"
#include "loops/cursor.h"
#include "loops/gather.h"
#include "loops/stage.h"

static inline bool fw_is_stream(const fw_chain_operand *operand) {
    return operand->output || (operand->streamed && !operand->repeats);
}

// An operand of more than one element. Its stage is used unless its rows are dense, or are one
// element each.
typedef struct {
    int operand;
    bool read, written;
    int64_t *groups; // The offset of each of a tile's groups.
    fw_stage stage;
    bool gathered;  // Byte shuffles fill the stage, `period` rows or columns at a time.
    int64_t gather; // The offset of their pattern in the workspace.
} fw_map_stream;

typedef struct fw_map_tiling {
    fw_iterator *iterators; // Their operands are the streams.
    fw_tiles tiles;
    // Short inner axes are folded into a tile: a row is then so many groups of the tile's columns.
    int64_t groups;
    bool flat;            // Rows are too short, so the chain takes a tile as one row.
    bool copies_directly; // The chain changes nothing, so the input is staged into the output.
    int64_t period;
    int64_t buffers; // The offset in the workspace of an fw_map_buffer for each stream.
    int stream_count;
    fw_map_stream streams[];
} fw_map_tiling;

// A worker's record of a stage.
typedef struct {
    const char *source; // What it holds now. A broadcast input is often wanted again next.
    int64_t rows, columns;
    fw_gather gather;
} fw_map_buffer;

static inline int64_t fw_gather_line_items(const fw_map_tiling *tiling) {
    return tiling->period * (tiling->flat ? tiling->groups * tiling->tiles.columns.length : 1);
}

// A worker's workspace starts with the chain's scratch, and then a tile for each operand.
static inline fw_tile *fw_map_tiles(const fw_map *map, char *workspace) {
    return (fw_tile *)(workspace + map->chain.scratch_size);
}

fw_kernel fw_run_map;

// Runs the tiles that it claims. Those of the operands that are no streams are set already.
bool fw_run_map_tiles(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace);
