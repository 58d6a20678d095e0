// The fuzzer's bytes as choices. Zeros, which follow the last byte, give the most ordinary ones.
#pragma once

#include <math.h>

#include <fatwood/fatwood.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

static const uint8_t *next_byte, *last_byte;

static unsigned below(unsigned bound) { return next_byte < last_byte ? *next_byte++ % bound : 0; }

// Most calls must be nearly valid, or none would get past the first check. It is 0 to 3.
static unsigned wildness;

static bool sometimes(unsigned one_in) {
    return below(256) >= 256 - (256 / one_in >> (3 - wildness));
}

static bool rarely(void) { return sometimes(32); }

static int64_t any_integer(void) {
    static const int64_t small[] = {1, 2, 0, 3, 4, 5, -1, 7, 8, 16, 17, 33, -2, 64, 130, -3};
    if (!sometimes(8))
        return sometimes(2) ? small[below(COUNT(small))] : 1 + below(3);
    const uint64_t near_a_power = (UINT64_C(1) << below(64)) + below(3) - 1;
    return (int64_t)(below(4) == 3 ? -near_a_power : near_a_power);
}

static double any_real(void) {
    static const double reals[] = {1,      0.5,  2,   0,        -1,        0.1,
                                   1.5,    1e-5, NAN, INFINITY, -INFINITY, 1e300,
                                   1e-300, -0.0, 1e9, 1e-9,     0x1p63,    0x1p31};
    return reals[below(COUNT(reals))];
}

static inline fw_scalar any_scalar(fw_scalar_kind widest) {
    const fw_scalar_kind kind = rarely()                                 ? (fw_scalar_kind)below(6)
                                : widest > FW_SCALAR_INT && below(4) < 3 ? FW_SCALAR_FLOAT
                                                                         : FW_SCALAR_INT;
    return (fw_scalar){kind,
                       kind == FW_SCALAR_FLOAT ? 0
                       : below(2)              ? below(2)
                                               : any_integer(),
                       kind >= FW_SCALAR_FLOAT ? any_real() : 0,
                       kind > FW_SCALAR_FLOAT ? any_real() : 0};
}

static inline fw_dtype any_dtype(void) {
    return (fw_dtype)(rarely()   ? below(256)
                      : below(2) ? below(FW_DTYPE_COUNT)
                                 : FW_FLOAT16 + (2 + below(4)) % 4);
}
