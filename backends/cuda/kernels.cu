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
#if __CUDA_ARCH__ < 800
#define RESIDENT(threads) ((threads) < 1024 ? (threads) : 1024)
#else
#define RESIDENT(threads) (threads)
#endif
// A multiprocessor must have room for `resident` threads, which limits the registers of each.
#define KERNEL(name, type, resident)                                                      \
    static __global__ __launch_bounds__(FW_THREADS, RESIDENT(resident) / FW_THREADS) void name(const __grid_constant__ type given)
#define PARAMETERS (&given)
#define PREFETCH(address) asm volatile("prefetch.global.L2 [%0];" ::"l"(address))
#define TRAP() __trap()
// Here the formulas' names hide CUDA's and C++'s, such as any() and lerp().
namespace fatwood {
#else
#include <cuda_runtime_api.h>
#define UNROLLED
#define ROLLED
#define KERNEL(name, type, resident) static void name(const void *given)
#define PARAMETERS given
#define PREFETCH(address) __builtin_prefetch(address)
#define TRAP() (host_cuda.traps++)
#endif

#include "kernels/adam.h"
#include "kernels/dense.h"
#include "kernels/fused.h"
#include "kernels/list.h"
#include "kernels/nearest.h"
#include "kernels/resample.h"
#include "kernels/rms_norm.h"
#include "kernels/strided.h"

KERNEL(cheap1, fw_cuda_strided, 1280) { run_strided(PARAMETERS, 1, false); }
KERNEL(cheap2, fw_cuda_strided, 1024) { run_strided(PARAMETERS, 2, false); }
KERNEL(cheap3, fw_cuda_strided, 768) { run_strided(PARAMETERS, 3, false); }
KERNEL(costly1, fw_cuda_strided, 1024) { run_strided(PARAMETERS, 1, true); }
KERNEL(costly2, fw_cuda_strided, 768) { run_strided(PARAMETERS, 2, true); }
KERNEL(costly3, fw_cuda_strided, 768) { run_strided(PARAMETERS, 3, true); }
KERNEL(list, fw_cuda_list, 1024) { run_list(PARAMETERS); }
KERNEL(fused_adam, fw_cuda_adam, 768) { run_adam(PARAMETERS); }
KERNEL(tables, fw_cuda_tables, 512) { make_tables(PARAMETERS); }
KERNEL(nearest, fw_cuda_nearest, 1024) { run_nearest(PARAMETERS, sizeof(lane)); }

#define GATED(name)                                                                                \
    KERNEL(gated_##name, fw_cuda_rows, 1024) { run_gated(PARAMETERS, name##_1_0, NULL); }          \
    KERNEL(gated_##name##_backward, fw_cuda_rows, 768) { run_gated(PARAMETERS, name##_1_0, name##_backward_2_0); }
#define BOTH_WAYS(kernel) {(void *)(kernel), (void *)kernel##_backward}
GATED(silu) GATED(gelu) GATED(gelu_tanh)
KERNEL(rotary, fw_cuda_rows, 1024) { run_rotary(PARAMETERS, false); }
KERNEL(rotary_interleaved, fw_cuda_rows, 1280) { run_rotary(PARAMETERS, true); }
KERNEL(unpermute, fw_cuda_routing, 1280) { run_unpermute(PARAMETERS); }
KERNEL(rms, fw_cuda_norm, 768) { run_norm(PARAMETERS, false); }
KERNEL(rms_backward, fw_cuda_norm, 512) { run_norm(PARAMETERS, true); }
KERNEL(rms_totals, fw_cuda_norm, 768) { run_norm_totals(PARAMETERS); }
KERNEL(weight_gradient, fw_cuda_norm, 1024) { run_weight_gradient(PARAMETERS); }

#ifdef FW_REAL_f32
KERNEL(nearest_halves, fw_cuda_nearest, 1024) { run_nearest(PARAMETERS, 2); }
KERNEL(nearest_pieces, fw_cuda_nearest, 1280) { run_nearest(PARAMETERS, FW_PIECE); }

#define DENSE(name, tensors, traits)                                                               \
    KERNEL(dense_##name, fw_cuda_dense, 1024) { run_dense(PARAMETERS, false, name, tensors, traits); } \
    KERNEL(halves_##name, fw_cuda_dense, 1024) { run_dense(PARAMETERS, true, name, tensors, traits); }
#define FORMULA(formula, tensors, scalars, domain, traits) IN_##domain(DENSE(formula##_##tensors##_##scalars, tensors, traits))
#include "simd/formulas/table.h"

#define WINDOWS(X) FW_COMMON_WINDOWS(X) FW_FLOAT32_WINDOWS(X)
#define IN_FLOAT32(kernel) (void *)(kernel)
#else
#define WINDOWS(X) FW_COMMON_WINDOWS(X)
#define IN_FLOAT32(kernel) NULL
#endif

static const void *find_dense(fw_formula chosen, bool halves) {
    switch (chosen) {
#define FORMULA(formula, tensors, scalars, domain, traits) IN_HALVES(IN_##domain(                  \
    case FW_FORMULA(formula, tensors, scalars):                                                    \
        return halves ? (void *)halves_##formula##_##tensors##_##scalars : (void *)dense_##formula##_##tensors##_##scalars;))
#include "simd/formulas/table.h"
    default: (void)halves; return NULL;
    }
}

#define SUM(lanes, rows, columns, tabled) sum_##lanes##_##rows##x##columns##_##tabled
#define DEFINE_SUM(...) KERNEL(SUM(__VA_ARGS__), fw_cuda_resample, 768) { run_resample(PARAMETERS, window_of(__VA_ARGS__)); }
#define LIST_SUM(...) {(void *)SUM(__VA_ARGS__), {__VA_ARGS__}},
WINDOWS(DEFINE_SUM)
static const fw_cuda_summing sums[] = {WINDOWS(LIST_SUM) {NULL, {FW_ONE_LANE, 0, 0, false}}};

const fw_cuda_kernels FW_VARIANT(fw_kernels) = {
    find_dense,
    {{(void *)cheap1, (void *)costly1}, {(void *)cheap2, (void *)costly2}, {(void *)cheap3, (void *)costly3}},
    (void *)list, (void *)fused_adam, (void *)tables, (void *)nearest,
    IN_FLOAT32(nearest_halves), IN_FLOAT32(nearest_pieces), sums,
    {{BOTH_WAYS(gated_silu), BOTH_WAYS(gated_gelu), BOTH_WAYS(gated_gelu_tanh)},
     {(void *)rotary, (void *)rotary_interleaved}, (void *)unpermute,
     BOTH_WAYS(rms), (void *)rms_totals, (void *)weight_gradient}};

#ifdef __CUDACC__
}
#endif
// clang-format on
