// Launching the gated units, the rotary embedding and the sum over experts.
#include "rows.h"

static bool is_backward(const fw_launch *launch) { return launch->args[1].kind == FW_ARG_TENSOR; }

// A row is all that lies within the axis, so its two halves are the gates and the values.
static fw_failure describe_gated(const fw_launch *launch, fw_cuda_rows *rows) {
    const bool backward = is_backward(launch);
    const fw_tensor *x = launch->args[backward].as.tensor;
    const int axis = (int)(launch->args[backward + 1].as.scalar.integer + x->rank) % x->rank;
    const fw_tensor *tensors[] = {x, launch->outputs, backward ? launch->args[0].as.tensor : NULL};
    return fw_describe_rows(launch, tensors, FW_COUNT(tensors), x->rank - axis,
                            fw_length_from(x, axis) / 2, rows);
}

fw_failure fw_prepare_gated(fw_launch *launch) {
    return describe_gated(launch, &(fw_cuda_rows){0});
}

fw_failure fw_enqueue_gated(const fw_launch *launch, void *workspace, void *stream) {
    (void)workspace;
    fw_cuda_rows rows = {0};
    describe_gated(launch, &rows);
    // Only geglu ends with a text, which the core has found to be "none" or "tanh".
    const fw_arg *last = &launch->args[launch->arg_count - 1];
    fw_cuda_gate gate = FW_SILU;
    if (last->kind == FW_ARG_TEXT)
        gate = last->as.text.characters[0] == 't' ? FW_GELU_TANH : FW_GELU;
    return fw_launch_by_pieces(
        launch, stream, fw_row_kernels(&rows)->gated[gate][is_backward(launch)], &rows, &rows);
}

static bool is_interleaved(const fw_launch *launch) { return launch->args[3].as.scalar.integer; }

static fw_failure describe_rotary(const fw_launch *launch, fw_cuda_rows *rows) {
    const fw_tensor *x = launch->args[0].as.tensor;
    const fw_tensor *tensors[] = {x, launch->args[1].as.tensor, launch->args[2].as.tensor,
                                  launch->outputs};
    return fw_describe_rows(launch, tensors, FW_COUNT(tensors), 1,
                            x->sizes[x->rank - 1] / (is_interleaved(launch) ? 1 : 2), rows);
}

fw_failure fw_prepare_rotary(fw_launch *launch) {
    return describe_rotary(launch, &(fw_cuda_rows){0});
}

fw_failure fw_enqueue_rotary(const fw_launch *launch, void *workspace, void *stream) {
    (void)workspace;
    fw_cuda_rows rows = {0};
    describe_rotary(launch, &rows);
    return fw_launch_by_pieces(launch, stream,
                               fw_row_kernels(&rows)->rotary[is_interleaved(launch)], &rows, &rows);
}

static fw_failure describe_routing(const fw_launch *launch, fw_cuda_routing *p) {
    const fw_tensor *permuted = launch->args[0].as.tensor, *positions = launch->args[1].as.tensor;
    const fw_tensor *tensors[] = {launch->outputs, positions, fw_optional_input(launch, 2)};
    p->permuted = permuted->data;
    p->stride = permuted->strides[0] * fw_size_of(permuted->dtype);
    p->count = permuted->sizes[0];
    p->choices = positions->sizes[1];
    const fw_failure reason = fw_check_row(permuted, 1);
    return reason ? reason
                  : fw_describe_rows(launch, tensors, FW_COUNT(tensors), 1, permuted->sizes[1],
                                     &p->rows);
}

fw_failure fw_prepare_unpermute(fw_launch *launch) {
    return describe_routing(launch, &(fw_cuda_routing){0});
}

fw_failure fw_enqueue_unpermute(const fw_launch *launch, void *workspace, void *stream) {
    (void)workspace;
    fw_cuda_routing p = {0};
    describe_routing(launch, &p);
    return fw_launch_by_pieces(launch, stream, fw_row_kernels(&p.rows)->unpermute, &p.rows, &p);
}
