// The kernels of max pooling.
#include "engines/window/pool/search.h"

// A sheet of results, and the row of it that is under way.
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
} sheet;

FW_INLINE place place_at(place corner, place step, int64_t source, int64_t result) {
    return (place){corner.from + source * step.from, corner.value + result * step.value,
                   corner.index + result * step.index, corner.position + source * step.position};
}

FW_INLINE void start_row(sheet *job, int64_t h) {
    job->taps.counts[1] = job->heights[h].count;
    job->first = place_at(job->corner, job->down, job->heights[h].first, h);
}

// Sets the window's width, and finds it.
FW_INLINE place find_window(sheet *job, int64_t w) {
    job->taps.counts[2] = job->along[w].count;
    return place_at(job->first, job->item, job->along[w].first, w);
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
FW_INLINE bool are_even(const sheet *job, int64_t w) {
    const fw_taps *taps = job->along + w;
    bool even = w + UNROLL <= job->count;
    for (int i = 1; even && i < UNROLL; i++)
        even = taps[i].count == taps->count &&
               taps[i].first - taps[i - 1].first == taps[1].first - taps->first;
    return even;
}

// If the channels take only one vector, several windows make up the number.
FW_INLINE void search_pixels_as(fw_dtype storage, sheet job) {
    for (int64_t h = 0; h < job.rows; h++) {
        start_row(&job, h);
        for (int64_t w = 0; w < job.count; w++) {
            const place at = find_window(&job, w);
            if (misses(&job.taps)) {
                fill_missed(storage, job.data.values + at.value, job.data.indices + at.index,
                            job.channels, job.windows->lowest);
            } else if (job.channels <= LANES && are_even(&job, w)) {
                const place step =
                    place_at((place){0}, job.item, job.along[w + 1].first - job.along[w].first, 1);
                search(storage, CHANNELS, job.data, &job.taps,
                       (spacing){UNROLL, at, step, advance(at, step, UNROLL - 1)});
                w += UNROLL - 1;
            } else {
                search_lanes(storage, CHANNELS, job.data, &job.taps, at, job.channels);
            }
        }
    }
}

static void search_pixels(const sheet *job) { FOR_STORAGE(job->storage, search_pixels_as, *job); }

#if defined(REAL_IS_FLOAT) && VECTOR_BYTES
FW_INLINE void search_alone(fw_dtype storage, sheet job, int64_t w) {
    for (int64_t h = 0; h < job.rows; h++) {
        start_row(&job, h);
        const place at = find_window(&job, w);
        if (misses(&job.taps))
            fill_missed(storage, job.data.values + at.value, job.data.indices + at.index, 1, 0);
        else
            search(storage, ALONE, job.data, &job.taps, (spacing){1, at, at, at});
    }
}

FW_INLINE void search_whole(fw_dtype storage, lane_use use, sheet job, int64_t begin, int64_t end) {
    for (int64_t h = 0; h < job.rows; h++) {
        start_row(&job, h);
        const place at = find_window(&job, begin);
        if (misses(&job.taps))
            fill_missed(storage, job.data.values + at.value, job.data.indices + at.index,
                        end - begin, 0);
        else
            search_lanes(storage, use, job.data, &job.taps, at, end - begin);
    }
}

// The whole windows lie together, between those that the padding cuts.
static void search_plane(const sheet *job) {
    int64_t begin = 0, end = job->count;
    while (end > 0 && job->along[end - 1].count != job->windows->kernel)
        end--;
    while (begin < end && job->along[begin].count != job->windows->kernel)
        begin++;
    if (end - begin < LANES)
        end = begin;
    else if (job->windows->stride == 1)
        FOR_STORAGE(job->storage, search_whole, NEIGHBOURS, *job, begin, end);
    else
        FOR_STORAGE(job->storage, search_whole, EVERY_SECOND, *job, begin, end);
    for (int64_t w = begin ? 0 : end; w < job->count; w = w + 1 == begin ? end : w + 1)
        FOR_STORAGE(job->storage, search_alone, *job, w);
}

static void search_sheet(const sheet *job) {
    (job->windows->planar ? search_plane : search_pixels)(job);
}
#define TAKES_PLANES true
#else
#define search_sheet search_pixels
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
    sheet job = {from->dtype,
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
        job.taps.strides[i] = windows->dilations[i] * from->strides[FW_AXIS_D + i];
        job.taps.index_strides[i] = windows->dilations[i] * windows->index_strides[i];
        origin.from -= tables[i].origin * from->strides[FW_AXIS_D + i];
    }
    for (int64_t n = 0; n < sizes[FW_AXIS_N]; n++) {
        for (int64_t c = 0; c < (windows->planar ? sizes[FW_AXIS_C] : 1); c++) {
            const place channel =
                advance(advance(origin, steps[FW_AXIS_N], n), steps[FW_AXIS_C], c);
            for (int64_t d = 0; d < sizes[FW_AXIS_D]; d++) {
                job.taps.counts[0] = tables[0].taps[d].count;
                job.corner = place_at(channel, steps[FW_AXIS_D], tables[0].taps[d].first, d);
                search_sheet(&job);
            }
        }
    }
}

const fw_max_kernel FW_VARIANT(fw_max_search) = {LANES, TAKES_PLANES, search_volume};
