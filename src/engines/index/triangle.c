// A task is some rows of a matrix. It copies the columns of which any row keeps a part, and then
// clears what each row does not keep. Small matrices go side by side, a row of each at a time.
#include "engines/index/triangle.h"

#include <string.h>

#include "base/dtype.h"
#include "loops/cursor.h"

enum {
    TILE = 4096,          // Elements, which are cleared while they are in L1.
    SMALL_MATRIX = 256,   // Elements. Fewer would not repay the calls for each row.
    TRANSPOSED_ROWS = 16, // They take a cache line of each column.
};

typedef struct {
    fw_triangle how;
    fw_axis columns;
    fw_iterator walk; // The rows, and then the batch.
    fw_tiles tiles;
} triangle_state;

// The first column that is right of the diagonal, or on it in an upper triangle.
static int64_t split_of(const triangle_state *state, int64_t row) {
    return fw_min(fw_max(row + state->how.diagonal + !state->how.upper, 0), state->columns.size);
}

static void clear_steps(char *to, int64_t pitch, int64_t rows, int64_t bytes, int64_t growth) {
    for (int64_t row = 0; row < rows; row++)
        memset(to + row * pitch, 0, bytes + row * growth);
}

static void run_tile(const fw_job *job, char *const *data, const fw_cursor *at) {
    const triangle_state *state = job->state;
    const fw_axis *down = state->walk.axes, *across = &state->columns;
    const int64_t top = at->index[0], bottom = top + at->columns, matrices = at->rows,
                  *pitches = down[matrices > 1].strides;
    const fw_dtype dtype = job->tensors->dtype;
    const bool upper = state->how.upper;
    double zero[2] = {0};
    for (int64_t row = top, next = 0; row < bottom; row = next) {
        char *from = data[0] + at->offsets[0] + (row - top) * down->strides[0],
             *to = data[1] + at->offsets[1] + (row - top) * down->strides[1];
        const int64_t split = split_of(state, row), first = upper ? split : 0,
                      end = upper ? across->size : split_of(state, matrices > 1 ? row : bottom - 1);
        if (from != to && first < end && (matrices > 1 || row == top))
            fw_copy_tile(
                job->tier,
                &(fw_tile){to + first * across->strides[1], dtype, pitches[1], across->strides[1]},
                &(fw_tile){from + first * across->strides[0], dtype, pitches[0],
                           across->strides[0]},
                matrices > 1 ? matrices : at->columns, end - first);
        const int64_t cleared = upper ? split : across->size - split, step = across->strides[1];
        to += upper ? 0 : split * step;
        // The rows of a matrix that the diagonal misses are all alike.
        next = row + 1;
        if (matrices == 1 && split == across->size) {
            next = bottom;
        } else if (matrices == 1 && split == 0) {
            next = fw_min(upper - state->how.diagonal, bottom);
        } else if (matrices == 1 && step == fw_size_of(dtype)) {
            next = fw_min(row + across->size - split, bottom);
            clear_steps(to, pitches[1] + (upper ? 0 : step), next - row, cleared * step,
                        upper ? step : -step);
            continue;
        }
        if (cleared > 0)
            fw_copy_tile(job->tier, &(fw_tile){to, dtype, pitches[1], step},
                         &(fw_tile){(char *)zero, dtype, 0, 0}, matrices * (next - row), cleared);
    }
}

static void run(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const triangle_state *state = job->state;
    fw_cursor at;
    (void)workspace;
    while (fw_claim_tasks(tasks))
        for (fw_seek_tiles(&at, &state->walk, &state->tiles, tasks->begin, tasks->end);
             fw_next_tile(&at);)
            run_tile(job, data, &at);
}

fw_status fw_schedule_triangle(fw_job *job) {
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, sizeof(triangle_state), &memory));
    triangle_state *state = memory;
    fw_iterator *walk = &state->walk;
    state->how = *(const fw_triangle *)job->state;
    job->state = state;
    const fw_tensor *self = &job->tensors[0], *result = &job->tensors[1];
    const int64_t size = fw_size_of(self->dtype);
    fw_axis rows = {0};
    walk->rank = 0;
    for (int axis = self->rank - 1; axis >= 0; axis--) {
        const fw_axis next = {self->sizes[axis],
                              {self->strides[axis] * size, result->strides[axis] * size}};
        if (axis < self->rank - 2)
            fw_iterator_add(walk, &next, 1);
        else
            *(axis == self->rank - 1 ? &state->columns : &rows) = next;
    }
    fw_iterator_finish(walk);
    walk->axes[walk->rank] = rows;
    fw_promote_axis(walk, walk->rank++, 0);
    const int64_t elements = rows.size * state->columns.size,
                  fewest = fw_abs(rows.strides[0]) < fw_abs(state->columns.strides[0])
                               ? TRANSPOSED_ROWS
                               : 1;
    state->tiles = fw_cut_iterator(
        walk, fw_partition_axis(rows.size, fw_max(TILE / state->columns.size, fewest), 1),
        elements < SMALL_MATRIX ? fw_ceil_div(TILE, fw_max(elements, 1)) : 1);
    return fw_add_pass(job, (fw_pass){run, state->tiles.count, .cost = job->spans[1].count});
}
