// Running a reduction: folding tiles, merging their results pairwise, and finishing them.
#include <math.h>
#include <string.h>

#include "engines/reduce/schedule.h"

// One worker, at one tile of results.
typedef struct {
    const fw_job *job;
    const fw_reduce_state *state;
    const fw_folder *folder;
    char *const *data;
    char *workspace, *shared;
    fw_cursor kept;
    int64_t results, partials; // The second counts each column of a result.
    int depth;                 // Of the stack of partial results.
} worker;

static char *part_at(const worker *self, int level, int part) {
    return self->workspace + self->state->stack + (2 * level + part) * self->state->part_bytes;
}

static void merge_top(worker *self) {
    const int top = --self->depth;
    char *const into[] = {part_at(self, top - 1, 0), part_at(self, top - 1, 1)};
    char *const later[] = {part_at(self, top, 0), part_at(self, top, 1)};
    self->folder->merge(into, later, self->partials);
}

// Keeps the partial result just made, the one with this number, and merges subtrees of equal size.
static void push(worker *self, int64_t number) {
    for (self->depth++; number & 1; number >>= 1)
        merge_top(self);
}

static void collapse(worker *self) {
    while (self->depth > 1)
        merge_top(self);
}

// An array with an element for each partial result, as a tile with a column for each result.
static fw_tile by_results(const worker *self, char *array, fw_dtype dtype, bool adjacent) {
    const int64_t size = fw_size_of(dtype);
    return adjacent ? (fw_tile){array, dtype, size, self->state->width * size}
                    : (fw_tile){array, dtype, self->results * size, size};
}

static fw_tile row_of_results(const worker *self, int operand, int tensor) {
    fw_tile row =
        fw_tile_at(&self->kept, operand, self->data[tensor], self->job->tensors[tensor].dtype);
    row.row_stride = 0;
    return row;
}

static void load_centres(const worker *self, int64_t width) {
    const fw_reduce_state *state = self->state;
    if (state->what.reducer != FW_MOMENTS && state->what.reducer != FW_COMOMENTS)
        return;
    double *centres = (double *)(self->workspace + state->centres);
    const fw_tile from = row_of_results(self, FW_CENTRE, self->job->input_count - 1),
                  to = by_results(self, (char *)centres, FW_FLOAT64, state->adjacent && width > 1);
    fw_copy_tile(self->job->tier, &to, &from, width, self->results);
    memset(centres + width * self->results, 0, state->group * sizeof *centres);
    // So that the mean of an infinity is one.
    for (int64_t i = 0; i < width * self->results && state->what.reducer == FW_MOMENTS; i++)
        centres[i] = isfinite(centres[i]) ? centres[i] : 0;
}

static void begin_results(worker *self, int64_t tile) {
    fw_find_tile(&self->kept, &self->state->kept, &self->state->kept_tiles, tile);
    self->results = self->kept.columns;
    self->partials = self->results * self->state->width;
    self->depth = 0;
}

static void fold_tile(const worker *self, const fw_cursor *at) {
    const fw_reduce_state *state = self->state;
    int64_t rows = state->along ? self->results * at->rows : at->columns,
            columns = state->along ? at->columns : self->partials;
    fw_tile tiles[FW_FIRST_OUTPUT + 1];
    for (int i = 0; i < state->streams; i++) {
        const fw_tile own = {self->data[i] + self->kept.offsets[i] + at->offsets[i],
                             self->job->tensors[i].dtype, state->row_strides[i],
                             state->column_strides[i]};
        fw_stage stage = state->stages[i];
        if (state->packed && stage.used)
            stage.pitch = columns * fw_size_of(stage.dtype);
        tiles[i] = fw_stage_tile_in(self->job->tier, &stage, self->workspace, own, rows, columns);
    }
    if (state->packed) {
        columns *= rows;
        rows = 1;
    }
    const fw_tile *x = &tiles[0], *y = &tiles[state->streams - 1];
    if (state->what.prologue) {
        x = y = &tiles[state->streams];
        tiles[state->streams] =
            fw_staged_tile(&state->stages[state->streams], self->workspace, tiles[0]);
        fw_run_chain(state->what.prologue, tiles, rows, columns, self->workspace + state->scratch);
    }
    const fw_fold fold = {x->data,
                          y->data,
                          x->row_stride,
                          y->row_stride,
                          rows,
                          fw_max(columns, state->group),
                          state->what.storage,
                          (const double *)(self->workspace + state->centres),
                          at->offsets[FW_INDEX],
                          state->reduced.axes[0].strides[FW_INDEX],
                          {part_at(self, self->depth, 0), part_at(self, self->depth, 1)},
                          self->workspace + state->scratch};
    (state->along ? self->folder->along : self->folder->across)(&fold);
}

// Merges each result's columns by halves. The lower go into the upper, since a merge may write
// beyond its arrays.
static void merge_columns(const worker *self, char **parts) {
    const fw_reduce_state *state = self->state;
    const int64_t row_bytes = self->results * fw_size_of(state->part_dtypes[0]);
    for (int part = 0; part < fw_part_count(state->what.reducer) && state->adjacent; part++) {
        const fw_tile from = by_results(self, parts[part], state->part_dtypes[0], true),
                      to = by_results(self, parts[part] = part_at(self, 1, part),
                                      state->part_dtypes[0], false);
        fw_copy_tile(self->job->tier, &to, &from, state->width, self->results);
    }
    for (int64_t rows = state->width; rows > 1; rows -= rows / 2) {
        const int64_t half = rows / 2, upper = (rows - half) * row_bytes;
        self->folder->merge((char *const[]){parts[0] + upper, parts[1] + upper}, parts,
                            half * self->results);
        parts[0] += half * row_bytes;
        parts[1] += half * row_bytes;
    }
}

// Merges a copy of the partial result at this level into the only one on the stack.
static void merge_copy(worker *self, int level) {
    memcpy(part_at(self, self->depth++, 0), part_at(self, level, 0), 2 * self->state->part_bytes);
    merge_top(self);
}

// Takes the partial result `repeats` times, as binary exponentiation does.
static void repeat(worker *self) {
    enum { SAVED = 2 };
    const int64_t repeats = self->state->repeats;
    memcpy(part_at(self, SAVED, 0), part_at(self, 0, 0), 2 * self->state->part_bytes);
    for (int bit = 62 - __builtin_clzll(repeats); bit >= 0; bit--) {
        merge_copy(self, 0);
        if (repeats >> bit & 1)
            merge_copy(self, SAVED);
    }
}

static void finish(worker *self) {
    const fw_job *job = self->job;
    const fw_reduce_state *state = self->state;
    const fw_reduction *what = &state->what;
    char *parts[] = {part_at(self, 0, 0), part_at(self, 0, 1)};
    if (state->repeats > 1)
        repeat(self);
    if (state->width > 1)
        merge_columns(self, parts);
    if (what->reducer == FW_MOMENTS && (state->adjacent || state->splits > 1))
        load_centres(self, 1);
    if (what->finish != FW_AS_FOLDED)
        state->kernels->finish(what->finish, (double)state->count, what->parameter,
                               (const double *)(self->workspace + state->centres), parts,
                               self->results);
    for (int i = 0; i < job->tensor_count - job->input_count; i++) {
        const int part = what->first_part + i;
        const fw_tile to = row_of_results(self, FW_FIRST_OUTPUT + i, job->input_count + i),
                      from = by_results(self, parts[part], state->part_dtypes[part], false);
        fw_copy_tile(job->tier, &to, &from, 1, self->results);
    }
}

// Between the top of the stack and a task's place in the shared workspace. Those places are packed,
// since each cache line has to come from another core.
static void move_partial(const worker *self, int64_t task, bool saves) {
    const int parts = fw_part_count(self->state->what.reducer);
    const int64_t bytes = self->state->partial_bytes;
    for (int part = 0; part < parts; part++) {
        char *shared = self->shared + (task * parts + part) * bytes,
             *own = part_at(self, self->depth - saves, part);
        memcpy(saves ? shared : own, saves ? own : shared, bytes);
    }
}

static void start_worker(worker *self, const fw_job *job, char *const *data, const fw_tasks *tasks,
                         char *workspace) {
    self->job = job;
    self->state = job->state;
    self->folder = &self->state->kernels->folders[self->state->what.reducer];
    self->data = data;
    self->workspace = workspace;
    self->shared = tasks->shared;
}

// Tasks are numbered through the results first, so that neighbours read neighbouring memory.
void fw_run_reduction(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_reduce_state *state = job->state;
    worker self;
    start_worker(&self, job, data, tasks, workspace);
    // Kernels read whole groups of a buffer, and stray bits could be slow subnormals.
    if (!state->along && state->kept.axes[0].size * state->width < state->group)
        memset(workspace, 0, state->stack);
    for (int64_t task = 0, place[2]; fw_next_task(tasks, &task);) {
        fw_unravel(task, (int64_t[]){state->kept_tiles.count, state->splits}, 2, place);
        begin_results(&self, place[0]);
        load_centres(&self, state->width);
        const int64_t first = place[1] * state->tiles_per_split;
        fw_cursor at;
        fw_seek_tiles(&at, &state->reduced, &state->reduced_tiles, first,
                      fw_min(first + state->tiles_per_split, state->reduced_tiles.count));
        for (int64_t tile = 0; fw_next_tile(&at); tile++) {
            fold_tile(&self, &at);
            push(&self, tile);
        }
        collapse(&self);
        if (state->splits == 1)
            finish(&self);
        else
            move_partial(&self, task, true);
    }
}

void fw_merge_splits(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_reduce_state *state = job->state;
    worker self;
    start_worker(&self, job, data, tasks, workspace);
    for (int64_t tile = 0; fw_next_task(tasks, &tile);) {
        begin_results(&self, tile);
        for (int64_t split = 0; split < state->splits; split++) {
            move_partial(&self, split * state->kept_tiles.count + tile, false);
            push(&self, split);
        }
        collapse(&self);
        finish(&self);
    }
}
