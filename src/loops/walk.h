// Walking a result tile by tile, each with the box of the source that its taps reach.
#pragma once

#include "loops/taps.h"
#include "loops/tiling.h"
#include "runtime/job.h"

typedef struct {
    const fw_tap_rule *rules;
    bool transposed; // The result is then the rules' input.
    fw_dtype dtype;  // Of the tables' numbers.
    fw_tiling tiling;
    fw_tap_table tables[FW_SPATIAL_AXES];
    // Where in the workspace each tile makes its own part of W's table, or -1. Only a long axis
    // with few rows does that: its whole table would be larger than the tensors.
    int64_t table_offset;
    // Set before making the tables, to say that such a part may be the forward's even if the walk
    // is transposed. Afterwards it says whether it is.
    bool spreads;
} fw_walk;

// `taps` must last as long as the walk. The caller then sets the tiling.
void fw_start_walk(fw_walk *walk, const fw_tap_rules *taps);

static inline bool fw_has_long_rows(const fw_walk *walk) {
    enum { LONG_AXIS = 4096 };
    return fw_max(walk->rules[2].in, walk->rules[2].out) > LONG_AXIS;
}

// The size of the source of a tile of these sizes: roughly, for choosing a tiling.
void fw_estimate_source(const fw_walk *walk, const int64_t *tile, int64_t *sizes);

// Once the tiling is chosen. Also gives the largest source of any tile, along each axis.
fw_status fw_make_tables(fw_job *job, fw_walk *walk, fw_dtype dtype, int64_t *source);

typedef struct {
    fw_region result, source;
    fw_tap_table tables[FW_SPATIAL_AXES]; // They start at the result's first position.
} fw_walk_tile;

void fw_open_tile(const fw_walk *walk, int64_t number, char *workspace, fw_walk_tile *tile);
