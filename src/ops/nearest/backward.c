// Scheduling the backward of nearest resampling. backward_tmpl.c has the method.
#include "core/dtype.h"
#include "core/tier.h"
#include "ops/nearest/nearest.h"

FW_DECLARE_VARIANTS(fw_nearest_backward_kernel, fw_nearest_backward, f32)
FW_DECLARE_VARIANTS(fw_nearest_backward_kernel, fw_nearest_backward, f64)

enum {
    BUFFER_BYTES = 8192, // Three of them stay in L1.
    MIN_CHUNK = 16,
    WIDE_VECTORS = 4, // From so many vectors of channels, a few left over cost little.
};

static const fw_nearest_backward_kernel *kernel_for(const fw_plan *plan) {
    static const fw_nearest_backward_kernel *const kernels[][FW_TIER_COUNT] = {
        FW_VARIANTS(fw_nearest_backward, f32), FW_VARIANTS(fw_nearest_backward, f64)};
    return kernels[plan->tensors[0].dtype == FW_FLOAT64][plan->tier];
}

// Transposing rows into lanes pays unless the channels fill the lanes, or there is little to sum.
static int64_t choose_group(const fw_nearest_backward *backward, const fw_index_map *along, int lanes) {
    const bool full_lanes = backward->width % lanes == 0 || backward->width >= (int64_t)WIDE_VECTORS * lanes;
    const bool sparse = along->out < along->in / 2;
    return full_lanes || sparse || backward->rows * 2 < lanes ? 1 : lanes;
}

void fw_nearest_schedule_backward(fw_plan *plan) {
    fw_nearest_state *state = plan->state;
    fw_nearest_backward *backward = &state->backward;
    const fw_nearest_axis *axes = state->axes;
    fw_nearest_take_strides(plan, state->axes);
    const fw_dtype dtype = plan->tensors[0].dtype;
    const int64_t size = fw_size_of(dtype), lane_size = fw_size_of(fw_compute_dtype(dtype));
    const fw_nearest_axis *channels = &axes[FW_AXIS_C], *along = &axes[FW_AXIS_W];

    // The gradient's layout decides, as it is mostly the larger. An expanded one has no say.
    const bool channels_last = channels->from_stride == 0 ? channels->to_stride == size : channels->from_stride == size;
    backward->width = channels_last ? channels->map.in : 1;
    backward->rows = 1;
    for (int i = 0; i < 4; i++) {
        const int axis = FW_AXIS_H - i;
        backward->row_sizes[i] = axis == FW_AXIS_C && channels_last ? 1 : axes[axis].map.in;
        backward->rows *= backward->row_sizes[i];
    }
    backward->group = choose_group(backward, &along->map, kernel_for(plan)->lanes);

    const int64_t item_size = backward->width * lane_size;
    const int64_t capacity = fw_max(BUFFER_BYTES / (item_size * backward->group) / MIN_CHUNK, 1) * MIN_CHUNK;
    backward->chunk = fw_min(capacity, fw_max(along->map.in, along->map.out));
    backward->chunks = fw_ceil_div(along->map.in, backward->chunk);
    backward->pitch = fw_round_up(backward->chunk * item_size, FW_ALIGNMENT);
    for (size_t i = 0; i < FW_COUNT(backward->buffers); i++)
        backward->buffers[i] = fw_reserve(&plan->workspace_size, backward->group * backward->pitch);
    backward->sources = fw_reserve(&plan->workspace_size, (backward->chunk + 1) * (int64_t)sizeof(int32_t));

    plan->task_count = fw_ceil_div(backward->rows, backward->group) * backward->chunks;
    plan->cost = fw_max(plan->spans[0].count, plan->spans[1].count);
}

void fw_nearest_run_backward(const fw_plan *plan, char *const *data, int64_t begin, int64_t end, char *workspace) {
    kernel_for(plan)->run(plan, data, begin, end, workspace);
}
