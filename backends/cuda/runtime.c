// The table's devices, memory and streams, and launching.
#include "runtime.h"

#include <pthread.h>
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

static fw_gpu gpus[FW_MAX_DEVICES];

const fw_gpu *fw_gpu_of(const fw_launch *launch) { return &gpus[launch->device]; }

// It asks without making a context, which would take memory on GPUs that the program never uses.
// The architectures are those of CMakeLists.txt.
static fw_failure describe_gpu(int device, fw_gpu *gpu) {
    int major = 0, minor = 0, driver = 0;
    const struct {
        int *value;
        enum cudaDeviceAttr name;
    } attributes[] = {{&major, cudaDevAttrComputeCapabilityMajor},
                      {&minor, cudaDevAttrComputeCapabilityMinor},
                      {&gpu->multiprocessors, cudaDevAttrMultiProcessorCount}};
    cudaError_t error = cudaDriverGetVersion(&driver);
    for (size_t i = 0; i < FW_COUNT(attributes) && !error; i++)
        error = cudaDeviceGetAttribute(attributes[i].value, attributes[i].name, device);
    if (error)
        return explain(error);
    if (major * 10 + minor < 75)
        return "the GPU is older than sm_75, the oldest that it is built for";
    if (major > 9 && driver < CUDART_VERSION)
        return "on a GPU newer than sm_90 the driver must compile it, and is older than its nvcc";
    return NULL;
}

static fw_failure count_devices(int *count) {
    static _Thread_local char message[200];
    const fw_failure failure = explain(cudaGetDeviceCount(count));
    if (failure) {
        snprintf(message, sizeof message, "it needs an NVIDIA GPU, and a driver for CUDA %d (%s)",
                 CUDART_VERSION / 1000, failure);
        return message;
    }
    // The library may be opened again while kernels are being launched.
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static int described;
    pthread_mutex_lock(&lock);
    for (; described < fw_min(*count, FW_MAX_DEVICES); described++)
        gpus[described].unusable = describe_gpu(described, &gpus[described]);
    pthread_mutex_unlock(&lock);
    for (int device = 0; device < fw_min(*count, FW_MAX_DEVICES); device++)
        if (!gpus[device].unusable)
            return NULL;
    return gpus[0].unusable;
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
    .reads_nodes_of = FW_VERSION,
};
