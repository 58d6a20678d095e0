// Grid sampling. A block of points gets its taps' offsets and weights once, for all channels. The
// grid's gradient is taken from each tap's difference from the first. One task adds all that goes
// to a channel of the input's gradient, in the points' order, so the backward needs no atomics.
#include <string.h>

#include "engines/resample/grid/grid.h"

typedef struct {
    fw_tier tier;
    const fw_grid *state;
    char *workspace;
    char *input, *grid, *output;
    fw_dtype compute;
    fw_region block; // Its channels are for each step to set.
    fw_points points;
} worker;

static fw_tap_arrays tap_arrays(char *workspace, const int64_t *offsets) {
    return (fw_tap_arrays){workspace + offsets[0], workspace + offsets[1],
                           (int32_t *)(workspace + offsets[2])};
}

static worker start_worker(const fw_job *job, char *workspace, char *input, char *grid,
                           char *output) {
    const fw_grid *state = job->state;
    memset(workspace + state->origins, 0, state->rule.capacity * sizeof(int32_t));
    return (worker){job->tier,
                    state,
                    workspace,
                    input,
                    grid,
                    output,
                    fw_compute_dtype(state->input.dtype),
                    .points = {0, workspace + state->coordinates,
                               (int32_t *)(workspace + state->origins),
                               tap_arrays(workspace, state->along), workspace + state->slopes,
                               tap_arrays(workspace, state->taps)}};
}

// The block's part of a tensor, in these channels.
static fw_volume block_of(worker *w, const fw_volume *tensor, char *data, int64_t first,
                          int64_t count) {
    w->block.begin[FW_AXIS_C] = first;
    w->block.sizes[FW_AXIS_C] = count;
    return fw_crop(tensor, data, &w->block);
}

// The kernels' arrays, one for each of a volume's channels.
static fw_volume arrays_like(const worker *w, void *arrays, const fw_volume *volume) {
    fw_volume dense = fw_dense_volume(arrays, w->compute, volume->sizes, false);
    dense.strides[FW_AXIS_N] = dense.strides[FW_AXIS_C];
    dense.strides[FW_AXIS_C] = w->state->rule.capacity * fw_size_of(w->compute);
    return dense;
}

static int64_t samples_from(const fw_grid *state, int64_t sample) {
    return fw_min(state->batch, state->input.sizes[FW_AXIS_N] - sample);
}

static void choose_block(worker *w, int64_t sample, int64_t number) {
    w->block = fw_tile_region(&w->state->blocks, number);
    w->block.begin[FW_AXIS_N] = sample;
    w->block.sizes[FW_AXIS_N] = samples_from(w->state, sample);
    w->points.count = fw_count_of(w->block.sizes);
}

// Finds the block's taps in `sampled`.
static void open_block(worker *w, int64_t sample, int64_t number, const fw_volume *sampled,
                       bool slopes) {
    const fw_sampling *rule = &w->state->rule;
    const int64_t size = fw_size_of(w->compute);
    choose_block(w, sample, number);
    const fw_volume grid = block_of(w, &w->state->grid, w->grid, 0, rule->axes),
                    coordinates = arrays_like(w, w->points.coordinates, &grid);
    int64_t strides[3] = {0};
    for (int axis = 0; axis < rule->axes; axis++) {
        memset(coordinates.data + (axis * rule->capacity + w->points.count) * size, 0,
               (rule->capacity - w->points.count) * size);
        if (rule->sizes[axis] > 1)
            strides[axis] = sampled->strides[FW_AXIS_W - axis] / fw_size_of(sampled->dtype);
    }
    fw_copy_volume(w->tier, &coordinates, &grid);
    if (w->state->batch > 1)
        memset(w->points.origins, 0, rule->capacity * sizeof(int32_t));
    const int64_t each = coordinates.strides[FW_AXIS_N] / size,
                  step = sampled->strides[FW_AXIS_N] / fw_size_of(sampled->dtype);
    for (int64_t n = 1; n < grid.sizes[FW_AXIS_N]; n++)
        for (int64_t i = n * each; i < (n + 1) * each; i++)
            w->points.origins[i] = (int32_t)(n * step);
    w->state->kernels->locate(rule, &w->points, strides, slopes);
}

static fw_channels input_channels(const worker *w, int64_t first, int64_t count) {
    const fw_volume *input = &w->state->input;
    return (fw_channels){w->input + fw_plane_offset(input, w->block.begin[FW_AXIS_N], first, 0),
                         input->dtype, count, input->strides[FW_AXIS_C],
                         input->strides[FW_AXIS_W] == fw_size_of(input->dtype)};
}

static void sample_block(worker *w, int64_t first, int64_t end) {
    const fw_grid *state = w->state;
    const bool pixels = fw_has_channels_last(&state->input) && end - first >= state->kernels->lanes;
    const int64_t most = pixels ? FW_PIXEL_CHANNELS_AT_ONCE : FW_PLANES_AT_ONCE;
    char *values = w->workspace + state->values;
    for (int64_t count = 0; first < end; first += count) {
        // A remainder joins the last group, since it might not fill a vector.
        count = end - first < 2 * most ? end - first : most;
        const fw_channels from = input_channels(w, first, count);
        const fw_volume to = block_of(w, &state->output, w->output, first, count);
        const fw_volume staged = pixels ? fw_dense_volume(values, w->compute, to.sizes, true)
                                        : arrays_like(w, values, &to);
        (pixels ? state->kernels->sample_pixels
                : state->kernels->sample_planes)(&state->rule, &w->points, &from, values);
        fw_copy_volume(w->tier, &to, &staged);
    }
}

void fw_run_grid(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    worker w = start_worker(job, workspace, data[0], data[1], data[2]);
    const fw_partition *channels = &w.state->channels;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        int64_t index[3];
        fw_unravel(task, (int64_t[]){w.state->block_count, channels->count, INT64_MAX}, 3, index);
        open_block(&w, index[2] * w.state->batch, index[0], &w.state->input, false);
        const int64_t first = index[1] * channels->length;
        sample_block(&w, first, first + fw_piece_length(channels, index[1]));
    }
}

static void differentiate_block(worker *w, int64_t sample, int64_t number, char *result) {
    const fw_grid *state = w->state;
    const fw_sampling *rule = &state->rule;
    if (rule->mode == FW_SAMPLE_NEAREST) {
        choose_block(w, sample, number);
        const fw_volume flat = block_of(w, &state->grid_gradient, result, 0, rule->axes);
        fw_clear_volume(w->tier, &flat);
        return;
    }
    open_block(w, sample, number, &state->input, true);
    const int64_t channels = state->input.sizes[FW_AXIS_C];
    char *gradients = w->workspace + state->values, *products = w->workspace + state->products;
    memset(products, 0, rule->taps * rule->capacity * fw_size_of(w->compute));
    for (int64_t first = 0; first < channels; first += FW_PLANES_AT_ONCE) {
        const fw_channels from =
            input_channels(w, first, fw_min(FW_PLANES_AT_ONCE, channels - first));
        const fw_volume given = block_of(w, &state->output, w->output, first, from.count),
                        staged = arrays_like(w, gradients, &given);
        fw_copy_volume(w->tier, &staged, &given);
        state->kernels->correlate(rule, &w->points, &from, gradients, products);
    }
    state->kernels->differentiate(rule, &w->points, products);
    const fw_volume to = block_of(w, &state->grid_gradient, result, 0, rule->axes),
                    sums = arrays_like(w, w->points.coordinates, &to);
    fw_copy_volume(w->tier, &to, &sums);
}

static void scatter_channels(worker *w, int64_t sample, int64_t first, char *result) {
    const fw_grid *state = w->state;
    const int64_t *sizes = state->input.sizes,
                  width = fw_min(state->width, sizes[FW_AXIS_C] - first);
    const fw_region planes = {
        {sample, first},
        {samples_from(state, sample), width, sizes[FW_AXIS_D], sizes[FW_AXIS_H], sizes[FW_AXIS_W]}};
    const fw_volume to = fw_crop(&state->input_gradient, result, &planes),
                    sums = fw_staged_volume(&state->sums, w->workspace, &to);
    fw_clear_volume(w->tier, &sums);
    for (int64_t block = 0; block < state->block_count; block++) {
        open_block(w, sample, block, &sums, false);
        const fw_volume given = block_of(w, &state->output, w->output, first, width),
                        staged = fw_dense_volume(w->workspace + state->values, w->compute,
                                                 given.sizes, true);
        fw_copy_volume(w->tier, &staged, &given);
        state->kernels->scatter(&state->rule, &w->points, staged.data, width,
                                sums.strides[FW_AXIS_C] / fw_size_of(w->compute), sums.data);
    }
    fw_stage_volume_out(w->tier, &to, &sums);
}

void fw_run_grid_backward(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    worker w = start_worker(job, workspace, data[1], data[2], data[0]);
    const fw_grid *state = w.state;
    const int64_t each = fw_ceil_div(state->block_count, state->parts);
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        const int64_t sample = task / state->parts * state->batch, part = task % state->parts;
        if (state->wants_input_gradient && part % state->parts_per_group == 0)
            scatter_channels(&w, sample, part / state->parts_per_group * state->width, data[3]);
        for (int64_t block = part * each; block < fw_min((part + 1) * each, state->block_count);
             block++)
            differentiate_block(&w, sample, block, data[4]);
    }
}
