#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "cuda_runtime_api.h"

_Thread_local dim3 blockIdx, threadIdx;
__attribute__((visibility("default"))) host_cuda_counts host_cuda;

const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorMemoryAllocation ? "out of memory" : "invalid configuration argument";
}

cudaError_t cudaGetLastError(void) { return cudaSuccess; }

cudaError_t cudaGetDeviceCount(int *count) {
    *count = 1;
    return cudaSuccess;
}

static int number_in(const char *variable, int usual) {
    const char *text = getenv(variable);
    return text ? (int)strtol(text, NULL, 10) : usual;
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = number_in("HOST_CUDA_DRIVER", CUDART_VERSION);
    return cudaSuccess;
}

// With one multiprocessor, calls count as large while they are still quick to test.
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    (void)device;
    const int architecture = number_in("HOST_CUDA_ARCHITECTURE", 90);
    *value = (int[]){architecture / 10, architecture % 10, 1}[attribute];
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device) {
    *device = 0;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    return device ? cudaErrorInvalidConfiguration : cudaSuccess;
}

cudaError_t cudaMalloc(void **block, size_t bytes) {
    return posix_memalign(block, 256, bytes) ? cudaErrorMemoryAllocation : cudaSuccess;
}

cudaError_t cudaFree(void *block) {
    free(block);
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    (void)flags;
    return cudaMalloc((void **)stream, 1);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return cudaFree(stream); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    (void)stream;
    host_cuda.waits++;
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, int kind,
                            cudaStream_t stream) {
    (void)kind, (void)stream;
    host_cuda.copies++;
    memcpy(to, from, bytes);
    return cudaSuccess;
}

enum { MOST_THREADS = 1024 };

// Of the block that is running. A sum is kept at its team's first thread.
static _Thread_local struct {
    double (*sums)[MOST_THREADS];
    size_t count, next;
    bool known;
} teams;

double host_sum_of_team(double term, unsigned team) {
    if (teams.next == teams.count) {
        void *more = realloc(teams.sums, ++teams.count * sizeof *teams.sums);
        if (!more || teams.known)
            abort();
        teams.sums = more;
        memset(teams.sums[teams.next], 0, sizeof *teams.sums);
    }
    double *sum = &teams.sums[teams.next++][threadIdx.x & ~(team - 1)];
    return teams.known ? *sum : (*sum += term);
}

// On a GPU, threads that did not all make the same sums would hang.
static void run_block(const void *kernel, unsigned threads, const void *parameters) {
    for (threadIdx.x = threads; threadIdx.x-- > 0;) {
        const size_t sums = teams.count;
        teams.next = 0;
        ((void (*)(const void *))kernel)(parameters);
        if (threadIdx.x < threads - 1 && teams.next != sums)
            abort();
    }
}

// Backwards, since a GPU promises no order.
cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes, cudaStream_t stream) {
    if (grid.x == 0 || block.x > MOST_THREADS || shared_bytes > 0)
        return cudaErrorInvalidConfiguration;
    host_cuda.launches++;
    host_cuda.last_stream = stream;
    for (blockIdx.x = grid.x; blockIdx.x-- > 0;) {
        run_block(kernel, block.x, arguments[0]);
        if ((teams.known = teams.count > 0))
            run_block(kernel, block.x, arguments[0]);
        free(teams.sums);
        memset(&teams, 0, sizeof teams);
    }
    return cudaSuccess;
}
