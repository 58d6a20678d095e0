#include "loops/lines.h"

#include <string.h>

#include "base/dtype.h"
#include "loops/tile.h"

void fw_find_lines(const fw_job *job, fw_lines *lines, int axis) {
    const fw_tensor *tensors[FW_MAX_OPERANDS] = {job->tensors};
    lines->inputs = job->input_count;
    lines->outputs = 1;
    lines->count = job->tensor_count;
    for (int i = 0; i < lines->count; i++) {
        lines->tensors[i] = i;
        tensors[i] = &job->tensors[i];
    }
    fw_iterator_around(&lines->others, &lines->line, tensors, lines->count, axis);
    fw_promote_best_axis(&lines->others, lines->group);
    lines->along = fw_runs_along(&lines->line, &lines->others.axes[0], lines->group);
    lines->buffers_output = false;
}

static const fw_axis *rows_of(const fw_lines *lines) {
    return lines->along ? &lines->others.axes[0] : &lines->line;
}
static const fw_axis *columns_of(const fw_lines *lines) {
    return lines->along ? &lines->line : &lines->others.axes[0];
}

bool fw_needs_staging(const fw_job *job, const fw_lines *lines, int operand) {
    const fw_axis *columns = columns_of(lines);
    return operand < lines->inputs + lines->outputs &&
           (columns->size < lines->group || (operand == lines->inputs && lines->buffers_output) ||
            job->tensors[lines->tensors[operand]].dtype != lines->storage ||
            (columns->size > 1 && columns->strides[operand] != fw_size_of(lines->storage)));
}

void fw_cut_lines(fw_job *job, fw_lines *lines, int64_t batch, int64_t piece,
                  int64_t scratch_bytes) {
    lines->pieces = fw_partition_axis(lines->line.size, piece, 1);
    lines->batches =
        fw_partition_axis(lines->others.axes[0].size, batch, lines->along ? 1 : lines->group);
    lines->task_count = fw_count_tiles(&lines->others, &lines->batches, lines->tiles);
    const int64_t rows = fw_longest_piece(lines->along ? &lines->batches : &lines->pieces),
                  columns = fw_longest_piece(lines->along ? &lines->pieces : &lines->batches);
    lines->pitch =
        fw_round_up(fw_max(columns, lines->group) * fw_size_of(lines->storage), FW_ALIGNMENT);
    // An odd number of cache lines keeps a column's elements out of one set.
    lines->pitch += lines->pitch % FW_CROWDED_PITCH ? 0 : FW_ALIGNMENT;
    int64_t widest_cast = 0;
    for (int i = 0; i < lines->count; i++) {
        const fw_dtype dtype = job->tensors[lines->tensors[i]].dtype;
        lines->staged[i] = fw_needs_staging(job, lines, i);
        lines->buffers[i] =
            fw_reserve(&job->workspace_size, lines->staged[i] ? rows * lines->pitch : 0);
        if (lines->staged[i] && dtype != lines->storage)
            widest_cast = fw_max(widest_cast, fw_size_of(dtype));
    }
    lines->cast_scratch = fw_reserve(&job->workspace_size, rows * columns * widest_cast);
    lines->scratch = fw_reserve(&job->workspace_size, scratch_bytes);
}

static void run_piece(const fw_job *job, const fw_lines *lines, char *const *corners,
                      char *workspace, fw_line_tile *tile) {
    const int64_t rows = lines->along ? tile->lines : tile->length,
                  columns = lines->along ? tile->length : tile->lines;
    const int output = lines->inputs;
    fw_tile own[FW_MAX_OPERANDS], buffers[FW_MAX_OPERANDS];
    for (int i = 0; i < lines->count; i++) {
        own[i] = (fw_tile){corners[i] + tile->first * lines->line.strides[i],
                           job->tensors[lines->tensors[i]].dtype, rows_of(lines)->strides[i],
                           columns_of(lines)->strides[i]};
        tile->data[i] = own[i].data;
        tile->steps[i] = own[i].row_stride;
        if (!lines->staged[i])
            continue;
        buffers[i] = (fw_tile){workspace + lines->buffers[i], lines->storage, lines->pitch,
                               fw_size_of(lines->storage)};
        tile->data[i] = buffers[i].data;
        tile->steps[i] = lines->pitch;
        if (i < output)
            fw_load_tile(job->tier, &buffers[i], &own[i], rows, columns,
                         workspace + lines->cast_scratch);
    }
    lines->kernel(tile);
    if (output < lines->count && lines->staged[output])
        fw_store_tile(job->tier, &own[output], &buffers[output], rows, columns,
                      workspace + lines->cast_scratch);
}

void fw_run_lines(const fw_job *job, const fw_lines *lines, char *const *data, fw_tasks *tasks,
                  char *workspace, const void *context) {
    fw_line_tile tile;
    tile.along = lines->along;
    tile.storage = lines->storage;
    tile.scratch = workspace ? workspace + lines->scratch : NULL;
    tile.context = context;
    if (workspace && columns_of(lines)->size < lines->group)
        memset(workspace + lines->buffers[0], 0, lines->buffers[lines->inputs] - lines->buffers[0]);
    while (fw_next_task(tasks, &tile.task)) {
        int64_t index[FW_MAX_RANK];
        char *corners[FW_MAX_OPERANDS];
        index[0] = 0;
        fw_unravel(tile.task, lines->tiles, lines->others.rank, index);
        for (int i = 0; i < lines->count; i++)
            corners[i] =
                data[lines->tensors[i]] + fw_corner_of(&lines->others, &lines->batches, index, i);
        tile.lines = fw_piece_length(&lines->batches, index[0]);
        for (int64_t piece = 0; piece < lines->pieces.count; piece++) {
            tile.first = piece * lines->pieces.length;
            tile.length = fw_piece_length(&lines->pieces, piece);
            run_piece(job, lines, corners, workspace, &tile);
        }
    }
}

void fw_run_plain_lines(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    fw_run_lines(job, job->state, data, tasks, workspace, NULL);
}
