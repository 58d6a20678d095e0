// The gradient of an embedding bag's table.
#include "aten/arguments.h"
#include "aten/expression.h"
#include "aten/index/bags.h"
#include "aten/index/putting.h"

enum { GRADIENT, INDICES, OWNERS, SIZES, WINNERS, WEIGHTS, RESULT };

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    fw_bags *how = plan->state;
    const fw_tensor *gradient = &plan->tensors[GRADIENT];
    int64_t rows = 0;
    FW_TRY(fw_take_bag_options(plan, args, how));
    FW_TRY(fw_take_int(plan, args, 5, 0, FW_MAX_BYTES, &rows));
    FW_TRY(fw_check_dtype(plan, GRADIENT, FW_FLOATS));
    FW_TRY(fw_check_rank(plan, GRADIENT, 2, 2));
    FW_TRY(fw_check_rank(plan, INDICES, 1, 1));
    FW_TRY(fw_check_sample_weights(plan, WEIGHTS, how->mode, INDICES));
    for (int i = INDICES; i <= WINNERS; i++)
        FW_TRY(fw_check_dtype(plan, i, FW_INDEX_DTYPES));
    // PyTorch divides by the counts of other indices than these.
    if (args[6].as.scalar.integer || rows == 0)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "there is no kernel for %s",
                         rows ? "`scale_grad_by_freq`" : "an empty table");
    plan->raises = FW_EXCEPTION_RUNTIME;
    fw_describe_output(plan, 0, gradient->dtype, 2, (int64_t[]){rows, gradient->sizes[1]});
    if (how->mode != FW_BAG_SUM)
        FW_TRY(fw_check_sizes(plan, SIZES, 1, gradient->sizes));
    return how->mode == FW_BAG_MAX ? fw_check_shape(plan, WINNERS, gradient)
                                   : fw_check_shape(plan, OWNERS, &plan->tensors[INDICES]);
}

// For a mean each row is divided by its bag's size. That of an empty bag is cleared.
static fw_status scale_gradient(fw_plan *plan, fw_bag_mode mode, fw_view *scaled) {
    const fw_view gradient = fw_view_of(plan, GRADIENT);
    fw_view sizes = fw_view_of(plan, SIZES);
    fw_expression e;
    fw_lay_along(&sizes, &gradient.tensor, 0);
    FW_TRY(fw_start_expression(&e, plan, gradient.tensor.dtype, FW_VIEWS(&gradient, &sizes), 1));
    FW_TRY(fw_make_temporary(plan, e.dtype, 2, gradient.tensor.sizes, scaled));
    fw_value *row = mode == FW_BAG_MEAN ? fw_over(&e, e.in[0], e.in[1]) : e.in[0];
    return fw_assign(&e, scaled,
                     fw_where(&e, FW_TERM(&e, is_nonzero, 1, 0, e.in[1]), row, fw_number(&e, 0)));
}

static fw_status add_to_winners(fw_plan *plan, const fw_view *result, const fw_view *source) {
    fw_putting put = {fw_plain_put(0, FW_ADD), .target = *result,
                      .index = fw_view_of(plan, WINNERS), .source = *source};
    return fw_add_put(plan, &put);
}

static fw_status take_in_order(fw_plan *plan, int tensor, fw_dtype dtype, const fw_view *order,
                               fw_view *ordered) {
    fw_view given;
    FW_TRY(fw_require_dense(plan, tensor, dtype, &given));
    FW_TRY(fw_make_temporary(plan, dtype, 1, order->tensor.sizes, ordered));
    return fw_add_inner(plan, "index_select",
                        FW_ARGS(fw_arg_view(&given), fw_arg_int(0), fw_arg_view(order)), ordered);
}

static fw_status add_to_picks(fw_plan *plan, const fw_view *result, const fw_view *source) {
    fw_view views[] = {*source, fw_view_of(plan, INDICES), [FW_ROWS_WEIGHTS] = fw_no_operand(),
                       *result};
    fw_put how = fw_plain_put(0, FW_ADD);
    how.overwrites = true;
    how.skipped = ((const fw_bags *)plan->state)->skipped;
    // An index that is in no bag has their number.
    FW_TRY(fw_inspect_index(plan, OWNERS, source->tensor.sizes[0] + 1, false));
    FW_TRY(fw_make_rows_dense(plan, views));
    FW_TRY(fw_sort_index(plan, &views[FW_ROWS_INDEX], &views[FW_ROWS_SORTED]));
    const fw_view order = views[FW_ROWS_PICKS];
    FW_TRY(take_in_order(plan, OWNERS, FW_INT64, &order, &views[FW_ROWS_PICKS]));
    if (fw_is_given(plan, WEIGHTS))
        FW_TRY(take_in_order(plan, WEIGHTS, fw_compute_dtype(source->tensor.dtype), &order,
                             &views[FW_ROWS_WEIGHTS]));
    return fw_add_row_sums(plan, how, views);
}

static fw_status lower(fw_plan *plan) {
    const fw_bag_mode mode = ((const fw_bags *)plan->state)->mode;
    fw_view source = fw_view_of(plan, GRADIENT), result;
    const bool adds = plan->spans[GRADIENT].count > 0 && plan->spans[INDICES].count > 0;
    if (adds && mode != FW_BAG_SUM)
        FW_TRY(scale_gradient(plan, mode, &source));
    FW_TRY(fw_require_dense(plan, RESULT, source.tensor.dtype, &result));
    FW_TRY(fw_add_fill(plan, &result, fw_int(0)));
    if (!adds)
        return FW_OK;
    return (mode == FW_BAG_MAX ? add_to_winners : add_to_picks)(plan, &result, &source);
}

static const fw_driver driver = {sizeof(fw_bags), .overlap = FW_READS_COPIES,
                                 .dtypes = fw_takes_floats, .infer = infer, .lower = lower};

#include "aten/index/bag_gradient.ops.h"
