// Layer, group and batch normalisation and their backwards, against one plain definition.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

typedef enum { LAYER, GROUP, BATCH, KINDS } kind;

enum { X, GRAD, WEIGHT, BIAS, RESULT, MEAN, RSTD, GRAD_X, GRAD_WEIGHT, GRAD_BIAS, TENSORS };

static const double eps = 0.01;

// The input is [sample, channel, position]. A layer norm is over the positions.
typedef struct {
    kind kind;
    int64_t sizes[3], groups;
    buffer tensors[TENSORS];
    double *values[TENSORS];
} problem;

static int64_t statistic_of(const problem *p, int64_t element) {
    const int64_t plane = element / p->sizes[2];
    return p->kind == BATCH ? plane % p->sizes[1] : plane / (p->sizes[1] / p->groups);
}

static int64_t parameter_of(const problem *p, int64_t element) {
    return p->kind == LAYER ? element % p->sizes[2] : element / p->sizes[2] % p->sizes[1];
}

static void make_tensors(problem *p, fw_dtype dtype, layout from, layout to) {
    const fw_dtype small = dtype < FW_FLOAT32 && random_below(2) ? FW_FLOAT32 : dtype;
    const int64_t statistics[] = {p->sizes[0], p->groups, 1};
    for (int i = 0; i < TENSORS; i++) {
        if (i == X || i == GRAD || i == RESULT || i == GRAD_X)
            p->tensors[i] = make_buffer(dtype, 3, p->sizes, i < RESULT ? from : to);
        else if (i == MEAN || i == RSTD)
            p->tensors[i] = make_buffer(small,
                                        p->kind == LAYER   ? 3
                                        : p->kind == GROUP ? 2
                                                           : 1,
                                        statistics + (p->kind == BATCH), random_below(EXPANDED));
        else
            p->tensors[i] = make_buffer(small, 1, &p->sizes[p->kind == LAYER ? 2 : 1],
                                        random_below(2) ? CONTIGUOUS : GAPPED);
    }
    // A mean that dwarfs the spread.
    const fw_tensor *x = &p->tensors[X].tensor;
    const bool shifts = dtype == FW_FLOAT32 && from != EXPANDED && random_below(2);
    for (int64_t i = shifts ? fw_element_count(x) : 0; i-- > 0;)
        *(float *)element_at(x, x, i) += 1e4F;
}

static void run(const problem *p) {
    fw_arg t[TENSORS];
    for (int i = 0; i < TENSORS; i++)
        t[i] = fw_arg_tensor(&p->tensors[i].tensor);
    const fw_arg none = fw_arg_none(), small = fw_arg_scalar(fw_float(eps)),
                 yes = fw_arg_scalar(fw_bool(true));
    const fw_arg shape = fw_arg_ints(&p->sizes[2], 1), all = fw_arg_ints((int64_t[]){1, 1, 1}, 3);
    const fw_arg n = fw_arg_scalar(fw_int(p->sizes[0])), c = fw_arg_scalar(fw_int(p->sizes[1])),
                 s = fw_arg_scalar(fw_int(p->sizes[2])), g = fw_arg_scalar(fw_int(p->groups));
    const buffer *forward = &p->tensors[RESULT], *backward = &p->tensors[GRAD_X];
    if (p->kind == LAYER) {
        run_with_outputs("native_layer_norm.out",
                         ARGS(t[X], shape, t[WEIGHT], t[BIAS], small, t[RESULT], t[MEAN], t[RSTD]),
                         forward, 3);
        run_with_outputs("native_layer_norm_backward.out",
                         ARGS(t[GRAD], t[X], shape, t[MEAN], t[RSTD], t[WEIGHT], t[BIAS], all,
                              t[GRAD_X], t[GRAD_WEIGHT], t[GRAD_BIAS]),
                         backward, 3);
    } else if (p->kind == GROUP) {
        run_with_outputs(
            "native_group_norm.out",
            ARGS(t[X], t[WEIGHT], t[BIAS], n, c, s, g, small, t[RESULT], t[MEAN], t[RSTD]), forward,
            3);
        run_with_outputs("native_group_norm_backward.out",
                         ARGS(t[GRAD], t[X], t[MEAN], t[RSTD], t[WEIGHT], n, c, s, g, all,
                              t[GRAD_X], t[GRAD_WEIGHT], t[GRAD_BIAS]),
                         backward, 3);
    } else {
        run_with_outputs("native_batch_norm.out",
                         ARGS(t[X], t[WEIGHT], t[BIAS], none, none, yes, small, small, t[RESULT],
                              t[MEAN], t[RSTD]),
                         forward, 3);
        run_with_outputs("native_batch_norm_backward.out",
                         ARGS(t[GRAD], t[X], t[WEIGHT], none, none, t[MEAN], t[RSTD], yes, small,
                              all, t[GRAD_X], t[GRAD_WEIGHT], t[GRAD_BIAS]),
                         backward, 3);
    }
}

// Sums of terms, and of their sizes. The first are Kahan's, since plain sums of thousands of terms
// are coarser than the float64 results that they judge.
typedef struct {
    double *sums, *sizes, *excesses;
} totals;

static void add(totals to, int64_t index, double term) {
    const double corrected = term - to.excesses[index], sum = to.sums[index] + corrected;
    to.excesses[index] = sum - to.sums[index] - corrected;
    to.sums[index] = sum;
    to.sizes[index] += fabs(term);
}

static void expect_forward(const problem *p, int64_t elements, int64_t statistics, totals *wanted) {
    const double share = (double)statistics / (double)elements, *x = p->values[X];
    for (int64_t i = 0; i < elements; i++)
        add(wanted[MEAN], statistic_of(p, i), x[i] * share);
    for (int64_t i = 0; i < elements; i++)
        add(wanted[RSTD], statistic_of(p, i),
            pow(x[i] - wanted[MEAN].sums[statistic_of(p, i)], 2) * share);
    for (int64_t i = 0; i < statistics; i++)
        wanted[RSTD].sums[i] = wanted[RSTD].sizes[i] = 1 / sqrt(wanted[RSTD].sums[i] + eps);
    for (int64_t i = 0; i < elements; i++) {
        const int64_t k = statistic_of(p, i);
        const double weight = p->values[WEIGHT][parameter_of(p, i)];
        add(wanted[RESULT], i, (x[i] - wanted[MEAN].sums[k]) * wanted[RSTD].sums[k] * weight);
        add(wanted[RESULT], i, p->values[BIAS][parameter_of(p, i)]);
        wanted[RESULT].sizes[i] += fabs(weight);
    }
}

// From the mean and rstd as they were stored. `plain` and `weighted` have room for each.
static void expect_backward(const problem *p, int64_t elements, int64_t statistics, totals *wanted,
                            totals plain, totals weighted) {
    const double share = (double)statistics / (double)elements;
    for (int64_t step = 0; step < 2 * elements; step++) {
        const int64_t i = step % elements, k = statistic_of(p, i), j = parameter_of(p, i);
        const double rstd = p->values[RSTD][k],
                     unit = (p->values[X][i] - p->values[MEAN][k]) * rstd;
        const double grad = p->values[GRAD][i], scaled = grad * p->values[WEIGHT][j];
        if (step < elements) {
            add(plain, k, scaled * share);
            add(weighted, k, scaled * unit * share);
            add(wanted[GRAD_WEIGHT], j, grad * unit);
            add(wanted[GRAD_BIAS], j, grad);
        } else {
            wanted[GRAD_X].sums[i] = rstd * (scaled - plain.sums[k] - unit * weighted.sums[k]);
            wanted[GRAD_X].sizes[i] =
                rstd * (fabs(scaled) + plain.sizes[k] + fabs(unit) * weighted.sizes[k]);
        }
    }
}

static void check(problem *p) {
    totals wanted[TENSORS];
    for (int i = 0; i < TENSORS; i++) {
        const fw_tensor *tensor = &p->tensors[i].tensor;
        p->values[i] = read_all(tensor);
        wanted[i] = (totals){zeros_for(tensor), zeros_for(tensor), zeros_for(tensor)};
    }
    const int64_t elements = fw_element_count(&p->tensors[X].tensor),
                  statistics = fw_element_count(&p->tensors[MEAN].tensor);
    expect_forward(p, elements, statistics, wanted);
    expect_backward(p, elements, statistics, wanted, wanted[X], wanted[GRAD]);
    for (int i = RESULT; i < TENSORS; i++)
        assert_near(&p->tensors[i].tensor, wanted[i].sums, wanted[i].sizes,
                    p->tensors[X].tensor.dtype == FW_FLOAT64 ? 32 : 10);
    for (int i = 0; i < TENSORS; i++) {
        free(p->values[i]);
        free(wanted[i].sums);
        free(wanted[i].sizes);
        free(wanted[i].excesses);
        unguard(p->tensors[i].memory);
    }
}

static void norms_are_within_their_bounds(void **state) {
    (void)state;
    static const int64_t channels[] = {1, 2, 3, 6, 20, 36},
                         positions[] = {1, 3, 9, 32, 49, 130, 500};
    // Rows in pieces, long groups of short planes, many small samples, and several blocks of
    // channels.
    static const int64_t shapes[][3] = {{1, 2, 34001}, {3, 1, 16411}, {1, 250, 140}, {40, 6, 9},
                                        {90, 3, 70},   {17, 36, 1},   {2, 600, 33},  {44, 60, 8}};
    for (uint64_t seed = 0; seed < case_count(210); seed++) {
        seed_random(seed);
        problem p = {seed % KINDS, .sizes = {1 + random_below(3), PICK(channels), PICK(positions)}};
        if (seed % 12 < KINDS)
            memcpy(p.sizes, shapes[seed / 12 % COUNT(shapes)], sizeof p.sizes);
        p.groups =
            p.kind == GROUP ? 1 + random_below(random_below(2) * p.sizes[1] + 1) : p.sizes[1];
        while (p.sizes[1] % p.groups)
            p.groups--;
        const fw_dtype dtype = random_below(2) ? FW_FLOAT32 : FW_FLOAT16 + random_below(4);
        layout from = CONTIGUOUS, to = CONTIGUOUS;
        random_layouts(&from, &to);
        make_tensors(&p, dtype, from, to);
        run(&p);
        check(&p);
    }
}

// Each suits one of the channel norm's ways with small planes.
static void small_planes_are_within_their_bounds(void **state) {
    (void)state;
    static const struct {
        int64_t sizes[3], groups;
        kind kind;
        layout layout;
    } cases[] = {
        // It sums pixels itself: in several blocks, and with groups that straddle its tasks.
        {{3, 48, 9}, 16, GROUP, CHANNELS_LAST},
        {{9, 624, 5}, 8, GROUP, CHANNELS_LAST},
        {{1, 240, 250}, 3, GROUP, CHANNELS_LAST},
        // Instance norms, and a batch of one.
        {{5, 32, 4}, 32, GROUP, CHANNELS_LAST},
        {{5, 33, 16}, 33, GROUP, CONTIGUOUS},
        {{1, 520, 49}, 520, BATCH, CONTIGUOUS}};
    for (uint64_t seed = 0; seed < 4 * COUNT(cases); seed++) {
        seed_random(seed);
        problem p = {cases[seed / 4].kind, .groups = cases[seed / 4].groups};
        memcpy(p.sizes, cases[seed / 4].sizes, sizeof p.sizes);
        make_tensors(&p, FW_FLOAT16 + seed % 4, cases[seed / 4].layout, cases[seed / 4].layout);
        run(&p);
        check(&p);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(norms_are_within_their_bounds),
                                       cmocka_unit_test(small_planes_are_within_their_bounds)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
