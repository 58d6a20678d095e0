// Running a reduction: folding tiles, merging their results pairwise, and finishing them.
#include <math.h>
#include <string.h>

#include "base/dtype.h"
#include "engines/reduce/schedule.h"
#include "loops/tile.h"

// One worker, at one tile of results.
typedef struct {
    const fw_job *job;
    const fw_reduce_state *state;
    char *const *data;
    char *workspace, *shared;
    int64_t index[FW_MAX_RANK], results;
    int depth; // Of the stack of partial results.
} worker;

static char *part_at(const worker *self, int level, int part) {
    return self->workspace + self->state->stack + (2 * level + part) * self->state->part_bytes;
}

static void merge_top(worker *self) {
    const int top = --self->depth;
    char *const into[] = {part_at(self, top - 1, 0), part_at(self, top - 1, 1)};
    char *const later[] = {part_at(self, top, 0), part_at(self, top, 1)};
    self->state->folder->merge(into, later, self->results);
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

static fw_tile row_of_results(const worker *self, int operand, char *base, fw_dtype dtype) {
    const fw_reduce_state *state = self->state;
    return (fw_tile){base + fw_corner_of(&state->kept, &state->kept_cut, self->index, operand),
                     dtype, 0, state->kept.axes[0].strides[operand]};
}

static bool has_centres(const fw_reduce_state *state) {
    return state->what.reducer == FW_MOMENTS || state->what.reducer == FW_COMOMENTS;
}

static void begin_results(worker *self, int64_t tile) {
    const fw_reduce_state *state = self->state;
    fw_unravel(tile, state->kept_tiles, state->kept.rank, self->index);
    self->results = fw_piece_length(&state->kept_cut, self->index[0]);
    self->depth = 0;
    if (!has_centres(state))
        return;
    const int tensor = self->job->input_count - 1;
    double *centres = (double *)(self->workspace + state->centres);
    const fw_tile from =
        row_of_results(self, FW_CENTRE, self->data[tensor], self->job->tensors[tensor].dtype);
    memset(centres, 0, state->part_bytes);
    fw_load_tile(self->job->tier, &(fw_tile){(char *)centres, FW_FLOAT64, 0, sizeof(double)}, &from,
                 1, self->results, self->workspace + state->scratch[0]);
    // So that the mean of an infinity is one.
    for (int64_t i = 0; i < self->results && state->what.reducer == FW_MOMENTS; i++)
        centres[i] = isfinite(centres[i]) ? centres[i] : 0;
}

static void map_tile(const worker *self, const fw_tile *to, const fw_tile *from, int64_t rows,
                     int64_t columns) {
    const fw_reduce_state *state = self->state;
    double parameter[1];
    fw_store_scalar(fw_compute_dtype(to->dtype), parameter, fw_float(state->what.parameter));
    const fw_pointwise_rows operands = {{from->data, to->data},
                                        {to->column_stride << state->map_shift},
                                        {from->row_stride, to->row_stride},
                                        parameter,
                                        to->dtype};
    state->map(&operands, rows, ((columns - 1) >> state->map_shift) + 1);
}

static fw_tile stage(const worker *self, int operand, fw_tile from, int64_t rows, int64_t columns) {
    const fw_reduce_state *state = self->state;
    const fw_dtype dtype = state->what.dtype, storage = state->what.storage;
    const fw_tile to = {self->workspace + state->buffers[operand], storage, state->pitch,
                        fw_size_of(storage)};
    char *scratch = self->workspace + state->scratch[0];
    if (from.dtype != dtype && dtype != storage) {
        const fw_tile between = {self->workspace + state->scratch[1], dtype,
                                 columns * fw_size_of(dtype), fw_size_of(dtype)};
        fw_load_tile(self->job->tier, &between, &from, rows, columns, scratch);
        from = between;
    }
    const bool maps_directly = state->map && from.dtype == storage &&
                               from.column_stride == to.column_stride &&
                               columns % (1 << state->map_shift) == 0;
    if (!maps_directly)
        fw_load_tile(self->job->tier, &to, &from, rows, columns, scratch);
    if (state->map)
        map_tile(self, &to, maps_directly ? &from : &to, rows, columns);
    return to;
}

static void fold_tile(const worker *self, const int64_t *index) {
    const fw_reduce_state *state = self->state;
    const fw_axis *kept = &state->kept.axes[0], *reduced = &state->reduced.axes[0];
    const int64_t run = fw_piece_length(&state->reduced_cut, index[0]);
    const int64_t rows = state->along ? self->results : run,
                  columns = state->along ? run : self->results;
    fw_tile tiles[2];
    for (int i = 0; i <= (state->what.reducer == FW_COMOMENTS); i++) {
        fw_tile tile = row_of_results(self, i, self->data[i], self->job->tensors[i].dtype);
        tile.data += fw_corner_of(&state->reduced, &state->reduced_cut, index, i);
        tile.row_stride = (state->along ? kept : reduced)->strides[i];
        tile.column_stride = (state->along ? reduced : kept)->strides[i];
        tiles[i] = tiles[FW_Y] = state->staged[i] ? stage(self, i, tile, rows, columns) : tile;
    }
    const fw_fold fold = {tiles[FW_X].data,
                          tiles[FW_Y].data,
                          tiles[FW_X].row_stride,
                          tiles[FW_Y].row_stride,
                          rows,
                          fw_max(columns, state->group),
                          state->what.storage,
                          (const double *)(self->workspace + state->centres),
                          fw_corner_of(&state->reduced, &state->reduced_cut, index, FW_INDEX),
                          reduced->strides[FW_INDEX],
                          {part_at(self, self->depth, 0), part_at(self, self->depth, 1)},
                          self->workspace + state->scratch[0]};
    (state->along ? state->folder->along : state->folder->across)(&fold);
}

// The variance goes in the first part and the mean in the second.
static void finish_moments(const worker *self, double *restrict first, double *restrict second) {
    const fw_reduce_state *state = self->state;
    const double *centres = (const double *)(self->workspace + state->centres);
    const double count = (double)state->count, freedom = fmax(count - state->what.parameter, 0);
    for (int64_t i = 0; i < self->results; i++) {
        const double shift = first[i] / count;
        const bool overflowed = isinf(second[i]) && isfinite(shift);
        const double squares = overflowed ? second[i] : second[i] - first[i] * shift;
        first[i] = (squares < 0 ? 0 : squares) / freedom;
        second[i] = centres[i] + shift;
    }
}

static void finish_totals(const worker *self, double *totals) {
    const fw_reduction *what = &self->state->what;
    const double count = (double)self->state->count;
    if (what->finish == FW_VARIANCE || what->finish == FW_DEVIATION)
        finish_moments(self, totals, (double *)part_at(self, 0, 1));
    if (what->finish == FW_DEVIATION || (what->finish == FW_ROOT && what->parameter == 2))
        for (int64_t i = 0; i < self->results; i++)
            totals[i] = sqrt(totals[i]);
    else if (what->finish == FW_ROOT)
        for (int64_t i = 0; i < self->results; i++)
            totals[i] = pow(totals[i], 1 / what->parameter);
    else if (what->finish == FW_MEAN && what->storage == FW_FLOAT64)
        for (int64_t i = 0; i < self->results; i++)
            totals[i] /= count;
    else if (what->finish == FW_MEAN) // Rounding to the dtype hides the reciprocal's error.
        for (int64_t i = 0; i < self->results; i++)
            totals[i] *= 1 / count;
}

static void finish(const worker *self) {
    const fw_job *job = self->job;
    const fw_reduce_state *state = self->state;
    finish_totals(self, (double *)part_at(self, 0, 0));
    for (int i = 0, tensor = job->input_count; tensor < job->tensor_count; i++, tensor++) {
        const int part = state->what.first_part + i;
        const fw_tile to = row_of_results(self, FW_FIRST_OUTPUT + i, self->data[tensor],
                                          job->tensors[tensor].dtype);
        const fw_tile from = {part_at(self, 0, part), state->part_dtypes[part], 0,
                              fw_size_of(state->part_dtypes[part])};
        fw_store_tile(job->tier, &to, &from, 1, self->results, self->workspace + state->scratch[0]);
    }
}

// Between the top of the stack and a task's place in the shared workspace. Those places are packed,
// since each cache line has to come from another core.
static void move_partial(const worker *self, int64_t task, bool saves) {
    const fw_reduce_state *state = self->state;
    const int parts = 1 + (has_centres(state) || state->what.reducer >= FW_RANGE);
    const int64_t bytes = state->partial_bytes;
    for (int part = 0; part < parts; part++) {
        char *shared = self->shared + state->partials + (task * parts + part) * bytes,
             *own = part_at(self, self->depth - saves, part);
        memcpy(saves ? shared : own, saves ? own : shared, bytes);
    }
}

// Tasks are numbered through the results first, so that neighbours read neighbouring memory.
void fw_run_reduction(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_reduce_state *state = job->state;
    worker self = {job, state, data, workspace, .shared = tasks->shared};
    // Kernels read whole groups of a buffer, and stray bits could be slow subnormals.
    if (state->map || (!state->along && state->kept_cut.size < state->group))
        memset(workspace + state->buffers[0], 0, state->scratch[0] - state->buffers[0]);
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        int64_t place[2], index[FW_MAX_RANK];
        fw_unravel(task, (int64_t[]){state->result_tiles, state->splits}, 2, place);
        begin_results(&self, place[0]);
        const int64_t first = place[1] * state->tiles_per_split,
                      count = fw_min(state->tiles_per_split, state->tiles_per_result - first);
        fw_unravel(first, state->reduced_tiles, state->reduced.rank, index);
        for (int64_t tile = 0; tile < count; tile++) {
            fold_tile(&self, index);
            push(&self, tile);
            fw_advance(state->reduced_tiles, state->reduced.rank, index);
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
    worker self = {job, state, data, workspace, .shared = tasks->shared};
    for (int64_t tile = 0; fw_next_task(tasks, &tile);) {
        begin_results(&self, tile);
        for (int64_t split = 0; split < state->splits; split++) {
            move_partial(&self, split * state->result_tiles + tile, false);
            push(&self, split);
        }
        collapse(&self);
        finish(&self);
    }
}
