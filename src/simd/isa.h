// The instruction set of the variant being compiled.
//
// GNU vector extensions give the arithmetic. Each instruction set's header defines VECTOR_BYTES,
// the types vec_f32, vec_f64 and vec_bytes, and these:
//
//   fma_f32, fma_f64      a * b + c, rounded once
//   max_f32, max_f64      a > b ? a : b
//   min_f32, min_f64      a < b ? a : b
//   sqrt_f32, sqrt_f64    the square root
//   round_f32, round_f64  to a whole number, in one of the directions below
//   widen_f32             the low or the high half of the lanes, as double
//   narrow_f64            the reverse, from both halves
//   load_f16, store_f16   one vec_f32 from or to float16
//   from_f16              one float from float16
//   load_bf16             one vec_f32 from bfloat16
//   store_u16             the low halves of its lanes; the high halves are zero
//   pack_u16              the low halves of the lanes of a and then b; the high halves are zero
//   load_lanes128         one vector from LANES128 addresses. Each gives a 128-bit lane
//   store_lanes128        the reverse
//   swap_lanes128         each run of `bytes`, whole 128-bit lanes, exchanged with its neighbour
//   shuffle_lanes128      bytes picked within each 128-bit lane; the control byte 0x80 picks zero
//   zip_low, zip_high     elements of `size` bytes, interleaved within each 128-bit lane
//   even_f32, odd_f32     in each 128-bit lane, those lanes of a's 128-bit lane and then those of
//   b's blend_words           a where a mask's 32-bit lanes are set, else b. Not on AVX-512
//   widen_bytes           a vector of lanes of `size` bytes, from a byte each
//   pack_masks            the lanes of two masks in order, each half as wide
//   any_set               whether any lane of a mask is set
//   widen_i32             the low or the high half of the int32 lanes, as int64
//   dot_pairs             in each int32 lane, the dot product of a's two int16 and b's
//   pack_u8               in each 128-bit lane, the int32 lanes of four vectors, clamped to bytes
//
// The portable tier has none of them, and VECTOR_BYTES is 0.
#pragma once

#include <string.h>

#include "base/util.h"

typedef enum { TO_EVEN, DOWNWARDS, UPWARDS, TOWARDS_ZERO } rounding;

#if defined(FW_ISA_avx512)
#include "simd/avx512.h"
#elif defined(FW_ISA_avx2)
#include "simd/avx2.h"
#elif defined(FW_ISA_neon)
#include "simd/neon.h"
#else
#define VECTOR_BYTES 0
#endif

#define FW_PASTE(name, isa, real) name##_##isa##_##real
#define FW_EXPAND_AND_PASTE(name, isa, real) FW_PASTE(name, isa, real)
// `name` with this variant's suffixes, such as name_avx2_f32.
#define FW_VARIANT(name) FW_EXPAND_AND_PASTE(name, FW_ISA, FW_REAL)

#if VECTOR_BYTES
enum { LANE128_BYTES = 16, LANES128 = VECTOR_BYTES / LANE128_BYTES };

FW_INLINE vec_bytes load_bytes(const void *from) {
    vec_bytes bytes;
    memcpy(&bytes, from, sizeof bytes);
    return bytes;
}

FW_INLINE void store_bytes(void *to, vec_bytes bytes) { memcpy(to, &bytes, sizeof bytes); }
#endif
