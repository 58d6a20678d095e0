// The kernels of max pooling's backward.
#include "ops/pool/max.h"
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
    const fw_pair layout = fw_pair_volumes(indices, indices);
    const fw_pair_axis inner = layout.axes[0];
    fw_cursor at = {{0}, 0, 0};
    uint64_t marks = 0;
    do
        marks |=
            inner.to == sizeof(int64_t)
                ? mark_outside(indices->data + at.to, inner.size, sizeof(int64_t), low, high - 1)
                : mark_outside(indices->data + at.to, inner.size, inner.to, low, high - 1);
    while (fw_step(&layout, 1, &at));
    return marks >> 63 == 0;
}

typedef struct {
    char *data;
    int64_t first, count, step;
    int64_t column_stride;
} band;

FW_INLINE void scatter_tile(fw_dtype storage, band to, fw_tile gradients, fw_tile indices,
                            int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++) {
        const char *gradient = gradients.data + row * gradients.row_stride;
        const char *index = indices.data + row * indices.row_stride;
#pragma GCC unroll 2
        for (int64_t column = 0; column < columns; column++) {
            const int64_t at =
                *(const int64_t *)(index + column * indices.column_stride) - to.first;
            if ((uint64_t)at < (uint64_t)to.count)
                *(lane *)(to.data + at * to.step + column * to.column_stride) +=
                    load_lane(storage, gradient + column * gradients.column_stride);
        }
    }
}

static fw_tile tile_of(const fw_volume *volume, int64_t n, int64_t outer, int64_t d, bool last) {
    const int64_t *strides = volume->strides;
    char *data = volume->data + fw_sheet_offset(volume, n, 0, d);
    return last ? (fw_tile){data + outer * strides[FW_AXIS_H], volume->dtype, strides[FW_AXIS_W],
                            strides[FW_AXIS_C]}
                : (fw_tile){data + outer * strides[FW_AXIS_C], volume->dtype, strides[FW_AXIS_H],
                            strides[FW_AXIS_W]};
}

// A tile is W by C if channels lie last, and else H by W. Either way each channel's gradients are
// added in row-major order.
static void scatter(const fw_volume *to, int64_t first, int64_t step, const fw_volume *gradients,
                    const fw_volume *indices) {
    const bool last = fw_has_channels_last(to) && to->sizes[FW_AXIS_C] >= 4;
    const int64_t *sizes = gradients->sizes;
    band target = {NULL, first, to->sizes[FW_AXIS_D] * to->sizes[FW_AXIS_H] * to->sizes[FW_AXIS_W],
                   step, last ? to->strides[FW_AXIS_C] : 0};
    for (int64_t n = 0; n < sizes[FW_AXIS_N]; n++) {
        for (int64_t d = 0; d < sizes[FW_AXIS_D]; d++) {
            for (int64_t outer = 0; outer < sizes[last ? FW_AXIS_H : FW_AXIS_C]; outer++) {
                target.data = to->data + fw_sheet_offset(to, n, last ? 0 : outer, 0);
                FOR_STORAGE(
                    gradients->dtype, scatter_tile, target, tile_of(gradients, n, outer, d, last),
                    tile_of(indices, n, outer, d, last), sizes[last ? FW_AXIS_W : FW_AXIS_H],
                    sizes[last ? FW_AXIS_C : FW_AXIS_W]);
            }
        }
    }
}

const fw_scatter_kernels FW_VARIANT(fw_scatter) = {within, scatter};
