// Finding the variant of a kernel for a tier and a dtype.
//
// The build compiles each *_tmpl.c once per tier and compute type. A template names what it exports
// with FW_VARIANT (simd/real.h), and its user lists the results with the macros here.
#pragma once

#include "fatwood/tensor.h"

// Calls X(tier, suffix, ...) for each tier in this build.
#if defined(__x86_64__)
#define FW_EACH_TIER(X, ...)                                                                       \
    X(FW_TIER_PORTABLE, portable, __VA_ARGS__)                                                     \
    X(FW_TIER_AVX2, avx2, __VA_ARGS__) X(FW_TIER_AVX512, avx512, __VA_ARGS__)
#elif defined(__aarch64__)
#define FW_EACH_TIER(X, ...)                                                                       \
    X(FW_TIER_PORTABLE, portable, __VA_ARGS__) X(FW_TIER_NEON, neon, __VA_ARGS__)
#else
#define FW_EACH_TIER(X, ...) X(FW_TIER_PORTABLE, portable, __VA_ARGS__)
#endif

#define FW_DECLARE_VARIANT(tier, suffix, type, name, real)                                         \
    extern const type name##_##suffix##_##real;
#define FW_POINT_TO_VARIANT(tier, suffix, name, real) [tier] = &name##_##suffix##_##real,

// Declares every tier's variant for one compute type, and lists them in an array indexed by tier.
#define FW_DECLARE_VARIANTS(type, name, real) FW_EACH_TIER(FW_DECLARE_VARIANT, type, name, real)
#define FW_VARIANTS(name, real)                                                                    \
    { FW_EACH_TIER(FW_POINT_TO_VARIANT, name, real) }

// Resolves FW_TIER_DEFAULT, checks that the tier can run, and says whether the user chose it.
fw_status fw_choose_tier(fw_tier wanted, fw_tier *tier, bool *forced);
