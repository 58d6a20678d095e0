// Turning sums into results: scaling them, and adding the addend.
#pragma once

#include "engines/gemm/kernels.h"

#define GROUP_BYTES 64
#include "simd/group.h"

// A copy of what it needs, which no store can alias.
typedef struct {
    char *to;
    const char *addend;
    int64_t to_step, addend_step;
    lane alpha, beta;
} finisher;

FW_INLINE finisher finisher_of(const fw_product *product, int64_t top, int64_t left) {
    const fw_tile *addend = &product->addend;
    return (finisher){fw_shift_tile(product->to, top, left).data,
                      addend->data ? fw_shift_tile(*addend, top, left).data : NULL,
                      product->to.row_stride,
                      addend->row_stride,
                      (lane)product->alpha,
                      (lane)product->beta};
}

FW_INLINE real finished(const finisher *last, int64_t row, int64_t column, real sum) {
    if (!last->addend)
        return last->alpha * sum;
    const real addend =
        load(REAL_DTYPE, last->addend + row * last->addend_step + column * sizeof(lane));
    return multiply_add(splat(last->alpha), sum, last->beta * addend);
}

FW_INLINE void store_finished(const finisher *last, int64_t row, int64_t column, real result) {
    store(REAL_DTYPE, last->to + row * last->to_step + column * sizeof(lane), result);
}

FW_INLINE lane fused(lane a, lane b, lane c) {
    return _Generic(a, float : fmaf, default : fma)(a, b, c);
}

FW_INLINE void finish_element(fw_dtype storage, const fw_product *product, int64_t row,
                              int64_t column, lane sum) {
    const lane alpha = (lane)product->alpha, beta = (lane)product->beta;
    store_lane(
        storage, fw_shift_tile(product->to, row, column).data,
        product->addend.data
            ? fused(alpha, sum,
                    beta * load_lane(storage, fw_shift_tile(product->addend, row, column).data))
            : alpha * sum);
}

static __attribute__((noinline)) void finish_row(const fw_product *product, int64_t row,
                                                 int64_t left, const lane *sums, int64_t count) {
    const finisher last = finisher_of(product, row, left);
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        store_finished(&last, 0, i, finished(&last, 0, i, load(REAL_DTYPE, sums + i)));
    for (; i < count; i++)
        finish_element(REAL_DTYPE, product, row, left + i, sums[i]);
}
