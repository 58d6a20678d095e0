// The losses that are a pointwise formula and then, perhaps, a sum or a mean.
#include "aten/loss/reduction.h"
#include "aten/pointwise/rules.h"
#include "aten/reduce/lower.h"
#include "base/dtype.h"
#include "base/layout.h"

typedef struct {
    const char *formula; // Its arguments are self, target, [grad_output], [weight], [norm], [beta].
    bool backward, weighted;
} variety;

typedef struct {
    fw_plan *inner;
    fw_loss_reduction reduction;
    fw_chain prologue;
} loss_state;

// These do not broadcast or promote, except that the weight and gradient may be smaller.
static fw_status check_weighted(const fw_plan *plan, int self, const fw_tensor *result) {
    for (int i = 0; i < plan->input_count; i++)
        FW_TRY(fw_check_same_dtype(plan, i, self));
    FW_TRY(fw_check_shape(plan, self + 1, &plan->tensors[self]));
    return fw_check_shape(plan, self, result);
}

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    const variety *kind = plan->overload->op->details;
    loss_state *state = plan->state;
    const int self = kind->backward;
    const fw_arg *beta = fw_named_argument(plan, args, FW_NAME_beta);
    FW_TRY(fw_take_reduction(plan, args, &state->reduction));
    if (beta && !kind->backward && !(fw_real_part(beta->as.scalar) >= 0))
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` is negative", "beta");
    fw_view views[4];
    fw_arg inner_args[6];
    size_t count = 0;
    for (; count < (size_t)plan->input_count; count++) {
        // A backward's gradient moves from the first place to the third.
        const int tensor = kind->backward && count < 3 ? (int)(count + 1) % 3 : (int)count;
        fw_take_view(&views[count], plan, tensor);
        if (!fw_is_given(plan, tensor))
            FW_TRY(fw_new_constant(fw_program_of(plan), plan->tensors[self].dtype, fw_int(1),
                                   &views[count]));
        inner_args[count] = fw_arg_view(&views[count]);
    }
    if (kind->backward)
        inner_args[count++] = fw_arg_scalar(fw_float(
            state->reduction == FW_MEAN_REDUCTION ? 1 / (double)fw_max(plan->spans[self].count, 1)
                                                  : 1));
    if (beta)
        inner_args[count++] = *beta;
    FW_TRY(fw_begin_inner(plan, kind->formula, inner_args, count, &state->inner));
    fw_tensor *result = &plan->tensors[plan->input_count];
    fw_copy_descriptor(result, fw_result_of(state->inner));
    if (kind->weighted) {
        FW_TRY(check_weighted(plan, self, result));
        fw_set_preserved_strides(result, &plan->tensors[self]);
    } else if (kind->backward) {
        FW_TRY(fw_check_shape(plan, self, result));
        // Earlier releases refuse some mixtures.
        for (int i = 0; i < plan->input_count && plan->context->torch_release < 216; i++)
            FW_TRY(fw_check_same_dtype(plan, i, self));
        // PyTorch's functional form makes the result first, and then calls the out form.
        if (plan->overload->form == FW_FUNCTIONAL) {
            result->dtype = plan->tensors[self].dtype;
            fw_set_contiguous_strides(result);
        }
    }
    if (!kind->backward && state->reduction != FW_NO_REDUCTION)
        result->rank = 0;
    plan->casts_outputs = !kind->weighted;
    return FW_OK;
}

// The formula is the reduction's prologue, so the elements' losses are never stored.
static fw_status add_total(fw_plan *plan, loss_state *state) {
    const fw_plan *inner = state->inner;
    const fw_pointwise_state *call = inner->state;
    const int inputs = inner->input_count;
    fw_view views[4];
    for (int i = 0; i < inputs; i++) {
        fw_take_view(&views[i], inner, i);
        fw_expand(&views[i], fw_result_of(inner));
    }
    fw_take_view(&views[inputs], plan, plan->input_count);
    if (call->guard && plan->spans[0].count > 0) {
        fw_map *guard = NULL;
        FW_TRY(fw_make_guard(state->inner, inputs, 0, &guard));
        FW_TRY(fw_add_node_on(plan,
                              &(fw_node_request){fw_schedule_map, guard, views, NULL, inputs, 0}));
    }
    fw_chain *chain = &state->prologue;
    FW_TRY(fw_start_chain(chain, &fw_program_of(plan)->planner, plan->tier, inputs + 1));
    fw_chain_output(chain, fw_apply_to_call(inner, chain, call->formula), inputs, call->dtype);
    fw_reduction what = {~0U,
                         false,
                         call->dtype,
                         FW_SUM,
                         state->reduction == FW_MEAN_REDUCTION ? FW_MEAN : FW_AS_FOLDED,
                         .prologue = chain};
    return fw_add_reduction(plan, &what, views, inputs, 1);
}

static fw_status lower(fw_plan *plan) {
    const variety *kind = plan->overload->op->details;
    loss_state *state = plan->state;
    if (!kind->backward && state->reduction != FW_NO_REDUCTION)
        return add_total(plan, state);
    const fw_view result = fw_view_of(plan, plan->input_count);
    return fw_finish_inner(state->inner, &result);
}

static void conform(const fw_plan *plan, int tensor, fw_tensor *wanted) {
    const fw_plan *inner = ((const loss_state *)plan->state)->inner;
    if (tensor < plan->input_count)
        fw_copy_shape(wanted, fw_result_of(inner));
    wanted->dtype =
        fw_result_dtype(inner->tensors, inner->input_count, plan->context->default_dtype);
}

static const fw_driver driver = {.state_size = sizeof(loss_state),
                                 .elementwise = true,
                                 .overlap = FW_CHECKS_OVERLAP,
                                 .dtypes = fw_takes_floats,
                                 .infer = infer,
                                 .lower = lower,
                                 .conform = conform};

#include "aten/loss/elementwise.ops.h"
