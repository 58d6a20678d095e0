// Each formula of this variant's type, as a function <formula>_<tensors>_<scalars> of an array.
#pragma once

#include "simd/formulas/activations.h"
#include "simd/formulas/list.h"
#include "simd/formulas/logic.h"
#include "simd/formulas/losses.h"

typedef real formula_function(const real *x);

// IN_<domain> keeps its argument if this variant's type is in the domain.
#define KEEP(...) __VA_ARGS__
#define DROP(...)
#define IN_NUMBERS KEEP
#if defined(REAL_IS_FLOAT)
#define IN_FLOATS KEEP
#define IN_INEXACT KEEP
#define IN_REALS KEEP
#define IN_INTEGERS DROP
#elif defined(REAL_IS_INTEGER)
#define IN_FLOATS DROP
#define IN_INEXACT DROP
#define IN_REALS KEEP
#define IN_INTEGERS KEEP
#else
#define IN_FLOATS DROP
#define IN_INEXACT KEEP
#define IN_REALS DROP
#define IN_INTEGERS DROP
#endif
#ifdef FW_REAL_f32
#define IN_HALVES KEEP
#else
#define IN_HALVES DROP
#endif
#ifdef FW_REAL_i64
#define IN_WORDS KEEP
#else
#define IN_WORDS DROP
#endif
#ifdef FW_REAL_u8
#define IN_BYTES KEEP
#else
#define IN_BYTES DROP
#endif
#if (defined(REAL_IS_INTEGER) && !defined(FW_REAL_i8)) || defined(FW_REAL_c128) ||                 \
    defined(FW_ISA_cuda)
#define IN_BITS KEEP
#else
#define IN_BITS DROP
#endif

// clang-format off
#define TENSORS_1 x[0]
#define TENSORS_2 TENSORS_1, x[1]
#define TENSORS_3 TENSORS_2, x[2]
#define TENSORS_4 TENSORS_3, x[3]
#define SCALARS_0(at)
#define SCALARS_1(at) , x[at]
#define SCALARS_2(at) SCALARS_1(at), x[(at) + 1]
#define SCALARS_3(at) SCALARS_2(at), x[(at) + 2]

#define FORMULA(formula, tensors, scalars, domain, traits) IN_##domain(                            \
    FW_INLINE real formula##_##tensors##_##scalars(const real *x)                                  \
        { return formula(TENSORS_##tensors SCALARS_##scalars(tensors)); })
#include "simd/formulas/table.h"
// clang-format on
