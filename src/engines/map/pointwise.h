// What the pointwise driver's files share.
//
// The driver cuts the two innermost axes into tiles. A loop sees only dense rows of one dtype, so
// an operand that is anything else is staged through a buffer, a tile at a time.
#pragma once

#include "base/dtype.h"
#include "engines/map/loops.h"
#include "runtime/job.h"

enum { FW_DENSE_TASK = 1024, FW_BATCH_ROWS = 16 };

// A block for each of a batch of rows.
typedef struct {
    _Alignas(FW_ALIGNMENT) char rows[FW_BATCH_ROWS][FW_MAX_BLOCK_BYTES];
} fw_blocks;

typedef enum {
    FW_ACCESS_DIRECT,   // The loop uses the tensor's own memory.
    FW_ACCESS_REPEATED, // One element serves a whole row. Its buffer is an fw_blocks.
    FW_ACCESS_STAGED,   // Through a buffer.
    FW_ACCESS_GATHERED, // The same, filled by a gather whose line is `period` rows or columns.
} fw_access;

typedef struct {
    fw_access access;
    fw_dtype dtype;         // As the loop sees it.
    int64_t pitch;          // Bytes between the rows of its buffer.
    int64_t buffer, gather; // Offsets into the workspace.
} fw_pointwise_operand;

typedef struct {
    fw_formula formula;
    unsigned traits;  // The formula's.
    fw_dtype dtype;   // Inputs are cast to it, and the result is rounded to it.
    fw_dtype storage; // What the loop takes that for.
    fw_pointwise_loop *loop, *guard;
    int block_shift;

    // The operands are that many streams of elements and then the output. Each has its tensor.
    int streams;
    uint8_t sources[FW_MAX_OPERANDS];
    fw_pointwise_operand operands[FW_MAX_OPERANDS];

    double scalars[2 * FW_MAX_SCALARS];
    fw_dtype scalar_dtype;
    bool checks_scalars;
    bool inspects; // There is a guard, or a gauge whose value may not fit.
    int gauge;     // A tensor whose one element is the first scalar, or -1.

    // Each operand is one element, or lies as the output does with no gaps and needs no cast. A
    // task is then FW_DENSE_TASK elements, and what follows is not set.
    bool dense;
    int64_t count;
    bool looks_up; // It may use a table (lookup.h).

    fw_iterator iterator;       // Axis 0 gives a tile's columns, and axis 1 its rows.
    int64_t tiles[FW_MAX_RANK]; // Along each axis.
    int64_t tile_columns, tile_rows;
    bool flat; // Rows are too short, so the loop takes a tile as one row.

    bool stages;          // Some operand is staged or gathered.
    bool copies_directly; // The formula changes nothing, so the input is staged into the output.
    int64_t period;
    int64_t scratch; // The offset of a buffer for casts.
} fw_pointwise_state;

static inline const fw_tensor *fw_operand_tensor(const fw_job *job, int operand) {
    return &job->tensors[((const fw_pointwise_state *)job->state)->sources[operand]];
}

static inline int64_t fw_gather_line_items(const fw_pointwise_state *state) {
    return state->period * (state->flat ? state->tile_columns : 1);
}

// Converts the scalar at this place among the formula's. False if the call must be refused for it.
static inline bool fw_put_scalar(const fw_pointwise_state *state, fw_scalar value, int place,
                                 void *scalars) {
    const fw_dtype compute = fw_compute_dtype(state->storage);
    char *to = (char *)scalars + place * fw_size_of(compute);
    const bool fits = fw_convert_scalar(value, state->scalar_dtype, to);
    if (fw_is_half(state->scalar_dtype) && compute == FW_FLOAT32)
        fw_store_scalar(compute, to, fw_load_scalar(state->scalar_dtype, to));
    return fits || !state->checks_scalars;
}

fw_scheduler fw_schedule_map;
fw_kernel fw_inspect_map, fw_run_map;
