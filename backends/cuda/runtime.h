// The back end's use of the CUDA runtime.
#pragma once

#include "fatwood/nodes.h"
#include "parameters.h"

// The kernels that compute for this storage.
static inline const fw_cuda_kernels *fw_kernels_for(fw_dtype storage) {
    return storage == FW_FLOAT64 ? &fw_kernels_cuda_f64 : &fw_kernels_cuda_f32;
}

// The storage that moves elements of 2, 4 or 8 bytes as they are.
static inline fw_dtype fw_moving_storage(fw_dtype dtype) {
    const int64_t size = fw_size_of(dtype);
    return size == 2 ? FW_INT16 : size == 4 ? FW_FLOAT32 : FW_FLOAT64;
}

static inline int64_t fw_piece_width(fw_dtype storage) { return FW_PIECE / fw_size_of(storage); }

// Why a kernel cannot take this tensor's memory, or NULL.
static inline fw_failure fw_check_placement(const fw_tensor *tensor, const void *data) {
    return tensor->flags & FW_TENSOR_ON_HOST             ? "a tensor is on the host"
           : (uintptr_t)data % fw_size_of(tensor->dtype) ? "a tensor is misaligned"
                                                         : NULL;
}

static inline fw_failure fw_check_operand(const fw_device_operand *operand) {
    return operand->on_host ? "a tensor is on the host"
                            : fw_check_placement(operand->tensor, operand->data);
}

// What the kernels need to know of a GPU.
typedef struct {
    fw_failure unusable; // Why the library has no code for it, or NULL.
    int multiprocessors;
} fw_gpu;

const fw_gpu *fw_gpu_of(const fw_launch *launch);

// Asks `check` about each node.
static inline fw_failure fw_check_nodes(const fw_launch *launch,
                                        fw_failure (*check)(const fw_device_node *node)) {
    fw_failure reason = fw_gpu_of(launch)->unusable;
    for (size_t i = 0; i < launch->node_count && !reason; i++)
        reason = check(&launch->nodes[i]);
    return reason;
}

// Queues `blocks` blocks of FW_THREADS threads, and checks that it could.
fw_failure fw_cuda_launch(const fw_launch *launch, void *stream, const void *kernel, int64_t blocks,
                          void *parameters);

// The back end's kernels.
extern const fw_backend_kernel fw_cuda_operators[];

typedef fw_failure fw_prepare(fw_launch *launch);
typedef fw_failure fw_enqueue(const fw_launch *launch, void *workspace, void *stream);

fw_prepare fw_prepare_pointwise, fw_prepare_adam, fw_prepare_resample;
fw_enqueue fw_enqueue_pointwise, fw_enqueue_list, fw_enqueue_adam, fw_enqueue_resample;
fw_prepare fw_prepare_gated, fw_prepare_rotary, fw_prepare_unpermute, fw_prepare_rms_norm;
fw_enqueue fw_enqueue_gated, fw_enqueue_rotary, fw_enqueue_unpermute, fw_enqueue_rms_norm;
