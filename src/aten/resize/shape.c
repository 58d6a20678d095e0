#include "aten/resize/shape.h"

#include <math.h>

#include "base/layout.h"

enum { OUTPUT_SIZE = 1, INPUT_SIZE = 2 };

static fw_status take_scale(fw_plan *plan, const fw_arg *args, int parameter, double *scale) {
    *scale = 0;
    if (args[parameter].kind == FW_ARG_SCALAR)
        fw_convert_scalar(args[parameter].as.scalar, FW_FLOAT64, scale);
    if (isfinite(*scale))
        return FW_OK;
    plan->raises = FW_EXCEPTION_RUNTIME;
    return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` is %g, but must be finite",
                     plan->overload->op->parameters[parameter].name, *scale);
}

static fw_status take_input_size(const fw_plan *plan, const fw_arg *args, int rank,
                                 int64_t *sizes) {
    FW_TRY(fw_take_ints(plan, args, INPUT_SIZE, (fw_list_rule){rank, 0, INT64_MAX, false}, sizes));
    for (int axis = 2; axis < rank; axis++)
        if (sizes[axis] == 0)
            return FW_REFUSE(plan, FW_ERROR_VALUE,
                             "size %d of `input_size` is 0, but must be positive", axis);
    return FW_OK;
}

fw_status fw_infer_resize(fw_plan *plan, const fw_arg *args, const fw_resize_rules *rules,
                          fw_resize_axis *axes) {
    const int rank = rules->axes + 2;
    const fw_tensor *given = &plan->tensors[0];
    fw_tensor *result = &plan->tensors[1], gradient;
    FW_TRY(fw_check_rank(plan, 0, rank, rank));
    FW_TRY(fw_check_dtype(plan, 0, rules->dtypes));
    fw_copy_shape(result, given);
    FW_TRY(rules->backward ? take_input_size(plan, args, rank, result->sizes)
                           : fw_check_not_empty(plan, 0, 1));
    const fw_tensor *input = rules->backward ? result : given;
    fw_tensor *output = rules->backward ? &gradient : result;
    fw_copy_shape(output, input);
    FW_TRY(fw_take_ints(plan, args, OUTPUT_SIZE, (fw_list_rule){rules->axes, 1, INT64_MAX, false},
                        output->sizes + 2));
    if (rules->backward)
        FW_TRY(fw_check_shape(plan, 0, output));
    for (int i = 0; i < rules->axes; i++) {
        axes[i] = (fw_resize_axis){input->sizes[2 + i], output->sizes[2 + i], 0};
        FW_TRY(take_scale(plan, args, plan->overload->parameter_count - rules->axes + i,
                          &axes[i].scale));
    }
    fw_set_suggested_strides(result, rules->keeps_channels_last ? given : NULL);
    return FW_OK;
}

unsigned fw_resize_dtypes(const fw_operator *op) {
    return ((const fw_resize_rules *)op->details)->dtypes;
}
