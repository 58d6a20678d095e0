// Each row is a part that is copied and a part that is cleared.
#include "engines/index/triangle.h"

#include "base/dtype.h"
#include "loops/partition.h"
#include "loops/tile.h"

typedef struct {
    fw_triangle how;
    fw_axis rows, columns;
    fw_iterator batch; // A tile is the same few rows of several matrices along its first axis.
    fw_partition row_cut, batch_cut;
    int64_t tiles[FW_MAX_RANK];
} triangle_state;

static void run_row(const fw_job *job, fw_tile to, fw_tile from, int64_t matrices, int64_t row) {
    const triangle_state *state = job->state;
    const bool upper = state->how.upper;
    const int64_t columns = state->columns.size,
                  split = fw_min(fw_max(row + state->how.diagonal + !upper, 0), columns);
    const int64_t kept = upper ? columns - split : split, first_kept = upper ? split : 0;
    double zero[2] = {0};
    if (kept > 0 && to.data != from.data)
        fw_copy_tile(job->tier, (fw_tile[]){fw_shift_tile(to, 0, first_kept)},
                     (fw_tile[]){fw_shift_tile(from, 0, first_kept)}, matrices, kept);
    if (kept < columns)
        fw_copy_tile(job->tier, (fw_tile[]){fw_shift_tile(to, 0, upper ? 0 : split)},
                     &(fw_tile){(char *)zero, to.dtype, 0, 0}, matrices, columns - kept);
}

static void run(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const triangle_state *state = job->state;
    (void)workspace;
    for (int64_t task = 0, index[FW_MAX_RANK] = {0}; fw_next_task(tasks, &task);) {
        const int64_t piece = task % state->row_cut.count, top = piece * state->row_cut.length;
        fw_unravel(task / state->row_cut.count, state->tiles, state->batch.rank, index);
        for (int64_t row = top; row < top + fw_piece_length(&state->row_cut, piece); row++) {
            fw_tile tiles[2];
            for (int i = 0; i < 2; i++)
                tiles[i] =
                    (fw_tile){data[i] + fw_corner_of(&state->batch, &state->batch_cut, index, i) +
                                  row * state->rows.strides[i],
                              job->tensors[i].dtype, state->batch.axes[0].strides[i],
                              state->columns.strides[i]};
            run_row(job, tiles[1], tiles[0], fw_piece_length(&state->batch_cut, index[0]), row);
        }
    }
}

fw_status fw_schedule_triangle(fw_job *job) {
    enum { TILE = 4096, SHORT_ROW = 64 };
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, sizeof(triangle_state), &memory));
    triangle_state *state = memory;
    state->how = *(const fw_triangle *)job->state;
    job->state = state;
    const fw_tensor *self = &job->tensors[0], *result = &job->tensors[1];
    const int64_t size = fw_size_of(self->dtype);
    state->batch.rank = 0;
    for (int axis = self->rank - 1; axis >= 0; axis--) {
        const fw_axis next = {self->sizes[axis],
                              {self->strides[axis] * size, result->strides[axis] * size}};
        if (axis < self->rank - 2)
            fw_iterator_add(&state->batch, &next, 1);
        else
            *(axis == self->rank - 1 ? &state->columns : &state->rows) = next;
    }
    fw_iterator_finish(&state->batch);
    const int64_t fitting = fw_max(TILE / state->columns.size, 1);
    state->batch_cut = fw_partition_axis(
        state->batch.axes[0].size,
        state->columns.size < SHORT_ROW ? fw_max(fitting / state->rows.size, 16) : 1, 1);
    state->row_cut = fw_partition_axis(state->rows.size, fitting, 1);
    const int64_t tiles = fw_count_tiles(&state->batch, &state->batch_cut, state->tiles);
    return fw_add_pass(job,
                       (fw_pass){run, state->row_cut.count * tiles, .cost = job->spans[1].count});
}
