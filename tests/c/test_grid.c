// Grid sampling on every tier, against its formulas in double.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

typedef struct {
    int axes;
    fw_grid_mode mode;
    fw_grid_padding padding;
    bool aligned;
    int64_t in[5], out[5], grid[5];
} problem;

// `slope` is multiplied by the derivative.
static double pad(const problem *p, double x, double size, double *slope) {
    const double low = p->aligned ? 0 : -0.5, high = size - 1 - low;
    while (p->padding == FW_GRID_REFLECTION && high > low && (x < low || x > high)) {
        x = 2 * (x < low ? low : high) - x;
        *slope = -*slope;
    }
    if (p->padding == FW_GRID_ZEROS || (x > 0 && x < size - 1))
        return x;
    *slope = 0;
    return x <= 0 ? 0 : size - 1;
}

typedef struct {
    int count;
    double positions[4], weights[4], slopes[4];
} taps;

static taps taps_at(const problem *p, double coordinate, double size) {
    double slope = (size - p->aligned) / 2, x = (coordinate + 1) * slope - (p->aligned ? 0 : 0.5);
    x = p->mode == FW_GRID_CUBIC ? x : pad(p, x, size, &slope);
    if (p->mode == FW_GRID_NEAREST)
        return (taps){1, {rint(x)}, {1}, {0}};
    if (p->mode == FW_GRID_LINEAR)
        return (taps){
            2, {floor(x), floor(x) + 1}, {floor(x) + 1 - x, x - floor(x)}, {-slope, slope}};
    taps found = {.count = 4};
    for (int i = 0; i < 4; i++) {
        const double d = fabs(x - (floor(x) - 1 + i)), sign = i < 2 ? slope : -slope;
        const bool near = i == 1 || i == 2;
        found.positions[i] = pad(p, floor(x) - 1 + i, size, &(double){0});
        found.weights[i] =
            near ? 1.25 * d * d * d - 2.25 * d * d + 1 : -0.75 * (d - 1) * (d - 2) * (d - 2);
        found.slopes[i] = sign * (near ? 3.75 * d * d - 4.5 * d : -0.75 * (d - 2) * (3 * d - 4));
    }
    return found;
}

enum { GRADIENT, INPUT, GRID, OUTPUT, INPUT_GRADIENT, GRID_GRADIENT, TENSORS };

// Adds one point's terms to the three results, and to their magnitudes. `terms` counts those of
// each element of the input's gradient.
static void add_point(const problem *p, int64_t point, int64_t points, double *const *values,
                      double *const *magnitudes, double *terms) {
    taps along[3] = {{.count = 0}};
    int64_t combinations = 1, plane = 1;
    for (int axis = 0; axis < p->axes; axis++) {
        along[axis] =
            taps_at(p, values[GRID][point * p->axes + axis], (double)p->in[p->axes + 1 - axis]);
        combinations *= along[axis].count;
        plane *= p->in[2 + axis];
    }
    for (int64_t combination = 0; combination < combinations; combination++) {
        double weight = 1, slopes[3] = {1, 1, 1};
        int64_t offset = 0, stride = 1, rest = combination;
        for (int axis = 0; axis < p->axes && offset >= 0; rest /= along[axis++].count) {
            const int64_t i = rest % along[axis].count, size = p->in[p->axes + 1 - axis],
                          at = (int64_t)along[axis].positions[i];
            offset = at >= 0 && at < size ? offset + at * stride : -1;
            stride *= size;
            weight *= along[axis].weights[i];
            for (int other = 0; other < p->axes; other++)
                slopes[other] *= other == axis ? along[axis].slopes[i] : along[axis].weights[i];
        }
        for (int64_t c = 0; c < p->in[1] && offset >= 0; c++) {
            const int64_t channel = point / points * p->in[1] + c, from = channel * plane + offset,
                          to = channel * points + point % points;
            const double x = values[INPUT][from], gradient = values[GRADIENT][to];
            values[OUTPUT][to] += weight * x;
            magnitudes[OUTPUT][to] += fabs(x);
            values[INPUT_GRADIENT][from] += weight * gradient;
            magnitudes[INPUT_GRADIENT][from] += fabs(gradient);
            terms[from]++;
            for (int axis = 0; axis < p->axes; axis++) {
                values[GRID_GRADIENT][point * p->axes + axis] += slopes[axis] * x * gradient;
                magnitudes[GRID_GRADIENT][point * p->axes + axis] +=
                    fabs(x * gradient) * (double)p->in[p->axes + 1 - axis];
            }
        }
    }
}

static void run(const problem *p, const buffer *tensors) {
    const int64_t mask[] = {true, true};
    fw_arg args[] = {fw_arg_tensor(&tensors[GRADIENT].tensor),
                     fw_arg_tensor(&tensors[INPUT].tensor),
                     fw_arg_tensor(&tensors[GRID].tensor),
                     fw_arg_scalar(fw_int(p->mode)),
                     fw_arg_scalar(fw_int(p->padding)),
                     fw_arg_scalar(fw_bool(p->aligned)),
                     fw_arg_ints(mask, 2),
                     fw_arg_tensor(&tensors[INPUT_GRADIENT].tensor),
                     fw_arg_tensor(&tensors[GRID_GRADIENT].tensor)};
    run_in_any_layout(p->axes == 2 ? "grid_sampler_2d_backward.out"
                                   : "grid_sampler_3d_backward.out",
                      args, 9, &tensors[INPUT_GRADIENT], 2);
    args[6] = fw_arg_tensor(&tensors[OUTPUT].tensor);
    run_in_any_layout(p->axes == 2 ? "grid_sampler_2d.out" : "grid_sampler_3d.out", args + 1, 6,
                      &tensors[OUTPUT], 1);
}

static problem make_problem(fw_dtype dtype, buffer *tensors) {
    problem p = {2 + (int)random_below(2), random_below(3), random_below(3), random_below(2),
                 .in = {0}};
    random_image_sizes(p.axes, p.in);
    // Tiny samples share blocks.
    const bool tiny = !random_below(4);
    for (int axis = 0; tiny && axis < p.axes + 2; axis++)
        p.in[axis] = 1 + random_below(axis == 0 ? 70 : axis == 1 ? 18 : 4);
    p.out[0] = p.grid[0] = p.in[0];
    p.out[1] = p.in[1];
    p.grid[p.axes + 1] = p.axes;
    int64_t left = (random_below(8) ? 600 : 9000) / p.in[1] / (p.mode == FW_GRID_CUBIC ? 4 : 1) + 1;
    left = tiny ? 4 : left;
    for (int axis = p.axes - 1; axis >= 0; axis--) {
        p.out[2 + axis] = p.grid[1 + axis] =
            1 + random_below(axis ? (int64_t)sqrt((double)left) * 2 : left);
        left = left / p.out[2 + axis] + 1;
    }
    layout from = CONTIGUOUS, to = CONTIGUOUS;
    random_layouts(&from, &to);
    const int64_t *shapes[] = {p.out, p.in, p.grid, p.out, p.in, p.grid};
    for (int i = 0; i < TENSORS; i++)
        tensors[i] = make_buffer(dtype, p.axes + 2, shapes[i],
                                 i < OUTPUT        ? from
                                 : random_below(2) ? to
                                                   : CONTIGUOUS);
    return p;
}

static void set_coordinate(const fw_tensor *grid, int64_t i, float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    const uint16_t bf16 = bits >> 16,
                   f16 = value == 0
                             ? 0
                             : (bits >> 16 & 0x8000) | (((bits & 0x7FFFFFFF) >> 13) - (112 << 10));
    const double wide = value;
    const void *source = grid->dtype == FW_FLOAT64    ? (const void *)&wide
                         : grid->dtype == FW_FLOAT32  ? (const void *)&value
                         : grid->dtype == FW_BFLOAT16 ? &bf16
                                                      : &f16;
    memcpy(element_at(grid, grid, i), source, fw_dtype_size(grid->dtype));
}

static void check(const problem *p, const buffer *tensors) {
    enum { ULPS = 8 };
    const int64_t points = fw_element_count(&tensors[GRID].tensor) / p->axes;
    double *values[TENSORS], *magnitudes[TENSORS], *terms = zeros_for(&tensors[INPUT].tensor);
    for (int i = 0; i < TENSORS; i++) {
        values[i] = (i < OUTPUT ? read_all : zeros_for)(&tensors[i].tensor);
        magnitudes[i] = zeros_for(&tensors[i].tensor);
    }
    for (int64_t point = 0; point < points; point++)
        add_point(p, point, points / p->in[0], values, magnitudes, terms);
    // Any number of points may land on one element. They are added in order, and if their gradients
    // are equal the roundings do not cancel, so a long sum gets about an ULP for each term.
    for (int64_t i = fw_element_count(&tensors[INPUT].tensor); i-- > 0;)
        magnitudes[INPUT_GRADIENT][i] *= fmax(1, terms[i] / ULPS);
    for (int i = 0; i < TENSORS; i++) {
        if (i >= OUTPUT)
            assert_near(&tensors[i].tensor, values[i], magnitudes[i], ULPS);
        free(values[i]), free(magnitudes[i]);
    }
    free(terms);
}

static void test_grid_sampling(void **unused) {
    (void)unused;
    static const fw_dtype dtypes[] = {FW_FLOAT32, FW_FLOAT32, FW_FLOAT16, FW_BFLOAT16, FW_FLOAT64};
    for (uint64_t seed = 0; seed < case_count(300); seed++) {
        seed_random(seed);
        buffer tensors[TENSORS];
        const problem p = make_problem(PICK(dtypes), tensors);
        const int64_t coordinates = fw_element_count(&tensors[GRID].tensor),
                      reach = random_below(3) ? 70 : 250;
        // Sixty-fourths are exact all the way, so the taps are the reference's. Many are on edges.
        for (int64_t i = 0; i < coordinates; i++)
            set_coordinate(&tensors[GRID].tensor, i,
                           (float)(random_below(2 * reach + 1) - reach) / 64);
        run(&p, tensors);
        check(&p, tensors);
        for (int i = 0; i < TENSORS; i++)
            unguard(tensors[i].memory);
    }
}

// The guard pages and the sanitizers are the check, with the tiers' agreement.
static void test_wild_coordinates_stay_in_bounds(void **unused) {
    (void)unused;
    static const float wild[] = {NAN,    INFINITY, -INFINITY, 3e38F, -3e38F, 1e19F,
                                 -1e19F, 3e9F,     -3e9F,     1e7F,  0.3F};
    for (uint64_t seed = 0; seed < case_count(90); seed++) {
        seed_random(seed);
        buffer tensors[TENSORS];
        const problem p = make_problem(random_below(2) ? FW_FLOAT32 : FW_FLOAT64, tensors);
        for (int64_t i = fw_element_count(&tensors[GRID].tensor); i-- > 0;)
            set_coordinate(&tensors[GRID].tensor, i, PICK(wild));
        run(&p, tensors);
        double *output = read_all(&tensors[OUTPUT].tensor);
        for (int64_t i = fw_element_count(&tensors[OUTPUT].tensor); i-- > 0;)
            assert_true(fabs(output[i]) <= 4 || p.mode == FW_GRID_CUBIC ||
                        (p.padding == FW_GRID_ZEROS && isnan(output[i])));
        free(output);
        for (int i = 0; i < TENSORS; i++)
            unguard(tensors[i].memory);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_grid_sampling),
        cmocka_unit_test(test_wild_coordinates_stay_in_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
