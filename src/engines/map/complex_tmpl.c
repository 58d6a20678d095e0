// The formulas' loops on complex numbers whose parts have this variant's type. A "pair" of vectors
// is then one vector of numbers.
#include "engines/map/loops.h"
#include "simd/formulas/arguments.h"
#include "simd/formulas/complexes.h"
#include "simd/transpose.h"

FW_INLINE number load_number(const char *from) {
#if VECTOR_BYTES
    const pair parts = load_unzipped(REAL_DTYPE, from);
#else
    const pair parts = load_pair(REAL_DTYPE, from);
#endif
    return (number){parts.first, parts.second};
}

FW_INLINE number load_input(unsigned traits, int input, const char *from) {
    if (!fw_reads_bools(traits, input))
        return traits & TAKES_PARTS ? from_real(load(REAL_DTYPE, from)) : load_number(from);
    char bools[2 * LANES] = {0};
    return from_real(load_bools(memcpy(bools, from, LANES)).first);
}

FW_INLINE void store_output(unsigned traits, char *to, number x) {
    if (traits & GIVES_BOOL) {
        char bools[2 * LANES];
        store_bools(REAL_DTYPE, bools, (pair){x.re, x.re});
        memcpy(to, bools, LANES);
    } else if (traits & GIVES_PART) {
        store(REAL_DTYPE, to, x.re);
    } else {
        store_zipped(to, (pair){x.re, x.im});
    }
}

// NOLINTBEGIN(clang-analyzer-core.*): the counts are positive constants.
FW_INLINE bool apply(number (*formula)(const number *), int tensors, int scalars, unsigned traits,
                     const fw_pointwise_rows *given, int64_t rows, int64_t pairs) {
    const fw_pointwise_rows own = *given; // The stores below cannot alias it.
    const int64_t last = (pairs + (own.overlap > 0) - 1) * LANES - own.overlap;
    number x[FW_MAX_LOOP_INPUTS + FW_MAX_SCALARS];
#pragma GCC unroll 3
    for (int i = 0; i < scalars; i++) {
        const loose_lane *parts = (const loose_lane *)own.scalars + INT64_C(2) * i;
        x[tensors + i] = (number){splat(parts[0]), splat(parts[1])};
    }
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t next = 0; next < last + LANES; next += LANES) {
            char *places[FW_MAX_LOOP_INPUTS + 1];
#pragma GCC unroll 6
            for (int i = 0; i <= tensors; i++)
                places[i] = own.data[i] + row * own.row_steps[i] +
                            fw_min(next, last) * (own.steps[i] >> __builtin_ctz(LANES));
#pragma GCC unroll 5
            for (int i = 0; i < tensors; i++)
                x[i] = load_input(traits, i, places[i]);
            store_output(traits, places[tensors], formula(x));
        }
    }
    return false;
}
// NOLINTEND(clang-analyzer-core.*)

// clang-format off
#define IN_COMPLEXES KEEP
#define IN_INEXACT KEEP
#define IN_NUMBERS KEEP
#define IN_BITS KEEP
#define IN_FLOATS DROP
#define IN_HALVES DROP
#define IN_REALS DROP
#define IN_INTEGERS DROP
#define IN_BYTES DROP

#define LOOP(name, result, ...)                                                                    \
    FW_INLINE number name##_step(const number *x) { return result; }                               \
    static bool name##_loop(const fw_pointwise_rows *x, int64_t rows, int64_t pairs)               \
        { return apply(name##_step, __VA_ARGS__, x, rows, pairs); }
#define FORMULA(formula, tensors, scalars, domain, traits) IN_##domain(                            \
    LOOP(formula##_##tensors##_##scalars, complex_##formula(ARGUMENTS(tensors, scalars)),          \
         tensors, scalars, traits))
#include "simd/formulas/table.h"

const fw_pointwise_loops FW_VARIANT(fw_complex_loops) = {.pair_shift = __builtin_ctz(LANES), .loops = {
#define FORMULA LIST_LOOP
#include "simd/formulas/table.h"
}};
// clang-format on
