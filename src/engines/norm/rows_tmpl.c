// The kernels of the row norm.
#include "engines/norm/moments.h"
#include "engines/norm/rows.h"

// A piece of the weights or biases. If there are none, `mask` is 0 and one group serves for all.
typedef struct {
    const char *data;
    int64_t mask;
} parameter_rows;

static parameter_rows parameters_of(const fw_line_tile *tile, int which, lane *usual) {
    const fw_row_context *context = tile->context;
    if (!context->given[which]) {
        for (int i = 0; i < GROUP; i++)
            usual[i] = (lane)(which == 0);
        return (parameter_rows){(const char *)usual, 0};
    }
    const char *all = context->prepared ? tile->shared + which * context->groups * context->pitch
                                        : tile->tensors[FW_NORM_WEIGHT + which];
    return (parameter_rows){all + tile->first * size_in(context->parameters), -1};
}

// `row` is in bytes.
FW_INLINE real parameters_at(fw_dtype dtype, parameter_rows rows, int64_t row, int64_t start,
                             int part) {
    return load_part(dtype, rows.data + ((row + start * size_in(dtype)) & rows.mask), part);
}

// Short rows whose moments are found before any is written, so that their latencies overlap.
enum { BUNCH = 8, SHORT_ROW = 128 };

FW_INLINE void normalise(fw_dtype storage, fw_dtype parameters, bool uncentred,
                         const fw_line_tile *tile) {
    const fw_row_context context = *(const fw_row_context *)tile->context;
    lane usual[2][GROUP];
    const parameter_rows weight = parameters_of(tile, 0, usual[0]),
                         bias = parameters_of(tile, 1, usual[1]);
    const row_groups groups = groups_of(tile->length);
    const double share = 1 / (double)tile->length;
    const int64_t bunch = tile->length <= SHORT_ROW ? BUNCH : 1;
    const int64_t ahead =
        tile->notes ? tile->length * size_in(storage) : fw_min(bunch, tile->lines) * tile->steps[0];
    int64_t own = tile->batch * context.batch % context.groups * context.parameter_pitch;
    moments all[BUNCH];
    double rstds[BUNCH];
    for (int64_t line = 0; line < tile->lines; line++, own += context.parameter_pitch) {
        own = own == context.groups * context.parameter_pitch ? 0 : own;
        const char *row = tile->data[0] + line * tile->steps[0];
        char *result = tile->data[1] + line * tile->steps[1];
        for (int64_t k = 0; (line & (bunch - 1)) == 0 && k < fw_min(bunch, tile->lines - line);
             k++) {
            const char *needed_next = tile->notes ? row + ahead : result + k * tile->steps[1];
            const char *own_row = row + k * tile->steps[0];
            if (tile->sweep == 1)
                all[k] = centred(tile->totals[line + k].first, tile->totals[line + k].second);
            else if (uncentred)
                all[k] = find_mean_square(storage, own_row, needed_next, &groups, tile->length,
                                          share, context.eps);
            else
                all[k] = find_moments(storage, own_row, needed_next, &groups, tile->length, share,
                                      context.eps);
            rstds[k] = 1 / sqrt(all[k].variance + context.eps);
        }
        const moments found = all[line & (bunch - 1)];
        const double rstd = rstds[line & (bunch - 1)];
        if (tile->notes && tile->sweep == 0) {
            tile->notes[line] = (fw_line_note){found.centre + found.shift, found.variance};
            continue;
        }
        const real scale = splat((lane)rstd), shift = splat((lane)(-found.shift * rstd));
        for (int64_t at = 0; at < groups.count; at++) {
            const int64_t start = start_of(&groups, at), offset = start * size_in(storage);
            real group[REALS];
            prefetch_group(storage, row + ahead + offset);
            EACH(i, REALS) {
                const real x = load_part(storage, row + offset, i),
                           gain = parameters_at(parameters, weight, own, start, i);
                group[i] = uncentred
                               ? x * scale * gain
                               : multiply_add(multiply_add(x - found.centre, scale, shift), gain,
                                              parameters_at(parameters, bias, own, start, i));
            }
            store_group(storage, result + offset, group);
        }
        if (tile->first > 0)
            continue;
        if (!uncentred)
            store_lane(ANY_STORAGE(context.statistics), tile->data[2] + line * tile->steps[2],
                       (lane)(found.centre + found.shift));
        store_lane(ANY_STORAGE(context.statistics), tile->data[3] + line * tile->steps[3],
                   (lane)rstd);
    }
}

FW_INLINE void forward(fw_dtype storage, bool uncentred, const fw_line_tile *tile) {
    const fw_dtype parameters = ((const fw_row_context *)tile->context)->parameters;
    if (VECTOR_BYTES == 0)
        normalise(storage, ANY_STORAGE(parameters), uncentred, tile);
    else if (parameters == storage)
        normalise(storage, storage, uncentred, tile);
    else if (storage != REAL_DTYPE)
        normalise(storage, REAL_DTYPE, uncentred, tile);
}

FW_INLINE void add_to(char *sums, int part, real x) {
    store(REAL_DTYPE, sums + part * sizeof(real), load_part(REAL_DTYPE, sums, part) + x);
}

FW_INLINE lane load_statistic(const fw_row_context *context, const fw_line_tile *tile, int which,
                              int64_t line) {
    const int operand = 2 + context->has_result + which;
    const lane value = load_lane(ANY_STORAGE(context->statistics),
                                 tile->data[operand] + line * tile->steps[operand]);
    return isnan(value) ? NAN : value;
}

FW_INLINE void backward(fw_dtype storage, const fw_line_tile *tile) {
    const fw_row_context context = *(const fw_row_context *)tile->context;
    const row_groups groups = groups_of(tile->length);
    const lane share = (lane)(1 / (double)context.length);
    lane ones[GROUP];
    const parameter_rows weights = parameters_of(tile, 0, ones);
    // The groups that the rows go through, and the number of their row of partial sums.
    const int64_t cycle = context.by_group ? 1 : context.groups,
                  to_bias = context.groups * context.pitch,
                  summed = context.by_group ? tile->batch % context.batches : tile->batch;
    int64_t own_group =
        context.by_group ? tile->batch / context.batches : tile->batch * context.batch % cycle;
    for (int64_t line = 0; line < tile->lines; line++, own_group += !context.by_group) {
        own_group = own_group == context.groups ? 0 : own_group;
        const int64_t own = own_group * context.parameter_pitch;
        char *partials = NULL;
        if (context.has_partials && tile->sweep == 0)
            partials = tile->tensors[FW_NORM_PARTIALS] + summed * 2 * to_bias +
                       own_group * context.pitch + tile->first * sizeof(lane);
        for (int which = 0; which < 2 && partials && line < cycle; which++)
            memset(partials + which * to_bias, 0, fw_max(tile->length, GROUP) * sizeof(lane));
        const char *grad = tile->data[0] + line * tile->steps[0],
                   *row = tile->data[1] + line * tile->steps[1];
        const lane mean = context.uncentred ? 0 : load_statistic(&context, tile, 0, line),
                   rstd = load_statistic(&context, tile, 1, line);
        real sums[REALS], products[REALS], group[REALS];
        sum_levels levels[2];
        clear(sums);
        clear(products);
        for (int64_t at = 0; at < groups.count && tile->sweep == 0; at++) {
            const int64_t start = start_of(&groups, at), offset = start * size_in(storage),
                          place = start * (int64_t)sizeof(lane);
            EACH(i, REALS) group[i] = load_part(storage, grad + offset, i);
            drop_stale(&groups, at, group);
            EACH(i, REALS) {
                const real weight = parameters_at(REAL_DTYPE, weights, own, start, i);
                const real product =
                    group[i] * ((load_part(storage, row + offset, i) - mean) * rstd);
                sums[i] = multiply_add(group[i], weight, sums[i]);
                products[i] = multiply_add(product, weight, products[i]);
                if (partials) {
                    add_to(partials + place, i, product);
                    add_to(partials + to_bias + place, i, group[i]);
                }
            }
            carry(sums, &levels[0], at);
            carry(products, &levels[1], at);
        }
        const fw_line_note totals =
            tile->sweep == 1 ? tile->totals[line]
                             : (fw_line_note){total_of(sums, &levels[0], groups.count),
                                              total_of(products, &levels[1], groups.count)};
        if (tile->notes && tile->sweep == 0) {
            tile->notes[line] = totals;
            continue;
        }
        const real level = splat(context.uncentred ? 0 : -(lane)totals.first * share),
                   slope = splat(-(lane)totals.second * share * rstd);
        for (int64_t at = 0; at < groups.count && context.has_result; at++) {
            const int64_t start = start_of(&groups, at), offset = start * size_in(storage);
            prefetch_group(storage, grad + tile->steps[0] + offset);
            prefetch_group(storage, row + tile->steps[1] + offset);
            EACH(i, REALS) {
                const real scaled =
                    multiply_add(load_part(storage, grad + offset, i),
                                 parameters_at(REAL_DTYPE, weights, own, start, i), level);
                group[i] =
                    multiply_add(load_part(storage, row + offset, i) - mean, slope, scaled) * rstd;
            }
            store_group(storage, tile->data[2] + line * tile->steps[2] + offset, group);
        }
    }
}

static void run_forward(const fw_line_tile *tile) {
    FOR_VECTOR_STORAGE(tile->storage, forward, false, tile);
}
static void run_uncentred(const fw_line_tile *tile) {
    FOR_VECTOR_STORAGE(tile->storage, forward, true, tile);
}
static void run_backward(const fw_line_tile *tile) {
    FOR_VECTOR_STORAGE(tile->storage, backward, tile);
}

const fw_row_kernels FW_VARIANT(fw_row_norm) = {{run_forward, run_uncentred}, run_backward};
