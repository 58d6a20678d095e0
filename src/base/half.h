// Scalar conversions of float16 and bfloat16. They give the same bits as the vector ones.
#pragma once

#include <stdint.h>
#include <string.h>

static inline uint32_t fw_float_bits(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float fw_bits_float(uint32_t bits) {
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float fw_from_bf16(uint16_t half) { return fw_bits_float((uint32_t)half << 16); }

#define FW_BF16_NAN 0x7FC0U

// A NaN's low half must be zero.
static inline uint16_t fw_round_to_bf16(float value) {
    const uint32_t bits = fw_float_bits(value);
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// A GPU has instructions for these, which differ only in the bits of a NaN.
#ifdef __CUDACC__
static inline uint16_t fw_to_bf16(float value) {
    return __bfloat16_as_ushort(__float2bfloat16_rn(value));
}
static inline float fw_from_f16(uint16_t half) { return __half2float(__ushort_as_half(half)); }
static inline uint16_t fw_to_f16(float value) { return __half_as_ushort(__float2half_rn(value)); }
#else
static inline uint16_t fw_to_bf16(float value) {
    return value != value ? FW_BF16_NAN : fw_round_to_bf16(value);
}

// What turns float16's exponent bias, 15, into float32's, 127.
#define FW_F16_REBIAS (112U << 23)

static inline float fw_from_f16(uint16_t half) {
    const uint32_t magnitude = half & 0x7FFFU;
    uint32_t bits = (magnitude << 13) + FW_F16_REBIAS;
    if (magnitude >= 0x7C00) // Infinity, or a NaN, which becomes quiet.
        bits = (bits + FW_F16_REBIAS) | (magnitude > 0x7C00 ? 1U << 22 : 0);
    else if (magnitude < 0x0400)
        bits = fw_float_bits((float)magnitude * 0x1p-24F);
    return fw_bits_float(bits | (half & 0x8000U) << 16);
}

static inline uint16_t fw_to_f16(float value) {
    const uint32_t bits = fw_float_bits(value) & 0x7FFFFFFF;
    uint32_t half = (bits - FW_F16_REBIAS + 0xFFF + (bits >> 13 & 1)) >> 13;
    if (value != value)
        half = 0x7E00 | (bits >> 13 & 0x1FF);
    else if (bits >= fw_float_bits(65536.0F))
        half = 0x7C00;
    else if (bits < fw_float_bits(0x1p-14F)) // Floats near 0.5 are spaced as float16's subnormals.
        half = fw_float_bits(fw_bits_float(bits) + 0.5F) - fw_float_bits(0.5F);
    return half | (fw_float_bits(value) >> 16 & 0x8000);
}
#endif
