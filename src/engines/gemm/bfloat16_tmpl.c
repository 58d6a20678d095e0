// The kernels for AVX512-BF16. Its dot product takes two terms from each lane.
#define ADD_PRODUCT(a, b, sum) _mm512_dpbf16_ps(sum, (__m512bh)(a), (__m512bh)(b))
#include "engines/gemm/indirect.h"

static void pair_rows(char *data, int64_t step, int64_t rows, int64_t count) {
    for (int64_t row = 0; row < rows; row += 2, data += 2 * step) {
        for (int64_t done = 0; done < count; done += LANES) {
            char *first = data + done * sizeof(lane);
            const real second =
                row + 1 < rows ? load_first(REAL_DTYPE, first + step, count - done) : splat(0);
            const real_bits both = bits_of(load_first(REAL_DTYPE, first, count - done)) >> 16 |
                                   (bits_of(second) & 0xFFFF0000);
            store_first(first, from_bits(both), count - done);
        }
    }
}

const fw_bfloat16_kernels FW_VARIANT(fw_bfloat16_kernel_table) = {pair_rows, multiply_indirectly};
