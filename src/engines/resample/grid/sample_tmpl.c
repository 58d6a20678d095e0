// The kernels behind sample.h.
#include "engines/resample/grid/coordinates.h"
#include "simd/transpose.h"

// Channels that share each look at a tap's offsets and weights.
enum { GROUP = 4 };

#if VECTOR_BYTES
typedef int32_t integers __attribute__((vector_size(LANES * sizeof(int32_t))));
FW_INLINE integers to_integers(real x) { return __builtin_convertvector(x, integers); }
FW_INLINE real mask_to_real(mask m) { return (real)m; }
#else
typedef int32_t integers;
FW_INLINE integers to_integers(real x) { return (integers)x; }
FW_INLINE real mask_to_real(mask m) { return from_bits(m ? ~(lane_bits)0 : 0); }
#endif

FW_INLINE real keep_if(real bits, real x) { return from_bits(bits_of(bits) & bits_of(x)); }

FW_INLINE lane_bits bits_at(const lane *x) {
    lane_bits bits = 0;
    memcpy(&bits, x, sizeof bits);
    return bits;
}

FW_INLINE lane *array_of(const void *arrays, const fw_sampling *rule, int64_t index) {
    return (lane *)arrays + index * rule->capacity;
}

FW_INLINE real get(const void *arrays, const fw_sampling *rule, int64_t index, int64_t at) {
    return load(REAL_DTYPE, array_of(arrays, rule, index) + at);
}

FW_INLINE void put(void *arrays, const fw_sampling *rule, int64_t index, int64_t at, real x) {
    store(REAL_DTYPE, array_of(arrays, rule, index) + at, x);
}

FW_INLINE integers get_offsets(const int32_t *arrays, const fw_sampling *rule, int64_t index,
                               int64_t at) {
    integers offsets;
    memcpy(&offsets, arrays + index * rule->capacity + at, sizeof offsets);
    return offsets;
}

FW_INLINE void put_offsets(int32_t *arrays, const fw_sampling *rule, int64_t index, int64_t at,
                           integers offsets) {
    memcpy(arrays + index * rule->capacity + at, &offsets, sizeof offsets);
}

// Keeps a linear pair side by side within the axis, so that one load can get both. Moving it there
// puts the tap that is inside, if any, in the other's place.
FW_INLINE axis_tap pair_tap(const fw_sampling *rule, int tap, axis_point point, lane size,
                            real *read) {
    const real start = choose(
        point.before > 0, choose(point.before < size - 2, point.before, splat(size - 2)), splat(0));
    const axis_tap own = find_tap(rule, FW_SAMPLE_LINEAR, tap, point, size),
                   other = find_tap(rule, FW_SAMPLE_LINEAR, 1 - tap, point, size);
    const mask stays = start == point.before;
    *read = start + (lane)tap;
    return (axis_tap){choose(stays, own.position, other.position),
                      choose(stays, own.weight, other.weight),
                      choose(stays, own.slope, other.slope)};
}

FW_INLINE void locate_axis(fw_sample_mode mode, int side, bool paired, fw_sampling rule,
                           fw_points points, int axis, int32_t stride, bool slopes) {
    const lane size = (lane)rule.sizes[axis];
    // Outside, a NaN coordinate gives NaN in two dimensions and 0 in three, as in PyTorch.
    const mask kept = splat((lane)rule.axes) == 2;
    for (int64_t at = 0; at < points.count; at += LANES) {
        const axis_point point =
            find_point(&rule, mode, get(points.coordinates, &rule, axis, at), size);
#pragma GCC unroll 4
        for (int tap = 0; tap < side; tap++) {
            real read = splat(0);
            const axis_tap found = paired ? pair_tap(&rule, tap, point, size, &read)
                                          : find_tap(&rule, mode, tap, point, size);
            // If the size was rounded up, every float below that is still below the size.
            const mask inside = (found.position >= 0) & (found.position < size);
            const real counted = mask_to_real(inside | kept | unless(is_nan(found.weight)));
            const int array = axis * side + tap;
            read = paired ? read : keep_if(mask_to_real(inside), found.position);
            put(points.along.inside, &rule, array, at, mask_to_real(inside));
            put(points.along.weights, &rule, array, at, keep_if(counted, found.weight));
            put_offsets(points.along.offsets, &rule, array, at, to_integers(read) * stride);
            if (slopes)
                put(points.slopes, &rule, array, at, keep_if(counted, found.slope));
        }
    }
}

FW_INLINE void combine_axes(int side, bool deep, fw_sampling rule, fw_points points) {
    const fw_tap_arrays along = points.along, taps = points.taps;
    for (int row = 0; row < rule.taps / side; row++) {
        const int h = side + row % side, d = 2 * side + row / side;
        for (int64_t at = 0; at < points.count; at += LANES) {
            real weight = get(along.weights, &rule, h, at),
                 inside = get(along.inside, &rule, h, at);
            integers offsets = get_offsets(along.offsets, &rule, h, at) +
                               get_offsets(points.origins, &rule, 0, at);
            if (deep) {
                weight *= get(along.weights, &rule, d, at);
                inside = keep_if(inside, get(along.inside, &rule, d, at));
                offsets += get_offsets(along.offsets, &rule, d, at);
            }
#pragma GCC unroll 4
            for (int w = 0; w < side; w++) {
                const int tap = row * side + w;
                put(taps.weights, &rule, tap, at, weight * get(along.weights, &rule, w, at));
                put(taps.inside, &rule, tap, at, keep_if(inside, get(along.inside, &rule, w, at)));
                put_offsets(taps.offsets, &rule, tap, at,
                            offsets + get_offsets(along.offsets, &rule, w, at));
            }
        }
    }
}

FW_INLINE void locate_as(fw_sample_mode mode, int side, const fw_sampling *rule,
                         const fw_points *points, const int64_t *strides, bool slopes) {
    const bool paired = mode == FW_SAMPLE_LINEAR && rule->paired;
    if (paired)
        locate_axis(mode, side, true, *rule, *points, 0, (int32_t)strides[0], slopes);
    for (int axis = paired; axis < rule->axes; axis++)
        locate_axis(mode, side, false, *rule, *points, axis, (int32_t)strides[axis], slopes);
    if (rule->axes == 3)
        combine_axes(side, true, *rule, *points);
    else
        combine_axes(side, false, *rule, *points);
}

static void locate(const fw_sampling *rule, const fw_points *points, const int64_t *strides,
                   bool slopes) {
    if (rule->mode == FW_SAMPLE_NEAREST)
        locate_as(FW_SAMPLE_NEAREST, 1, rule, points, strides, slopes);
    else if (rule->mode == FW_SAMPLE_LINEAR)
        locate_as(FW_SAMPLE_LINEAR, 2, rule, points, strides, slopes);
    else
        locate_as(FW_SAMPLE_CUBIC, 4, rule, points, strides, slopes);
}

// One tap's elements, for a vector of points. Gather instructions are no quicker on most
// processors.
FW_INLINE real gather(fw_dtype storage, const char *plane, const int32_t *offsets) {
#if VECTOR_BYTES
    if (fw_is_half(storage)) {
        uint16_t __attribute__((vector_size(LANES * sizeof(uint16_t)))) halves = {0};
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            halves[i] = ((const uint16_t *)plane)[offsets[i]];
        return load(storage, &halves);
    }
    real x = {0};
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        x[i] = ((const lane *)plane)[offsets[i]];
    return x;
#else
    return load_lane(storage, plane + *offsets * fw_size_of(storage));
#endif
}

// The same for a tap and the next, if `paired`: they are then neighbours in memory.
FW_INLINE pair gather_taps(fw_dtype storage, bool paired, const char *plane,
                           const int32_t *offsets) {
#if VECTOR_BYTES && defined(FW_REAL_f32)
    if (paired && fw_is_half(storage)) {
        real_bits both = {0};
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++) {
            uint32_t two = 0;
            memcpy(&two, (const uint16_t *)plane + offsets[i], sizeof two);
            both[i] = two;
        }
        return load_unzipped(storage, (const char *)&both);
    }
    if (paired) {
        VECTOR_OF(double) both[2] = {{0}};
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++) {
            double two = 0;
            memcpy(&two, (const lane *)plane + offsets[i], sizeof two);
            both[i / 2 % 2][i / 4 * 2 + i % 2] = two;
        }
        return (pair){even_lanes((real)both[0], (real)both[1]),
                      odd_lanes((real)both[0], (real)both[1])};
    }
#endif
    const real first = gather(storage, plane, offsets);
    return (pair){first, paired ? gather(storage, plane + fw_size_of(storage), offsets) : first};
}

FW_INLINE void sample_group(fw_dtype storage, bool paired, const fw_sampling *rule,
                            const fw_points *points, fw_channels from, int64_t first, int channels,
                            void *to) {
    const fw_tap_arrays taps = points->taps;
    for (int64_t at = 0; at < points->count; at += LANES) {
        real sums[GROUP] = {0};
        for (int tap = 0; tap < rule->taps; tap += 1 + paired) {
#pragma GCC unroll 4
            for (int c = 0; c < channels; c++) {
                const pair x = gather_taps(storage, paired, from.data + (first + c) * from.stride,
                                           taps.offsets + tap * rule->capacity + at);
#pragma GCC unroll 2
                for (int i = 0; i < 1 + paired; i++)
                    sums[c] = multiply_add(
                        get(taps.weights, rule, tap + i, at),
                        keep_if(get(taps.inside, rule, tap + i, at), i ? x.second : x.first),
                        sums[c]);
            }
        }
#pragma GCC unroll 4
        for (int c = 0; c < channels; c++)
            put(to, rule, first + c, at, sums[c]);
    }
}

// The few channels of a pixel lie together, so one load gets two. An odd one steps back.
FW_INLINE void sample_colours(fw_dtype storage, int channels, fw_sampling rule, fw_points points,
                              const char *from, void *to) {
    const fw_tap_arrays taps = points.taps;
    for (int64_t at = 0; at < points.count; at += LANES) {
        real sums[GROUP] = {0};
        for (int tap = 0; tap < rule.taps; tap++) {
            const real weight = get(taps.weights, &rule, tap, at),
                       inside = get(taps.inside, &rule, tap, at);
#pragma GCC unroll 2
            for (int c = 0; c < channels; c += 2) {
                const int first = c + 1 < channels ? c : c - 1;
                const pair x = gather_taps(storage, true, from + first * fw_size_of(storage),
                                           taps.offsets + tap * rule.capacity + at);
                if (first == c)
                    sums[c] = multiply_add(weight, keep_if(inside, x.first), sums[c]);
                sums[first + 1] = multiply_add(weight, keep_if(inside, x.second), sums[first + 1]);
            }
        }
#pragma GCC unroll 4
        for (int c = 0; c < channels; c++)
            put(to, &rule, c, at, sums[c]);
    }
}

FW_INLINE void sample_planes_as(fw_dtype storage, bool paired, fw_sampling rule, fw_points points,
                                fw_channels from, void *to) {
    int64_t first = 0;
    for (; first + GROUP <= from.count; first += GROUP)
        sample_group(storage, paired, &rule, &points, from, first, GROUP, to);
    const bool together = !paired && from.stride == fw_size_of(storage);
    const char *rest = from.data + (together ? first * from.stride : 0);
    if (together && from.count - first == 3)
        sample_colours(storage, 3, rule, points, rest, array_of(to, &rule, first));
    else if (together && from.count - first == 2)
        sample_colours(storage, 2, rule, points, rest, array_of(to, &rule, first));
    else if (!paired && from.count - first == 3)
        sample_group(storage, paired, &rule, &points, from, first, 3, to);
    else
        for (; first < from.count; first++)
            sample_group(storage, paired, &rule, &points, from, first, 1, to);
}

static void sample_planes(const fw_sampling *rule, const fw_points *points, const fw_channels *from,
                          void *to) {
    if (rule->paired && from->dense_rows)
        FOR_STORAGE(from->dtype, sample_planes_as, true, *rule, *points, *from, to);
    else
        FOR_STORAGE(from->dtype, sample_planes_as, false, *rule, *points, *from, to);
}

FW_INLINE void sample_pixel(fw_dtype storage, const fw_sampling *rule, const fw_points *points,
                            int64_t point, const char *from, lane *to, int vectors) {
    const int64_t size = fw_size_of(storage);
    real sums[GROUP] = {0};
    for (int tap = 0; tap < rule->taps; tap++) {
        const real weight = splat(array_of(points->taps.weights, rule, tap)[point]);
        const real inside =
            from_bits((real_bits){0} + bits_at(array_of(points->taps.inside, rule, tap) + point));
        const char *pixel = from + points->taps.offsets[tap * rule->capacity + point] * size;
#pragma GCC unroll 4
        for (int64_t v = 0; v < vectors; v++)
            sums[v] = multiply_add(weight, keep_if(inside, load(storage, pixel + v * LANES * size)),
                                   sums[v]);
    }
#pragma GCC unroll 4
    for (int64_t v = 0; v < vectors; v++)
        store(REAL_DTYPE, to + v * LANES, sums[v]);
}

FW_INLINE void sample_pixels_as(fw_dtype storage, fw_sampling rule, fw_points points,
                                fw_channels from, lane *to) {
    enum { BLOCK = GROUP * LANES };
    for (int64_t point = 0; point < points.count; point++, to += from.count) {
        int64_t c = 0;
        for (; c + BLOCK <= from.count; c += BLOCK)
            sample_pixel(storage, &rule, &points, point, from.data + c * from.stride, to + c,
                         GROUP);
        for (; c < from.count; c += LANES) {
            const int64_t at = fw_min(c, from.count - LANES);
            sample_pixel(storage, &rule, &points, point, from.data + at * from.stride, to + at, 1);
        }
    }
}

static void sample_pixels(const fw_sampling *rule, const fw_points *points, const fw_channels *from,
                          void *to) {
    FOR_STORAGE(from->dtype, sample_pixels_as, *rule, *points, *from, to);
}

// The slopes along an axis add up to 0, so subtracting one level from all of a point's taps changes
// nothing but the rounding: the image's offset cancels first. An infinity cannot be that level.
FW_INLINE real level_from(real x) { return choose(magnitude(x) < INFINITY, x, splat(0)); }

FW_INLINE void correlate_taps(fw_dtype storage, bool paired, bool sets_levels,
                              const fw_sampling *rule, const fw_points *points, fw_channels from,
                              int tap, int64_t at, const void *gradients, real *levels,
                              void *products) {
    const pair inside = {get(points->taps.inside, rule, tap, at),
                         get(points->taps.inside, rule, tap + paired, at)};
    pair sums = {get(products, rule, tap, at), get(products, rule, tap + paired, at)};
    for (int64_t c = 0; c < from.count; c++) {
        pair x = gather_taps(storage, paired, from.data + c * from.stride,
                             points->taps.offsets + tap * rule->capacity + at);
        x = (pair){keep_if(inside.first, x.first), keep_if(inside.second, x.second)};
        if (sets_levels)
            levels[c] = level_from(x.first);
        const real gradient = get(gradients, rule, c, at);
        sums = (pair){multiply_add(gradient, x.first - levels[c], sums.first),
                      multiply_add(gradient, x.second - levels[c], sums.second)};
    }
    put(products, rule, tap, at, sums.first);
    if (paired)
        put(products, rule, tap + 1, at, sums.second);
}

FW_INLINE void correlate_as(fw_dtype storage, bool paired, fw_sampling rule, fw_points points,
                            fw_channels from, const void *gradients, void *products) {
    for (int64_t at = 0; at < points.count; at += LANES) {
        real levels[FW_PLANES_AT_ONCE];
        correlate_taps(storage, paired, true, &rule, &points, from, 0, at, gradients, levels,
                       products);
        for (int tap = 1 + paired; tap < rule.taps; tap += 1 + paired)
            correlate_taps(storage, paired, false, &rule, &points, from, tap, at, gradients, levels,
                           products);
    }
}

static void correlate(const fw_sampling *rule, const fw_points *points, const fw_channels *from,
                      const void *gradients, void *products) {
    if (rule->paired && from->dense_rows)
        FOR_STORAGE(from->dtype, correlate_as, true, *rule, *points, *from, gradients, products);
    else
        FOR_STORAGE(from->dtype, correlate_as, false, *rule, *points, *from, gradients, products);
}

// The derivative along `axis` of the line of taps that starts at `tap`. A linear one is a
// difference, which is exactly 0 where the image is flat along that axis.
FW_INLINE real differentiate_line(int side, const fw_sampling *rule, const fw_points *points,
                                  const void *products, int axis, int tap, int step, int64_t at) {
    if (side == 2)
        return get(points->slopes, rule, axis * side + 1, at) *
               (get(products, rule, tap + step, at) - get(products, rule, tap, at));
    real sum = splat(0);
#pragma GCC unroll 4
    for (int i = 0; i < side; i++)
        sum = multiply_add(get(points->slopes, rule, axis * side + i, at),
                           get(products, rule, tap + i * step, at), sum);
    return sum;
}

FW_INLINE void differentiate_as(int side, fw_sampling rule, fw_points points,
                                const void *products) {
    const int steps[] = {1, side, side * side}; // From a tap to the next along each axis.
    for (int axis = 0; axis < rule.axes; axis++) {
        const int inner = axis == 0, outer = axis == 2 ? 1 : 2; // The other two.
        for (int line = 0; line < rule.taps / side; line++) {
            const int i = line % side, o = line / side, tap = i * steps[inner] + o * steps[outer];
            for (int64_t at = 0; at < points.count; at += LANES) {
                real weight = get(points.along.weights, &rule, inner * side + i, at);
                if (rule.axes == 3)
                    weight *= get(points.along.weights, &rule, outer * side + o, at);
                const real slope =
                    differentiate_line(side, &rule, &points, products, axis, tap, steps[axis], at);
                put(points.coordinates, &rule, axis, at,
                    multiply_add(weight, slope,
                                 line ? get(points.coordinates, &rule, axis, at) : splat(0)));
            }
        }
    }
}

static void differentiate(const fw_sampling *rule, const fw_points *points, const void *products) {
    if (rule->mode == FW_SAMPLE_LINEAR)
        differentiate_as(2, *rule, *points, products);
    else
        differentiate_as(4, *rule, *points, products);
}

FW_INLINE void scatter_as(fw_sampling rule, fw_points points, const lane *gradients, int64_t width,
                          int64_t stride, int at_once, lane *to) {
    const int64_t vectorised = stride == 1 ? width / LANES * LANES : 0;
    const lane *weights = points.taps.weights, *inside = points.taps.inside;
    for (int64_t point = 0; point < points.count; point++, gradients += width) {
        for (int64_t first = point; first < rule.taps * rule.capacity;
             first += at_once * rule.capacity) {
            // Where loads may not pass stores of unknown address, a sum would hold up the next
            // offset.
            int64_t offsets[GROUP];
#pragma GCC unroll 4
            for (int i = 0; i < at_once; i++)
                offsets[i] = points.taps.offsets[first + i * rule.capacity];
#pragma GCC unroll 4
            for (int i = 0; i < at_once; i++) {
                if (!bits_at(inside + first + i * rule.capacity))
                    continue;
                const lane weight = weights[first + i * rule.capacity];
                lane *sums = to + offsets[i];
                for (int64_t c = 0; c < vectorised; c += LANES)
                    store(REAL_DTYPE, sums + c,
                          load(REAL_DTYPE, sums + c) + weight * load(REAL_DTYPE, gradients + c));
                for (int64_t c = vectorised; c < width; c++)
                    sums[c * stride] += weight * gradients[c];
            }
        }
    }
}

static void scatter(const fw_sampling *rule, const fw_points *points, const void *gradients,
                    int64_t width, int64_t stride, void *to) {
    enum { COLOURS = 3 };
    if (rule->taps == 1 && width == COLOURS)
        scatter_as(*rule, *points, gradients, COLOURS, stride, 1, to);
    else if (rule->taps == 1)
        scatter_as(*rule, *points, gradients, width, stride, 1, to);
    else if (width == 1)
        scatter_as(*rule, *points, gradients, 1, 1, GROUP, to);
    else if (width == 2)
        scatter_as(*rule, *points, gradients, 2, stride, GROUP, to);
    else if (width == COLOURS)
        scatter_as(*rule, *points, gradients, COLOURS, stride, GROUP, to);
    else if (width == FW_SCATTERED_CHANNELS && stride == 1)
        scatter_as(*rule, *points, gradients, FW_SCATTERED_CHANNELS, 1, GROUP, to);
    else
        scatter_as(*rule, *points, gradients, width, stride, GROUP, to);
}

const fw_sample_kernels FW_VARIANT(fw_sample) = {
    LANES, locate, sample_planes, sample_pixels, correlate, differentiate, scatter};
