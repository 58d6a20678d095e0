// Finding the variant of a kernel for a tier and a dtype.
//
// The build compiles each *_tmpl.c once per tier and compute type. A template names what it exports
// with FW_VARIANT (simd/real.h), and its user lists the results in a table:
//
//     FW_VARIANT_TABLE(fw_sum_kernels, fw_sums, f32, f64);  // fw_sums[compute dtype][tier]
//     FW_TIER_TABLE(fw_tile_kernel, fw_copy_kernel);        // fw_copy_kernel[tier]
#pragma once

#include "fatwood/tensor.h"

#if defined(FW_HAS_avx512)
#define FW_VECTOR_TIERS(X, ...)                                                                    \
    X(FW_TIER_AVX2, avx2, __VA_ARGS__) X(FW_TIER_AVX512, avx512, __VA_ARGS__)
#elif defined(FW_HAS_avx2)
#define FW_VECTOR_TIERS(X, ...) X(FW_TIER_AVX2, avx2, __VA_ARGS__)
#elif defined(FW_HAS_neon)
#define FW_VECTOR_TIERS(X, ...) X(FW_TIER_NEON, neon, __VA_ARGS__)
#else
#define FW_VECTOR_TIERS(X, ...)
#endif

// Calls X(tier, suffix, ...) for each tier in this build.
#define FW_EACH_TIER(X, ...)                                                                       \
    X(FW_TIER_PORTABLE, portable, __VA_ARGS__) FW_VECTOR_TIERS(X, __VA_ARGS__)

#define FW_DECLARE_VARIANT(tier, suffix, type, name, real)                                         \
    extern const type name##_##suffix##_##real;
#define FW_POINT_TO_VARIANT(tier, suffix, name, real) [tier] = &name##_##suffix##_##real,

// Declares every tier's variant for one compute type, and lists them in an array indexed by tier.
#define FW_DECLARE_VARIANTS(type, name, real) FW_EACH_TIER(FW_DECLARE_VARIANT, type, name, real)
#define FW_VARIANTS(name, real)                                                                    \
    { FW_EACH_TIER(FW_POINT_TO_VARIANT, name, real) }

// clang-format off
#define FW_DTYPE_u8 FW_UINT8
#define FW_DTYPE_i8 FW_INT8
#define FW_DTYPE_i16 FW_INT16
#define FW_DTYPE_i32 FW_INT32
#define FW_DTYPE_i64 FW_INT64
#define FW_DTYPE_f32 FW_FLOAT32
#define FW_DTYPE_f64 FW_FLOAT64
#define FW_VARIANT_ROW(type, name, real) [FW_DTYPE_##real] = FW_VARIANTS(name, real),

// Calls X(type, name, real) for each of up to seven compute types.
#define FW_EACH_1(X, t, n, real) X(t, n, real)
#define FW_EACH_2(X, t, n, real, ...) X(t, n, real) FW_EACH_1(X, t, n, __VA_ARGS__)
#define FW_EACH_3(X, t, n, real, ...) X(t, n, real) FW_EACH_2(X, t, n, __VA_ARGS__)
#define FW_EACH_4(X, t, n, real, ...) X(t, n, real) FW_EACH_3(X, t, n, __VA_ARGS__)
#define FW_EACH_5(X, t, n, real, ...) X(t, n, real) FW_EACH_4(X, t, n, __VA_ARGS__)
#define FW_EACH_6(X, t, n, real, ...) X(t, n, real) FW_EACH_5(X, t, n, __VA_ARGS__)
#define FW_EACH_7(X, t, n, real, ...) X(t, n, real) FW_EACH_6(X, t, n, __VA_ARGS__)
#define FW_EACH_COUNTED(a, b, c, d, e, f, g, count, ...) FW_EACH_##count
#define FW_EACH_REAL(X, type, name, ...)                                                           \
    FW_EACH_COUNTED(__VA_ARGS__, 7, 6, 5, 4, 3, 2, 1, 0)(X, type, name, __VA_ARGS__)

// Defines `name` as a table of pointers to the variants for these compute types.
#define FW_VARIANT_TABLE(type, name, ...)                                                          \
    FW_EACH_REAL(FW_DECLARE_VARIANTS, type, name, __VA_ARGS__)                                     \
    static const type *const name[FW_DTYPE_COUNT][FW_TIER_COUNT] = {                               \
        FW_EACH_REAL(FW_VARIANT_ROW, type, name, __VA_ARGS__)}

// The same for a template that is compiled once for each tier.
#define FW_TIER_TABLE(type, name)                                                                  \
    FW_DECLARE_VARIANTS(type, name, f32)                                                           \
    static const type *const name[FW_TIER_COUNT] = FW_VARIANTS(name, f32)

// The same for a template on simd/integers.h: name[fw_has_dot_products(tier)][tier].
#define FW_DECLARE_DOT(tier, suffix, ...) FW_DECLARE_VARIANT(tier, suffix##_dot, __VA_ARGS__)
#define FW_POINT_TO_DOT(tier, suffix, ...) FW_POINT_TO_VARIANT(tier, suffix##_dot, __VA_ARGS__)
#define FW_DOT_TABLE(type, name, real)                                                             \
    FW_DECLARE_VARIANTS(type, name, real) FW_VECTOR_TIERS(FW_DECLARE_DOT, type, name, real)        \
    static const type *const name[2][FW_TIER_COUNT] = {                                            \
        FW_VARIANTS(name, real), {NULL, FW_VECTOR_TIERS(FW_POINT_TO_DOT, name, real)}}
// clang-format on

// What decides how fast matrices are multiplied, here and by PyTorch's libraries.
typedef struct {
    bool is_intel;
    bool multiplies_bfloat16, multiplies_float16; // It has instructions for them.
    bool adds_apart; // Its widest vectors have adders of their own, beside the multiply-adders.
    bool has_matrix_unit;   // AMX.
    unsigned onednn_dtypes; // A bit for each half dtype that oneDNN convolves on it.
    int64_t l2_bytes; // Of one core, or 0 if the system does not say. No bit may depend on it.
} fw_processor;

fw_processor fw_describe_processor(void);

// Whether the processor has VNNI or Arm's dot products for this tier's vectors.
bool fw_has_dot_products(fw_tier tier);

// Resolves FW_TIER_DEFAULT, checks that the tier can run, and says whether the user chose it.
fw_status fw_choose_tier(fw_tier wanted, fw_tier *tier, bool *forced);
