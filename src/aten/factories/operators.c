// Tensors that are made from numbers alone: ranges and the identity matrix.
#include <math.h>

#include "aten/arguments.h"
#include "aten/lowering.h"
#include "engines/sequence/sequence.h"

typedef enum { HALF_OPEN, CLOSED, LINEAR, GEOMETRIC } sequence_kind;

typedef struct {
    fw_sequence numbers;
    double base;
} sequence_state;

// NULL for a functional form, or one whose last argument will be refused.
static const fw_tensor *out_of(const fw_plan *plan, const fw_arg *args) {
    const fw_arg *out = &args[plan->overload->parameter_count];
    return plan->overload->form == FW_OUT && out->kind == FW_ARG_TENSOR ? out->as.tensor : NULL;
}

// It is that of `out`, or `dtype`, or else the usual one.
static fw_status take_dtype(fw_plan *plan, const fw_arg *args, fw_dtype usual, fw_dtype *dtype) {
    const fw_arg *asked = fw_named_argument(plan, args, FW_NAME_dtype);
    const fw_tensor *out = out_of(plan, args);
    const fw_dtype given = asked ? asked->as.dtype : usual;
    *dtype = out ? out->dtype : given;
    if ((size_t)*dtype >= FW_DTYPE_COUNT ||
        !(plan->overload->op->driver->dtypes(NULL) >> *dtype & 1))
        return FW_REFUSE(plan, FW_ERROR_TYPE, "the result cannot be %s", fw_dtype_name(*dtype));
    if (fw_named_argument(plan, args, FW_NAME_layout) ||
        fw_named_argument(plan, args, FW_NAME_device) ||
        fw_named_argument(plan, args, FW_NAME_pin_memory))
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "%s must be none",
                         "`layout`, `device` and `pin_memory`");
    return FW_OK;
}

static fw_status count_steps(fw_plan *plan, const fw_arg *args, fw_dtype dtype, int64_t *count) {
    fw_sequence *numbers = plan->state;
    const fw_scalar start = args[0].as.scalar, end = args[1].as.scalar, step = args[2].as.scalar;
    const bool closed = *(const sequence_kind *)plan->overload->op->details == CLOSED,
               whole = fw_max(fw_max(start.kind, end.kind), step.kind) <= FW_SCALAR_INT;
    // PyTorch's releases round such arguments in different ways.
    if (fw_is_integral(dtype) && !whole)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "a range of %s takes only integers",
                         fw_dtype_name(dtype));
    const double steps = (fw_real_part(end) - fw_real_part(start)) / fw_real_part(step);
    int64_t span = 0;
    if (!(steps >= 0 && steps < (double)FW_MAX_BYTES && isfinite(fw_real_part(step))) ||
        (whole && __builtin_sub_overflow(end.integer, start.integer, &span)) ||
        (span != 0 && (span < 0) != (step.integer < 0)))
        return FW_REFUSE(plan, FW_ERROR_VALUE, "steps of %g do not lead from %g to %g",
                         fw_real_part(step), fw_real_part(start), fw_real_part(end));
    if (whole)
        *count = span / step.integer + (closed || span % step.integer != 0);
    else
        *count = (int64_t)(closed ? steps + 1 : ceil(steps));
    *numbers = fw_is_integral(dtype)
                   ? (fw_sequence){fw_int(start.integer), fw_int(step.integer), .halfway = *count}
                   : (fw_sequence){fw_float(fw_real_part(start)), fw_float(fw_real_part(step)),
                                   .halfway = *count};
    return FW_OK;
}

// PyTorch first rounds the ends to the dtype, unless there is only one step.
static fw_status space_evenly(fw_plan *plan, const fw_arg *args, fw_dtype dtype, int64_t *count) {
    sequence_state *state = plan->state;
    const fw_arg *base = fw_named_argument(plan, args, FW_NAME_base);
    double ends[2], element[2];
    FW_TRY(fw_take_int(plan, args, 2, 0, FW_MAX_BYTES, count));
    for (int i = 0; i < 2; i++) {
        if (!fw_convert_scalar(args[i].as.scalar, dtype, element))
            return fw_refuse_scalar(plan, i ? "end" : "start", dtype);
        ends[i] = fw_real_part(*count == 1 ? args[i].as.scalar : fw_load_scalar(dtype, element));
    }
    const bool single = *count < 2;
    state->numbers = (fw_sequence){
        fw_float(ends[0]), fw_float(single ? 0 : (ends[1] - ends[0]) / (double)(*count - 1)),
        single ? 1 : *count / 2, ends[1]};
    state->base = base ? fw_real_part(base->as.scalar) : 0;
    return FW_OK;
}

static fw_status infer_sequence(fw_plan *plan, const fw_arg *args) {
    const bool has_step = *(const sequence_kind *)plan->overload->op->details <= CLOSED;
    bool whole = has_step;
    for (int i = 0; i < 3; i++)
        whole &= args[i].as.scalar.kind <= FW_SCALAR_INT;
    fw_dtype dtype = FW_INT64;
    int64_t count = 0;
    FW_TRY(take_dtype(plan, args, whole ? FW_INT64 : plan->context->default_dtype, &dtype));
    FW_TRY((has_step ? count_steps : space_evenly)(plan, args, dtype, &count));
    fw_describe_output(plan, 0, dtype, 1, &count);
    return FW_OK;
}

static fw_status lower_sequence(fw_plan *plan) {
    sequence_state *state = plan->state;
    const bool geometric = *(const sequence_kind *)plan->overload->op->details == GEOMETRIC,
               single = !geometric && fw_result_of(plan)->dtype == FW_FLOAT32;
    const fw_dtype floats = single ? FW_FLOAT32 : FW_FLOAT64;
    fw_view view;
    FW_TRY(fw_require_dense(plan, 0, state->numbers.start.kind == FW_SCALAR_INT ? FW_INT64 : floats,
                            &view));
    FW_TRY(fw_add_node(plan, fw_schedule_sequence, &state->numbers));
    if (!geometric)
        return FW_OK;
    return fw_add_inner(plan, "pow.Scalar",
                        FW_ARGS(fw_arg_scalar(fw_float(state->base)), fw_arg_view(&view)), &view);
}

static fw_status infer_eye(fw_plan *plan, const fw_arg *args) {
    fw_dtype dtype = FW_FLOAT32;
    int64_t sizes[2];
    FW_TRY(take_dtype(plan, args, plan->context->default_dtype, &dtype));
    FW_TRY(fw_take_int(plan, args, 0, 0, FW_MAX_BYTES, &sizes[0]));
    FW_TRY(
        fw_take_int(plan, args, plan->overload->parameter_count > 1, 0, FW_MAX_BYTES, &sizes[1]));
    fw_describe_output(plan, 0, dtype, 2, sizes);
    return FW_OK;
}

static fw_status lower_eye(fw_plan *plan) {
    fw_view view = fw_view_of(plan, 0);
    FW_TRY(fw_add_fill(plan, &view, fw_int(0)));
    fw_take_diagonal(&view);
    return fw_add_fill(plan, &view, fw_int(1));
}

static const fw_driver sequence = {sizeof(sequence_state), .overlap = FW_CHECKS_OVERLAP,
                                   .dtypes = fw_takes_numbers, .infer = infer_sequence,
                                   .lower = lower_sequence},
                       eye = {.overlap = FW_CHECKS_OVERLAP,
                              .dtypes = fw_takes_any_dtype,
                              .infer = infer_eye,
                              .lower = lower_eye};

#include "aten/factories/operators.ops.h"
