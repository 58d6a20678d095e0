// The kernels of triples.h.
#include "engines/gemm/triples.h"
#include "loops/partition.h"

#define GROUP_BYTES 64
#include "simd/fold.h"
#include "simd/partial.h"

enum { MR = 12, VECTORS = 2, NR = VECTORS * LANES, THIRD = 128, DEPTH = 3 * THIRD };

// A panel's rows after its terms. `plain` is in the first lane.
typedef struct {
    real scales[VECTORS], corrections[VECTORS], plain[VECTORS];
} footer;

// Each third starts at a multiple of THIRD. The last has any terms that are left over.
typedef struct {
    _Alignas(FW_ALIGNMENT) lane terms[DEPTH + 2 * LANES];
    lane scale, correction;
    int64_t number;
    int64_t even_rows; // The first has their number.
} staged_row;

_Static_assert(sizeof(footer) == sizeof(lane) * FW_TRIPLES_FOOTER * NR, "");
_Static_assert(sizeof(staged_row) == FW_TRIPLES_PITCH, "");

// The nearest power of two from 1 / most to most. That is `most` for a NaN.
FW_INLINE real power_near(real x, lane most) {
    const real within = choose(x < most, larger_of(x * 1.4142F, splat(1 / most)), splat(most));
    return from_bits(bits_of(within) & 0x7F800000);
}

// Its largest few terms would swamp any result whose weights for them are near 0.
FW_INLINE mask is_even(real magnitudes, real squares) {
    const lane fewest_terms = 9;
    return (magnitudes * magnitudes >= fewest_terms * squares) & (squares > 0x1p-100F) &
           (squares < 0x1p100F);
}

static real *terms_of(const fw_product *product, int64_t left) {
    return (real *)(product->b.data + left / NR * product->panel_step) + left % NR / LANES;
}

static footer *footer_of(const fw_product *product, int64_t left) {
    return (footer *)(terms_of(product, left / NR * NR) + product->depth * VECTORS);
}

static void divide_columns(const fw_product *product, int64_t left, real by) {
    real *terms = terms_of(product, left);
    for (int64_t k = 0; k < product->depth; k++)
        terms[k * VECTORS] /= by;
    footer_of(product, left)->scales[left % NR / LANES] *= by;
}

// An infinite weight must not scale the others to 0, which an infinite input would turn to NaN.
FW_INLINE real finite_size(real x) {
    return choose(magnitude(x) < INFINITY, magnitude(x), splat(0));
}

static const lane least_factor = 0x1p-40F;

// Brings each column's largest term to about 1, and finds what would then even out the rows.
static void find_factors(const fw_product *product, int64_t width) {
    lane *factors = (lane *)product->factors;
    memset(factors, 0, (size_t)product->depth * sizeof(lane));
    for (int64_t left = 0; left < width; left += LANES) {
        real *terms = terms_of(product, left), largest = splat(0);
        for (int64_t k = 0; k < product->depth; k++) {
            terms[k * VECTORS] =
                choose(lanes_from(product->columns - left, 0), splat(0), terms[k * VECTORS]);
            largest = larger_of(finite_size(terms[k * VECTORS]), largest);
        }
        footer_of(product, left)->scales[left % NR / LANES] = splat(1);
        divide_columns(product, left, power_near(largest, 0x1p120F));
        for (int64_t k = 0; k < product->depth; k++) {
            const real size = finite_size(terms[k * VECTORS]);
            factors[k] += fold_group((real[]){size * size}, plus);
        }
    }
    for (int64_t k = 0; k < product->depth; k++) {
        const real typical = square_root(splat(factors[k] / (lane)product->columns));
        const bool flips = k < product->depth / 3 && (uint32_t)(k * k * 0x9E3779B1) >> 31;
        factors[k] =
            power_near(smaller_of(typical, splat(1)), 1 / least_factor)[0] * (flips ? -1.0F : 1.0F);
    }
}

// Returns whether all of these columns suit the method. Many weights near 0 would let a large part
// of a row swamp a result that does not depend on it.
static bool balance_columns(const fw_product *product, int64_t left) {
    const lane *factors = (const lane *)product->factors, most_tiny = 8;
    const int64_t depth = product->depth, third = depth / 3, part = left % NR / LANES;
    real *terms = terms_of(product, left);
    real magnitudes = splat(0), squares = splat(0), tiny = splat(0), correction = splat(0);
    for (int64_t k = 0; k < depth; k++) {
        const real x = terms[k * VECTORS] /= factors[k];
        magnitudes += magnitude(x);
        squares = multiply_add(x, x, squares);
    }
    divide_columns(product, left, power_near(square_root(squares), 0x1p60F));
    for (int64_t k = 0; k < depth; k++)
        if (fabsf(factors[k]) > least_factor)
            tiny += choose(magnitude(terms[k * VECTORS]) < 0x1p-14F, splat(1), splat(0));
    for (int64_t k = 0; k < third; k++)
        correction = multiply_add(-terms[k * VECTORS], terms[(k + third) * VECTORS], correction);
    footer *own = footer_of(product, left);
    own->corrections[part] = correction;
    own->scales[part] = choose(magnitudes == 0, splat(0), own->scales[part]);
    return !any(unless((is_even(magnitudes, squares) & (tiny < most_tiny)) | (magnitudes == 0)));
}

static void balance(const fw_product *product) {
    const int64_t width = fw_round_up(product->columns, NR);
    find_factors(product, width);
    for (int64_t left = 0; left < width; left += NR) {
        bool suits = true;
        EACH(j, VECTORS) suits &= balance_columns(product, left + (int64_t)j * LANES);
        footer_of(product, left)->plain[0] = splat((lane)!suits);
    }
}

// A vector of a row from each third.
FW_INLINE void load_thirds(const lane *from, int64_t third, int64_t count, int64_t more, real *x) {
    EACH(i, 3)
    x[i] = load_first(REAL_DTYPE, (const char *)(from + i * third), count + (i == 2 ? more : 0));
}

typedef struct {
    const lane *terms, *factors;
    int64_t third, more, ahead;
} source_row;

enum { MAGNITUDES, SQUARES, CORRECTION };

FW_INLINE void measure_terms(source_row row, int64_t k, int64_t count, real *sums) {
    real x[3], factors[3];
    EACH(i, 3) __builtin_prefetch((const char *)(row.terms + i * row.third + k) + row.ahead);
    load_thirds(row.terms + k, row.third, count, row.more, x);
    load_thirds(row.factors + k, row.third, count, row.more, factors);
    EACH(i, 3) x[i] *= factors[i];
    sums[MAGNITUDES] += magnitude(x[0]) + magnitude(x[1]) + magnitude(x[2]);
    sums[SQUARES] += multiply_add(x[0], x[0], multiply_add(x[1], x[1], x[2] * x[2]));
    sums[CORRECTION] = multiply_add(-x[0], x[1], sums[CORRECTION]);
}

FW_INLINE void scale_terms(source_row row, int64_t k, int64_t count, real scale, staged_row *to) {
    real x[3], factors[3];
    load_thirds(row.terms + k, row.third, count, row.more, x);
    load_thirds(row.factors + k, row.third, count, row.more, factors);
    EACH(i, 3) {
        if (i == 2 || count > 0)
            store(REAL_DTYPE, to->terms + (ptrdiff_t)i * THIRD + k, x[i] * (factors[i] * scale));
    }
}

// Rows that suit the method come first.
static void stage_rows(const fw_product *product, staged_row *staged) {
    const int64_t third = product->depth / 3, whole = third & -LANES, more = product->depth % 3;
    int64_t even = 0;
    for (int64_t i = 0; i < product->rows; i++) {
        const source_row row = {(const lane *)fw_shift_tile(product->a, i, 0).data,
                                (const lane *)product->factors, third, more,
                                3 * product->a.row_stride};
        real sums[] = {splat(0), splat(0), splat(0)};
        for (int64_t k = 0; k < whole; k += LANES)
            measure_terms(row, k, LANES, sums);
        for (int64_t k = whole; k < third + more; k += LANES)
            measure_terms(row, k, third - k, sums);
        const real totals = fold_vectors(sums, 3), squares = splat(totals[SQUARES]),
                   norm = power_near(square_root(squares), 0x1p60F), scale = 1 / norm;
        const bool suits = is_even(splat(totals[MAGNITUDES]), squares)[0];
        staged_row *to = &staged[suits ? even++ : product->rows - 1 - (i - even)];
        for (int64_t k = 0; k < whole; k += LANES)
            scale_terms(row, k, LANES, scale, to);
        for (int64_t k = whole; k < third + more; k += LANES)
            scale_terms(row, k, third - k, scale, to);
        to->scale = norm[0] * (lane)product->alpha;
        to->correction = totals[CORRECTION] * scale[0] * scale[0];
        to->number = i;
    }
    // A tile has an even height.
    memset(&staged[product->rows], 0, product->rows % 2 || even % 2 ? sizeof *staged : 0);
    staged->even_rows = even;
}

typedef struct {
    const staged_row *rows;
    int64_t count, left;
    const char *ahead; // Each triple prefetches here, or among few tiles in each third,
    int64_t pace;      // and then moves on by so many bytes.
} tile;

FW_INLINE void add_plainly(int height, const lane *a, const real *b, real sums[][VECTORS]) {
    EACH(i, height) {
        const real factor = splat(a[i * sizeof(staged_row) / sizeof(lane)]);
        EACH(j, VECTORS) sums[i][j] = multiply_add(factor, b[j], sums[i][j]);
    }
}

FW_INLINE void add_pair(int height, const lane *a, const real *b, int64_t apart,
                        real sums[][VECTORS]) {
    real terms[2][VECTORS];
    EACH(k, 2) { EACH(j, VECTORS) terms[k][j] = b[k * apart + j]; }
    EACH(i, height) {
        const lane *row = a + i * sizeof(staged_row) / sizeof(lane);
        const real first = splat(row[0]), second = splat(row[THIRD]);
        EACH(j, VECTORS)
        sums[i][j] = multiply_add(first + terms[1][j], second + terms[0][j], sums[i][j]);
    }
}

FW_INLINE void finish_rows(int height, const fw_product *product, const tile *own, int64_t width,
                           real sums[][VECTORS]) {
    const footer *panel = footer_of(product, own->left);
    const fw_tile to = fw_shift_tile(product->to, 0, own->left), addend = product->addend;
    const real beta = splat((lane)product->beta);
    EACH(i, height) { EACH(j, VECTORS) sums[i][j] *= panel->scales[j]; }
    EACH(i, height) {
        const staged_row *row = &own->rows[i + 1 < height ? i : own->count - 1];
        EACH(j, VECTORS) {
            sums[i][j] *= row->scale;
            if (!addend.data || width <= (int64_t)j * LANES)
                continue;
            const char *from = addend.data + row->number * addend.row_stride +
                               (own->left + (int64_t)j * LANES) * sizeof(lane);
            sums[i][j] = multiply_add(
                beta, load_first(REAL_DTYPE, from, width - (int64_t)j * LANES), sums[i][j]);
        }
    }
    EACH(i, height) {
        char *row = to.data + own->rows[i].number * to.row_stride;
        EACH(j, VECTORS) {
            if ((i + 1 < height || own->count == height) && width > (int64_t)j * LANES)
                store_first(row + j * sizeof(real), sums[i][j], width - (int64_t)j * LANES);
        }
    }
}

typedef enum { AMONG_MANY, AMONG_FEW, PLAIN, TILE_KINDS } tile_kind;

FW_INLINE void multiply_tile(int height, tile_kind kind, const fw_product *product,
                             const tile *own) {
    const bool plain = kind == PLAIN;
    const int streams = kind == AMONG_FEW ? 3 : 1;
    const int64_t third = product->depth / 3, apart = third * VECTORS;
    const footer *panel = footer_of(product, own->left);
    const real *b = terms_of(product, own->left);
    const lane *a = own->rows->terms;
    const char *ahead = own->ahead;
    real sums[MR][VECTORS];
    EACH(i, height) {
        const char *to = fw_shift_tile(product->to, own->rows[i].number, own->left).data;
        EACH(j, VECTORS) {
            __builtin_prefetch(to + j * sizeof(real), 1);
            __builtin_prefetch(to + j * sizeof(real) + product->residual, 0, 2);
            sums[i][j] = plain ? splat(0) : panel->corrections[j] + own->rows[i].correction;
        }
    }
    for (const lane *end = a + third; a < end; a++, b += VECTORS, ahead += own->pace) {
        EACH(k, streams) __builtin_prefetch(ahead + k * apart * sizeof(real), 0, 2);
        if (plain)
            EACH(k, 2) add_plainly(height, a + (ptrdiff_t)k * THIRD, b + k * apart, sums);
        else
            add_pair(height, a, b, apart, sums);
        add_plainly(height, a + (ptrdiff_t)2 * THIRD, b + 2 * apart, sums);
    }
    for (int64_t k = 0; k < product->depth % 3; k++)
        add_plainly(height, a + (ptrdiff_t)2 * THIRD + k, b + 2 * apart + k * VECTORS, sums);
    if (product->columns - own->left >= NR)
        finish_rows(height, product, own, NR, sums);
    else
        finish_rows(height, product, own, product->columns - own->left, sums);
}

#define EACH_HEIGHT(X, kind) X(2, kind) X(4, kind) X(6, kind) X(8, kind) X(10, kind) X(12, kind)
#define EACH_TILE(X) EACH_HEIGHT(X, AMONG_MANY) EACH_HEIGHT(X, AMONG_FEW) EACH_HEIGHT(X, PLAIN)
#define DEFINE_TILE(height, kind)                                                                  \
    static void triples_##height##_##kind(const fw_product *product, const tile *own) {            \
        multiply_tile(height, kind, product, own);                                                 \
    }
#define LIST_TILE(height, kind) [kind][(height) / 2 - 1] = triples_##height##_##kind,
EACH_TILE(DEFINE_TILE)

// The tiles of one panel share the prefetching of the next.
static void multiply_strip(const fw_product *product) {
    static void (*const kernels[TILE_KINDS][MR / 2])(const fw_product *,
                                                     const tile *) = {EACH_TILE(LIST_TILE)};
    staged_row *staged = (staged_row *)product->sums;
    const int64_t rows = product->rows, tiles = 1 + (rows - 1) / MR;
    const tile_kind usual = tiles < INT64_C(3) * VECTORS ? AMONG_FEW : AMONG_MANY;
    const int64_t step_bytes = (int64_t)sizeof(lane) * NR * (usual == AMONG_FEW ? 1 : 3),
                  pace = fw_min(fw_ceil_div(step_bytes, tiles), FW_ALIGNMENT);
    if (!product->same_left)
        stage_rows(product, staged);
    const int64_t even = staged->even_rows;
    for (int64_t left = 0; left < product->columns; left += NR) {
        const bool plain = footer_of(product, left)->plain[0][0] != 0;
        tile own = {staged, 0, left,
                    left + NR < product->columns ? (const char *)terms_of(product, left + NR)
                                                 : product->following,
                    pace};
        for (int64_t top = 0; top < rows; top += own.count, own.rows += own.count) {
            const int64_t rest = (top < even ? even : rows) - top;
            own.count = rest >= INT64_C(3) * MR ? MR : fw_min(fw_even_length(rest, MR, 2), rest);
            kernels[plain || top >= even ? PLAIN : usual][(own.count - 1) / 2](product, &own);
            own.ahead += own.pace * (product->depth / 3);
        }
    }
}

const fw_gemm_config FW_VARIANT(fw_triples_config) = {REAL_DTYPE,
                                                      REAL_DTYPE,
                                                      LANES,
                                                      MR,
                                                      NR,
                                                      MR,
                                                      DEPTH,
                                                      .balance = balance,
                                                      .triples = multiply_strip};
