// Launching the fused Adam and AdamW.
#include "base/overlap.h"
#include "runtime.h"

static fw_failure check_item(const fw_device_node *node) {
    const fw_update_node *item = &node->as.update;
    if (!item->arrays[FW_PARAMETER].dense)
        return "a parameter is not dense";
    if (item->step.tensor->dtype != FW_FLOAT32)
        return "a count of steps is not float32";
    fw_failure reason = fw_check_operand(&item->step);
    for (int i = 0; i < item->settings->arrays && !reason; i++)
        reason = fw_same_strides(item->arrays[FW_PARAMETER].tensor, item->arrays[i].tensor)
                     ? fw_check_operand(&item->arrays[i])
                     : "a parameter and its state do not lie alike";
    const fw_device_operand *numbers[] = {&item->lr, &item->grad_scale, &item->found_inf};
    for (size_t i = 0; i < FW_COUNT(numbers) && !reason; i++)
        if (numbers[i]->tensor && !numbers[i]->on_host)
            reason = FW_FLOATS >> numbers[i]->tensor->dtype & 1 ? fw_check_operand(numbers[i])
                                                                : "a number is not a float";
    return reason;
}

fw_failure fw_prepare_adam(fw_launch *launch) { return fw_check_nodes(launch, check_item); }

static fw_cuda_number number_in(const fw_device_operand *operand, double absent) {
    if (!operand->tensor)
        return (fw_cuda_number){.value = absent};
    const fw_dtype dtype = operand->tensor->dtype;
    return operand->on_host
               ? (fw_cuda_number){.value = fw_real_part(fw_load_scalar(dtype, operand->data))}
               : (fw_cuda_number){operand->data, dtype, 0};
}

static fw_dtype storage_of(const fw_device_node *node) {
    return node->as.update.arrays[FW_PARAMETER].tensor->dtype;
}

fw_failure fw_enqueue_adam(const fw_launch *launch, void *workspace, void *stream) {
    (void)workspace;
    const fw_device_node *node = launch->nodes, *end = node + launch->node_count;
    const fw_update_node *first = &node->as.update;
    fw_cuda_adam p = {*first->settings, number_in(&first->lr, first->fixed_lr),
                      number_in(&first->grad_scale, 1), number_in(&first->found_inf, 0),
                      .count = 0};
    fw_failure failure = NULL;
    while (node < end && !failure) {
        p.storage = storage_of(node);
        int64_t blocks = 0;
        for (p.count = 0; node < end && p.count < FW_ADAM_ITEMS && storage_of(node) == p.storage;
             node++) {
            const fw_update_node *own = &node->as.update;
            const int item = p.count++;
            for (int i = 0; i < p.settings.arrays; i++)
                p.items[item].arrays[i] = own->arrays[i].data;
            p.items[item].length = own->arrays[FW_PARAMETER].count;
            p.items[item].step = (const float *)own->step.data;
            blocks += fw_ceil_div(p.items[item].length,
                                  fw_piece_width(p.storage) * FW_THREADS * FW_ADAM_PIECES);
            p.ends[item] = (uint32_t)blocks;
        }
        failure = fw_cuda_launch(launch, stream, fw_kernels_for(p.storage)->adam, blocks, &p);
    }
    return failure;
}
