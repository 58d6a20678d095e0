// Products of panels on the GEMM library's tiles, and the steps of the online softmax between them.
#include "engines/attention/thin.h"
#include "engines/gemm/finish.h"
#include "simd/maths/exp.h"
#include "simd/maths/log.h"

enum { AT_ONCE = FW_SCORES_AT_ONCE };

// The factors are shallow and in cache, so this does without the library's calls and prefetches.
FW_INLINE void multiply_tile(int height, int vectors, const fw_product *product, int64_t top,
                             int64_t rows, int64_t offset) {
    const int64_t a_step = product->a.column_stride, b_step = product->b.row_stride;
    const char *a[TALL_MR], *b = product->b.data + offset;
    real sums[MR * PANEL_VECTORS];
    EACH(i, height) a[i] = fw_shift_tile(product->a, top + (i + 1 < height ? i : rows - 1), 0).data;
    EACH(i, height * vectors) sums[i] = splat(0);
    int64_t at = 0;
#pragma GCC unroll 4
    for (int64_t terms = product->depth; terms > 0; terms--, at += a_step, b += b_step)
        add_term(height, vectors, a, at, b, LANES, sums);
    finish_tile(height, vectors, product, top, rows, offset, LANES, sums);
}

FW_INLINE void fetch_rows(fw_lookahead *lookahead) {
    enum { ROWS = 4 }; // More at once would wait on each other.
    if (lookahead->count == 0)
        return;
    fw_prefetch *part = &lookahead->parts[lookahead->count - 1];
    for (int64_t at = 0; at < part->bytes; at += FW_ALIGNMENT)
        EACH(i, ROWS) __builtin_prefetch(part->data + i * part->step + at, 0, 2);
    part->data += ROWS * part->step;
    part->rows -= ROWS;
    lookahead->count -= part->rows <= 0;
}

FW_INLINE void multiply_panel(int vectors, const fw_product *product, int64_t offset,
                              fw_lookahead *lookahead) {
    for (int64_t top = 0, rows = 0; top < product->rows; top += rows) {
        rows = fw_tile_height(product->rows - top, vectors == 1 ? TALL_MR : MR);
        fetch_rows(lookahead);
        if (vectors == 1 && rows > MR)
            multiply_tile(TALL_MR, 1, product, top, rows, offset);
        else if (rows > MR - 2)
            multiply_tile(MR, vectors, product, top, rows, offset);
        else if (rows > 2)
            multiply_tile(MR - 2, vectors, product, top, rows, offset);
        else
            multiply_tile(2, vectors, product, top, rows, offset);
    }
}

static void multiply_panels(const fw_product *restrict product, fw_lookahead *restrict lookahead) {
    int64_t left = 0;
    for (; product->columns - left > NR - LANES; left += NR)
        multiply_panel(PANEL_VECTORS, product, left * (int64_t)sizeof(lane), lookahead);
#if PANEL_VECTORS > 2
    for (; product->columns - left > LANES; left += INT64_C(2) * LANES)
        multiply_panel(2, product, left * (int64_t)sizeof(lane), lookahead);
#endif
    if (left < product->columns)
        multiply_panel(1, product, left * (int64_t)sizeof(lane), lookahead);
}

// The vector of a row from this column on.
FW_INLINE real *vector_at(fw_tile tile, int64_t row, int64_t column) {
    return (real *)(tile.data + row * tile.row_stride + column * (int64_t)sizeof(lane));
}

// Which of `count` keys, a vector at most, some row sees.
FW_INLINE mask seen_by_any(const fw_tile *bias, int64_t rows, int64_t left, int64_t count) {
    mask seen = {0};
    for (int64_t row = 0; row < rows; row++)
        seen |= *vector_at(*bias, row, left) != -(lane)INFINITY;
    return seen & unless(lanes_from(count, 0));
}

static fw_key_range find_visible(const fw_tile *bias, int64_t rows, int64_t columns, bool *biased) {
    fw_key_range range = {0, 0};
    mask seen = {0};
    *biased = false;
    while (range.begin < columns &&
           !any(seen = seen_by_any(bias, rows, range.begin, columns - range.begin)))
        range.begin += LANES;
    if (range.begin >= columns)
        return (fw_key_range){0, 0};
    for (int i = 0; i < LANES && !LANE(seen, i); i++)
        range.begin++;
    int64_t left = (columns - 1) / LANES * LANES;
    while (!any(seen = seen_by_any(bias, rows, left, columns - left)))
        left -= LANES;
    for (int i = 0; i < LANES; i++)
        range.end = LANE(seen, i) ? left + i + 1 : range.end;
    for (int64_t row = 0; row < rows && !*biased; row++) {
        mask nonzero = {0};
        for (int64_t key = range.begin; key < range.end; key += LANES)
            nonzero |=
                load_first(REAL_DTYPE, fw_shift_tile(*bias, row, key).data, range.end - key) != 0;
        *biased = any(nonzero);
    }
    return range;
}

FW_INLINE void scale_column(fw_tile panel, int64_t rows, int64_t left, real factor) {
#pragma GCC unroll 4
    for (int64_t row = 0; row < rows; row++)
        *vector_at(panel, row, left) *= factor;
}

static void scale_panel(const fw_tile *panel, int64_t rows, int64_t queries, double factor) {
    for (int64_t left = 0; left < queries; left += LANES)
        scale_column(*panel, rows, left, splat((lane)factor));
}

static void hide_future(const fw_tile *given, fw_key_range range, int64_t first, int64_t queries,
                        int64_t diagonal) {
    const fw_tile scores = *given;
    for (int64_t left = first / LANES * LANES; left < first + queries; left += LANES) {
        const mask own = lanes_from(first - left, 0);
        for (int64_t key = fw_max(range.begin, diagonal + 1); key < range.end; key++) {
            const mask sees = lanes_from(first - left + fw_min(key - diagonal, queries), 0);
            real *score = vector_at(scores, key, left);
            *score = choose(own & unless(sees), splat(-INFINITY), *score);
        }
    }
}

// At these, 2^n has the exponent bits of 0 and of infinity.
static const lane exp_vanishes = BY_TYPE(-88, -709), exp_overflows = BY_TYPE(89, 710);

// In place, step by step so that the chains overlap. None is above exp_overflows. The arguments are
// rounded differences, which outweighs what one step of reduction loses.
FW_INLINE void exponentiate(int count, real *x) {
    real biased[AT_ONCE], sums[AT_ONCE];
    EACH(i, count) {
        x[i] = larger_of(splat(exp_vanishes), x[i]);
        biased[i] = exp_biased(x[i]);
    }
    EACH(i, count) {
        x[i] = multiply_add(biased[i] - BIASED_ROUNDER, splat((lane)-M_LN2), x[i]);
        sums[i] = splat(exp_terms[FW_COUNT(exp_terms) - 1]);
    }
#pragma GCC unroll 16
    for (int k = FW_COUNT(exp_terms) - 2; k >= -2; k--)
        EACH(i, count) sums[i] = multiply_add(sums[i], x[i], splat(k < 0 ? 1 : exp_terms[k]));
    EACH(i, count) x[i] = sums[i] * power_of_two(biased[i]);
}

// What is subtracted from scores. Where all are masked, their largest would give NaN.
FW_INLINE real shift_for(real largest) {
    return choose(largest == -(lane)INFINITY, splat(0), largest);
}

// Of a column, which it pads to a multiple of AT_ONCE. It may miss a NaN, which still reaches the
// total.
FW_INLINE real find_largest(fw_tile scores, int64_t keys, int64_t left, real so_far) {
    real largest[AT_ONCE];
    EACH(i, AT_ONCE - 1) * vector_at(scores, keys + i, left) = splat(-INFINITY);
    EACH(i, AT_ONCE) largest[i] = so_far;
    for (int64_t key = 0; key < keys; key += AT_ONCE)
        EACH(i, AT_ONCE) largest[i] = larger_of(*vector_at(scores, key + i, left), largest[i]);
    EACH(i, AT_ONCE) so_far = larger_of(largest[i], so_far);
    return so_far;
}

// Exponentiates that column, and gives its total.
FW_INLINE real exponentiate_column(fw_tile scores, int64_t keys, int64_t left, real shift) {
    _Static_assert(AT_ONCE == 4, "the terms are added in pairs");
    real total = splat(0), x[AT_ONCE];
    for (int64_t key = 0; key < keys; key += AT_ONCE) {
        EACH(i, AT_ONCE) x[i] = *vector_at(scores, key + i, left) - shift;
        exponentiate(AT_ONCE, x);
        EACH(i, AT_ONCE) * vector_at(scores, key + i, left) = x[i];
        total += (x[0] + x[1]) + (x[2] + x[3]);
    }
    return total;
}

static void start_softmax(const fw_softmax_step *step) {
    memset(step->attended.data, 0, (size_t)(step->width * step->attended.row_stride));
    for (int64_t left = 0; left < step->queries; left += LANES) {
        *vector_at(step->statistics, FW_LARGEST, left) = splat(-INFINITY);
        *vector_at(step->statistics, FW_TOTAL, left) = splat(0);
    }
}

static void advance_softmax(const fw_softmax_step *restrict step) {
    for (int64_t left = 0; left < step->queries; left += LANES) {
        real *largest = vector_at(step->statistics, FW_LARGEST, left),
             *total = vector_at(step->statistics, FW_TOTAL, left);
        const real before = *largest;
        *largest = find_largest(step->scores, step->keys, left, before);
        const real shift = shift_for(*largest);
        if (any((before != *largest) & (*total != 0))) {
            real factor = before - shift;
            exponentiate(1, &factor);
            *total *= factor;
            scale_column(step->attended, step->width, left, factor);
        }
        *total += exponentiate_column(step->scores, step->keys, left, shift);
        for (int64_t key = 0; step->drops && key < step->keys; key++)
            *vector_at(step->scores, key, left) *= *vector_at(step->keep, key, left);
    }
}

// A query that sees no key has the total 0.
FW_INLINE real divisor_for(const fw_attention *what, real total) {
    return choose(total == 0, splat(what->blind_gives_nan ? NAN : 1), total);
}

static void finish_softmax(const fw_softmax_step *restrict step) {
    for (int64_t left = 0; left < step->queries; left += LANES) {
        real *largest = vector_at(step->statistics, FW_LARGEST, left),
             *total = vector_at(step->statistics, FW_TOTAL, left);
        const real divisor = divisor_for(step->what, *total);
        scale_column(step->attended, step->width, left, (lane)step->what->keep_scale / divisor);
        *total = logarithm(divisor);
        *largest = shift_for(*largest) + (step->drops ? splat(0) : *total);
    }
}

// Each query's dot product of its result with that one's gradient.
static void find_delta(const fw_softmax_step *restrict step, const fw_tile *grad_attended) {
    for (int64_t left = 0; left < step->queries; left += LANES) {
        real sum = splat(0);
        for (int64_t row = 0; row < step->width; row++)
            sum = multiply_add(*vector_at(step->attended, row, left),
                               *vector_at(*grad_attended, row, left), sum);
        *vector_at(step->statistics, FW_DELTA, left) = sum;
    }
}

FW_INLINE void differentiate_column(bool drops, const fw_softmax_step *step, int64_t left) {
    const fw_tile scores = step->scores, grad_scores = step->grad_scores, keep = step->keep;
    const real shift = *vector_at(step->statistics, FW_LARGEST, left),
               rest = drops ? *vector_at(step->statistics, FW_TOTAL, left) : splat(0),
               delta = *vector_at(step->statistics, FW_DELTA, left);
    const lane scale = (lane)step->what->scale, keep_scale = (lane)step->what->keep_scale;
    for (int64_t key = 0, keys = step->keys; key < keys; key += AT_ONCE) {
        real x[AT_ONCE];
        EACH(i, AT_ONCE)
        x[i] = smaller_of(splat(exp_overflows), *vector_at(scores, key + i, left) - shift - rest);
        exponentiate(AT_ONCE, x);
        EACH(i, AT_ONCE) {
            const real kept = drops ? *vector_at(keep, key + i, left) * keep_scale : splat(1);
            real *grad = vector_at(grad_scores, key + i, left);
            *grad = ((drops ? *grad * kept : *grad) - delta) * x[i] * scale;
            *vector_at(scores, key + i, left) = drops ? x[i] * kept : x[i];
        }
    }
}

static void differentiate(const fw_softmax_step *restrict step) {
    for (int64_t left = 0; left < step->queries; left += LANES) {
        if (step->drops)
            differentiate_column(true, step, left);
        else
            differentiate_column(false, step, left);
    }
}

FW_INLINE lane fold_lanes(real x, real (*combine)(real, real), lane identity) {
    real group[REALS];
    EACH(i, REALS) group[i] = i ? splat(identity) : x;
    return fold_group(group, combine);
}

// The row is taken as a column of vectors.
static fw_partial_softmax exponentiate_row(char *scores, double scale, const char *bias,
                                           int64_t keys) {
    const fw_tile column = {scores, REAL_DTYPE, sizeof(real), sizeof(lane)};
    const int64_t vectors = fw_ceil_div(keys, LANES);
    for (int64_t i = 0; i < vectors; i++)
        *vector_at(column, i, 0) =
            multiply_add(*vector_at(column, i, 0), splat((lane)scale),
                         bias ? load(REAL_DTYPE, bias + i * sizeof(real)) : splat(0));
    real *last = vector_at(column, vectors - 1, 0);
    *last = choose(lanes_from(keys - (vectors - 1) * LANES, 0), splat(-INFINITY), *last);
    const lane largest =
        fold_lanes(find_largest(column, vectors, 0, splat(-INFINITY)), larger_of, -INFINITY);
    const real totals = exponentiate_column(column, vectors, 0, shift_for(splat(largest)));
    return (fw_partial_softmax){largest, fold_lanes(totals, plus, 0)};
}

static void merge_row(const fw_attention *what, char *attended, char *logsumexp,
                      const char *partials, int64_t step, int64_t pieces, int64_t width) {
    const int64_t vectors = fw_ceil_div(width, LANES);
    real *sums = (real *)attended, largest = splat(-INFINITY), total = splat(0);
    for (int64_t piece = 0; piece < pieces; piece++)
        largest = larger_of(
            splat((lane)((const fw_partial_softmax *)(partials + piece * step))->largest), largest);
    const real shift = shift_for(largest);
    memset(sums, 0, (size_t)vectors * sizeof(real));
    for (int64_t piece = 0; piece < pieces; piece++, partials += step) {
        const fw_partial_softmax *partial = (const fw_partial_softmax *)partials;
        real weight = (lane)partial->largest - shift;
        exponentiate(1, &weight);
        total = multiply_add(weight, splat((lane)partial->total), total);
        for (int64_t i = 0; i < vectors; i++)
            sums[i] = multiply_add(weight, ((const real *)(partials + FW_ALIGNMENT))[i], sums[i]);
    }
    total = divisor_for(what, total);
    for (int64_t i = 0; i < vectors; i++)
        sums[i] /= total;
    const real result = shift + logarithm(total);
    store_lane(REAL_DTYPE, logsumexp, LANE(result, 0));
}

const fw_attention_kernels FW_VARIANT(fw_attention_variants) = {
    .lanes = LANES,
    .nr = NR,
    .multiply = multiply_panels,
    .find_visible = find_visible,
    .scale = scale_panel,
    .hide_future = hide_future,
    .start_softmax = start_softmax,
    .advance_softmax = advance_softmax,
    .finish_softmax = finish_softmax,
    .find_delta = find_delta,
    .differentiate = differentiate,
    .score_keys = score_keys,
    .weigh_values = weigh_values,
    .exponentiate_row = exponentiate_row,
    .merge_row = merge_row,
};
