// Each formula of this variant's type, as a function <formula>_<tensors>_<scalars> of an array.
#pragma once

#include "simd/formulas/activations.h"
#include "simd/formulas/arguments.h"
#include "simd/formulas/list.h"
#include "simd/formulas/logic.h"
#include "simd/formulas/losses.h"

typedef real formula_function(const real *x);

#define IN_NUMBERS KEEP
#define IN_REALS KEEP
#define IN_COMPLEXES DROP
#define IN_INEXACT IN_FLOATS
#ifdef REAL_IS_FLOAT
#define IN_FLOATS KEEP
#define IN_INTEGERS DROP
#else
#define IN_FLOATS DROP
#define IN_INTEGERS KEEP
#endif
#ifdef FW_REAL_f32
#define IN_HALVES KEEP
#else
#define IN_HALVES DROP
#endif
#ifdef FW_REAL_u8
#define IN_BYTES KEEP
#else
#define IN_BYTES DROP
#endif
#if (defined(REAL_IS_INTEGER) && !defined(FW_REAL_i8)) || defined(FW_ISA_cuda)
#define IN_BITS KEEP
#else
#define IN_BITS DROP
#endif

// clang-format off
#define FORMULA(formula, tensors, scalars, domain, traits) IN_##domain(                            \
    FW_INLINE real formula##_##tensors##_##scalars(const real *x)                                  \
        { return formula(ARGUMENTS(tensors, scalars)); })
#include "simd/formulas/table.h"
// clang-format on
