// Large reductions, softmaxes, norms and losses on 192 threads: each of their main passes has a
// task for each, the workspace stays small, and the bits are those of one thread.
#include <stdlib.h>
#include <string.h>

#include "aten/lowering.h"
#include "harness.h"

enum { THREADS = 192, ELEMENTS = 3 << 20 };

static float *numbers;

// Each is a different stretch of the same numbers.
static fw_tensor input(int which, int rank, const int64_t *sizes) {
    return fw_contiguous(numbers + which, FW_FLOAT32, rank, sizes);
}

// The workspace may be 40 KiB for each thread, and `most_bytes` for each element of the first
// argument.
static void check(const char *name, const fw_arg *args, size_t count, int outputs,
                  double most_bytes) {
    const fw_runner runner = {run_backwards, NULL, THREADS};
    const fw_options options = {.runner = &runner};
    const int64_t elements = fw_element_count(args[0].as.tensor);
    fw_plan *plan = NULL;
    assert_int_equal(fw_plan_create(name, args, count, &options, &plan), FW_OK);
    assert_true(fw_plan_max_threads(plan) >= THREADS);
    for (const fw_step *step = fw_program_of(plan)->steps; step; step = step->next)
        if (step->pass->cost >= elements && step->pass->task_count < THREADS)
            fail_msg("%s has a pass of %ld tasks", name, step->pass->task_count);
    assert_in_range(fw_plan_workspace_size(plan, &runner), 0,
                    THREADS * 40960 + most_bytes * (double)elements);
    fw_plan_destroy(plan);

    fw_tensor alone[3], shared[3];
    assert_int_equal(fw_call(name, args, count, alone, NULL), FW_OK);
    assert_int_equal(fw_call(name, args, count, shared, &runner), FW_OK);
    for (int i = 0; i < outputs; i++) {
        if (memcmp(alone[i].data, shared[i].data,
                   fw_element_count(&alone[i]) * fw_dtype_size(alone[i].dtype)) != 0)
            fail_msg("output %d of %s depends on the threads", i, name);
        fw_free(alone[i].data);
        fw_free(shared[i].data);
    }
}

static fw_arg whole(int64_t value) { return fw_arg_scalar(fw_int(value)); }

static void reductions(void **state) {
    (void)state;
    static const int64_t shapes[][3] = {
        {1, 4096, 768}, {1, 32768, 96}, {1, 1 << 20, 3}, {4, 768, 1024}, {1, ELEMENTS, 1}};
    for (size_t i = 0; i < COUNT(shapes); i++) {
        const fw_tensor x = input(0, 3, shapes[i]);
        const fw_arg dim = fw_arg_ints((int64_t[]){1}, 1);
        check("sum.dim_IntList", ARGS(fw_arg_tensor(&x), dim, whole(0), fw_arg_none()), 1, 0.5);
        check("var_mean.correction", ARGS(fw_arg_tensor(&x), dim, whole(1), whole(0)), 2, 0.5);
    }
}

static void losses_need_no_temporary(void **state) {
    (void)state;
    const fw_tensor x = input(0, SIZES(ELEMENTS)), y = input(1, SIZES(ELEMENTS));
    check("mse_loss", ARGS(fw_arg_tensor(&x), fw_arg_tensor(&y), whole(1)), 1, 0);
}

static void softmaxes(void **state) {
    (void)state;
    static const int64_t shapes[][3] = {
        {2, ELEMENTS / 2, 1}, {24, 128000, 1}, {1, ELEMENTS / 2, 2}};
    for (size_t i = 0; i < COUNT(shapes); i++) {
        const fw_tensor x = input(0, 3, shapes[i]), y = input(1, 3, shapes[i]);
        check("_softmax", ARGS(fw_arg_tensor(&x), whole(1), whole(0)), 1, 0.5);
        check("_log_softmax", ARGS(fw_arg_tensor(&x), whole(1), whole(0)), 1, 0.5);
        check("_softmax_backward_data",
              ARGS(fw_arg_tensor(&x), fw_arg_tensor(&y), whole(1), fw_arg_dtype(FW_FLOAT32)), 1, 0);
    }
}

static void layer_norms(void **state) {
    (void)state;
    static const int64_t shapes[][2] = {{1024, 770}, {4096, 768}, {24, 131000}};
    for (size_t i = 0; i < COUNT(shapes); i++) {
        const fw_tensor x = input(0, 2, shapes[i]), grad = input(1, 2, shapes[i]),
                        weight = input(2, 1, shapes[i] + 1), mean = input(3, 1, shapes[i]);
        const fw_arg shape = fw_arg_ints(shapes[i] + 1, 1), w = fw_arg_tensor(&weight),
                     m = fw_arg_tensor(&mean);
        check("native_layer_norm",
              ARGS(fw_arg_tensor(&x), shape, w, w, fw_arg_scalar(fw_float(1e-5))), 3, 0.1);
        check("native_layer_norm_backward",
              ARGS(fw_arg_tensor(&grad), fw_arg_tensor(&x), shape, m, m, w, w,
                   fw_arg_ints((int64_t[]){1, 1, 1}, 3)),
              3, 2);
    }
}

static void channel_norms(void **state) {
    (void)state;
    static const int64_t shapes[][3] = {
        {12, 64, 4096}, {2, 320, 4096}, {384, 512, 16}, {6144, 512, 1}};
    for (size_t i = 0; i < COUNT(shapes); i++) {
        const fw_tensor x = input(0, 3, shapes[i]), weight = input(1, 1, shapes[i] + 1);
        const fw_arg w = fw_arg_tensor(&weight), none = fw_arg_none(),
                     eps = fw_arg_scalar(fw_float(1e-5));
        check("native_batch_norm", ARGS(fw_arg_tensor(&x), w, w, none, none, whole(1), eps, eps), 3,
              1.2);
        check("native_group_norm",
              ARGS(fw_arg_tensor(&x), w, w, whole(shapes[i][0]), whole(shapes[i][1]),
                   whole(shapes[i][2]), whole(32), eps),
              3, 1.2);
    }
}

// One worker takes all steps for a block of channels, and many take a pass for each.
static void group_norms_of_few_pixels(void **state) {
    (void)state;
    fw_tensor x = input(0, SIZES(48, 240, 10, 25)), grad = input(1, SIZES(48, 240, 10, 25));
    x.strides[1] = grad.strides[1] = 1;
    x.strides[2] = grad.strides[2] = 6000;
    x.strides[3] = grad.strides[3] = 240;
    const fw_tensor weight = input(2, SIZES(240)), mean = input(3, SIZES(48, 3));
    const fw_arg w = fw_arg_tensor(&weight), m = fw_arg_tensor(&mean);
    check("native_group_norm",
          ARGS(fw_arg_tensor(&x), w, w, whole(48), whole(240), whole(250), whole(3),
               fw_arg_scalar(fw_float(1e-5))),
          3, 0.5);
    check("native_group_norm_backward",
          ARGS(fw_arg_tensor(&grad), fw_arg_tensor(&x), m, m, w, whole(48), whole(240), whole(250),
               whole(3), fw_arg_ints((int64_t[]){1, 1, 1}, 3)),
          3, 0.5);
}

int main(void) {
    numbers = malloc((ELEMENTS + 4) * sizeof *numbers);
    seed_random(0);
    for (int64_t i = 0; i < ELEMENTS + 4; i++)
        numbers[i] = (float)random_between(-3, 3);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reductions),    cmocka_unit_test(losses_need_no_temporary),
        cmocka_unit_test(softmaxes),     cmocka_unit_test(layer_norms),
        cmocka_unit_test(channel_norms), cmocka_unit_test(group_norms_of_few_pixels)};
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    free(numbers);
    return failures;
}
