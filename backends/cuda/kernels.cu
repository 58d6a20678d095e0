// The kernels of one compute type. nvcc compiles this for the GPU, and the tests compile it as C,
// to run each block and thread in turn on the host.
#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

// clang-format off
#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
// The inline functions of the CPU's headers become the device's.
#define inline __device__ inline
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define KERNEL(name, type) static __global__ __launch_bounds__(FW_THREADS, 3) void name(const __grid_constant__ type given)
#define PARAMETERS (&given)
// Here the formulas' names hide CUDA's and C++'s, such as any() and lerp().
namespace fatwood {
#else
#include <cuda_runtime_api.h>
#define UNROLLED
#define ROLLED
#define KERNEL(name, type) static void name(const void *given)
#define PARAMETERS given
#endif

#include "kernels/adam.h"
#include "kernels/pointwise.h"
#include "kernels/resample.h"

KERNEL(cheap1, fw_cuda_pointwise) { run_pointwise(PARAMETERS, 1, false); }
KERNEL(cheap2, fw_cuda_pointwise) { run_pointwise(PARAMETERS, 2, false); }
KERNEL(cheap3, fw_cuda_pointwise) { run_pointwise(PARAMETERS, 3, false); }
KERNEL(costly1, fw_cuda_pointwise) { run_pointwise(PARAMETERS, 1, true); }
KERNEL(costly2, fw_cuda_pointwise) { run_pointwise(PARAMETERS, 2, true); }
KERNEL(costly3, fw_cuda_pointwise) { run_pointwise(PARAMETERS, 3, true); }
KERNEL(list, fw_cuda_list) { run_list(PARAMETERS); }
KERNEL(fused_adam, fw_cuda_adam) { run_adam(PARAMETERS); }
KERNEL(nearest, fw_cuda_nearest) { run_nearest(PARAMETERS); }
KERNEL(tables, fw_cuda_resample) { make_tables(PARAMETERS); }
KERNEL(resample, fw_cuda_resample) { run_resample(PARAMETERS); }

const fw_cuda_kernels FW_VARIANT(fw_kernels) = {
    {{(void *)cheap1, (void *)costly1}, {(void *)cheap2, (void *)costly2}, {(void *)cheap3, (void *)costly3}},
    (void *)list, (void *)fused_adam, (void *)nearest, (void *)tables, (void *)resample};

#ifdef __CUDACC__
}
#endif
// clang-format on
