// Each formula's loop, for one tier and compute type.
#include "ops/pointwise/formulas.h"
#include "ops/pointwise/pointwise.h"
#include "simd/storage.h"

typedef real formula_function(const real *x);

FW_INLINE void apply(fw_dtype storage, formula_function *formula, int tensors, int scalars,
                     const fw_pointwise_rows *operands, int64_t rows, int64_t blocks) {
    real first[FW_MAX_ELEMENTWISE_INPUTS + FW_MAX_SCALARS], second[FW_COUNT(first)];
    for (int i = 0; i < scalars; i++) {
        lane value;
        memcpy(&value, (const lane *)operands->scalars + i, sizeof value);
        first[tensors + i] = second[tensors + i] = splat(value);
    }
    for (int64_t row = 0; row < rows; row++) {
        // Local copies, which the stores below cannot alias.
        char *data[FW_MAX_OPERANDS];
        int64_t steps[FW_MAX_OPERANDS];
#pragma GCC unroll 4
        for (int i = 0; i <= tensors; i++) {
            data[i] = operands->data[i] + row * operands->row_steps[i];
            steps[i] = operands->steps[i];
        }
        for (int64_t block = 0; block < blocks; block++) {
#pragma GCC unroll 4
            for (int i = 0; i < tensors; i++) {
                const pair loaded = load_pair(storage, data[i]);
                first[i] = loaded.first;
                second[i] = loaded.second;
                data[i] += steps[i];
            }
            store_pair(storage, data[tensors], (pair){formula(first), formula(second)});
            data[tensors] += fw_size_of(storage) * 2 * LANES;
        }
    }
}

// IN_<domain> keeps its argument if this variant's type is in the domain.
#define IN_NUMBERS(...) __VA_ARGS__
#ifdef REAL_IS_INTEGER
#define IN_INEXACT(...)
#else
#define IN_INEXACT(...) __VA_ARGS__
#endif
#ifdef REAL_IS_FLOAT
#define IN_FLOATS(...) __VA_ARGS__
#else
#define IN_FLOATS(...)
#endif

// clang-format off
#define POINTWISE(id, formula, tensors, scalars, domain, ...)                                      \
    IN_##domain(static void id##_loop(const fw_pointwise_rows *x, int64_t rows, int64_t blocks)    \
                { FOR_STORAGE(x->storage, apply, formula, tensors, scalars, x, rows, blocks); })
// clang-format on
#include "ops/pointwise/table.h"
#undef POINTWISE

const fw_pointwise_loops FW_VARIANT(fw_pointwise) = {.block_shift = __builtin_ctz(2 * LANES),
                                                     .loops = {
#define POINTWISE(id, formula, tensors, scalars, domain, ...)                                      \
    IN_##domain([FW_POINTWISE_##id] = id##_loop, )
#include "ops/pointwise/table.h"
                                                     }};
