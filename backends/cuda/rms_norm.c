// Launching RMS norm. A row that a block can hold is read once. A longer one is read first for its
// total, and again by chunks.
#include "rows.h"

// Blocks of a backward for each multiprocessor, which is as many as its registers hold. Each more
// would add a row of partial sums.
enum { BACKWARD_BLOCKS = 2 };

static fw_failure describe_forward(const fw_launch *launch, fw_cuda_norm *p) {
    const size_t last = launch->arg_count - 1;
    const fw_tensor *x = launch->args[0].as.tensor, *weight = fw_optional_input(launch, last - 1);
    const fw_tensor *tensors[] = {x,
                                  launch->output_count > 2 ? launch->args[1].as.tensor : NULL,
                                  weight,
                                  &launch->outputs[1],
                                  &launch->outputs[0],
                                  fw_optional_output(launch, 2)};
    const int inner = weight ? weight->rank : 1;
    p->eps = fw_real_part(launch->args[last].as.scalar);
    return fw_describe_rows(launch, tensors, FW_COUNT(tensors), inner,
                            fw_length_from(x, x->rank - inner), &p->rows);
}

static fw_failure describe_backward(const fw_launch *launch, fw_cuda_norm *p) {
    const fw_tensor *x = launch->args[1].as.tensor, *weight = fw_optional_input(launch, 3),
                    *grad_weight = fw_optional_output(launch, 1);
    const fw_tensor *tensors[] = {x, launch->args[0].as.tensor, weight, launch->args[2].as.tensor,
                                  fw_optional_output(launch, 0)};
    const int inner = weight ? weight->rank : 1;
    if (grad_weight)
        p->grad_weight = (fw_cuda_row_operand){grad_weight->data, grad_weight->dtype, {0}};
    const fw_failure reason = grad_weight ? fw_check_row(grad_weight, inner) : NULL;
    return reason ? reason
                  : fw_describe_rows(launch, tensors, FW_COUNT(tensors), inner,
                                     fw_length_from(x, x->rank - inner), &p->rows);
}

static bool sums_weight(const fw_launch *launch, const fw_cuda_norm *p) {
    return p->backward && fw_optional_output(launch, 1);
}

// Also sets `bytes`, the workspace that it takes.
static fw_failure describe(const fw_launch *launch, char *workspace, fw_cuda_norm *p,
                           size_t *bytes) {
    *p = (fw_cuda_norm){.backward = launch->args[launch->arg_count - 1].kind == FW_ARG_INTS};
    const fw_failure reason = (p->backward ? describe_backward : describe_forward)(launch, p);
    if (reason)
        return reason;
    const int64_t pieces = fw_max(p->rows.pieces.size, 1), rows = p->rows.count;
    for (p->team = 1; p->team < FW_THREADS && (int64_t)p->team * FW_HELD_PIECES < pieces;)
        p->team *= 2;
    p->chunks = fw_make_divisor(fw_ceil_div(pieces, (int64_t)p->team * FW_HELD_PIECES));
    int64_t blocks = fw_ceil_div(rows, FW_THREADS / p->team);
    if (sums_weight(launch, p))
        blocks = fw_min(blocks,
                        fw_ceil_div((int64_t)fw_gpu_of(launch)->multiprocessors * BACKWARD_BLOCKS,
                                    p->chunks.size));
    p->teams = (uint32_t)(blocks * (FW_THREADS / p->team));
    p->partial_stride =
        fw_round_up(p->rows.length * fw_size_of(fw_compute_dtype(p->rows.storage)), FW_PIECE);
    const int64_t partial_bytes = sums_weight(launch, p) ? p->teams * p->partial_stride : 0,
                  total_bytes = p->chunks.size > 1 ? rows * (int64_t)sizeof(double) : 0;
    p->partial_sums = workspace && partial_bytes ? workspace : NULL;
    p->totals = workspace && total_bytes ? (double *)(workspace + partial_bytes) : NULL;
    *bytes = (size_t)(partial_bytes + total_bytes);
    return NULL;
}

fw_failure fw_prepare_rms_norm(fw_launch *launch) {
    return describe(launch, NULL, &(fw_cuda_norm){0}, &launch->workspace_size);
}

fw_failure fw_enqueue_rms_norm(const fw_launch *launch, void *workspace, void *stream) {
    fw_cuda_norm p;
    fw_failure failure = describe(launch, workspace, &p, &(size_t){0});
    const fw_cuda_row_kernels *kernels = fw_row_kernels(&p.rows);
    if (!failure && p.totals)
        failure = fw_cuda_launch(launch, stream, kernels->norm_totals, p.rows.count, &p);
    if (!failure && p.teams > 0)
        failure = fw_cuda_launch(launch, stream, kernels->norm[p.backward],
                                 (int64_t)p.teams * p.team / FW_THREADS * p.chunks.size, &p);
    if (!failure && sums_weight(launch, &p))
        failure = fw_cuda_launch(launch, stream, kernels->weight_gradient,
                                 p.partial_stride / FW_PIECE, &p);
    return failure;
}
