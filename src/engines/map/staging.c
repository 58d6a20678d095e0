#include "engines/map/staging.h"

#include "base/dtype.h"

fw_tile fw_tensor_tile(const fw_map_buffers *stage, int operand, char *corner) {
    const fw_axis *axes = stage->state->iterator.axes;
    return (fw_tile){corner, fw_operand_tensor(stage->job, operand)->dtype,
                     axes[1].strides[operand], axes[0].strides[operand]};
}

fw_tile fw_buffer_tile(const fw_map_buffers *stage, int operand) {
    const fw_pointwise_operand *staged = &stage->state->operands[operand];
    return (fw_tile){stage->workspace + staged->buffer, staged->dtype, staged->pitch,
                     fw_size_of(staged->dtype)};
}

static void create_gather(fw_map_buffers *stage, int input, int64_t tiles) {
    const fw_pointwise_state *state = stage->state;
    const fw_tile tile = fw_tensor_tile(stage, input, NULL);
    const int64_t size = fw_size_of(tile.dtype), items = fw_gather_line_items(state);
    const int64_t columns = state->flat ? state->tile_columns : items;
    fw_gather *gather = &stage->gathers[input];
    *gather = fw_gather_create(stage->workspace + state->operands[input].gather, items, size, size);
    for (int64_t row = 0, item = 0; item < items; row++)
        for (int64_t column = 0; column < columns; column++)
            gather->offsets[item++] = row * tile.row_stride + column * tile.column_stride;
    fw_gather_compile(stage->job->tier, gather,
                      tiles * state->tile_rows * state->tile_columns / items);
}

void fw_create_map_buffers(fw_map_buffers *stage, const fw_job *job, char *workspace,
                           int64_t expected_tiles) {
    stage->job = job;
    stage->state = job->state;
    stage->workspace = workspace;
    for (int i = 0; i < stage->state->streams; i++) {
        stage->held[i] = (fw_contents){NULL, 0, 0};
        if (stage->state->operands[i].access == FW_ACCESS_GATHERED)
            create_gather(stage, i, expected_tiles);
    }
}

// Gathers whole periods of rows, and copies the rows left over. Unless the tile is flat, a line
// lies in one column.
static void gather_rows(const fw_map_buffers *stage, int input, fw_tile to, fw_tile from,
                        int64_t rows, int64_t columns) {
    enum { BATCH = 32 };
    const int64_t period = stage->state->period, whole = rows / period * period;
    const int64_t repeats = stage->state->flat ? 1 : columns;
    fw_line lines[BATCH];
    for (int64_t top = 0; top < whole; top += BATCH * period) {
        int64_t count = 0;
        for (int64_t row = top; row < whole && count < BATCH; row += period)
            lines[count++] = (fw_line){row * to.row_stride, row * from.row_stride};
        for (int64_t column = 0; column < repeats; column++)
            fw_gather_lines(stage->job->tier, &stage->gathers[input],
                            to.data + column * to.column_stride,
                            from.data + column * from.column_stride, lines, count);
    }
    if (whole < rows) {
        to.data += whole * to.row_stride;
        from.data += whole * from.row_stride;
        fw_copy_tile(stage->job->tier, &to, &from, rows - whole, columns);
    }
}

static void copy_input(const fw_map_buffers *stage, int input, fw_tile to, fw_tile from) {
    if (stage->state->operands[input].access != FW_ACCESS_GATHERED)
        fw_copy_tile(stage->job->tier, &to, &from, stage->rows, stage->columns);
    else if (stage->state->flat)
        gather_rows(stage, input, to, from, stage->rows, stage->columns);
    else
        gather_rows(stage, input, fw_flip_tile(to), fw_flip_tile(from), stage->columns,
                    stage->rows);
}

// Whether the input's buffer must be refilled to hold this, which it is then taken to do.
static bool is_new(fw_map_buffers *stage, int input, fw_contents wanted) {
    fw_contents *held = &stage->held[input];
    if (held->source == wanted.source && held->rows >= wanted.rows &&
        held->columns >= wanted.columns)
        return false;
    *held = wanted;
    return true;
}

void fw_deliver_input(const fw_map_buffers *stage, int input, fw_tile to, fw_tile from) {
    if (from.dtype == to.dtype) {
        copy_input(stage, input, to, from);
        return;
    }
    const int64_t size = fw_size_of(from.dtype);
    if (from.column_stride != size ||
        (stage->state->flat && from.row_stride != stage->columns * size)) {
        const fw_tile dense = {stage->workspace + stage->state->scratch, from.dtype,
                               stage->columns * size, size};
        copy_input(stage, input, dense, from);
        from = dense;
    }
    fw_cast_tile(stage->job->tier, &to, &from, stage->rows, stage->columns);
}

void fw_stage_input(fw_map_buffers *stage, int input, fw_tile from) {
    if (is_new(stage, input, (fw_contents){from.data, stage->rows, stage->columns}))
        fw_deliver_input(stage, input, fw_buffer_tile(stage, input), from);
}

fw_tile fw_repeat_elements(fw_map_buffers *stage, int input, fw_tile from, int64_t rows) {
    const bool constant = from.row_stride == 0;
    fw_tile to = fw_buffer_tile(stage, input);
    to.row_stride = constant ? 0 : to.row_stride;
    rows = constant ? 1 : rows;
    if (!is_new(stage, input, (fw_contents){from.data, rows, 1}))
        return to;
    double cast[FW_BATCH_ROWS][2];
    from.column_stride = 0;
    if (from.dtype != to.dtype) {
        const fw_tile column = {(char *)cast, to.dtype, sizeof cast[0], 0};
        fw_cast_tile(stage->job->tier, &column, &from, rows, 1);
        from = column;
    }
    fw_copy_tile(stage->job->tier, &to, &from, rows, INT64_C(1) << stage->state->block_shift);
    return to;
}
