// Reductions and scans against plain loops, over random axes, layouts and dtypes.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

enum { RANK = 4 };

typedef struct {
    buffer x;
    int64_t axes[RANK], kept[RANK]; // `kept` is the result's shape, with 1 for each reduced axis.
    size_t axis_count;
    int64_t results, count;
    double *lines; // The elements of each result in turn, in row-major order.
} problem;

static void sort_into_lines(problem *p) {
    const fw_tensor *x = &p->x.tensor;
    double *values = read_all(x);
    int64_t *filled = calloc((size_t)p->results, sizeof *filled);
    p->lines = zeros_for(x);
    for (int64_t i = 0; i < p->results * p->count; i++) {
        int64_t result = 0;
        for (int64_t axis = RANK - 1, rest = i, scale = 1; axis >= 0; axis--) {
            result += rest % x->sizes[axis] % p->kept[axis] * scale;
            scale *= p->kept[axis];
            rest /= x->sizes[axis];
        }
        p->lines[result * p->count + filled[result]++] = values[i];
    }
    free(values);
    free(filled);
}

// `chosen` has a bit for each axis that is reduced.
static problem problem_of(fw_dtype dtype, const int64_t *sizes, layout kind, int64_t chosen) {
    problem p = {.x = make_buffer(dtype, RANK, sizes, kind), .results = 1, .count = 1};
    for (int axis = 0; axis < RANK; axis++) {
        const bool reduced = chosen >> axis & 1;
        p.kept[axis] = reduced ? 1 : sizes[axis];
        *(reduced ? &p.count : &p.results) *= sizes[axis];
        if (reduced)
            p.axes[p.axis_count++] = random_below(2) ? axis : axis - RANK;
    }
    return p;
}

static problem make_problem(fw_dtype dtype, int64_t chosen) {
    int64_t sizes[RANK];
    random_image_sizes(2, sizes);
    sizes[0] = 1 + random_below(2);
    // Long axes, alone and outside short ones.
    static const int64_t shapes[][RANK] = {{1, 1, 2, 20011}, {1, 2, 700, 37}, {1, 2, 2400, 3},
                                           {1, 1, 2101, 37}, {40, 30, 3, 3},  {1, 1, 9000, 1}};
    if (!random_below(6))
        memcpy(sizes, PICK(shapes), sizeof sizes);
    return problem_of(dtype, sizes,
                      random_below(2) ? random_below(PERMUTED) : random_below(LAYOUT_COUNT),
                      chosen);
}

static void free_problem(problem *p) {
    unguard(p->x.memory);
    free(p->lines);
}

static buffer make_result(const problem *p, fw_dtype dtype) {
    return make_buffer(dtype, RANK, p->kept, random_below(EXPANDED));
}

typedef enum { SUM, MEAN, NANSUM, VARIANCE, NORM_1, NORM_2, NORM_3, NORM_MAX, TOTALS } total;

// Sets the size that its rounding errors go by.
static double total_of(total kind, const double *line, int64_t count, double *magnitude) {
    long double sum = 0, sizes = 0, largest = 0, powers = 0;
    for (int64_t i = 0; i < count; i++) {
        sum += line[i];
        sizes += fabs(line[i]);
        largest = fmaxl(largest, fabs(line[i]));
    }
    for (int64_t i = 0; i < count && kind >= VARIANCE; i++) {
        const long double size = fabsl(line[i] - (kind == VARIANCE ? sum / count : 0));
        powers += size * size * (kind == NORM_3 ? size : 1);
    }
    const long double results[] = {sum,   sum / count,   sum,           powers / count,
                                   sizes, sqrtl(powers), cbrtl(powers), largest};
    *magnitude = (double)(kind >= VARIANCE ? results[kind] : kind == MEAN ? sizes / count : sizes);
    return (double)results[kind];
}

static void run_total(total kind, const problem *p, const buffer *out) {
    static const char *const names[] = {"sum.IntList_out", "mean.out", "nansum.out"};
    static const double orders[] = {1, 2, 3, INFINITY};
    const fw_arg x = fw_arg_tensor(&p->x.tensor), dim = fw_arg_ints(p->axes, p->axis_count),
                 keep = fw_arg_scalar(fw_bool(true)), to = fw_arg_tensor(&out->tensor);
    if (kind < VARIANCE)
        run_everywhere(names[kind], ARGS(x, dim, keep, fw_arg_none(), to), out);
    else if (kind == VARIANCE)
        run_everywhere("var.correction_out", ARGS(x, dim, fw_arg_scalar(fw_int(0)), keep, to), out);
    else
        run_everywhere(
            "linalg_vector_norm.out",
            ARGS(x, fw_arg_scalar(fw_float(orders[kind - NORM_1])), dim, keep, fw_arg_none(), to),
            out);
}

static void check_total(total kind, problem *p) {
    const fw_dtype dtype = p->x.tensor.dtype;
    sort_into_lines(p);
    const buffer out = make_result(p, dtype);
    run_total(kind, p, &out);
    double *wanted = zeros_for(&out.tensor), *magnitudes = zeros_for(&out.tensor);
    for (int64_t i = 0; i < p->results; i++) {
        wanted[i] = total_of(kind, p->lines + i * p->count, p->count, &magnitudes[i]);
        // A constant line of float64 may have a mean that is rounded.
        magnitudes[i] += 1e-14;
    }
    assert_near(&out.tensor, wanted, magnitudes, dtype == FW_FLOAT64 ? 32 : 3);
    free(wanted);
    free(magnitudes);
    unguard(out.memory);
    free_problem(p);
}

static void totals_are_within_their_bounds(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < case_count(400); seed++) {
        seed_random(seed);
        const total kind = seed % TOTALS;
        const fw_dtype dtype = FW_FLOAT16 + random_below(4);
        problem p = make_problem(dtype, 1 + random_below(15));
        check_total(kind, &p);
    }
}

// Axes 1 and 2 are expanded, and each of them is in turn kept and reduced.
static void expanded_axes_count_each_time(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < UINT64_C(15) * TOTALS; seed++) {
        seed_random(seed);
        const total kind = seed % TOTALS;
        problem p = problem_of(FW_FLOAT32 + random_below(2), (int64_t[]){3, 11, 6, 37}, CONTIGUOUS,
                               1 + (int64_t)seed / TOTALS);
        p.x.tensor.strides[1] = p.x.tensor.strides[2] = 0;
        check_total(kind, &p);
    }
}

static void integer_totals_wrap_round(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < case_count(90); seed++) {
        seed_random(seed);
        problem p = make_problem(random_below(FW_INT64), 1 << random_below(RANK));
        sort_into_lines(&p);
        const buffer out = make_result(&p, FW_INT64);
        const bool multiplies = seed % 2;
        run_everywhere(multiplies ? "prod.int_out" : "sum.IntList_out",
                       ARGS(fw_arg_tensor(&p.x.tensor),
                            multiplies ? fw_arg_scalar(fw_int(p.axes[0])) : fw_arg_ints(p.axes, 1),
                            fw_arg_scalar(fw_bool(true)), fw_arg_none(),
                            fw_arg_tensor(&out.tensor)),
                       &out);
        for (int64_t i = 0; i < p.results; i++) {
            uint64_t wanted = multiplies;
            for (const double *x = p.lines + i * p.count; x < p.lines + (i + 1) * p.count; x++)
                wanted =
                    multiplies ? wanted * (uint64_t)(int64_t)*x : wanted + (uint64_t)(int64_t)*x;
            assert_int_equal(read_integer(FW_INT64, element_at(&out.tensor, &out.tensor, i)),
                             wanted);
        }
        unguard(out.memory);
        free_problem(&p);
    }
}

static int64_t first_extreme(const double *line, int64_t count, bool largest) {
    int64_t best = 0;
    for (int64_t i = 1; i < count && !isnan(line[best]); i++)
        best = isnan(line[i]) || (largest ? line[i] > line[best] : line[i] < line[best]) ? i : best;
    return best;
}

static void assert_extremes(const problem *p, const buffer *values, const buffer *indices,
                            bool largest) {
    double *got = values ? read_all(&values->tensor) : NULL,
           *places = indices ? read_all(&indices->tensor) : NULL;
    for (int64_t i = 0; i < p->results; i++) {
        const double *line = p->lines + i * p->count;
        const int64_t best = first_extreme(line, p->count, largest);
        assert_true(!got || got[i] == line[best] || (isnan(got[i]) && isnan(line[best])));
        assert_true(!places || places[i] == (double)best);
    }
    free(got);
    free(places);
}

// Narrow dtypes give many ties.
static void extremes_are_the_first_and_nan_wins(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < case_count(360); seed++) {
        seed_random(seed);
        const fw_dtype dtype = FW_UINT8 + seed % 9;
        const bool whole = !random_below(4), largest = random_below(2);
        problem p = make_problem(dtype, whole ? 15 : 1 << random_below(RANK));
        for (int64_t nans = is_integral(dtype) ? 0 : random_below(4); nans > 0; nans--)
            memset(element_at(&p.x.tensor, &p.x.tensor, random_below(p.results * p.count)), 0xFF,
                   fw_dtype_size(dtype));
        sort_into_lines(&p);
        const buffer outs[] = {make_result(&p, dtype), make_result(&p, dtype),
                               make_result(&p, FW_INT64)};
        const fw_arg x = fw_arg_tensor(&p.x.tensor),
                     dim = whole ? fw_arg_none() : fw_arg_scalar(fw_int(p.axes[0])),
                     keep = fw_arg_scalar(fw_bool(true));
        const fw_arg to[] = {fw_arg_tensor(&outs[0].tensor), fw_arg_tensor(&outs[1].tensor),
                             fw_arg_tensor(&outs[2].tensor)};
        if (whole)
            run_everywhere(largest ? "argmax.out" : "argmin.out", ARGS(x, dim, keep, to[2]),
                           &outs[2]);
        else
            run_with_outputs(largest ? "max.dim_max" : "min.dim_min",
                             ARGS(x, dim, keep, to[1], to[2]), &outs[1], 2);
        assert_extremes(&p, whole ? NULL : &outs[1], &outs[2], largest);
        if (seed % 2) {
            run_with_outputs("aminmax.out", ARGS(x, dim, keep, to[0], to[1]), outs, 2);
            assert_extremes(&p, &outs[0], NULL, false);
        } else {
            run_everywhere(largest ? "amax.out" : "amin.out",
                           ARGS(x, fw_arg_ints(p.axes, p.axis_count), keep, to[1]), &outs[1]);
        }
        assert_extremes(&p, &outs[1], NULL, seed % 2 || largest);
        for (size_t i = 0; i < COUNT(outs); i++)
            unguard(outs[i].memory);
        free_problem(&p);
    }
}

static void scans_take_each_line_in_order(void **state) {
    (void)state;
    static const fw_dtype dtypes[] = {FW_INT16, FW_FLOAT16, FW_BFLOAT16, FW_FLOAT32, FW_FLOAT64};
    for (uint64_t seed = 0; seed < case_count(200); seed++) {
        seed_random(seed);
        const fw_dtype dtype = dtypes[seed % COUNT(dtypes)];
        const bool multiplies = !is_integral(dtype) && !random_below(3),
                   half = dtype == FW_FLOAT16 || dtype == FW_BFLOAT16;
        problem p = make_problem(dtype, 1 << random_below(RANK)), got = p;
        sort_into_lines(&p);
        got.x = make_buffer(is_integral(dtype) ? FW_INT64 : dtype, RANK, p.x.tensor.sizes,
                            random_below(2) ? CONTIGUOUS : random_below(EXPANDED));
        run_everywhere(multiplies ? "cumprod.out" : "cumsum.out",
                       ARGS(fw_arg_tensor(&p.x.tensor), fw_arg_scalar(fw_int(p.axes[0])),
                            fw_arg_none(), fw_arg_tensor(&got.x.tensor)),
                       &got.x);
        sort_into_lines(&got);
        double running = 0;
        for (int64_t i = 0; i < p.results * p.count; i++) {
            running = i % p.count == 0 ? p.lines[i]
                      : multiplies     ? running * p.lines[i]
                                       : running + p.lines[i];
            running = half ? creal(round_to(FW_FLOAT32, running)) : running;
            const double wanted = is_integral(dtype) ? running : creal(round_to(dtype, running));
            assert_true(got.lines[i] == wanted || (isnan(wanted) && isnan(got.lines[i])));
        }
        free_problem(&p);
        free_problem(&got);
    }
}

static void softmax_of(const double *line, int64_t count, bool of_log, double *wanted,
                       double *magnitudes) {
    const double largest = line[first_extreme(line, count, true)];
    long double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += exp(line[i] - largest);
    for (int64_t i = 0; i < count; i++) {
        wanted[i] =
            of_log ? line[i] - largest - log((double)sum) : exp(line[i] - largest) / (double)sum;
        magnitudes[i] = of_log ? 1 - wanted[i] : wanted[i] * (1 + (largest - line[i]) / 8);
    }
}

// Its gradient is the input itself.
static void softmax_backward_of(const double *grad, const double *y, int64_t count, bool of_log,
                                double *wanted, double *magnitudes) {
    long double sum = 0, sizes = 0;
    for (int64_t i = 0; i < count; i++) {
        sum += of_log ? grad[i] : grad[i] * y[i];
        sizes += fabs(of_log ? grad[i] : grad[i] * y[i]);
    }
    for (int64_t i = 0; i < count; i++) {
        wanted[i] = (double)(of_log ? grad[i] - exp(y[i]) * sum : y[i] * (grad[i] - sum));
        magnitudes[i] =
            (double)(of_log ? fabs(grad[i]) + exp(y[i]) * sizes : y[i] * (fabs(grad[i]) + sizes));
    }
}

static void assert_lines_near(const problem *got, const double *wanted, const double *magnitudes) {
    const fw_dtype dtype = got->x.tensor.dtype, compute = dtype < FW_FLOAT32 ? FW_FLOAT32 : dtype;
    for (int64_t i = 0; i < got->results * got->count; i++)
        if (!(fabs(got->lines[i] - wanted[i]) <=
              10 * ulp(compute, magnitudes[i]) + ulp(dtype, got->lines[i]) / 2))
            fail_msg("element %ld is %.17g, not %.17g", i, got->lines[i], wanted[i]);
}

static void softmaxes_are_within_their_bounds(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < case_count(150); seed++) {
        seed_random(seed);
        const fw_dtype dtype = FW_FLOAT16 + seed % 4;
        const bool of_log = seed / 4 % 2;
        // Channels that are whole pages apart go through a buffer.
        // So do interleaved lines. Long ones are cut into pieces.
        static const int64_t shapes[][RANK] = {
            {1, 33, 32, 64}, {2, 20011, 1, 1}, {1, 16389, 1, 1}, {1, 5003, 1, 3}, {1, 2101, 1, 37}};
        const bool chosen = seed / 8 < COUNT(shapes);
        problem p = chosen ? problem_of(dtype, shapes[seed / 8], CONTIGUOUS, 1 << 1)
                           : make_problem(dtype, 1 << random_below(RANK));
        problem y = p, back = p;
        y.x = make_buffer(dtype, RANK, p.x.tensor.sizes,
                          chosen ? CONTIGUOUS : random_below(EXPANDED));
        back.x = make_buffer(dtype, RANK, p.x.tensor.sizes,
                             chosen ? CONTIGUOUS : random_below(EXPANDED));
        const fw_arg x = fw_arg_tensor(&p.x.tensor), dim = fw_arg_scalar(fw_int(p.axes[0])),
                     result = fw_arg_tensor(&y.x.tensor);
        run_everywhere(of_log ? "_log_softmax.out" : "_softmax.out",
                       ARGS(x, dim, fw_arg_scalar(fw_bool(false)), result), &y.x);
        run_everywhere(of_log ? "_log_softmax_backward_data.out" : "_softmax_backward_data.out",
                       ARGS(x, result, dim, fw_arg_dtype(dtype), fw_arg_tensor(&back.x.tensor)),
                       &back.x);
        sort_into_lines(&p);
        sort_into_lines(&y);
        sort_into_lines(&back);
        double *wanted = zeros_for(&p.x.tensor), *magnitudes = zeros_for(&p.x.tensor);
        for (int64_t at = 0; at < p.results * p.count; at += p.count)
            softmax_of(p.lines + at, p.count, of_log, wanted + at, magnitudes + at);
        assert_lines_near(&y, wanted, magnitudes);
        for (int64_t at = 0; at < p.results * p.count; at += p.count)
            softmax_backward_of(p.lines + at, y.lines + at, p.count, of_log, wanted + at,
                                magnitudes + at);
        assert_lines_near(&back, wanted, magnitudes);
        free(wanted);
        free(magnitudes);
        free_problem(&p);
        free_problem(&y);
        free_problem(&back);
    }
}

static void bad_axes_and_empty_extremes_are_refused(void **state) {
    (void)state;
    const fw_tensor empty = fw_contiguous(NULL, FW_FLOAT32, SIZES(3, 0));
    const fw_arg x = fw_arg_tensor(&empty), keep = fw_arg_scalar(fw_bool(false));
    fw_tensor result;
    assert_refused(fw_call("amax", ARGS(x, fw_arg_ints((int64_t[]){1}, 1), keep), &result, NULL),
                   FW_ERROR_VALUE, "no identity");
    assert_refused(fw_call("amax", ARGS(x, fw_arg_ints((int64_t[]){2}, 1), keep), &result, NULL),
                   FW_ERROR_VALUE, "axis 2 of a tensor of rank 2");
    assert_refused(
        fw_call("amax", ARGS(x, fw_arg_ints((int64_t[]){0, -2}, 2), keep), &result, NULL),
        FW_ERROR_VALUE, "twice");
    assert_int_equal(fw_call("prod", ARGS(x, fw_arg_none()), &result, NULL), FW_OK);
    assert_true(*(float *)result.data == 1);
    fw_free(result.data);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(totals_are_within_their_bounds),
                                       cmocka_unit_test(expanded_axes_count_each_time),
                                       cmocka_unit_test(integer_totals_wrap_round),
                                       cmocka_unit_test(extremes_are_the_first_and_nan_wins),
                                       cmocka_unit_test(scans_take_each_line_in_order),
                                       cmocka_unit_test(softmaxes_are_within_their_bounds),
                                       cmocka_unit_test(bad_axes_and_empty_extremes_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
