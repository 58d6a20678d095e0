// The kernel behind interleave.h. With a constant size and number of streams, compilers vectorise
// it.
#include "base/dtype.h"
#include "loops/interleave.h"
#include "simd/isa.h"

FW_INLINE void join(char *restrict row, const char *restrict first, const int64_t *offsets,
                    int64_t length, int streams, int size) {
    for (int64_t i = 0; i < length; i++)
#pragma GCC unroll 4
        for (int stream = 0; stream < streams; stream++)
            memcpy(row + (i * streams + stream) * size, first + offsets[stream] + i * size, size);
}

FW_INLINE void split(char *restrict a, char *restrict b, char *restrict c, char *restrict d,
                     const char *restrict row, int64_t length, int64_t streams, int size) {
    for (int64_t i = 0; i < length; i++, row += streams * size) {
        memcpy(a + i * size, row, size);
        memcpy(b + i * size, row + size, size);
        if (streams > 2)
            memcpy(c + i * size, row + INT64_C(2) * size, size);
        if (streams > 3)
            memcpy(d + i * size, row + INT64_C(3) * size, size);
    }
}

FW_INLINE void interleave_rows(fw_interleave interleave, fw_tile to, fw_tile from, int64_t rows,
                               int64_t length, int streams, int size) {
    for (int64_t row = 0; row < rows; row++) {
        char *target = to.data + row * to.row_stride;
        const char *source = from.data + row * from.row_stride;
        if (interleave.splits)
            split(target, target + interleave.offsets[1], target + interleave.offsets[2],
                  target + interleave.offsets[3], source, length, streams, size);
        else
            join(target, source, interleave.offsets, length, streams, size);
    }
}

FW_INLINE void interleave_sized(const fw_interleave *interleave, fw_tile to, fw_tile from,
                                int64_t rows, int64_t length, int size) {
    switch (interleave->streams) {
    case 2: interleave_rows(*interleave, to, from, rows, length, 2, size); break;
    case 3: interleave_rows(*interleave, to, from, rows, length, 3, size); break;
    default: interleave_rows(*interleave, to, from, rows, length, 4, size);
    }
}

static void interleave_any(const fw_interleave *interleave, const fw_tile *to, const fw_tile *from,
                           int64_t rows, int64_t length) {
    switch (fw_size_of(to->dtype)) {
    case 1: interleave_sized(interleave, *to, *from, rows, length, 1); break;
    case 2: interleave_sized(interleave, *to, *from, rows, length, 2); break;
    case 4: interleave_sized(interleave, *to, *from, rows, length, 4); break;
    default: interleave_sized(interleave, *to, *from, rows, length, 8);
    }
}

const fw_interleave_kernel FW_VARIANT(fw_interleave_rows) = interleave_any;
