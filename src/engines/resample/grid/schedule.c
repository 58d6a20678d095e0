// Cutting grid sampling into blocks of points, and laying out their arrays.
#include "base/tier.h"
#include "engines/resample/grid/grid.h"

FW_DECLARE_VARIANTS(fw_sample_kernels, fw_sample, f32)
FW_DECLARE_VARIANTS(fw_sample_kernels, fw_sample, f64)

enum {
    BLOCK_TAPS = 1024, // Their arrays stay in L1.
    LEAST_POINTS = 32,
    MOST_POINTS = 256,
    WIDEST_VECTOR = 16,

    MOST_TRANSPOSED_SUMS = 1 << 20, // In elements.
    FEW_CHANNELS = 4,
    BLOCKS_PER_PART = 16,
};

static fw_volume grid_volume(const fw_tensor *grid, int axes) {
    fw_tensor moved;
    moved.dtype = grid->dtype;
    moved.rank = grid->rank;
    for (int axis = 0; axis < grid->rank; axis++) {
        const int own = axis == 0 ? 0 : axis == 1 ? grid->rank - 1 : axis - 1;
        moved.sizes[axis] = grid->sizes[own];
        moved.strides[axis] = grid->strides[own];
    }
    return fw_volume_of(&moved, axes);
}

static bool fits(const void *capacity, const int64_t *tile) {
    return fw_count_of(tile) <= *(const int64_t *)capacity;
}

static fw_status check_span(const fw_plan *plan, const fw_volume *volume, int tensor) {
    int64_t span = 0;
    for (int axis = FW_AXIS_D; axis < FW_VOLUME_RANK; axis++)
        span += fw_max(fw_abs(volume->strides[axis]) / fw_size_of(volume->dtype), 1) *
                (volume->sizes[axis] - 1);
    return span < INT32_MAX - 128 ? FW_OK
                                  : FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED,
                                              "a channel of `%s` spans 2^31 elements or more",
                                              plan->tensor_names[tensor]);
}

static int64_t reserve_arrays(fw_plan *plan, int64_t count) {
    const fw_grid *state = plan->state;
    return fw_reserve(&plan->workspace_size, count * state->rule.capacity *
                                                 fw_size_of(fw_compute_dtype(state->input.dtype)));
}

// `input` is the index of that tensor. The grid follows it.
static fw_status schedule_points(fw_plan *plan, int input, int output) {
    static const fw_sample_kernels *const kernels[][FW_TIER_COUNT] = {FW_VARIANTS(fw_sample, f32),
                                                                      FW_VARIANTS(fw_sample, f64)};
    static const fw_halving cuts[] = {{FW_AXIS_D, 1}, {FW_AXIS_H, 1}, {FW_AXIS_W, WIDEST_VECTOR}};
    fw_grid *state = plan->state;
    fw_sampling *rule = &state->rule;
    state->input = fw_volume_of(&plan->tensors[input], rule->axes);
    state->grid = grid_volume(&plan->tensors[input + 1], rule->axes);
    state->output = fw_volume_of(&plan->tensors[output], rule->axes);
    state->kernels = kernels[state->input.dtype == FW_FLOAT64][plan->tier];
    FW_TRY(check_span(plan, &state->input, input));

    // Beyond this, float32 cannot tell neighbours apart.
    rule->paired = rule->mode == FW_GRID_LINEAR && rule->sizes[0] > 1 && rule->sizes[0] < 1 << 24;
    const int64_t *points = state->grid.sizes;
    state->blocks =
        fw_start_tiling((int64_t[]){1, 1, points[FW_AXIS_D], points[FW_AXIS_H], points[FW_AXIS_W]});
    rule->capacity = fw_min(fw_max(BLOCK_TAPS / rule->taps, LEAST_POINTS), MOST_POINTS);
    state->block_count =
        fw_count_of(state->blocks.sizes) == 0
            ? 0
            : fw_cut_tiles(&state->blocks, cuts, FW_COUNT(cuts), fits, &rule->capacity);
    rule->capacity = fw_round_up(fw_max(fw_count_of(state->blocks.tile), 1), WIDEST_VECTOR);
    state->coordinates = reserve_arrays(plan, rule->axes);
    for (int i = 0; i < 3; i++) {
        state->along[i] = reserve_arrays(plan, INT64_C(3) * rule->side);
        state->taps[i] = reserve_arrays(plan, rule->taps);
    }
    state->values = reserve_arrays(
        plan, fw_min(state->input.sizes[FW_AXIS_C], INT64_C(2) * FW_PIXEL_CHANNELS_AT_ONCE));
    state->slopes = state->products = 0;
    plan->cost = (plan->spans[output].count + plan->spans[input + 1].count) *
                 fw_min(INT64_C(2) * rule->taps, 16);
    return FW_OK;
}

fw_status fw_schedule_grid(fw_plan *plan) {
    const fw_grid *state = plan->state;
    FW_TRY(schedule_points(plan, 0, 2));
    plan->task_count = state->input.sizes[FW_AXIS_N] * state->block_count;
    return FW_OK;
}

// Gradients are added along channels, in a transposed copy of a few planes if need be.
static fw_status schedule_sums(fw_plan *plan, int tensor) {
    fw_grid *state = plan->state;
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
    const int64_t most = transposes || (in_place && fw_has_channels_last(result))
                             ? FW_SCATTERED_CHANNELS
                         : in_place || plane <= MOST_TRANSPOSED_SUMS / FEW_CHANNELS ? FEW_CHANNELS
                                                                                    : 1;
    state->width = fw_min(sizes[FW_AXIS_C], most);
    state->sums =
        in_place ? (fw_stage){.used = false}
                 : fw_reserve_volume(&plan->workspace_size, compute, plane * state->width, true);
    plan->cost += plan->spans[tensor].count;
    return check_span(plan, result, tensor);
}

fw_status fw_schedule_grid_backward(fw_plan *plan) {
    enum { OUTPUT_GRADIENT, INPUT, GRID, INPUT_GRADIENT, GRID_GRADIENT };
    fw_grid *state = plan->state;
    const fw_sampling *rule = &state->rule;
    FW_TRY(schedule_points(plan, INPUT, OUTPUT_GRADIENT));
    state->grid_gradient = grid_volume(&plan->tensors[GRID_GRADIENT], rule->axes);

    state->slopes = reserve_arrays(plan, INT64_C(3) * rule->side);
    state->products = reserve_arrays(plan, rule->taps);
    state->parts = fw_max(state->block_count / BLOCKS_PER_PART, 1);
    state->wants_input_gradient = plan->spans[INPUT_GRADIENT].count > 0;
    if (state->wants_input_gradient) {
        state->input_gradient = fw_volume_of(&plan->tensors[INPUT_GRADIENT], rule->axes);
        FW_TRY(schedule_sums(plan, INPUT_GRADIENT));
        const int64_t groups = fw_max(fw_ceil_div(state->input.sizes[FW_AXIS_C], state->width), 1);
        state->parts_per_group = fw_max(fw_ceil_div(state->parts, groups), 1);
        state->parts = state->parts_per_group * groups;
    }
    plan->task_count = state->input.sizes[FW_AXIS_N] * state->parts;
    return FW_OK;
}
