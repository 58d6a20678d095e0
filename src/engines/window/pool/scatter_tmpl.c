// The kernels of max pooling's backward.
#include "engines/window/pool/kernels.h"
#include "simd/storage.h"

// The top bit is set if any index is outside.
FW_INLINE uint64_t mark_outside(const char *indices, int64_t count, int64_t stride, uint64_t low,
                                uint64_t last) {
    uint64_t marks = 0;
    for (int64_t i = 0; i < count; i++) {
        const uint64_t index = *(const uint64_t *)(indices + i * stride);
        marks |= (index - low) | (last - index);
    }
    return marks;
}

static bool within(const fw_volume *indices, int64_t low, int64_t high) {
    fw_iterator iterator;
    fw_iterate_volumes(&iterator, indices, indices);
    fw_cursor at;
    uint64_t marks = 0;
    for (fw_seek_all(&at, &iterator); fw_next_tile(&at);) {
        const fw_tile tile = fw_tile_at(&at, FW_TO, indices->data, FW_INT64);
        for (int64_t row = 0; row < at.rows; row++) {
            const char *first = tile.data + row * tile.row_stride;
            marks |= tile.column_stride == sizeof(int64_t)
                         ? mark_outside(first, at.columns, sizeof(int64_t), low, high - 1)
                         : mark_outside(first, at.columns, tile.column_stride, low, high - 1);
        }
    }
    return marks >> 63 == 0;
}

typedef struct {
    char *data;
    int64_t first, count, step;
    int64_t column_stride;
    bool straddles; // Many indices may be outside.
} band;

// Where loads may not pass stores of unknown address, as in many sandboxes, a sum would hold up the
// next one's index. So several addresses are found first.
enum { AT_ONCE = 8 };

// Where windows straddle the band's edge, a gradient outside it goes to a dummy, which is quicker
// than guessing where it will go. Elsewhere an index is outside only if another thread has changed
// it since the inspection. It then adds nothing, and returns false.
FW_INLINE bool scatter_some(fw_dtype storage, band to, fw_tile gradients, fw_tile indices,
                            int64_t first, int count, lane *dummies) {
    uintptr_t sums[AT_ONCE];
#pragma GCC unroll 8
    for (int i = 0; i < count; i++) {
        const uint64_t at =
            *(const volatile uint64_t *)(indices.data + (first + i) * indices.column_stride) -
            to.first;
        const uintptr_t inside = (uintptr_t)to.data + at * to.step + (first + i) * to.column_stride;
        const uintptr_t outside = to.straddles ? -(uintptr_t)(at >= (uint64_t)to.count) : 0;
        if (!to.straddles && __builtin_expect(at >= (uint64_t)to.count, 0))
            return false;
        sums[i] = (inside & ~outside) | ((uintptr_t)&dummies[i] & outside);
    }
#pragma GCC unroll 8
    for (int i = 0; i < count; i++)
        // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer outside would be undefined.
        *(lane *)sums[i] +=
            load_lane(storage, gradients.data + (first + i) * gradients.column_stride);
    return true;
}

FW_INLINE void scatter_rows(fw_dtype storage, band to, fw_tile gradients, fw_tile indices,
                            int64_t rows, int64_t columns) {
    lane dummies[AT_ONCE] = {0};
    for (int64_t row = 0; row < rows; row++) {
        const fw_tile terms = fw_shift_tile(gradients, row, 0),
                      places = fw_shift_tile(indices, row, 0);
        int64_t column = 0;
        while (column + AT_ONCE <= columns &&
               scatter_some(storage, to, terms, places, column, AT_ONCE, dummies))
            column += AT_ONCE;
        for (; column < columns; column++)
            scatter_some(storage, to, terms, places, column, 1, dummies);
    }
}

FW_INLINE void scatter_tile(fw_dtype storage, band to, fw_tile gradients, fw_tile indices,
                            int64_t rows, int64_t columns) {
    const int64_t size = fw_size_of(storage);
    const bool dense = gradients.column_stride == size && indices.column_stride == sizeof(int64_t);
    if (!dense || to.straddles || (to.column_stride ? to.column_stride : to.step) != sizeof(lane)) {
        to.straddles = true;
        scatter_rows(storage, to, gradients, indices, rows, columns);
        return;
    }
    gradients.column_stride = size;
    indices.column_stride = sizeof(int64_t);
    if (to.column_stride) {
        scatter_rows(storage, (band){to.data, to.first, to.count, to.step, sizeof(lane), false},
                     gradients, indices, rows, columns);
        return;
    }
    const bool joined = gradients.row_stride == columns * size &&
                        indices.row_stride == columns * (int64_t)sizeof(int64_t);
    scatter_rows(storage, (band){to.data, to.first, to.count, sizeof(lane), 0, false}, gradients,
                 indices, joined ? 1 : rows, joined ? rows * columns : columns);
}

static fw_tile tile_of(const fw_volume *volume, int64_t n, int64_t outer, int64_t d, bool last) {
    const int64_t *strides = volume->strides;
    char *data = volume->data + fw_plane_offset(volume, n, 0, d);
    return last ? (fw_tile){data + outer * strides[FW_AXIS_H], volume->dtype, strides[FW_AXIS_W],
                            strides[FW_AXIS_C]}
                : (fw_tile){data + outer * strides[FW_AXIS_C], volume->dtype, strides[FW_AXIS_H],
                            strides[FW_AXIS_W]};
}

// A tile is W by C if channels lie last, and else H by W. Either way each channel's gradients are
// added in row-major order.
static void scatter(const fw_volume *to, int64_t first, int64_t step, const fw_volume *gradients,
                    const fw_volume *indices, bool straddles) {
    const bool last = fw_has_channels_last(to) && to->sizes[FW_AXIS_C] >= 4;
    const int64_t *sizes = gradients->sizes;
    band target = {NULL,
                   first,
                   to->sizes[FW_AXIS_D] * to->sizes[FW_AXIS_H] * to->sizes[FW_AXIS_W],
                   step,
                   last ? to->strides[FW_AXIS_C] : 0,
                   straddles};
    for (int64_t n = 0; n < sizes[FW_AXIS_N]; n++) {
        for (int64_t d = 0; d < sizes[FW_AXIS_D]; d++) {
            for (int64_t outer = 0; outer < sizes[last ? FW_AXIS_H : FW_AXIS_C]; outer++) {
                target.data = to->data + fw_plane_offset(to, n, last ? 0 : outer, 0);
                FOR_STORAGE(
                    gradients->dtype, scatter_tile, target, tile_of(gradients, n, outer, d, last),
                    tile_of(indices, n, outer, d, last), sizes[last ? FW_AXIS_W : FW_AXIS_H],
                    sizes[last ? FW_AXIS_C : FW_AXIS_W]);
            }
        }
    }
}

const fw_scatter_kernels FW_VARIANT(fw_scatter) = {within, scatter};
