// Dot products of small integers, in lanes of int32.
//
// A template that uses them is compiled twice for each vector tier: the second time, with
// FW_DOT_PRODUCTS, for VNNI or Arm's dot products. Both give the same sums.
#pragma once

#include "simd/real.h"

#if defined(FW_ISA_avx512)
#define X86(name) _mm512_##name
#define X86_VNNI(name) _mm512_##name##_epi32
#elif defined(FW_ISA_avx2)
#define X86(name) _mm256_##name
#define X86_VNNI(name) _mm256_##name##_avx_epi32
#endif

typedef VECTOR_OF(int32_t) ints;

FW_INLINE ints load_ints(const void *from) {
    ints x;
    memcpy(&x, from, sizeof x);
    return x;
}

FW_INLINE ints splat_int(const void *from) {
    int32_t word = 0;
    memcpy(&word, from, sizeof word);
    return word + (ints){0};
}

// Or gcc would regroup a chain of sums into a tree, and run out of registers.
FW_INLINE ints pin(ints x) {
#if defined(FW_ISA_avx2) || defined(__AVX512F__)
    __asm__("" : "+v"(x));
#endif
    return x;
}

// A lane from each int8.
FW_INLINE ints load_int8(const void *from) {
#if defined(FW_ISA_avx512)
    return (ints)_mm512_cvtepi8_epi32(_mm_loadu_si128(from));
#elif defined(FW_ISA_avx2)
    return (ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64(from));
#elif defined(FW_ISA_neon)
    return vmovl_s16(vget_low_s16(vmovl_s8(vget_low_s8((int8x16_t)splat_int(from)))));
#else
    return *(const int8_t *)from;
#endif
}

// A lane from each uint8.
FW_INLINE ints load_uint8(const void *from) {
#if VECTOR_BYTES
    return (ints)widen_bytes(from, sizeof(int32_t));
#else
    return *(const uint8_t *)from;
#endif
}

#ifdef FW_REAL_f32
FW_INLINE real to_floats(ints x) {
#if VECTOR_BYTES
    return __builtin_convertvector(x, real);
#else
    return (real)x;
#endif
}
#endif

// A pair is a lane of two int16. This makes one from each two int8.
FW_INLINE ints load_int8_pairs(const void *from) {
#if defined(FW_ISA_avx512)
    return (ints)_mm512_cvtepi8_epi16(_mm256_loadu_si256(from));
#elif defined(FW_ISA_avx2)
    return (ints)_mm256_cvtepi8_epi16(_mm_loadu_si128(from));
#elif defined(FW_ISA_neon)
    return (ints)vmovl_s8(vld1_s8(from));
#else
    const int8_t *bytes = from;
    return load_ints((const int16_t[]){bytes[0], bytes[1]});
#endif
}

FW_INLINE ints add_pairs(ints sums, ints a, ints b) {
#if defined(X86) && defined(FW_DOT_PRODUCTS)
    return (ints)X86_VNNI(dpwssd)((vec_bytes)sums, (vec_bytes)a, (vec_bytes)b);
#elif VECTOR_BYTES
    return pin(sums + (ints)dot_pairs((vec_bytes)a, (vec_bytes)b));
#else
    return sums + (int16_t)a * (int16_t)b + (a >> 16) * (b >> 16);
#endif
}

// A quad is a lane of four bytes. These functions multiply unsigned codes by signed terms. So that
// x86's sums of two products never saturate, terms 0 and 1 of a quad add up to at most this in
// magnitude, and so do terms 2 and 3.
enum { MOST_PAIR_SUM = 128 };

// If the codes are `nibbles`, a sum takes at most eight quads. Without VNNI it then stays in two
// halves of 16 bits until the end.
FW_INLINE bool sums_in_halves(bool nibbles) {
#if defined(X86) && !defined(FW_DOT_PRODUCTS)
    return nibbles;
#else
    (void)nibbles;
    return false;
#endif
}

// The start of a sum that counts each code from the middle of its range, 8 or 128, given the total
// of all its terms.
FW_INLINE int32_t start_quads(bool nibbles, int32_t total) {
#ifdef FW_ISA_neon
    return nibbles ? -8 * total : 0;
#else
    const int32_t start = (nibbles ? -8 : -128) * total;
    return sums_in_halves(nibbles) ? start & 0xFFFF : start;
#endif
}

FW_INLINE ints add_quads(bool nibbles, ints sums, ints codes, ints terms) {
#if defined(X86) && defined(FW_DOT_PRODUCTS)
    (void)nibbles;
    return (ints)X86_VNNI(dpbusd)((vec_bytes)sums, (vec_bytes)codes, (vec_bytes)terms);
#elif defined(X86)
    const vec_bytes halves = X86(maddubs_epi16)((vec_bytes)codes, (vec_bytes)terms);
    if (sums_in_halves(nibbles))
        return pin((ints)X86(add_epi16)((vec_bytes)sums, halves));
    return add_pairs(sums, (ints)halves, 0x10001 + (ints){0});
#elif defined(FW_ISA_neon)
    // Arm multiplies bytes that are both signed.
    const int8x16_t a = nibbles ? (int8x16_t)codes : (int8x16_t)((uint8x16_t)codes ^ 0x80),
                    b = (int8x16_t)terms;
#ifdef FW_DOT_PRODUCTS
    return vdotq_s32(sums, a, b);
#else
    return vpadalq_s16(sums,
                       vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)));
#endif
#else
    (void)nibbles;
    for (int shift = 0; shift < 32; shift += 8)
        sums += (uint8_t)(codes >> shift) * (int8_t)(terms >> shift);
    return sums;
#endif
}

FW_INLINE ints finish_quads(bool nibbles, ints sums) {
    return sums_in_halves(nibbles) ? add_pairs((ints){0}, sums, 0x10001 + (ints){0}) : sums;
}
