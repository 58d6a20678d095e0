// Running an update. Arrays that do not lie alike, and the last few elements of those that do, go
// through buffers a tile at a time.
#include "engines/map/updates.h"

#include <string.h>

#include "base/dtype.h"
#include "base/tier.h"
#include "loops/tile.h"

FW_DECLARE_FLOAT_VARIANTS(fw_update_kernels, fw_updates)

enum { TILE = 2048, TRANSPOSED_COLUMNS = 64 };

// The parameter is written through the output.
static int tensor_of(const fw_job *job, int array) {
    return array == FW_PARAMETER ? job->input_count : array;
}

static int64_t buffer_size(const fw_job *job, const fw_update_state *state) {
    return fw_round_up(state->dense ? 1 : state->tile_rows * state->tile_columns, FW_UPDATE_BLOCK) *
           fw_size_of(job->tensors[0].dtype);
}

static fw_kernel run_update;

fw_status fw_schedule_update(fw_job *job) {
    static const fw_update_kernels *const variants[FW_DTYPE_COUNT][FW_TIER_COUNT] = {
        FW_FLOAT_VARIANTS(fw_updates)};
    fw_update_state *state = job->state;
    fw_iterator *iterator = &state->iterator;
    const int arrays = state->settings.update.arrays;
    const fw_dtype dtype = job->tensors[0].dtype;
    const fw_tensor *tensors[FW_MAX_OPERANDS] = {NULL};
    for (int i = 0; i < arrays; i++)
        tensors[i] = &job->tensors[tensor_of(job, i)];
    fw_iterator_create(iterator, tensors, arrays);
    bool dense_rows = true;
    for (int i = 0; i < arrays; i++)
        dense_rows &=
            iterator->axes[0].strides[i] == fw_size_of(dtype) || iterator->axes[0].size == 1;
    state->kernel = variants[fw_compute_dtype(dtype)][job->tier]->rules[state->settings.rule];
    state->dense = dense_rows && iterator->axes[1].size == 1;
    state->tile_columns =
        fw_min(iterator->axes[0].size,
               dense_rows || iterator->axes[1].size == 1 ? TILE : TRANSPOSED_COLUMNS);
    state->tile_rows = fw_min(iterator->axes[1].size, TILE / state->tile_columns);
    int64_t tasks = 1;
    for (int axis = 0; axis < iterator->rank; axis++)
        tasks *= state->tiles[axis] =
            fw_ceil_div(iterator->axes[axis].size, axis == 0   ? state->tile_columns
                                                   : axis == 1 ? state->tile_rows
                                                               : 1);
    fw_reserve(&job->workspace_size, arrays * buffer_size(job, state));
    return fw_add_pass(job, (fw_pass){run_update, tasks, .cost = job->spans[0].count});
}

static double number_in(const fw_job *job, char *const *data, int tensor, double absent) {
    return tensor < 0 ? absent
                      : fw_real_part(fw_load_scalar(job->tensors[tensor].dtype, data[tensor]));
}

static bool run_staged(const fw_job *job, const fw_update *update, char *const *corners,
                       int64_t rows, int64_t columns, char *workspace) {
    const fw_update_state *state = job->state;
    const fw_axis *axes = state->iterator.axes;
    const fw_dtype dtype = job->tensors[0].dtype;
    const int64_t size = fw_size_of(dtype), count = rows * columns,
                  padded = fw_round_up(count, FW_UPDATE_BLOCK);
    fw_tile own[FW_MAX_OPERANDS], buffers[FW_MAX_OPERANDS];
    char *arrays[FW_MAX_OPERANDS] = {NULL};
    for (int i = 0; i < update->arrays; i++) {
        arrays[i] = workspace + i * buffer_size(job, state);
        own[i] = (fw_tile){corners[i], dtype, axes[1].strides[i], axes[0].strides[i]};
        buffers[i] = (fw_tile){arrays[i], dtype, columns * size, size};
        memset(arrays[i] + count * size, 0, (padded - count) * size);
        fw_copy_tile(job->tier, &buffers[i], &own[i], rows, columns);
    }
    const bool overflowed = state->kernel(update, dtype, arrays, padded);
    for (int i = 0; i < update->arrays; i++)
        if (i != FW_GRADIENT || update->unscales)
            fw_copy_tile(job->tier, &own[i], &buffers[i], rows, columns);
    return overflowed;
}

static bool run_dense(const fw_job *job, const fw_update *update, char *const *data, int64_t begin,
                      int64_t end, char *workspace) {
    const fw_dtype dtype = job->tensors[0].dtype;
    const int64_t whole = (end - begin) / FW_UPDATE_BLOCK * FW_UPDATE_BLOCK;
    char *arrays[FW_MAX_OPERANDS] = {NULL}, *rest[FW_MAX_OPERANDS] = {NULL};
    for (int i = 0; i < update->arrays; i++) {
        arrays[i] = data[tensor_of(job, i)] + begin * fw_size_of(dtype);
        rest[i] = arrays[i] + whole * fw_size_of(dtype);
    }
    const bool overflowed =
        ((const fw_update_state *)job->state)->kernel(update, dtype, arrays, whole);
    return (begin + whole < end &&
            run_staged(job, update, rest, 1, end - begin - whole, workspace)) ||
           overflowed;
}

static bool run_tile(const fw_job *job, const fw_update *update, char *const *data, int64_t task,
                     char *workspace) {
    const fw_update_state *state = job->state;
    const fw_axis *axes = state->iterator.axes;
    int64_t index[FW_MAX_RANK] = {0};
    char *corners[FW_MAX_OPERANDS] = {NULL};
    fw_unravel(task, state->tiles, state->iterator.rank, index);
    index[0] *= state->tile_columns;
    index[1] *= state->tile_rows;
    for (int i = 0; i < update->arrays; i++) {
        corners[i] = data[tensor_of(job, i)];
        for (int axis = 0; axis < state->iterator.rank; axis++)
            corners[i] += index[axis] * axes[axis].strides[i];
    }
    return run_staged(job, update, corners, fw_min(state->tile_rows, axes[1].size - index[1]),
                      fw_min(state->tile_columns, axes[0].size - index[0]), workspace);
}

static void run_update(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_update_state *state = job->state;
    if (state->settings.rule != FW_UNSCALE && number_in(job, data, state->found_inf_tensor, 0) == 1)
        return;
    const fw_update update = fw_complete_update(
        &state->settings, number_in(job, data, state->lr_tensor, state->lr),
        number_in(job, data, state->step_tensor, 1), number_in(job, data, state->scale_tensor, 1));
    bool overflowed = false;
    while (state->dense && fw_claim_tasks(tasks))
        overflowed |= run_dense(job, &update, data, tasks->begin * TILE,
                                fw_min(tasks->end * TILE, job->spans[0].count), workspace);
    for (int64_t task = 0; !state->dense && fw_next_task(tasks, &task);)
        overflowed |= run_tile(job, &update, data, task, workspace);
    // Several workers may say so at once.
    if (overflowed)
        __atomic_store((float *)data[state->found_inf_tensor], &(float){1}, __ATOMIC_RELAXED);
}
