#include "engines/index/rows.h"

#define GROUP_BYTES (8 * (VECTOR_BYTES ? VECTOR_BYTES : sizeof(lane)))
#include "simd/group.h"

enum { PICKS_AHEAD = 4 };

FW_INLINE void add_vectors(fw_dtype storage, int vectors, const fw_row_sum *sum, int64_t at) {
    const real scale = splat((lane)sum->scale);
    const int64_t bytes = size_in(storage) * LANES;
    real totals[REALS];
    EACH(i, vectors) totals[i] = load_part(storage, sum->target + at, i);
    for (int64_t line = 0; line < vectors * bytes; line += FW_ALIGNMENT)
        __builtin_prefetch(sum->next_target + at + line, 1);
    for (int64_t k = 0; k < sum->count; k++) {
        const char *row = sum->source + sum->picks[k] * sum->source_step + at;
        const char *ahead = sum->source +
                            sum->picks[fw_min(k + PICKS_AHEAD, sum->known - 1)] * sum->source_step +
                            at;
        for (int64_t line = 0; line < vectors * bytes; line += FW_ALIGNMENT)
            __builtin_prefetch(ahead + line);
        EACH(i, vectors) totals[i] = multiply_add(scale, load_part(storage, row, i), totals[i]);
    }
    EACH(i, vectors) store(storage, sum->target + at + i * bytes, totals[i]);
}

FW_INLINE void add_rows_in(fw_dtype storage, const fw_row_sum *sum) {
    const int64_t size = size_in(storage);
    int64_t i = 0;
    for (; i + GROUP <= sum->length; i += GROUP)
        add_vectors(storage, REALS, sum, i * size);
    for (; i + LANES <= sum->length; i += LANES)
        add_vectors(storage, 1, sum, i * size);
    for (; i < sum->length; i++) {
        real total = splat(load_lane(storage, sum->target + i * size));
        for (int64_t k = 0; k < sum->count; k++)
            total = multiply_add(
                splat((lane)sum->scale),
                splat(
                    load_lane(storage, sum->source + sum->picks[k] * sum->source_step + i * size)),
                total);
        store_lane(storage, sum->target + i * size, LANE(total, 0));
    }
}

static void add_rows(const fw_row_sum *sum) { FOR_VECTOR_STORAGE(sum->storage, add_rows_in, sum); }

const fw_row_adder FW_VARIANT(fw_add_rows) = add_rows;
