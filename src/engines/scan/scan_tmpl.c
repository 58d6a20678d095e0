// Each line is taken strictly in order, as in PyTorch: float32 is carried in double, and halves in
// float32.
#include "engines/scan/kernels.h"
#include "simd/transpose.h"
#include "simd/wide.h"

// Across lines, a block takes this much of each line before the next block has its turn.
enum { BATCH_BYTES = 16, BLOCK = 2 * LANES };

// Bytes to an operand's next line, and to the next element of a line.
typedef struct {
    int64_t line, element;
} gaps;

// One line or two, whose additions do not wait for each other.
FW_INLINE void scan_elements(fw_dtype storage, bool multiplies, bool both, const char *from,
                             gaps in, char *to, gaps out, int64_t length, wide_lane *carried) {
    wide_lane totals[2] = {carried[0], carried[both]};
    lane results[2] = {(lane)totals[0], (lane)totals[1]};
    for (int64_t i = 0; i < length; i++, from += in.element, to += out.element) {
#pragma GCC unroll 2
        for (int k = 0; k < 1 + both; k++) {
            const lane x = load_lane(storage, from + k * in.line);
            if (fw_is_half(storage))
                totals[k] = results[k] = multiplies ? results[k] * x : results[k] + x;
            else
                results[k] = (lane)(totals[k] = multiplies ? totals[k] * x : totals[k] + x);
            store_result_lane(storage, to + k * out.line, results[k]);
        }
    }
    carried[0] = totals[0];
    carried[both] = totals[both];
}

// The lines from `line` up to `end`, and their elements from `first` on. `whole` lines keep
// their totals in registers, which matters if they are short.
FW_INLINE void scan_lines(fw_dtype storage, bool multiplies, bool whole, const fw_line_tile *tile,
                          int64_t line, int64_t end, int64_t first, int64_t length) {
    const int64_t *lines = tile->along ? tile->steps : tile->strides,
                  *elements = tile->along ? tile->strides : tile->steps;
    const gaps in = {lines[0], elements[0]}, out = {lines[1], elements[1]};
    const char *from = tile->data[0] + first * in.element;
    char *to = tile->data[1] + first * out.element;
    wide_lane *carried = (wide_lane *)tile->scratch;
    for (; line + 2 <= end; line += 2)
        scan_elements(storage, multiplies, true, from + line * in.line, in, to + line * out.line,
                      out, length, whole ? (wide_lane[2]){multiplies, multiplies} : carried + line);
    if (line < end)
        scan_elements(storage, multiplies, false, from + line * in.line, in, to + line * out.line,
                      out, length, whole ? (wide_lane[2]){multiplies, multiplies} : carried + line);
}

// What a vector of lines carries.
typedef struct {
    wide totals[WIDES];
    real results;
} carrier;

FW_INLINE carrier pick_up(const wide_lane *carried) {
    carrier c;
#pragma GCC unroll 2
    for (int half = 0; half < WIDES; half++)
        c.totals[half] = load_wide(carried + (ptrdiff_t)half * WIDE_LANES);
    c.results = narrow(c.totals);
    return c;
}

FW_INLINE void put_down(fw_dtype storage, const carrier *c, wide_lane *carried) {
#pragma GCC unroll 2
    for (int half = 0; half < WIDES; half++)
        store_wide(carried + (ptrdiff_t)half * WIDE_LANES,
                   fw_is_half(storage) ? widen(c->results, half) : c->totals[half]);
}

FW_INLINE real advance(fw_dtype storage, bool multiplies, carrier *c, real x) {
    if (fw_is_half(storage))
        return c->results = multiplies ? c->results * x : c->results + x;
#pragma GCC unroll 2
    for (int half = 0; half < WIDES; half++)
        c->totals[half] =
            multiplies ? c->totals[half] * widen(x, half) : c->totals[half] + widen(x, half);
    return narrow(c->totals);
}

FW_INLINE void scan_block(fw_dtype storage, bool multiplies, const char *from, int64_t from_step,
                          char *to, int64_t to_step, int64_t length, int64_t ahead,
                          wide_lane *carried) {
    carrier first = pick_up(carried), second = pick_up(carried + LANES);
    for (int64_t i = 0; i < length; i++) {
        const pair x = load_pair(storage, from + i * from_step);
        __builtin_prefetch(from + (i + ahead) * from_step);
        __builtin_prefetch(to + (i + ahead) * to_step, 1);
        store_pair(storage, to + i * to_step,
                   (pair){advance(storage, multiplies, &first, x.first),
                          advance(storage, multiplies, &second, x.second)});
    }
    put_down(storage, &first, carried);
    put_down(storage, &second, carried + LANES);
}

#if VECTOR_BYTES
enum { SIDE = LANE128_BYTES / sizeof(lane), SQUARES = FW_ALIGNMENT / LANE128_BYTES };

// A lane of bfloat16 holds two elements in a row.
FW_INLINE vec_bytes advance_words(fw_dtype storage, bool multiplies, carrier *totals,
                                  vec_bytes words) {
    if (storage != FW_BFLOAT16)
        return (vec_bytes)advance(storage, multiplies, totals, (real)words);
    const pair x = load_pair(storage, (const char *)&words);
    const real first = advance(storage, multiplies, totals, x.first);
    store_pair(storage, (char *)&words,
               (pair){first, advance(storage, multiplies, totals, x.second)});
    return words;
}

// A cache line from each of LANES lines, which become the lanes by transposing in registers. All is
// loaded before any is stored, since lines a power of two apart evict each other.
FW_INLINE void scan_squares(fw_dtype storage, bool multiplies, const char *from, int64_t from_step,
                            char *to, int64_t to_step, carrier *totals) {
    vec_bytes x[SQUARES][SIDE];
#pragma GCC unroll 16
    for (int64_t i = 0; i < (int64_t)SQUARES * SIDE; i++) {
        const void *addresses[LANES128];
#pragma GCC unroll 4
        for (int64_t g = 0; g < LANES128; g++)
            addresses[g] =
                from + (g * SIDE + i / SQUARES) * from_step + i % SQUARES * LANE128_BYTES;
        x[i % SQUARES][i / SQUARES] = load_lanes128(addresses);
    }
#pragma GCC unroll 4
    for (int square = 0; square < SQUARES; square++) {
        transpose_lanes128(x[square], sizeof(lane));
#pragma GCC unroll 4
        for (int i = 0; i < SIDE; i++)
            x[square][i] = advance_words(storage, multiplies, totals, x[square][i]);
        transpose_lanes128(x[square], sizeof(lane));
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < (int64_t)SQUARES * SIDE; i++) {
        void *addresses[LANES128];
#pragma GCC unroll 4
        for (int64_t g = 0; g < LANES128; g++)
            addresses[g] = to + (g * SIDE + i / SQUARES) * to_step + i % SQUARES * LANE128_BYTES;
        store_lanes128(addresses, x[i % SQUARES][i / SQUARES]);
    }
}
#endif

// Returns how far it got along these LANES lines.
FW_INLINE int64_t scan_lines_together(fw_dtype storage, bool multiplies, const fw_line_tile *tile,
                                      int64_t line) {
    int64_t at = 0;
#if VECTOR_BYTES
    const int64_t from_step = tile->steps[0], to_step = tile->steps[1],
                  bytes = tile->length * size_in(storage);
    const char *from = tile->data[0] + line * from_step;
    char *to = tile->data[1] + line * to_step;
    carrier totals = pick_up((wide_lane *)tile->scratch + line);
    for (; at + FW_ALIGNMENT <= bytes && storage != FW_FLOAT16; at += FW_ALIGNMENT)
        scan_squares(storage, multiplies, from + at, from_step, to + at, to_step, &totals);
    put_down(storage, &totals, (wide_lane *)tile->scratch + line);
#endif
    (void)multiplies, (void)tile, (void)line;
    return at / size_in(storage);
}

FW_INLINE void scan(fw_dtype storage, bool multiplies, const fw_line_tile *tile) {
    const int64_t size = size_in(storage), from_step = tile->steps[0], to_step = tile->steps[1],
                  lines = tile->lines;
    wide_lane *carried = (wide_lane *)tile->scratch;
    const bool dense = sizeof(lane) == 4 && tile->strides[0] == size && tile->strides[1] == size &&
                       tile->length * size >= FW_ALIGNMENT;
    if (tile->along && !dense && tile->length == *(const int64_t *)tile->context) {
        scan_lines(storage, multiplies, true, tile, 0, lines, 0, tile->length);
        return;
    }
    for (int64_t line = 0; line < lines && tile->first == 0; line++)
        carried[line] = multiplies;
    if (tile->along) {
        int64_t line = 0, done = 0;
        for (; dense && line + LANES <= lines; line += LANES)
            done = scan_lines_together(storage, multiplies, tile, line);
        scan_lines(storage, multiplies, false, tile, 0, done < tile->length ? line : 0, done,
                   tile->length - done);
        scan_lines(storage, multiplies, false, tile, line, lines, 0, tile->length);
        return;
    }
    // The processor prefetches whole rows by itself.
    const int64_t batch = BATCH_BYTES / size, ahead = from_step == lines * size ? 0 : batch;
    for (int64_t top = 0; top < tile->length; top += batch) {
        const char *from = tile->data[0] + top * from_step;
        char *to = tile->data[1] + top * to_step;
        const int64_t rows = fw_min(batch, tile->length - top);
        int64_t line = 0;
        for (; line + BLOCK <= lines; line += BLOCK)
            scan_block(storage, multiplies, from + line * size, from_step, to + line * size,
                       to_step, rows, ahead, &carried[line]);
        scan_lines(storage, multiplies, false, tile, line, lines, top, rows);
    }
}

static void sum(const fw_line_tile *tile) { FOR_VECTOR_STORAGE(tile->storage, scan, false, tile); }
static void product(const fw_line_tile *tile) {
    FOR_VECTOR_STORAGE(tile->storage, scan, true, tile);
}

const fw_scan_kernels FW_VARIANT(fw_scan_variants) = {sum, product};
