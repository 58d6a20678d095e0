// Random numbers. PyTorch fills a tensor in the order of its memory, and so do these.
#include <math.h>

#include "aten/arguments.h"
#include "aten/lowering.h"
#include "base/layout.h"
#include "engines/random/random.h"

// Some release after 2.10 began to draw halves as float32, and to keep `to` out of uniform samples.
// Before this one, which is known to, PyTorch keeps the calls in which that could show.
enum { DRAWS_HALVES_WIDE = 216 };

typedef struct {
    fw_status (*describe)(fw_plan *plan, const fw_arg *args, fw_random *what);
    unsigned dtypes;
} variety;

static double number_at(const fw_arg *args, int parameter) {
    return fw_real_part(args[parameter].as.scalar);
}

static double round_to(fw_dtype dtype, double value) {
    double element = 0;
    fw_store_scalar(dtype, &element, fw_float(value));
    return fw_load_scalar(dtype, &element).real;
}

static fw_status check_release(const fw_plan *plan, bool has_changed) {
    return has_changed && plan->context->torch_release < DRAWS_HALVES_WIDE
               ? FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "%s may draw other values",
                           "this release of PyTorch")
               : FW_OK;
}

static fw_status describe_uniform(fw_plan *plan, const fw_arg *args, fw_random *what) {
    const fw_dtype dtype = plan->tensors[0].dtype;
    const double low = number_at(args, 1), high = number_at(args, 2),
                 largest = fw_largest_float(dtype);
    if (!(fabs(low) <= largest))
        return fw_refuse_scalar(plan, "from", dtype);
    if (!(fabs(high) <= largest))
        return fw_refuse_scalar(plan, "to", dtype);
    if (low > high)
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`from` is %g, which is above `to`, %g", low, high);
    const fw_dtype lanes = fw_compute_dtype(dtype);
    what->distribution = FW_UNIFORM;
    what->low = round_to(lanes, low);
    what->high = round_to(lanes, high);
    const double width = round_to(lanes, what->high - what->low);
    if (high - low > largest || isinf(width))
        return fw_refuse_scalar(plan, "to - from", dtype);
    const double last_unit = 1 - ldexp(1, -fw_traits_of(lanes)->digits),
                 last = round_to(lanes, fma(last_unit, width, what->low));
    return check_release(plan, fw_is_half(dtype) || last >= what->high);
}

static fw_status describe_normal(fw_plan *plan, const fw_arg *args, fw_random *what) {
    const fw_tensor *self = &plan->tensors[0];
    what->mean = number_at(args, 1);
    what->deviation = number_at(args, 2);
    if (!(what->deviation >= 0))
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`std` is %g, not 0 or more", what->deviation);
    const bool by_groups = fw_is_contiguous(self) && fw_element_count(self) >= FW_NORMAL_GROUP;
    what->distribution = by_groups ? FW_NORMAL : FW_NORMAL_PAIRS;
    return check_release(plan, by_groups && fw_is_half(self->dtype));
}

static fw_status describe_exponential(fw_plan *plan, const fw_arg *args, fw_random *what) {
    const double rate = number_at(args, 1);
    if (!(rate > 0))
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`lambd` is %g, not positive", rate);
    what->distribution = FW_EXPONENTIAL;
    what->mean = 1 / rate;
    return FW_OK;
}

// The largest integer up to which a dtype has them all.
static int64_t last_integer(fw_dtype dtype) {
    return (int64_t)((UINT64_C(1) << fw_traits_of(dtype)->digits) - fw_is_integral(dtype));
}

static int64_t first_integer(fw_dtype dtype) {
    return fw_traits_of(dtype)->is_signed ? -last_integer(dtype) - fw_is_integral(dtype) : 0;
}

static fw_status describe_any_integer(fw_plan *plan, const fw_arg *args, fw_random *what) {
    (void)args;
    const fw_dtype dtype = plan->tensors[0].dtype;
    what->distribution = fw_size_of(dtype) == 8 ? FW_LARGE_INTEGERS : FW_SMALL_INTEGERS;
    what->range = (uint64_t)last_integer(dtype) + 1;
    return FW_OK;
}

// PyTorch takes wider ranges of floats too, with a warning.
static fw_status describe_integers(fw_plan *plan, const fw_arg *args, fw_random *what) {
    // From here on, one word would favour the low values by more than a sixteenth.
    enum { LARGE_RANGE = 1 << 28 };
    const fw_dtype dtype = plan->tensors[0].dtype;
    const fw_arg *from = fw_named_argument(plan, args, FW_NAME_from),
                 *to = fw_named_argument(plan, args, FW_NAME_to);
    const int64_t first = from ? from->as.scalar.integer : 0;
    if (first < first_integer(dtype) ||
        first > last_integer(dtype) - !(to || fw_is_integral(dtype)))
        return fw_refuse_scalar(plan, "from", dtype);
    if (to && to->as.scalar.integer <= first)
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` is not above `from`", "to");
    const int64_t last = to ? to->as.scalar.integer - 1 : last_integer(dtype);
    if (last > last_integer(dtype))
        return fw_refuse_scalar(plan, "to - 1", dtype);
    what->range = (uint64_t)last - (uint64_t)first + 1;
    // For all of int64, PyTorch takes the bits as they are.
    what->base = what->range ? first : 0;
    what->distribution =
        what->range == 0 || what->range >= LARGE_RANGE ? FW_LARGE_INTEGERS : FW_SMALL_INTEGERS;
    return FW_OK;
}

static fw_status describe_bernoulli(fw_plan *plan, const fw_arg *args, fw_random *what) {
    what->distribution = FW_BERNOULLI;
    what->probability = number_at(args, 1);
    return what->probability >= 0 && what->probability <= 1
               ? FW_OK
               : FW_REFUSE(plan, FW_ERROR_VALUE, "`p` is %g, not from 0 to 1", what->probability);
}

static fw_status describe_bernoulli_each(fw_plan *plan, const fw_arg *args, fw_random *what) {
    (void)args;
    const fw_tensor *self = &plan->tensors[0], *p = &plan->tensors[1];
    FW_TRY(fw_check_dtype(plan, 1, FW_FLOATS));
    fw_tensor shape;
    fw_copy_shape(&shape, self);
    if (!fw_broadcast(&shape, p) || !fw_same_shape(&shape, self))
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`p` has shape %s, but `self` has %s",
                         fw_show_shape(p).text, fw_show_shape(self).text);
    what->distribution = FW_BERNOULLI_EACH;
    return FW_OK;
}

// PyTorch multiplies by noise that is laid out as the input is, and divided by 1 - p in its dtype.
static fw_status describe_dropout(fw_plan *plan, const fw_arg *args, fw_random *what) {
    FW_TRY(describe_bernoulli(plan, args, what));
    fw_tensor *input = &plan->tensors[0], *out = &plan->tensors[1], *mask = &plan->tensors[2];
    const double kept = 1 - what->probability;
    what->distribution = FW_DROPOUT;
    what->probability = kept;
    what->scale =
        kept > 0 ? round_to(input->dtype, 1 / round_to(fw_compute_dtype(input->dtype), kept)) : 0;
    fw_copy_shape(mask, input);
    fw_set_preserved_strides(mask, input);
    fw_copy_shape(out, input);
    fw_set_elementwise_strides(out, (const fw_tensor *[]){input, mask}, 2, 0);
    mask->dtype = FW_BOOL;
    return FW_OK;
}

static unsigned dtypes(const fw_operator *op) { return ((const variety *)op->details)->dtypes; }

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    const variety *own = plan->overload->op->details;
    const fw_arg *generator = fw_named_argument(plan, args, FW_NAME_generator);
    if (!generator)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` is needed: there is no default one",
                         "generator");
    FW_TRY(fw_check_dtype(plan, 0, own->dtypes));
    fw_random *what = plan->state;
    *what = (fw_random){.source = fw_source_of(generator->as.generator)};
    fw_copy_shape(&plan->tensors[plan->input_count], &plan->tensors[0]);
    return own->describe(plan, args, what);
}

// A view of a tensor in the shape and the dense layout of `order`, which may take a temporary.
static fw_status view_in_order(fw_plan *plan, int tensor, const fw_tensor *order, fw_view *view) {
    fw_tensor wanted;
    fw_copy_descriptor(&wanted, order);
    wanted.dtype = plan->tensors[tensor].dtype;
    if (fw_same_shape(&plan->tensors[tensor], order))
        return fw_require_layout(plan, tensor, &wanted, view);
    fw_copy_descriptor(&view->tensor, &wanted);
    FW_TRY(fw_new_temporary(fw_program_of(plan), view));
    const fw_view narrow = fw_view_of(plan, tensor);
    return fw_add_copy(plan, view, &narrow);
}

static fw_status lower(fw_plan *plan) {
    enum { MOST_TENSORS = 3 };
    const int first = plan->overload->op->parameters[0].unread;
    fw_tensor order;
    fw_copy_descriptor(&order, &plan->tensors[0]);
    fw_set_preserved_strides(&order, &plan->tensors[0]);
    fw_view views[MOST_TENSORS];
    for (int tensor = first; tensor < plan->tensor_count; tensor++)
        FW_TRY(view_in_order(plan, tensor, &order, &views[tensor - first]));
    const fw_node_request request = {fw_schedule_random,
                                     plan->state,
                                     views,
                                     plan->tensor_names + first,
                                     plan->input_count - first,
                                     plan->tensor_count - plan->input_count};
    return fw_add_node_on(plan, &request);
}

static const fw_driver driver = {.state_size = sizeof(fw_random),
                                 .elementwise = true,
                                 .overlap = FW_CHECKS_OVERLAP,
                                 .dtypes = dtypes,
                                 .infer = infer,
                                 .lower = lower};

#include "aten/random/operators.ops.h"
