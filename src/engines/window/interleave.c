// Finding a interleave among a shuffle's axes, and running it. Any other shuffle is a remap.
#include "engines/window/interleave.h"

#include "base/dtype.h"
#include "base/tier.h"
#include "loops/iterator.h"

FW_DECLARE_VARIANTS(fw_interleave_kernel, fw_interleave_kernel, f32)

enum { SHORTEST_STRAND = 8 };

static int64_t in_row(const fw_mapped_axis *axis, bool splits) {
    return splits ? axis->from_stride : axis->to_stride;
}

// The axis that continues a row of `bytes`, or -1.
static int find_next(const fw_remap *remap, bool splits, int64_t bytes) {
    for (int axis = 0; axis < remap->rank; axis++)
        if (remap->axes[axis].map.out > 1 && in_row(&remap->axes[axis], splits) == bytes)
            return axis;
    return -1;
}

// A row's innermost axes count the strands, and the next runs along them.
static bool find_interleave(fw_shuffle *state, int64_t size, bool splits) {
    fw_interleave interleave = {splits, 1, size, .length = 0};
    fw_mapped_axis *axes = state->remap.axes;
    unsigned taken = 0;
    while (interleave.length == 0) {
        const int next = find_next(&state->remap, splits, interleave.strands * size);
        if (next < 0)
            return false;
        const int64_t count = axes[next].map.out, stride = in_row(&axes[next], !splits);
        taken |= 1U << next;
        if (stride == size) {
            interleave.length = count;
        } else if (count * interleave.strands <= FW_MAX_STRANDS) {
            for (int i = interleave.strands; i < count * interleave.strands; i++)
                interleave.offsets[i] = interleave.offsets[i - interleave.strands] + stride;
            interleave.strands *= (int)count;
        } else {
            return false;
        }
    }
    if (interleave.strands == 1 || interleave.length < SHORTEST_STRAND || size > 8)
        return false;
    for (int axis = 0; axis < state->remap.rank; axis++)
        if (taken >> axis & 1)
            axes[axis].map = fw_identity_map(1);
    state->interleave = interleave;
    return true;
}

void fw_schedule_shuffle(fw_plan *plan) {
    fw_shuffle *state = plan->state;
    const int64_t size = fw_size_of(plan->tensors[0].dtype);
    state->interleave.strands = 0;
    if (!find_interleave(state, size, false) && !find_interleave(state, size, true)) {
        fw_schedule_remap(plan);
        return;
    }
    fw_order_axes(&state->remap);
    // Longer calls of the kernel matter more than keeping to the result's order.
    if (state->remap.rank > 1 && state->remap.axes[0].map.out <= FW_MAX_STRANDS)
        FW_SWAP(fw_mapped_axis, state->remap.axes[0], state->remap.axes[1]);
    plan->cost = plan->spans[1].count;
    plan->task_count = plan->cost / (state->interleave.strands * state->interleave.length);
}

void fw_run_shuffle(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace) {
    static const fw_interleave_kernel *const kernels[FW_TIER_COUNT] =
        FW_VARIANTS(fw_interleave_kernel, f32);
    const fw_shuffle *state = plan->state;
    if (!state->interleave.strands) {
        fw_run_remap(plan, data, tasks, workspace);
        return;
    }
    const fw_mapped_axis *axes = state->remap.axes;
    const int rank = state->remap.rank;
    int64_t sizes[FW_MAX_REMAP_RANK] = {0}, index[FW_MAX_REMAP_RANK] = {0};
    for (int axis = 0; axis < rank; axis++)
        sizes[axis] = axes[axis].map.out;
    while (fw_claim_tasks(tasks)) {
        fw_unravel(tasks->begin, sizes, rank, index);
        for (int64_t left = tasks->end - tasks->begin; left > 0; fw_advance(sizes, rank, index)) {
            const int64_t rows = fw_min(left, sizes[0] - index[0]);
            int64_t to = 0, from = 0;
            for (int axis = 0; axis < rank; axis++) {
                to += index[axis] * axes[axis].to_stride;
                from += index[axis] * axes[axis].from_stride;
            }
            (*kernels[plan->tier])(&state->interleave, data[1] + to, data[0] + from, axes, rows);
            left -= rows;
            index[0] += rows - 1;
        }
    }
}
