// Products of matrices, of batches of them, of a matrix and a vector, and of two vectors.
#include "aten/arguments.h"
#include "aten/fusion.h"
#include "base/layout.h"
#include "base/tier.h"
#include "engines/gemm/matmul.h"

// Which axes a call's tensors have, besides the depth.
typedef struct {
    bool batches, rows, columns;
} product_axes;

// An absent axis is one of size 1.
static void describe(fw_plan *plan, int matrix, int index, product_axes has) {
    const fw_tensor *tensor = &plan->tensors[index],
                    *shape = matrix == FW_ADDEND ? fw_result_of(plan) : tensor;
    const bool present[] = {has.batches, has.rows, has.columns};
    int64_t strides[FW_COUNT(present)];
    for (int i = 0, axis = 0; i < (int)FW_COUNT(present); axis += present[i++])
        strides[i] = present[i] && shape->sizes[axis] > 1
                         ? fw_broadcast_stride(tensor, shape, axis) * fw_size_of(tensor->dtype)
                         : 0;
    fw_matmul *problem = plan->state;
    problem->tensors[matrix] = index;
    problem->offsets[matrix] = 0;
    problem->batch_strides[matrix] = strides[0];
    problem->each.matrices[matrix] = (fw_tile){NULL, tensor->dtype, strides[1], strides[2]};
}

static fw_status take_scale(const fw_plan *plan, const fw_arg *args, fw_name name, double *scale) {
    const fw_dtype dtype = fw_compute_dtype(plan->tensors[0].dtype);
    double element[2];
    const fw_arg *arg = fw_named_argument(plan, args, name);
    if (!fw_convert_scalar(arg->as.scalar, dtype, element))
        return fw_refuse_scalar(plan, plan->overload->op->parameters[arg - args].name, dtype);
    *scale = fw_load_scalar(dtype, element).real;
    return FW_OK;
}

static fw_status take_addend(fw_plan *plan, const fw_arg *args, fw_gemm *each) {
    const fw_tensor *result = &plan->tensors[3];
    FW_TRY(fw_check_broadcasts(plan, 0, result));
    FW_TRY(fw_check_same_dtype(plan, 1, 0));
    FW_TRY(take_scale(plan, args, FW_NAME_beta, &each->beta));
    FW_TRY(take_scale(plan, args, FW_NAME_alpha, &each->alpha));
    // As in BLAS, which PyTorch does not use for halves.
    if (each->alpha == 0 && !fw_is_half(result->dtype))
        each->depth = 0;
    return FW_OK;
}

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    const product_axes has = *(const product_axes *)plan->overload->op->details;
    const int left = plan->input_count - 2, right = left + 1;
    const fw_tensor *a = &plan->tensors[left], *b = &plan->tensors[right];
    fw_tensor *result = &plan->tensors[plan->input_count], wanted;
    fw_matmul *problem = plan->state;
    fw_gemm *each = &problem->each;
    FW_TRY(fw_check_dtype(plan, left, FW_FLOATS));
    FW_TRY(fw_check_same_dtype(plan, right, left));
    FW_TRY(fw_check_rank(plan, left, has.batches + has.rows + 1, has.batches + has.rows + 1));
    FW_TRY(
        fw_check_rank(plan, right, has.batches + has.columns + 1, has.batches + has.columns + 1));
    problem->batches = has.batches ? a->sizes[0] : 1;
    *each = (fw_gemm){.rows = has.rows ? a->sizes[has.batches] : 1, .alpha = 1};
    each->columns = has.columns ? b->sizes[b->rank - 1] : 1;
    each->depth = a->sizes[a->rank - 1];
    fw_copy_shape(&wanted, b);
    wanted.sizes[0] = problem->batches;
    wanted.sizes[has.batches] = each->depth;
    FW_TRY(fw_check_shape(plan, right, &wanted));
    fw_copy_shape(result, a);
    result->sizes[a->rank - 1] = each->columns;
    result->rank -= !has.columns;
    fw_set_contiguous_strides(result);
    return left > 0 ? take_addend(plan, args, each) : FW_OK;
}

static fw_status scale_addend(fw_plan *plan, double beta) {
    const fw_view addend = fw_view_of(plan, 0), result = fw_view_of(plan, plan->input_count);
    if (beta == 0)
        return fw_add_fill(plan, &result, fw_int(0));
    FW_TRY(fw_add_copy(plan, &result, &addend));
    return fw_add_inner(plan, "mul.Scalar",
                        FW_ARGS(fw_arg_view(&result), fw_arg_scalar(fw_float(beta))), &result);
}

static fw_status add_fused(fw_plan *plan, fw_matmul *problem) {
    fw_fusion *fusion = plan->fusion;
    fw_view views[3 + FW_MOST_EPILOGUE_INPUTS + 1];
    int inputs = plan->input_count;
    for (int i = 0; i < inputs; i++)
        fw_take_view(&views[i], plan, i);
    if (fusion->only_packs) {
        fusion->packed_size = fw_packed_matmul_size(problem, plan->tier);
        views[inputs] = *fusion->packed;
        return fw_add_node_on(
            plan, &(fw_node_request){fw_schedule_matmul_packing, problem, views, NULL, inputs, 1});
    }
    if (fusion->packed)
        views[inputs - 1] = *fusion->packed;
    problem->each.prepacked = problem->each.streams_right = problem->each.takes_triples =
        fusion->packed;
    problem->epilogue = fw_take_epilogue(fusion, views, &inputs);
    problem->tensors[FW_RESULT] = inputs;
    fw_take_view(&views[inputs], plan, plan->input_count);
    return fw_add_node_on(plan,
                          &(fw_node_request){fw_schedule_matmul, problem, views, NULL, inputs, 1});
}

static fw_status lower(fw_plan *plan) {
    fw_matmul *problem = plan->state;
    fw_gemm *each = &problem->each;
    if (each->depth == 0)
        return scale_addend(plan, each->beta);
    const product_axes has = *(const product_axes *)plan->overload->op->details;
    const int left = plan->input_count - 2, right = left + 1, result = right + 1;
    describe(plan, FW_LEFT, left, (product_axes){has.batches, has.rows, true});
    describe(plan, FW_RIGHT, right, (product_axes){has.batches, true, has.columns});
    describe(plan, FW_ADDEND, left > 0 ? 0 : result, has);
    describe(plan, FW_RESULT, result, has);
    problem->epilogue.chain = NULL;
    return plan->fusion ? add_fused(plan, problem) : fw_add_node(plan, fw_schedule_matmul, problem);
}

static void conform(const fw_plan *plan, int tensor, fw_tensor *wanted) {
    if (tensor == 0 && plan->input_count == 3)
        fw_copy_shape(wanted, fw_result_of(plan));
}

// clang-format off
#define DRIVER(adds)                                                                               \
    {sizeof(fw_matmul), .updates_self = (adds), .overlap = FW_READS_COPIES,                        \
     .takes_misaligned = true, .dtypes = fw_takes_floats, .infer = infer,                          \
     .lower = lower, .conform = conform}
// clang-format on
static const fw_driver product = DRIVER(false), accumulation = DRIVER(true);

#include "aten/matmul/operators.ops.h"
