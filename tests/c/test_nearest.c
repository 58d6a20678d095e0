// Nearest resampling on every tier, against the index rule written out plainly.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

typedef struct {
    bool exact;
    int rank;
    int64_t in[5], out[5];
    double scales[5]; // 0 where none is given.
} problem;

static int64_t source_of(const problem *p, int axis, int64_t i) {
    const int64_t in = p->in[axis], out = p->out[axis];
    const double scale = p->scales[axis], half = p->exact ? 0.5 : 0;
    const float step = scale > 0 ? (float)(1 / scale) : (float)in / (float)out;
    double position = floorf((float)((double)i + half) * step);
    if (in >= 1 << 22 || out >= 1 << 22) {
        const int64_t quotient = (2 * i + p->exact) * in / (2 * out);
        position = scale > 0 ? floor(((double)i + half) / scale) : (double)quotient;
    }
    return (int64_t)fmin(position, (double)(in - 1));
}

// The row-major position in the input that a position in the output copies.
static int64_t source_position(const problem *p, int64_t position) {
    int64_t source = 0, stride = 1;
    for (int axis = p->rank - 1; axis >= 0; axis--) {
        const int64_t i = position % p->out[axis];
        source += (axis < 2 ? i : source_of(p, axis, i)) * stride;
        position /= p->out[axis];
        stride *= p->in[axis];
    }
    return source;
}

static void run(const problem *p, bool backward, const buffer *from, const buffer *to) {
    char name[64];
    snprintf(name, sizeof name, "%s%dd%s",
             p->exact ? "_upsample_nearest_exact" : "upsample_nearest", p->rank - 2,
             backward ? "_backward.grad_input" : ".out");
    fw_arg args[8] = {fw_arg_tensor(&from->tensor), fw_arg_ints(p->out + 2, p->rank - 2)};
    size_t count = 2;
    if (backward)
        args[count++] = fw_arg_ints(p->in, p->rank);
    for (int axis = 2; axis < p->rank; axis++)
        args[count++] =
            p->scales[axis] != 0 ? fw_arg_scalar(fw_float(p->scales[axis])) : fw_arg_none();
    args[count++] = fw_arg_tensor(&to->tensor);
    if (backward)
        run_in_any_layout(name, args, count, to, 1);
    else
        run_everywhere(name, args, count, to);
}

static void check_forward(const problem *p, fw_dtype dtype, layout from, layout to) {
    const buffer x = make_buffer(dtype, p->rank, p->in, from),
                 y = make_buffer(dtype, p->rank, p->out, to);
    run(p, false, &x, &y);
    for (int64_t i = fw_element_count(&y.tensor); i-- > 0;)
        if (memcmp(element_at(&y.tensor, &y.tensor, i),
                   element_at(&x.tensor, &x.tensor, source_position(p, i)),
                   fw_dtype_size(dtype)) != 0)
            fail_msg("element %ld is not a copy of %ld", i, source_position(p, i));
    unguard(x.memory);
    unguard(y.memory);
}

// The backward is the forward's transpose: each gradient is added to the element that it copied.
static void check_backward(const problem *p, fw_dtype dtype, layout from, layout to) {
    const buffer grad = make_buffer(dtype, p->rank, p->out, from),
                 result = make_buffer(dtype, p->rank, p->in, to);
    run(p, true, &grad, &result);
    const int64_t count = fw_element_count(&result.tensor);
    struct {
        double sum, magnitude, terms;
    } *wanted = calloc((size_t)count + 1, sizeof *wanted);
    for (int64_t i = fw_element_count(&grad.tensor); i-- > 0;) {
        const double value = creal(read_number(dtype, element_at(&grad.tensor, &grad.tensor, i)));
        const int64_t source = source_position(p, i);
        wanted[source].sum += value;
        wanted[source].magnitude += fabs(value);
        wanted[source].terms++;
    }
    for (int64_t i = 0; i < count; i++) {
        const double got = creal(read_number(dtype, element_at(&result.tensor, &result.tensor, i)));
        const double bound =
            wanted[i].terms * ulp(dtype < FW_FLOAT32 ? FW_FLOAT32 : dtype, wanted[i].magnitude) +
            ulp(dtype, got) / 2;
        if (!(fabs(got - wanted[i].sum) <= bound) && got != creal(round_to(dtype, wanted[i].sum)))
            fail_msg("element %ld is %g, not %g", i, got, wanted[i].sum);
    }
    free(wanted);
    unguard(grad.memory);
    unguard(result.memory);
}

static void choose_axis(problem *p, int axis, int64_t longest) {
    static const double ratios[] = {1, 2, 2, 2, 4, 4, 3, 8, 0.5, 0.25, 40, 0.03, 5000};
    const double ratio = random_below(3) ? PICK(ratios) : random_between(0.3, 4);
    const int64_t larger = longest - random_below(longest);
    p->in[axis] = (int64_t)fmax(1, (double)larger / fmax(ratio, 1));
    p->out[axis] = (int64_t)fmin(fmax(1, (double)p->in[axis] * ratio), (double)longest);
    // Now and then a scale that has nothing to do with the sizes.
    p->scales[axis] = random_below(2) ? 0 : random_below(8) ? ratio : PICK(ratios);
}

static problem random_problem(void) {
    static const int64_t channels[] = {1, 1, 2, 3, 3, 5, 8, 16, 19, 40, 70, 1100};
    static const int64_t budgets[] = {100, 1000, 1000, 8000, 8000, 8000, 80000};
    problem p = {.exact = random_below(2), .rank = 3 + (int)random_below(3)};
    p.in[0] = p.out[0] = random_below(40) ? 1 + random_below(3) : 0;
    p.in[1] = p.out[1] = PICK(channels);
    double left = fmax(4, (double)PICK(budgets) / (double)p.in[1]);
    for (int axis = p.rank - 1; axis >= 2; axis--) {
        choose_axis(&p, axis,
                    (int64_t)fmax(2, pow(left, axis == 2 ? 1 : random_between(0.2, 0.8))));
        left /= fmax((double)p.in[axis], (double)p.out[axis]);
    }
    return p;
}

static void check_random_cases(void (*check)(const problem *, fw_dtype, layout, layout),
                               size_t dtype_count) {
    static const fw_dtype dtypes[] = {FW_FLOAT32,  FW_FLOAT32, FW_FLOAT16,
                                      FW_BFLOAT16, FW_FLOAT64, FW_UINT8};
    for (uint64_t seed = 0; seed < case_count(1000); seed++) {
        seed_random(seed);
        const problem p = random_problem();
        layout from = CONTIGUOUS, to = CONTIGUOUS;
        random_layouts(&from, &to);
        check(&p, dtypes[random_below((int64_t)dtype_count)], from, to);
    }
}

static void test_forward(void **unused) {
    (void)unused;
    check_random_cases(check_forward, 6);
}

static void test_backward(void **unused) {
    (void)unused;
    check_random_cases(check_backward, 5);
}

static void test_axes_too_long_for_float32(void **unused) {
    (void)unused;
    const int64_t n = (1 << 22) + 5;
    check_forward(&(problem){true, 3, {1, 1, n / 3}, {1, 1, n}, {0}}, FW_UINT8, CONTIGUOUS,
                  CONTIGUOUS);
    check_forward(&(problem){false, 3, {1, 1, n}, {1, 1, 700001}, {0}}, FW_UINT8, CONTIGUOUS,
                  CONTIGUOUS);
    check_backward(&(problem){false, 3, {1, 1, 1001}, {1, 1, n}, {0, 0, 4190.1}}, FW_FLOAT32,
                   CONTIGUOUS, CONTIGUOUS);
}

// With one element over, whether that is of a plain copy or of a row of wide pixels.
static void test_rows_longer_than_a_line(void **unused) {
    (void)unused;
    check_forward(&(problem){false, 4, {1, 1, 2, 32769}, {1, 1, 3, 32769}, {0}}, FW_UINT8,
                  CONTIGUOUS, CONTIGUOUS);
    check_forward(&(problem){false, 4, {1, 8, 2, 700}, {1, 8, 4, 1025}, {0}}, FW_FLOAT32,
                  CHANNELS_LAST, CHANNELS_LAST);
}

// The backward scatters these, in place if it can.
static void test_shrinking_long_rows(void **unused) {
    (void)unused;
    const problem p = {false, 3, {2, 6, 5000}, {2, 6, 1300}, {0}};
    check_forward(&p, FW_FLOAT32, CHANNELS_LAST, CONTIGUOUS);
    check_backward(&p, FW_FLOAT32, CONTIGUOUS, CONTIGUOUS);
    check_backward(&p, FW_BFLOAT16, CONTIGUOUS, CONTIGUOUS);
}

static void test_extreme_scales_stay_in_bounds(void **unused) {
    (void)unused;
    static const double scales[] = {1e-310, 1e-30, 1e30, 1e308, -1};
    for (size_t i = 0; i < COUNT(scales); i++) {
        const problem p = {true, 4, {2, 3, 9, 30}, {2, 3, 20, 50}, {0, 0, scales[i], scales[i]}};
        check_forward(&p, FW_FLOAT32, CONTIGUOUS, CONTIGUOUS);
        check_backward(&p, FW_FLOAT32, CONTIGUOUS, CONTIGUOUS);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_forward),
        cmocka_unit_test(test_backward),
        cmocka_unit_test(test_axes_too_long_for_float32),
        cmocka_unit_test(test_rows_longer_than_a_line),
        cmocka_unit_test(test_shrinking_long_rows),
        cmocka_unit_test(test_extreme_scales_stay_in_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
