// From values to how often each occurs, and back: bincount, histc and repeat_interleave.
#include <math.h>

#include "aten/ahead.h"
#include "aten/arguments.h"
#include "aten/expression.h"
#include "aten/index/putting.h"
#include "engines/index/histogram.h"
#include "engines/index/repeat.h"

enum { SELF, WEIGHTS };

static fw_status infer_bincount(fw_plan *plan, const fw_arg *args) {
    const fw_dtype weight = plan->tensors[WEIGHTS].dtype;
    int64_t length = 0;
    FW_TRY(fw_check_dtype(plan, SELF, FW_INTEGERS));
    FW_TRY(fw_check_rank(plan, SELF, 1, 1));
    FW_TRY(fw_take_int(plan, args, 2, 0, FW_MAX_BYTES, &length));
    const bool is_empty = plan->spans[SELF].count == 0,
               weighs = fw_is_given(plan, WEIGHTS) && !is_empty;
    if (weighs) {
        FW_TRY(fw_check_dtype(plan, WEIGHTS, FW_REALS));
        FW_TRY(fw_check_shape(plan, WEIGHTS, &plan->tensors[SELF]));
    }
    if (!is_empty) {
        fw_tensor input;
        int64_t least = 0, most = 0;
        FW_TRY(fw_read_ahead(plan, SELF, args, &input));
        FW_TRY(fw_find_ends_ahead(plan, &input, &least, &most));
        if (least < 0 || most >= FW_MAX_BYTES)
            return FW_REFUSE(plan, FW_ERROR_VALUE,
                             "`%s` holds a number that is negative, or too large", "self");
        length = fw_max(length, most + 1);
    }
    const fw_dtype sums = weight == FW_FLOAT32 ? FW_FLOAT32 : FW_FLOAT64;
    fw_describe_output(plan, 0, weighs ? sums : FW_INT64, 1, &length);
    plan->raises = FW_EXCEPTION_RUNTIME;
    return FW_OK;
}

static fw_status add_histogram(fw_plan *plan, const fw_view *numbers, const fw_view *counts) {
    const fw_view views[] = {*numbers, *counts};
    return fw_add_node_on(plan, &(fw_node_request){fw_schedule_histogram, NULL, views, NULL, 1, 1});
}

// A histogram for each worker would cost more than it saves if most bins are empty.
static fw_status lower_bincount(fw_plan *plan) {
    const fw_dtype dtype = fw_result_of(plan)->dtype;
    const int64_t count = plan->spans[SELF].count, length = fw_result_of(plan)->sizes[0];
    fw_putting put = {fw_plain_put(0, FW_ADD), .index = fw_view_of(plan, SELF)};
    FW_TRY(
        fw_make_dense(plan, put.index.tensor.dtype == FW_INT64 ? FW_INT64 : FW_INT32, &put.index));
    FW_TRY(fw_require_contiguous(plan, plan->input_count, &put.target));
    if (dtype == FW_INT64 && length <= count)
        return add_histogram(plan, &put.index, &put.target);
    FW_TRY(fw_add_fill(plan, &put.target, fw_int(0)));
    if (dtype == FW_INT64) {
        FW_TRY(fw_new_constant(fw_program_of(plan), dtype, fw_int(1), &put.source));
        fw_expand(&put.source, &put.index.tensor);
    } else {
        FW_TRY(fw_require_dense(plan, WEIGHTS, dtype, &put.source));
    }
    return fw_add_put(plan, &put);
}

typedef struct {
    double low, high;
} range;

static fw_status infer_histc(fw_plan *plan, const fw_arg *args) {
    const range given = *(range *)plan->state =
        (range){fw_real_part(args[2].as.scalar), fw_real_part(args[3].as.scalar)};
    const fw_dtype dtype = plan->tensors[SELF].dtype;
    int64_t bins = 0;
    FW_TRY(fw_check_dtype(plan, SELF, FW_FULL_FLOATS));
    FW_TRY(fw_take_int(plan, args, 1, 1, 1 << 24, &bins));
    if (!(given.low <= given.high && fmax(-given.low, given.high) <= fw_largest_float(dtype)))
        return FW_REFUSE(plan, FW_ERROR_VALUE,
                         "the range from %g to %g is not finite, or runs backwards", given.low,
                         given.high);
    fw_describe_output(plan, 0, dtype, 1, &bins);
    return FW_OK;
}

// An empty range stands for that of the data. If that is empty too, it is widened by 1 on each
// side.
static fw_status find_ends(fw_plan *plan, fw_view *ends) {
    const range *given = plan->state;
    const fw_view self = fw_view_of(plan, SELF);
    const fw_dtype dtype = self.tensor.dtype;
    for (int i = 0; i < 2; i++)
        FW_TRY(given->low < given->high
                   ? fw_new_constant(fw_program_of(plan), dtype,
                                     fw_float(i ? given->high : given->low), &ends[i])
                   : fw_make_temporary(plan, dtype, 0, NULL, &ends[i]));
    if (given->low < given->high)
        return FW_OK;
    fw_expression e;
    FW_TRY(fw_add_inner(plan, "aminmax", FW_ARGS(fw_arg_view(&self)), ends));
    FW_TRY(fw_start_expression(&e, plan, dtype, FW_VIEWS(ends, ends + 1), 0));
    fw_value *widest = FW_TERM(&e, maximum, 2, 0, FW_TERM(&e, negative, 1, 0, e.in[0]), e.in[1]);
    FW_TRY(fw_demand(&e, FW_TERM(&e, less, 2, 0, widest, fw_number(&e, INFINITY)),
                     "the range of `self` is not finite"));
    FW_TRY(fw_start_expression(&e, plan, dtype, FW_VIEWS(ends, ends + 1), 2));
    fw_value *margin = FW_TERM(&e, equal, 2, 0, e.in[0], e.in[1]);
    FW_TRY(fw_assign(&e, ends, fw_minus(&e, e.in[0], margin)));
    return fw_assign(&e, ends + 1, fw_plus(&e, e.in[1], margin));
}

// What is out of range is counted in one more bin.
static fw_status lower_histc(fw_plan *plan) {
    const fw_view self = fw_view_of(plan, SELF), result = fw_view_of(plan, plan->input_count);
    const int64_t bins = result.tensor.sizes[0];
    if (plan->spans[SELF].count == 0)
        return fw_add_fill(plan, &result, fw_int(0));
    fw_view ends[2], numbers, counts;
    fw_expression e;
    FW_TRY(find_ends(plan, ends));
    FW_TRY(fw_make_temporary(plan, FW_INT32, self.tensor.rank, self.tensor.sizes, &numbers));
    FW_TRY(fw_make_temporary(plan, FW_INT64, 1, (int64_t[]){bins + 1}, &counts));
    FW_TRY(fw_start_expression(&e, plan, self.tensor.dtype, FW_VIEWS(&self, ends, ends + 1), 1));
    fw_value *x = e.in[0], *low = e.in[1], *high = e.in[2], *beyond = fw_number(&e, (double)bins),
             *last = fw_number(&e, (double)(bins - 1));
    fw_value *place =
        fw_over(&e, fw_times(&e, fw_minus(&e, x, low), beyond), fw_minus(&e, high, low));
    place = fw_where(&e, FW_TERM(&e, less, 2, 0, place, last), place, last);
    FW_TRY(fw_assign(&e, &numbers, fw_where(&e, fw_is_between(&e, x, low, high), place, beyond)));
    FW_TRY(add_histogram(plan, &numbers, &counts));
    counts.tensor.sizes[0] = bins;
    return fw_add_copy(plan, &result, &counts);
}

static unsigned takes_indices(const fw_operator *op) {
    (void)op;
    return FW_INDEX_DTYPES;
}

static fw_status infer_repeat(fw_plan *plan, const fw_arg *args) {
    int64_t length = 0;
    FW_TRY(fw_check_dtype(plan, SELF, FW_INDEX_DTYPES));
    FW_TRY(fw_check_rank(plan, SELF, 1, 1));
    if (args[1].kind == FW_ARG_NONE) {
        fw_tensor input, sum = {&length, .dtype = FW_INT64};
        FW_TRY(fw_read_ahead(plan, SELF, args, &input));
        FW_TRY(fw_call_ahead(plan, "sum.out", FW_ARGS(fw_arg_tensor(&input), fw_arg_tensor(&sum))));
    } else {
        length = args[1].as.scalar.integer;
    }
    // An empty result is never run, so nothing would check the counts.
    if (length < 1 && plan->spans[SELF].count > 0)
        fw_leave_to_torch(&plan->context->verdict, FW_NO_INDEX_IS_READ);
    fw_describe_output(plan, 0, plan->tensors[SELF].dtype, 1,
                       (int64_t[]){plan->spans[SELF].count ? length : 0});
    plan->raises = FW_EXCEPTION_LATE;
    return FW_OK;
}

static fw_status lower_repeat(fw_plan *plan) {
    for (int i = 0; i < 2; i++)
        FW_TRY(fw_require_dense(plan, i, FW_INT64, NULL));
    return fw_add_node(plan, fw_schedule_repeat, NULL);
}

static unsigned takes_integers(const fw_operator *op) {
    (void)op;
    return FW_INTEGERS;
}

// clang-format off
#define DRIVER(name, takes)                                                                        \
    {sizeof(range), .overlap = FW_READS_COPIES, .dtypes = (takes),                                 \
     .infer = infer_##name, .lower = lower_##name}
// clang-format on
static const fw_driver bincount = DRIVER(bincount, takes_integers),
                       histc = DRIVER(histc, fw_takes_full_floats),
                       repeat = DRIVER(repeat, takes_indices);

#include "aten/sets/counts.ops.h"
