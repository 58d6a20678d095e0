// Lowering a call to nodes: engines' jobs, and inner plans of other operators, on views of its
// tensors or on temporaries. Each node waits for those before it, unless they are in a fork.
#pragma once

#include "aten/plan.h"

// An argument for an inner plan. It is none if the tensor is absent.
static inline fw_arg fw_arg_view(const fw_view *view) {
    return view->tensor.flags & FW_TENSOR_ABSENT ? fw_arg_none() : fw_arg_tensor(&view->tensor);
}

static inline fw_view fw_no_operand(void) {
    return (fw_view){{.flags = FW_TENSOR_ABSENT}, {FW_CONSTANT, .item = FW_NO_ITEM}};
}

static inline fw_arg fw_arg_int(int64_t value) { return fw_arg_scalar(fw_int(value)); }
static inline fw_arg fw_arg_bool(bool value) { return fw_arg_scalar(fw_bool(value)); }

void fw_take_view(fw_view *view, const fw_plan *plan, int tensor);

static inline fw_view fw_view_of(const fw_plan *plan, int tensor) {
    fw_view view;
    fw_take_view(&view, plan, tensor);
    return view;
}

// A temporary with this dtype and these sizes, and row-major strides.
fw_status fw_make_temporary(fw_plan *plan, fw_dtype dtype, int rank, const int64_t *sizes,
                            fw_view *view);

// Starts an inner plan of the functional overload `name`, as far as describing its outputs. The
// items of a list among its arguments are fw_views too.
fw_status fw_begin_inner(fw_plan *plan, const char *name, const fw_arg *args, size_t arg_count,
                         fw_plan **inner);

static inline const fw_tensor *fw_result_of(const fw_plan *plan) {
    return &plan->tensors[plan->input_count];
}

// Adds the inner plan's nodes, which write to `outputs`.
fw_status fw_finish_inner(fw_plan *inner, const fw_view *outputs);

// Both at once.
fw_status fw_add_inner(fw_plan *plan, const char *name, const fw_arg *args, size_t arg_count,
                       const fw_view *outputs);

#define FW_ARGS(...) (fw_arg[]){__VA_ARGS__}, FW_COUNT(((fw_arg[]){__VA_ARGS__}))

// An `infer` and a `lower` for an operator that is another with other arguments. The driver's state
// starts with a pointer to the inner plan.
fw_status fw_begin_delegate(fw_plan *plan, const char *name, const fw_arg *args, size_t arg_count);
fw_status fw_lower_delegate(fw_plan *plan);

// `from` is broadcast and cast.
fw_status fw_add_copy(fw_plan *plan, const fw_view *to, const fw_view *from);
fw_status fw_add_fill(fw_plan *plan, const fw_view *to, fw_scalar value);

// Adds a node that an engine runs, on these views: the inputs and then the outputs. `state` must
// last as long as the plan. `names` may be NULL.
typedef struct {
    fw_scheduler *engine;
    void *state;
    const fw_view *views;
    const char *const *names;
    int input_count, output_count;
} fw_node_request;

fw_status fw_add_node_on(fw_plan *plan, const fw_node_request *request);

// The same on the call's own tensors, or on what fw_require_layout() has put in their place.
fw_status fw_add_node(fw_plan *plan, fw_scheduler *engine, void *state);

// Makes fw_add_node() see a tensor as `wanted`, which has its shape and is dense. If its dtype or
// strides are otherwise, a temporary stands in for it, copied from it before and to it after as
// need be. `view`, unless NULL, is set to what it sees.
fw_status fw_require_layout(fw_plan *plan, int tensor, const fw_tensor *wanted, fw_view *view);

// The same for row-major strides.
fw_status fw_require_contiguous(fw_plan *plan, int tensor, fw_view *view);

// The same in this dtype.
fw_status fw_require_dense(fw_plan *plan, int tensor, fw_dtype dtype, fw_view *view);

// Puts a row-major copy in this dtype in the place of a view that is only read: always, or only if
// the view is otherwise.
fw_status fw_copy_to_temporary(fw_plan *plan, fw_dtype dtype, fw_view *view);
fw_status fw_make_dense(fw_plan *plan, fw_dtype dtype, fw_view *view);

// The same in its own dtype, unless its last axis is dense.
fw_status fw_make_rows_dense(fw_plan *plan, fw_view *view);

// Gives a view that is only read these sizes, by way of a copy if its strides do not allow that.
fw_status fw_reshape_input(fw_plan *plan, fw_view *view, int rank, const int64_t *sizes);

// The same for one of the call's outputs, which is not empty.
fw_status fw_reshape_output(fw_plan *plan, int tensor, int rank, const int64_t *sizes,
                            fw_view *view);

// A view of a tensor that is not empty as a matrix, with a row for each line along its last axis.
fw_status fw_require_matrix(fw_plan *plan, int tensor, fw_view *view);

// A plan of no operator, for a graph to add inner plans to. Its program starts with `memory`,
// which the caller takes back from there. `written` is true for every argument that it will use.
fw_status fw_open_plan(fw_planner *memory, const fw_options *options, bool *written,
                       fw_plan **plan);

// For the core: a plan's first and last stretches.
fw_status fw_begin_plan(fw_plan *plan, const fw_arg *args);
fw_status fw_lower_plan(fw_plan *plan);
