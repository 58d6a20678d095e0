// A tile is transformed one axis at a time, in a scratch that stays in L1.
//
// Six points are 0, ±11/16, ±3/2 and infinity. Of the pairs with few bits, these magnify rounding
// errors least: 2.2 times for each axis, against 3.3 for the usual ±1 and ±2. Four are 0, ±1 and
// infinity.
#include <float.h>

#include "engines/convolution/winograd_kernels.h"

#define GROUP_BYTES (LANES * sizeof(lane))
#include "simd/group.h"

// The positive point of pair k.
FW_INLINE double point(int points, int k) {
    if (points == 4)
        return 1;
    return k ? 1.5 : 0.6875;
}

FW_INLINE double power(double x, int exponent) {
    double result = 1;
    EACH(i, exponent) result *= x;
    return result;
}

FW_INLINE real add_multiple(real sum, double factor, real x) {
    return multiply_add(splat((lane)factor), x, sum);
}

// Multiplies by the polynomials that vanish at all the finite points but one, and lastly at all.
FW_INLINE void spread(int points, const real *x, real *y) {
    if (points == 4) {
        y[0] = x[2] - x[0];
        y[1] = x[2] + x[1];
        y[2] = x[2] - x[1];
        y[3] = x[3] - x[1];
        return;
    }
    const double a2 = power(point(6, 0), 2), b2 = power(point(6, 1), 2);
    EACH(k, 2) {
        const real even = add_multiple(x[4], k ? -a2 : -b2, x[2]),
                   odd = add_multiple(x[3], k ? -a2 : -b2, x[1]);
        y[1 + 2 * k] = add_multiple(even, point(6, k), odd);
        y[2 + 2 * k] = add_multiple(even, -point(6, k), odd);
    }
    EACH(i, 2)
    y[i ? 5 : 0] = add_multiple(add_multiple(x[4 + i], -a2 - b2, x[2 + i]), a2 * b2, x[i]);
}

// Each value is divided by that of spread()'s polynomial at its point.
FW_INLINE void evaluate(int points, int count, const real *x, real *y) {
    const double a2 = power(point(6, 0), 2), b2 = power(point(6, 1), 2);
    y[0] = points == 4 ? -x[0] : x[0] * (lane)(1 / (a2 * b2));
    EACH(k, points / 2 - 1) {
        const double p = point(points, k),
                     scale = points == 4 ? 0.5 : 0.5 / (p * p * (k ? b2 - a2 : a2 - b2));
        real even = x[0] * (lane)scale, odd = x[1];
        if (count > 3)
            odd = add_multiple(odd, p * p, x[3]);
        EACH(i, (count - 1) / 2)
        even = add_multiple(even, scale * power(p, 2 * i + 2), x[2 * i + 2]);
        y[1 + 2 * k] = add_multiple(even, scale * p, odd);
        y[2 + 2 * k] = add_multiple(even, -scale * p, odd);
    }
    y[points - 1] = x[count - 1];
}

FW_INLINE void combine(int points, int count, const real *x, real *y) {
    real parts[2][2] = {{splat(0)}}; // The sum and the difference of each pair.
    EACH(k, points / 2 - 1) {
        parts[k][0] = x[1 + 2 * k] + x[2 + 2 * k];
        parts[k][1] = x[1 + 2 * k] - x[2 + 2 * k];
    }
    EACH(i, count) {
        const bool at_end = i == 0 || i == count - 1;
        const real end = x[i ? points - 1 : 0];
        const double first = power(point(points, 0), i);
        if (first == 1)
            y[i] = at_end ? end + parts[0][i % 2] : parts[0][i % 2];
        else
            y[i] =
                at_end ? add_multiple(end, first, parts[0][i % 2]) : parts[0][i % 2] * (lane)first;
        if (points == 6)
            y[i] = add_multiple(y[i], power(point(6, 1), i), parts[1][i % 2]);
    }
}

// Where one side of a sweep lies: along its axis, and along the tiles and the two other axes.
enum { ALONG, TILES, OUTER, INNER, LOOPS };

typedef struct {
    char *data;
    int64_t steps[LOOPS];
} side;

// The transforms along one axis, for a batch of tiles.
typedef struct {
    side from, to;
    side norms;  // The sums of magnitudes of each element, if `to` is the last. They are added to.
    real *bound; // Those of all of each tile's positions, if `from` is the first. Likewise.
    int64_t bound_step;
    int64_t counts[LOOPS], vectors;
    int begin, end;
    const char *bias;
} sweep;

FW_INLINE void transform_line(fw_transform_kind kind, int points, int count, bool whole,
                              const sweep *self, const char *from, char *to, char *norms,
                              real *bound) {
    const bool combines = kind == FW_COMBINE;
    const int64_t from_step = self->from.steps[ALONG], to_step = self->to.steps[ALONG];
    const int loaded = combines ? points : count, stored = combines ? count : points;
    const int begin = whole ? 0 : self->begin, end = whole ? count : self->end;
    real x[FW_MOST_POINTS], y[FW_MOST_POINTS], sums[FW_MOST_POINTS];
    EACH(i, FW_MOST_POINTS) sums[i] = splat(0);
    for (int64_t at = 0; at < self->vectors * (int64_t)sizeof(real); at += sizeof(real)) {
        EACH(i, loaded) {
            if (combines)
                x[i] = load(REAL_DTYPE, from + at + i * from_step);
            else
                x[i] = i >= begin && i < end ? load(REAL_DTYPE, from + at + (i - begin) * from_step)
                                             : splat(0);
        }
        if (kind == FW_SPREAD)
            spread(points, x, y);
        else if (kind == FW_EVALUATE)
            evaluate(points, count, x, y);
        else
            combine(points, count, x, y);
        if (combines && self->bound) {
            real total = magnitude(x[0]);
            EACH(i, points - 1) total += magnitude(x[i + 1]);
            sums[FW_MOST_POINTS - 1] += total;
        }
        if (combines && self->norms.data)
            EACH(i, count) sums[i] += magnitude(y[i]);
        if (combines && self->bias)
            EACH(i, count) y[i] += load(REAL_DTYPE, self->bias + at);
        EACH(i, stored) {
            if (!combines)
                store(REAL_DTYPE, to + at + i * to_step, y[i]);
            else if (i >= begin && i < end)
                store(REAL_DTYPE, to + at + (i - begin) * to_step, y[i]);
        }
    }
    if (combines && self->bound)
        *bound += sums[FW_MOST_POINTS - 1];
    if (combines && self->norms.data)
        EACH(i, count) {
            if (i >= begin && i < end)
                *(real *)(norms + (i - begin) * self->norms.steps[ALONG]) += sums[i];
        }
}

FW_INLINE char *line_of(const side *where, int64_t tile, int64_t outer, int64_t inner) {
    return where->data + tile * where->steps[TILES] + outer * where->steps[OUTER] +
           inner * where->steps[INNER];
}

FW_INLINE void transform_lines(fw_transform_kind kind, int points, int count, bool whole,
                               const sweep *given) {
    const sweep self = *given;
    for (int64_t tile = 0; tile < self.counts[TILES]; tile++)
        for (int64_t outer = 0; outer < self.counts[OUTER]; outer++)
            for (int64_t inner = 0; inner < self.counts[INNER]; inner++)
                transform_line(kind, points, count, whole, &self,
                               line_of(&self.from, tile, outer, inner),
                               line_of(&self.to, tile, outer, inner),
                               self.norms.data ? line_of(&self.norms, tile, outer, inner) : NULL,
                               self.bound ? self.bound + tile * self.bound_step : NULL);
}

FW_INLINE void run_sweep(fw_transform_kind kind, int points, int count, const sweep *self) {
    if (VECTOR_BYTES && self->end - self->begin == count)
        transform_lines(kind, points, count, true, self);
    else
        transform_lines(kind, points, count, false, self);
}

// Calls X(kind, points, count) for each transform.
#define EACH_COUNT(X, kind)                                                                        \
    X(kind, 4, 2) X(kind, 4, 3) X(kind, 6, 2) X(kind, 6, 3) X(kind, 6, 4) X(kind, 6, 5)
#define EACH_TRANSFORM(X)                                                                          \
    X(FW_SPREAD, 4, 4) X(FW_SPREAD, 6, 6) EACH_COUNT(X, FW_EVALUATE) EACH_COUNT(X, FW_COMBINE)

#define DEFINE_SWEEP(kind, points, count)                                                          \
    static void sweep_##kind##_##points##_##count(const sweep *self) {                             \
        run_sweep(kind, points, count, self);                                                      \
    }
#define LIST_SWEEP(kind, points, count)                                                            \
    [kind][(points) == 6][count] = sweep_##kind##_##points##_##count,

EACH_TRANSFORM(DEFINE_SWEEP)

typedef void sweep_kernel(const sweep *self);

static sweep_kernel *const sweep_kernels[FW_COMBINE + 1][2][FW_MOST_POINTS + 1] = {
    EACH_TRANSFORM(LIST_SWEEP)};

// A tile on either side, or in the scratch, with a step for each axis and then for the tiles.
typedef struct {
    char *data;
    int64_t steps[FW_TILE_AXES + 1];
} layout;

static layout dense_layout(const fw_transform *self, char *data, int64_t step) {
    layout dense = {data, {0}};
    for (int axis = FW_TILE_AXES - 1; axis >= 0; step *= self->axes[axis--].points)
        dense.steps[axis] = step;
    dense.steps[FW_TILE_AXES] = step;
    return dense;
}

static inline side side_of(const layout *tile, int axis) {
    return (side){tile->data,
                  {tile->steps[axis], tile->steps[FW_TILE_AXES], tile->steps[axis == 0],
                   tile->steps[axis == 2 ? 1 : 2]}};
}

// An element's rounding error is about that of the positions, which is far above its own size if
// it lies beside an outlier. So a tile is safe if each element is not too small beside the sum of
// the positions. Sizes are summed over channels, of which one alone may be near 0 by chance.
static bool is_safe(const real *norms, int64_t count, real bound, int64_t positions) {
    const lane most_ratio = 16, headroom = 4096;
    real total = bound;
    if (!(fold_group(&total, plus) * headroom < (lane)INFINITY))
        return false;
    const real least = splat(fold_group(&bound, larger_of) / (most_ratio * (lane)positions));
    bool safe = true;
    for (int64_t i = 0; i < count; i++)
        safe &= any(norms[i] >= least);
    return safe;
}

// The sweeps of a batch of tiles, and for FW_COMBINE what they measure.
typedef struct {
    sweep sweeps[FW_TILE_AXES];
    sweep_kernel *kernels[FW_TILE_AXES];
    int count;
    int64_t tiles, judged;   // The second is 1 if they are judged together.
    int64_t positions, kept; // Of a tile. The second are its elements that exist.
    real *bounds, *norms;
} batch;

static void size_batch(const fw_transform *self, batch *plan, layout *norms) {
    plan->positions = plan->kept = 1;
    for (int axis = FW_TILE_AXES - 1; axis >= 0; axis--) {
        norms->steps[axis] = plan->kept * (int64_t)sizeof(real);
        plan->kept *= self->axes[axis].end - self->axes[axis].begin;
        plan->positions *= self->axes[axis].points;
    }
    const int64_t bytes = plan->positions * self->vectors * (int64_t)sizeof(real);
    plan->tiles = fw_min(fw_max(FW_TRANSFORM_BATCH_BYTES / bytes, 1), self->tiles);
    plan->judged = self->together ? 1 : plan->tiles;
    plan->bounds = (real *)(self->scratch + plan->tiles * bytes);
    plan->norms = plan->bounds + plan->judged;
    norms->data = self->kind == FW_COMBINE ? (char *)plan->norms : NULL;
    norms->steps[FW_TILE_AXES] = self->together ? 0 : plan->kept * (int64_t)sizeof(real);
}

// Each sweep goes from the scratch to the scratch, but for the start of the first and the end of
// the last.
static void plan_batch(const fw_transform *self, batch *plan) {
    const bool combines = self->kind == FW_COMBINE;
    const layout scratch = dense_layout(self, self->scratch, self->vectors * (int64_t)sizeof(real));
    layout elements = {self->elements, {[FW_TILE_AXES] = self->element_tile_step}},
           positions = dense_layout(self, self->positions, self->position_step), norms;
    positions.steps[FW_TILE_AXES] = self->position_tile_step;
    size_batch(self, plan, &norms);
    int64_t extents[FW_TILE_AXES];
    int outermost = 0;
    for (int axis = FW_TILE_AXES - 1; axis >= 0; axis--) {
        const fw_transform_axis *own = &self->axes[axis];
        elements.steps[axis] = own->step;
        extents[axis] = combines ? own->points : own->end - own->begin;
        outermost = own->points > 1 ? axis : outermost;
    }
    const layout *start = combines ? &positions : &elements,
                 *end = combines ? &elements : &positions;
    plan->count = 0;
    for (int axis = FW_TILE_AXES - 1; axis >= 0; axis--) {
        const fw_transform_axis *own = &self->axes[axis];
        if (own->points == 1)
            continue;
        const bool first = plan->count == 0, last = axis == outermost;
        plan->kernels[plan->count] = sweep_kernels[self->kind][own->points == 6][own->count];
        sweep *next = &plan->sweeps[plan->count++];
        next->from = side_of(first ? start : &scratch, axis);
        next->to = side_of(last ? end : &scratch, axis);
        next->norms = side_of(&norms, axis);
        next->norms.data = last ? norms.data : NULL;
        next->bound = combines && first ? plan->bounds : NULL;
        next->bound_step = !self->together;
        next->bias = last ? self->bias : NULL;
        next->counts[OUTER] = extents[axis == 0];
        next->counts[INNER] = extents[axis == 2 ? 1 : 2];
        next->vectors = self->vectors;
        next->begin = own->begin;
        next->end = own->end;
        extents[axis] = combines ? own->end - own->begin : own->points;
    }
}

static void transform(const fw_transform *self) {
    const bool combines = self->kind == FW_COMBINE;
    batch plan;
    plan_batch(self, &plan);
    for (int64_t done = 0; done < self->tiles; done += plan.tiles) {
        const int64_t tiles = fw_min(plan.tiles, self->tiles - done);
        if (combines && (done == 0 || !self->together))
            for (int64_t i = 0; i < plan.judged * (plan.kept + 1); i++)
                plan.bounds[i] = splat(0);
        for (int i = 0; i < plan.count; i++) {
            sweep *each = &plan.sweeps[i];
            each->counts[TILES] = tiles;
            plan.kernels[i](each);
            each->from.data += i == 0 ? tiles * each->from.steps[TILES] : 0;
            each->to.data += i + 1 == plan.count ? tiles * each->to.steps[TILES] : 0;
        }
        const bool judges = combines && (!self->together || done + tiles == self->tiles);
        for (int64_t i = 0; judges && i < fw_min(plan.judged, tiles); i++)
            self->unsafe[self->together ? 0 : done + i] |=
                !is_safe(plan.norms + i * plan.kept, plan.kept, plan.bounds[i], plan.positions);
    }
}

const fw_transform_kernel FW_VARIANT(fw_transform_tiles) = transform;
