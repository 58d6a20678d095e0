// The kernels behind sample.h.
#include "ops/grid/coordinates.h"
#include "simd/storage.h"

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

typedef struct {
    real weights[MOST_TAPS];
    mask inside[MOST_TAPS];
    integers offsets[MOST_TAPS];
} located_axis;

FW_INLINE located_axis locate_axis(fw_grid_mode mode, int side, const fw_sampling *rule,
                                   const fw_points *points, int axis, int64_t at, int32_t stride,
                                   bool slopes) {
    const lane size = (lane)rule->sizes[axis];
    const axis_taps taps = find_taps(rule, mode, get(points->coordinates, rule, axis, at), size);
    located_axis found = {0};
#pragma GCC unroll 4
    for (int tap = 0; tap < side; tap++) {
        const mask inside = (taps.positions[tap] >= 0) & (taps.positions[tap] < size);
        // If the size was rounded up, every float below that is still below the size.
        const integers position = to_integers(choose(inside, taps.positions[tap], splat(0)));
        // Outside, a NaN coordinate gives NaN in two dimensions and 0 in three, as in PyTorch.
        found.weights[tap] =
            rule->axes == 3 ? choose(inside, taps.weights[tap], splat(0)) : taps.weights[tap];
        found.inside[tap] = inside;
        found.offsets[tap] = position * stride;
        if (slopes) {
            put(points->factors, rule, axis * side + tap, at, found.weights[tap]);
            put(points->slopes, rule, axis * side + tap, at,
                rule->axes == 3 ? choose(inside, taps.slopes[tap], splat(0)) : taps.slopes[tap]);
        }
    }
    return found;
}

FW_INLINE void locate_as(fw_grid_mode mode, int side, fw_sampling rule, fw_points points,
                         const int64_t *strides, bool slopes) {
    const bool deep = rule.axes == 3;
    for (int64_t at = 0; at < points.count; at += LANES) {
        located_axis axes[3] = {0};
        for (int axis = 0; axis < rule.axes; axis++)
            axes[axis] =
                locate_axis(mode, side, &rule, &points, axis, at, (int32_t)strides[axis], slopes);
        for (int row = 0; row < rule.taps / side; row++) {
            const int h = row % side, d = row / side;
            const real weight = deep ? axes[1].weights[h] * axes[2].weights[d] : axes[1].weights[h];
            const mask inside = deep ? axes[1].inside[h] & axes[2].inside[d] : axes[1].inside[h];
#pragma GCC unroll 4
            for (int w = 0; w < side; w++) {
                const int tap = row * side + w;
                const integers offsets =
                    axes[0].offsets[w] + axes[1].offsets[h] + axes[2].offsets[d];
                put(points.weights, &rule, tap, at, weight * axes[0].weights[w]);
                put(points.inside, &rule, tap, at, mask_to_real(inside & axes[0].inside[w]));
                memcpy(points.offsets + tap * rule.capacity + at, &offsets, sizeof offsets);
            }
        }
    }
}

static void locate(const fw_sampling *rule, const fw_points *points, const int64_t *strides,
                   bool slopes) {
    if (rule->mode == FW_GRID_NEAREST)
        locate_as(FW_GRID_NEAREST, 1, *rule, *points, strides, slopes);
    else if (rule->mode == FW_GRID_LINEAR)
        locate_as(FW_GRID_LINEAR, 2, *rule, *points, strides, slopes);
    else
        locate_as(FW_GRID_CUBIC, 4, *rule, *points, strides, slopes);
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

FW_INLINE void sample_group(fw_dtype storage, const fw_sampling *rule, const fw_points *points,
                            fw_channels from, int64_t first, int channels, void *to) {
    for (int64_t at = 0; at < points->count; at += LANES) {
        real sums[GROUP] = {0};
        for (int tap = 0; tap < rule->taps; tap++) {
            const real weight = get(points->weights, rule, tap, at);
            const real inside = get(points->inside, rule, tap, at);
#pragma GCC unroll 4
            for (int c = 0; c < channels; c++) {
                const real x = gather(storage, from.data + (first + c) * from.stride,
                                      points->offsets + tap * rule->capacity + at);
                sums[c] = multiply_add(weight, keep_if(inside, x), sums[c]);
            }
        }
#pragma GCC unroll 4
        for (int c = 0; c < channels; c++)
            put(to, rule, first + c, at, sums[c]);
    }
}

FW_INLINE void sample_planes_as(fw_dtype storage, fw_sampling rule, fw_points points,
                                fw_channels from, void *to) {
    int64_t first = 0;
    for (; first + GROUP <= from.count; first += GROUP)
        sample_group(storage, &rule, &points, from, first, GROUP, to);
    for (; first < from.count; first++)
        sample_group(storage, &rule, &points, from, first, 1, to);
}

static void sample_planes(const fw_sampling *rule, const fw_points *points, const fw_channels *from,
                          void *to) {
    FOR_STORAGE(from->dtype, sample_planes_as, *rule, *points, *from, to);
}

FW_INLINE void sample_pixel(fw_dtype storage, const fw_sampling *rule, const fw_points *points,
                            int64_t point, const char *from, lane *to, int vectors) {
    const int64_t size = fw_size_of(storage);
    real sums[GROUP] = {0};
    for (int tap = 0; tap < rule->taps; tap++) {
        const real weight = splat(array_of(points->weights, rule, tap)[point]);
        const real inside =
            from_bits((real_bits){0} + bits_at(array_of(points->inside, rule, tap) + point));
        const char *pixel = from + points->offsets[tap * rule->capacity + point] * size;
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

FW_INLINE void correlate_as(fw_dtype storage, fw_sampling rule, fw_points points, fw_channels from,
                            const void *gradients, void *products) {
    for (int64_t at = 0; at < points.count; at += LANES) {
        for (int tap = 0; tap < rule.taps; tap++) {
            const real inside = get(points.inside, &rule, tap, at);
            real sum = get(products, &rule, tap, at);
            for (int64_t c = 0; c < from.count; c++) {
                const real x = gather(storage, from.data + c * from.stride,
                                      points.offsets + tap * rule.capacity + at);
                sum = multiply_add(get(gradients, &rule, c, at), keep_if(inside, x), sum);
            }
            put(products, &rule, tap, at, sum);
        }
    }
}

static void correlate(const fw_sampling *rule, const fw_points *points, const fw_channels *from,
                      const void *gradients, void *products) {
    FOR_STORAGE(from->dtype, correlate_as, *rule, *points, *from, gradients, products);
}

static void differentiate(const fw_sampling *given, const fw_points *points, const void *products) {
    const fw_sampling rule = *given;
    const int bits = __builtin_ctz(rule.side);
    for (int axis = 0; axis < rule.axes; axis++) {
        lane *restrict sums = array_of(points->coordinates, &rule, axis);
        for (int tap = 0; tap < rule.taps; tap++) {
            const lane *factors[3] = {NULL};
            for (int i = 0; i < 3; i++)
                factors[i] = array_of(i == axis ? points->slopes : points->factors, &rule,
                                      i * rule.side + (tap >> i * bits & (rule.side - 1)));
            for (int64_t at = 0; at < points->count; at += LANES) {
                real slope = load(REAL_DTYPE, factors[0] + at) * load(REAL_DTYPE, factors[1] + at);
                slope = rule.axes == 3 ? slope * load(REAL_DTYPE, factors[2] + at) : slope;
                store(REAL_DTYPE, sums + at,
                      multiply_add(slope, get(products, &rule, tap, at),
                                   tap ? load(REAL_DTYPE, sums + at) : splat(0)));
            }
        }
    }
}

FW_INLINE void scatter_as(fw_sampling rule, fw_points points, const lane *gradients, int64_t width,
                          lane *to) {
    const int64_t vectorised = width / LANES * LANES;
    for (int64_t point = 0; point < points.count; point++, gradients += width) {
        for (int64_t at = point; at < rule.taps * rule.capacity; at += rule.capacity) {
            if (!bits_at((const lane *)points.inside + at))
                continue;
            const lane weight = ((const lane *)points.weights)[at];
            lane *sums = to + points.offsets[at];
            for (int64_t c = 0; c < vectorised; c += LANES)
                store(REAL_DTYPE, sums + c,
                      load(REAL_DTYPE, sums + c) + weight * load(REAL_DTYPE, gradients + c));
            for (int64_t c = vectorised; c < width; c++)
                sums[c] += weight * gradients[c];
        }
    }
}

static void scatter(const fw_sampling *rule, const fw_points *points, const void *gradients,
                    int64_t width, void *to) {
    if (width == 1)
        scatter_as(*rule, *points, gradients, 1, to);
    else if (width == 16)
        scatter_as(*rule, *points, gradients, 16, to);
    else
        scatter_as(*rule, *points, gradients, width, to);
}

const fw_sample_kernels FW_VARIANT(fw_sample) = {
    LANES, locate, sample_planes, sample_pixels, correlate, differentiate, scatter};
