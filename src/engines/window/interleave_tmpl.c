// The kernel behind interleave.h. With a constant size and number of strands, compilers vectorise
// it.
#include "engines/window/interleave.h"
#include "simd/isa.h"

FW_INLINE void join(char *restrict row, const char *restrict first, const int64_t *offsets,
                    int64_t length, int strands, int size) {
    for (int64_t i = 0; i < length; i++)
#pragma GCC unroll 4
        for (int strand = 0; strand < strands; strand++)
            memcpy(row + (i * strands + strand) * size, first + offsets[strand] + i * size, size);
}

FW_INLINE void split(char *restrict a, char *restrict b, char *restrict c, char *restrict d,
                     const char *restrict row, int64_t length, int64_t strands, int size) {
    for (int64_t i = 0; i < length; i++, row += strands * size) {
        memcpy(a + i * size, row, size);
        memcpy(b + i * size, row + size, size);
        if (strands > 2)
            memcpy(c + i * size, row + INT64_C(2) * size, size);
        if (strands > 3)
            memcpy(d + i * size, row + INT64_C(3) * size, size);
    }
}

FW_INLINE void interleave_rows(fw_interleave interleave, char *to, const char *from,
                               fw_mapped_axis axis, int64_t rows, int strands, int size) {
    for (int64_t row = 0; row < rows; row++) {
        char *target = to + row * axis.to_stride;
        const char *source = from + row * axis.from_stride;
        if (interleave.splits)
            split(target, target + interleave.offsets[1], target + interleave.offsets[2],
                  target + interleave.offsets[3], source, interleave.length, strands, size);
        else
            join(target, source, interleave.offsets, interleave.length, strands, size);
    }
}

FW_INLINE void interleave_sized(const fw_interleave *interleave, char *to, const char *from,
                                const fw_mapped_axis *axis, int64_t rows, int size) {
    switch (interleave->strands) {
    case 2: interleave_rows(*interleave, to, from, *axis, rows, 2, size); break;
    case 3: interleave_rows(*interleave, to, from, *axis, rows, 3, size); break;
    default: interleave_rows(*interleave, to, from, *axis, rows, 4, size);
    }
}

static void interleave_any(const fw_interleave *interleave, char *to, const char *from,
                           const fw_mapped_axis *axis, int64_t rows) {
    switch (interleave->size) {
    case 1: interleave_sized(interleave, to, from, axis, rows, 1); break;
    case 2: interleave_sized(interleave, to, from, axis, rows, 2); break;
    case 4: interleave_sized(interleave, to, from, axis, rows, 4); break;
    default: interleave_sized(interleave, to, from, axis, rows, 8);
    }
}

const fw_interleave_kernel FW_VARIANT(fw_interleave_kernel) = interleave_any;
