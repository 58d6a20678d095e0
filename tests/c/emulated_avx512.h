// Stands in for AVX-512 on a processor that has only AVX2, so that the tier is tested everywhere.
// The build includes it ahead of each AVX-512 variant under FATWOOD_EMULATE_AVX512.
#pragma once

#include <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

// SIMDe 0.7 lacks the rest. Each is made of two AVX2 halves.
typedef union {
    __m512 floats;
    __m512d doubles;
    __m512i ints;
    __m256d double_halves[2];
    __m256 float_halves[2];
    __m256i int_halves[2];
} emulated_512;

static inline __m512 emulated_cvtph_ps(__m256i x) {
    return (emulated_512){.float_halves = {_mm256_cvtph_ps(_mm256_castsi256_si128(x)),
                                           _mm256_cvtph_ps(_mm256_extracti128_si256(x, 1))}}
        .floats;
}

static inline __m256i emulated_cvtps_ph(__m512 x) {
    const emulated_512 parts = {.floats = x};
    return _mm256_set_m128i(_mm256_cvtps_ph(parts.float_halves[1], _MM_FROUND_TO_NEAREST_INT),
                            _mm256_cvtps_ph(parts.float_halves[0], _MM_FROUND_TO_NEAREST_INT));
}

static inline __m512i emulated_cvtepu16_epi32(__m256i x) {
    return (emulated_512){.int_halves = {_mm256_cvtepu16_epi32(_mm256_castsi256_si128(x)),
                                         _mm256_cvtepu16_epi32(_mm256_extracti128_si256(x, 1))}}
        .ints;
}

static inline __m256i emulated_cvtepi32_epi16(__m512i x) {
    return (__m256i) __builtin_convertvector((__v16su)x, __v16hu);
}

static inline __m512i emulated_cvtepi32_epi64(__m256i x) {
    return (emulated_512){.int_halves = {_mm256_cvtepi32_epi64(_mm256_castsi256_si128(x)),
                                         _mm256_cvtepi32_epi64(_mm256_extracti128_si256(x, 1))}}
        .ints;
}

static inline __m512d emulated_cvtps_pd(__m256 x) {
    return (emulated_512){.double_halves = {_mm256_cvtps_pd(_mm256_castps256_ps128(x)),
                                            _mm256_cvtps_pd(_mm256_extractf128_ps(x, 1))}}
        .doubles;
}

static inline __m256 emulated_cvtpd_ps(__m512d x) {
    const emulated_512 parts = {.doubles = x};
    return _mm256_set_m128(_mm256_cvtpd_ps(parts.double_halves[1]),
                           _mm256_cvtpd_ps(parts.double_halves[0]));
}

static inline __m512i emulated_cvtepu8_epi16(__m256i x) {
    return (emulated_512){.int_halves = {_mm256_cvtepu8_epi16(_mm256_castsi256_si128(x)),
                                         _mm256_cvtepu8_epi16(_mm256_extracti128_si256(x, 1))}}
        .ints;
}

static inline __m512i emulated_cvtepu8_epi32(__m128i x) {
    return (emulated_512){
        .int_halves = {_mm256_cvtepu8_epi32(x), _mm256_cvtepu8_epi32(_mm_srli_si128(x, 8))}}
        .ints;
}

static inline __m512i emulated_cvtepi8_epi32(__m128i x) {
    return (emulated_512){
        .int_halves = {_mm256_cvtepi8_epi32(x), _mm256_cvtepi8_epi32(_mm_srli_si128(x, 8))}}
        .ints;
}

static inline __m512i emulated_cvtepu8_epi64(__m128i x) {
    return (emulated_512){
        .int_halves = {_mm256_cvtepu8_epi64(x), _mm256_cvtepu8_epi64(_mm_srli_si128(x, 4))}}
        .ints;
}

#define EMULATED_ROUND(kind, type, x, way)                                                         \
    (emulated_512){.type##_halves = {_mm256_round_##kind(                                          \
                                         (emulated_512){.type##s = (x)}.type##_halves[0], way),    \
                                     _mm256_round_##kind(                                          \
                                         (emulated_512){.type##s = (x)}.type##_halves[1], way)}}   \
        .type##s

#undef _mm512_cvtepi32_epi64
#undef _mm512_roundscale_ps // SIMDe's are slow to compile.
#undef _mm512_roundscale_pd
#undef _mm512_madd_epi16 // Its alias takes the wrong arguments.
#undef _mm512_cvtps_ph
#undef _mm512_cvtph_ps
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtepi32_epi16
// NOLINTBEGIN(bugprone-reserved-identifier): standing in for these names is the purpose.
#define _mm512_cvtepi32_epi64 emulated_cvtepi32_epi64
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm512_cvtph_ps emulated_cvtph_ps
#define _mm512_cvtps_ph(x, rounding) emulated_cvtps_ph(x)
#define _mm512_cvtepu16_epi32 emulated_cvtepu16_epi32
#define _mm512_cvtepi32_epi16 emulated_cvtepi32_epi16
#define _mm512_cvtps_pd emulated_cvtps_pd
#define _mm512_cvtpd_ps emulated_cvtpd_ps
#define _mm512_cvtepu8_epi16 emulated_cvtepu8_epi16
#define _mm512_cvtepu8_epi32 emulated_cvtepu8_epi32
#define _mm512_cvtepi8_epi32 emulated_cvtepi8_epi32
#define _mm512_cvtepu8_epi64 emulated_cvtepu8_epi64
#define _mm512_roundscale_ps(x, way) EMULATED_ROUND(ps, float, x, way)
#define _mm512_roundscale_pd(x, way) EMULATED_ROUND(pd, double, x, way)
// NOLINTEND(bugprone-reserved-identifier)
