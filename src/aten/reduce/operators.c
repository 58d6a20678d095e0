// The reductions: how each one's arguments become a request to the driver.
#include <math.h>

#include "aten/arguments.h"
#include "aten/reduce/lower.h"
#include "base/layout.h"

typedef struct variety variety;

struct variety {
    // Completes the request, whose axes, reducer and finish are set, and describes the
    // outputs.
    fw_status (*describe)(fw_plan *plan, const fw_arg *args, fw_reduction *what);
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
        result->rank = 0;
        for (int axis = 0; axis < x->rank; axis++)
            if (what->keepdim || !(what->axes >> axis & 1))
                result->sizes[result->rank++] = what->axes >> axis & 1 ? 1 : x->sizes[axis];
        fw_set_contiguous_strides(result);
    }
}

static void set_total_dtype(fw_reduction *what, fw_dtype dtype) {
    what->dtype = dtype;
    what->storage = fw_is_integral(dtype) ? FW_INT64 : dtype;
}

static fw_status describe_total(fw_plan *plan, const fw_arg *args, fw_reduction *what) {
    const fw_arg *asked = fw_named_argument(plan, args, FW_NAME_dtype);
    const fw_dtype given = plan->tensors[0].dtype, dtype = asked                   ? asked->as.dtype
                                                           : fw_is_integral(given) ? FW_INT64
                                                                                   : given;
    if (fw_kind_of(dtype) == FW_SCALAR_COMPLEX ||
        (what->finish == FW_MEAN && fw_is_integral(dtype)))
        return FW_REFUSE(plan, FW_ERROR_TYPE, "the result cannot be %s", fw_dtype_name(dtype));
    set_total_dtype(what, dtype);
    // PyTorch's mean rounds no input to a half.
    if (what->finish == FW_MEAN && fw_is_half(dtype) && given != dtype)
        set_total_dtype(what, FW_FLOAT32);
    if (what->reducer == FW_NUMBERS && fw_is_integral(dtype) && !fw_is_integral(given))
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "floats with NaNs cannot be summed as %s",
                         fw_dtype_name(dtype));
    if (what->reducer == FW_NUMBERS && fw_is_integral(dtype))
        what->reducer = FW_SUM;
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

static fw_status describe_extreme(fw_plan *plan, const fw_arg *args, fw_reduction *what) {
    (void)args;
    const bool index_alone = what->reducer >= FW_FIRST_LARGEST && plan->overload->output_count == 1;
    what->first_part = index_alone;
    // The first true bool wins, and not the one with the largest byte.
    if (what->dtype == FW_BOOL && what->reducer >= FW_FIRST_LARGEST)
        what->map = FW_FORMULA(is_nonzero, 1, 0);
    if (plan->overload->output_count == 2)
        plan->overlap = FW_CHECKS_OVERLAP;
    describe_outputs(plan, index_alone ? FW_INT64 : what->dtype,
                     what->reducer == FW_RANGE ? what->dtype : FW_INT64);
    return check_has_elements(plan, what);
}

static fw_status describe_truth(fw_plan *plan, const fw_arg *args, fw_reduction *what) {
    (void)args;
    describe_outputs(plan, what->dtype == FW_UINT8 ? FW_UINT8 : FW_BOOL, FW_BOOL);
    what->dtype = what->storage = FW_BOOL;
    return FW_OK;
}

// Float32 adds a few ones exactly, and is narrower than int64.
static fw_status describe_count(fw_plan *plan, const fw_arg *args, fw_reduction *what) {
    (void)args;
    what->dtype = FW_BOOL;
    what->storage = FW_FLOAT32;
    describe_outputs(plan, FW_INT64, FW_INT64);
    return FW_OK;
}

static int64_t reduced_count(const fw_plan *plan, const fw_reduction *what) {
    int64_t count = 1;
    for (int axis = 0; axis < plan->tensors[0].rank; axis++)
        count *= what->axes >> axis & 1 ? plan->tensors[0].sizes[axis] : 1;
    return count;
}

static fw_status describe_spread(fw_plan *plan, const fw_arg *args, fw_reduction *what) {
    const fw_arg *correction = fw_named_argument(plan, args, FW_NAME_correction);
    what->parameter = correction ? fw_real_part(correction->as.scalar) : 1;
    plan->torch_warns =
        plan->spans[0].count == 0 || !((double)reduced_count(plan, what) > what->parameter);
    plan->casts_outputs = true;
    describe_outputs(plan, what->dtype, what->dtype);
    return FW_OK;
}

static fw_status describe_norm(fw_plan *plan, const fw_arg *args, fw_reduction *what) {
    const fw_arg *asked = fw_named_argument(plan, args, FW_NAME_dtype);
    const fw_dtype given = what->dtype, dtype = asked ? asked->as.dtype : given;
    const double order = what->parameter = fw_real_part(args[1].as.scalar);
    if (dtype != given &&
        (fw_kind_of(dtype) != FW_SCALAR_FLOAT || fw_size_of(dtype) <= fw_size_of(given)))
        return FW_REFUSE(plan, FW_ERROR_TYPE, "`dtype` is %s, which does not hold %s",
                         fw_dtype_name(dtype), fw_dtype_name(given));
    if (order < 0 || order == INFINITY)
        FW_TRY(check_has_elements(plan, what));
    describe_outputs(plan, dtype, dtype);
    what->dtype = what->storage = dtype;
    if (order == 0) {
        what->dtype = FW_BOOL;
        what->storage = FW_FLOAT32;
    } else if (order == 1 || reduced_count(plan, what) == 1) {
        what->reducer = FW_MAGNITUDES;
    } else if (isinf(order)) {
        what->map = FW_FORMULA(magnitude, 1, 0);
        what->reducer = order > 0 ? FW_LARGEST : FW_SMALLEST;
    } else if (order == 2) {
        what->reducer = FW_SQUARES;
        what->finish = FW_ROOT;
    } else {
        what->map = FW_FORMULA(power_of_magnitude, 1, 1);
        what->storage = fw_compute_dtype(dtype);
        what->finish = FW_ROOT;
    }
    return FW_OK;
}

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    const variety *kind = plan->overload->op->details;
    fw_reduction *what = plan->state;
    const fw_tensor *x = &plan->tensors[0];
    const fw_arg *dim = fw_named_argument(plan, args, FW_NAME_dim),
                 *keepdim = fw_named_argument(plan, args, FW_NAME_keepdim);
    FW_TRY(fw_check_dtype(plan, 0, kind->dtypes));
    *what = (fw_reduction){0,
                           keepdim && keepdim->as.scalar.integer,
                           x->dtype,
                           x->dtype,
                           FW_NO_FORMULA,
                           kind->reducer,
                           .finish = kind->finish};
    if (dim)
        FW_TRY(fw_take_axes(plan, args, (int)(dim - args), x, &what->axes));
    if (what->axes == 0 && !(dim && kind->empty_means_none))
        what->axes = ~0U;
    return kind->describe(plan, args, what);
}

static bool prefers_torch(const fw_plan *plan, const fw_reduction *what) {
    enum { FEW = 256, MANY = 16384 };
    const fw_tensor *x = &plan->tensors[0];
    const int64_t elements = plan->spans[0].count;
    if (plan->tier == FW_TIER_PORTABLE)
        return elements > FEW;
    // PyTorch multiplies in float32, and so twice as many at once. But it shares a lone result
    // among its threads, whose number then changes the bits.
    bool long_rows = false;
    for (int axis = 0; axis < x->rank; axis++)
        long_rows |= what->axes >> axis & 1 && x->strides[axis] == 1 && x->sizes[axis] > FEW;
    return what->reducer == FW_PRODUCT && what->storage == FW_FLOAT32 && long_rows &&
           elements > MANY && plan->spans[1].count > 1;
}

// Without a `dtype`, PyTorch sums in that of `out`.
static fw_status lower(fw_plan *plan) {
    const variety *kind = plan->overload->op->details;
    fw_reduction *what = plan->state;
    const fw_dtype out = fw_result_of(plan)->dtype;
    if (fw_kind_of(out) == FW_SCALAR_COMPLEX)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "the result cannot be %s",
                         fw_dtype_name(out));
    if (kind->describe == describe_total && !(what->finish == FW_MEAN && fw_is_half(out)))
        set_total_dtype(what, out);
    fw_view views[3];
    for (int i = 0; i < plan->tensor_count; i++)
        fw_take_view(&views[i], plan, i);
    FW_TRY(fw_add_reduction(plan, what, views, 1, plan->tensor_count - 1));
    plan->prefers_torch = prefers_torch(plan, what);
    return FW_OK;
}

static const fw_driver driver = {.state_size = sizeof(fw_reduction),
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
