// Matsumoto and Nishimura's MT19937. A new word depends on three that are at least 227 places
// back, so a whole vector of them can be made at once.
#include "engines/random/stream.h"
#include "simd/real.h"

enum { WORDS = FW_TWISTER_WORDS, MIDDLE = 397 };
_Static_assert(WORDS % LANES == 0 && (int)LANES <= (int)FW_SPARE_WORDS, "vectors fill the state");

FW_INLINE real_bits load_words(const uint32_t *from) {
    real_bits words;
    memcpy(&words, from, sizeof words);
    return words;
}

FW_INLINE void store_words(uint32_t *to, real_bits words) { memcpy(to, &words, sizeof words); }

FW_INLINE void renew(uint32_t *at, const uint32_t *middle) {
    typedef VECTOR_OF(int32_t) signed_words;
    const real_bits next = load_words(at + 1),
                    joined = (load_words(at) & 0x80000000U) | (next & 0x7FFFFFFFU),
                    odd = (real_bits)((signed_words)(next << 31) >> 31);
    store_words(at, load_words(middle) ^ joined >> 1 ^ (odd & 0x9908B0DFU));
}

// The first new vector is repeated after the last word, so that no load has to wrap round.
static void twist(uint32_t *words) {
    enum { WRAP = (WORDS - MIDDLE + LANES - 1) / LANES * LANES };
    renew(words, words + MIDDLE);
    store_words(words + WORDS, load_words(words));
#pragma GCC unroll 4
    for (int64_t i = LANES; i < WRAP; i += LANES)
        renew(words + i, words + i + MIDDLE);
#pragma GCC unroll 4
    for (int64_t i = WRAP; i < WORDS; i += LANES)
        renew(words + i, words + i + MIDDLE - WORDS);
}

static void temper(uint32_t *restrict to, const uint32_t *restrict from, int64_t count) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i += LANES) {
        real_bits y = load_words(from + i);
        y ^= y >> 11;
        y ^= y << 7 & 0x9D2C5680U;
        y ^= y << 15 & 0xEFC60000U;
        store_words(to + i, y ^ y >> 18);
    }
}

static void draw(fw_stream_state *state, uint32_t *words, int64_t count) {
    for (int64_t done = 0; done < count;) {
        if (state->left == 0) {
            twist(state->words);
            state->next = 0;
            state->left = WORDS;
        }
        const int64_t run = fw_min(count - done, state->left);
        if (words)
            temper(words + done, state->words + state->next, run);
        state->next += run;
        state->left -= run;
        done += run;
    }
}

const fw_twister_kernels FW_VARIANT(fw_twister_kernel_table) = {draw};
