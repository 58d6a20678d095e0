// Searching one shape of window for its maximum, in every lane of a few vectors.
#pragma once

#include "engines/window/pool/kernels.h"
#include "simd/storage.h"
#include "simd/transpose.h"

enum { UNROLL = 4, BLOCK = UNROLL * LANES };

typedef struct {
    int64_t counts[FW_SPATIAL_AXES];
    int64_t strides[FW_SPATIAL_AXES], index_strides[FW_SPATIAL_AXES]; // From one tap to the next.
} window;

// A window's first tap, and where its results go. Also the step from one vector's to the next's.
typedef struct {
    ptrdiff_t from, value, index; // In bytes.
    int64_t position;             // The tap's index.
} place;

typedef struct {
    const char *from;
    char *values, *indices;
} tensors;

typedef enum {
    CHANNELS,     // The lanes are channels,
    NEIGHBOURS,   // or windows with a stride of 1,
    EVERY_SECOND, // or of 2, which have two adjacent taps or more,
    ALONE,        // or only the first lane counts.
} lane_use;

// Nothing is smaller, so a window of nothing else keeps the index of its first tap.
#ifdef REAL_IS_FLOAT
#define LOWEST splat(-INFINITY)
#else
#define LOWEST splat((lane)(INT64_MIN >> (64 - 8 * sizeof(lane))))
#endif

FW_INLINE pair load_taps(fw_dtype storage, lane_use use, const char *from) {
#if defined(REAL_IS_FLOAT) && VECTOR_BYTES
    if (use == EVERY_SECOND)
        return load_unzipped(storage, from);
#endif
    const real x = use == ALONE ? splat(load_lane(storage, from)) : load(storage, from);
    return (pair){x, x};
}

FW_INLINE void store_found(fw_dtype storage, lane_use use, char *value, char *index, real best,
                           mask offsets, int64_t position) {
#if VECTOR_BYTES
    typedef VECTOR_OF(int64_t) indices;
    if (use == ALONE) {
        store_lane(storage, value, best[0]);
        *(int64_t *)index = position + offsets[0];
        return;
    }

    const int vectors = sizeof(lane) == 4 ? 2 : 1;
    mask starts = {0};
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        starts[i] = (mask_lane)i * ((use == NEIGHBOURS) + 2 * (use == EVERY_SECOND));
    offsets += starts;
    store_exact(storage, value, best);
#pragma GCC unroll 2
    for (int64_t v = 0; v < vectors; v++) {
        const vec_bytes wide = vectors == 1 ? (vec_bytes)offsets : widen_i32((vec_bytes)offsets, v);
        store_bytes(index + v * VECTOR_BYTES, (vec_bytes)((indices)wide + position));
    }
#else
    (void)use;
    store_lane(storage, value, best);
    *(int64_t *)index = position + offsets;
#endif
}

FW_INLINE mask nan_lanes(real x) {
#ifdef REAL_IS_FLOAT
    return is_nan(x);
#else
    (void)x;
    return (mask){0};
#endif
}

// Where each vector of a search is: evenly spaced, except that the last may step back.
typedef struct {
    int vectors;
    place first, step, last;
} spacing;

FW_INLINE place advance(place at, place step, int64_t count) {
    return (place){at.from + count * step.from, at.value + count * step.value,
                   at.index + count * step.index, at.position + count * step.position};
}

FW_INLINE place place_of(const spacing *where, int v) {
    return v == where->vectors - 1 ? where->last : advance(where->first, where->step, v);
}

typedef struct {
    real best[UNROLL];
    mask offsets[UNROLL];
    real total; // Of all taps. It is NaN if one is.
} standing;

typedef enum { FIRST, SECOND, BOTH } taps_of_pair;

// Takes in the tap at `from`, or with EVERY_SECOND one or both of the two there.
FW_INLINE void compare(fw_dtype storage, lane_use use, bool careful, const spacing *where,
                       standing *now, const char *from, int64_t offset, taps_of_pair which) {
    real sums[UNROLL];
#pragma GCC unroll 4
    for (int v = 0; v < where->vectors; v++) {
        const pair loaded = load_taps(storage, use, from + place_of(where, v).from);
#pragma GCC unroll 2
        for (int tap = 0; tap < 2; tap++) {
            if (which != BOTH && tap != (int)which)
                continue;
            const real x = tap ? loaded.second : loaded.first;
            const mask larger = careful ? (x > now->best[v]) | nan_lanes(x) : x > now->best[v];
            now->best[v] = careful ? choose(larger, x, now->best[v]) : larger_of(x, now->best[v]);
            now->offsets[v] =
                choose_bits(larger, (mask){0} + (int32_t)(offset + tap), now->offsets[v]);
            sums[v] = which == BOTH && tap ? sums[v] + x : x;
        }
    }
    real total = where->vectors > 1 ? sums[0] + sums[1] : sums[0];
    if (where->vectors > 2)
        total += where->vectors > 3 ? sums[2] + sums[3] : sums[2];
    now->total += total;
}

// Unless it is `careful`, it stores nothing and returns false if the window may hold a NaN.
FW_INLINE bool search_as(fw_dtype storage, lane_use use, bool careful, tensors data,
                         const window *taps, const spacing *where) {
    standing now;
    now.total = splat(0);
#pragma GCC unroll 4
    for (int v = 0; v < where->vectors; v++) {
        now.best[v] = LOWEST;
        now.offsets[v] = (mask){0};
    }
    const int64_t width = taps->counts[2], stride = taps->strides[2];
    for (int64_t d = 0; d < taps->counts[0]; d++) {
        for (int64_t h = 0; h < taps->counts[1]; h++) {
            const char *row = data.from + (d * taps->strides[0] + h * taps->strides[1]);
            const int64_t first = d * taps->index_strides[0] + h * taps->index_strides[1];
            if (use != EVERY_SECOND) {
                for (int64_t w = 0; w < width; w++)
                    compare(storage, use, careful, where, &now, row + w * stride,
                            first + w * taps->index_strides[2], FIRST);
                continue;
            }
            for (int64_t w = 0; w + 1 < width; w += 2)
                compare(storage, use, careful, where, &now, row + w * stride, first + w, BOTH);
            // Loading the last tap with the one before it reads nothing past the last window.
            if (width % 2)
                compare(storage, use, careful, where, &now, row + (width - 2) * stride,
                        first + width - 2, SECOND);
        }
    }
    if (!careful && any(nan_lanes(now.total)))
        return false;
#pragma GCC unroll 4
    for (int v = 0; v < where->vectors; v++) {
        const place at = place_of(where, v);
        store_found(storage, use, data.values + at.value, data.indices + at.index, now.best[v],
                    now.offsets[v], at.position);
    }
    return true;
}

__attribute__((noinline)) static void search_carefully(fw_dtype storage, lane_use use, tensors data,
                                                       window taps, place at) {
    FOR_STORAGE(storage, search_as, use, true, data, &taps, &(spacing){1, at, at, at});
}

FW_INLINE void search(fw_dtype storage, lane_use use, tensors data, const window *taps,
                      spacing where) {
    if (__builtin_expect(search_as(storage, use, false, data, taps, &where), 1))
        return;
    for (int v = 0; v < where.vectors; v++)
        search_carefully(storage, use, data, *taps, place_of(&where, v));
}

// `count` lanes. The last vector steps back to end with them, if there are enough.
FW_INLINE void search_lanes(fw_dtype storage, lane_use use, tensors data, const window *taps,
                            place at, int64_t count) {
    const int64_t size = fw_size_of(storage), stride = use == EVERY_SECOND ? 2 : 1;
    const place lane_step = {size * stride, size, sizeof(int64_t), use == CHANNELS ? 0 : stride};
    const place step = advance((place){0}, lane_step, LANES);
    for (int64_t done = 0; done < count; done += BLOCK) {
        const int64_t end = fw_min(count, done + BLOCK);
        const place first = advance(at, lane_step, done),
                    last = advance(at, lane_step, fw_max(end - LANES, 0));
        if (end - done > BLOCK - LANES)
            search(storage, use, data, taps, (spacing){4, first, step, last});
        else if (end - done > BLOCK / 2)
            search(storage, use, data, taps, (spacing){3, first, step, last});
        else if (end - done > LANES)
            search(storage, use, data, taps, (spacing){2, first, step, last});
        else
            search(storage, use, data, taps, (spacing){1, first, step, last});
    }
}
