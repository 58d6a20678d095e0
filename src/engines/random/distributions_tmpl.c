// From words to samples. A uniform float32 is the low 24 bits of one word, and a uniform float64
// the low 53 of two.
#define GROUP_BYTES 64
#include "engines/random/distributions.h"
#include "simd/maths/log.h"
#include "simd/maths/trig.h"
#include "simd/partial.h"

enum { WORDS_PER_LANE = sizeof(lane) / sizeof(uint32_t), HIGH_BITS = (1 << 21) - 1 };

// Uniform in [0, 1), for the elements from `first` on.
FW_INLINE real unit_at(const uint32_t *words, int64_t first) {
    real_bits bits;
    memcpy(&bits, words + first * WORDS_PER_LANE, sizeof bits);
#if defined(FW_REAL_f64)
    // Each word goes into the fraction of a number whose last place has that word's weight.
    return (from_bits(bits_of(splat(0x1p31)) | (bits & HIGH_BITS)) - 0x1p31) +
           (from_bits(bits_of(splat(0.5)) | bits >> 32) - 0.5);
#elif VECTOR_BYTES
    return __builtin_convertvector((signed_bits)(bits & 0xFFFFFF), real) * 0x1p-24F;
#else
    return (real)(bits & 0xFFFFFF) * 0x1p-24F;
#endif
}

FW_INLINE real rounded_to(fw_dtype storage, real x) {
    char stored[sizeof x] = {0};
    store_result(storage, stored, x);
    return load(storage, stored);
}

// A sample that rounds up to the open end of the range goes round to the other.
FW_INLINE void uniform_in(fw_dtype storage, const fw_random *what, fw_sample_block block) {
    const real low = splat((lane)what->low), high = splat((lane)what->high),
               end = rounded_to(storage, high);
    for (int64_t i = 0; i < block.count; i += LANES) {
        const real x = multiply_add(unit_at(block.words, i), high - low, low);
        store_result(storage, block.output + i * size_in(storage),
                     choose(rounded_to(storage, x) == end, low, x));
    }
}

static void uniform(const fw_random *what, fw_sample_block block) {
    FOR_VECTOR_STORAGE(block.storage, uniform_in, what, block);
}

enum { HALF_GROUP = FW_NORMAL_GROUP / 2, HOLDS_GROUP = (int)LANES > (int)HALF_GROUP };

// If a vector holds a whole group, this gathers the first halves of two groups, and their second
// halves. Doing it again undoes it.
FW_INLINE pair transpose_halves(pair x) {
#if VECTOR_BYTES
    if (HOLDS_GROUP) {
        const mask upper = lanes_from(HALF_GROUP, 0);
        return (pair){
            choose(upper, (real)swap_lanes128((vec_bytes)x.second, VECTOR_BYTES / 2), x.first),
            choose(upper, x.second, (real)swap_lanes128((vec_bytes)x.first, VECTOR_BYTES / 2))};
    }
#endif
    return x;
}

// Box and Muller's transform. The first half of a group gives radii, and the second angles.
static void normal(const fw_random *what, fw_sample_block block) {
    enum { APART = HOLDS_GROUP ? (int)LANES : (int)HALF_GROUP };
    const real mean = splat((lane)what->mean), deviation = splat((lane)what->deviation);
    lane *to = (lane *)block.output;
    for (int64_t start = 0; start < block.count; start += INT64_C(2) * APART) {
        for (int64_t i = start; i < start + APART; i += LANES) {
            const pair units =
                transpose_halves((pair){unit_at(block.words, i), unit_at(block.words, i + APART)});
            const real radius = square_root(-2 * logarithm(1 - units.first));
            const angle_parts angle = split_angle((lane)(2 * M_PI) * units.second);
            const pair x =
                transpose_halves((pair){radius * turned_sine(angle.turns + 1, angle.rest),
                                        radius * turned_sine(angle.turns, angle.rest)});
            store(REAL_DTYPE, to + i, multiply_add(x.first, deviation, mean));
            store(REAL_DTYPE, to + i + APART, multiply_add(x.second, deviation, mean));
        }
    }
}

// A uniform float64 is below a probability if its 53 bits, as an integer, are below this.
static int64_t threshold_of(double probability) { return (int64_t)ceil(probability * 0x1p53); }

// Which of the elements from `first` on succeed. Each takes two words, whatever its dtype.
FW_INLINE mask successes_at(const uint32_t *words, int64_t first, int64_t threshold) {
#if VECTOR_BYTES
    typedef VECTOR_OF(uint64_t) long_bits;
    typedef VECTOR_OF(int64_t) longs;
    vec_bytes below[2];
    EACH(part, 2 / WORDS_PER_LANE) {
        const long_bits both = (long_bits)load_bytes(words + 2 * first + (int64_t)part * LANES);
        below[part] = (vec_bytes)((longs)((both & HIGH_BITS) << 32 | both >> 32) < threshold);
    }
    return (mask)BY_TYPE(pack_masks(below[0], below[1]), below[0]);
#else
    return (int64_t)(fw_join_words(words + 2 * first) << 11 >> 11) < threshold;
#endif
}

FW_INLINE void dropout_in(fw_dtype storage, const fw_random *what, fw_sample_block block) {
    const int64_t threshold = threshold_of(what->probability), size = size_in(storage);
    const real scale = splat((lane)what->scale);
    for (int64_t i = 0; i < block.count; i += INT64_C(2) * LANES) {
        const mask first = successes_at(block.words, i, threshold),
                   second = successes_at(block.words, i + LANES, threshold);
        store_bools(REAL_DTYPE, block.mask + i, (pair){truth(first), truth(second)});
        // A NaN or an infinity that is dropped gives NaN.
        store_two(storage, block.output + i * size,
                  load(storage, block.input + i * size) * choose(first, scale, splat(0)),
                  load(storage, block.input + (i + LANES) * size) *
                      choose(second, scale, splat(0)));
    }
}

static void dropout(const fw_random *what, fw_sample_block block) {
    FOR_VECTOR_STORAGE(block.storage, dropout_in, what, block);
}

// It reads its compute dtype, and gives bools.
static void bernoulli_each(const fw_random *what, fw_sample_block block) {
    (void)what;
    for (int64_t i = 0; i < block.count; i += INT64_C(2) * LANES) {
        const pair p = load_pair(REAL_DTYPE, block.input + i * sizeof(lane));
        store_bools(REAL_DTYPE, block.output + i,
                    (pair){truth(unit_at(block.words, i) < p.first),
                           truth(unit_at(block.words, i + LANES) < p.second)});
    }
}

FW_INLINE mask is_improbable(real x) { return unless((x >= 0) & (x <= 1)); }

FW_INLINE bool are_probabilities_in(fw_dtype storage, const char *from, int64_t count) {
    const int64_t whole = count / LANES * LANES, size = size_in(storage);
    mask wrong = is_improbable(load_first(storage, from + whole * size, count - whole));
    for (int64_t i = 0; i < whole; i += LANES)
        wrong |= is_improbable(load(storage, from + i * size));
    return !any(wrong);
}

static bool are_probabilities(fw_dtype storage, const char *from, int64_t count) {
    return FOR_VECTOR_STORAGE(storage, are_probabilities_in, from, count);
}

#ifdef FW_REAL_f32
// It gives bools.
static void bernoulli(const fw_random *what, fw_sample_block block) {
    const int64_t threshold = threshold_of(what->probability);
    for (int64_t i = 0; i < block.count; i += INT64_C(2) * LANES)
        store_bools(REAL_DTYPE, block.output + i,
                    (pair){truth(successes_at(block.words, i, threshold)),
                           truth(successes_at(block.words, i + LANES, threshold))});
}
#else
// Subtracting from 1 is exact.
static void exponential(const fw_random *what, fw_sample_block block) {
    const real mean = splat(what->mean);
    for (int64_t i = 0; i < block.count; i += LANES)
        store(REAL_DTYPE, (lane *)block.output + i,
              mean * (0 - logarithm(1 - unit_at(block.words, i))));
}

// It gives int64 or float64. Adding a half to a word puts its quotient at least 1 / (2 range) from
// any integer, which is far more than the error of the reciprocal, so the remainder is exact.
static void small_integers(const fw_random *what, fw_sample_block block) {
    const real range = splat((double)what->range), reciprocal = 1 / range,
               base = splat((double)what->base);
    const real_bits zero = bits_of(splat(ROUNDER));
    const uint64_t integer_base = (uint64_t)what->base;
    for (int64_t i = 0; i < block.count; i += LANES) {
#if VECTOR_BYTES
        const real_bits bits =
            (real_bits)widen_i32(load_bytes(block.words + i), false) & UINT32_MAX;
#else
        const real_bits bits = block.words[i];
#endif
        const real word = from_bits(zero | bits) - ROUNDER,
                   rest = multiply_add(-round_down((word + 0.5) * reciprocal), range, word);
        const real_bits sample = block.storage == FW_INT64
                                     ? bits_of(rest + ROUNDER) - zero + integer_base
                                     : bits_of(rest + base);
        memcpy((lane *)block.output + i, &sample, sizeof sample);
    }
}

// It gives int64.
static void large_integers(const fw_random *what, fw_sample_block block) {
    const uint64_t range = what->range, base = (uint64_t)what->base;
    uint64_t *to = (uint64_t *)block.output;
    if (range & (range - 1))
        for (int64_t i = 0; i < block.count; i++)
            to[i] = fw_join_words(block.words + 2 * i) % range + base;
    else
        for (int64_t i = 0; i < block.count; i++)
            to[i] = (fw_join_words(block.words + 2 * i) & (range - 1)) + base;
}
#endif

const fw_distribution_kernels FW_VARIANT(fw_distributions) = {
    {
        [FW_UNIFORM] = uniform,
        [FW_NORMAL] = normal,
        [FW_BERNOULLI_EACH] = bernoulli_each,
        [FW_DROPOUT] = dropout,
#ifdef FW_REAL_f32
        [FW_BERNOULLI] = bernoulli,
#else
        [FW_EXPONENTIAL] = exponential,
        [FW_SMALL_INTEGERS] = small_integers,
        [FW_LARGE_INTEGERS] = large_integers,
#endif
    },
    are_probabilities,
};
