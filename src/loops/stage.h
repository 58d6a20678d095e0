// Staging: copying a tile or a volume through a buffer, to give a kernel the layout and dtype that
// it needs.
//
// A scheduler reserves a stage for each operand that does not suit the kernel, and leaves the
// others' zero. The kernel's caller then treats all alike:
//
//     const fw_tile from = fw_stage_tile_in(tier, &state->input, workspace, given, rows, columns);
//     const fw_tile to = fw_staged_tile(&state->output, workspace, result);
//     kernel(to, from, rows, columns);
//     fw_stage_tile_out(tier, result, to, rows, columns);
//
// A kernel may run two vectors past the end of a buffer.
#pragma once

#include "loops/volume.h"

typedef struct {
    bool used, channels_last;
    fw_dtype dtype;
    int64_t pitch;  // Bytes from one row of a tile to the next. A volume's buffer has no gaps.
    int64_t offset; // Into the workspace.
} fw_stage;

// The pitch for rows of so many bytes. An odd number of cache lines spreads a column's elements
// over all of the cache's sets.
static inline int64_t fw_pitch(int64_t row_bytes) {
    return fw_round_up(row_bytes, FW_ALIGNMENT) | FW_ALIGNMENT;
}

// For volumes of up to `count` elements.
static inline fw_stage fw_reserve_volume(int64_t *workspace_size, fw_dtype dtype, int64_t count,
                                         bool channels_last) {
    const int64_t bytes = count * fw_size_of(dtype) + INT64_C(2) * FW_ALIGNMENT;
    return (fw_stage){true, channels_last, dtype, .offset = fw_reserve(workspace_size, bytes)};
}

// For tiles of up to these sizes. Rows start at cache lines, unless `packed`: then they follow one
// another, so that a kernel can take a tile of full width as one row.
static inline fw_stage fw_reserve_tile(int64_t *workspace_size, fw_dtype dtype, int64_t rows,
                                       int64_t columns, bool packed) {
    const int64_t bytes = columns * fw_size_of(dtype), pitch = packed ? bytes : fw_pitch(bytes);
    return (fw_stage){true, false, dtype, pitch,
                      fw_reserve(workspace_size, rows * pitch + INT64_C(2) * FW_ALIGNMENT)};
}

// The buffer, or the operand itself if the stage is not used.

static inline fw_tile fw_staged_tile(const fw_stage *stage, char *workspace, fw_tile tile) {
    if (!stage->used)
        return tile;
    return (fw_tile){workspace + stage->offset, stage->dtype, stage->pitch,
                     fw_size_of(stage->dtype)};
}

static inline fw_volume fw_staged_volume(const fw_stage *stage, char *workspace,
                                         const fw_volume *volume) {
    if (!stage->used)
        return *volume;
    return fw_dense_volume(workspace + stage->offset, stage->dtype, volume->sizes,
                           stage->channels_last);
}

// The same, with the operand's elements in it.

static inline fw_tile fw_stage_tile_in(fw_tier tier, const fw_stage *stage, char *workspace,
                                       fw_tile tile, int64_t rows, int64_t columns) {
    const fw_tile staged = fw_staged_tile(stage, workspace, tile);
    if (stage->used)
        fw_copy_tile(tier, &staged, &tile, rows, columns);
    return staged;
}

static inline fw_volume fw_stage_volume_in(fw_tier tier, const fw_stage *stage, char *workspace,
                                           const fw_volume *volume) {
    const fw_volume staged = fw_staged_volume(stage, workspace, volume);
    if (stage->used)
        fw_copy_volume(tier, &staged, volume);
    return staged;
}

// Copies what a kernel wrote to the operand, unless it is there already.

static inline void fw_stage_tile_out(fw_tier tier, fw_tile tile, fw_tile staged, int64_t rows,
                                     int64_t columns) {
    if (staged.data != tile.data)
        fw_copy_tile(tier, &tile, &staged, rows, columns);
}

static inline void fw_stage_volume_out(fw_tier tier, const fw_volume *volume,
                                       const fw_volume *staged) {
    if (staged->data != volume->data)
        fw_copy_volume(tier, volume, staged);
}
