#include "engines/map/lookup.h"

#include <string.h>

#include "engines/map/tuning.h"

enum { VALUES = 65536 };
enum { EMPTY, FILLING, FULL };

// Only the formulas that could use one have a place, and only those that do take memory.
enum {
    NO_PLACE,
#define FORMULA(formula, tensors, scalars, domain, traits)                                         \
    BEFORE_##formula##_##tensors##_##scalars,                                                      \
        PLACE_##formula##_##tensors##_##scalars =                                                  \
            BEFORE_##formula##_##tensors##_##scalars - !SUITS(tensors, scalars, traits),
#define SUITS(tensors, scalars, traits) ((tensors) == 1 && (scalars) == 0 && ((traits)&COSTLY))
#include "simd/formulas/table.h"
    PLACES
};

static const uint8_t places[FW_FORMULA_COUNT] = {
#define FORMULA(formula, tensors, scalars, domain, traits)                                         \
    [FW_FORMULA(formula, tensors, scalars)] =                                                      \
        SUITS(tensors, scalars, traits) ? PLACE_##formula##_##tensors##_##scalars : NO_PLACE,
#include "simd/formulas/table.h"
};

static uint16_t tables[PLACES - 1][2][VALUES];
static _Atomic int progress[PLACES - 1][2];

bool fw_suits_lookup(const fw_chain_step *step, fw_tier tier, int64_t count) {
    return places[step->formula] != NO_PLACE && fw_is_half(step->storage) &&
           count >= MAP_LOOKUP_ELEMENTS && !(step->shape.traits & BRIEF && tier == FW_TIER_AVX512);
}

static const uint16_t *find_table(const fw_chain_step *step) {
    const int place = places[step->formula] - 1, kind = step->storage == FW_BFLOAT16;
    uint16_t *table = tables[place][kind];
    _Atomic int *state = &progress[place][kind];
    // A table holds the default mode's results.
    if (fw_float_mode() != 0)
        return NULL;
    int seen = atomic_load_explicit(state, memory_order_acquire);
    if (seen != EMPTY || !atomic_compare_exchange_strong(state, &seen, FILLING))
        return seen == FULL ? table : NULL;
    for (int value = 0; value < VALUES; value++)
        table[value] = (uint16_t)value;
    const fw_pointwise_rows all = {{(char *)table, (char *)table},
                                   {(int64_t)sizeof *table << step->pair_shift},
                                   .storage = step->storage};
    step->loop(&all, 1, VALUES >> step->pair_shift);
    atomic_store_explicit(state, FULL, memory_order_release);
    return table;
}

// Eight at a time, since loads and stores are what it waits for.
static void look_up_row(const uint16_t *table, char *to, const char *from, int64_t count) {
    typedef uint16_t halves __attribute__((vector_size(16)));
    int64_t i = 0;
    for (uint32_t keys[4]; i + 8 <= count; i += 8) {
        halves found = {0};
#pragma GCC unroll 4
        for (int64_t k = 0; k < 4; k++) {
            memcpy(&keys[k], from + 2 * i + 4 * k, sizeof keys[k]);
            found[2 * k] = table[keys[k] & 0xFFFF];
            found[2 * k + 1] = table[keys[k] >> 16];
        }
        memcpy(to + 2 * i, &found, sizeof found);
    }
    for (; i < count; i++)
        ((fw_loose_half *)to)[i] = table[((const fw_loose_half *)from)[i]];
}

bool fw_look_up(const fw_chain_step *step, const fw_pointwise_rows *operands, int64_t rows,
                int64_t columns) {
    const uint16_t *table = operands->steps[0] ? find_table(step) : NULL;
    for (int64_t row = 0; table && row < rows; row++)
        look_up_row(table, operands->data[1] + row * operands->row_steps[1],
                    operands->data[0] + row * operands->row_steps[0], columns);
    return table;
}
