// One weighted sum of a box of taps, for some vectors of elements or for a single one.
#pragma once

#include "loops/taps.h"
#include "simd/storage.h"

#ifdef FW_REAL_u8
typedef int16_t weight;
#else
typedef lane weight;
#endif

typedef struct {
    int64_t count, stride;
    const weight *weights;
    int weight_step, fraction_bits;
} run;

typedef struct {
    const char *from;
    run outer, inner;
} box;

#ifndef FW_REAL_u8
// Several vectors at once hide the latency of adding, and share the loops' overhead.
enum { UNROLL = 4 };

FW_INLINE lane multiply_add_lane(lane a, lane b, lane c) {
#if defined(FW_REAL_f32)
    return fmaf(a, b, c);
#elif defined(FW_REAL_f64)
    return fma(a, b, c);
#else
    return a * b + c;
#endif
}

FW_INLINE void clear_sums(real *sums, int vectors) {
#pragma GCC unroll 8
    for (int v = 0; v < vectors; v++)
        sums[v] = splat(0);
}

// With `vectors` of 0, it returns the sum for a single element.
FW_INLINE lane add_box(fw_dtype from_dtype, real *sums, const box *taps, int64_t at, int vectors) {
    const int64_t size = fw_size_of(from_dtype);
    lane sum = 0;
    clear_sums(sums, vectors);
    for (int64_t i = 0; i < taps->outer.count; i++) {
        const char *from = taps->from + i * taps->outer.stride + at * size;
        const weight outer = taps->outer.weights[i * taps->outer.weight_step];
        const weight *inner = taps->inner.weights;
        for (int64_t left = taps->inner.count; left > 0; left--) {
            const weight both = outer * *inner;
#pragma GCC unroll 8
            for (int64_t v = 0; v < vectors; v++)
                sums[v] =
                    multiply_add(splat(both), load(from_dtype, from + v * LANES * size), sums[v]);
            if (!vectors)
                sum = multiply_add_lane(both, load_lane(from_dtype, from), sum);
            from += taps->inner.stride;
            inner += taps->inner.weight_step;
        }
    }
    return sum;
}

FW_INLINE void store_sums(fw_dtype dtype, char *to, const real *sums, int vectors) {
#pragma GCC unroll 8
    for (int64_t v = 1; v < vectors; v += 2)
        store_two(dtype, to + (v - 1) * LANES * fw_size_of(dtype), sums[v - 1], sums[v]);
    if (vectors == 1)
        store_result(dtype, to, sums[0]);
}

FW_INLINE void sum_box(fw_dtype to_dtype, fw_dtype from_dtype, char *to, const box *taps,
                       int64_t at, int vectors) {
    real sums[2 * UNROLL];
    const lane sum = add_box(from_dtype, sums, taps, at, vectors);
    store_sums(to_dtype, to + at * fw_size_of(to_dtype), sums, vectors);
    if (!vectors)
        store_lane(to_dtype, to + at * fw_size_of(to_dtype), sum);
}

// Both passes at once: the sum of the boxes at each of some taps along W.
FW_INLINE void sum_boxes(fw_dtype to_dtype, fw_dtype from_dtype, char *to, box taps, run along,
                         int64_t at, int vectors) {
    real totals[UNROLL], sums[UNROLL];
    clear_sums(totals, vectors);
    for (int64_t i = 0; i < along.count; i++, taps.from += along.stride) {
        add_box(from_dtype, sums, &taps, at, vectors);
#pragma GCC unroll 4
        for (int v = 0; v < vectors; v++)
            totals[v] =
                multiply_add(splat(along.weights[i * along.weight_step]), sums[v], totals[v]);
    }
    store_sums(to_dtype, to + at * fw_size_of(to_dtype), totals, vectors);
}
#else
// Bytes are summed in PyTorch's fixed point, and each pass rounds and clamps. They have no
// depth.
enum { UNROLL = 2 };

FW_INLINE void sum_byte(char *to, const char *from, run taps) {
    int32_t sum = 1 << taps.fraction_bits >> 1;
    for (int64_t i = 0; i < taps.count; i++)
        sum += (uint8_t)from[i * taps.stride] * taps.weights[i * taps.weight_step];
    *to = (char)fw_min(fw_max(sum >> taps.fraction_bits, 0), UINT8_MAX);
}

#if VECTOR_BYTES
typedef VECTOR_OF(int32_t) words;

// Adds two taps at once. The four sums hold each 128-bit lane's bytes in order.
FW_INLINE void add_two_taps(words *sums, const char *first, const char *second, words weights) {
    const vec_bytes a = load_bytes(first), b = load_bytes(second), zero = {0};
    const vec_bytes halves[2] = {zip_low(a, b, 1), zip_high(a, b, 1)};
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++)
        sums[i] += (words)dot_pairs(i % 2 ? zip_high(halves[i / 2], zero, 1)
                                          : zip_low(halves[i / 2], zero, 1),
                                    (vec_bytes)weights);
}

FW_INLINE void sum_bytes(char *to, const char *from, run taps, int vectors) {
    words sums[UNROLL][4];
#pragma GCC unroll 8
    for (int i = 0; i < 4 * vectors; i++)
        sums[i / 4][i % 4] = (words){0} + (1 << taps.fraction_bits >> 1);
    // Only the identity's weights have no step, and it has one tap.
    int64_t left = taps.count;
    for (; left >= 2; left -= 2, from += 2 * taps.stride, taps.weights += 2) {
        int32_t both = 0;
        memcpy(&both, taps.weights, sizeof both);
#pragma GCC unroll 2
        for (int64_t v = 0; v < vectors; v++)
            add_two_taps(sums[v], from + v * LANES, from + taps.stride + v * LANES,
                         (words){0} + both);
    }
#pragma GCC unroll 2
    for (int64_t v = 0; v < vectors; v++) {
        const words *sum = sums[v];
        const int bits = taps.fraction_bits;
        if (left)
            add_two_taps(sums[v], from + v * LANES, from + v * LANES,
                         (words){0} + (uint16_t)*taps.weights);
        store_bytes(to + v * LANES,
                    pack_u8((vec_bytes)(sum[0] >> bits), (vec_bytes)(sum[1] >> bits),
                            (vec_bytes)(sum[2] >> bits), (vec_bytes)(sum[3] >> bits)));
    }
}
#else
FW_INLINE void sum_bytes(char *to, const char *from, run taps, int vectors) {
    for (int v = 0; v < vectors; v++)
        sum_byte(to + v, from + v, taps);
}
#endif

FW_INLINE void sum_box(fw_dtype to_dtype, fw_dtype from_dtype, char *to, const box *taps,
                       int64_t at, int vectors) {
    (void)to_dtype;
    (void)from_dtype;
    if (vectors)
        sum_bytes(to + at, taps->from + at, taps->inner, vectors);
    else
        sum_byte(to + at, taps->from + at, taps->inner);
}
#endif
