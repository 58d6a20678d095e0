// The kernels of max pooling.
#include "engines/window/pool/search.h"

// A plane of results, and the row of it that is under way.
typedef struct {
    fw_dtype storage;
    tensors data;
    window taps;
    place corner, down,
        item;    // The source's first position and the first result; steps along H and W.
    place first; // The same corner for the row.
    const fw_taps *heights, *along;
    int64_t rows, count, channels;
    const fw_max_windows *windows;
} plane_search;

FW_INLINE place place_at(place corner, place step, int64_t source, int64_t result) {
    return (place){corner.from + source * step.from, corner.value + result * step.value,
                   corner.index + result * step.index, corner.position + source * step.position};
}

FW_INLINE void start_row(plane_search *plane, int64_t h) {
    plane->taps.counts[1] = plane->heights[h].count;
    plane->first = place_at(plane->corner, plane->down, plane->heights[h].first, h);
}

// Sets the window's width, and finds it.
FW_INLINE place find_window(plane_search *plane, int64_t w) {
    plane->taps.counts[2] = plane->along[w].count;
    return place_at(plane->first, plane->item, plane->along[w].first, w);
}

FW_INLINE bool misses(const window *taps) {
    return taps->counts[0] * taps->counts[1] * taps->counts[2] == 0;
}

static void fill_missed(fw_dtype storage, char *values, char *indices, int64_t channels,
                        int64_t lowest) {
#ifdef REAL_IS_FLOAT
    (void)lowest;
    const lane value = -INFINITY;
#else
    const lane value = (lane)lowest;
#endif
    for (int64_t channel = 0; channel < channels; channel++) {
        store_lane(storage, values + channel * fw_size_of(storage), value);
        ((int64_t *)indices)[channel] = -1;
    }
}

// Whether UNROLL windows from `w` on are alike, and evenly spaced.
FW_INLINE bool are_even(const plane_search *plane, int64_t w) {
    const fw_taps *taps = plane->along + w;
    bool even = w + UNROLL <= plane->count;
    for (int i = 1; even && i < UNROLL; i++)
        even = taps[i].count == taps->count &&
               taps[i].first - taps[i - 1].first == taps[1].first - taps->first;
    return even;
}

// If the channels take only one vector, several windows make up the number.
FW_INLINE void search_pixels_as(fw_dtype storage, plane_search plane) {
    for (int64_t h = 0; h < plane.rows; h++) {
        start_row(&plane, h);
        for (int64_t w = 0; w < plane.count; w++) {
            const place at = find_window(&plane, w);
            if (misses(&plane.taps)) {
                fill_missed(storage, plane.data.values + at.value, plane.data.indices + at.index,
                            plane.channels, plane.windows->lowest);
            } else if (plane.channels <= LANES && are_even(&plane, w)) {
                const place step = place_at((place){0}, plane.item,
                                            plane.along[w + 1].first - plane.along[w].first, 1);
                search(storage, CHANNELS, plane.data, &plane.taps,
                       (spacing){UNROLL, at, step, advance(at, step, UNROLL - 1)});
                w += UNROLL - 1;
            } else {
                search_lanes(storage, CHANNELS, plane.data, &plane.taps, at, plane.channels);
            }
        }
    }
}

static void search_pixels(const plane_search *plane) {
    FOR_STORAGE(plane->storage, search_pixels_as, *plane);
}

#if defined(REAL_IS_FLOAT) && VECTOR_BYTES
// Each lane searches every BLOCK-th column of one window, and then those left over. Of their
// results, the last NaN wins, or else the first of the largest.
FW_INLINE void search_large(fw_dtype storage, tensors data, window taps, place at) {
    _Alignas(lane) char values[sizeof(lane) * 2 * BLOCK] = {0};
    int64_t indices[2 * BLOCK] = {0}, count = 0, best = 0;
    const int64_t size = fw_size_of(storage), width = taps.counts[2];
    taps.strides[2] *= BLOCK;
    taps.index_strides[2] *= BLOCK;
    for (int64_t left = width; left > 0; left %= BLOCK) {
        const int64_t lanes = fw_min(fw_max(left, LANES), BLOCK),
                      column = width - fw_max(left, LANES);
        taps.counts[2] = fw_max(left / BLOCK, 1);
        search_lanes(storage, NEIGHBOURS, (tensors){data.from, values, (char *)indices}, &taps,
                     (place){at.from + column * size, count * size,
                             count * (int64_t)sizeof(int64_t), at.position + column},
                     lanes);
        count += lanes;
        if (left < BLOCK)
            break;
    }
    for (int64_t i = 1; i < count; i++) {
        const lane x = load_lane(storage, values + i * size),
                   most = load_lane(storage, values + best * size);
        if (isnan(x) ? !isnan(most) || indices[i] > indices[best]
                     : x > most || (x == most && indices[i] < indices[best]))
            best = i;
    }
    memcpy(data.values + at.value, values + best * size, size);
    *(int64_t *)(data.indices + at.index) = indices[best];
}

__attribute__((noinline)) static void search_large_window(fw_dtype storage, tensors data,
                                                          window taps, place at) {
    FOR_STORAGE(storage, search_large, data, taps, at);
}

FW_INLINE bool is_large(const window *taps) {
    return taps->counts[2] >= LANES && taps->index_strides[2] == 1 &&
           taps->counts[0] * taps->counts[1] * taps->counts[2] >= FW_LARGE_WINDOW / 2;
}

FW_INLINE void search_alone(fw_dtype storage, plane_search plane, int64_t w) {
    for (int64_t h = 0; h < plane.rows; h++) {
        start_row(&plane, h);
        const place at = find_window(&plane, w);
        if (misses(&plane.taps))
            fill_missed(storage, plane.data.values + at.value, plane.data.indices + at.index, 1, 0);
        else if (is_large(&plane.taps))
            search_large_window(storage, plane.data, plane.taps, at);
        else
            search(storage, ALONE, plane.data, &plane.taps, (spacing){1, at, at, at});
    }
}

FW_INLINE void search_whole(fw_dtype storage, lane_use use, plane_search plane, int64_t begin,
                            int64_t end) {
    for (int64_t h = 0; h < plane.rows; h++) {
        start_row(&plane, h);
        const place at = find_window(&plane, begin);
        if (misses(&plane.taps))
            fill_missed(storage, plane.data.values + at.value, plane.data.indices + at.index,
                        end - begin, 0);
        else
            search_lanes(storage, use, plane.data, &plane.taps, at, end - begin);
    }
}

// The whole windows lie together, between those that the padding cuts.
static void search_plane(const plane_search *plane) {
    int64_t begin = 0, end = plane->count;
    while (end > 0 && plane->along[end - 1].count != plane->windows->kernel)
        end--;
    while (begin < end && plane->along[begin].count != plane->windows->kernel)
        begin++;
    if (end - begin < LANES)
        end = begin;
    else if (plane->windows->stride == 1)
        FOR_STORAGE(plane->storage, search_whole, NEIGHBOURS, *plane, begin, end);
    else
        FOR_STORAGE(plane->storage, search_whole, EVERY_SECOND, *plane, begin, end);
    for (int64_t w = begin ? 0 : end; w < plane->count; w = w + 1 == begin ? end : w + 1)
        FOR_STORAGE(plane->storage, search_alone, *plane, w);
}

static void search_either(const plane_search *plane) {
    (plane->windows->planar ? search_plane : search_pixels)(plane);
}
#define TAKES_PLANES true
#else
#define search_either search_pixels
#define TAKES_PLANES false
#endif

static place step_along(int axis, const fw_volume *values, const fw_volume *indices,
                        const fw_volume *from, const fw_max_windows *windows) {
    return (place){from->strides[axis], values->strides[axis], indices->strides[axis],
                   axis < FW_AXIS_D ? 0 : windows->index_strides[axis - FW_AXIS_D]};
}

static void search_volume(const fw_volume *values, const fw_volume *indices, const fw_volume *from,
                          const fw_tap_table *tables, const fw_max_windows *windows) {
    const int64_t *sizes = values->sizes;
    place steps[FW_VOLUME_RANK], origin = {0};
    for (int axis = 0; axis < FW_VOLUME_RANK; axis++)
        steps[axis] = step_along(axis, values, indices, from, windows);
    plane_search plane = {from->dtype,
                          {from->data, values->data, indices->data},
                          .down = steps[FW_AXIS_H],
                          .item = steps[FW_AXIS_W],
                          .heights = tables[1].taps,
                          tables[2].taps,
                          sizes[FW_AXIS_H],
                          sizes[FW_AXIS_W],
                          sizes[FW_AXIS_C],
                          windows};
    for (int i = 0; i < FW_SPATIAL_AXES; i++) {
        plane.taps.strides[i] = windows->dilations[i] * from->strides[FW_AXIS_D + i];
        plane.taps.index_strides[i] = windows->dilations[i] * windows->index_strides[i];
        origin.from -= tables[i].origin * from->strides[FW_AXIS_D + i];
    }
    for (int64_t n = 0; n < sizes[FW_AXIS_N]; n++) {
        for (int64_t c = 0; c < (windows->planar ? sizes[FW_AXIS_C] : 1); c++) {
            const place channel =
                advance(advance(origin, steps[FW_AXIS_N], n), steps[FW_AXIS_C], c);
            for (int64_t d = 0; d < sizes[FW_AXIS_D]; d++) {
                plane.taps.counts[0] = tables[0].taps[d].count;
                plane.corner = place_at(channel, steps[FW_AXIS_D], tables[0].taps[d].first, d);
                search_either(&plane);
            }
        }
    }
}

const fw_max_kernel FW_VARIANT(fw_max_search) = {LANES, TAKES_PLANES, search_volume};
