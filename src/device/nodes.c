// A call as nodes, for a back end that reads them.
#include <stdlib.h>

#include "aten/hazards.h"
#include "aten/lists/lists.h"
#include "base/dtype.h"
#include "device/accelerator.h"
#include "fatwood/nodes.h"

// Without `data`, only the numbers that the plan holds have theirs.
static fw_failure describe(const fw_plan *plan, void *const *data, fw_device_node *node) {
    enum { MOST_TENSORS = 12 }; // Adam has the most, with 10.
    fw_device_operand tensors[MOST_TENSORS];
    if (!plan->overload->op->driver->describe || plan->tensor_count > MOST_TENSORS)
        return "it cannot be described as a node";
    for (int i = 0; i < plan->tensor_count; i++) {
        const fw_tensor *tensor = &plan->tensors[i];
        const fw_span *span = &plan->spans[i];
        tensors[i] = (fw_device_operand){0};
        if (!fw_is_given(plan, i))
            continue;
        const bool held = plan->origins[i].source == FW_CONSTANT;
        tensors[i] = (fw_device_operand){
            tensor,
            data || held ? fw_resolve(&(fw_memory){data, NULL}, &plan->origins[i]) : NULL,
            span->count,
            span->end - span->begin,
            span->begin == 0 && span->end == span->count * fw_size_of(tensor->dtype),
            held || tensor->flags & FW_TENSOR_ON_HOST};
    }
    node->name = plan->overload->name;
    return plan->overload->op->driver->describe(plan, tensors, node);
}

bool fw_plan_node(const fw_plan *plan, fw_device_node *node) {
    return plan && node && !describe(plan, NULL, node);
}

fw_status fw_make_nodes(const fw_plan *plan, void *const *data, fw_device_node **nodes,
                        size_t *count) {
    const bool listed = plan->overload->op->driver->per_item;
    const int items = listed ? plan->tensor_count - plan->input_count : 1;
    if (!listed && !plan->overload->op->driver->describe)
        return FW_OK;
    *nodes = malloc((size_t)items * sizeof **nodes);
    if (!*nodes)
        return FW_REFUSE(plan, FW_ERROR_MEMORY, "no memory to describe %d items", items);
    for (int item = 0; item < items; item++) {
        if (plan->spans[plan->input_count + item].count == 0)
            continue;
        const fw_failure reason =
            describe(listed ? plan->items[item] : plan, data, &(*nodes)[(*count)++]);
        if (reason)
            return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "no back end can take it: %s", reason);
    }
    return FW_OK;
}
