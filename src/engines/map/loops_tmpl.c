// Each formula's loop, for one tier and compute type.
#include "engines/map/loops.h"
#include "simd/formulas/all.h"
#include "simd/storage.h"

// Any byte but 0 is a true bool. Formulas see it as 1.
FW_INLINE pair load_operand(fw_dtype storage, const char *from) {
    const pair x = load_pair(storage, from);
#ifdef FW_REAL_u8
    if (storage == FW_BOOL)
        return (pair){(real)(is_nonzero(x.first) & 1), (real)(is_nonzero(x.second) & 1)};
#endif
    return x;
}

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
                const pair loaded = fw_reads_bools(traits, i) ? load_bools(data[i])
                                                              : load_operand(storage, data[i]);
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
#elif defined(FW_REAL_u8)
    if (x->storage == FW_BOOL)
        return apply(FW_BOOL, formula, tensors, scalars, traits, x, rows, blocks);
#endif
    return apply(ANY_STORAGE(x->storage), formula, tensors, scalars, traits, x, rows, blocks);
}

// clang-format off
#define FORMULA(formula, tensors, scalars, domain, traits) IN_##domain(                            \
    static bool formula##_##tensors##_##scalars##_loop(const fw_pointwise_rows *x, int64_t rows, int64_t blocks) \
        { return run(formula##_##tensors##_##scalars, tensors, scalars, traits, x, rows, blocks); })
#define OVERLOADS(...)
#include "simd/formulas/table.h"

const fw_pointwise_loops FW_VARIANT(fw_pointwise) = {.block_shift = __builtin_ctz(2 * LANES), .loops = {
#define FORMULA(formula, tensors, scalars, domain, traits)                                         \
    IN_##domain([FW_FORMULA(formula, tensors, scalars)] = formula##_##tensors##_##scalars##_loop, )
#define OVERLOADS(...)
#include "simd/formulas/table.h"
}};
// clang-format on
