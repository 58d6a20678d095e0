// The kernels of the channel norm.
#include "engines/norm/channels.h"
#include "engines/norm/moments.h"

typedef struct {
    const char *x, *grad;
    char *result;
    const char *coefficients[FW_COEFFICIENTS];
    real shared[FW_COEFFICIENTS]; // The row's, unless each column has its own.
} affine_row;

FW_INLINE real affine(bool backward, const real *c, real x, real grad) {
    const real y = multiply_add(x - c[FW_CENTRES], c[FW_SLOPES], c[FW_LEVELS]);
    return backward ? multiply_add(grad, c[FW_GAINS], y) : y;
}

FW_INLINE real load_some(fw_dtype storage, const char *row, int64_t column, bool whole) {
    const char *from = row + column * size_in(storage);
    return whole ? load(storage, from) : splat(load_lane(storage, from));
}

// A vector of results, or only the first of them.
FW_INLINE real result_at(fw_dtype storage, bool backward, bool per_column, const affine_row *row,
                         int64_t column, bool whole) {
    real c[FW_COEFFICIENTS];
#pragma GCC unroll 4
    for (int i = 0; i < FW_GAINS + backward; i++)
        c[i] = per_column ? load_some(REAL_DTYPE, row->coefficients[i], column, whole)
                          : row->shared[i];
    return affine(backward, c, load_some(storage, row->x, column, whole),
                  load_some(storage, row->grad, column, whole));
}

FW_INLINE void apply(fw_dtype storage, bool backward, bool per_column,
                     const fw_affine_rows *given) {
    const fw_affine_rows all = *given; // The stores below cannot alias a copy.
    const int64_t size = size_in(storage), columns = all.columns, block = INT64_C(2) * LANES;
    for (int64_t index = 0, own = all.first; index < all.rows; index++, own++) {
        own = own == all.period ? 0 : own;
        const int64_t offset = index * all.pitch * size;
        affine_row row = {all.x + offset, (backward ? all.grad : all.x) + offset,
                          .result = all.result + offset};
#pragma GCC unroll 4
        for (int i = 0; i < FW_GAINS + backward; i++) {
            row.coefficients[i] = all.coefficients[i] + all.first * sizeof(lane);
            row.shared[i] = splat(per_column ? 0 : ((const lane *)all.coefficients[i])[own]);
        }
        int64_t column = 0;
        for (; column + block <= columns && !per_column; column += block) {
            // The next tile, whose sums will prefetch its result.
            __builtin_prefetch(row.x + (all.rows * all.pitch + column) * size, 0, 2);
            const pair x = load_pair(storage, row.x + column * size),
                       grad = load_pair(storage, row.grad + column * size);
            store_pair(storage, row.result + column * size,
                       (pair){affine(backward, row.shared, x.first, grad.first),
                              affine(backward, row.shared, x.second, grad.second)});
        }
        for (; column + block <= columns && per_column; column += block)
            store_two(storage, row.result + column * size,
                      result_at(storage, backward, per_column, &row, column, true),
                      result_at(storage, backward, per_column, &row, column + LANES, true));
        // The last vector runs on into the next row, which is written later, or else steps back.
        const int64_t room =
            !per_column && all.pitch == columns ? (all.rows - index) * columns : columns;
        for (; column < columns && room >= LANES; column += LANES) {
            const int64_t at = fw_min(column, room - LANES);
            store_result(storage, row.result + at * size,
                         result_at(storage, backward, per_column, &row, at, true));
        }
        for (; column < columns; column++)
            store_lane(storage, row.result + column * size,
                       LANE(result_at(storage, backward, per_column, &row, column, false), 0));
    }
}

FW_INLINE void specialise(fw_dtype storage, const fw_affine_rows *rows) {
    if (rows->grad)
        rows->per_column ? apply(storage, true, true, rows) : apply(storage, true, false, rows);
    else
        rows->per_column ? apply(storage, false, true, rows) : apply(storage, false, false, rows);
}

static void run(const fw_affine_rows *rows) { FOR_VECTOR_STORAGE(rows->storage, specialise, rows); }

FW_INLINE void measure_rows(fw_dtype storage, const fw_affine_rows *tile, double eps,
                            double *variances, double *means) {
    const row_groups groups = groups_of(tile->columns);
    const double share = 1 / (double)tile->columns;
    for (int64_t row = 0; row < tile->rows; row++) {
        const int64_t offset = row * tile->pitch * size_in(storage);
        const moments found = find_moments(storage, tile->x + offset, tile->result + offset,
                                           &groups, tile->columns, share, eps);
        variances[row] = found.variance;
        means[row] = found.centre + found.shift;
    }
}

static void row_moments(const fw_affine_rows *tile, double eps, double *variances, double *means) {
    FOR_VECTOR_STORAGE(tile->storage, measure_rows, tile, eps, variances, means);
}

FW_INLINE void sum_rows(fw_dtype storage, const fw_affine_rows *tile, const double *centres,
                        double *of_grad, double *of_products) {
    const row_groups groups = groups_of(tile->columns);
    for (int64_t row = 0; row < tile->rows; row++) {
        const lane centre = (lane)centres[row];
        real sums[REALS], products[REALS], grad[REALS];
        sum_levels levels[2];
        clear(sums);
        clear(products);
        for (int64_t at = 0; at < groups.count; at++) {
            const int64_t offset = (row * tile->pitch + start_of(&groups, at)) * size_in(storage);
            prefetch_group(storage, tile->result + offset);
            EACH(i, REALS) grad[i] = load_part(storage, tile->grad + offset, i);
            drop_stale(&groups, at, grad);
            EACH(i, REALS) {
                sums[i] += grad[i];
                products[i] = multiply_add(
                    grad[i], load_part(storage, tile->x + offset, i) - centre, products[i]);
            }
            carry(sums, &levels[0], at);
            carry(products, &levels[1], at);
        }
        of_grad[row] = total_of(sums, &levels[0], groups.count);
        of_products[row] = total_of(products, &levels[1], groups.count);
    }
}

static void row_sums(const fw_affine_rows *tile, const double *centres, double *of_grad,
                     double *of_products) {
    FOR_VECTOR_STORAGE(tile->storage, sum_rows, tile, centres, of_grad, of_products);
}

const fw_channel_kernels FW_VARIANT(fw_channel) = {row_moments, row_sums, run};
