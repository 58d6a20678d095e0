// `real`, the type that formulas are written over: a vector of LANES lanes of this variant's
// compute type, or one lane on the portable tier. C's operators work on it, and so do these:
//
//   splat(lane)            that value in every lane
//   multiply_add(a, b, c)  a * b + c; floats are rounded once, on every tier
//   choose(mask, a, b)     a where a comparison held, and b elsewhere; choose_bits for two masks
//   unless(mask)           its opposite. Masks also take &, | and ^, but not ~
#pragma once

#include <math.h>

#include "base/dtype.h"
#include "simd/isa.h"

#if defined(FW_REAL_f32)
typedef float lane;
typedef uint32_t lane_bits;
#define REAL_DTYPE FW_FLOAT32
#elif defined(FW_REAL_f64)
typedef double lane;
typedef uint64_t lane_bits;
#define REAL_DTYPE FW_FLOAT64
#elif defined(FW_REAL_u8)
typedef uint8_t lane;
typedef uint8_t lane_bits;
#define REAL_DTYPE FW_UINT8
#elif defined(FW_REAL_i8)
typedef int8_t lane;
typedef uint8_t lane_bits;
#define REAL_DTYPE FW_INT8
#elif defined(FW_REAL_i16)
typedef int16_t lane;
typedef uint16_t lane_bits;
#define REAL_DTYPE FW_INT16
#elif defined(FW_REAL_i32)
typedef int32_t lane;
typedef uint32_t lane_bits;
#define REAL_DTYPE FW_INT32
#elif defined(FW_REAL_i64)
typedef int64_t lane;
typedef uint64_t lane_bits;
#define REAL_DTYPE FW_INT64
#endif

#if defined(FW_REAL_f32) || defined(FW_REAL_f64)
#define REAL_IS_FLOAT 1
#else
#define REAL_IS_INTEGER 1
#endif

#if VECTOR_BYTES
#define VECTOR_OF(type) type __attribute__((vector_size(VECTOR_BYTES)))
#else
#define VECTOR_OF(type) type
#endif

typedef VECTOR_OF(lane) real;
#if VECTOR_BYTES
typedef __typeof__(((real){0} == (real){0})[0]) mask_lane;
#else
typedef int mask_lane;
#endif
typedef VECTOR_OF(mask_lane) mask;
enum { LANES = VECTOR_BYTES ? VECTOR_BYTES / sizeof(lane) : 1 };

#if VECTOR_BYTES
// Subtracting zero, unlike adding it, keeps the sign of -0.
FW_INLINE real splat(lane x) { return x - (real){0}; }
FW_INLINE mask choose_bits(mask m, mask a, mask b) {
#ifdef FW_ISA_avx512
    // gcc makes one blend under a mask register of this sum, but not of an or.
    return (m & a) + (~m & b);
#else
    return sizeof(lane) < 4 ? (m & a) | (~m & b)
                            : (mask)blend_words((vec_bytes)m, (vec_bytes)a, (vec_bytes)b);
#endif
}
#define LANE(x, i) ((x)[i])
FW_INLINE mask unless(mask m) { return ~m; }
// A formula's way to give a bool.
FW_INLINE real truth(mask m) { return (real)m; }
FW_INLINE mask as_mask(real x) { return (mask)x; }
FW_INLINE bool any(mask m) { return any_set((vec_bytes)m); }
FW_INLINE real choose(mask m, real a, real b) { return (real)choose_bits(m, (mask)a, (mask)b); }
#else
FW_INLINE real splat(lane x) { return x; }
FW_INLINE mask choose_bits(mask m, mask a, mask b) { return m ? a : b; }
#define LANE(x, i) (x)
FW_INLINE mask unless(mask m) { return !m; }
FW_INLINE real truth(mask m) { return (real)m; }
FW_INLINE mask as_mask(real x) { return x != 0; }
FW_INLINE bool any(mask m) { return m; }
FW_INLINE real choose(mask m, real a, real b) { return (real)(m ? a : b); }
#endif

typedef VECTOR_OF(lane_bits) real_bits;

FW_INLINE real multiply(real a, real b) { return (real)(a * b); }
FW_INLINE real divide(real a, real b) { return (real)(a / b); }

// b if either is NaN, or if they are equal.
FW_INLINE real larger_of(real a, real b) {
#if defined(FW_REAL_f32) && VECTOR_BYTES
    return max_f32(a, b);
#elif defined(FW_REAL_f64) && VECTOR_BYTES
    return max_f64(a, b);
#else
    return choose(a > b, a, b);
#endif
}

FW_INLINE real smaller_of(real a, real b) {
#if defined(FW_REAL_f32) && VECTOR_BYTES
    return min_f32(a, b);
#elif defined(FW_REAL_f64) && VECTOR_BYTES
    return min_f64(a, b);
#else
    return choose(a < b, a, b);
#endif
}

// A NaN in x stays.
FW_INLINE real limit(real x, real low, real high) { return smaller_of(high, larger_of(low, x)); }

FW_INLINE mask is_nan(real x) {
    const real same = x;
    return x != same;
}

// NaN if either is, and `a` if they are equal.
FW_INLINE real maximum(real a, real b) { return choose(is_nan(b), b, larger_of(b, a)); }
FW_INLINE real minimum(real a, real b) { return choose(is_nan(b), b, smaller_of(b, a)); }

FW_INLINE real multiply_add(real a, real b, real c) {
#if defined(REAL_IS_INTEGER)
    return (real)(a * b + c);
#elif defined(FW_REAL_f32) && VECTOR_BYTES
    return fma_f32(a, b, c);
#elif defined(FW_REAL_f32)
    return fmaf(a, b, c);
#elif VECTOR_BYTES
    return fma_f64(a, b, c);
#else
    return fma(a, b, c);
#endif
}

#ifdef REAL_IS_FLOAT

typedef union {
    real value;
    real_bits bits;
} real_pun;

FW_INLINE real_bits bits_of(real x) { return (real_pun){.value = x}.bits; }
FW_INLINE real from_bits(real_bits bits) { return (real_pun){.bits = bits}.value; }

FW_INLINE real magnitude(real x) { return from_bits(bits_of(x) & (~(lane_bits)0 >> 1)); }

FW_INLINE real_bits sign_bit(real x) { return bits_of(x) & ~(~(lane_bits)0 >> 1); }
FW_INLINE real flip_sign(real x, real by) { return from_bits(bits_of(x) ^ sign_bit(by)); }
// Sets the sign bit of x if `model` has it.
FW_INLINE real add_sign(real x, real model) { return from_bits(bits_of(x) | sign_bit(model)); }
FW_INLINE real with_sign_of(real x, real model) { return add_sign(magnitude(x), model); }
FW_INLINE mask has_sign(real x) { return sign_bit(x) != 0; }

// libm's function for this type.
#ifdef FW_REAL_f32
#define IN_LANES(function) function##f
#else
#define IN_LANES(function) function
#endif

FW_INLINE real square_root(real x) {
#if defined(FW_REAL_f32) && VECTOR_BYTES
    return sqrt_f32(x);
#elif VECTOR_BYTES
    return sqrt_f64(x);
#else
    return IN_LANES(sqrt)(x);
#endif
}

FW_INLINE real round_whole(real x, rounding way) {
#if defined(FW_REAL_f32) && VECTOR_BYTES
    return round_f32(x, way);
#elif VECTOR_BYTES
    return round_f64(x, way);
#else
    return way == TO_EVEN     ? IN_LANES(rint)(x)
           : way == DOWNWARDS ? IN_LANES(floor)(x)
           : way == UPWARDS   ? IN_LANES(ceil)(x)
                              : IN_LANES(trunc)(x);
#endif
}

FW_INLINE real round_to_even(real x) { return round_whole(x, TO_EVEN); }
FW_INLINE real round_down(real x) { return round_whole(x, DOWNWARDS); }
FW_INLINE real round_up(real x) { return round_whole(x, UPWARDS); }
FW_INLINE real round_towards_zero(real x) { return round_whole(x, TOWARDS_ZERO); }
#endif
