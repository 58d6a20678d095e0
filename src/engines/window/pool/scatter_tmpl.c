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
    int64_t row_stride, column_stride; // Between the channels of the gradients' rows and columns.
    bool straddles;                    // Many indices may be outside.
    int64_t period;                    // Unless it is 0, the columns go round so many channels,
    const int64_t *channels;           // whose offsets these are, for a round and AT_ONCE more.
} band;

// Where loads may not pass stores of unknown address, as in many sandboxes, a sum would hold up the
// next one's index. So several addresses are found first.
enum { AT_ONCE = 8 };

// A pixel with fewer is mostly overhead, so all pixels make one row.
enum { FEW_CHANNELS = 24 };

// Where windows straddle the band's edge, a gradient outside it goes to a dummy, which is quicker
// than guessing where it will go. Elsewhere an index is outside only if another thread has changed
// it since the inspection. It then adds nothing, and returns false.
FW_INLINE bool scatter_some(fw_dtype storage, band to, fw_tile gradients, fw_tile indices,
                            int64_t first, int count, const int64_t *channels, lane *dummies) {
    uintptr_t sums[AT_ONCE];
#pragma GCC unroll 8
    for (int i = 0; i < count; i++) {
        const uint64_t at =
            *(const volatile uint64_t *)(indices.data + (first + i) * indices.column_stride) -
            to.first;
        const uintptr_t inside = (uintptr_t)to.data + at * to.step +
                                 (to.period ? channels[i] : (first + i) * to.column_stride);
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
    char *corner = to.data;
    const int64_t turn = to.period ? AT_ONCE % to.period : 0;
    for (int64_t row = 0; row < rows; row++) {
        to.data = corner + row * to.row_stride;
        const fw_tile terms = fw_shift_tile(gradients, row, 0),
                      places = fw_shift_tile(indices, row, 0);
        int64_t column = 0, channel = 0;
        for (; column + AT_ONCE <= columns && scatter_some(storage, to, terms, places, column,
                                                           AT_ONCE, to.channels + channel, dummies);
             column += AT_ONCE)
            channel += channel + turn < to.period ? turn : turn - to.period;
        for (; column < columns; column++) {
            scatter_some(storage, to, terms, places, column, 1, to.channels + channel, dummies);
            channel = channel + 1 < to.period ? channel + 1 : 0;
        }
    }
}

FW_INLINE void scatter_tile(fw_dtype storage, band to, fw_tile gradients, fw_tile indices,
                            int64_t rows, int64_t columns) {
    const int64_t size = fw_size_of(storage);
    const bool dense = gradients.column_stride == size && indices.column_stride == sizeof(int64_t);
    const fw_tile terms = {gradients.data, storage, gradients.row_stride, size},
                  places = {indices.data, FW_INT64, indices.row_stride, sizeof(int64_t)};
    // The branches differ in what the compiler knows.
    if (to.period && to.straddles)
        scatter_rows(storage,
                     (band){to.data, to.first, to.count, to.step, to.row_stride, 0, true, to.period,
                            to.channels},
                     terms, places, rows, columns);
    else if (to.period)
        scatter_rows(storage,
                     (band){to.data, to.first, to.count, to.step, to.row_stride, 0, false,
                            to.period, to.channels},
                     terms, places, rows, columns);
    else if (to.straddles)
        scatter_rows(storage,
                     (band){to.data, to.first, to.count, to.step, to.row_stride, to.column_stride,
                            true, 0, to.channels},
                     gradients, indices, rows, columns);
    else if (dense && to.column_stride == sizeof(lane))
        scatter_rows(storage,
                     (band){to.data, to.first, to.count, to.step, to.row_stride, sizeof(lane),
                            false, 0, to.channels},
                     terms, places, rows, columns);
    else if (dense && to.column_stride == 0 && to.step == sizeof(lane))
        scatter_rows(storage,
                     (band){to.data, to.first, to.count, sizeof(lane), to.row_stride, 0, false, 0,
                            to.channels},
                     terms, places, rows, columns);
    else
        scatter_rows(storage, to, gradients, indices, rows, columns);
}

// Without sums in float32: false at the first half that would get a second term.
FW_INLINE bool place_tile(fw_dtype storage, band to, fw_tile gradients, fw_tile indices,
                          int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column++) {
            const uint64_t at =
                *(const volatile uint64_t *)fw_shift_tile(indices, row, column).data - to.first;
            if (at >= (uint64_t)to.count)
                continue;
            char *half =
                to.data + ((int64_t)at * to.step + row * to.row_stride + column * to.column_stride);
            if (*(const uint16_t *)half)
                return false;
            store_lane(storage, half,
                       0 + load_lane(storage, fw_shift_tile(gradients, row, column).data));
        }
    }
    return true;
}

// The spatial axes keep their order, so each channel's gradients are added in row-major order.
static bool scatter(const fw_volume *to, int64_t first, const fw_volume *gradients,
                    const fw_volume *indices, bool straddles) {
    enum { SUMS, GRADIENTS, INDICES, UNSORTED };
    static const int orders[][FW_VOLUME_RANK] = {
        {FW_AXIS_W, FW_AXIS_H, FW_AXIS_D, FW_AXIS_C, FW_AXIS_N},
        {FW_AXIS_C, FW_AXIS_W, FW_AXIS_H, FW_AXIS_D, FW_AXIS_N}};
    const int64_t width = to->sizes[FW_AXIS_C];
    const bool wraps = width < FEW_CHANNELS && to->dtype == REAL_DTYPE &&
                       fw_has_channels_last(to) && fw_has_dense_rows(gradients, true) &&
                       fw_has_dense_rows(indices, true);
    int64_t channels[FEW_CHANNELS + AT_ONCE] = {0};
    for (int64_t i = 1; wraps && i < width + AT_ONCE; i++)
        channels[i] = i < width ? i * (int64_t)sizeof(lane) : channels[i - width];
    fw_iterator iterator;
    iterator.rank = 0;
    for (int i = 0; i < FW_VOLUME_RANK; i++) {
        const int axis = orders[fw_has_channels_last(to)][i];
        fw_iterator_add(&iterator,
                        &(fw_axis){gradients->sizes[axis],
                                   {axis < (wraps ? FW_AXIS_C : FW_AXIS_D) ? to->strides[axis] : 0,
                                    gradients->strides[axis], indices->strides[axis]}},
                        UNSORTED);
    }
    fw_iterator_finish(&iterator);
    if (fw_has_channels_last(to) && width < AT_ONCE && !wraps)
        fw_promote_axis(&iterator, 1, 0);
    const int64_t count = to->sizes[FW_AXIS_D] * to->sizes[FW_AXIS_H] * to->sizes[FW_AXIS_W],
                  step = fw_position_step(to);
    fw_cursor at;
    for (fw_seek_all(&at, &iterator); fw_next_tile(&at);) {
        const fw_tile sums = fw_tile_at(&at, SUMS, to->data, to->dtype),
                      terms = fw_tile_at(&at, GRADIENTS, gradients->data, gradients->dtype),
                      places = fw_tile_at(&at, INDICES, indices->data, FW_INT64);
        const band target = {
            sums.data,         first,   count, step, sums.row_stride, sums.column_stride, straddles,
            wraps ? width : 0, channels};
        if (to->dtype == REAL_DTYPE)
            FOR_STORAGE(terms.dtype, scatter_tile, target, terms, places, at.rows, at.columns);
        else if (!place_tile(terms.dtype, target, terms, places, at.rows, at.columns))
            return false;
    }
    return true;
}

const fw_scatter_kernels FW_VARIANT(fw_scatter) = {within, scatter};
