#include "engines/concat/concat.h"

#include "base/dtype.h"
#include "loops/tile.h"

enum {
    TILE_BYTES = 16384, // Enough to bury a task's overhead.
    NARROW = 16,        // Bands of fewer columns are copied down this many rows at once.
    COST_PER_BAND = 32, // Of starting on one.
};

bool fw_find_band(const fw_tensor *tensor, const fw_tensor *result, int axis, fw_band *band) {
    fw_iterator rows, columns;
    rows.rank = columns.rank = 0;
    for (int each = tensor->rank - 1; each >= 0; each--) {
        const fw_axis next = {tensor->sizes[each], {tensor->strides[each], result->strides[each]}};
        const bool inner =
            each == axis || fw_abs(result->strides[each]) < fw_abs(result->strides[axis]);
        fw_iterator_add(inner ? &columns : &rows, &next, 1);
    }
    fw_iterator_finish(&rows);
    fw_iterator_finish(&columns);
    const int64_t size = fw_size_of(tensor->dtype);
    band->width = columns.axes[0].size;
    band->row_stride = size * rows.axes[0].strides[0];
    band->column_stride = size * (band->width > 1 ? columns.axes[0].strides[0] : 1);
    return rows.axes[1].size == 1 && columns.axes[1].size == 1;
}

static fw_tile tile_of(const fw_job *job, int tensor, char *data, int64_t row, int64_t column) {
    const fw_band *band = &((const fw_concat *)job->state)->bands[tensor];
    return fw_shift_tile(
        (fw_tile){data, job->tensors[tensor].dtype, band->row_stride, band->column_stride}, row,
        column);
}

static void copy_bands(const fw_job *job, char *const *data, int64_t top, int64_t rows,
                       int64_t left, int64_t right) {
    const fw_band *bands = ((const fw_concat *)job->state)->bands;
    const int result = job->input_count;
    int input = 0;
    for (int count = left > 0 ? result : 0; count > 1; count -= count / 2)
        input += bands[input + count / 2].start <= left ? count / 2 : 0;
    for (; left < right; input++) {
        const fw_band *band = &bands[input];
        int64_t skipped = left - band->start;
        const int64_t first = skipped > 0 ? skipped / band->width : 0;
        skipped -= first * band->width;
        for (int64_t i = first; i <= band->repeats && left < right && band->width > 0; i++) {
            char *own = band->repeats ? ((char *const *)data[input])[i] : data[input];
            const fw_tile to = tile_of(job, result, data[result], top, left),
                          from = tile_of(job, input, own, top, skipped);
            const int64_t columns = fw_min(band->width - skipped, right - left);
            fw_copy_tile(job->tier, &to, &from, rows, columns);
            left += columns;
            skipped = 0;
        }
    }
}

static void run(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_concat *state = job->state;
    const int64_t counts[] = {state->columns.count, state->rows.count};
    (void)workspace;
    for (int64_t task = 0, index[2]; fw_next_task(tasks, &task);) {
        fw_unravel(task, counts, 2, index);
        const int64_t left = index[0] * state->columns.length;
        copy_bands(job, data, index[1] * state->rows.length,
                   fw_piece_length(&state->rows, index[1]), left,
                   left + fw_piece_length(&state->columns, index[0]));
    }
}

fw_status fw_schedule_concat(fw_job *job) {
    fw_concat *state = job->state;
    int64_t start = 0, inputs = 0;
    for (fw_band *band = state->bands; band < state->bands + job->input_count; band++) {
        band->start = start;
        start += band->width * (band->repeats + 1);
        inputs += band->repeats + 1;
    }
    const int64_t count = job->spans[job->input_count].count,
                  length = state->bands[job->input_count].width,
                  tile = TILE_BYTES / fw_size_of(job->tensors[job->input_count].dtype),
                  fewest_rows = length < NARROW * inputs ? NARROW : 1;
    state->rows = fw_partition_axis(count / length, fw_max(tile / length, fewest_rows), 1);
    state->columns = fw_partition_axis(length, 4 * tile / fewest_rows, 1);
    return fw_add_pass(job, (fw_pass){run, state->rows.count * state->columns.count,
                                      .cost = count + COST_PER_BAND * inputs});
}
