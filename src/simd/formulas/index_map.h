// The index rule of nearest resampling, along one axis: min(floor((i + h) * s), in - 1).
#pragma once

#include "base/util.h"

typedef struct {
    int64_t in, out;
    int shift;  // If s is 1, 1/2, 1/4..., the rule is this right shift. Otherwise -1.
    bool wide;  // The axis is too long for float32 to hold i + h with room to spare.
    float half; // h
    float step; // s
    double numerator, denominator; // s when wide: as a ratio, whole multiples stay exact.
    double inverse;
} fw_index_map;

static inline fw_index_map fw_identity_map(int64_t size) {
    return (fw_index_map){.in = size, .out = size, .wide = true};
}

static inline bool fw_is_identity(const fw_index_map *map) {
    return map->shift == 0 && map->in == map->out;
}

// As in PyTorch, a scale that is not positive counts as not given.
static inline fw_index_map fw_make_index_map(int64_t in, int64_t out, double scale, bool exact) {
    fw_index_map map = {.in = in, .out = out, .half = exact ? 0.5F : 0};
    map.wide = fw_max(in, out) >= INT64_C(1) << 22;
    // The bounds keep 0 * s a number. Beyond them no index would change.
    map.numerator = scale > 0 ? 1 : (double)in;
    map.denominator = !(scale > 0)      ? (double)out
                      : scale < 0x1p-64 ? 0x1p-64
                      : scale > 0x1p64  ? 0x1p64
                                        : scale;
    map.step = scale > 0 ? (float)(1 / map.denominator) : (float)in / (float)out;
    map.inverse = map.denominator / map.numerator;
    map.shift = in == 1 ? 0 : -1;
    for (int shift = 0; shift < 7; shift++)
        if (map.denominator == map.numerator * (1 << shift))
            map.shift = shift;
    return map;
}

// In 32 bits, so that a loop over it vectorises.
FW_INLINE int32_t fw_narrow_source(const fw_index_map *map, int32_t i) {
    const float position = ((float)i + map->half) * map->step, last = (float)(map->in - 1);
    return (int32_t)(position < last ? position : last);
}

// The input index that output index `i` copies. It never falls as `i` rises.
FW_INLINE int64_t fw_source(const fw_index_map *map, int64_t i) {
    if (map->shift >= 0)
        return fw_min(i >> map->shift, map->in - 1);
    if (!map->wide)
        return fw_narrow_source(map, (int32_t)i);
    const double position = ((double)i + map->half) * map->numerator / map->denominator;
    return position < (double)(map->in - 1) ? (int64_t)position : map->in - 1;
}

// The first output index whose source is at least `source`. It is found by asking the rule itself,
// which makes the backward the exact transpose of the forward.
FW_INLINE int64_t fw_first_copy(const fw_index_map *map, int64_t source) {
    if (source >= map->in)
        return map->out;
    if (map->shift >= 0)
        return fw_min(source << map->shift, map->out);
    const double guess = (double)source * map->inverse - map->half + 0.999;
    int64_t i = guess < (double)map->out ? (int64_t)guess : map->out;
    while (i > 0 && fw_source(map, i - 1) >= source)
        i--;
    while (i < map->out && fw_source(map, i) < source)
        i++;
    return i;
}
