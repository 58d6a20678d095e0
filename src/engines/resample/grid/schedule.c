// Cutting grid sampling into blocks of points, and laying out their arrays.
#include "base/tier.h"
#include "engines/resample/grid/grid.h"

FW_VARIANT_TABLE(fw_sample_kernels, fw_sample, f32, f64);

enum {
    BLOCK_TAPS = 1024, // Their arrays stay in L1.
    LEAST_POINTS = 32, // Two of the widest vectors.
    MOST_POINTS = 256, // So that the channels' values stay in L1 too.
    WIDEST_VECTOR = 16,
    BATCH_ELEMENTS = 2048,          // A sample with far fewer is mostly overhead.
    MOST_TRANSPOSED_SUMS = 1 << 20, // Elements: it bounds a worker's workspace.
    FEW_CHANNELS = 4,               // Enough to repay finding their taps.
    BLOCKS_PER_PART = 16,           // Neighbouring blocks read neighbouring memory.
};

// A grid is an image whose channels lie last.
static fw_volume grid_volume(const fw_tensor *grid, int axes) {
    fw_tensor moved;
    fw_copy_descriptor(&moved, grid);
    for (int axis = 1; axis < grid->rank; axis++) {
        const int own = (axis > 1 ? axis : grid->rank) - 1;
        moved.sizes[axis] = grid->sizes[own];
        moved.strides[axis] = grid->strides[own];
    }
    return fw_volume_of(&moved, axes);
}

static fw_status check_span(const fw_job *job, const fw_volume *volume, int tensor) {
    int64_t span = 0;
    for (int axis = FW_AXIS_D; axis < FW_VOLUME_RANK; axis++)
        span += fw_max(fw_abs(volume->strides[axis]) / fw_size_of(volume->dtype), 1) *
                (volume->sizes[axis] - 1);
    return span < INT32_MAX - 128 ? FW_OK
                                  : FW_FAIL(job, FW_ERROR_NOT_SUPPORTED,
                                            "a channel of `%s` spans 2^31 elements or more",
                                            job->tensor_names[tensor]);
}

static int64_t reserve_arrays(fw_job *job, int64_t count) {
    const fw_grid *state = job->state;
    return fw_reserve(&job->workspace_size, count * state->rule.capacity *
                                                fw_size_of(fw_compute_dtype(state->input.dtype)));
}

// As many samples as a block has room for, if they are small and their offsets fit 32 bits.
static int64_t choose_batch(const fw_job *job) {
    const fw_grid *state = job->state;
    const int64_t samples = state->input.sizes[FW_AXIS_N];
    if (fw_count_of(state->input.sizes) == 0)
        return 1;
    int64_t largest = 1;
    for (int i = 0; i < job->tensor_count; i++) {
        if (job->spans[i].end - job->spans[i].begin > INT32_MAX)
            return 1;
        largest = fw_max(largest, job->spans[i].count / samples);
    }
    const int64_t room = state->rule.capacity / fw_max(fw_count_of(state->blocks.sizes), 1);
    return fw_max(fw_min(fw_min(room, samples), BATCH_ELEMENTS / largest), 1);
}

// `input` is the index of that tensor. The grid follows it.
static fw_status schedule_points(fw_job *job, int input, int output, int64_t *cost) {
    static const fw_halving cuts[] = {{FW_AXIS_D, 1}, {FW_AXIS_H, 1}, {FW_AXIS_W, WIDEST_VECTOR}};
    static const int sides[] = {
        [FW_SAMPLE_NEAREST] = 1, [FW_SAMPLE_LINEAR] = 2, [FW_SAMPLE_CUBIC] = 4};
    const fw_grid_sampling *given = job->state;
    FW_TRY(fw_job_allocate(job, sizeof(fw_grid), &job->state));
    fw_grid *state = job->state;
    fw_sampling *rule = &state->rule;
    *rule = (fw_sampling){
        given->axes, given->mode, given->padding, given->align_corners, .side = sides[given->mode],
        .taps = 1};
    state->input = fw_volume_of(&job->tensors[input], rule->axes);
    state->grid = grid_volume(&job->tensors[input + 1], rule->axes);
    state->output = fw_volume_of(&job->tensors[output], rule->axes);
    state->kernels = fw_sample[fw_compute_dtype(state->input.dtype)][job->tier];
    for (int axis = 0; axis < rule->axes; axis++) {
        rule->sizes[axis] = state->input.sizes[FW_AXIS_W - axis];
        rule->taps *= rule->side;
    }
    FW_TRY(check_span(job, &state->input, input));

    // Beyond this, float32 cannot tell neighbours apart.
    rule->paired = rule->mode == FW_SAMPLE_LINEAR && rule->sizes[0] > 1 && rule->sizes[0] < 1 << 24;
    const int64_t *points = state->grid.sizes;
    state->blocks =
        fw_start_tiling((int64_t[]){1, 1, points[FW_AXIS_D], points[FW_AXIS_H], points[FW_AXIS_W]});
    rule->capacity = fw_min(fw_max(BLOCK_TAPS / rule->taps, LEAST_POINTS), MOST_POINTS);
    state->block_count = fw_count_of(state->blocks.sizes) == 0
                             ? 0
                             : fw_limit_tiles(&state->blocks, cuts, FW_COUNT(cuts), rule->capacity);
    state->batch = choose_batch(job);
    rule->capacity =
        fw_round_up(fw_max(state->batch * fw_count_of(state->blocks.tile), 1), WIDEST_VECTOR);
    state->coordinates = reserve_arrays(job, rule->axes);
    state->origins = reserve_arrays(job, 1);
    for (int i = 0; i < 3; i++) {
        state->along[i] = reserve_arrays(job, INT64_C(3) * rule->side);
        state->taps[i] = reserve_arrays(job, rule->taps);
    }
    state->values = reserve_arrays(
        job, fw_min(state->input.sizes[FW_AXIS_C], INT64_C(2) * FW_PIXEL_CHANNELS_AT_ONCE));
    state->slopes = state->products = 0;
    *cost = (job->spans[output].count + job->spans[input + 1].count) *
            fw_min(INT64_C(2) * rule->taps, 16);
    return FW_OK;
}

fw_status fw_schedule_grid(fw_job *job) {
    int64_t cost = 0;
    FW_TRY(schedule_points(job, 0, 2, &cost));
    fw_grid *state = job->state;
    // Each piece of the channels finds the taps again, so they are cut only for idle workers.
    const int64_t channels = state->input.sizes[FW_AXIS_C],
                  blocks =
                      fw_ceil_div(state->input.sizes[FW_AXIS_N], state->batch) * state->block_count,
                  pieces = fw_max(fw_ceil_div(fw_job_workers(job, cost), fw_max(blocks, 1)), 1);
    state->channels = fw_partition_axis(
        channels, fw_max(channels / pieces / WIDEST_VECTOR, 1) * WIDEST_VECTOR, WIDEST_VECTOR);
    return fw_add_pass(job, (fw_pass){fw_run_grid, blocks * state->channels.count, .cost = cost});
}

// Gradients are added along channels, in a transposed copy of a few planes if need be.
static fw_status schedule_sums(fw_job *job, int tensor) {
    fw_grid *state = job->state;
    const fw_volume *result = &state->input_gradient;
    const int64_t *sizes = result->sizes;
    const int64_t plane = sizes[FW_AXIS_D] * sizes[FW_AXIS_H] * sizes[FW_AXIS_W];
    const fw_dtype compute = fw_compute_dtype(result->dtype);
    const bool transposes =
        sizes[FW_AXIS_C] >= state->kernels->lanes &&
        plane <= MOST_TRANSPOSED_SUMS / FW_SCATTERED_CHANNELS &&
        plane <= fw_min(fw_count_of(state->blocks.sizes), plane) * 4 * state->rule.taps;
    const bool in_place = result->dtype == compute && (!transposes || fw_has_channels_last(result));
    // Channels share the finding of their taps, but fewer of them make more tasks and less staging.
    int64_t most = 1;
    if (transposes || (in_place && fw_has_channels_last(result)))
        most = FW_SCATTERED_CHANNELS;
    else if (in_place || plane <= MOST_TRANSPOSED_SUMS / FEW_CHANNELS)
        most = FEW_CHANNELS;
    state->width = fw_min(sizes[FW_AXIS_C], most);
    state->sums = in_place ? (fw_stage){.used = false}
                           : fw_reserve_volume(&job->workspace_size, compute,
                                               state->batch * plane * state->width, true);
    return check_span(job, result, tensor);
}

fw_status fw_schedule_grid_backward(fw_job *job) {
    enum { OUTPUT_GRADIENT, INPUT, GRID, INPUT_GRADIENT, GRID_GRADIENT };
    int64_t cost = 0;
    FW_TRY(schedule_points(job, INPUT, OUTPUT_GRADIENT, &cost));
    cost += job->spans[INPUT_GRADIENT].count;
    fw_grid *state = job->state;
    const fw_sampling *rule = &state->rule;
    const int64_t samples = fw_ceil_div(state->input.sizes[FW_AXIS_N], state->batch);
    state->grid_gradient = grid_volume(&job->tensors[GRID_GRADIENT], rule->axes);

    state->slopes = reserve_arrays(job, INT64_C(3) * rule->side);
    state->products = reserve_arrays(job, rule->taps);
    const int64_t each =
        fw_task_size(samples * state->block_count, fw_job_workers(job, cost), 1, BLOCKS_PER_PART);
    state->parts = fw_max(state->block_count / each, 1);
    state->wants_input_gradient = job->spans[INPUT_GRADIENT].count > 0;
    if (state->wants_input_gradient) {
        state->input_gradient = fw_volume_of(&job->tensors[INPUT_GRADIENT], rule->axes);
        FW_TRY(schedule_sums(job, INPUT_GRADIENT));
        const int64_t groups = fw_max(fw_ceil_div(state->input.sizes[FW_AXIS_C], state->width), 1);
        state->parts_per_group = fw_max(fw_ceil_div(state->parts, groups), 1);
        state->parts = state->parts_per_group * groups;
    }
    return fw_add_pass(job, (fw_pass){fw_run_grid_backward, samples * state->parts, .cost = cost});
}
