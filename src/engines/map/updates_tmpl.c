// The optimizers' loops, for one tier and compute type.
#include "engines/map/updates.h"
#include "simd/formulas/optimizers.h"
#include "simd/storage.h"

FW_INLINE bool run(fw_dtype storage, fw_update_rule rule, int least, int most,
                   const fw_update *given, char *const *arrays, int64_t count) {
    const fw_update update = *given; // The stores below cannot alias a copy.
    const constants c = make_constants(&update);
    char *data[FW_MAX_OPERANDS];
    memcpy(data, arrays, sizeof data);
    mask overflowed = {0};

    for (int64_t at = 0; at < count * size_in(storage); at += size_in(storage) * 2 * LANES) {
        real first[FW_MAX_OPERANDS], second[FW_MAX_OPERANDS];
#pragma GCC unroll 5
        for (int i = 0; i < most; i++) {
            const pair x = i < least || i < update.arrays ? load_pair(storage, data[i] + at)
                                                          : (pair){splat(0), splat(0)};
            first[i] = x.first;
            second[i] = x.second;
        }
        overflowed |= step(rule, &update, &c, first) | step(rule, &update, &c, second);
#pragma GCC unroll 5
        for (int i = 0; i < most; i++)
            if (i == FW_GRADIENT ? update.unscales : i < least || i < update.arrays)
                store_pair(storage, data[i] + at, (pair){first[i], second[i]});
    }
    return any(overflowed);
}

static bool run_adam(const fw_update *update, fw_dtype storage, char *const *arrays,
                     int64_t count) {
    return FOR_VECTOR_STORAGE(storage, run, FW_ADAM, 4, 5, update, arrays, count);
}

static bool run_sgd(const fw_update *update, fw_dtype storage, char *const *arrays, int64_t count) {
    return FOR_VECTOR_STORAGE(storage, run, FW_SGD, 2, 3, update, arrays, count);
}

static bool run_adagrad(const fw_update *update, fw_dtype storage, char *const *arrays,
                        int64_t count) {
    return FOR_VECTOR_STORAGE(storage, run, FW_ADAGRAD, 3, 3, update, arrays, count);
}

static bool run_unscale(const fw_update *update, fw_dtype storage, char *const *arrays,
                        int64_t count) {
    return FOR_VECTOR_STORAGE(storage, run, FW_UNSCALE, 1, 1, update, arrays, count);
}

const fw_update_kernels FW_VARIANT(fw_updates) = {{[FW_ADAM] = run_adam,
                                                   [FW_SGD] = run_sgd,
                                                   [FW_ADAGRAD] = run_adagrad,
                                                   [FW_UNSCALE] = run_unscale}};
