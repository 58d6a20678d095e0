// The kernels for AVX512-BF16. Its dot product takes two terms from each lane.
#define ADD_PRODUCT(a, b, sum) _mm512_dpbf16_ps(sum, (__m512bh)(a), (__m512bh)(b))
#define TERM_DTYPE FW_BFLOAT16
#include "engines/gemm/indirect.h"
#include "engines/gemm/panels.h"

FW_INLINE real pair_up(real first, real second) {
    return from_bits(bits_of(first) >> 16 | (bits_of(second) & 0xFFFF0000));
}

static void pair_rows(char *data, int64_t step, int64_t rows, int64_t count) {
    for (int64_t row = 0; row < rows; row += 2, data += 2 * step) {
        for (int64_t done = 0; done < count; done += LANES) {
            char *first = data + done * sizeof(lane);
            const real second =
                row + 1 < rows ? load_first(REAL_DTYPE, first + step, count - done) : splat(0);
            store_first(first, pair_up(load_first(REAL_DTYPE, first, count - done), second),
                        count - done);
        }
    }
}

FW_INLINE real load_pairs(const char *from, int64_t step, bool has_second, int64_t count) {
    return pair_up(load_first(FW_BFLOAT16, from, count),
                   has_second ? load_first(FW_BFLOAT16, from + step, count) : splat(0));
}

static void pack_pairs(const fw_product *product, const fw_tile *rows) {
    const int64_t size = size_in(FW_BFLOAT16), columns = product->columns, step = rows->row_stride,
                  ahead = fw_round_up(rows_ahead(columns * size), 2) * step;
    for (int64_t k = 0; k < product->depth; k += 2) {
        const bool has_second = k + 1 < product->depth;
        const char *from = rows->data + k * step;
        char *to = fw_shift_tile(product->b, k / 2, 0).data;
        int64_t left = 0;
        for (; left + NR <= columns; left += NR, from += NR * size, to += product->panel_step) {
            for (int64_t at = 0; at < NR * size; at += FW_ALIGNMENT)
                EACH(i, 2) __builtin_prefetch(from + ahead + i * step + at, 0, 2);
            EACH(j, PANEL_VECTORS)
            ((real *)to)[j] = load_pairs(from + size * j * LANES, step, has_second, LANES);
        }
        for (; left < columns; left += LANES, from += LANES * size, to += sizeof(real))
            *(real *)to = load_pairs(from, step, has_second, columns - left);
    }
}

const fw_bfloat16_kernels FW_VARIANT(fw_bfloat16_kernel_table) = {
    pair_rows,
    {MICROKERNEL_FIELDS, .kc = 2 * DEEPEST_PANEL, .pack_rows = pack_pairs,
     .indirect = multiply_indirectly}};
