// AVX-512 F, BW, DQ and VL. See isa.h.
#pragma once

#include <immintrin.h>

#include "base/util.h"

#define VECTOR_BYTES 64

typedef __m512 vec_f32;
typedef __m512d vec_f64;
typedef __m512i vec_bytes;

FW_INLINE vec_f32 fma_f32(vec_f32 a, vec_f32 b, vec_f32 c) { return _mm512_fmadd_ps(a, b, c); }
FW_INLINE vec_f64 fma_f64(vec_f64 a, vec_f64 b, vec_f64 c) { return _mm512_fmadd_pd(a, b, c); }

FW_INLINE vec_f32 max_f32(vec_f32 a, vec_f32 b) { return _mm512_max_ps(a, b); }
FW_INLINE vec_f64 max_f64(vec_f64 a, vec_f64 b) { return _mm512_max_pd(a, b); }

FW_INLINE vec_f32 min_f32(vec_f32 a, vec_f32 b) { return _mm512_min_ps(a, b); }
FW_INLINE vec_f64 min_f64(vec_f64 a, vec_f64 b) { return _mm512_min_pd(a, b); }

FW_INLINE vec_f32 sqrt_f32(vec_f32 x) { return _mm512_sqrt_ps(x); }
FW_INLINE vec_f64 sqrt_f64(vec_f64 x) { return _mm512_sqrt_pd(x); }

FW_INLINE vec_f32 round_f32(vec_f32 x, rounding way) {
    return way == TO_EVEN     ? _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT)
           : way == DOWNWARDS ? _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF)
           : way == UPWARDS   ? _mm512_roundscale_ps(x, _MM_FROUND_TO_POS_INF)
                              : _mm512_roundscale_ps(x, _MM_FROUND_TO_ZERO);
}

FW_INLINE vec_f64 round_f64(vec_f64 x, rounding way) {
    return way == TO_EVEN     ? _mm512_roundscale_pd(x, _MM_FROUND_TO_NEAREST_INT)
           : way == DOWNWARDS ? _mm512_roundscale_pd(x, _MM_FROUND_TO_NEG_INF)
           : way == UPWARDS   ? _mm512_roundscale_pd(x, _MM_FROUND_TO_POS_INF)
                              : _mm512_roundscale_pd(x, _MM_FROUND_TO_ZERO);
}

FW_INLINE vec_f64 widen_f32(vec_f32 x, bool high) {
    return _mm512_cvtps_pd(high ? (__m256)_mm512_extracti64x4_epi64((vec_bytes)x, 1)
                                : _mm512_castps512_ps256(x));
}

FW_INLINE vec_f32 narrow_f64(vec_f64 low, vec_f64 high) {
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)), _mm512_cvtpd_ps(high),
                              1);
}

FW_INLINE vec_f32 load_f16(const void *from) { return _mm512_cvtph_ps(_mm256_loadu_si256(from)); }

FW_INLINE float from_f16(uint16_t half) { return _cvtsh_ss(half); }

FW_INLINE void store_f16(void *to, vec_f32 x) {
    _mm256_storeu_si256(to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

FW_INLINE vec_f32 load_bf16(const void *from) {
    return (vec_f32)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from)), 16);
}

FW_INLINE void store_u16(void *to, vec_bytes x) {
    _mm256_storeu_si256(to, _mm512_cvtepi32_epi16(x));
}

FW_INLINE vec_bytes pack_u16(vec_bytes a, vec_bytes b) {
    return _mm512_permutexvar_epi64(_mm512_set_epi64(7, 5, 3, 1, 6, 4, 2, 0),
                                    _mm512_packus_epi32(a, b));
}

FW_INLINE vec_bytes load_lanes128(const void *const *from) {
    vec_bytes x = _mm512_castsi128_si512(_mm_loadu_si128(from[0]));
    x = _mm512_inserti32x4(x, _mm_loadu_si128(from[1]), 1);
    x = _mm512_inserti32x4(x, _mm_loadu_si128(from[2]), 2);
    return _mm512_inserti32x4(x, _mm_loadu_si128(from[3]), 3);
}

FW_INLINE void store_lanes128(void *const *to, vec_bytes x) {
    _mm_storeu_si128(to[0], _mm512_castsi512_si128(x));
    _mm_storeu_si128(to[1], _mm512_extracti32x4_epi32(x, 1));
    _mm_storeu_si128(to[2], _mm512_extracti32x4_epi32(x, 2));
    _mm_storeu_si128(to[3], _mm512_extracti32x4_epi32(x, 3));
}

FW_INLINE vec_bytes swap_lanes128(vec_bytes x, int bytes) {
    return _mm512_permutexvar_epi64(_mm512_set_epi64(7, 6, 5, 4, 3, 2, 1, 0) ^ bytes / 8, x);
}

FW_INLINE vec_bytes shuffle_lanes128(vec_bytes x, vec_bytes control) {
    return _mm512_shuffle_epi8(x, control);
}

FW_INLINE vec_bytes zip_low(vec_bytes a, vec_bytes b, int size) {
    return size == 1   ? _mm512_unpacklo_epi8(a, b)
           : size == 2 ? _mm512_unpacklo_epi16(a, b)
           : size == 4 ? _mm512_unpacklo_epi32(a, b)
                       : _mm512_unpacklo_epi64(a, b);
}

FW_INLINE vec_bytes zip_high(vec_bytes a, vec_bytes b, int size) {
    return size == 1   ? _mm512_unpackhi_epi8(a, b)
           : size == 2 ? _mm512_unpackhi_epi16(a, b)
           : size == 4 ? _mm512_unpackhi_epi32(a, b)
                       : _mm512_unpackhi_epi64(a, b);
}

FW_INLINE vec_f32 even_f32(vec_f32 a, vec_f32 b) { return _mm512_shuffle_ps(a, b, 0x88); }
FW_INLINE vec_f32 odd_f32(vec_f32 a, vec_f32 b) { return _mm512_shuffle_ps(a, b, 0xDD); }

FW_INLINE vec_bytes widen_bytes(const void *from, int size) {
    return size == 1   ? _mm512_loadu_si512(from)
           : size == 2 ? _mm512_cvtepu8_epi16(_mm256_loadu_si256(from))
           : size == 4 ? _mm512_cvtepu8_epi32(_mm_loadu_si128(from))
                       : _mm512_cvtepu8_epi64(_mm_loadl_epi64(from));
}

FW_INLINE vec_bytes pack_masks(vec_bytes a, vec_bytes b) {
    return _mm512_permutexvar_epi64(_mm512_set_epi64(7, 5, 3, 1, 6, 4, 2, 0),
                                    _mm512_packs_epi16(a, b));
}

FW_INLINE bool any_set(vec_bytes m) { return _mm512_movepi8_mask(m) != 0; }

FW_INLINE vec_bytes widen_i32(vec_bytes x, bool high) {
    return _mm512_cvtepi32_epi64(high ? _mm512_extracti64x4_epi64(x, 1)
                                      : _mm512_castsi512_si256(x));
}

FW_INLINE vec_bytes dot_pairs(vec_bytes a, vec_bytes b) { return _mm512_madd_epi16(a, b); }

FW_INLINE vec_bytes pack_u8(vec_bytes a, vec_bytes b, vec_bytes c, vec_bytes d) {
    return _mm512_packus_epi16(_mm512_packs_epi32(a, b), _mm512_packs_epi32(c, d));
}
