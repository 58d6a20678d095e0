// Cutting the backward of nearest resampling into rows and chunks, and sizing its buffers.
#include "base/dtype.h"
#include "base/tier.h"
#include "engines/resample/nearest/nearest.h"

FW_DECLARE_VARIANTS(fw_sum_kernels, fw_sums, f32)
FW_DECLARE_VARIANTS(fw_sum_kernels, fw_sums, f64)

enum {
    BUFFER_BYTES = 8192, // The buffers and the table then stay in L1.
    MIN_CAPACITY = 16,
    MAX_WIDTH = 1 << 16, // More channels count as rows, which bounds the workspace.
    EVEN_CHUNK = 16384,  // Even runs need no buffer.
};

static bool has_dense_items(const fw_nearest_backward *backward, int64_t size, int64_t along,
                            int64_t channel_stride) {
    const int64_t width = backward->format.width;
    return along == width * size && (width == 1 || channel_stride == size);
}

static void find_row_axes(fw_nearest_state *state) {
    fw_nearest_backward *backward = &state->backward;
    backward->rows = 1;
    backward->row_rank = 0;
    for (int axis = FW_AXIS_H; axis >= FW_AXIS_N; axis--) {
        const fw_index_map *map = &state->axes[axis].map;
        const bool single =
            (map->in == 1 && map->out == 1) || (axis == FW_AXIS_C && backward->format.width > 1);
        if (single && (axis != FW_AXIS_N || backward->row_rank > 0))
            continue;
        backward->row_axes[backward->row_rank] = axis;
        backward->row_sizes[backward->row_rank++] = map->in;
        backward->rows *= map->in;
    }
}

static int find_even_length(const fw_nearest_backward *backward, const fw_index_map *along) {
    const bool fits =
        along->shift == 1 || (along->shift == 2 && backward->format.storage != FW_FLOAT64);
    const bool even = fits && along->out == along->in << along->shift &&
                      backward->format.width == 1 && backward->dense_from && backward->dense_to &&
                      backward->kernels->sum_even_runs;
    return even ? 1 << along->shift : 0;
}

static void size_buffers(fw_plan *plan, fw_nearest_backward *backward, const fw_index_map *along) {
    const int64_t item_size =
        backward->format.width * fw_size_of(fw_compute_dtype(backward->format.storage));
    const int64_t longest = fw_max(along->in, along->out),
                  most = fw_max(BUFFER_BYTES / item_size, MIN_CAPACITY);
    backward->batch = fw_max(fw_min(fw_min(most / longest, FW_MAX_BATCH), backward->rows), 1);
    backward->capacity = fw_min(most, backward->batch * longest);
    // A chunk's gradients should fit the buffer. Where they do not, they are scattered in pieces.
    const double fitting =
        (double)(along->shift < 0 ? most - 2 : most) / (along->inverse > 1 ? along->inverse : 1);
    backward->chunk = longest <= most ? along->in : fw_min(along->in, fw_max((int64_t)fitting, 1));

    const int64_t bytes = backward->capacity * item_size + FW_ALIGNMENT;
    const int64_t table =
        (backward->capacity + backward->kernels->lanes + 1) * (int64_t)sizeof(int32_t);
    backward->items = fw_reserve(&plan->workspace_size, 2 * bytes);
    backward->sums = fw_reserve(&plan->workspace_size, bytes);
    backward->scratch = fw_reserve(&plan->workspace_size, bytes);
    backward->starts = fw_reserve(&plan->workspace_size, table);
    backward->longest = fw_reserve(&plan->workspace_size, table);
    backward->picks = fw_reserve(&plan->workspace_size, 2 * table);
}

void fw_nearest_schedule_backward(fw_plan *plan) {
    static const fw_sum_kernels *const kernels[][FW_TIER_COUNT] = {FW_VARIANTS(fw_sums, f32),
                                                                   FW_VARIANTS(fw_sums, f64)};
    fw_nearest_state *state = plan->state;
    fw_nearest_backward *backward = &state->backward;
    const fw_mapped_axis *channels = &state->axes[FW_AXIS_C], *along = &state->axes[FW_AXIS_W];
    const fw_dtype dtype = plan->tensors[0].dtype;
    const int64_t size = fw_size_of(dtype);

    // The gradient's layout decides, as it is mostly the larger. An expanded one has no say.
    const bool channels_last =
        (channels->from_stride ? channels->from_stride : channels->to_stride) == size &&
        channels->map.in <= MAX_WIDTH;
    backward->kernels = kernels[dtype == FW_FLOAT64][plan->tier];
    backward->format =
        (fw_row_format){dtype, channels_last ? channels->map.in : 1,
                        state->axes[FW_AXIS_D].from_stride, state->axes[FW_AXIS_H].from_stride};
    const int64_t item = backward->format.width * size;
    backward->dense_from = has_dense_items(
        backward, size, along->map.out > 1 ? along->from_stride : item, channels->from_stride);
    backward->dense_to = has_dense_items(
        backward, size, along->map.in > 1 ? along->to_stride : item, channels->to_stride);
    if (!channels_last && fw_merge_axes(&state->axes[FW_AXIS_C], &state->axes[FW_AXIS_N]))
        state->axes[FW_AXIS_N].map = fw_identity_map(1);
    find_row_axes(state);
    size_buffers(plan, backward, &along->map);
    backward->even_length = find_even_length(backward, &along->map);
    if (backward->even_length)
        backward->chunk = fw_min(along->map.in, EVEN_CHUNK);
    plan->task_count = fw_ceil_div(along->map.in, backward->chunk) * backward->rows;
    plan->cost = fw_max(plan->spans[0].count, plan->spans[1].count);
}
