// Running a pointwise call: calling the loop on rows of any length, a tile at a time.
#include <string.h>

#include "core/dtype.h"
#include "ops/pointwise/staging.h"

// Rows shorter than a block go through blocks padded with zeros.
static void run_short_rows(const fw_plan *plan, const fw_pointwise_rows *operands, int64_t rows,
                           int64_t bytes) {
    const int output = plan->input_count;
    _Alignas(FW_ALIGNMENT) char padded[FW_MAX_OPERANDS][FW_MAX_BLOCK_BYTES];
    fw_pointwise_rows copies = *operands;
    for (int64_t row = 0; row < rows; row++) {
        for (int i = 0; i < output; i++) {
            copies.data[i] = memset(padded[i], 0, FW_MAX_BLOCK_BYTES);
            memcpy(padded[i], operands->data[i] + row * operands->row_steps[i], bytes);
        }
        copies.data[output] = padded[output];
        ((const fw_pointwise_state *)plan->state)->loop(&copies, 1, 1);
        memcpy(operands->data[output] + row * operands->row_steps[output], padded[output], bytes);
    }
}

// Runs up to FW_BATCH_ROWS rows of any length.
static void run_rows(const fw_plan *plan, const fw_pointwise_rows *operands, int64_t rows,
                     int64_t count) {
    const fw_pointwise_state *state = plan->state;
    const int64_t size = fw_size_of(state->dtype), block = INT64_C(1) << state->block_shift;
    const int64_t whole = count >> state->block_shift, last = (count - block) * size;
    if (whole * block == count) {
        state->loop(operands, rows, whole);
        return;
    }
    if (whole == 0) {
        run_short_rows(plan, operands, rows, count * size);
        return;
    }
    // A tail is a whole block that steps back over its neighbour. Tails are computed first, and
    // stored last, because the output may be an input.
    const int output = plan->input_count;
    fw_blocks tails;
    fw_pointwise_rows ends = *operands;
    for (int i = 0; i < output; i++)
        ends.data[i] += ends.steps[i] ? last : 0;
    ends.data[output] = tails.rows[0];
    ends.row_steps[output] = FW_MAX_BLOCK_BYTES;
    state->loop(&ends, rows, 1);
    state->loop(operands, rows, whole);
    for (int64_t row = 0; row < rows; row++)
        memcpy(operands->data[output] + row * operands->row_steps[output] + last, tails.rows[row],
               block * size);
}

static void run_tile(fw_stage *stage, char *const *corners) {
    const fw_pointwise_state *state = stage->state;
    const int output = stage->plan->input_count;
    fw_tile tiles[FW_MAX_OPERANDS] = {0};
    for (int i = 0; i <= output; i++) {
        tiles[i] = fw_tensor_tile(stage, i, corners[i]);
        if (state->operands[i].access >= FW_ACCESS_STAGED) {
            if (i < output)
                fw_stage_input(stage, i, tiles[i]);
            tiles[i] = fw_buffer_tile(stage, i);
        }
    }
    const int64_t rows = state->flat ? 1 : stage->rows,
                  count = state->flat ? stage->rows * stage->columns : stage->columns;
    fw_pointwise_rows operands = {.scalars = state->scalars, .storage = state->dtype};
    for (int64_t top = 0; top < rows; top += FW_BATCH_ROWS) {
        const int64_t batch = fw_min(FW_BATCH_ROWS, rows - top);
        for (int i = 0; i <= output; i++) {
            const bool repeated = state->operands[i].access == FW_ACCESS_REPEATED;
            fw_tile part = tiles[i];
            part.data += top * part.row_stride;
            part = repeated ? fw_repeat_elements(stage, i, part, batch) : part;
            operands.data[i] = part.data;
            operands.steps[i] = repeated ? 0 : stage->size << state->block_shift;
            operands.row_steps[i] = part.row_stride;
        }
        run_rows(stage->plan, &operands, batch, count);
    }
    if (state->operands[output].access == FW_ACCESS_STAGED) {
        const fw_tile to = fw_tensor_tile(stage, output, corners[output]);
        fw_store_tile(stage->plan->tier, &to, &tiles[output], stage->rows, stage->columns,
                      stage->workspace + state->scratch);
    }
}

static void run_tiles(fw_stage *stage, char *const *data, int64_t begin, int64_t end) {
    const fw_pointwise_state *state = stage->state;
    const fw_axis *axes = state->iterator.axes;
    const int rank = state->iterator.rank;
    int64_t index[FW_MAX_RANK] = {0};
    fw_unravel(begin, state->tiles, rank, index);
    for (int64_t task = begin; task < end; task++, fw_advance(state->tiles, rank, index)) {
        const int64_t left = index[0] * state->tile_columns, top = index[1] * state->tile_rows;
        char *corners[FW_MAX_OPERANDS] = {NULL};
        for (int i = 0; i < stage->plan->tensor_count; i++) {
            int64_t offset = left * axes[0].strides[i] + top * axes[1].strides[i];
            for (int axis = 2; axis < rank; axis++)
                offset += index[axis] * axes[axis].strides[i];
            corners[i] = data[i] + offset;
        }
        stage->columns = fw_min(state->tile_columns, axes[0].size - left);
        stage->rows = fw_min(state->tile_rows, axes[1].size - top);
        run_tile(stage, corners);
    }
}

static void run_dense(const fw_plan *plan, char *const *data, int64_t begin, int64_t end) {
    const fw_pointwise_state *state = plan->state;
    const int64_t size = fw_size_of(state->dtype), first = begin * FW_DENSE_TASK;
    fw_pointwise_rows operands;
    operands.scalars = state->scalars;
    operands.storage = state->dtype;
    for (int i = 0; i < FW_MAX_OPERANDS; i++) {
        operands.data[i] = i < plan->tensor_count ? data[i] + first * size : NULL;
        operands.steps[i] = size << state->block_shift;
        operands.row_steps[i] = 0;
    }
    run_rows(plan, &operands, 1,
             fw_min(end * FW_DENSE_TASK, plan->spans[plan->input_count].count) - first);
}

void fw_pointwise_run(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace) {
    if (((const fw_pointwise_state *)plan->state)->dense) {
        while (fw_claim_tasks(tasks))
            run_dense(plan, data, tasks->begin, tasks->end);
        return;
    }
    fw_stage stage;
    fw_stage_create(&stage, plan, workspace, tasks->expected);
    while (fw_claim_tasks(tasks))
        run_tiles(&stage, data, tasks->begin, tasks->end);
}
