// As much of CUDA's runtime as the back end uses, on the host. A launch runs every thread in turn.
#pragma once

#include <stddef.h>

#define CUDART_VERSION 12040

typedef enum { cudaSuccess, cudaErrorMemoryAllocation, cudaErrorInvalidConfiguration } cudaError_t;
enum { cudaStreamNonBlocking = 1, cudaMemcpyDefault = 4 };
typedef struct stream *cudaStream_t;
typedef struct {
    unsigned x, y, z;
} dim3;
enum cudaDeviceAttr {
    cudaDevAttrComputeCapabilityMajor,
    cudaDevAttrComputeCapabilityMinor,
    cudaDevAttrMultiProcessorCount,
};

extern _Thread_local dim3 blockIdx, threadIdx;

const char *cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetLastError(void);
cudaError_t cudaGetDeviceCount(int *count);
cudaError_t cudaDriverGetVersion(int *version);
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device);
cudaError_t cudaGetDevice(int *device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaMalloc(void **block, size_t bytes);
cudaError_t cudaFree(void *block);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, int kind,
                            cudaStream_t stream);
cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes, cudaStream_t stream);

// What the tests look at.
typedef struct {
    long launches, waits, copies, traps;
    cudaStream_t last_stream;
} host_cuda_counts;
extern host_cuda_counts host_cuda;

// Threads cannot wait for each other here. So a block that calls this runs twice: first to give its
// terms, and then with their sums. No term may depend on a sum, and no output be an input.
double host_sum_of_team(double term, unsigned team);
