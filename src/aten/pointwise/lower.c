// A pointwise call as a node, and the calls that PyTorch runs faster.
#include "aten/pointwise/rules.h"
#include "aten/steps.h"
#include "base/layout.h"

// The time to stage an element of this operand, in quarters of a scalar copy.
static int64_t staging_cost(const fw_job *job, const fw_pointwise_state *state, int operand) {
    const int64_t size = fw_size_of(fw_operand_tensor(job, operand)->dtype);
    const int64_t across = fw_abs(state->iterator.axes[0].strides[operand]);
    if (state->operands[operand].access == FW_ACCESS_GATHERED)
        return fw_min(fw_max(size, across) / 2, size == 8 ? 8 : 4);
    const bool transposes = state->iterator.axes[1].strides[operand] == size;
    return across > size && !transposes ? 4 : 0;
}

// On strided data PyTorch runs one scalar loop. Where the arithmetic is a few instructions, that
// beats staging which moves little at a time. On short rows of floats it has less overhead too.
static bool tiles_lose(const fw_job *job, const fw_pointwise_state *state) {
    if (state->traits & COSTLY || state->copies_directly || fw_is_half(state->dtype))
        return false;
    int64_t cost = 0;
    for (int i = 0; i <= state->streams; i++)
        cost += staging_cost(job, state, i);
    const bool short_float_rows = !(state->traits & (ON_BITS | GIVES_BOOL)) && !state->stages &&
                                  fw_kind_of(state->dtype) == FW_SCALAR_FLOAT &&
                                  state->tile_rows > 1 &&
                                  state->tile_columns * fw_size_of(state->dtype) < 1024;
    return cost >= 8 || state->tile_rows * state->tile_columns < 32 || short_float_rows;
}

// oneDNN's GELU reads its polynomial from a table, which AVX-512 holds in registers. That takes
// fewer steps than ours, which keeps its precision in the negative tail.
static bool loses_to_table(const fw_job *job, const fw_pointwise_state *state) {
    enum { REPAYS_ONEDNN = 65536 };
    return state->formula == FW_FORMULA(gelu, 1, 0) && state->dtype == FW_FLOAT32 &&
           job->tier == FW_TIER_AVX512 && state->count > REPAYS_ONEDNN &&
           fw_is_contiguous(&job->tensors[0]);
}

// PyTorch's vector loop for this rounds otherwise than its tail, so its bits vary with the number
// of threads.
static bool varies_in_torch(const fw_pointwise_state *state) {
    return state->formula == FW_FORMULA(lerp, 3, 0) && state->dtype == FW_COMPLEX64;
}

static bool prefers_torch(const fw_job *job) {
    // Below this a call is mostly overhead, of which PyTorch has more.
    enum { TINY = 256, TINY_FOR_LIBM = 32 };
    const fw_pointwise_state *state = job->state;
    if (state->traits & LIBM_IN_DOUBLE && state->dtype == FW_FLOAT64)
        return state->count > TINY_FOR_LIBM;
    return state->count > TINY && !varies_in_torch(state) &&
           (job->tier == FW_TIER_PORTABLE || loses_to_table(job, state) ||
            (!state->dense && tiles_lose(job, state)));
}

fw_status fw_pointwise_lower(fw_plan *plan) {
    const fw_job *job = NULL;
    FW_TRY(fw_add_node(plan, fw_schedule_map, plan->state, &job));
    plan->prefers_torch = prefers_torch(job);
    return FW_OK;
}
