// The reductions: how each one's arguments become a problem for the engine.
#include <math.h>

#include "aten/arguments.h"
#include "aten/fusion.h"
#include "aten/reduce/lower.h"
#include "base/layout.h"

typedef struct {
    fw_reduction what;
    fw_dtype dtype; // x is cast to it before it is cast to the storage,
    fw_formula map; // and then goes through this, if there is one.
    fw_chain prologue;
} reduce_state;

typedef struct variety variety;

struct variety {
    // Completes the problem, whose axes, reducer and finish are set, and describes the
    // outputs.
    fw_status (*describe)(fw_plan *plan, const fw_arg *args, reduce_state *state);
    unsigned dtypes;
    fw_reducer reducer;
    fw_finish finish;
    bool empty_means_none; // An empty `dim` reduces no axis, where it usually reduces all.
};

static unsigned dtypes(const fw_operator *op) { return ((const variety *)op->details)->dtypes; }

static void describe_outputs(fw_plan *plan, fw_dtype first, fw_dtype second) {
    const fw_reduction *what = plan->state;
    const fw_tensor *x = &plan->tensors[0];
    for (int i = plan->input_count; i < plan->tensor_count; i++) {
        fw_tensor *result = &plan->tensors[i];
        result->dtype = i == plan->input_count ? first : second;
        fw_describe_reduced(result, x, what->axes, what->keepdim);
    }
}

static void set_total_dtype(reduce_state *state, fw_dtype dtype) {
    state->dtype = dtype;
    state->what.storage = fw_is_integral(dtype) ? FW_INT64 : dtype;
}

static fw_status describe_total(fw_plan *plan, const fw_arg *args, reduce_state *state) {
    const fw_arg *asked = fw_named_argument(plan, args, FW_NAME_dtype);
    const fw_dtype given = plan->tensors[0].dtype, usual = fw_is_integral(given) ? FW_INT64 : given,
                   dtype = asked ? asked->as.dtype : usual;
    if (fw_kind_of(dtype) == FW_SCALAR_COMPLEX ||
        (state->what.finish == FW_MEAN && fw_is_integral(dtype)))
        return FW_REFUSE(plan, FW_ERROR_TYPE, "the result cannot be %s", fw_dtype_name(dtype));
    set_total_dtype(state, dtype);
    // PyTorch's mean rounds no input to a half.
    if (state->what.finish == FW_MEAN && fw_is_half(dtype) && given != dtype)
        set_total_dtype(state, FW_FLOAT32);
    if (state->what.reducer == FW_NUMBERS && fw_is_integral(dtype) && !fw_is_integral(given))
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "floats with NaNs cannot be summed as %s",
                         fw_dtype_name(dtype));
    if (state->what.reducer == FW_NUMBERS && fw_is_integral(dtype))
        state->what.reducer = FW_SUM;
    plan->casts_outputs = !asked;
    describe_outputs(plan, dtype, dtype);
    return FW_OK;
}

static fw_status check_has_elements(const fw_plan *plan, const fw_reduction *what) {
    const fw_tensor *x = &plan->tensors[0];
    for (int axis = 0; axis < x->rank; axis++)
        if (what->axes >> axis & 1 && x->sizes[axis] == 0)
            return FW_REFUSE(plan, FW_ERROR_VALUE,
                             "axis %d of `self` is empty, and this reduction has no identity",
                             axis);
    return FW_OK;
}

static fw_status describe_extreme(fw_plan *plan, const fw_arg *args, reduce_state *state) {
    (void)args;
    const bool index_alone =
        state->what.reducer >= FW_FIRST_LARGEST && plan->overload->output_count == 1;
    state->what.first_part = index_alone;
    // The first true bool wins, and not the one with the largest byte.
    if (state->dtype == FW_BOOL && state->what.reducer >= FW_FIRST_LARGEST)
        state->map = FW_FORMULA(is_nonzero, 1, 0);
    if (plan->overload->output_count == 2)
        plan->overlap = FW_CHECKS_OVERLAP;
    describe_outputs(plan, index_alone ? FW_INT64 : state->dtype,
                     state->what.reducer == FW_RANGE ? state->dtype : FW_INT64);
    return check_has_elements(plan, &state->what);
}

static fw_status describe_old_range(fw_plan *plan, const fw_arg *args, reduce_state *state) {
    fw_leave_to_torch(&plan->context->verdict, FW_DEPRECATED);
    return describe_extreme(plan, args, state);
}

static fw_status describe_truth(fw_plan *plan, const fw_arg *args, reduce_state *state) {
    (void)args;
    describe_outputs(plan, state->dtype == FW_UINT8 ? FW_UINT8 : FW_BOOL, FW_BOOL);
    state->dtype = state->what.storage = FW_BOOL;
    return FW_OK;
}

// Float32 adds a few ones exactly, and is narrower than int64.
static fw_status describe_count(fw_plan *plan, const fw_arg *args, reduce_state *state) {
    (void)args;
    state->dtype = FW_BOOL;
    state->what.storage = FW_FLOAT32;
    describe_outputs(plan, FW_INT64, FW_INT64);
    return FW_OK;
}

static fw_status describe_spread(fw_plan *plan, const fw_arg *args, reduce_state *state) {
    const fw_arg *correction = fw_named_argument(plan, args, FW_NAME_correction);
    state->what.parameter = correction ? fw_real_part(correction->as.scalar) : 1;
    if (plan->spans[0].count == 0 ||
        !((double)fw_reduced_count(plan->tensors, state->what.axes) > state->what.parameter))
        fw_leave_to_torch(&plan->context->verdict, FW_NO_DEGREES_OF_FREEDOM);
    plan->casts_outputs = true;
    describe_outputs(plan, state->dtype, state->dtype);
    return FW_OK;
}

static fw_status describe_norm(fw_plan *plan, const fw_arg *args, reduce_state *state) {
    const fw_arg *asked = fw_named_argument(plan, args, FW_NAME_dtype);
    const fw_dtype given = state->dtype, dtype = asked ? asked->as.dtype : given;
    const double order = state->what.parameter =
        args[1].kind == FW_ARG_NONE ? 2 : fw_real_part(args[1].as.scalar);
    if (dtype != given &&
        (fw_kind_of(dtype) != FW_SCALAR_FLOAT || fw_size_of(dtype) <= fw_size_of(given)))
        return FW_REFUSE(plan, FW_ERROR_TYPE, "`dtype` is %s, which does not hold %s",
                         fw_dtype_name(dtype), fw_dtype_name(given));
    if (order < 0 || order == INFINITY)
        FW_TRY(check_has_elements(plan, &state->what));
    describe_outputs(plan, dtype, dtype);
    state->dtype = state->what.storage = dtype;
    if (order == 0) {
        state->dtype = FW_BOOL;
        state->what.storage = FW_FLOAT32;
    } else if (order == 1 || fw_reduced_count(plan->tensors, state->what.axes) == 1) {
        state->what.reducer = FW_MAGNITUDES;
    } else if (isinf(order)) {
        state->map = FW_FORMULA(magnitude, 1, 0);
        state->what.reducer = order > 0 ? FW_LARGEST : FW_SMALLEST;
    } else if (order == 2) {
        state->what.reducer = FW_SQUARES;
        state->what.finish = FW_ROOT;
    } else {
        state->map = FW_FORMULA(power_of_magnitude, 1, 1);
        state->what.storage = fw_compute_dtype(dtype);
        state->what.finish = FW_ROOT;
    }
    return FW_OK;
}

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    const variety *kind = plan->overload->op->details;
    reduce_state *state = plan->state;
    fw_reduction *what = &state->what;
    const fw_tensor *x = &plan->tensors[0];
    const fw_arg *dim = fw_named_argument(plan, args, FW_NAME_dim),
                 *keepdim = fw_named_argument(plan, args, FW_NAME_keepdim);
    FW_TRY(fw_check_dtype(plan, 0, kind->dtypes));
    *what = (fw_reduction){0, keepdim && keepdim->as.scalar.integer, x->dtype, kind->reducer,
                           .finish = kind->finish};
    state->dtype = x->dtype;
    state->map = FW_NO_FORMULA;
    if (dim)
        FW_TRY(fw_take_axes(plan, args, (int)(dim - args), x, &what->axes));
    if (what->axes == 0 && !(dim && kind->empty_means_none))
        what->axes = ~0U;
    return kind->describe(plan, args, state);
}

static fw_status add_prologue(fw_plan *plan, reduce_state *state) {
    const fw_dtype given = plan->tensors[0].dtype, storage = state->what.storage;
    const bool casts_twice = state->dtype != given && state->dtype != storage;
    if (!state->map && !casts_twice)
        return FW_OK;
    fw_chain *chain = state->what.prologue = &state->prologue;
    FW_TRY(fw_start_chain(chain, &fw_program_of(plan)->planner, plan->tier, 2));
    fw_value *x = fw_chain_input(chain, 0, given);
    if (casts_twice)
        x = FW_APPLY(chain, FW_FORMULA(identity, 1, 0), state->dtype, x);
    if (state->map)
        x = FW_APPLY(chain, state->map, storage, x,
                     fw_chain_constant(chain, fw_float(state->what.parameter)));
    fw_chain_output(chain, x, 1, storage);
    return FW_OK;
}

// Without a `dtype`, PyTorch sums in that of `out`.
static fw_status lower(fw_plan *plan) {
    const variety *kind = plan->overload->op->details;
    reduce_state *state = plan->state;
    fw_reduction *what = &state->what;
    const fw_dtype out = fw_result_of(plan)->dtype;
    if (fw_kind_of(out) == FW_SCALAR_COMPLEX)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "the result cannot be %s",
                         fw_dtype_name(out));
    if (kind->describe == describe_total && !(what->finish == FW_MEAN && fw_is_half(out)))
        set_total_dtype(state, out);
    FW_TRY(add_prologue(plan, state));
    fw_view views[FW_MOST_PROLOGUE_INPUTS + 2];
    const int inputs = plan->fusion ? plan->fusion->operand_count : 1;
    for (int i = 0; i < plan->tensor_count; i++)
        fw_take_view(&views[i + inputs - 1], plan, i);
    if (plan->fusion) {
        memcpy(views, plan->fusion->operands, inputs * sizeof(fw_view));
        what->prologue = plan->fusion->chain;
        fw_chain_output(what->prologue, plan->fusion->result, inputs, what->storage);
    }
    return fw_add_reduction(plan, what, views, inputs, plan->tensor_count - 1);
}

static const fw_driver driver = {.state_size = sizeof(reduce_state),
                                 .overlap = FW_READS_COPIES,
                                 .dtypes = dtypes,
                                 .infer = infer,
                                 .lower = lower};

static const variety sum = {describe_total, FW_REALS, .reducer = FW_SUM},
                     mean = {describe_total, FW_REALS, FW_SUM, .finish = FW_MEAN},
                     prod = {describe_total, FW_REALS, .reducer = FW_PRODUCT},
                     nansum = {describe_total, FW_REALS, .reducer = FW_NUMBERS},
                     max = {describe_extreme, FW_REALS, .reducer = FW_LARGEST},
                     min = {describe_extreme, FW_REALS, .reducer = FW_SMALLEST},
                     aminmax = {describe_extreme, FW_REALS, .reducer = FW_RANGE},
                     old_aminmax = {describe_old_range, FW_REALS, .reducer = FW_RANGE},
                     indexed_max = {describe_extreme, FW_REALS, .reducer = FW_FIRST_LARGEST},
                     indexed_min = {describe_extreme, FW_REALS, .reducer = FW_FIRST_SMALLEST},
                     argmax = {describe_extreme, FW_INTEGERS | FW_FLOATS,
                               .reducer = FW_FIRST_LARGEST},
                     argmin = {describe_extreme, FW_INTEGERS | FW_FLOATS,
                               .reducer = FW_FIRST_SMALLEST},
                     any = {describe_truth, FW_REALS, FW_LARGEST, .empty_means_none = true},
                     all = {describe_truth, FW_REALS, FW_SMALLEST, .empty_means_none = true},
                     count = {describe_count, FW_REALS, .reducer = FW_SUM},
                     var = {describe_spread, FW_FLOATS, FW_MOMENTS, .finish = FW_VARIANCE},
                     std = {describe_spread, FW_FLOATS, FW_MOMENTS, .finish = FW_DEVIATION},
                     norm = {describe_norm, FW_FLOATS, .reducer = FW_SUM};

#include "aten/reduce/operators.ops.h"
