// AVX2 with FMA and F16C. See isa.h.
#pragma once

#include <immintrin.h>

#include "base/util.h"

#define VECTOR_BYTES 32

typedef __m256 vec_f32;
typedef __m256d vec_f64;
typedef __m256i vec_bytes;

FW_INLINE vec_f32 fma_f32(vec_f32 a, vec_f32 b, vec_f32 c) { return _mm256_fmadd_ps(a, b, c); }
FW_INLINE vec_f64 fma_f64(vec_f64 a, vec_f64 b, vec_f64 c) { return _mm256_fmadd_pd(a, b, c); }

FW_INLINE vec_f32 max_f32(vec_f32 a, vec_f32 b) { return _mm256_max_ps(a, b); }
FW_INLINE vec_f64 max_f64(vec_f64 a, vec_f64 b) { return _mm256_max_pd(a, b); }

FW_INLINE vec_f32 min_f32(vec_f32 a, vec_f32 b) { return _mm256_min_ps(a, b); }
FW_INLINE vec_f64 min_f64(vec_f64 a, vec_f64 b) { return _mm256_min_pd(a, b); }

FW_INLINE vec_f32 sqrt_f32(vec_f32 x) { return _mm256_sqrt_ps(x); }
FW_INLINE vec_f64 sqrt_f64(vec_f64 x) { return _mm256_sqrt_pd(x); }

FW_INLINE vec_f32 round_f32(vec_f32 x, rounding way) {
    return way == TO_EVEN     ? _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT)
           : way == DOWNWARDS ? _mm256_round_ps(x, _MM_FROUND_TO_NEG_INF)
           : way == UPWARDS   ? _mm256_round_ps(x, _MM_FROUND_TO_POS_INF)
                              : _mm256_round_ps(x, _MM_FROUND_TO_ZERO);
}

FW_INLINE vec_f64 round_f64(vec_f64 x, rounding way) {
    return way == TO_EVEN     ? _mm256_round_pd(x, _MM_FROUND_TO_NEAREST_INT)
           : way == DOWNWARDS ? _mm256_round_pd(x, _MM_FROUND_TO_NEG_INF)
           : way == UPWARDS   ? _mm256_round_pd(x, _MM_FROUND_TO_POS_INF)
                              : _mm256_round_pd(x, _MM_FROUND_TO_ZERO);
}

FW_INLINE vec_f64 widen_f32(vec_f32 x, bool high) {
    return _mm256_cvtps_pd(high ? _mm256_extractf128_ps(x, 1) : _mm256_castps256_ps128(x));
}

FW_INLINE vec_f32 narrow_f64(vec_f64 low, vec_f64 high) {
    return _mm256_set_m128(_mm256_cvtpd_ps(high), _mm256_cvtpd_ps(low));
}

FW_INLINE vec_f32 load_f16(const void *from) { return _mm256_cvtph_ps(_mm_loadu_si128(from)); }

FW_INLINE float from_f16(uint16_t half) { return _cvtsh_ss(half); }

FW_INLINE void store_f16(void *to, vec_f32 x) {
    _mm_storeu_si128(to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

// A load can fill both 128-bit lanes for nothing, which leaves one shuffle.
FW_INLINE vec_f32 load_bf16(const void *from) {
    const vec_bytes control = _mm256_setr_epi16(-1, 0x100, -1, 0x302, -1, 0x504, -1, 0x706, -1,
                                                0x908, -1, 0xB0A, -1, 0xD0C, -1, 0xF0E);
    return (vec_f32)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(from)),
                                        control);
}

FW_INLINE void store_u16(void *to, vec_bytes x) {
    _mm_storeu_si128(to,
                     _mm_packus_epi32(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1)));
}

FW_INLINE vec_bytes pack_u16(vec_bytes a, vec_bytes b) {
    return _mm256_permute4x64_epi64(_mm256_packus_epi32(a, b), 0xD8);
}

FW_INLINE vec_bytes load_lanes128(const void *const *from) {
    return _mm256_inserti128_si256(_mm256_castsi128_si256(_mm_loadu_si128(from[0])),
                                   _mm_loadu_si128(from[1]), 1);
}

FW_INLINE void store_lanes128(void *const *to, vec_bytes x) {
    _mm_storeu_si128(to[0], _mm256_castsi256_si128(x));
    _mm_storeu_si128(to[1], _mm256_extracti128_si256(x, 1));
}

FW_INLINE vec_bytes swap_lanes128(vec_bytes x, int bytes) {
    (void)bytes;
    return _mm256_permute2x128_si256(x, x, 1);
}

FW_INLINE vec_bytes shuffle_lanes128(vec_bytes x, vec_bytes control) {
    return _mm256_shuffle_epi8(x, control);
}

FW_INLINE vec_bytes zip_low(vec_bytes a, vec_bytes b, int size) {
    return size == 1   ? _mm256_unpacklo_epi8(a, b)
           : size == 2 ? _mm256_unpacklo_epi16(a, b)
           : size == 4 ? _mm256_unpacklo_epi32(a, b)
                       : _mm256_unpacklo_epi64(a, b);
}

FW_INLINE vec_bytes zip_high(vec_bytes a, vec_bytes b, int size) {
    return size == 1   ? _mm256_unpackhi_epi8(a, b)
           : size == 2 ? _mm256_unpackhi_epi16(a, b)
           : size == 4 ? _mm256_unpackhi_epi32(a, b)
                       : _mm256_unpackhi_epi64(a, b);
}

FW_INLINE vec_f32 even_f32(vec_f32 a, vec_f32 b) { return _mm256_shuffle_ps(a, b, 0x88); }
FW_INLINE vec_f32 odd_f32(vec_f32 a, vec_f32 b) { return _mm256_shuffle_ps(a, b, 0xDD); }

FW_INLINE vec_bytes blend_words(vec_bytes m, vec_bytes a, vec_bytes b) {
    return (vec_bytes)_mm256_blendv_ps((vec_f32)b, (vec_f32)a, (vec_f32)m);
}

FW_INLINE vec_bytes widen_bytes(const void *from, int size) {
    int32_t four = 0;
    memcpy(&four, from, sizeof four);
    return size == 1   ? _mm256_loadu_si256(from)
           : size == 2 ? _mm256_cvtepu8_epi16(_mm_loadu_si128(from))
           : size == 4 ? _mm256_cvtepu8_epi32(_mm_loadl_epi64(from))
                       : _mm256_cvtepu8_epi64(_mm_cvtsi32_si128(four));
}

FW_INLINE vec_bytes pack_masks(vec_bytes a, vec_bytes b) {
    return _mm256_permute4x64_epi64(_mm256_packs_epi16(a, b), 0xD8);
}

FW_INLINE bool any_set(vec_bytes m) { return _mm256_movemask_epi8(m) != 0; }

FW_INLINE vec_bytes widen_i32(vec_bytes x, bool high) {
    return _mm256_cvtepi32_epi64(high ? _mm256_extracti128_si256(x, 1) : _mm256_castsi256_si128(x));
}

FW_INLINE vec_bytes dot_pairs(vec_bytes a, vec_bytes b) { return _mm256_madd_epi16(a, b); }

FW_INLINE vec_bytes pack_u8(vec_bytes a, vec_bytes b, vec_bytes c, vec_bytes d) {
    return _mm256_packus_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
}
