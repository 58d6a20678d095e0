// Rounding a group of weights. A lane has a channel, so every tier gives the same codes.
#include "engines/quantized/kernels.h"

#define GROUP_BYTES 64
#include "simd/group.h"

FW_INLINE real load_term(const float *from, int term) {
    return load(REAL_DTYPE, from + (ptrdiff_t)term * FW_PANEL_CHANNELS);
}

FW_INLINE real ratio(real x, real by) { return choose(by == 0, splat(0), x / by); }

// The largest weight becomes 127 or a little less, since its scale is rounded up to bfloat16.
FW_INLINE real scale_of_bytes(real extreme) {
    return from_bits((bits_of(magnitude(extreme) / 127) + 0xFFFF) & 0xFFFF0000);
}

// The largest weight goes to about -8, on the side that has one code more. This tries steps near
// that, and keeps the codes that fit best. Least squares would shrink each layer's gain a little,
// which adds up over a model, so the scale is the one that leaves the gain as it is.
FW_INLINE real scale_of_nibbles(const float *from, real extreme) {
    enum { TRIES = 9 };
    const lane lowest = -9, spacing = 0.25F;
    real best_fit = splat(0), best_cross = splat(0), energy = splat(0), units[FW_GROUP_TERMS];
    for (int term = 0; term < FW_GROUP_TERMS; term++) {
        units[term] = ratio(load_term(from, term), extreme);
        energy = multiply_add(units[term], units[term], energy);
    }
    for (int try = 0; try < TRIES; try++) {
        real cross = splat(0), squares = splat(0);
        for (int term = 0; term < FW_GROUP_TERMS; term++) {
            const real code = limit(round_to_even(units[term] * (lowest + (lane)try * spacing)),
                                    splat(-8), splat(7));
            cross = multiply_add(code, units[term], cross);
            squares = multiply_add(code, code, squares);
        }
        // The least squared error is the energy less this.
        const real fit = ratio(cross * cross, squares);
        best_cross = choose(fit > best_fit, cross, best_cross);
        best_fit = larger_of(fit, best_fit);
    }
    return from_bits((bits_of(ratio(energy, best_cross) * extreme) + 0x8000) & 0xFFFF0000);
}

static void quantize_lanes(char *codes, char *scales, const float *from, int bits) {
    real extreme = splat(0), poison = splat(0);
    for (int term = 0; term < FW_GROUP_TERMS; term++) {
        const real weight = load_term(from, term);
        extreme = choose(magnitude(weight) > magnitude(extreme), weight, extreme);
        poison += weight * 0;
    }
    const real scale =
        choose(is_nan(poison), splat(NAN),
               bits == 8 ? scale_of_bytes(extreme) : scale_of_nibbles(from, extreme));
    store(FW_BFLOAT16, scales, scale);
    const lane middle = (lane)(1 << (bits - 1)), shift = 0x1.8p23F; // That counts in ones.
    const int terms_per_row = FW_GROUP_TERMS / bits;
    for (int row = 0; row < bits; row++) {
        real_bits quads = {0};
        for (int i = 0; i < terms_per_row; i++) {
            const real exact = ratio(load_term(from, row * terms_per_row + i), scale),
                       code = limit(round_to_even(choose(is_nan(exact), splat(0), exact)),
                                    splat(-middle), splat(middle - 1));
            quads |= (bits_of(code + (middle + shift)) & 0xFF)
                     << (i % FW_QUAD * 8 + i / FW_QUAD * 4);
        }
        memcpy(codes + (ptrdiff_t)row * FW_CODE_ROW_BYTES, &quads, sizeof quads);
    }
}

static void quantize_group(char *codes, char *scales, const float *from, int bits) {
    for (ptrdiff_t channel = 0; channel < FW_PANEL_CHANNELS; channel += LANES)
        quantize_lanes(codes + channel * FW_QUAD, scales + channel * 2, from + channel, bits);
}

const fw_weight_quantizer FW_VARIANT(fw_quantize_weights) = quantize_group;
