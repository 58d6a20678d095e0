// Running a pointwise call's tiles: staging the inputs, calling the loop, storing the output.
#include <string.h>

#include "core/dtype.h"
#include "core/util.h"
#include "move/gather.h"
#include "move/tile.h"
#include "ops/pointwise/pointwise.h"

enum { BATCH_ROWS = 16 };

// A block for each of a batch of rows.
typedef struct {
    _Alignas(FW_ALIGNMENT) char rows[BATCH_ROWS][FW_MAX_BLOCK_BYTES];
} blocks;

// What an input's buffer or blocks hold now. A broadcast input is often wanted again next.
typedef struct {
    const char *source;
    int64_t rows, columns;
} contents;

typedef struct {
    blocks repeated[FW_MAX_ELEMENTWISE_INPUTS];
    const fw_plan *plan;
    const fw_pointwise_state *state;
    char *workspace;
    int64_t size;          // Of an element as the loop sees it.
    int64_t rows, columns; // Of the current tile.
    contents held[FW_MAX_ELEMENTWISE_INPUTS];
    fw_gather gathers[FW_MAX_ELEMENTWISE_INPUTS];
} worker;

static fw_tile tensor_tile(const worker *w, int operand, char *data) {
    const fw_axis *axes = w->state->iterator.axes;
    return (fw_tile){data, w->plan->tensors[operand].dtype, axes[1].strides[operand],
                     axes[0].strides[operand]};
}

static fw_tile buffer_tile(const worker *w, int operand) {
    return (fw_tile){w->workspace + w->state->operands[operand].buffer, w->state->dtype,
                     w->state->pitch, w->size};
}

static void create_gather(worker *w, int input, int64_t tiles) {
    const fw_pointwise_state *state = w->state;
    const fw_tile tile = tensor_tile(w, input, NULL);
    const int64_t size = fw_size_of(tile.dtype), items = fw_gather_line_items(state);
    const int64_t columns = state->flat ? state->tile_columns : items;
    fw_gather *gather = &w->gathers[input];
    *gather = fw_gather_create(w->workspace + state->operands[input].gather, items, size, size);
    for (int64_t row = 0, item = 0; item < items; row++)
        for (int64_t column = 0; column < columns; column++)
            gather->offsets[item++] = row * tile.row_stride + column * tile.column_stride;
    fw_gather_compile(w->plan->tier, gather,
                      tiles * state->tile_rows * state->tile_columns / items);
}

// Gathers whole periods of rows, in each of `repeats` columns, and copies the rows left over.
static void gather_rows(const worker *w, int input, fw_tile to, fw_tile from, int64_t rows,
                        int64_t columns) {
    enum { BATCH = 32 };
    const int64_t period = w->state->period, whole = rows / period * period;
    const int64_t repeats = w->state->flat ? 1 : columns;
    fw_line lines[BATCH];
    for (int64_t top = 0; top < whole; top += BATCH * period) {
        int64_t count = 0;
        for (int64_t row = top; row < whole && count < BATCH; row += period)
            lines[count++] = (fw_line){row * to.row_stride, row * from.row_stride};
        for (int64_t column = 0; column < repeats; column++)
            fw_gather_lines(w->plan->tier, &w->gathers[input], to.data + column * to.column_stride,
                            from.data + column * from.column_stride, lines, count);
    }
    if (whole < rows) {
        to.data += whole * to.row_stride;
        from.data += whole * from.row_stride;
        fw_copy_tile(w->plan->tier, &to, &from, rows - whole, columns);
    }
}

static void copy_input(const worker *w, int input, fw_tile to, fw_tile from) {
    if (w->state->operands[input].access != FW_ACCESS_GATHERED)
        fw_copy_tile(w->plan->tier, &to, &from, w->rows, w->columns);
    else if (w->state->flat)
        gather_rows(w, input, to, from, w->rows, w->columns);
    else
        gather_rows(w, input, fw_flip_tile(to), fw_flip_tile(from), w->columns, w->rows);
}

// Whether the input's buffer must be refilled to hold this, which it is then taken to do.
static bool is_new(worker *w, int input, contents wanted) {
    contents *held = &w->held[input];
    if (held->source == wanted.source && held->rows >= wanted.rows &&
        held->columns >= wanted.columns)
        return false;
    *held = wanted;
    return true;
}

static void stage_input(worker *w, int input, fw_tile from) {
    if (!is_new(w, input, (contents){from.data, w->rows, w->columns}))
        return;
    const fw_tile buffer = buffer_tile(w, input);
    if (from.dtype == buffer.dtype) {
        copy_input(w, input, buffer, from);
        return;
    }
    const int64_t size = fw_size_of(from.dtype);
    if (from.column_stride != size || (w->state->flat && from.row_stride != w->columns * size)) {
        const fw_tile dense = {w->workspace + w->state->scratch, from.dtype, w->columns * size,
                               size};
        copy_input(w, input, dense, from);
        from = dense;
    }
    fw_cast_tile(w->plan->tier, &buffer, &from, w->rows, w->columns);
}

// Fills a block with the one element of each of `rows` rows.
static fw_tile repeat_elements(worker *w, int input, fw_tile from, int64_t rows) {
    const bool constant = from.row_stride == 0;
    const fw_tile to = {w->repeated[input].rows[0], w->state->dtype,
                        constant ? 0 : FW_MAX_BLOCK_BYTES, w->size};
    rows = constant ? 1 : rows;
    if (!is_new(w, input, (contents){from.data, rows, 1}))
        return to;
    double cast[BATCH_ROWS][2];
    from.column_stride = 0;
    if (from.dtype != to.dtype) {
        const fw_tile column = {(char *)cast, to.dtype, sizeof cast[0], 0};
        fw_cast_tile(w->plan->tier, &column, &from, rows, 1);
        from = column;
    }
    fw_copy_tile(w->plan->tier, &to, &from, rows, INT64_C(1) << w->state->block_shift);
    return to;
}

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

// Runs up to BATCH_ROWS rows of any length.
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
    blocks tails;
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

static void run_tile(worker *w, char *const *corners) {
    const fw_pointwise_state *state = w->state;
    const int output = w->plan->input_count;
    fw_tile tiles[FW_MAX_OPERANDS];
    for (int i = 0; i <= output; i++) {
        tiles[i] = tensor_tile(w, i, corners[i]);
        if (state->operands[i].access >= FW_ACCESS_STAGED) {
            if (i < output)
                stage_input(w, i, tiles[i]);
            tiles[i] = buffer_tile(w, i);
        }
    }
    const int64_t rows = state->flat ? 1 : w->rows,
                  count = state->flat ? w->rows * w->columns : w->columns;
    fw_pointwise_rows operands = {.scalars = state->scalars, .storage = state->dtype};
    for (int64_t top = 0; top < rows; top += BATCH_ROWS) {
        const int64_t batch = fw_min(BATCH_ROWS, rows - top);
        for (int i = 0; i <= output; i++) {
            const bool repeated = state->operands[i].access == FW_ACCESS_REPEATED;
            fw_tile part = tiles[i];
            part.data += top * part.row_stride;
            part = repeated ? repeat_elements(w, i, part, batch) : part;
            operands.data[i] = part.data;
            operands.steps[i] = repeated ? 0 : w->size << state->block_shift;
            operands.row_steps[i] = part.row_stride;
        }
        run_rows(w->plan, &operands, batch, count);
    }
    if (state->operands[output].access == FW_ACCESS_STAGED) {
        const fw_tile to = tensor_tile(w, output, corners[output]);
        fw_store_tile(w->plan->tier, &to, &tiles[output], w->rows, w->columns,
                      w->workspace + state->scratch);
    }
}

static void run_tiles(const fw_plan *plan, char *const *data, int64_t begin, int64_t end,
                      char *workspace) {
    const fw_pointwise_state *state = plan->state;
    const fw_iterator *iterator = &state->iterator;
    worker w;
    w.plan = plan;
    w.state = state;
    w.workspace = workspace;
    w.size = fw_size_of(state->dtype);
    for (int i = 0; i < plan->input_count; i++) {
        w.held[i] = (contents){NULL, 0, 0};
        if (state->operands[i].access == FW_ACCESS_GATHERED)
            create_gather(&w, i, end - begin);
    }
    int64_t index[FW_MAX_RANK];
    fw_unravel(begin, state->tiles, iterator->rank, index);
    for (int64_t task = begin; task < end;
         task++, fw_advance(state->tiles, iterator->rank, index)) {
        const int64_t left = index[0] * state->tile_columns, top = index[1] * state->tile_rows;
        char *corners[FW_MAX_OPERANDS];
        for (int i = 0; i < plan->tensor_count; i++) {
            int64_t offset =
                left * iterator->axes[0].strides[i] + top * iterator->axes[1].strides[i];
            for (int axis = 2; axis < iterator->rank; axis++)
                offset += index[axis] * iterator->axes[axis].strides[i];
            corners[i] = data[i] + offset;
        }
        w.columns = fw_min(state->tile_columns, iterator->axes[0].size - left);
        w.rows = fw_min(state->tile_rows, iterator->axes[1].size - top);
        run_tile(&w, corners);
    }
}

void fw_pointwise_run(const fw_plan *plan, char *const *data, int64_t begin, int64_t end,
                      char *workspace) {
    const fw_pointwise_state *state = plan->state;
    if (!state->dense) {
        run_tiles(plan, data, begin, end, workspace);
        return;
    }
    const int64_t size = fw_size_of(state->dtype), first = begin * FW_DENSE_TASK;
    fw_pointwise_rows operands;
    operands.scalars = state->scalars;
    operands.storage = state->dtype;
    for (int i = 0; i < plan->tensor_count; i++) {
        operands.data[i] = data[i] + first * size;
        operands.steps[i] = size << state->block_shift;
        operands.row_steps[i] = 0;
    }
    run_rows(plan, &operands, 1,
             fw_min(end * FW_DENSE_TASK, plan->spans[plan->input_count].count) - first);
}
