// Layer normalisation.
#include "engines/norm/layer_kernels.h"
#include "engines/norm/moments.h"

FW_INLINE void forward(fw_dtype storage, const fw_line_tile *tile) {
    const fw_layer_context context = *(const fw_layer_context *)tile->context;
    const row_groups groups = groups_of(tile->length);
    const double share = 1 / (double)tile->length;
    const int64_t ahead = tile->steps[0];
    for (int64_t line = 0; line < tile->lines; line++) {
        const char *row = tile->data[0] + line * ahead;
        char *result = tile->data[1] + line * tile->steps[1];
        const moments found =
            find_moments(storage, row, result, &groups, tile->length, share, context.eps);
        const double rstd = 1 / sqrt(found.variance + context.eps);
        const real scale = splat((lane)rstd), shift = splat((lane)(-found.shift * rstd));
        for (int64_t at = 0; at < groups.count; at++) {
            const int64_t start = start_of(&groups, at), offset = start * size_in(storage);
            real group[REALS];
            prefetch_group(storage, row + ahead + offset);
            EACH(i, REALS)
            group[i] = multiply_add(
                multiply_add(load_part(storage, row + offset, i) - found.centre, scale, shift),
                load_part(REAL_DTYPE, context.weight + start * sizeof(lane), i),
                load_part(REAL_DTYPE, context.bias + start * sizeof(lane), i));
            store_group(storage, result + offset, group);
        }
        store_lane(ANY_STORAGE(context.statistics), tile->data[2] + line * tile->steps[2],
                   (lane)(found.centre + found.shift));
        store_lane(ANY_STORAGE(context.statistics), tile->data[3] + line * tile->steps[3],
                   (lane)rstd);
    }
}

FW_INLINE void add_to(char *sums, int part, real x) {
    store(REAL_DTYPE, sums + part * sizeof(real), load_part(REAL_DTYPE, sums, part) + x);
}

FW_INLINE lane load_statistic(const fw_layer_context *context, const fw_line_tile *tile, int which,
                              int64_t line) {
    const int operand = 2 + context->has_result + which;
    const lane value = load_lane(ANY_STORAGE(context->statistics),
                                 tile->data[operand] + line * tile->steps[operand]);
    return isnan(value) ? NAN : value;
}

FW_INLINE void backward(fw_dtype storage, const fw_line_tile *tile) {
    const fw_layer_context context = *(const fw_layer_context *)tile->context;
    const row_groups groups = groups_of(tile->length);
    const lane share = (lane)(1 / (double)tile->length);
    char *partials = context.partials ? context.partials + tile->task * 2 * context.pitch : NULL;
    if (partials)
        memset(partials, 0, 2 * context.pitch);
    for (int64_t line = 0; line < tile->lines; line++) {
        const char *grad = tile->data[0] + line * tile->steps[0],
                   *row = tile->data[1] + line * tile->steps[1];
        const lane mean = load_statistic(&context, tile, 0, line),
                   rstd = load_statistic(&context, tile, 1, line);
        real sums[REALS], products[REALS], group[REALS];
        sum_levels levels[2];
        clear(sums);
        clear(products);
        for (int64_t at = 0; at < groups.count; at++) {
            const int64_t start = start_of(&groups, at), offset = start * size_in(storage),
                          place = start * (int64_t)sizeof(lane);
            EACH(i, REALS) group[i] = load_part(storage, grad + offset, i);
            drop_stale(&groups, at, group);
            EACH(i, REALS) {
                const real weight = load_part(REAL_DTYPE, context.weight + place, i);
                const real product =
                    group[i] * ((load_part(storage, row + offset, i) - mean) * rstd);
                sums[i] = multiply_add(group[i], weight, sums[i]);
                products[i] = multiply_add(product, weight, products[i]);
                if (partials) {
                    add_to(partials + place, i, product);
                    add_to(partials + context.pitch + place, i, group[i]);
                }
            }
            carry(sums, &levels[0], at);
            carry(products, &levels[1], at);
        }
        const real level = splat(-total_of(sums, &levels[0], groups.count) * share);
        const real slope = splat(-total_of(products, &levels[1], groups.count) * share * rstd);
        for (int64_t at = 0; at < groups.count && context.has_result; at++) {
            const int64_t start = start_of(&groups, at), offset = start * size_in(storage);
            prefetch_group(storage, grad + tile->steps[0] + offset);
            prefetch_group(storage, row + tile->steps[1] + offset);
            EACH(i, REALS) {
                const real own = multiply_add(
                    load_part(storage, grad + offset, i),
                    load_part(REAL_DTYPE, context.weight + start * sizeof(lane), i), level);
                group[i] =
                    multiply_add(load_part(storage, row + offset, i) - mean, slope, own) * rstd;
            }
            store_group(storage, tile->data[2] + line * tile->steps[2] + offset, group);
        }
    }
}

static void run_forward(const fw_line_tile *tile) {
    FOR_VECTOR_STORAGE(tile->storage, forward, tile);
}
static void run_backward(const fw_line_tile *tile) {
    FOR_VECTOR_STORAGE(tile->storage, backward, tile);
}

const fw_layer_kernels FW_VARIANT(fw_layer_norm) = {run_forward, run_backward};
