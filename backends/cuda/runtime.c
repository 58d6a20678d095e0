// The table's devices, memory and streams, and launching.
#include "runtime.h"

#include <stdio.h>
#include <stdlib.h>

#include <cuda_runtime_api.h>

static fw_failure explain(cudaError_t error) {
    if (error == cudaSuccess)
        return NULL;
    cudaGetLastError();
    return cudaGetErrorString(error);
}

// Makes a device the current one. `before` is what leave() needs to undo that.
static cudaError_t enter(int device, int *before) {
    *before = device;
    const cudaError_t error = cudaGetDevice(before);
    return error != cudaSuccess || *before == device ? error : cudaSetDevice(device);
}

static fw_failure leave(int device, int before, cudaError_t error) {
    const cudaError_t restored = before == device ? cudaSuccess : cudaSetDevice(before);
    return explain(error != cudaSuccess ? error : restored);
}

static fw_failure count_devices(int *count) {
    static _Thread_local char message[200];
    const fw_failure failure = explain(cudaGetDeviceCount(count));
    if (!failure)
        return NULL;
    snprintf(message, sizeof message, "it needs an NVIDIA GPU, and a driver for CUDA %d (%s)",
             CUDART_VERSION / 1000, failure);
    return message;
}

static fw_failure allocate(int device, size_t bytes, void **block) {
    int before = 0;
    const cudaError_t error = enter(device, &before);
    return leave(device, before, error ? error : cudaMalloc(block, bytes));
}

static void free_block(int device, void *block) {
    int before = 0;
    const cudaError_t error = enter(device, &before);
    leave(device, before, error ? error : cudaFree(block));
}

static fw_failure create_stream(int device, void **stream) {
    int before = 0;
    cudaStream_t made = NULL;
    cudaError_t error = enter(device, &before);
    error = error ? error : cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking);
    *stream = made;
    return leave(device, before, error);
}

static void destroy_stream(void *stream) { explain(cudaStreamDestroy(stream)); }
static fw_failure synchronize(void *stream) { return explain(cudaStreamSynchronize(stream)); }

static fw_failure copy(void *to, const void *from, size_t bytes, fw_direction direction,
                       void *stream) {
    (void)direction;
    return explain(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
}

fw_failure fw_cuda_launch(const fw_launch *launch, void *stream, const void *kernel, int64_t blocks,
                          void *parameters) {
    if (blocks > INT32_MAX)
        return "the call needs more blocks than a grid has";
    const dim3 grid = {(unsigned)blocks, 1, 1}, block = {FW_THREADS, 1, 1};
    int before = 0;
    const cudaError_t error = enter(launch->device, &before);
    return leave(launch->device, before,
                 error ? error : cudaLaunchKernel(kernel, grid, block, &parameters, 0, stream));
}

void fw_add_axis(fw_pieces *pieces, int64_t size, int64_t width) {
    if (pieces->rank == 0) {
        pieces->count = 1;
        pieces->columns = size;
        size = fw_ceil_div(size, width);
    }
    pieces->axes[pieces->rank++] = fw_make_divisor(size);
    pieces->count *= size;
}

const fw_backend fatwood_backend = {
    .version = FW_BACKEND_VERSION,
    .name = "cuda",
    .count_devices = count_devices,
    .allocate = allocate,
    .free = free_block,
    .create_stream = create_stream,
    .destroy_stream = destroy_stream,
    .synchronize = synchronize,
    .copy = copy,
    .kernels = fw_cuda_operators,
    .reads_plans_of = FW_VERSION,
};
