// Distances have a column in each lane, and gradients a feature. So no sum crosses lanes, and every
// tier adds in the same order. Long sums are added up in blocks, which keeps their error small.
#include "engines/distance/distance.h"

#define GROUP_BYTES 64
#include "simd/formulas/arithmetic.h"
#include "simd/partial.h"

enum { ROWS = 4, VECTORS = 2, WIDTH = VECTORS * LANES, BLOCK = 64 };

typedef enum { COUNT, MANHATTAN, EUCLIDEAN, CHEBYSHEV, GENERAL } metric;

static metric metric_of(double p) {
    static const double orders[] = {0, 1, 2, INFINITY};
    metric found = COUNT;
    while (found < GENERAL && orders[found] != p)
        found++;
    return found;
}

OUT_OF_LINE real raise_to(real x, lane p) { return power(x, splat(p)); }

FW_INLINE real take_in(metric kind, lane p, real total, real gap) {
    switch (kind) {
    case COUNT: return total + smaller_of(splat(1), round_up(magnitude(gap)));
    case MANHATTAN: return total + magnitude(gap);
    case EUCLIDEAN: return multiply_add(gap, gap, total);
    case CHEBYSHEV: return maximum(total, magnitude(gap));
    default: return total + raise_to(magnitude(gap), p);
    }
}

// Rows past the end repeat the last.
FW_INLINE void measure_tile(metric kind, const fw_distance_block *block, int64_t row,
                            int64_t column, real *totals) {
    const lane p = (lane)block->what->p, *rows[ROWS],
               *others = (const lane *)block->columns + column;
    EACH(r, ROWS)
    rows[r] = (const lane *)block->rows + fw_min(row + r, block->end_row - 1) * block->depth;
    for (int64_t first = 0; first < block->depth; first += BLOCK) {
        real sums[ROWS * VECTORS];
        EACH(i, ROWS * VECTORS) sums[i] = splat(0);
        for (int64_t k = first; k < fw_min(first + BLOCK, block->depth); k++) {
            const char *strip = (const char *)(others + k * block->pitch);
            EACH(i, ROWS * VECTORS)
            sums[i] = take_in(kind, p, sums[i],
                              rows[i / VECTORS][k] - load_part(REAL_DTYPE, strip, i % VECTORS));
        }
        EACH(i, ROWS * VECTORS)
        totals[i] = first == 0
                        ? sums[i]
                        : take_in(kind == CHEBYSHEV ? kind : MANHATTAN, p, totals[i], sums[i]);
    }
    if (kind == EUCLIDEAN || kind == GENERAL)
        EACH(i, ROWS * VECTORS)
    totals[i] = kind == GENERAL ? raise_to(totals[i], 1 / p) : square_root(totals[i]);
}

FW_INLINE void store_row(const fw_distance_block *block, int64_t row, int64_t column,
                         const real *totals) {
    const bool triangular = block->what->triangular;
    const int64_t first = triangular ? fw_max(column, row + 1) : column,
                  count = fw_min(column + WIDTH, block->end_column) - first,
                  left_out = triangular ? (row + 1) * (row + 2) / 2 : 0;
    lane *result = (lane *)block->result;
    const int64_t at = row * block->column_count - left_out + first;
    if (count == WIDTH)
        EACH(i, VECTORS) store(REAL_DTYPE, result + at + (int64_t)i * LANES, totals[i]);
    else if (count > 0)
        memcpy(result + at, (const lane *)totals + (first - column), count * sizeof(lane));
}

FW_INLINE void measure_as(metric kind, const fw_distance_block *block) {
    for (int64_t column = block->first_column; column < block->end_column; column += WIDTH) {
        const int64_t end =
            block->what->triangular ? fw_min(block->end_row, column + WIDTH) : block->end_row;
        for (int64_t row = block->first_row; row < end; row += ROWS) {
            real totals[ROWS * VECTORS] = {0};
            measure_tile(kind, block, row, column, totals);
            for (int64_t r = 0; r < fw_min(ROWS, end - row); r++)
                store_row(block, row + r, column, totals + r * VECTORS);
        }
    }
}

static void measure(const fw_distance_block *block) {
    switch (metric_of(block->what->p)) {
    case COUNT: measure_as(COUNT, block); break;
    case MANHATTAN: measure_as(MANHATTAN, block); break;
    case EUCLIDEAN: measure_as(EUCLIDEAN, block); break;
    case CHEBYSHEV: measure_as(CHEBYSHEV, block); break;
    default: measure_as(GENERAL, block);
    }
}

FW_INLINE real slope(metric kind, lane p, real gap, lane distance) {
    switch (kind) {
    case MANHATTAN: return sign(gap);
    case EUCLIDEAN: return gap * (distance == 0 ? 0 : 1 / distance);
    case CHEBYSHEV: return choose(magnitude(gap) == distance, sign(gap), splat(0));
    default:
        return choose((gap == 0) | (splat(distance) == 0), splat(0),
                      flip_sign(raise_to(magnitude(gap) / distance, p - 1), gap));
    }
}

FW_INLINE void differentiate_as(metric kind, lane p, char *const *data, int64_t columns,
                                int64_t depth) {
    const lane *gradients = (const lane *)data[2], *distances = (const lane *)data[3];
    for (int64_t k = 0; k < depth; k += LANES) {
        const int64_t at = k * (int64_t)sizeof(lane), left = depth - k;
        const real own = load_first(REAL_DTYPE, data[0] + at, left);
        real total = splat(0);
        for (int64_t first = 0; first < columns; first += BLOCK) {
            real sum = splat(0);
            for (int64_t j = first; j < fw_min(first + BLOCK, columns); j++) {
                const real other =
                    load_first(REAL_DTYPE, data[1] + j * depth * sizeof(lane) + at, left);
                sum += slope(kind, p, own - other, distances[j]) * gradients[j];
            }
            total += sum;
        }
        store_first(data[4] + at, total, left);
    }
}

static void differentiate(double p, char *const *data, int64_t columns, int64_t depth) {
    switch (metric_of(p)) {
    case COUNT: memset(data[4], 0, depth * sizeof(lane)); break;
    case MANHATTAN: differentiate_as(MANHATTAN, 1, data, columns, depth); break;
    case EUCLIDEAN: differentiate_as(EUCLIDEAN, 2, data, columns, depth); break;
    case CHEBYSHEV: differentiate_as(CHEBYSHEV, INFINITY, data, columns, depth); break;
    default: differentiate_as(GENERAL, (lane)p, data, columns, depth);
    }
}

const fw_distance_kernels FW_VARIANT(fw_distance_variants) = {measure, differentiate};
