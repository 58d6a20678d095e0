// Each formula's loop, for one tier and compute type.
#include "ops/pointwise/formulas/activations.h"
#include "ops/pointwise/formulas/logic.h"
#include "ops/pointwise/formulas/losses.h"
#include "ops/pointwise/rules.h"
#include "simd/storage.h"

typedef real formula_function(const real *x);

FW_INLINE bool apply(fw_dtype storage, formula_function *formula, int tensors, int scalars,
                     unsigned traits, const fw_pointwise_rows *operands, int64_t rows,
                     int64_t blocks) {
    real first[FW_MAX_ELEMENTWISE_INPUTS + FW_MAX_SCALARS], second[FW_COUNT(first)];
    mask faults = {0};
#pragma GCC unroll 3
    for (int i = 0; i < scalars; i++) {
        lane value;
        memcpy(&value, (const lane *)operands->scalars + i, sizeof value);
        first[tensors + i] = second[tensors + i] = splat(value);
    }
    for (int64_t row = 0; row < rows; row++) {
        // Local copies, which the stores below cannot alias.
        char *data[FW_MAX_OPERANDS];
        int64_t steps[FW_MAX_OPERANDS];
#pragma GCC unroll 5
        for (int i = 0; i <= tensors; i++) {
            data[i] = operands->data[i] + row * operands->row_steps[i];
            steps[i] = operands->steps[i];
        }
        for (int64_t block = 0; block < blocks; block++) {
#pragma GCC unroll 4
            for (int i = 0; i < tensors; i++) {
                const pair loaded =
                    fw_reads_bools(traits, i) ? load_bools(data[i]) : load_pair(storage, data[i]);
                first[i] = loaded.first;
                second[i] = loaded.second;
                data[i] += steps[i];
            }
            const pair results = {formula(first), formula(second)};
            if (traits & FINDS_FAULT)
                faults |= as_mask(results.first) | as_mask(results.second);
            else if (traits & GIVES_BOOL)
                store_bools(storage, data[tensors], results);
            else if (traits & EXACT)
                store_exact_pair(storage, data[tensors], results);
            else
                store_pair(storage, data[tensors], results);
            data[tensors] +=
                traits & FINDS_FAULT ? 0 : (traits & GIVES_BOOL ? 1 : size_in(storage)) * 2 * LANES;
        }
    }
    return traits & FINDS_FAULT && any(faults);
}

// A cheap formula gets a loop for each storage. A costly one hides a branch on it.
FW_INLINE bool run(formula_function *formula, int tensors, int scalars, unsigned traits,
                   const fw_pointwise_rows *x, int64_t rows, int64_t blocks) {
#if defined(FW_REAL_f32) && VECTOR_BYTES
    if (!(traits & (COSTLY | FINDS_FAULT)))
        return FOR_STORAGE(x->storage, apply, formula, tensors, scalars, traits, x, rows, blocks);
#endif
    return apply(ANY_STORAGE(x->storage), formula, tensors, scalars, traits, x, rows, blocks);
}

// IN_<domain> keeps its argument if this variant's type is in the domain.
#define KEEP(...) __VA_ARGS__
#define DROP(...)
#define IN_NUMBERS KEEP
#if defined(REAL_IS_FLOAT)
#define IN_FLOATS KEEP
#define IN_INEXACT KEEP
#define IN_REALS KEEP
#define IN_INTEGERS DROP
#elif defined(REAL_IS_INTEGER)
#define IN_FLOATS DROP
#define IN_INEXACT DROP
#define IN_REALS KEEP
#define IN_INTEGERS KEEP
#else
#define IN_FLOATS DROP
#define IN_INEXACT KEEP
#define IN_REALS DROP
#define IN_INTEGERS DROP
#endif
#ifdef FW_REAL_f32
#define IN_HALVES KEEP
#else
#define IN_HALVES DROP
#endif
#ifdef FW_REAL_u8
#define IN_BYTES KEEP
#else
#define IN_BYTES DROP
#endif
#if (defined(REAL_IS_INTEGER) && !defined(FW_REAL_i8)) || defined(FW_REAL_c128)
#define IN_BITS KEEP
#else
#define IN_BITS DROP
#endif

// clang-format off
#define TENSORS_1 x[0]
#define TENSORS_2 TENSORS_1, x[1]
#define TENSORS_3 TENSORS_2, x[2]
#define TENSORS_4 TENSORS_3, x[3]
#define SCALARS_0(at)
#define SCALARS_1(at) , x[at]
#define SCALARS_2(at) SCALARS_1(at), x[(at) + 1]
#define SCALARS_3(at) SCALARS_2(at), x[(at) + 2]

#define FORMULA(formula, tensors, scalars, domain, traits) IN_##domain(                            \
    FW_INLINE real formula##_##tensors##_##scalars(const real *x)                                  \
        { return formula(TENSORS_##tensors SCALARS_##scalars(tensors)); }                          \
    static bool formula##_##tensors##_##scalars##_loop(const fw_pointwise_rows *x, int64_t rows, int64_t blocks) \
        { return run(formula##_##tensors##_##scalars, tensors, scalars, traits, x, rows, blocks); })
#define OVERLOADS(...)
#include "ops/pointwise/table.h"

const fw_pointwise_loops FW_VARIANT(fw_pointwise) = {.block_shift = __builtin_ctz(2 * LANES), .loops = {
#define FORMULA(formula, tensors, scalars, domain, traits)                                         \
    IN_##domain([FW_FORMULA(formula, tensors, scalars)] = formula##_##tensors##_##scalars##_loop, )
#define OVERLOADS(...)
#include "ops/pointwise/table.h"
}};
// clang-format on
