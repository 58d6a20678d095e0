// Handing a planned call to a back end's kernel, with its tensors as the kernel wants them.
#include <stdlib.h>

#include "aten/hazards.h"
#include "base/layout.h"
#include "base/util.h"
#include "device/accelerator.h"

// What stands in for a tensor that the kernel cannot take as it is.
typedef struct {
    fw_tensor tensor;
    size_t bytes; // 0 if there is none.
} stand_in;

typedef struct {
    const fw_plan *plan;
    fw_memory memory;
    fw_stream *stream;
    fw_launch launch;
    fw_tensor *seen; // By the kernel.
    stand_in *stand_ins;
} job;

static fw_tensor given_tensor(const job *work, int index) {
    fw_tensor given;
    fw_copy_descriptor(&given, &work->plan->tensors[index]);
    given.data = fw_resolve(&work->memory, &work->plan->origins[index]);
    given.flags &= FW_TENSOR_ON_HOST | FW_TENSOR_ABSENT;
    return given;
}

static void expand(fw_tensor *seen, const fw_tensor *source) {
    seen->data = source->data;
    for (int axis = 0; axis < seen->rank; axis++)
        seen->strides[axis] = fw_broadcast_stride(source, seen, axis);
}

static fw_status present(job *work, int index) {
    const fw_plan *plan = work->plan;
    const fw_tensor given = given_tensor(work, index);
    fw_tensor *seen = &work->seen[index];
    *seen = given;
    if (work->launch.kernel->flags & FW_KERNEL_AS_GIVEN)
        return FW_OK;
    seen->flags &= FW_TENSOR_ABSENT;
    if (plan->origins[index].source == FW_CONSTANT || seen->flags)
        return FW_OK;
    if (plan->overload->op->driver->conform)
        plan->overload->op->driver->conform(plan, index, seen);
    expand(seen, &given);
    const bool contiguous = work->launch.kernel->flags & FW_KERNEL_CONTIGUOUS,
               suits = seen->dtype == given.dtype && !(given.flags & FW_TENSOR_ON_HOST) &&
                       (!contiguous || fw_is_contiguous(seen));
    if (contiguous)
        fw_set_contiguous_strides(seen);
    if (suits)
        return FW_OK;
    seen->data = NULL;
    if (plan->spans[index].count == 0)
        return FW_OK;
    stand_in *copy = &work->stand_ins[index];
    fw_copy_descriptor(&copy->tensor, contiguous ? seen : &given);
    copy->tensor.dtype = seen->dtype;
    copy->tensor.flags = 0;
    if (!contiguous)
        fw_set_preserved_strides(&copy->tensor, &given);
    copy->bytes = (size_t)fw_element_count(&copy->tensor) * fw_dtype_size(seen->dtype);
    FW_TRY(fw_device_alloc(work->stream, copy->bytes, &copy->tensor.data));
    if (contiguous)
        seen->data = copy->tensor.data;
    else
        expand(seen, &copy->tensor);
    return FW_OK;
}

static void point_to_seen(const job *work, const fw_arg *args, fw_arg *own) {
    const fw_parameter *parameters = work->plan->overload->op->parameters;
    const fw_tensor *next = work->seen;
    for (size_t i = 0; i < work->launch.arg_count; i++) {
        own[i] = (int)i < work->plan->given_count ? args[i] : *parameters[i].default_value;
        const bool list = own[i].kind == FW_ARG_TENSORS;
        if (list)
            own[i].as.tensors.items = next;
        else if (own[i].kind == FW_ARG_TENSOR)
            own[i].as.tensor = next;
        next += list ? own[i].as.tensors.count
                     : parameters[i].kind == FW_ARG_TENSOR || parameters[i].operand;
    }
}

static fw_status copy_stand_ins(const job *work, bool back) {
    const fw_plan *plan = work->plan;
    for (int i = 0; i < (back ? plan->tensor_count : plan->input_count); i++) {
        if (!work->stand_ins[i].bytes || (back && !plan->origins[i].written))
            continue;
        const fw_tensor given = given_tensor(work, i), *copy = &work->stand_ins[i].tensor;
        FW_TRY(fw_device_copy(back ? &given : copy, back ? copy : &given, work->stream, NULL));
    }
    return FW_OK;
}

static fw_status copy_in(void *work) { return copy_stand_ins(work, false); }

static fw_status run(job *work, const fw_allocator *allocator) {
    for (int i = 0; i < work->plan->tensor_count; i++)
        FW_TRY(present(work, i));
    FW_TRY(fw_run_kernel(fw_program_of(work->plan)->planner.name, &work->launch, work->stream,
                         allocator, copy_in, work));
    return copy_stand_ins(work, true);
}

fw_status fw_check_addresses(const fw_plan *plan, void *const *data, size_t data_count,
                             bool *independent) {
    const bool listed = plan->overload->op->driver->per_item;
    fw_memory memory = {data, NULL};
    FW_TRY(fw_check_pointers(plan, &memory, data_count));
    memory.workspace = listed ? malloc((size_t)fw_extents_size(plan)) : NULL;
    if (listed && !memory.workspace)
        return FW_REFUSE(plan, FW_ERROR_MEMORY, "no memory to check %s", "the lists");
    const fw_status status = fw_check_overlap(plan, &memory);
    *independent = !listed || !fw_items_interfere(plan, &memory);
    free(memory.workspace);
    return status;
}

// Why no kernel can be given this call, or NULL.
static const char *obstacle(const fw_plan *plan, bool independent) {
    if (!independent)
        return "the items of its lists share memory";
    for (int i = 0; i < plan->input_count; i++)
        if (plan->origins[i].repeats)
            return "it was planned without `for_device`";
    if (plan->recasts_output && !plan->overload->op->driver->conform)
        return "the output's dtype is not the result's";
    return fw_is_own_name(plan->overload->name) ? NULL : fw_torch_warning(plan->context->verdict);
}

static bool has_results(const fw_plan *plan) {
    for (int i = plan->input_count; i < plan->tensor_count; i++)
        if (plan->spans[i].count > 0)
            return true;
    return false;
}

fw_status fw_plan_launch(const fw_plan *plan, const fw_arg *args, void *const *data,
                         size_t data_count, fw_stream *stream, const fw_allocator *allocator) {
    if (!plan || !args)
        return fw_set_error(FW_ERROR_POINTER, "fw_plan_launch: `%s` is null",
                            plan ? "args" : "plan");
    FW_TRY(fw_check_stream(stream));
    const fw_backend_kernel *kernel = stream->device->accelerator->kernels[plan->overload->index];
    bool independent = true;
    FW_TRY(fw_check_addresses(plan, data, data_count, &independent));
    const char *reason = kernel ? obstacle(plan, independent) : "it has no such kernel";
    if (reason)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "the back end \"%s\" cannot take it: %s",
                         stream->backend->name, reason);
    if (!has_results(plan))
        return FW_OK;
    const size_t count = (size_t)plan->tensor_count;
    fw_tensor *seen = calloc(count, sizeof(fw_tensor) + sizeof(stand_in));
    if (!seen)
        return FW_REFUSE(plan, FW_ERROR_MEMORY, "no memory to describe %zu tensors", count);
    fw_arg own[FW_MAX_PARAMETERS];
    job work = {plan,
                {data, NULL},
                stream,
                {kernel, .args = own, (size_t)plan->overload->parameter_count,
                 seen + plan->input_count, count - (size_t)plan->input_count},
                seen,
                (stand_in *)(seen + count)};
    point_to_seen(&work, args, own);
    fw_device_node *nodes = NULL;
    fw_status status = stream->backend->reads_nodes_of
                           ? fw_make_nodes(plan, data, &nodes, &work.launch.node_count)
                           : FW_OK;
    work.launch.nodes = nodes;
    if (status == FW_OK)
        status = run(&work, allocator);
    free(nodes);
    for (size_t i = 0; i < count; i++)
        fw_device_free(stream, work.stand_ins[i].tensor.data, work.stand_ins[i].bytes);
    free(seen);
    return status;
}
