// Fake quantisation: rounding to a grid and back, with a mask of the elements that were in range.
#include "aten/expression.h"
#include "aten/norm/parameters.h"
#include "aten/reduce/lower.h"
#include "base/layout.h"

enum { SELF, SCALE, ZERO_POINT, ENABLED };

typedef struct {
    int64_t axis, least, most;
} fake_state;

static bool is_per_channel(const fw_plan *plan) { return plan->input_count == ENABLED; }

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    enum { EXACT_IN_FLOAT32 = 1 << 23 };
    fake_state *state = plan->state;
    const fw_tensor *self = &plan->tensors[SELF];
    FW_TRY(fw_check_dtype(plan, SELF, FW_SINGLES));
    FW_TRY(fw_check_dtype(plan, SCALE, 1 << FW_FLOAT32));
    FW_TRY(fw_check_dtype(plan, ZERO_POINT, 1 << FW_INT32));
    FW_TRY(fw_take_int(plan, args, 4, -EXACT_IN_FLOAT32, EXACT_IN_FLOAT32, &state->least));
    FW_TRY(fw_take_int(plan, args, 5, state->least, EXACT_IN_FLOAT32, &state->most));
    if (is_per_channel(plan)) {
        FW_TRY(fw_take_int(plan, args, 3, 0, self->rank - 1, &state->axis));
        FW_TRY(fw_check_sizes(plan, SCALE, 1, &self->sizes[state->axis]));
        FW_TRY(fw_check_shape(plan, ZERO_POINT, &plan->tensors[SCALE]));
    } else {
        FW_TRY(fw_check_dtype(plan, ENABLED, FW_INTEGERS | FW_BOOLS));
        FW_TRY(fw_check_counts(plan, SCALE, ENABLED, 1));
    }
    for (int i = plan->input_count; i < plan->tensor_count; i++) {
        fw_copy_shape(&plan->tensors[i], self);
        fw_set_preserved_strides(&plan->tensors[i], self);
    }
    plan->tensors[plan->input_count + 1].dtype = FW_BOOL;
    return FW_OK;
}

// Gives the inputs after the first the axes with which they broadcast to it.
static void view_inputs(const fw_plan *plan, fw_view *views) {
    const int axis = (int)((const fake_state *)plan->state)->axis;
    fw_take_view(views, plan, SELF);
    for (int i = SCALE; i < plan->input_count; i++) {
        fw_take_view(&views[i], plan, i);
        views[i].tensor.rank = 0;
        if (is_per_channel(plan)) {
            fw_describe_reduced(&views[i].tensor, &views->tensor, ~(1U << axis), true);
            views[i].tensor.strides[axis] = plan->tensors[i].strides[0];
        }
    }
}

static fw_value *is_in_range(const fw_expression *e, fw_value *x) {
    const fake_state *state = e->plan->state;
    return fw_is_between(e, x, fw_number(e, (double)state->least),
                         fw_number(e, (double)state->most));
}

static fw_status lower(fw_plan *plan) {
    const fake_state *state = plan->state;
    const fw_view output = fw_view_of(plan, plan->input_count),
                  mask = fw_view_of(plan, plan->input_count + 1);
    fw_view views[ENABLED + 1], inverse;
    fw_expression e;
    view_inputs(plan, views);
    if (is_per_channel(plan)) {
        FW_TRY(fw_start_expression(&e, plan, FW_FLOAT64, FW_VIEWS(&views[ZERO_POINT]), 0));
        FW_TRY(fw_demand(&e, is_in_range(&e, e.in[0]),
                         "`zero_point` must be from `quant_min` to `quant_max`"));
        views[ENABLED] = views[SCALE]; // It is not read.
    }
    FW_TRY(fw_make_temporary(plan, FW_FLOAT32, views[SCALE].tensor.rank, views[SCALE].tensor.sizes,
                             &inverse));
    FW_TRY(fw_add_inner(plan, "reciprocal", FW_ARGS(fw_arg_view(&views[SCALE])), &inverse));
    FW_TRY(fw_start_expression(&e, plan, FW_FLOAT32,
                               FW_VIEWS(views, views + 1, views + 2, views + 3, &inverse), 2));
    fw_value *x = e.in[SELF], *zero = e.in[ZERO_POINT],
             *least = fw_number(&e, (double)state->least);
    fw_value *level =
        fw_plus(&e, FW_TERM(&e, round_to_even, 1, 0, fw_times(&e, x, e.in[ENABLED + 1])), zero);
    // As in PyTorch, a NaN gets the lowest level.
    fw_value *kept =
        fw_where(&e, FW_TERM(&e, greater, 2, 0, level, least),
                 FW_TERM(&e, minimum, 1, 1, level, fw_number(&e, (double)state->most)), least);
    fw_value *rounded = fw_times(&e, fw_minus(&e, kept, zero), e.in[SCALE]),
             *inside = is_in_range(&e, level);
    if (!is_per_channel(plan)) {
        fw_value *is_off = FW_TERM(&e, logical_not, 1, 0, e.in[ENABLED]);
        rounded = fw_where(&e, is_off, x, rounded);
        inside = FW_APPLY(&e.map->chain, FW_FORMULA(logical_or, 2, 0), FW_BOOL, is_off, inside);
    }
    FW_TRY(fw_assign(&e, &output, rounded));
    return fw_assign(&e, &mask, inside);
}

static const fw_driver driver = {sizeof(fake_state), .dtypes = fw_takes_singles, .infer = infer,
                                 .lower = lower};

#include "aten/quantized/fake.ops.h"
