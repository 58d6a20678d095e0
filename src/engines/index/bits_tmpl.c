// The compiler vectorises the loops, other than the listing.
#include "engines/index/bits.h"
#include "simd/isa.h"

static int64_t count(const uint8_t *bytes, int64_t length) {
    enum { WIDTH = 64 };
    _Static_assert(FW_MASK_PIECE / WIDTH <= UINT8_MAX, "a byte counts a column");
    uint8_t zeros[WIDTH] = {0};
    int64_t i = 0;
    for (; i + WIDTH <= length; i += WIDTH)
        for (int j = 0; j < WIDTH; j++)
            zeros[j] += bytes[i + j] == 0;
    int unset = 0;
    for (int j = 0; j < WIDTH; j++)
        unset += zeros[j];
    for (; i < length; i++)
        unset += bytes[i] == 0;
    return length - unset;
}

// A bit for each of eight bytes, set if it is not zero.
FW_INLINE unsigned bits_of_bytes(uint64_t bytes) {
    const uint64_t low = 0x7F7F7F7F7F7F7F7F;
    return (unsigned)(((((bytes & low) + low) | bytes) & ~low) * 0x0002040810204081 >> 56);
}

static int64_t list(const uint8_t *bytes, int64_t length, uint16_t *places) {
    enum { WORDS = 4, BLOCK = 8 * WORDS, QUARTERS = BLOCK / 4 };
    // For each four bits, the places of those that are set, and their number.
    static const uint16_t set[16][4] = {
        {0}, {0},    {1},    {0, 1},    {2},    {0, 2},    {1, 2},    {0, 1, 2},
        {3}, {0, 3}, {1, 3}, {0, 1, 3}, {2, 3}, {0, 2, 3}, {1, 2, 3}, {0, 1, 2, 3}};
    static const uint8_t counts[16] = {0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4};
    const uint64_t each = 0x0001000100010001;
    int64_t found = 0, i = 0;
    for (; i + BLOCK <= length; i += BLOCK) {
        uint64_t words[WORDS];
        memcpy(words, bytes + i, sizeof words);
        if (!(words[0] | words[1] | words[2] | words[3]))
            continue;
        // All loads come first, since one may wait for the address of every earlier store.
        uint64_t fours[QUARTERS];
        int64_t starts[QUARTERS];
#pragma GCC unroll 8
        for (int quarter = 0; quarter < QUARTERS; quarter++) {
            const unsigned bits = bits_of_bytes(words[quarter / 2]) >> quarter % 2 * 4 & 15;
            memcpy(&fours[quarter], set[bits], sizeof *fours);
            fours[quarter] += (uint64_t)(i + INT64_C(4) * quarter) * each;
            starts[quarter] = found;
            found += counts[bits];
        }
#pragma GCC unroll 8
        for (int quarter = 0; quarter < QUARTERS; quarter++)
            memcpy(places + starts[quarter], &fours[quarter], sizeof *fours);
    }
    for (; i < length; i++) {
        places[found] = (uint16_t)i;
        found += bytes[i] != 0;
    }
    return found;
}

static void peel(uint16_t *restrict places, int64_t count, int64_t first, int64_t size,
                 int64_t *restrict indices) {
    if (size > FW_MASK_PIECE) {
        const uint16_t room = (uint16_t)fw_min(size - first, FW_MASK_PIECE);
        for (int64_t i = 0; i < count; i++) {
            indices[i] = first + places[i] - (-(int64_t)(places[i] >= room) & size);
            places[i] = places[i] >= room;
        }
        return;
    }
    // Float32 divides numbers so small exactly, once they are moved off the multiples.
    const float reciprocal = 1 / (float)size;
    for (int64_t i = 0; i < count; i++) {
        const int32_t place = (int32_t)first + places[i],
                      laps = (int32_t)(((float)place + 0.5F) * reciprocal);
        indices[i] = place - laps * (int32_t)size;
        places[i] = (uint16_t)laps;
    }
}

const fw_mask_kernels FW_VARIANT(fw_mask_bits) = {count, list, peel};
