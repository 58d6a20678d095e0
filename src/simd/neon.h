// AArch64's Advanced SIMD. See isa.h.
#pragma once

#include <arm_neon.h>

#include "base/util.h"

#define VECTOR_BYTES 16

typedef float32x4_t vec_f32;
typedef float64x2_t vec_f64;
typedef uint8x16_t vec_bytes;

FW_INLINE vec_f32 fma_f32(vec_f32 a, vec_f32 b, vec_f32 c) { return vfmaq_f32(c, a, b); }
FW_INLINE vec_f64 fma_f64(vec_f64 a, vec_f64 b, vec_f64 c) { return vfmaq_f64(c, a, b); }

FW_INLINE vec_f32 max_f32(vec_f32 a, vec_f32 b) { return vbslq_f32(vcgtq_f32(a, b), a, b); }
FW_INLINE vec_f64 max_f64(vec_f64 a, vec_f64 b) { return vbslq_f64(vcgtq_f64(a, b), a, b); }

FW_INLINE vec_f32 min_f32(vec_f32 a, vec_f32 b) { return vbslq_f32(vcltq_f32(a, b), a, b); }
FW_INLINE vec_f64 min_f64(vec_f64 a, vec_f64 b) { return vbslq_f64(vcltq_f64(a, b), a, b); }

FW_INLINE vec_f32 sqrt_f32(vec_f32 x) { return vsqrtq_f32(x); }
FW_INLINE vec_f64 sqrt_f64(vec_f64 x) { return vsqrtq_f64(x); }

FW_INLINE vec_f32 round_f32(vec_f32 x, rounding way) {
    return way == TO_EVEN     ? vrndnq_f32(x)
           : way == DOWNWARDS ? vrndmq_f32(x)
           : way == UPWARDS   ? vrndpq_f32(x)
                              : vrndq_f32(x);
}

FW_INLINE vec_f64 round_f64(vec_f64 x, rounding way) {
    return way == TO_EVEN     ? vrndnq_f64(x)
           : way == DOWNWARDS ? vrndmq_f64(x)
           : way == UPWARDS   ? vrndpq_f64(x)
                              : vrndq_f64(x);
}

FW_INLINE vec_f64 widen_f32(vec_f32 x, bool high) {
    return high ? vcvt_high_f64_f32(x) : vcvt_f64_f32(vget_low_f32(x));
}

FW_INLINE vec_f32 narrow_f64(vec_f64 low, vec_f64 high) {
    return vcvt_high_f32_f64(vcvt_f32_f64(low), high);
}

FW_INLINE vec_f32 load_f16(const void *from) { return vcvt_f32_f16((float16x4_t)vld1_u16(from)); }
FW_INLINE float from_f16(uint16_t half) { return vcvt_f32_f16((float16x4_t)vdup_n_u16(half))[0]; }
FW_INLINE void store_f16(void *to, vec_f32 x) { vst1_u16(to, (uint16x4_t)vcvt_f16_f32(x)); }

FW_INLINE vec_f32 load_bf16(const void *from) { return (vec_f32)vshll_n_u16(vld1_u16(from), 16); }
FW_INLINE void store_u16(void *to, vec_bytes x) { vst1_u16(to, vmovn_u32((uint32x4_t)x)); }

FW_INLINE vec_bytes pack_u16(vec_bytes a, vec_bytes b) {
    return (vec_bytes)vuzp1q_u16((uint16x8_t)a, (uint16x8_t)b);
}

FW_INLINE vec_bytes load_lanes128(const void *const *from) { return vld1q_u8(from[0]); }
FW_INLINE void store_lanes128(void *const *to, vec_bytes x) { vst1q_u8(to[0], x); }

FW_INLINE vec_bytes swap_lanes128(vec_bytes x, int bytes) {
    (void)bytes;
    return x;
}

FW_INLINE vec_bytes shuffle_lanes128(vec_bytes x, vec_bytes control) {
    return vqtbl1q_u8(x, control);
}

FW_INLINE vec_bytes zip_low(vec_bytes a, vec_bytes b, int size) {
    return size == 1   ? vzip1q_u8(a, b)
           : size == 2 ? (vec_bytes)vzip1q_u16((uint16x8_t)a, (uint16x8_t)b)
           : size == 4 ? (vec_bytes)vzip1q_u32((uint32x4_t)a, (uint32x4_t)b)
                       : (vec_bytes)vzip1q_u64((uint64x2_t)a, (uint64x2_t)b);
}

FW_INLINE vec_bytes zip_high(vec_bytes a, vec_bytes b, int size) {
    return size == 1   ? vzip2q_u8(a, b)
           : size == 2 ? (vec_bytes)vzip2q_u16((uint16x8_t)a, (uint16x8_t)b)
           : size == 4 ? (vec_bytes)vzip2q_u32((uint32x4_t)a, (uint32x4_t)b)
                       : (vec_bytes)vzip2q_u64((uint64x2_t)a, (uint64x2_t)b);
}

FW_INLINE vec_f32 even_f32(vec_f32 a, vec_f32 b) { return vuzp1q_f32(a, b); }
FW_INLINE vec_f32 odd_f32(vec_f32 a, vec_f32 b) { return vuzp2q_f32(a, b); }

FW_INLINE vec_bytes blend_words(vec_bytes m, vec_bytes a, vec_bytes b) { return vbslq_u8(m, a, b); }

FW_INLINE vec_bytes widen_bytes(const void *from, int size) {
    vec_bytes x = vdupq_n_u8(0);
    memcpy(&x, from, VECTOR_BYTES / size);
    for (int width = 1; width < size; width *= 2)
        x = zip_low(x, vdupq_n_u8(0), width);
    return x;
}

FW_INLINE vec_bytes pack_masks(vec_bytes a, vec_bytes b) { return vuzp1q_u8(a, b); }

FW_INLINE bool any_set(vec_bytes m) { return vmaxvq_u8(m) != 0; }

FW_INLINE vec_bytes widen_i32(vec_bytes x, bool high) {
    return (vec_bytes)vmovl_s32(high ? vget_high_s32((int32x4_t)x) : vget_low_s32((int32x4_t)x));
}

FW_INLINE vec_bytes dot_pairs(vec_bytes a, vec_bytes b) {
    const int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return (vec_bytes)vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}

FW_INLINE vec_bytes pack_u8(vec_bytes a, vec_bytes b, vec_bytes c, vec_bytes d) {
    return vqmovun_high_s16(vqmovun_s16(vqmovn_high_s32(vqmovn_s32((int32x4_t)a), (int32x4_t)b)),
                            vqmovn_high_s32(vqmovn_s32((int32x4_t)c), (int32x4_t)d));
}
