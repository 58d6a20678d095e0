// The kernel of max pooling.
#include "ops/pool/max.h"
#include "simd/storage.h"

enum { UNROLL = 4 };

typedef struct {
    const char *from;
    int64_t index; // Of its first tap.
    int64_t counts[FW_SPATIAL_AXES];
    int64_t strides[FW_SPATIAL_AXES], index_strides[FW_SPATIAL_AXES]; // From one tap to the next.
    int64_t lowest;
} window;

FW_INLINE void store_indices(char *to, mask offsets, int64_t base) {
#if VECTOR_BYTES
    typedef int64_t indices __attribute__((vector_size(LANES * sizeof(int64_t))));
    const indices all = __builtin_convertvector(offsets, indices) + base;
    memcpy(to, &all, sizeof all);
#else
    *(int64_t *)to = base + offsets;
#endif
}

FW_INLINE void take_larger(real *best, mask *offsets, real x, mask offset) {
#ifdef REAL_IS_FLOAT
    const mask larger = (x > *best) | is_nan(x);
#else
    const mask larger = x > *best;
#endif
    *best = choose(larger, x, *best);
    *offsets = choose_bits(larger, offset, *offsets);
}

FW_INLINE void search(fw_dtype storage, char *values, char *indices, const window *taps,
                      int64_t channel, int vectors) {
    const int64_t size = fw_size_of(storage);
    const char *from = taps->from + channel * size;
    real best[UNROLL];
    mask offsets[UNROLL] = {0};
#pragma GCC unroll 4
    for (int64_t v = 0; v < vectors; v++)
        best[v] = load(storage, from + v * LANES * size);
    int64_t w = 1;
    for (int64_t d = 0; d < taps->counts[0]; d++) {
        for (int64_t h = 0; h < taps->counts[1]; h++, w = 0) {
            const char *row = from + d * taps->strides[0] + h * taps->strides[1];
            const int64_t first = d * taps->index_strides[0] + h * taps->index_strides[1];
            for (; w < taps->counts[2]; w++) {
                const mask offset = (mask){0} + (int32_t)(first + w * taps->index_strides[2]);
#pragma GCC unroll 4
                for (int64_t v = 0; v < vectors; v++)
                    take_larger(&best[v], &offsets[v],
                                load(storage, row + w * taps->strides[2] + v * LANES * size),
                                offset);
            }
        }
    }
#pragma GCC unroll 4
    for (int64_t v = 0; v < vectors; v++) {
        store_exact(storage, values + (channel + v * LANES) * size, best[v]);
        store_indices(indices + (channel + v * LANES) * sizeof(int64_t), offsets[v], taps->index);
    }
}

// The last vector steps back to end with the channels, if there are enough of them.
FW_INLINE void search_channels(fw_dtype storage, char *values, char *indices, const window *taps,
                               int64_t channels) {
    int64_t at = 0;
    for (; at + UNROLL * LANES <= channels; at += UNROLL * LANES)
        search(storage, values, indices, taps, at, UNROLL);
    if (at + 2 * LANES <= channels) {
        search(storage, values, indices, taps, at, 2);
        at += 2 * LANES;
    }
    for (; at < channels; at += LANES)
        search(storage, values, indices, taps, fw_max(fw_min(at, channels - LANES), 0), 1);
}

static void fill_missed(fw_dtype storage, char *values, char *indices, int64_t channels,
                        int64_t lowest) {
    for (int64_t channel = 0; channel < channels; channel++) {
#ifdef REAL_IS_FLOAT
        (void)lowest;
        store_lane(storage, values + channel * fw_size_of(storage), -INFINITY);
#else
        store_lane(storage, values + channel * fw_size_of(storage), (lane)lowest);
#endif
        ((int64_t *)indices)[channel] = -1;
    }
}

FW_INLINE void search_row(fw_dtype storage, fw_tile values, fw_tile indices, fw_tile from,
                          window taps, fw_tap_table along, int64_t count, int64_t channels) {
    const int64_t first_index = taps.index;
    for (int64_t w = 0; w < count; w++) {
        char *value = values.data + w * values.row_stride;
        char *index = indices.data + w * indices.row_stride;
        taps.counts[2] = along.taps[w].count;
        if (taps.counts[0] * taps.counts[1] * taps.counts[2] == 0) {
            fill_missed(storage, value, index, channels, taps.lowest);
            continue;
        }
        taps.from = from.data + (along.taps[w].first - along.origin) * from.row_stride;
        taps.index = first_index + along.taps[w].first;
        search_channels(storage, value, index, &taps, channels);
    }
}

static fw_tile row_of(const fw_volume *volume, int64_t n, int64_t d, int64_t h) {
    return (fw_tile){volume->data + fw_sheet_offset(volume, n, 0, d) +
                         h * volume->strides[FW_AXIS_H],
                     volume->dtype, volume->strides[FW_AXIS_W], fw_size_of(volume->dtype)};
}

static void search_volume(const fw_volume *values, const fw_volume *indices, const fw_volume *from,
                          const fw_tap_table *tables, const fw_max_windows *windows) {
    window taps = {.lowest = windows->lowest};
    for (int i = 0; i < FW_SPATIAL_AXES; i++) {
        taps.strides[i] = windows->dilations[i] * from->strides[FW_AXIS_D + i];
        taps.index_strides[i] = windows->dilations[i] * windows->index_strides[i];
    }
    for (int64_t n = 0; n < values->sizes[FW_AXIS_N]; n++) {
        for (int64_t d = 0; d < values->sizes[FW_AXIS_D]; d++) {
            for (int64_t h = 0; h < values->sizes[FW_AXIS_H]; h++) {
                const fw_taps depth = tables[0].taps[d], height = tables[1].taps[h];
                taps.counts[0] = depth.count;
                taps.counts[1] = height.count;
                taps.index = depth.first * windows->index_strides[0] +
                             height.first * windows->index_strides[1];
                const bool missed = depth.count == 0 || height.count == 0;
                const fw_tile source = missed ? row_of(from, n, 0, 0)
                                              : row_of(from, n, depth.first - tables[0].origin,
                                                       height.first - tables[1].origin);
                FOR_STORAGE(from->dtype, search_row, row_of(values, n, d, h),
                            row_of(indices, n, d, h), source, taps, tables[2],
                            values->sizes[FW_AXIS_W], values->sizes[FW_AXIS_C]);
            }
        }
    }
}

const fw_max_kernel FW_VARIANT(fw_max) = {LANES, search_volume};
