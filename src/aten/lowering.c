#include "aten/lowering.h"

#include "aten/arguments.h"
#include "aten/operands.h"
#include "base/layout.h"
#include "base/overlap.h"
#include "base/views.h"

void fw_take_view(fw_view *view, const fw_plan *plan, int tensor) {
    fw_copy_descriptor(&view->tensor, &plan->tensors[tensor]);
    view->tensor.flags &= FW_TENSOR_NUMBER | FW_TENSOR_ABSENT | FW_TENSOR_ON_HOST;
    view->origin = plan->origins[tensor];
}

fw_status fw_make_temporary(fw_plan *plan, fw_dtype dtype, int rank, const int64_t *sizes,
                            fw_view *view) {
    view->tensor.dtype = dtype;
    fw_reshape(view, rank, sizes);
    return fw_new_temporary(fw_program_of(plan), view);
}

static fw_status append(fw_plan *plan, fw_node *node, fw_scheduler *engine, void *state) {
    node->job.state = state;
    node->job.tier = plan->tier;
    node->raises = plan->raises;
    FW_TRY(fw_append_node(fw_program_of(plan), node, engine));
    plan->tier = node->job.tier;
    fw_judge_node(
        &plan->context->verdict,
        &(fw_judged_node){engine, state, &node->job, plan->overload->name, plan->tensors[0].dtype});
    return FW_OK;
}

fw_status fw_add_node_on(fw_plan *plan, const fw_node_request *request) {
    fw_node *node = NULL;
    FW_TRY(fw_new_node(fw_program_of(plan), request->views, request->names, request->input_count,
                       request->output_count, &node));
    return append(plan, node, request->engine, request->state);
}

// A temporary that stands in for one of the call's tensors.
typedef struct fw_substitute {
    struct fw_substitute *next;
    int tensor;
    fw_view view;
} substitute;

static fw_status add_node_on_substitutes(fw_plan *plan, fw_scheduler *engine, void *state) {
    void *memory = NULL;
    FW_TRY(fw_plan_allocate(plan, plan->tensor_count * (int64_t)sizeof(fw_view), &memory));
    fw_view *views = memory;
    for (int i = 0; i < plan->tensor_count; i++)
        fw_take_view(&views[i], plan, i);
    for (const substitute *each = plan->substitutes; each; each = each->next)
        views[each->tensor] = each->view;
    const fw_node_request request = {engine,
                                     state,
                                     views,
                                     plan->tensor_names,
                                     plan->input_count,
                                     plan->tensor_count - plan->input_count};
    return fw_add_node_on(plan, &request);
}

fw_status fw_add_node(fw_plan *plan, fw_scheduler *engine, void *state) {
    if (plan->substitutes)
        return add_node_on_substitutes(plan, engine, state);
    void *memory = NULL;
    FW_TRY(fw_plan_allocate(plan, sizeof(fw_node), &memory));
    fw_node *node = memory;
    *node = (fw_node){{NULL, plan->input_count, plan->tensor_count, plan->tensors, plan->spans,
                       .tensor_names = plan->tensor_names},
                      .origins = plan->origins};
    return append(plan, node, engine, state);
}

fw_status fw_begin_plan(fw_plan *plan, const fw_arg *args) {
    const fw_driver *driver = plan->overload->op->driver;
    plan->casts_outputs = plan->recasts_output = false;
    plan->raises = FW_EXCEPTION_NONE;
    plan->substitutes = NULL;
    plan->items = NULL;
    plan->fusion = NULL;
    const bool copied =
        plan->overload->form == FW_OUT && plan->overload->op->resizing == FW_COPIES_RESULT;
    plan->overlap = copied ? FW_READS_COPIES : driver->overlap;
    FW_TRY(fw_take_inputs(plan, args));
    const fw_status status = driver->infer(plan, args);
    const bool final = plan->raises && (status == FW_ERROR_PARAMETER || status == FW_ERROR_VALUE);
    return final ? fw_raise(plan->raises, status) : status;
}

// NOLINTBEGIN(misc-no-recursion): a copy has no substitutes, so it goes one level deep.

static fw_status copy_back(fw_plan *plan) {
    for (const substitute *each = plan->substitutes; each; each = each->next) {
        const fw_view original = fw_view_of(plan, each->tensor);
        if (original.origin.written)
            FW_TRY(fw_add_copy(plan, &original, &each->view));
    }
    return FW_OK;
}

fw_status fw_lower_plan(fw_plan *plan) {
    const fw_driver *driver = plan->overload->op->driver;
    bool writes = false;
    for (int i = plan->overload->output_count ? plan->input_count : 0;
         i < plan->tensor_count && !writes; i++)
        writes = plan->spans[i].count > 0 && plan->origins[i].written;
    // A list's driver only gives its items their outputs, which a back end needs too.
    if (!writes || (plan->context->launch_only && !driver->per_item))
        return FW_OK;
    FW_TRY(driver->lower(plan));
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
    made->context = plan->context;
    made->outer = plan;
    made->tier = plan->tier;
    made->state = made + 1;
    FW_TRY(fw_complete_arguments(made, &args, arg_count));
    return fw_begin_plan(made, args);
}

fw_status fw_finish_inner(fw_plan *inner, const fw_view *outputs) {
    FW_TRY(fw_adopt_views(inner, outputs));
    FW_TRY(fw_lower_plan(inner));
    fw_plan *outer = inner->outer;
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

fw_status fw_begin_delegate(fw_plan *plan, const char *name, const fw_arg *args, size_t arg_count) {
    fw_plan **inner = (fw_plan **)plan->state;
    FW_TRY(fw_begin_inner(plan, name, args, arg_count, inner));
    for (int i = 0; i < plan->overload->output_count; i++)
        fw_copy_descriptor(&plan->tensors[plan->input_count + i], fw_result_of(*inner) + i);
    return FW_OK;
}

// The inner plan's further results are dropped.
fw_status fw_lower_delegate(fw_plan *plan) {
    fw_plan *inner = *(fw_plan **)plan->state;
    fw_view outputs[FW_MAX_OUTPUTS];
    for (int i = 0; i < inner->overload->output_count; i++) {
        if (i < plan->overload->output_count) {
            fw_take_view(&outputs[i], plan, plan->input_count + i);
        } else {
            fw_copy_descriptor(&outputs[i].tensor, fw_result_of(inner) + i);
            FW_TRY(fw_new_temporary(fw_program_of(plan), &outputs[i]));
        }
    }
    return fw_finish_inner(inner, outputs);
}

fw_status fw_add_fill(fw_plan *plan, const fw_view *to, fw_scalar value) {
    return fw_add_inner(plan, "fill.Scalar", FW_ARGS(fw_arg_view(to), fw_arg_scalar(value)), to);
}

fw_status fw_require_layout(fw_plan *plan, int tensor, const fw_tensor *wanted, fw_view *view) {
    const fw_tensor *given = &plan->tensors[tensor];
    if (given == wanted || plan->spans[tensor].count == 0 ||
        (given->dtype == wanted->dtype && fw_same_strides(given, wanted))) {
        if (view)
            fw_take_view(view, plan, tensor);
        return FW_OK;
    }
    void *memory = NULL;
    FW_TRY(fw_plan_allocate(plan, sizeof(substitute), &memory));
    substitute *stand_in = memory;
    stand_in->next = plan->substitutes;
    stand_in->tensor = tensor;
    plan->substitutes = stand_in;
    fw_copy_descriptor(&stand_in->view.tensor, wanted);
    FW_TRY(fw_new_temporary(fw_program_of(plan), &stand_in->view));
    if (view)
        *view = stand_in->view;
    const fw_view original = fw_view_of(plan, tensor);
    return tensor < plan->input_count ? fw_add_copy(plan, &stand_in->view, &original) : FW_OK;
}

fw_status fw_require_dense(fw_plan *plan, int tensor, fw_dtype dtype, fw_view *view) {
    const fw_tensor *given = &plan->tensors[tensor];
    if (given->dtype == dtype && fw_is_contiguous(given))
        return fw_require_layout(plan, tensor, given, view);
    fw_tensor wanted;
    fw_copy_descriptor(&wanted, given);
    wanted.dtype = dtype;
    fw_set_contiguous_strides(&wanted);
    return fw_require_layout(plan, tensor, &wanted, view);
}

fw_status fw_require_contiguous(fw_plan *plan, int tensor, fw_view *view) {
    return fw_require_dense(plan, tensor, plan->tensors[tensor].dtype, view);
}

fw_status fw_copy_to_temporary(fw_plan *plan, fw_dtype dtype, fw_view *view) {
    const fw_view given = *view;
    FW_TRY(fw_make_temporary(plan, dtype, given.tensor.rank, given.tensor.sizes, view));
    return fw_add_copy(plan, view, &given);
}

fw_status fw_make_dense(fw_plan *plan, fw_dtype dtype, fw_view *view) {
    const bool is_dense = view->tensor.dtype == dtype && fw_is_contiguous(&view->tensor);
    return is_dense ? FW_OK : fw_copy_to_temporary(plan, dtype, view);
}

fw_status fw_make_rows_dense(fw_plan *plan, fw_view *view) {
    const fw_tensor *own = &view->tensor;
    return own->strides[own->rank - 1] == 1 ? FW_OK : fw_make_dense(plan, own->dtype, view);
}

fw_status fw_reshape_input(fw_plan *plan, fw_view *view, int rank, const int64_t *sizes) {
    // Broadcasting may have made it too large, and then the temporary is refused.
    if (fw_element_count(&view->tensor) >= 0 && fw_restride(&view->tensor, rank, sizes))
        return FW_OK;
    FW_TRY(fw_copy_to_temporary(plan, view->tensor.dtype, view));
    fw_reshape(view, rank, sizes);
    return FW_OK;
}

fw_status fw_reshape_output(fw_plan *plan, int tensor, int rank, const int64_t *sizes,
                            fw_view *view) {
    fw_take_view(view, plan, tensor);
    if (fw_restride(&view->tensor, rank, sizes))
        return FW_OK;
    FW_TRY(fw_require_contiguous(plan, tensor, view));
    fw_reshape(view, rank, sizes);
    return FW_OK;
}

fw_status fw_require_matrix(fw_plan *plan, int tensor, fw_view *view) {
    const fw_tensor *given = &plan->tensors[tensor];
    if (given->rank == 2)
        return fw_require_layout(plan, tensor, given, view);
    const int64_t width = given->sizes[given->rank - 1];
    FW_TRY(fw_require_contiguous(plan, tensor, view));
    fw_reshape(view, 2, (int64_t[]){plan->spans[tensor].count / width, width});
    return FW_OK;
}
