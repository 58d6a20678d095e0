// The packer of panels, the thin kernels, the kernel of interleaved matrices, and the table of all.
//
// A sweep adds multiples of the rows of `b` to rows of sums. Dots keep a sum in each lane of a
// group, and fold those at the end. Pairs are outer products, as in a microkernel, of two terms at
// a time.
#include "engines/gemm/indirect.h"
#include "engines/gemm/panels.h"
#include "simd/fold.h"
#include "simd/integers.h"

FW_INLINE void pack_in(fw_dtype storage, const fw_product *product, const fw_tile *rows) {
    const int64_t size = size_in(storage), columns = product->columns,
                  panel_step = product->panel_step;
    const int64_t step = rows->row_stride, ahead = rows_ahead(columns * size) * step;
    const char *from = rows->data;
    for (int64_t k = 0, depth = product->depth; k < depth; k++, from += step) {
        real *to = (real *)fw_shift_tile(product->b, k, 0).data;
        int64_t left = 0;
        for (; left + NR <= columns; left += NR, to = (real *)((char *)to + panel_step)) {
            for (int64_t at = 0; at < NR * size; at += FW_ALIGNMENT)
                __builtin_prefetch(from + ahead + left * size + at, 0, 2);
            EACH(j, PANEL_VECTORS) to[j] = load_part(storage, from + left * size, j);
        }
        for (; left < columns; left += LANES)
            *to++ = load_first(storage, from + left * size, columns - left);
    }
}

static void pack_rows(const fw_product *product, const fw_tile *from) {
    FOR_VECTOR_STORAGE(from->dtype, pack_in, product, from);
}

static real *sums_of_row(const fw_product *product, int64_t row) {
    return (real *)(product->sums + row * product->sums_pitch);
}

static __attribute__((noinline)) void finish_sums(const fw_product *restrict product) {
    enum { AT_ONCE = 4 };
    const int64_t bytes = product->columns * (int64_t)sizeof(lane),
                  whole = bytes & -(AT_ONCE * (int64_t)sizeof(real));
    for (int64_t row = 0; row < product->rows; row++) {
        const real *from = sums_of_row(product, row);
        real sums[AT_ONCE];
        for (int64_t at = 0; at < whole; at += sizeof sums) {
            EACH(i, AT_ONCE) sums[i] = *from++;
            finish_tile(1, AT_ONCE, product, row, 1, at, LANES, sums);
        }
        for (int64_t at = whole; at < bytes; at += sizeof(real)) {
            sums[0] = *from++;
            finish_tile(1, 1, product, row, 1, at, (bytes - at) / (int64_t)sizeof(lane), sums);
        }
    }
}

enum { SWEPT = 4 }; // Rows of `b` that are summed before they are added, which halves the error.

FW_INLINE void load_factors(int count, const fw_product *product, int64_t row, int64_t k,
                            real *factors) {
    EACH(i, count)
    factors[i] = splat(load_lane(REAL_DTYPE, fw_shift_tile(product->a, row, k + i).data));
}

FW_INLINE real sum_rows(fw_dtype storage, int count, const real *factors, const char *b,
                        int64_t step, int64_t width) {
    real sum = factors[0] * load_first(storage, b, width);
    EACH(i, count - 1)
    sum = multiply_add(factors[i + 1], load_first(storage, b + (i + 1) * step, width), sum);
    return sum;
}

// Adds `count` rows of `b` to the whole groups of each row of sums.
FW_INLINE void sweep_across(fw_dtype storage, int count, const fw_product *product, int64_t k) {
    const int64_t step = product->b.row_stride, size = LANES * size_in(storage);
    for (int64_t row = 0; row < product->rows; row++) {
        const char *b = product->b.data + k * step;
        real factors[SWEPT], *sums = sums_of_row(product, row);
        load_factors(count, product, row, k, factors);
        for (int64_t groups = product->columns / GROUP; groups > 0;
             groups--, b += REALS * size, sums += REALS) {
            EACH(i, count) __builtin_prefetch(b + (i + 2 * SWEPT) * step, 0, 2);
            EACH(j, REALS)
            sums[j] = (k ? sums[j] : splat(0)) +
                      sum_rows(storage, count, factors, b + j * size, step, LANES);
        }
    }
}

// The same sums for one vector of columns, which stay in a register.
FW_INLINE real sweep_down(fw_dtype storage, const fw_product *product, int64_t row, int64_t left,
                          int64_t width) {
    const int64_t step = product->b.row_stride;
    const char *b = product->b.data + left * size_in(storage);
    real sum = splat(0), factors[SWEPT];
    int64_t k = 0;
    for (; k + SWEPT <= product->depth; k += SWEPT) {

        load_factors(SWEPT, product, row, k, factors);
        sum += sum_rows(storage, SWEPT, factors, b + k * step, step, width);
    }
    for (; k < product->depth; k++) {
        load_factors(1, product, row, k, factors);
        sum += sum_rows(storage, 1, factors, b + k * step, step, width);
    }
    return sum;
}

FW_INLINE void sweep_in(fw_dtype storage, const fw_product *product) {
    const int64_t columns = product->columns, whole = columns & -GROUP;
    int64_t k = 0;
    for (; whole > 0 && k + SWEPT <= product->depth; k += SWEPT)
        sweep_across(storage, SWEPT, product, k);
    for (; whole > 0 && k < product->depth; k++)
        sweep_across(storage, 1, product, k);
    for (int64_t left = whole; left < columns; left += LANES)
        for (int64_t row = 0; row < product->rows; row++)
            sums_of_row(product, row)[left / LANES] =
                sweep_down(storage, product, row, left, columns - left);
}

static void sweep(const fw_product *restrict product) {
    FOR_VECTOR_STORAGE(product->b.dtype, sweep_in, product);
    finish_sums(product);
}

// The tile of dots whose sums fit the registers, and the most lines of one factor in any.
enum {
    DOT_ROWS = REALS == 1 ? 4 : 2,
    DOT_COLUMNS = REALS == 1 ? 4 : 3,
    MOST_LINES = 4,
    MOST_DOTS = DOT_ROWS * DOT_COLUMNS
};

// Beside float32, the right factor of dots may be int8.
FW_INLINE int64_t term_size(fw_dtype storage) { return storage == FW_INT8 ? 1 : size_in(storage); }

FW_INLINE real load_terms(fw_dtype storage, const char *from, int64_t count) {
#ifdef FW_REAL_f32
    if (storage == FW_INT8) {
        char first[LANES] = {0};
        for (int64_t i = 0; count < LANES && i < count; i++)
            first[i] = from[i];
        return to_floats(load_int8(count < LANES ? first : from));
    }
#endif
    return load_first(storage, from, count);
}

// Takes in `count` terms of each line, a group at most.
FW_INLINE void add_groups(fw_dtype storage, int rows, int columns, const char *const *a,
                          const char *const *b, int64_t k, int64_t count, real sums[][REALS]) {
    EACH(part, REALS) {
        const int64_t first = k + (int64_t)part * LANES, width = count - (int64_t)part * LANES;
        if (width <= 0)
            break;
        real terms[MOST_LINES];
        EACH(j, columns) {
            terms[j] = load_terms(storage, b[j] + first * term_size(storage), width);
#ifdef FW_ISA_avx2
            if (rows > 1)
                __asm__("" : "+x"(terms[j])); // Or gcc would load it again for each row.
#endif
        }
        EACH(i, rows) {
            const real factor = load_first(REAL_DTYPE, a[i] + first * sizeof(lane), width);
            EACH(j, columns)
            sums[i * columns + j][part] =
                multiply_add(factor, terms[j], sums[i * columns + j][part]);
        }
    }
}

// Its columns are `spread` apart, so that each is the next of a long stream, which the processor
// prefetches well. Lines beyond the edges repeat the last.
FW_INLINE void dot_tile(fw_dtype storage, int rows, int columns, const fw_product *product,
                        int64_t top, int64_t left, int64_t spread) {
    const int64_t depth = product->depth, ahead = product->b.column_stride;
    const char *a[MOST_LINES], *b[MOST_LINES];
    real sums[MOST_DOTS][REALS];
    EACH(i, rows) a[i] = fw_shift_tile(product->a, fw_min(top + i, product->rows - 1), 0).data;
    EACH(j, columns)
    b[j] = fw_shift_tile(product->b, 0, fw_min(left + j * spread, product->columns - 1)).data;
    EACH(dot, rows * columns) { EACH(part, REALS) sums[dot][part] = splat(0); }
    for (int64_t k = 0; k + GROUP <= depth; k += GROUP) {
        EACH(j, columns - (rows * columns == 1))
        __builtin_prefetch(b[j] + k * term_size(storage) + ahead, 0, 2);
        add_groups(storage, rows, columns, a, b, k, GROUP, sums);
    }
    if (depth % GROUP)
        add_groups(storage, rows, columns, a, b, depth & -GROUP, depth & (GROUP - 1), sums);
    real folded[MOST_DOTS], totals[MOST_DOTS];
    EACH(dot, rows * columns) {
        EACH(step, REALS - 1) {
            const int half = half_at(REALS, step), i = step - (REALS - 2 * half);
            sums[dot][i] += sums[dot][i + half];
        }
        folded[dot] = sums[dot][0];
    }
    // Adding 0 hides whether a tier added zeros to sums of -0 beyond the end.
    const int vectors = (rows * columns + LANES - 1) / LANES;
    EACH(i, vectors)
    totals[i] = fold_vectors(folded + (ptrdiff_t)i * LANES, rows * columns - i * LANES) + splat(0);
    // Columns beyond the edge land in the padding.
    EACH(i, rows) {
        lane *to = (lane *)sums_of_row(product, fw_min(top + i, product->rows - 1)) + left;
        EACH(j, columns) to[j * spread] = ((lane *)totals)[i * columns + j];
    }
}

FW_INLINE void dot_tiles(fw_dtype storage, int rows, int columns, const fw_product *product) {
    const int64_t spread = fw_ceil_div(product->columns, columns);
    for (int64_t left = 0; left < spread; left++)
        for (int64_t top = 0; top < product->rows; top += rows)
            dot_tile(storage, rows, columns, product, top, left, spread);
}

// With few registers, a narrow column is widened once for four rows.
FW_INLINE void dots_in(fw_dtype storage, const fw_product *product) {
    if (product->rows > 2 && (DOT_ROWS > 2 || storage != REAL_DTYPE))
        dot_tiles(storage, MOST_LINES, DOT_ROWS > 2 ? DOT_COLUMNS : 1, product);
    else if (product->rows > 1)
        dot_tiles(storage, 2, DOT_COLUMNS, product);
    else if (product->columns > 1)
        dot_tiles(storage, 1, MOST_LINES, product);
    else
        dot_tiles(storage, 1, 1, product);
}

static void dots(const fw_product *restrict product) {
#ifdef FW_REAL_f32
    if (product->b.dtype == FW_INT8)
        dots_in(FW_INT8, product);
    else
#endif
        FOR_VECTOR_STORAGE(product->b.dtype, dots_in, product);
    finish_sums(product);
}

#ifdef FW_REAL_f32
// The two terms at `from` in turn, for one vector of a group.
FW_INLINE real splat_pair(const char *from, int part) {
    uint64_t both = 0;
    memcpy(&both, from, sizeof both);
#if VECTOR_BYTES
    (void)part;
    return (real)((VECTOR_OF(uint64_t)){0} + both);
#else
    return load(REAL_DTYPE, (char *)&both + part % 2 * sizeof(lane));
#endif
}

// A group holds two terms of each of eight rows, so that every load from `b` serves 16 lanes. Even
// and odd terms are summed apart. The processor prefetches `b` better by itself.
static void pair_tile(const fw_product *product, int64_t left) {
    const int64_t whole = (product->depth & -2) * (int64_t)sizeof(lane);
    const char *a = product->pairs, *b[MR];
    real sums[MR][REALS];
    EACH(j, MR) {
        b[j] = fw_shift_tile(product->b, 0, fw_min(left + j, product->columns - 1)).data;
        EACH(part, REALS) sums[j][part] = splat(0);
    }
#pragma GCC unroll 2
    for (int64_t at = 0; at < whole; at += 2 * sizeof(lane), a += GROUP_BYTES)
        EACH(j, MR) {
            EACH(part, REALS)
            sums[j][part] = multiply_add(splat_pair(b[j] + at, part),
                                         load_part(REAL_DTYPE, a, part), sums[j][part]);
        }
    real spilled[MR][REALS];
    EACH(j, MR) { EACH(part, REALS) spilled[j][part] = sums[j][part]; }
    for (int64_t i = 0; i < product->rows; i++) {
        lane *totals = (lane *)sums_of_row(product, i) + left;
        EACH(j, MR) totals[j] = ((lane *)spilled[j])[2 * i] + ((lane *)spilled[j])[2 * i + 1];
        for (int j = 0; product->depth % 2 && j < MR; j++)
            totals[j] = fmaf(load_lane(REAL_DTYPE, fw_shift_tile(product->a, i, 0).data + whole),
                             load_lane(REAL_DTYPE, b[j] + whole), totals[j]);
    }
}

static void pairs(const fw_product *restrict product) {
    enum { PAIR = 2 * sizeof(lane) };
    char *to = product->pairs;
    for (int64_t k = 0; k < product->depth / 2; k++, to += GROUP_BYTES)
        EACH(i, FW_PAIR_ROWS)
    memcpy(to + (ptrdiff_t)i * PAIR,
           fw_shift_tile(product->a, fw_min(i, product->rows - 1), 0).data + k * PAIR, PAIR);
    for (int64_t left = 0; left < product->columns; left += MR)
        pair_tile(product, left);
    finish_sums(product);
}
#endif

static void interleaved(const fw_product *given, int64_t count) {
    const fw_product product = *given;
    for (int64_t row = 0; row < product.rows; row++) {
        for (int64_t column = 0; column < product.columns; column++) {
            fw_product element = product;
            element.to = fw_shift_tile(product.to, 0, column);
            if (product.addend.data)
                element.addend = fw_shift_tile(product.addend, 0, column);
            for (int64_t at = 0; at < count * (int64_t)sizeof(lane); at += GROUP_BYTES) {
                real sums[REALS];
                EACH(j, REALS) sums[j] = splat(0);
                for (int64_t k = 0; k < product.depth; k++)
                    EACH(j, REALS)
                sums[j] = multiply_add(
                    load_part(REAL_DTYPE, fw_shift_tile(product.a, row, k).data + at, j),
                    load_part(REAL_DTYPE, fw_shift_tile(product.b, k, column).data + at, j),
                    sums[j]);
                finish_tile(1, REALS, &element, row, 1, at, LANES, sums);
            }
        }
    }
}

const fw_gemm_config FW_VARIANT(fw_gemm_configs) = {
    MICROKERNEL_FIELDS,
    .kc = DEEPEST_PANEL,
    .dot_columns = DOT_COLUMNS,
    .pack_rows = pack_rows,
    .thin = {[FW_BY_SWEEP] = sweep,
             [FW_BY_DOTS] = dots,
#ifdef FW_REAL_f32
             [FW_BY_PAIRS] = pairs
#endif
    },
    .indirect = multiply_indirectly,
    .interleaved = interleaved,
};
