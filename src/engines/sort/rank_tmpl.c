// Selection by bisecting the range of the digits. Each step only counts, which vectorises where
// partitioning would not. The compiler vectorises the plain loops.
#include "engines/sort/rank.h"
#include "simd/real.h"

enum { FITS_L1 = 4096, BLOCK = 32 };

typedef struct {
    uint32_t count;        // Of the digits up to the pivot.
    uint32_t below, above; // The greatest of those, and the least of the rest.
} split;

// The pivot less a digit wraps round for those above it, so the nearest on each side are extremes.
FW_INLINE split split_at(const uint32_t *digits, int64_t count, uint32_t pivot) {
    uint32_t within = 0, least = UINT32_MAX, most = 0;
    for (int64_t i = 0; i < count; i++) {
        const uint32_t gap = pivot - digits[i];
        within += gap <= pivot;
        least = gap < least ? gap : least;
        most = gap > most ? gap : most;
    }
    return (split){within, pivot - least, pivot - most};
}

static int64_t keep_between(const uint32_t *digits, int64_t count, uint32_t low, uint32_t high,
                            uint32_t *kept) {
    int64_t length = 0;
    for (int64_t i = 0; i < count; i++) {
        const uint32_t digit = kept[length] = digits[i];
        length += digit - low <= high - low;
    }
    return length;
}

static uint32_t find_digit(const uint32_t *digits, int64_t count, int64_t *rank, uint32_t *spare) {
    const split whole = split_at(digits, count, UINT32_MAX);
    // The digit is from `low` to `high`. So many are below the one, and at most the other.
    uint32_t low = whole.above, high = whole.below;
    int64_t before = 0, through = count;
    while (low < high) {
        if (count > FITS_L1 && through - before < count / 4) {
            through = count = keep_between(digits, count, low, high, spare);
            digits = spare;
            *rank -= before;
            before = 0;
        }
        const split half = split_at(digits, count, low + (high - low) / 2);
        const bool is_below = half.count > *rank;
        high = is_below ? half.below : high;
        through = is_below ? half.count : through;
        low = is_below ? low : half.above;
        before = is_below ? before : half.count;
    }
    *rank -= before;
    return low;
}

static int64_t find_place(const uint32_t *digits, int64_t count, uint32_t digit, int64_t rank) {
    int64_t place = 0;
    for (; place + BLOCK < count; place += BLOCK) {
        int equals = 0;
#pragma GCC unroll 1
        for (int i = 0; i < BLOCK; i++)
            equals += digits[place + i] == digit;
        if (equals > rank)
            break;
        rank -= equals;
    }
    while (place < count - 1 && (rank -= digits[place] == digit) >= 0)
        place++;
    return place;
}

const fw_rank_kernels FW_VARIANT(fw_rank_variants) = {find_digit, find_place};
