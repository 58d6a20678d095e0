// What the pointwise driver's files share.
//
// The driver cuts the two innermost axes into tiles. A loop sees only dense rows of one dtype, so
// an operand that is anything else is staged through a buffer, a tile at a time.
#pragma once

#include "core/iterator.h"
#include "core/operator.h"

enum {
#define POINTWISE(id, ...) FW_POINTWISE_##id,
#include "ops/pointwise/table.h"
#undef POINTWISE
    FW_POINTWISE_COUNT
};

enum { FW_MAX_SCALARS = 2, FW_MAX_BLOCK_BYTES = 128, FW_DENSE_TASK = 1024 };

// Rows of whole blocks. A block is two vectors' worth of elements.
typedef struct {
    char *data[FW_MAX_OPERANDS];        // The inputs, then the output.
    int64_t steps[FW_MAX_OPERANDS];     // Bytes from one block of an input to the next, or 0.
    int64_t row_steps[FW_MAX_OPERANDS]; // Bytes from one row to the next.
    const void *scalars;                // In the compute dtype.
    fw_dtype storage;
} fw_pointwise_rows;

typedef void fw_pointwise_loop(const fw_pointwise_rows *operands, int64_t rows, int64_t blocks);

// One tier's loops for one compute dtype.
typedef struct {
    int block_shift;                              // log2 of the elements in a block.
    fw_pointwise_loop *loops[FW_POINTWISE_COUNT]; // NULL outside the operator's domain.
} fw_pointwise_loops;

typedef struct {
    int index;
    bool integers_to_float;            // Integer and bool inputs give the default dtype.
    bool costly;                       // The arithmetic outweighs moving the data.
    fw_status (*check)(fw_plan *plan); // The operator's own conditions on its inputs.
} fw_pointwise_rules;

fw_status fw_check_lerp(fw_plan *plan);
fw_status fw_check_addcdiv(fw_plan *plan);

typedef enum {
    FW_ACCESS_DIRECT,   // The loop uses the tensor's own memory.
    FW_ACCESS_REPEATED, // One element serves a whole row.
    FW_ACCESS_STAGED,   // Through a buffer.
    FW_ACCESS_GATHERED, // The same, filled by a gather whose line is `period` rows or columns.
} fw_access;

typedef struct {
    fw_access access;
    int64_t buffer, gather; // Offsets into the workspace.
} fw_pointwise_operand;

typedef struct {
    fw_dtype dtype; // Inputs are cast to it, and the result is rounded to it.
    fw_pointwise_loop *loop;
    int block_shift;
    double scalars[2 * FW_MAX_SCALARS];

    // The operands all lie alike in memory, with no gaps and in that dtype. A task is then
    // FW_DENSE_TASK elements, and what follows is not set.
    bool dense;

    fw_iterator iterator;       // Axis 0 gives a tile's columns, and axis 1 its rows.
    int64_t tiles[FW_MAX_RANK]; // Along each axis.
    int64_t tile_columns, tile_rows;
    bool flat;     // Rows are too short, so the loop takes a tile as one row.
    int64_t pitch; // Bytes between the rows of a buffer.
    int64_t period;
    int64_t scratch; // The offset of a buffer for casts.
    fw_pointwise_operand operands[FW_MAX_OPERANDS];
} fw_pointwise_state;

static inline int64_t fw_gather_line_items(const fw_pointwise_state *state) {
    return state->period * (state->flat ? state->tile_columns : 1);
}

fw_status fw_pointwise_infer(fw_plan *plan, const fw_arg *args);
fw_status fw_pointwise_schedule(fw_plan *plan);
void fw_pointwise_run(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace);
