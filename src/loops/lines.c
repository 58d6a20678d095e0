#include "loops/lines.h"

#include <string.h>

#include "loops/cursor.h"

enum {
    // A longer line leaves the L2 cache between sweeps, so one worker gains nothing by keeping it.
    CACHED_LINE = 262144,
    EVEN_SHARE = 8, // Tasks for each worker, with which they finish at about the same time.
};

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
}

static const fw_axis *rows_of(const fw_lines *lines) {
    return lines->along ? &lines->others.axes[0] : &lines->line;
}
static const fw_axis *columns_of(const fw_lines *lines) {
    return lines->along ? &lines->line : &lines->others.axes[0];
}

bool fw_needs_staging(const fw_job *job, const fw_lines *lines, int operand) {
    const fw_axis *columns = columns_of(lines);
    const bool dense =
        columns->size == 1 || columns->strides[operand] == fw_size_of(lines->storage);
    return columns->size < lines->group || (operand == lines->inputs && lines->buffers_output) ||
           job->tensors[lines->tensors[operand]].dtype != lines->storage ||
           !(dense || lines->takes_strides);
}

void fw_cut_lines(fw_job *job, fw_lines *lines, int64_t batch, int64_t piece, int64_t cost) {
    const int64_t length = lines->line.size, group = lines->group;
    const fw_partition cut =
        fw_partition_axis(lines->others.axes[0].size, batch, lines->along ? 1 : group);
    lines->pieces = fw_partition_axis(length, piece, lines->along ? group : 1);
    lines->batches = fw_cut_iterator(&lines->others, cut, 1);
    const int64_t rows = fw_longest_piece(lines->along ? &cut : &lines->pieces),
                  columns = fw_max(fw_longest_piece(lines->along ? &lines->pieces : &cut), group);
    for (int i = 0; i < lines->count; i++) {
        lines->stages[i].used = false;
        if (i < lines->inputs + lines->outputs && fw_needs_staging(job, lines, i))
            lines->stages[i] =
                fw_reserve_tile(&job->workspace_size, lines->storage, rows, columns, false);
    }
    lines->sweeps = lines->pieces.count > 1 ? lines->sweeps : 0;
    lines->spread = false;
    if (lines->sweeps == 0)
        return;
    const int64_t workers = fw_job_workers(job, cost);
    lines->spread =
        workers > 1 && lines->batches.count < workers * (length > CACHED_LINE ? EVEN_SHARE : 1);
    lines->note_pitch = lines->along ? rows : columns;
    const int64_t bytes =
        (lines->pieces.count + 1) * lines->note_pitch * (int64_t)sizeof(fw_line_note);
    lines->notes = lines->spread ? fw_reserve(&job->shared_size, lines->batches.count * bytes)
                                 : fw_reserve(&job->workspace_size, bytes);
}

// A batch's notes are shared only if its pieces are. The totals come after the last piece's.
static fw_line_note *notes_of(const fw_lines *lines, char *shared, char *workspace, int64_t batch) {
    if (!lines->spread)
        return (fw_line_note *)(workspace + lines->notes);
    return (fw_line_note *)(shared + lines->notes) +
           batch * (lines->pieces.count + 1) * lines->note_pitch;
}

static void merge_notes(const fw_lines *lines, char *shared, char *workspace, int64_t batch) {
    const fw_partition *cut = &lines->pieces, *batches = &lines->batches.columns;
    const int64_t pitch = lines->note_pitch,
                  count = fw_max(fw_piece_length(batches, batch % batches->count),
                                 lines->along ? 1 : lines->group);
    fw_line_note *notes = notes_of(lines, shared, workspace, batch);
    for (int64_t gap = 1; gap < cut->count; gap *= 2) {
        for (int64_t piece = 0; piece + gap < cut->count; piece += 2 * gap) {
            const int64_t both = piece + 2 * gap < cut->count ? 2 * gap * cut->length
                                                              : cut->size - piece * cut->length;
            const double share = (double)(both - gap * cut->length) / (double)both;
            for (int64_t i = piece * pitch; i < piece * pitch + count; i++)
                lines->merge(&notes[i], &notes[i + gap * pitch], share);
        }
    }
    memcpy(notes + cut->count * pitch, notes, count * sizeof *notes);
}

static void run_piece(const fw_job *job, const fw_lines *lines, const fw_cursor *at, int64_t piece,
                      char *workspace, fw_line_tile *tile) {
    tile->first = piece * lines->pieces.length;
    tile->length = fw_piece_length(&lines->pieces, piece);
    if (lines->sweeps) {
        fw_line_note *notes = notes_of(lines, tile->shared, workspace, tile->batch);
        tile->notes = notes + piece * lines->note_pitch;
        tile->totals = notes + lines->pieces.count * lines->note_pitch;
    }
    const int64_t rows = lines->along ? tile->lines : tile->length,
                  columns = lines->along ? tile->length : tile->lines;
    fw_tile own[FW_MAX_OPERANDS], seen[FW_MAX_OPERANDS];
    for (int i = 0; i < lines->count; i++) {
        const int tensor = lines->tensors[i];
        own[i] = (fw_tile){
            tile->tensors[tensor] + at->offsets[i] + tile->first * lines->line.strides[i],
            job->tensors[tensor].dtype, rows_of(lines)->strides[i], columns_of(lines)->strides[i]};
        seen[i] = i < lines->inputs ? fw_stage_tile_in(job->tier, &lines->stages[i], workspace,
                                                       own[i], rows, columns)
                                    : fw_staged_tile(&lines->stages[i], workspace, own[i]);
        tile->data[i] = seen[i].data;
        tile->steps[i] = seen[i].row_stride;
        tile->strides[i] = seen[i].column_stride;
    }
    lines->kernel(tile);
    if (lines->outputs && tile->sweep == lines->sweeps)
        fw_stage_tile_out(job->tier, own[lines->inputs], seen[lines->inputs], rows, columns);
}

// Where the batches' next axis lies inside their first, it varies fastest. Batches that share cache
// lines then follow one another on one worker.
static int64_t batch_of(const fw_lines *lines, int64_t task) {
    const fw_axis *axes = lines->others.axes;
    const int last = lines->inputs + lines->outputs - 1;
    const int64_t inner = axes[1].size, columns = lines->batches.columns.count;
    if (inner == 1 || fw_abs(axes[1].strides[last]) >= fw_abs(axes[0].strides[last]))
        return task;
    const int64_t place = task % (inner * columns);
    return task - place + place % inner * columns + place / inner;
}

void fw_run_lines(const fw_job *job, const fw_lines *lines, int sweep, char *const *data,
                  fw_tasks *tasks, char *workspace) {
    fw_line_tile tile = {.along = lines->along,
                         .storage = lines->storage,
                         .scratch = workspace ? workspace + lines->scratch : NULL,
                         .sweep = sweep,
                         .context = lines->context,
                         .tensors = data,
                         .shared = tasks->shared};
    const int64_t pieces = lines->pieces.count,
                  rows = fw_longest_piece(lines->along ? &lines->batches.columns : &lines->pieces);
    for (int i = 0; i < lines->inputs && workspace && columns_of(lines)->size < lines->group; i++)
        memset(workspace + lines->stages[i].offset, 0, rows * lines->stages[i].pitch);
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        fw_cursor at;
        tile.batch = lines->spread ? task / pieces : batch_of(lines, task);
        fw_find_tile(&at, &lines->others, &lines->batches, tile.batch);
        tile.lines = at.columns;
        if (lines->spread) {
            run_piece(job, lines, &at, task % pieces, workspace, &tile);
            continue;
        }
        for (tile.sweep = 0; tile.sweep <= lines->sweeps; tile.sweep++) {
            for (int64_t piece = 0; piece < pieces; piece++)
                run_piece(job, lines, &at, piece, workspace, &tile);
            if (tile.sweep < lines->sweeps)
                merge_notes(lines, tile.shared, workspace, tile.batch);
        }
    }
}

static void run_sweep_0(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    fw_run_lines(job, job->state, 0, data, tasks, workspace);
}
static void run_sweep_1(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    fw_run_lines(job, job->state, 1, data, tasks, workspace);
}
static void run_sweep_2(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    fw_run_lines(job, job->state, 2, data, tasks, workspace);
}

static void run_merges(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    (void)data;
    for (int64_t batch = 0; fw_next_task(tasks, &batch);)
        merge_notes(job->state, tasks->shared, workspace, batch);
}

fw_status fw_add_line_passes(fw_job *job, int64_t scratch_bytes, int64_t cost) {
    static fw_kernel *const sweeps[] = {run_sweep_0, run_sweep_1, run_sweep_2};
    fw_lines *lines = job->state;
    const int64_t batches = lines->batches.count,
                  tasks = batches * (lines->spread ? lines->pieces.count : 1);
    lines->scratch = fw_reserve(&job->workspace_size, scratch_bytes);
    int sweep = 0;
    for (; sweep < fw_min(lines->sweeps, FW_COUNT(sweeps) - 1) && lines->spread; sweep++) {
        FW_TRY(fw_add_pass(job, (fw_pass){sweeps[sweep], tasks, .cost = cost}));
        FW_TRY(fw_add_pass(job, (fw_pass){run_merges, batches, .cost = tasks * lines->note_pitch}));
    }
    return fw_add_pass(job, (fw_pass){sweeps[sweep], tasks, .cost = cost});
}
