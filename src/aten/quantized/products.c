// ATen's products with weights of 8 and 4 bits. They refuse the layouts that PyTorch does.
#include <inttypes.h>

#include "aten/arguments.h"
#include "aten/lowering.h"
#include "base/layout.h"
#include "engines/gemm/matmul.h"
#include "engines/quantized/quantized.h"

static unsigned takes_bytes(const fw_operator *op) {
    (void)op;
    return 1U << FW_INT8 | 1U << FW_UINT8;
}

static fw_status check_matrices(const fw_plan *plan, unsigned left, fw_dtype right) {
    FW_TRY(fw_check_rank(plan, 0, 2, 2));
    FW_TRY(fw_check_rank(plan, 1, 2, 2));
    FW_TRY(fw_check_dtype(plan, 0, left));
    return fw_check_dtype(plan, 1, 1U << right);
}

static fw_status check_contiguous(const fw_plan *plan, int tensor) {
    return fw_is_contiguous(&plan->tensors[tensor])
               ? FW_OK
               : FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "`%s` is not contiguous",
                           plan->tensor_names[tensor]);
}

static fw_status fill_with_zeros(fw_plan *plan) {
    const fw_view result = fw_view_of(plan, plan->input_count);
    return fw_add_fill(plan, &result, fw_int(0));
}

static fw_status infer_integers(fw_plan *plan, const fw_arg *args) {
    const int64_t *a = plan->tensors[0].sizes, *b = plan->tensors[1].sizes;
    const unsigned left = plan->context->torch_release < 212 ? 1U << FW_INT8 : takes_bytes(NULL);
    (void)args;
    FW_TRY(check_matrices(plan, left, FW_INT8));
    FW_TRY(fw_check_sizes(plan, 1, 2, (int64_t[]){a[1], b[1]}));
    fw_describe_output(plan, 0, FW_INT32, 2, (int64_t[]){a[0], b[1]});
    return FW_OK;
}

static fw_status lower_integers(fw_plan *plan) {
    return plan->tensors[0].sizes[1] ? fw_add_node(plan, fw_schedule_integer_product, NULL)
                                     : fill_with_zeros(plan);
}

static fw_status infer_bytes(fw_plan *plan, const fw_arg *args) {
    const fw_tensor *a = &plan->tensors[FW_SOURCE];
    const int64_t columns = plan->tensors[FW_CODES].sizes[0];
    (void)args;
    FW_TRY(check_matrices(plan, FW_SINGLES, FW_INT8));
    FW_TRY(fw_check_sizes(plan, FW_CODES, 2, (int64_t[]){columns, a->sizes[1]}));
    FW_TRY(check_contiguous(plan, FW_CODES));
    FW_TRY(fw_check_same_dtype(plan, FW_SCALES, FW_SOURCE));
    FW_TRY(fw_check_sizes(plan, FW_SCALES, 1, &columns));
    if (a->strides[1] != 1)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "%s", "the rows of `self` are not dense");
    fw_describe_output(plan, 0, a->dtype, 2, (int64_t[]){a->sizes[0], columns});
    return FW_OK;
}

// The engine of float products widens the bytes. Its sums are then scaled.
static fw_status lower_bytes(fw_plan *plan) {
    const fw_view result = fw_view_of(plan, plan->input_count),
                  scales = fw_view_of(plan, FW_SCALES);
    fw_view views[] = {fw_view_of(plan, FW_SOURCE), fw_view_of(plan, FW_CODES), result};
    const int64_t *sizes = result.tensor.sizes, depth = views[0].tensor.sizes[1];
    if (depth == 0)
        return fill_with_zeros(plan);
    if (result.tensor.dtype != FW_FLOAT32)
        FW_TRY(fw_make_temporary(plan, FW_FLOAT32, 2, sizes, &views[2]));
    const fw_tile sums = fw_matrix_like(&views[2].tensor);
    fw_matmul *problem = plan->state;
    *problem = (fw_matmul){{{fw_matrix_like(&views[0].tensor),
                             fw_flip_tile(fw_matrix_like(&views[1].tensor)), sums, sums},
                            .rows = sizes[0],
                            .columns = sizes[1],
                            .depth = depth,
                            .alpha = 1},
                           .batches = 1,
                           .tensors = {0, 1, 2, 2}};
    FW_TRY(
        fw_add_node_on(plan, &(fw_node_request){fw_schedule_matmul, problem, views, NULL, 2, 1}));
    return fw_add_inner(plan, "mul.Tensor", FW_ARGS(fw_arg_view(&views[2]), fw_arg_view(&scales)),
                        &result);
}

static fw_status infer_nibbles(fw_plan *plan, const fw_arg *args) {
    enum { COLUMN_MULTIPLE = 16 };
    const fw_tensor *a = &plan->tensors[FW_SOURCE], *scales = &plan->tensors[FW_SCALES];
    const int64_t columns = plan->tensors[FW_CODES].sizes[0], depth = a->sizes[1];
    fw_nibble_layout *layout = plan->state;
    layout->block = plan->context->int4_block;
    if (layout->block != 32 && layout->block != 64)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "%s", "`int4_block` is not 32 or 64");
    FW_TRY(check_matrices(plan, FW_SINGLES, FW_UINT8));
    FW_TRY(fw_take_int(plan, args, 2, 32, 256, &layout->group));
    if (layout->group & (layout->group - 1) || depth % layout->group || columns % COLUMN_MULTIPLE)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "`qGroupSize` must be a power of two that divides %" PRId64
                         " terms, and 16 must divide %" PRId64 " columns",
                         depth, columns);
    FW_TRY(fw_check_sizes(plan, FW_CODES, 2, (int64_t[]){columns, depth / 2}));
    FW_TRY(check_contiguous(plan, FW_SOURCE));
    FW_TRY(check_contiguous(plan, FW_CODES));
    FW_TRY(fw_check_same_dtype(plan, FW_SCALES, FW_SOURCE));
    FW_TRY(fw_check_rank(plan, FW_SCALES, 3, 3));
    FW_TRY(fw_check_sizes(plan, FW_SCALES, 3, (int64_t[]){scales->sizes[0], columns, 2}));
    fw_describe_output(plan, 0, a->dtype, 2, (int64_t[]){a->sizes[0], columns});
    plan->raises = FW_EXCEPTION_RUNTIME; // PyTorch would read past the scales' end.
    const int64_t groups = fw_max(scales->sizes[0], depth / layout->group);
    return fw_check_sizes(plan, FW_SCALES, 3, (int64_t[]){groups, columns, 2});
}

static fw_status lower_nibbles(fw_plan *plan) {
    if (plan->tensors[FW_SOURCE].sizes[1] == 0)
        return fill_with_zeros(plan);
    FW_TRY(fw_require_contiguous(plan, FW_SCALES, NULL));
    return fw_add_node(plan, fw_schedule_nibble_product, plan->state);
}

static const fw_driver integers = {.overlap = FW_READS_COPIES,
                                   .dtypes = takes_bytes,
                                   .infer = infer_integers,
                                   .lower = lower_integers};

static const fw_driver bytes = {sizeof(fw_matmul), .takes_misaligned = true,
                                .dtypes = fw_takes_singles, .infer = infer_bytes,
                                .lower = lower_bytes};

static const fw_driver nibbles = {sizeof(fw_nibble_layout), .takes_misaligned = true,
                                  .dtypes = fw_takes_singles, .infer = infer_nibbles,
                                  .lower = lower_nibbles};

#include "aten/quantized/products.ops.h"
