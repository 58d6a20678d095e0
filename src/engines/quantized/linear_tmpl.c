// The kernels of a quantised linear layer. A lane has a channel. It sums a group exactly, in
// integers, and adds the groups in order. So every tier gives the same bits.
#include "engines/quantized/kernels.h"

#define GROUP_BYTES 64 // A panel's floats, or a float for each two terms of a group.
#include "simd/group.h"
#include "simd/integers.h"
#include "simd/transpose.h"

#ifdef FW_ISA_avx512
#define EACH_HEIGHT(X) X(1) X(2) X(3) X(4) X(5) X(6)
enum { ROWS = 6, PANELS = 2 };
#else
#define EACH_HEIGHT(X) X(1) X(2) X(3) X(4)
enum { ROWS = 4, PANELS = 1 };
#endif
enum { VECTORS = PANELS * REALS };

// The bytes of two whole numbers, as the low half of a lane.
FW_INLINE real_bits join_bytes(real even, real odd) {
    const lane shift = 0x1.8p23F; // Floats of this size count in ones.
    return (bits_of(even + shift) & 0xFF) | (bits_of(odd + shift) & 0xFF) << 8;
}

// The scale suits both the largest term and the largest sum of a pair, which add_quads() limits. An
// infinity or a NaN makes it NaN.
FW_INLINE void quantize_group(fw_input_group *to, const float *from, bool nibbles) {
    const lane most = MOST_PAIR_SUM - 1; // Rounding two terms adds at most 1.
    const lane least_peak = 0x1p-118F;   // Its scale is normal, and so has a finite inverse.
    pair terms[REALS];
    real folded[REALS];
    EACH(i, REALS) {
#if VECTOR_BYTES
        terms[i] = load_unzipped(REAL_DTYPE, (const char *)from + i * sizeof(pair));
#else
        terms[i] = load_pair(REAL_DTYPE, (const char *)from + i * sizeof(pair));
#endif
        // In halves, so that the sum cannot overflow.
        const real even = terms[i].first * 0.5F, odd = terms[i].second * 0.5F;
        folded[i] = larger_of(larger_of(magnitude(even), magnitude(odd)), magnitude(even + odd));
    }
    const lane peak = fold_group(folded, larger_of),
               scale = (peak > least_peak ? peak : least_peak) * (2 / most), inverse = 1 / scale;
    EACH(i, REALS) {
        const real even = round_to_even(terms[i].first * inverse),
                   odd = round_to_even(terms[i].second * inverse);
        folded[i] = even + odd;
#if VECTOR_BYTES
        store_u16(to->terms + (ptrdiff_t)i * 2 * LANES, (vec_bytes)join_bytes(even, odd));
#else
        memcpy(to->terms + (ptrdiff_t)i * 2, &(uint16_t){join_bytes(even, odd)}, 2);
#endif
    }
    const lane total = fold_group(folded, plus);
    to->scale = isfinite(total) ? scale : NAN;
    to->start = start_quads(nibbles, isfinite(total) ? (int32_t)total : 0);
}

static void quantize_input(fw_input_group *to, int64_t step, const float *from, int64_t groups,
                           bool nibbles) {
    for (; groups > 0; groups--, to += step, from += FW_GROUP_TERMS)
        quantize_group(to, from, nibbles);
}

FW_INLINE void sum_group(bool nibbles, int height, const fw_input_group *input,
                         const char *const *codes, ints *sums) {
    EACH(i, height) { EACH(j, VECTORS) sums[i * VECTORS + j] = splat_int(&input[i].start); }
    EACH(quad, FW_GROUP_TERMS / FW_QUAD) {
        const ptrdiff_t row = (ptrdiff_t)(quad >> nibbles) * FW_CODE_ROW_BYTES;
        ints own[VECTORS];
        EACH(j, VECTORS) {
            own[j] = load_ints(codes[j / REALS] + row + j % REALS * sizeof(ints));
            own[j] = pin(nibbles ? own[j] >> quad % 2 * 4 & 0x0F0F0F0F : own[j]);
        }
        EACH(i, height) {
            const ints terms = splat_int(input[i].terms + (ptrdiff_t)quad * FW_QUAD);
            EACH(j, VECTORS)
            sums[i * VECTORS + j] = add_quads(nibbles, sums[i * VECTORS + j], own[j], terms);
        }
    }
}

// Adds a group of PANELS panels to their totals.
FW_INLINE void add_group(bool nibbles, int height, const fw_input_group *input,
                         const char *const *codes, const char *const *scales, real *totals) {
    ints sums[ROWS * VECTORS];
    sum_group(nibbles, height, input, codes, sums);
    EACH(j, VECTORS) {
        const real scale = load_part(FW_BFLOAT16, scales[j / REALS], j % REALS);
        EACH(i, height)
        totals[i * VECTORS + j] =
            multiply_add(to_floats(finish_quads(nibbles, sums[i * VECTORS + j])),
                         scale * input[i].scale, totals[i * VECTORS + j]);
    }
}

FW_INLINE void multiply_tile(bool nibbles, int height, int panels, const fw_linear_tile *tile) {
    const int bits = nibbles ? 4 : 8;
    const int64_t group_bytes = (int64_t)bits * FW_CODE_ROW_BYTES;
    const fw_input_group *input = tile->input;
    const char *codes[FW_LONE_ROW_PANELS], *scales[FW_LONE_ROW_PANELS];
    real totals[FW_LONE_ROW_PANELS / PANELS][ROWS * VECTORS];
    EACH(p, panels) {
        codes[p] = tile->codes + tile->panels[p] * tile->groups * group_bytes;
        scales[p] = tile->scales + tile->panels[p] * tile->groups * FW_SCALE_ROW_BYTES;
        EACH(i, height * VECTORS) totals[p / PANELS][i] = splat(0);
    }
    for (int64_t groups = tile->groups, fetch = tile->fetch; groups > 0; groups--) {
        EACH(part, panels / PANELS) {
            const int first = part * PANELS;
            EACH(i, PANELS * bits)
            __builtin_prefetch(
                codes[first + i / bits] + fetch + (ptrdiff_t)(i % bits) * FW_ALIGNMENT, 0, 2);
            add_group(nibbles, height, input, codes + first, scales + first, totals[part]);
        }
        EACH(p, panels) {
            codes[p] += group_bytes;
            scales[p] += FW_SCALE_ROW_BYTES;
        }
        input += height;
        fetch += tile->fetch_step - group_bytes;
    }
    EACH(j, panels * REALS) {
        const int64_t at =
            tile->panels[j / REALS] * FW_PANEL_CHANNELS + (int64_t)(j % REALS) * LANES;
        const real bias = tile->bias ? load(REAL_DTYPE, tile->bias + at) : splat(0);
        EACH(i, height)
        store(REAL_DTYPE, (float *)(tile->to + i * tile->to_pitch) + at,
              totals[j / VECTORS][i * VECTORS + j % VECTORS] + bias);
    }
}

#define KERNEL(name, ...)                                                                          \
    static void name(const fw_linear_tile *tile) { multiply_tile(__VA_ARGS__, tile); }
#define KERNELS(height)                                                                            \
    KERNEL(bytes_##height, false, height, PANELS) KERNEL(nibbles_##height, true, height, PANELS)
EACH_HEIGHT(KERNELS)
KERNEL(bytes_0, false, 1, FW_LONE_ROW_PANELS)
KERNEL(nibbles_0, true, 1, FW_LONE_ROW_PANELS)

#define LIST_KERNELS(height) [0][height] = bytes_##height, [1][height] = nibbles_##height,

const fw_linear_kernels FW_VARIANT(fw_linear_kernel_table) = {
    ROWS, PANELS, quantize_input, {LIST_KERNELS(0) EACH_HEIGHT(LIST_KERNELS)}};
