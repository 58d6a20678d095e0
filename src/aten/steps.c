#include "aten/steps.h"

#include "aten/arguments.h"
#include "aten/operands.h"
#include "base/layout.h"
#include "base/overlap.h"

void fw_take_view(fw_view *view, const fw_plan *plan, int tensor) {
    fw_copy_descriptor(&view->tensor, &plan->tensors[tensor]);
    view->tensor.flags &= FW_TENSOR_NUMBER | FW_TENSOR_ABSENT | FW_TENSOR_ON_HOST;
    view->origin = plan->origins[tensor];
}

void fw_narrow(fw_view *view, int axis, int64_t start, int64_t length) {
    view->origin.offset += start * view->tensor.strides[axis] * fw_size_of(view->tensor.dtype);
    view->tensor.sizes[axis] = length;
}

void fw_reshape(fw_view *view, int rank, const int64_t *sizes) {
    view->tensor.rank = rank;
    for (int axis = 0; axis < rank; axis++)
        view->tensor.sizes[axis] = sizes[axis];
    fw_set_contiguous_strides(&view->tensor);
}

void fw_expand(fw_view *view, const fw_tensor *shape) {
    fw_tensor own;
    fw_copy_descriptor(&own, &view->tensor);
    view->tensor.rank = shape->rank;
    for (int axis = 0; axis < shape->rank; axis++) {
        view->tensor.strides[axis] = fw_broadcast_stride(&own, shape, axis);
        view->tensor.sizes[axis] = shape->sizes[axis];
    }
}

fw_status fw_make_constant(fw_plan *plan, fw_dtype dtype, fw_scalar value, fw_view *view) {
    void *element = NULL;
    FW_TRY(fw_plan_allocate(plan, fw_size_of(dtype), &element));
    fw_store_scalar(dtype, element, value);
    view->tensor.dtype = dtype;
    view->tensor.rank = 0;
    view->tensor.flags = 0;
    view->origin = (fw_origin){FW_IN_PLAN, FW_NO_ITEM, .fixed = element};
    return FW_OK;
}

int64_t fw_reserve_shared(fw_plan *plan, int64_t bytes) {
    // No such workspace can be had, and capping it keeps the sum from overflowing.
    plan->whole->shared_size = fw_min(plan->whole->shared_size, FW_MAX_BYTES);
    return fw_reserve(&plan->whole->shared_size, bytes);
}

fw_status fw_place_temporary(fw_plan *plan, fw_view *view) {
    fw_span span;
    const char *problem = NULL;
    view->tensor.flags = 0;
    if (fw_measure(&view->tensor, &span, &problem) != FW_OK)
        return FW_REFUSE(plan, FW_ERROR_VALUE, "a temporary tensor %s", problem);
    view->origin =
        (fw_origin){FW_IN_SHARED, FW_NO_ITEM, .offset = fw_reserve_shared(plan, span.end)};
    return FW_OK;
}

fw_status fw_make_temporary(fw_plan *plan, fw_dtype dtype, int rank, const int64_t *sizes,
                            fw_view *view) {
    view->tensor.dtype = dtype;
    fw_reshape(view, rank, sizes);
    return fw_place_temporary(plan, view);
}

static fw_status add_step(fw_plan *plan, fw_plan_step step) {
    fw_whole *whole = plan->whole;
    void *memory = NULL;
    FW_TRY(fw_plan_allocate(plan, sizeof step, &memory));
    fw_plan_step *added = *whole->last_step = memory;
    *added = step;
    whole->last_step = &added->next;
    return FW_OK;
}

fw_status fw_add_kernel(fw_plan *plan, fw_plan_kernel *kernel, int64_t task_count, int64_t cost) {
    fw_whole *whole = plan->whole;
    if (task_count == 0)
        return FW_OK;
    whole->task_count = fw_min(whole->task_count + task_count, FW_MAX_BYTES);
    whole->cost = fw_min(whole->cost + cost, FW_MAX_BYTES);
    whole->stage_count = (int)fw_max(whole->stage_count, whole->stage + 1);
    return add_step(plan, (fw_plan_step){NULL, plan, kernel, task_count, cost, plan->least_claim,
                                         whole->stage++, NULL, NULL});
}

static fw_status schedule_node(fw_plan *plan, fw_node *node, fw_scheduler *engine,
                               const fw_job **job) {
    fw_whole *whole = plan->whole;
    node->job.planner = &whole->planner;
    node->job.tier = plan->tier;
    FW_TRY(engine(&node->job));
    plan->tier = node->job.tier;
    whole->workspace_size = fw_max(whole->workspace_size, node->job.workspace_size);
    node->shared_offset = fw_reserve_shared(plan, node->job.shared_size);
    for (const fw_pass *pass = node->job.passes; pass; pass = pass->next) {
        whole->inspects |= pass->inspects != 0;
        if (!pass->inspects) {
            whole->task_count = fw_min(whole->task_count + pass->task_count, FW_MAX_BYTES);
            whole->cost = fw_min(whole->cost + pass->cost, FW_MAX_BYTES);
            whole->stage_count = (int)fw_max(whole->stage_count, whole->stage + 1);
        }
        FW_TRY(add_step(plan, (fw_plan_step){NULL, plan, NULL, pass->task_count, pass->cost,
                                             pass->least_claim,
                                             pass->inspects ? FW_INSPECTION : whole->stage++, node,
                                             pass->kernel}));
    }
    if (job)
        *job = &node->job;
    return FW_OK;
}

fw_status fw_add_node_on(fw_plan *plan, const fw_node_request *request, const fw_job **job) {
    enum { EACH = sizeof(fw_tensor) + sizeof(fw_span) + sizeof(fw_origin) + sizeof(char *) };
    const int count = request->input_count + request->output_count;
    void *memory = NULL;
    FW_TRY(fw_plan_allocate(plan, (int64_t)sizeof(fw_node) + (int64_t)count * EACH, &memory));
    fw_node *node = memory;
    fw_span *spans = (fw_span *)(node + 1);
    node->origins = (fw_origin *)(spans + count);
    const char **names = (const char **)(node->origins + count);
    fw_tensor *tensors = (fw_tensor *)(names + count);
    for (int i = 0; i < count; i++) {
        const char *problem = NULL;
        fw_copy_descriptor(&tensors[i], &request->views[i].tensor);
        node->origins[i] = request->views[i].origin;
        names[i] = request->names ? request->names[i] : "tensor";
        spans[i] = (fw_span){0};
        if (!(tensors[i].flags & FW_TENSOR_ABSENT))
            fw_measure(&tensors[i], &spans[i], &problem);
    }
    node->job = (fw_job){request->state, request->input_count, count, tensors,
                         spans,          .tensor_names = names};
    return schedule_node(plan, node, request->engine, job);
}

fw_status fw_add_node(fw_plan *plan, fw_scheduler *engine, void *state, const fw_job **job) {
    if (plan->stand_ins) {
        fw_view views[FW_MAX_TENSORS];
        for (int i = 0; i < plan->tensor_count; i++)
            fw_take_view(&views[i], plan, i);
        for (const fw_substitute *each = plan->stand_ins; each; each = each->next)
            views[each->tensor] = each->view;
        return fw_add_node_on(plan,
                              &(fw_node_request){engine, state, views, plan->tensor_names,
                                                 plan->input_count,
                                                 plan->tensor_count - plan->input_count},
                              job);
    }
    void *memory = NULL;
    FW_TRY(fw_plan_allocate(plan, sizeof(fw_node), &memory));
    fw_node *node = memory;
    node->origins = plan->origins;
    node->job = (fw_job){state,         plan->input_count, plan->tensor_count,
                         plan->tensors, plan->spans,       .tensor_names = plan->tensor_names};
    return schedule_node(plan, node, engine, job);
}

fw_status fw_begin_plan(fw_plan *plan, const fw_arg *args, size_t arg_count) {
    const fw_driver *driver = plan->overload->op->driver;
    plan->task_count = plan->workspace_size = plan->cost = plan->least_claim = 0;
    plan->casts_outputs = plan->recasts_output = plan->prefers_torch = plan->torch_warns = false;
    plan->inspects = driver->inspect != NULL;
    plan->raises = FW_EXCEPTION_NONE;
    plan->stand_ins = NULL;
    const bool copied =
        plan->overload->form == FW_OUT && plan->overload->op->resizing == FW_COPIES_RESULT;
    plan->overlap = copied ? FW_READS_COPIES : driver->overlap;
    FW_TRY(fw_take_inputs(plan, args, arg_count));
    const fw_status status = driver->infer(plan, args);
    const bool final = plan->raises && (status == FW_ERROR_PARAMETER || status == FW_ERROR_VALUE);
    return final ? fw_raise(plan->raises, status) : status;
}

// NOLINTBEGIN(misc-no-recursion): a copy has no stand-ins, so it goes one level deep.

// A copy that the driver did not ask for has no say in who runs the call.
static fw_status add_hidden_copy(fw_plan *plan, const fw_view *to, const fw_view *from) {
    const bool prefers_torch = plan->prefers_torch;
    const fw_status status = fw_add_copy(plan, to, from);
    plan->prefers_torch = prefers_torch;
    return status;
}

static fw_status copy_back(fw_plan *plan) {
    if (plan->stand_ins)
        fw_rewind(plan, plan->whole->stage_count);
    for (const fw_substitute *each = plan->stand_ins; each; each = each->next) {
        const fw_view original = fw_view_of(plan, each->tensor);
        if (original.origin.written)
            FW_TRY(add_hidden_copy(plan, &original, &each->view));
    }
    return FW_OK;
}

fw_status fw_schedule_plan(fw_plan *plan) {
    const fw_driver *driver = plan->overload->op->driver;
    fw_whole *whole = plan->whole;
    bool writes = false;
    for (int i = plan->input_count; i < plan->tensor_count && !writes; i++)
        writes = plan->spans[i].count > 0;
    // A list's driver only gives its items their outputs, which a back end needs too.
    if (!writes || (whole->launch_only && !driver->per_item))
        return FW_OK;
    FW_TRY(driver->lower ? driver->lower(plan) : driver->schedule(plan));
    if (plan->inspects && plan->task_count > 0) {
        whole->inspects = true;
        FW_TRY(add_step(plan, (fw_plan_step){NULL, plan, NULL, plan->task_count, plan->cost, 0,
                                             FW_INSPECTION, NULL, NULL}));
    }
    if (driver->run)
        FW_TRY(fw_add_kernel(plan, driver->run, plan->task_count, plan->cost));
    whole->workspace_size = fw_max(whole->workspace_size, plan->workspace_size);
    return copy_back(plan);
}

fw_status fw_begin_inner(fw_plan *plan, const char *name, const fw_arg *args, size_t arg_count,
                         fw_plan **inner) {
    const fw_overload *overload = fw_find_overload(name);
    void *memory = NULL;
    FW_TRY(fw_plan_allocate(plan, (int64_t)(sizeof *plan + overload->op->driver->state_size),
                            &memory));
    fw_plan *made = *inner = memory;
    made->overload = overload;
    made->whole = plan->whole;
    made->outer = plan;
    made->tier = plan->tier;
    made->state = made + 1;
    return fw_begin_plan(made, args, arg_count);
}

fw_status fw_finish_inner(fw_plan *inner, const fw_view *outputs) {
    FW_TRY(fw_adopt_views(inner, outputs));
    FW_TRY(fw_schedule_plan(inner));
    fw_plan *outer = inner->outer;
    outer->prefers_torch |= inner->prefers_torch;
    outer->torch_warns |= inner->torch_warns;
    outer->tier = inner->tier < outer->tier ? inner->tier : outer->tier;
    return FW_OK;
}

fw_status fw_add_inner(fw_plan *plan, const char *name, const fw_arg *args, size_t arg_count,
                       const fw_view *outputs) {
    fw_plan *inner = NULL;
    FW_TRY(fw_begin_inner(plan, name, args, arg_count, &inner));
    return fw_finish_inner(inner, outputs);
}

fw_status fw_add_copy(fw_plan *plan, const fw_view *to, const fw_view *from) {
    return fw_add_inner(plan, FW_INTERNAL "copy",
                        FW_ARGS(fw_arg_view(to), fw_arg_view(from), fw_arg_scalar(fw_bool(false))),
                        to);
}

// NOLINTEND(misc-no-recursion)

fw_status fw_add_fill(fw_plan *plan, const fw_view *to, fw_scalar value) {
    return fw_add_inner(plan, "fill.Scalar", FW_ARGS(fw_arg_view(to), fw_arg_scalar(value)), to);
}

fw_status fw_require_layout(fw_plan *plan, int tensor, const fw_tensor *wanted, fw_view *view) {
    const fw_tensor *given = &plan->tensors[tensor];
    if (given == wanted || plan->spans[tensor].count == 0 || fw_same_strides(given, wanted)) {
        if (view)
            fw_take_view(view, plan, tensor);
        return FW_OK;
    }
    void *memory = NULL;
    FW_TRY(fw_plan_allocate(plan, sizeof(fw_substitute), &memory));
    fw_substitute *stand_in = memory;
    stand_in->next = plan->stand_ins;
    stand_in->tensor = tensor;
    plan->stand_ins = stand_in;
    fw_copy_descriptor(&stand_in->view.tensor, wanted);
    FW_TRY(fw_place_temporary(plan, &stand_in->view));
    if (view)
        *view = stand_in->view;
    const fw_view original = fw_view_of(plan, tensor);
    return tensor < plan->input_count ? add_hidden_copy(plan, &stand_in->view, &original) : FW_OK;
}

fw_status fw_require_contiguous(fw_plan *plan, int tensor, fw_view *view) {
    const fw_tensor *given = &plan->tensors[tensor];
    if (fw_is_contiguous(given))
        return fw_require_layout(plan, tensor, given, view);
    fw_tensor wanted;
    fw_copy_descriptor(&wanted, given);
    fw_set_contiguous_strides(&wanted);
    return fw_require_layout(plan, tensor, &wanted, view);
}
