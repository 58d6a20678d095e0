// Bringing a tile of a pointwise call's inputs into the form that the loop needs.
#pragma once

#include "engines/map/pointwise.h"
#include "loops/gather.h"
#include "loops/tile.h"

// What an input's buffer or blocks hold now. A broadcast input is often wanted again next.
typedef struct {
    const char *source;
    int64_t rows, columns;
} fw_contents;

// One worker's buffers.
typedef struct {
    const fw_job *job;
    const fw_pointwise_state *state;
    char *workspace;

    int64_t rows, columns; // Of the current tile.
    fw_contents held[FW_MAX_ELEMENTWISE_INPUTS];
    fw_gather gathers[FW_MAX_ELEMENTWISE_INPUTS];
} fw_map_buffers;

void fw_create_map_buffers(fw_map_buffers *stage, const fw_job *job, char *workspace,
                           int64_t expected_tiles);

// An operand's tile at `corner`, and the buffer that stands in for it.
fw_tile fw_tensor_tile(const fw_map_buffers *stage, int operand, char *corner);
fw_tile fw_buffer_tile(const fw_map_buffers *stage, int operand);

// Copies or casts a staged or gathered input to a tile that is laid out as its buffer is, but for
// the pitch.
void fw_deliver_input(const fw_map_buffers *stage, int input, fw_tile to, fw_tile from);

// The same into its buffer.
void fw_stage_input(fw_map_buffers *stage, int input, fw_tile from);

// For a repeated input: returns a block of the one element of each of `rows` rows.
fw_tile fw_repeat_elements(fw_map_buffers *stage, int input, fw_tile from, int64_t rows);
