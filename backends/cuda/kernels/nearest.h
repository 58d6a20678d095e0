// The forward of nearest resampling, which only moves bytes.
#pragma once

#include "kernels/pieces.h"
#include "simd/maths/base.h"

OUT_OF_LINE uint32_t wide_source(const fw_index_map *map, uint32_t index) {
    return (uint32_t)fw_source(map, index);
}

// fw_source(), in 32 bits where it can be.
FW_INLINE uint32_t source_of(const fw_index_map *map, uint32_t index) {
    if (map->shift >= 0)
        return index >> map->shift < (uint32_t)map->in ? index >> map->shift
                                                       : (uint32_t)map->in - 1;
    return map->wide ? wide_source(map, index) : (uint32_t)fw_narrow_source(map, (int32_t)index);
}

FW_INLINE fw_cuda_offsets locate_row(const fw_cuda_nearest *p, uint64_t row) {
    fw_cuda_offsets found = {0, 0};
    UNROLLED
    for (int axis = 1; axis < FW_IMAGE_RANK; axis++) {
        if (axis >= p->rank)
            break;
        const uint32_t index = take_wide_index(&row, &p->axes[axis].size);
        found.from += source_of(&p->axes[axis].map, index) * p->axes[axis].stride.from;
        found.to += index * p->axes[axis].stride.to;
    }
    return found;
}

// Few pieces run on into the next row, and each of their elements might.
OUT_OF_LINE int64_t locate_next_row(const fw_cuda_nearest *p, uint64_t row) {
    return locate_row(p, row).from;
}

// Finds where each element of a piece comes from. Returns where the first goes.
FW_INLINE char *find_sources(const fw_cuda_nearest *p, int width, uint64_t row, int64_t *sources) {
    uint32_t column = take_wide_index(&row, &p->row), channel = take_index(&column, &p->channels);
    fw_cuda_offsets start = locate_row(p, row);
    char *to = p->to + start.to + column * p->axes[0].stride.to + channel * p->channel_stride.to;
    UNROLLED
    for (int i = 0; i < width; i++) {
        if (i > 0 && ++channel == p->channels.size) {
            channel = 0;
            if (++column == p->axes[0].size.size) {
                column = 0;
                start.from = locate_next_row(p, ++row);
            }
        }
        sources[i] = start.from + source_of(&p->axes[0].map, column) * p->axes[0].stride.from +
                     channel * p->channel_stride.from;
    }
    return to;
}

// An element of FW_PIECE bytes is several channels.
FW_INLINE void run_nearest(const fw_cuda_nearest *p, int size) {
    enum { MOST_AT_ONCE = 4 };
    const int width = FW_PIECE / size, at_once = width == WIDEST ? 2 : MOST_AT_ONCE;
    const int64_t first = (int64_t)thread_number() * p->width;
    if (first >= p->period)
        return;
    int64_t sources[WIDEST];
    char *to = find_sources(p, width, (uint64_t)first, sources);
    const char *from = p->from;
    ROLLED
    for (int64_t left = p->count - first; left > 0;) {
        piece raw[MOST_AT_ONCE];
        int counts[MOST_AT_ONCE];
        UNROLLED
        for (int k = 0; k < at_once; k++, left -= p->period, from += p->step.from) {
            counts[k] = left > 0 ? clip(left, p->width) : 0;
            if (size == FW_PIECE) {
                if (counts[k])
                    load_whole(size, from + sources[0], &raw[k]);
                continue;
            }
            UNROLLED
            for (int i = 0; i < width; i++)
                put_element(&raw[k], size, i,
                            i < counts[k] ? load_bits(size, from + sources[i]) : 0);
        }
        // Its loads are few, and it would spend its time waiting for them.
        UNROLLED
        for (int k = 0; k < at_once; k++)
            if (left > k * p->period)
                PREFETCH(from + k * p->step.from + sources[0]);
        UNROLLED
        for (int k = 0; k < at_once; k++, to += p->step.to) {
            if (size < FW_PIECE)
                store_piece(size, width, to, counts[k], &raw[k]);
            else if (counts[k])
                store_whole(size, to, &raw[k]);
        }
    }
}
