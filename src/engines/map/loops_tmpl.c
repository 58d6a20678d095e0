// Each formula's loop, for one tier and compute type.
#include "engines/map/loops.h"
#include "simd/formulas/all.h"
#include "simd/formulas/optimizers.h"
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

// It leaves its results at the start of `x`, and returns the lanes that are faults.
typedef mask step_function(real *x);

// The counts are positive constants, but the analyser also tries `tensors + results` below each.
// NOLINTBEGIN(clang-analyzer-core.CallAndMessage,clang-analyzer-core.uninitialized.Assign)
FW_INLINE bool apply(fw_dtype storage, step_function *step, int tensors, int scalars, int results,
                     unsigned traits, const fw_pointwise_rows *operands, int64_t rows,
                     int64_t pairs) {
    real first[FW_MAX_LOOP_INPUTS + FW_UPDATE_SCALARS], second[FW_COUNT(first)];
    mask faults = {0};
#pragma GCC unroll 16
    for (int i = 0; i < scalars; i++) {
        lane value;
        memcpy(&value, (const lane *)operands->scalars + i, sizeof value);
        first[tensors + i] = second[tensors + i] = splat(value);
    }
    // Local copies, which the stores below cannot alias.
    char *data[FW_MAX_LOOP_OPERANDS];
    int64_t steps[FW_MAX_LOOP_OPERANDS], backs[FW_MAX_LOOP_OPERANDS], skips[FW_MAX_LOOP_OPERANDS];
    const int64_t overlap = operands->overlap;
#pragma GCC unroll 10
    for (int i = 0; i < tensors + results; i++) {
        data[i] = operands->data[i];
        steps[i] = i < tensors ? operands->steps[i]
                               : (traits & GIVES_BOOL ? 1 : size_in(storage)) * 2 * LANES;
        backs[i] = -(steps[i] * overlap >> __builtin_ctz(2 * LANES));
        skips[i] = operands->row_steps[i] - (pairs + (overlap > 0)) * steps[i] - backs[i];
    }
    // A row is one run of pairs, or that and its tail. Both share the one copy of the formula.
    for (bool tail = false;;) {
        int64_t left = tail ? 1 : pairs;
        do {
#pragma GCC unroll 5
            for (int i = 0; i < tensors; i++) {
                const pair loaded = fw_reads_bools(traits, i) ? load_bools(data[i])
                                                              : load_operand(storage, data[i]);
                first[i] = loaded.first;
                second[i] = loaded.second;
                data[i] += steps[i];
            }
            faults |= step(first);
            faults |= step(second);
#pragma GCC unroll 5
            for (int i = 0; i < results; i++) {
                char **to = &data[tensors + i];
                if (traits & GIVES_BOOL)
                    store_bools(storage, *to, (pair){first[i], second[i]});
                else if (traits & EXACT)
                    store_exact_pair(storage, *to, (pair){first[i], second[i]});
                else
                    store_pair(storage, *to, (pair){first[i], second[i]});
                *to += steps[tensors + i];
            }
        } while (--left > 0);
        tail = !tail && overlap;
        if (!tail && --rows == 0)
            break;
#pragma GCC unroll 10
        for (int i = 0; i < tensors + results; i++)
            data[i] += tail ? backs[i] : skips[i];
    }
    return any(faults);
}
// NOLINTEND(clang-analyzer-core.CallAndMessage,clang-analyzer-core.uninitialized.Assign)

// A cheap or brief formula gets a loop for each storage. A costly one hides a branch on it.
FW_INLINE bool run(step_function *step, int tensors, int scalars, int results, unsigned traits,
                   const fw_pointwise_rows *x, int64_t rows, int64_t pairs) {
#if defined(FW_REAL_f32) && VECTOR_BYTES
    if (traits & BRIEF || !(traits & (COSTLY | FINDS_FAULT)))
        return FOR_STORAGE(x->storage, apply, step, tensors, scalars, results, traits, x, rows,
                           pairs);
#elif defined(FW_REAL_u8)
    if (x->storage == FW_BOOL)
        return apply(FW_BOOL, step, tensors, scalars, results, traits, x, rows, pairs);
#endif
    return apply(ANY_STORAGE(x->storage), step, tensors, scalars, results, traits, x, rows, pairs);
}

FW_INLINE mask take_result(real *x, real result, unsigned traits) {
    x[0] = result;
    return traits & FINDS_FAULT ? as_mask(result) : (mask){0};
}

#ifdef REAL_IS_FLOAT
FW_INLINE mask update(mask (*rule)(real *, int, const real *), real *x, int arrays, int results) {
    const real *scalars = x + arrays;
    if (arrays > FW_GRADIENT && results == arrays)
        x[FW_GRADIENT] /= scalars[FW_GRAD_SCALE];
    const mask faults = rule(x, arrays, scalars);
#pragma GCC unroll 3
    for (int i = FW_FIRST_STATE; i < arrays && results < arrays; i++)
        x[i - 1] = x[i];
    return faults;
}
#endif

// clang-format off
#define LOOP(name, result, ...)                                                                    \
    FW_INLINE mask name##_step(real *x) { return result; }                                         \
    static bool name##_loop(const fw_pointwise_rows *x, int64_t rows, int64_t pairs)               \
        { return run(name##_step, __VA_ARGS__, x, rows, pairs); }
#define FORMULA(formula, tensors, scalars, domain, traits) IN_##domain(                            \
    LOOP(formula##_##tensors##_##scalars, take_result(x, formula##_##tensors##_##scalars(x), traits), \
         tensors, scalars, !((traits) & FINDS_FAULT), traits))
#include "simd/formulas/table.h"
#define UPDATE(rule, arrays, results, scalars) IN_FLOATS(                                          \
    LOOP(rule##_##arrays##_##results, update(rule, x, arrays, results), arrays, scalars, results, 0))
FW_UPDATES(UPDATE)

const fw_pointwise_loops FW_VARIANT(fw_pointwise) = {.pair_shift = __builtin_ctz(2 * LANES), .loops = {
#define FORMULA LIST_LOOP
#include "simd/formulas/table.h"
#define LIST_UPDATE(rule, arrays, results, ...) IN_FLOATS([FW_UPDATE(rule, arrays, results)] = rule##_##arrays##_##results##_loop, )
FW_UPDATES(LIST_UPDATE)
}};
// clang-format on
