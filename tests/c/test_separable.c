// Interpolation, average pooling and padding on every tier. Each is a matrix along each axis, which
// is written out plainly here, and its backward must be the transpose.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "harness.h"

typedef struct {
    int64_t in, out;
    double weight;
} entry;

typedef struct {
    entry *entries;
    int64_t count;
} matrix;

typedef struct {
    int axes;
    int64_t in[5], out[5];
    matrix matrices[3];
    double divisor;
    char name[32];
    const char *backward_form;
    bool takes_sizes; // The backward takes the output's and the input's, and not `self`.
    fw_arg options[6];
    size_t option_count, backward_skips;
    int64_t lists[3][6];
} problem;

static int64_t clamp(int64_t x, int64_t low, int64_t high) {
    return x < low ? low : x > high ? high : x;
}

static void add_entry(matrix *m, int64_t in, int64_t out, double weight) {
    if ((m->count & (m->count - 1)) == 0) {
        entry *larger = realloc(m->entries, (size_t)(2 * m->count + 1) * sizeof(entry));
        assert_non_null(larger);
        m->entries = larger;
    }
    m->entries[m->count++] = (entry){in, out, weight};
}

// Applies every axis's matrix, or its transpose, to row-major `values`, which it frees. Also counts
// the most terms that any sum has, over the two passes.
static double *apply(const problem *p, bool transposed, bool magnitudes, double *values,
                     double *terms) {
    const int64_t *from = transposed ? p->out : p->in, *to = transposed ? p->in : p->out;
    double most[3] = {1, 1, 1};
    for (int axis = 2; axis < p->axes + 2; axis++) {
        int64_t outer = 1, inner = 1;
        for (int i = 0; i < p->axes + 2; i++) {
            outer *= i < axis ? to[i] : 1;
            inner *= i > axis ? from[i] : 1;
        }
        double *next = calloc((size_t)(outer * to[axis] * inner) + 1, sizeof *next),
               *counts = calloc((size_t)to[axis], sizeof *counts);
        const matrix *m = &p->matrices[axis - 2];
        for (const entry *e = m->entries; e < m->entries + m->count; e++) {
            const int64_t source = transposed ? e->out : e->in,
                          target = transposed ? e->in : e->out;
            most[p->axes + 1 - axis] = fmax(most[p->axes + 1 - axis], ++counts[target]);
            for (int64_t o = 0; o < outer; o++) {
                for (int64_t i = 0; i < inner; i++) {
                    const double term = e->weight * values[(o * from[axis] + source) * inner + i];
                    next[(o * to[axis] + target) * inner + i] += magnitudes ? fabs(term) : term;
                }
            }
        }
        free(counts);
        free(values);
        values = next;
    }
    *terms = most[0] + most[1] * most[2];
    return values;
}

static void check_values(const problem *p, bool backward, const fw_tensor *from,
                         const fw_tensor *to) {
    double terms = 0, *wanted = apply(p, backward, false, read_all(from), &terms),
           *magnitudes = apply(p, backward, true, read_all(from), &terms);
    for (int64_t i = fw_element_count(to); i-- > 0;) {
        wanted[i] /= p->divisor;
        // A weight of float64 is itself inexact, by the rounding of its position.
        magnitudes[i] = magnitudes[i] / fabs(p->divisor) + (to->dtype == FW_FLOAT64 ? 1e5 : 1e-4);
    }
    assert_near(to, wanted, magnitudes, 3 + terms);
    free(wanted);
    free(magnitudes);
}

static void run(const problem *p, bool backward, const buffer *from, const buffer *to) {
    char name[64];
    snprintf(name, sizeof name, "%s%s", p->name, backward ? p->backward_form : ".out");
    const buffer self = make_buffer(from->tensor.dtype, p->axes + 2, p->in, EXPANDED);
    fw_arg args[10] = {fw_arg_tensor(&from->tensor)};
    size_t count = 1;
    if (backward && !p->takes_sizes)
        args[count++] = fw_arg_tensor(&self.tensor);
    for (size_t i = backward ? p->backward_skips : 0; i < p->option_count; i++) {
        args[count++] = p->options[i];
        if (backward && p->takes_sizes && i == 0)
            args[count++] = fw_arg_ints(p->in, p->axes + 2);
    }
    args[count++] = fw_arg_tensor(&to->tensor);
    run_in_any_layout(name, args, count, to, 1);
    unguard(self.memory);
}

typedef void checker(const problem *p, bool backward, const fw_tensor *from, const fw_tensor *to);

static void check(problem *p, fw_dtype dtype, checker *check_result) {
    for (int backward = 0; backward <= (dtype != FW_UINT8); backward++) {
        layout from_layout = CONTIGUOUS, to_layout = CONTIGUOUS;
        random_layouts(&from_layout, &to_layout);
        const buffer from = make_buffer(dtype, p->axes + 2, backward ? p->out : p->in, from_layout),
                     to = make_buffer(dtype, p->axes + 2, backward ? p->in : p->out, to_layout);
        run(p, backward, &from, &to);
        check_result(p, backward, &from.tensor, &to.tensor);
        unguard(from.memory);
        unguard(to.memory);
    }
    for (int axis = 0; axis < p->axes; axis++)
        free(p->matrices[axis].entries);
}

static problem start_problem(int axes) {
    problem p = {.axes = axes, .divisor = 1, .backward_form = "_backward.grad_input"};
    random_image_sizes(axes, p.in);
    p.out[0] = p.in[0];
    p.out[1] = p.in[1];
    return p;
}

static const fw_dtype floats[] = {FW_FLOAT32, FW_FLOAT32, FW_FLOAT16, FW_BFLOAT16, FW_FLOAT64};

static double filter_at(double x, bool cubic, double a) {
    x = fabs(x);
    if (!cubic)
        return fmax(1 - x, 0);
    return x < 1   ? (a + 2) * x * x * x - (a + 3) * x * x + 1
           : x < 2 ? a * (x - 1) * (x - 2) * (x - 2)
                   : 0;
}

typedef struct {
    const char *name;
    int axes;
    bool cubic, antialias;
} mode;

static const mode modes[] = {
    {"upsample_bilinear2d", 2, false, false},    {"upsample_bicubic2d", 2, true, false},
    {"_upsample_bilinear2d_aa", 2, false, true}, {"_upsample_bicubic2d_aa", 2, true, true},
    {"upsample_linear1d", 1, false, false},      {"upsample_trilinear3d", 3, false, false}};

static void add_filter_row(matrix *m, const mode *kind, int64_t in, int64_t i, double step,
                           bool aligned) {
    const double width = kind->antialias ? fmax(step, 1) : 1, reach = (1 + kind->cubic) * width;
    double centre = aligned && !kind->antialias ? (double)i * step : ((double)i + 0.5) * step - 0.5;
    centre = kind->antialias ? centre : fmin(centre, (double)in);
    const int64_t first = m->count;
    double total = 0;
    for (int64_t j = (int64_t)floor(centre - reach); (double)j <= centre + reach; j++) {
        const double weight =
            filter_at(((double)j - centre) / width, kind->cubic, kind->antialias ? -0.5 : -0.75);
        if (!kind->antialias || (j >= 0 && j < in)) {
            add_entry(m, clamp(j, 0, in - 1), i, weight);
            total += weight;
        }
    }
    for (int64_t j = first; j < m->count && kind->antialias && total != 0; j++)
        m->entries[j].weight /= total;
}

// A scale of 0 is not given.
static void make_interpolation(problem *p, const mode *kind, bool aligned, const double *scales,
                               bool bytes) {
    snprintf(p->name, sizeof p->name, "%s", kind->name);
    p->takes_sizes = true;
    p->options[p->option_count++] = fw_arg_ints(p->out + 2, p->axes);
    p->options[p->option_count++] = fw_arg_scalar(fw_bool(aligned));
    for (int axis = 0; axis < p->axes; axis++) {
        const int64_t in = p->in[2 + axis], out = p->out[2 + axis];
        const double step = aligned ? (double)(in - 1) / fmax((double)(out - 1), 1) * (out > 1)
                            : scales[axis] ? 1 / scales[axis]
                                           : (double)in / (double)out;
        p->options[p->option_count++] =
            scales[axis] ? fw_arg_scalar(fw_float(scales[axis])) : fw_arg_none();
        for (int64_t i = 0; i < out; i++) {
            if (in == out && (!kind->cubic || kind->antialias || bytes))
                add_entry(&p->matrices[axis], i, i, 1);
            else
                add_filter_row(&p->matrices[axis], kind, in, i, step, aligned);
        }
    }
}

static void check_random_interpolation(const mode *kind, fw_dtype dtype, checker *check_result) {
    static const double ratios[] = {1, 2, 2, 3, 0.5, 0.25, 1.25, 9, 0.02};
    problem p = start_problem(kind->axes);
    double scales[3] = {0};
    for (int axis = 0; axis < p.axes; axis++) {
        const double ratio = random_below(3) ? PICK(ratios) : random_between(0.3, 3);
        const int64_t larger = p.in[2 + axis];
        p.in[2 + axis] = (int64_t)fmax(1, (double)larger / fmax(ratio, 1) * 1.5);
        p.out[2 + axis] = (int64_t)fmax(1, (double)p.in[2 + axis] * ratio);
        // Now and then a scale that has nothing to do with the sizes.
        scales[axis] = random_below(2)                      ? 0
                       : random_below(8) || kind->antialias ? ratio
                                                            : PICK(ratios);
    }
    make_interpolation(&p, kind, !random_below(3), scales, dtype == FW_UINT8);
    check(&p, dtype, check_result);
}

static void test_interpolation(void **unused) {
    (void)unused;
    for (uint64_t seed = 0; seed < case_count(500); seed++) {
        seed_random(seed);
        check_random_interpolation(&PICK(modes), PICK(floats), check_values);
    }
}

// W goes first, and each pass rounds and clamps. The first's rounding and the weights' add a level.
static void check_bytes(const problem *p, bool backward, const fw_tensor *from,
                        const fw_tensor *to) {
    double terms = 0, *values = read_all(from), *got = read_all(to);
    const problem passes[] = {{1,
                               {p->in[0] * p->in[1], p->in[2], p->in[3]},
                               {p->in[0] * p->in[1], p->in[2], p->out[3]},
                               .matrices = {p->matrices[1]}},
                              {2,
                               {1, p->in[0] * p->in[1], p->in[2], p->out[3]},
                               {1, p->in[0] * p->in[1], p->out[2], p->out[3]},
                               .matrices = {p->matrices[0]}}};
    values = apply(&passes[0], backward, false, values, &terms);
    for (int64_t i = p->in[0] * p->in[1] * p->in[2] * p->out[3]; i-- > 0;)
        values[i] = fmin(fmax(values[i], 0), 255);
    problem down = passes[1];
    for (int64_t i = 0; i < p->out[3]; i++)
        add_entry(&down.matrices[1], i, i, 1);
    values = apply(&down, backward, false, values, &terms);
    for (int64_t i = fw_element_count(to); i-- > 0;)
        if (fabs(got[i] - fmin(fmax(values[i], 0), 255)) > 1.3)
            fail_msg("element %ld is %g, not %g", i, got[i], values[i]);
    free(down.matrices[1].entries);
    free(values);
    free(got);
}

static void test_interpolation_of_bytes(void **unused) {
    (void)unused;
    for (uint64_t seed = 0; seed < case_count(200); seed++) {
        seed_random(seed);
        check_random_interpolation(&modes[random_below(4)], FW_UINT8, check_bytes);
    }
}

// Each tile of such an axis makes its own table. The largest have several tiles on every axis.
static void test_long_axes_and_large_planes(void **unused) {
    (void)unused;
    static const struct {
        int mode;
        int64_t in[5], out[5];
    } cases[] = {
        {4, {1, 1, 50001}, {1, 1, 137000}},        {4, {1, 9, 30000}, {1, 9, 1001}},
        {4, {1, 2, 9000}, {1, 2, 6300}},           {3, {1, 1, 3, 70000}, {1, 1, 2, 9000}},
        {1, {1, 1, 150, 1100}, {1, 1, 210, 1300}}, {5, {1, 16, 14, 19, 21}, {1, 16, 23, 30, 37}}};
    for (size_t i = 0; i < case_count(COUNT(cases)); i++) {
        seed_random(i);
        problem p = {.axes = modes[cases[i].mode].axes,
                     .divisor = 1,
                     .backward_form = "_backward.grad_input"};
        for (int axis = 0; axis < 5; axis++) {
            p.in[axis] = cases[i].in[axis];
            p.out[axis] = cases[i].out[axis];
        }
        make_interpolation(&p, &modes[cases[i].mode], false, (double[3]){0}, false);
        check(&p, FW_FLOAT32, check_values);
    }
}

static void make_sliding_average(problem *p) {
    static const int64_t kernels[] = {1, 2, 2, 3, 3, 4, 7, 30},
                         overrides[] = {0, 0, 0, 0, 4, 3, -5};
    const bool ceil_mode = random_below(2), counts_padding = random_below(2);
    const int64_t override = PICK(overrides);
    snprintf(p->name, sizeof p->name, "avg_pool%dd", p->axes);
    for (int axis = 0; axis < p->axes; axis++) {
        const int64_t in = p->in[2 + axis],
                      kernel = p->lists[0][axis] = clamp(PICK(kernels), 1, in);
        const int64_t stride = p->lists[1][axis] = random_below(2) ? kernel : 1 + random_below(3);
        const int64_t padding = p->lists[2][axis] = random_below(kernel / 2 + 1);
        int64_t i = 0;
        for (int64_t start = -padding;
             start < in && start + kernel < in + padding + (ceil_mode ? stride : 1);
             start += stride, i++) {
            const int64_t first = clamp(start, 0, in), end = clamp(start + kernel, 0, in);
            const int64_t taps =
                counts_padding ? clamp(in + padding - start, 0, kernel) : end - first;
            for (int64_t j = first; j < end; j++)
                add_entry(&p->matrices[axis], j, i, override ? 1 : 1 / (double)taps);
        }
        p->out[2 + axis] = i;
    }
    for (int list = 0; list < 3; list++)
        p->options[p->option_count++] = fw_arg_ints(p->lists[list], p->axes);
    p->options[p->option_count++] = fw_arg_scalar(fw_bool(ceil_mode));
    p->options[p->option_count++] = fw_arg_scalar(fw_bool(counts_padding));
    p->options[p->option_count++] = override ? fw_arg_scalar(fw_int(override)) : fw_arg_none();
    p->divisor = override ? (double) override : 1;
}

static void make_adaptive_average(problem *p) {
    snprintf(p->name, sizeof p->name, "_adaptive_avg_pool%dd", p->axes);
    p->backward_form = "_backward.out";
    p->options[p->option_count++] = fw_arg_ints(p->out + 2, p->axes);
    p->backward_skips = 1;
    for (int axis = 0; axis < p->axes; axis++) {
        const int64_t in = p->in[2 + axis];
        const int64_t out = p->out[2 + axis] = 1 + random_below(random_below(2) ? 7 : in + 2);
        for (int64_t i = 0; i < out; i++) {
            const int64_t first = i * in / out, end = ((i + 1) * in + out - 1) / out;
            for (int64_t j = first; j < end; j++)
                add_entry(&p->matrices[axis], j, i, 1 / (double)(end - first));
        }
    }
}

static void test_average_pooling(void **unused) {
    (void)unused;
    for (uint64_t seed = 0; seed < case_count(400); seed++) {
        seed_random(seed);
        problem p = start_problem(2 + (int)random_below(2));
        (random_below(3) ? make_sliding_average : make_adaptive_average)(&p);
        check(&p, PICK(floats), check_values);
    }
}

static void test_integer_averages_round_towards_zero(void **unused) {
    (void)unused;
    int64_t x[] = {1, 2, 4, -1, -2, -4, INT64_MIN, 0, 0}, y[3] = {0}, back[9] = {0};
    const fw_tensor self = fw_contiguous(x, FW_INT64, SIZES(1, 1, 9)),
                    out = fw_contiguous(y, FW_INT64, SIZES(1, 1, 3)),
                    grad_input = fw_contiguous(back, FW_INT64, SIZES(1, 1, 9));
    fw_window window = {.axes = 2, .kernel_size = {1, 3}};
    assert_int_equal(fw_avg_pool(&out, &self, &window, NULL), FW_OK);
    assert_memory_equal(y, ((int64_t[]){2, -2, INT64_MIN / 3}), sizeof y);
    window.divisor_override = -1;
    assert_int_equal(fw_avg_pool(&out, &self, &window, NULL), FW_OK);
    assert_memory_equal(y, ((int64_t[]){-7, 7, INT64_MIN}), sizeof y);
    window.divisor_override = 0;
    assert_int_equal(fw_avg_pool_backward(&grad_input, &out, &window, NULL), FW_OK);
    assert_memory_equal(back, ((int64_t[]){-2, -2, -2, 2, 2, 2}), 6 * sizeof *back);
}

static void check_padding(const problem *p, bool backward, const fw_tensor *from,
                          const fw_tensor *to) {
    double terms = 0, *wanted = apply(p, backward, false, read_all(from), &terms),
           *magnitudes = apply(p, backward, true, read_all(from), &terms);
    assert_near(to, wanted, magnitudes, backward ? terms * terms : 0);
    free(wanted);
    free(magnitudes);
}

static void test_padding(void **unused) {
    (void)unused;
    for (uint64_t seed = 0; seed < case_count(400); seed++) {
        seed_random(seed);
        problem p = start_problem(1 + (int)random_below(3));
        const bool reflects = random_below(2);
        snprintf(p.name, sizeof p.name, "%s_pad%dd", reflects ? "reflection" : "replication",
                 p.axes);
        p.options[p.option_count++] = fw_arg_ints(p.lists[0], 2 * (size_t)p.axes);
        for (int64_t axis = 0; axis < p.axes; axis++) {
            const int64_t in = p.in[2 + axis], most = reflects ? in - 1 : in + 2;
            int64_t *widths = p.lists[0] + 2 * (p.axes - 1 - axis);
            do {
                for (int side = 0; side < 2; side++)
                    widths[side] = random_below(4)
                                       ? clamp(random_below(4), 0, most)
                                       : clamp(random_below(2 * in + 2) - in, -in, most);
            } while ((p.out[2 + axis] = widths[0] + in + widths[1]) < 1);
            for (int64_t i = 0; i < p.out[2 + axis]; i++) {
                const int64_t at = i - widths[0], edge = clamp(at, 0, in - 1);
                add_entry(&p.matrices[axis], reflects ? 2 * edge - at : edge, i, 1);
            }
        }
        check(&p, random_below(8) ? PICK(floats) : FW_UINT8, check_padding);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_interpolation),
        cmocka_unit_test(test_interpolation_of_bytes),
        cmocka_unit_test(test_long_axes_and_large_planes),
        cmocka_unit_test(test_average_pooling),
        cmocka_unit_test(test_integer_averages_round_towards_zero),
        cmocka_unit_test(test_padding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
