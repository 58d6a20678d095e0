// The result of a pointwise operator, and the formula that computes it.
#include "aten/pointwise/rules.h"

fw_status fw_broadcast_inputs(const fw_plan *plan, unsigned traits, fw_tensor *result) {
    result->rank = 0;
    for (int i = 0; i < plan->input_count; i++)
        if (!fw_broadcast(result, &plan->tensors[i]) ||
            (traits & LIKE_SELF && !fw_same_shape(result, &plan->tensors[0])))
            return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                             "`%s` has shape %s, which does not broadcast with %s",
                             plan->tensor_names[i], fw_show_shape(&plan->tensors[i]).text,
                             fw_show_shape(traits & LIKE_SELF ? &plan->tensors[0] : result).text);
    return FW_OK;
}

// Lists the tensors whose values the formula takes, and the scalars that follow them.
static int collect_arguments(const fw_plan *plan, const fw_arg *args, fw_pointwise_call *call,
                             uint8_t *sources) {
    const fw_parameter *parameters = plan->overload->op->parameters;
    int count = 0;
    for (int i = 0, tensor = 0, scalar = 0; i < plan->overload->parameter_count; i++) {
        if (parameters[i].kind == FW_ARG_TENSOR || parameters[i].operand) {
            if (args[i].kind != FW_ARG_NONE && !parameters[i].unread)
                sources[count++] = (uint8_t)tensor;
            tensor++;
        } else if (parameters[i].kind == FW_ARG_SCALAR) {
            if (args[i].kind == FW_ARG_SCALAR)
                call->scalars[scalar] = args[i].as.scalar;
            scalar++;
        }
    }
    if (call->traits & SWAPS)
        FW_SWAP(uint8_t, sources[0], sources[1]);
    return count;
}

static fw_status promote(const fw_plan *plan, fw_pointwise_call *call) {
    // A tensor that stands for a scalar argument has no say.
    const int tensors = fw_formula_shapes[call->formula].tensors;
    const bool last_has_say =
        plan->input_count <= tensors || plan->origins[plan->input_count - 1].source == FW_CONSTANT;
    call->dtype = call->traits & (LIKE_SELF | DTYPE_OF_SELF)
                      ? plan->tensors[0].dtype
                      : fw_result_dtype(plan->tensors, plan->input_count - !last_has_say,
                                        plan->context->default_dtype);
    if (call->dtype == FW_NO_DTYPE)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "the inputs promote to %s",
                         "a complex half");
    if (call->traits & TO_FLOAT && fw_is_integral(call->dtype))
        call->dtype = plan->context->default_dtype;
    return FW_OK;
}

static fw_status check_dtypes(const fw_plan *plan, const fw_pointwise_call *call) {
    for (int i = 0; i < plan->input_count; i++) {
        if (fw_reads_bools(call->traits, i))
            FW_TRY(fw_check_dtype(plan, i, FW_BOOLS));
        else if (call->traits & SAME_DTYPES)
            FW_TRY(fw_check_same_dtype(plan, i, 0));
    }
    if (call->dtypes >> call->dtype & 1)
        return FW_OK;
    const fw_status status =
        fw_kind_of(call->dtype) == FW_SCALAR_COMPLEX ? FW_ERROR_NOT_SUPPORTED : FW_ERROR_TYPE;
    return FW_REFUSE(plan, status, "no kernel for `%s` and any other inputs as %s",
                     plan->tensor_names[0], fw_dtype_name(call->dtype));
}

// The name of the parameter that gave the scalar at this place in the call.
static const char *scalar_name(const fw_plan *plan, int place) {
    const fw_parameter *parameter = plan->overload->op->parameters;
    while (parameter[1].name &&
           (parameter->kind != FW_ARG_SCALAR || parameter->operand || place-- > 0))
        parameter++;
    return parameter->name;
}

// Tensors beyond the formula's are its first scalars. Those that are not numbers wait for the run.
static fw_status convert_scalars(fw_plan *plan, const fw_pointwise_call *call, int source_count,
                                 fw_pointwise_state *state) {
    const fw_formula_shape *shape = &fw_formula_shapes[state->formula];
    const bool checks = !(call->traits & UNCHECKED_SCALARS);
    state->scalar_dtype = fw_scalar_dtype_for(state->formula, state->dtype);
    state->first_scalar = -1;
    state->checks_first = false;
    for (int i = 0, place = 0; i < shape->scalars; i++) {
        const int source =
            shape->tensors + i < source_count ? state->sources[shape->tensors + i] : -1;
        if (source >= 0 && plan->origins[source].source != FW_CONSTANT) {
            FW_TRY(fw_check_rank(plan, source, 0, 0));
            state->first_scalar = source;
            state->checks_first = checks && plan->tensors[source].dtype != state->dtype;
            // PyTorch reads a value that must fit before it writes anything.
            if (checks)
                plan->overlap = FW_READS_COPIES;
            continue;
        }
        const fw_scalar value =
            source < 0 ? call->scalars[place++]
                       : fw_load_scalar(plan->tensors[source].dtype, plan->origins[source].fixed);
        double element[2];
        if (!fw_convert_scalar(value, state->scalar_dtype, element) && checks)
            return fw_refuse_scalar(
                plan, source < 0 ? scalar_name(plan, place - 1) : plan->tensor_names[source],
                state->scalar_dtype);
        state->scalars[i] = fw_load_scalar(state->scalar_dtype, element);
    }
    return FW_OK;
}

static void set_strides(const fw_plan *plan, const fw_pointwise_call *call, const uint8_t *sources,
                        int count, fw_tensor *result) {
    if (call->traits & LIKE_SELF) {
        fw_set_preserved_strides(result, &plan->tensors[0]);
        return;
    }
    if (call->traits & CONTIGUOUS) {
        fw_set_contiguous_strides(result);
        return;
    }
    const fw_tensor *models[FW_MAX_ELEMENTWISE_INPUTS];
    unsigned cast = 0;
    for (int i = 0; i < count; i++) {
        models[i] = &plan->tensors[sources[i]];
        cast |= (unsigned)(models[i]->dtype != fw_input_dtype(call->traits, i, call->dtype)) << i;
    }
    fw_set_elementwise_strides(result, models, count, cast);
}

fw_status fw_pointwise_infer(fw_plan *plan, const fw_arg *args) {
    const fw_operator *op = plan->overload->op;
    const fw_pointwise_rules *rules = op->details;
    fw_pointwise_state *state = plan->state;
    fw_tensor *result = &plan->tensors[plan->input_count];
    fw_pointwise_call call;
    call.formula = rules->formula;
    call.guard = FW_NO_FORMULA;
    call.traits = rules->traits | fw_formula_shapes[rules->formula].traits;
    call.dtypes = op->driver->dtypes(op);
    for (size_t i = 0; i < FW_COUNT(call.scalars); i++)
        call.scalars[i] = fw_int(0);
    const int count = collect_arguments(plan, args, &call, state->sources);
    FW_TRY(fw_broadcast_inputs(plan, call.traits, result));
    FW_TRY(promote(plan, &call));
    if (rules->adapt)
        FW_TRY(rules->adapt(plan, args, &call));
    FW_TRY(check_dtypes(plan, &call));
    const bool changes_nothing = call.traits & KEEPS_INTEGERS && fw_is_integral(call.dtype);
    state->formula = changes_nothing ? FW_FORMULA(identity, 1, 0) : call.formula;
    state->guard = call.guard;
    state->map.chain.steps = NULL; // Until it is lowered, which an empty call never is.
    state->dtype = call.dtype;
    FW_TRY(convert_scalars(plan, &call, count, state));
    plan->casts_outputs = !(call.traits & (NO_CAST | SAME_DTYPES));
    result->dtype = fw_output_dtype(fw_formula_shapes[state->formula].traits, state->dtype);
    set_strides(plan, &call, state->sources,
                (int)fw_min(count, fw_formula_shapes[rules->formula].tensors), result);
    return FW_OK;
}

void fw_pointwise_conform(const fw_plan *plan, int tensor, fw_tensor *wanted) {
    const fw_pointwise_rules *rules = plan->overload->op->details;
    const fw_pointwise_state *state = plan->state;
    const unsigned traits = fw_formula_shapes[state->formula].traits;
    const fw_dtype given = wanted->dtype;
    const bool output = tensor == plan->input_count;
    fw_copy_shape(wanted, &plan->tensors[plan->input_count]);
    if (!output &&
        (fw_reads_bools(traits, tensor) || traits & TAKES_PARTS || rules->adapt == fw_adapt_copy))
        wanted->dtype = given; // Casting is the very work of a copy.
    else if (output && fw_output_dtype(traits, state->dtype) != state->dtype)
        wanted->dtype = fw_output_dtype(traits, state->dtype);
    else if (rules->traits & LIKE_SELF)
        wanted->dtype = plan->tensors[0].dtype;
    else // A lone number that must not be rounded to a half takes the whole call to float32.
        wanted->dtype = state->first_scalar >= 0 ? state->scalar_dtype : state->dtype;
}
