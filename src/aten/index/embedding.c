// The gradient of an embedding.
#include "aten/arguments.h"
#include "aten/index/putting.h"

enum { GRADIENT, INDEX, RESULT };

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    const fw_tensor *gradient = &plan->tensors[GRADIENT];
    fw_put *how = plan->state;
    int64_t sizes[2];
    FW_TRY(fw_check_dtype(plan, GRADIENT, FW_FLOATS));
    FW_TRY(fw_check_dtype(plan, INDEX, FW_INDEX_DTYPES));
    FW_TRY(fw_check_rank(plan, GRADIENT, 1, FW_MAX_RANK));
    FW_TRY(fw_take_int(plan, args, 2, 0, FW_MAX_BYTES, &sizes[0]));
    const int64_t width = sizes[1] = gradient->sizes[gradient->rank - 1];
    if (width > 0 && plan->spans[GRADIENT].count / width != plan->spans[INDEX].count)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "`grad_output` has shape %s, which is not a row for each of `indices`, %s",
                         fw_show_shape(gradient).text, fw_show_shape(&plan->tensors[INDEX]).text);
    fw_describe_output(plan, 0, gradient->dtype, 2, sizes);
    *how = fw_plain_put(0, FW_ADD);
    how->skipped = args[3].as.scalar.integer;
    how->averages = args[4].as.scalar.integer != 0;
    fw_end_index_inference(plan);
    // PyTorch would count a stray index out of bounds.
    plan->raises = FW_EXCEPTION_INDEX;
    return FW_OK;
}

static fw_status add_rows(fw_plan *plan, const fw_putting *put) {
    fw_view views[] = {put->source, fw_view_of(plan, INDEX), [FW_ROWS_WEIGHTS] = fw_no_operand(),
                       put->target};
    fw_put how = put->how;
    how.overwrites = true;
    FW_TRY(fw_sort_index(plan, &views[FW_ROWS_INDEX], &views[FW_ROWS_SORTED]));
    return fw_add_row_sums(plan, how, views);
}

// Short rows are added element by element, and the padding's is then cleared again.
static fw_status lower(fw_plan *plan) {
    fw_putting put = {*(const fw_put *)plan->state, .index = fw_view_of(plan, INDEX)};
    const int64_t count = plan->spans[INDEX].count, skipped = put.how.skipped;
    FW_TRY(fw_require_contiguous(plan, GRADIENT, &put.source));
    FW_TRY(fw_require_contiguous(plan, RESULT, &put.target));
    FW_TRY(fw_add_fill(plan, &put.target, fw_int(0)));
    if (count == 0)
        return FW_OK;
    fw_reshape(&put.source, 2, (int64_t[]){count, put.target.tensor.sizes[1]});
    fw_reshape(&put.index, 1, &count);
    fw_lay_along(&put.index, &put.source.tensor, 0);
    const fw_tensor *tensors[] = {&put.source.tensor, &put.index.tensor, &put.target.tensor};
    if (put.how.averages || fw_is_half(put.target.tensor.dtype) ||
        !fw_is_contiguous(&plan->tensors[INDEX]) || fw_suits_row_sums(tensors, 0))
        return add_rows(plan, &put);
    FW_TRY(fw_add_put(plan, &put));
    if (skipped < 0 || skipped >= put.target.tensor.sizes[0])
        return FW_OK;
    fw_narrow(&put.target, 0, skipped, 1);
    return fw_add_fill(plan, &put.target, fw_int(0));
}

static const fw_driver gradient = {sizeof(fw_put), .overlap = FW_CHECKS_ALIASES,
                                   .dtypes = fw_takes_floats, .infer = infer, .lower = lower};

#include "aten/index/embedding.ops.h"
