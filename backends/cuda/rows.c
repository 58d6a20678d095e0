#include "rows.h"

#include "base/shape.h"

const fw_tensor *fw_optional_input(const fw_launch *launch, size_t index) {
    return launch->args[index].kind == FW_ARG_TENSOR ? launch->args[index].as.tensor : NULL;
}

const fw_tensor *fw_optional_output(const fw_launch *launch, size_t index) {
    return index < launch->output_count && !(launch->outputs[index].flags & FW_TENSOR_ABSENT)
               ? &launch->outputs[index]
               : NULL;
}

int64_t fw_length_from(const fw_tensor *tensor, int axis) {
    int64_t length = 1;
    while (axis < tensor->rank)
        length *= tensor->sizes[axis++];
    return length;
}

fw_failure fw_check_row(const fw_tensor *tensor, int inner) {
    for (int axis = tensor->rank - inner; axis < tensor->rank; axis++)
        if (tensor->sizes[axis] > 1 && tensor->strides[axis] != fw_length_from(tensor, axis + 1) &&
            fw_element_count(tensor) > 0)
            return "a tensor's rows are not contiguous";
    return fw_check_placement(tensor, tensor->data);
}

// Adds an outer axis, or joins it to the one within if it continues that in every tensor.
static fw_failure add_axis(const fw_tensor *const *tensors, int count, int axis,
                           fw_cuda_rows *rows) {
    int64_t strides[FW_ROW_OPERANDS] = {0};
    const int last = rows->rank - 1;
    bool joins = last >= 0;
    for (int i = 0; i < count; i++) {
        if (tensors[i])
            strides[i] =
                fw_broadcast_stride(tensors[i], tensors[0], axis) * fw_size_of(tensors[i]->dtype);
        joins = joins && strides[i] == rows->operands[i].strides[last] * rows->axes[last].size;
    }
    if (joins) {
        rows->axes[last] = fw_make_divisor(rows->axes[last].size * tensors[0]->sizes[axis]);
        return NULL;
    }
    if (rows->rank == FW_ROW_AXES)
        return "its tensors have too many axes that do not join";
    for (int i = 0; i < count; i++)
        rows->operands[i].strides[rows->rank] = strides[i];
    rows->axes[rows->rank++] = fw_make_divisor(tensors[0]->sizes[axis]);
    return NULL;
}

fw_failure fw_describe_rows(const fw_launch *launch, const fw_tensor *const *tensors, int count,
                            int inner, int64_t length, fw_cuda_rows *rows) {
    const fw_tensor *first = tensors[0];
    const int64_t row_count = fw_element_count(first) / fw_length_from(first, first->rank - inner);
    if (row_count > INT32_MAX || length > INT32_MAX)
        return "it has 2^31 rows or more, or one of that length";
    *rows = (fw_cuda_rows){first->dtype, 0, (uint32_t)row_count, length,
                           .pieces =
                               fw_make_divisor(fw_ceil_div(length, fw_piece_width(first->dtype)))};
    fw_failure reason = fw_gpu_of(launch)->unusable;
    for (int i = 0; i < count && !reason; i++) {
        if (!tensors[i])
            continue;
        rows->operands[i] = (fw_cuda_row_operand){tensors[i]->data, tensors[i]->dtype, {0}};
        reason = fw_check_row(tensors[i], inner);
    }
    for (int axis = first->rank - inner - 1; axis >= 0 && row_count > 0 && !reason; axis--)
        if (first->sizes[axis] > 1)
            reason = add_axis(tensors, count, axis, rows);
    return reason;
}

fw_failure fw_launch_by_pieces(const fw_launch *launch, void *stream, const void *kernel,
                               const fw_cuda_rows *rows, void *parameters) {
    return fw_cuda_launch(launch, stream, kernel,
                          fw_ceil_div((int64_t)rows->count * rows->pieces.size, FW_THREADS),
                          parameters);
}
