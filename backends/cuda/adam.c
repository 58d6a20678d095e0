// Launching the fused Adam and AdamW.
#include "base/overlap.h"
#include "engines/map/updates.h"
#include "plans.h"

static fw_failure check_item(const fw_launch *launch, const fw_plan *item) {
    const fw_update_state *state = item->state;
    const fw_tensor *parameter = &item->tensors[0];
    const fw_span *span = &item->spans[0];
    if (span->begin != 0 || span->end != span->count * fw_size_of(parameter->dtype))
        return "a parameter is not dense";
    if (item->tensors[state->step_tensor].dtype != FW_FLOAT32)
        return "a count of steps is not float32";
    for (int i = 0; i < item->input_count; i++) {
        const bool is_array = i < state->settings.update.arrays,
                   may_be_on_host = !is_array && i != state->step_tensor;
        if (!fw_is_given(item, i) || (may_be_on_host && fw_is_on_host(item, i)))
            continue;
        const fw_failure reason =
            !(FW_FLOATS >> item->tensors[i].dtype & 1) ? "a number is not a float"
            : is_array && !fw_same_strides(parameter, &item->tensors[i])
                ? "a parameter and its state do not lie alike"
                : fw_check_placement(&item->tensors[i], fw_data_of(launch, item, i));
        if (reason)
            return reason;
    }
    return NULL;
}

fw_failure fw_prepare_adam(fw_launch *launch) { return fw_check_items(launch, check_item); }

static fw_cuda_number number_in(const fw_launch *launch, const fw_plan *item, int tensor,
                                double absent) {
    if (tensor < 0)
        return (fw_cuda_number){.value = absent};
    const fw_cuda_number number = {fw_data_of(launch, item, tensor), item->tensors[tensor].dtype,
                                   0};
    return fw_is_on_host(item, tensor)
               ? (fw_cuda_number){.value = fw_real_part(fw_load_scalar(number.dtype, number.data))}
               : number;
}

fw_failure fw_enqueue_adam(const fw_launch *launch, void *workspace, void *stream) {
    (void)workspace;
    const fw_plan_step *step = launch->plan->whole->steps;
    const fw_update_state *state = step->plan->state;
    fw_cuda_adam p = {state->settings, number_in(launch, step->plan, state->lr_tensor, state->lr),
                      number_in(launch, step->plan, state->scale_tensor, 1),
                      number_in(launch, step->plan, state->found_inf_tensor, 0), .count = 0};
    fw_failure failure = NULL;
    while (step && !failure) {
        p.storage = step->plan->tensors[0].dtype;
        int64_t blocks = 0;
        for (p.count = 0;
             step && p.count < FW_ADAM_ITEMS && step->plan->tensors[0].dtype == p.storage;
             step = step->next) {
            const int item = p.count++;
            for (int i = 0; i < state->settings.update.arrays; i++)
                p.items[item].arrays[i] = fw_data_of(launch, step->plan, i);
            p.items[item].length = step->plan->spans[0].count;
            p.items[item].step = (const float *)fw_data_of(launch, step->plan, state->step_tensor);
            blocks += fw_ceil_div(p.items[item].length,
                                  fw_piece_width(p.storage) * FW_THREADS * FW_ADAM_PIECES);
            p.ends[item] = (uint32_t)blocks;
        }
        failure = fw_cuda_launch(launch, stream, fw_kernels_for(p.storage)->adam, blocks, &p);
    }
    return failure;
}
