// Calls of the sizes that models make must keep 192 threads busy, with the bits and about the
// workspace of one. No such machine is needed: the test counts each worker's claims.
#include "aten/plan.h"
#include "harness.h"

enum { THREADS = 192, MOST_TENSORS = 12 };

// Equally fast workers: the one that has done least claims next. Returns the most tasks of any.
static int64_t busiest_worker(const fw_phase *phase) {
    static fw_claims claims;
    static fw_shares shares[THREADS];
    bool finished[THREADS] = {false};
    const int workers = (int)fw_min(phase->workers, THREADS);
    fw_start_claims(&claims, workers);
    for (int i = 0; i < workers; i++)
        shares[i] = fw_divide_tasks(&claims, 0, phase->task_count, workers, phase->least_claim, i);
    int64_t most = 0, total = 0;
    for (int left = workers; left > 0;) {
        int next = -1;
        for (int i = 0; i < workers; i++)
            if (!finished[i] && (next < 0 || shares[i].claimed < shares[next].claimed))
                next = i;
        if (fw_claim_tasks(&(fw_tasks){.shares = &shares[next]}))
            continue;
        finished[next] = true;
        left--;
        most = fw_max(most, shares[next].claimed);
        total += shares[next].claimed;
    }
    assert_int_equal(total, phase->task_count);
    return most;
}

static double speed_up(const fw_plan *plan) {
    const fw_schedule *schedule = &fw_program_of(plan)->side_by_side;
    double alone = 0, together = 0;
    for (const fw_phase *phase = schedule->phases; phase < schedule->phases + schedule->count;
         phase++) {
        double cost = 0;
        for (int i = 0; i < phase->step_count; i++)
            cost += (double)phase->steps[i].pass->cost;
        alone += cost;
        together += cost * (double)busiest_worker(phase) / (double)phase->task_count;
    }
    return alone / together;
}

static void check(const char *name, const fw_arg *args, size_t count) {
    // Tasks that do not divide evenly cost up to half. Each thread may have blocks that fit its L2.
    enum { LEAST_SPEED_UP = THREADS / 2, BYTES_PER_THREAD = 1 << 20 };
    const fw_runner many = {run_backwards, NULL, THREADS};
    fw_plan *plans[2] = {NULL};
    fw_tensor results[2][MOST_TENSORS] = {{{0}}};
    for (int i = 0; i < 2; i++) {
        const fw_runner *runner = i ? &many : NULL;
        if (fw_plan_create(name, args, count, &(fw_options){.runner = runner}, &plans[i]) !=
                FW_OK ||
            fw_call(name, args, count, results[i], runner) != FW_OK)
            fail_msg("%s", fw_last_error());
    }
    const size_t alone = fw_plan_workspace_size(plans[0], NULL),
                 together = fw_plan_workspace_size(plans[1], &many);
    if (speed_up(plans[1]) < LEAST_SPEED_UP ||
        together > 2 * alone + (size_t)THREADS * BYTES_PER_THREAD)
        fail_msg("%s gains %.0fx, with %zu bytes of workspace", name, speed_up(plans[1]), together);
    for (size_t i = 0; fw_plan_output(plans[0], i); i++) {
        const fw_tensor *result = &results[0][i];
        assert_memory_equal(result->data, results[1][i].data,
                            fw_element_count(result) * fw_dtype_size(result->dtype));
        fw_free(result->data);
        fw_free(results[1][i].data);
    }
    fw_plan_destroy(plans[0]);
    fw_plan_destroy(plans[1]);
}

enum { LARGEST = 1 << 22 };
static float floats[LARGEST];
static int64_t indices[LARGEST];

#define FLOATS(...)                                                                                \
    fw_arg_tensor((fw_tensor[]){fw_contiguous(floats, FW_FLOAT32, SIZES(__VA_ARGS__))})
#define INDICES(...)                                                                               \
    fw_arg_tensor((fw_tensor[]){fw_contiguous(indices, FW_INT64, SIZES(__VA_ARGS__))})
#define INTS(...) fw_arg_ints((int64_t[]){__VA_ARGS__}, COUNT(((int64_t[]){__VA_ARGS__})))
#define INTEGER(value) fw_arg_scalar(fw_int(value))
#define NONE fw_arg_none()
#define EPS fw_arg_scalar(fw_float(1e-5))

static int fill_inputs(void **unused) {
    (void)unused;
    seed_random(0);
    for (int i = 0; i < LARGEST; i++) {
        floats[i] = (float)random_between(-1, 1);
        indices[i] = random_below(1024);
    }
    return 0;
}

static void maps_and_moves(void **unused) {
    (void)unused;
    const fw_tensor half = fw_contiguous(floats, FW_FLOAT32, SIZES(2048, 1024));
    check("gelu", ARGS(FLOATS(4096, 1024), fw_arg_text("none")));
    check("add.Tensor", ARGS(FLOATS(4096, 1024), FLOATS(1024), INTEGER(1)));
    check("cat", ARGS(fw_arg_tensors((fw_tensor[]){half, half}, 2), INTEGER(1)));
    check("_foreach_neg", ARGS(fw_arg_tensors((fw_tensor[]){half, half}, 2)));
}

static void products(void **unused) {
    (void)unused;
    fw_tensor weights = fw_contiguous(floats, FW_FLOAT32, SIZES(3072, 768));
    check("mm", ARGS(FLOATS(1, 3072), fw_arg_tensor(&weights)));
    weights.strides[0] = 1;
    weights.strides[1] = 3072;
    check("mm", ARGS(FLOATS(1, 3072), fw_arg_tensor(&weights)));
    check("addmm", ARGS(FLOATS(768), FLOATS(256, 256), FLOATS(256, 768), INTEGER(1), INTEGER(1)));
}

static void reductions_and_norms(void **unused) {
    (void)unused;
    const fw_arg x = FLOATS(4096, 1024), each = FLOATS(1024), stats = FLOATS(4096, 1);
    check("sum.dim_IntList", ARGS(x, INTS(0), INTEGER(0), NONE));
    check("sum.dim_IntList", ARGS(x, INTS(0, 1), INTEGER(0), NONE));
    check("mse_loss", ARGS(x, x, INTEGER(1)));
    check("_softmax", ARGS(x, INTEGER(1), INTEGER(0)));
    check("native_layer_norm", ARGS(x, INTS(1024), each, each, EPS));
    check("native_layer_norm", ARGS(FLOATS(2, 1 << 21), INTS(1 << 21), NONE, NONE, EPS));
    check("native_layer_norm_backward",
          ARGS(x, x, INTS(1024), stats, stats, each, each, INTS(1, 1, 1)));
    check("native_batch_norm",
          ARGS(FLOATS(16, 64, 64, 64), NONE, NONE, NONE, NONE, INTEGER(1), EPS, EPS));
}

static void indexing_and_sorting(void **unused) {
    (void)unused;
    const fw_arg x = FLOATS(4096, 1024);
    check("index_select", ARGS(x, INTEGER(0), INDICES(4096)));
    check("scatter_add", ARGS(x, INTEGER(1), INDICES(4096, 1024), x));
    check("topk", ARGS(FLOATS(128, 1 << 15), INTEGER(50), INTEGER(1), INTEGER(1), INTEGER(1)));
    check("sort", ARGS(FLOATS(1 << 21), INTEGER(0), INTEGER(0)));
}

static void images(void **unused) {
    (void)unused;
    const fw_arg x = FLOATS(1, 16, 512, 512);
    check("upsample_nearest2d", ARGS(x, INTS(600, 600), NONE, NONE));
    check("upsample_bilinear2d", ARGS(x, INTS(600, 600), INTEGER(0), NONE, NONE));
    check("max_pool2d_with_indices",
          ARGS(x, INTS(3, 3), INTS(2, 2), INTS(1, 1), INTS(1, 1), INTEGER(0)));
    check("reflection_pad2d", ARGS(x, INTS(1, 1, 1, 1)));
}

static void convolutions(void **unused) {
    (void)unused;
    const fw_arg one = INTS(1), zero = INTS(0), no = INTEGER(0), x = FLOATS(8, 32, 96, 96);
    check("convolution", ARGS(x, FLOATS(32, 32, 3, 3), NONE, one, one, one, no, zero, INTEGER(1)));
    check("convolution", ARGS(FLOATS(1, 256, 14, 14), FLOATS(512, 256, 3, 3), NONE, INTS(2), one,
                              one, no, zero, INTEGER(1)));
    check("convolution_backward", ARGS(x, x, FLOATS(32, 32, 3, 3), NONE, one, one, one, no, zero,
                                       INTEGER(1), INTS(1, 1, 1)));
    check("convolution_backward", ARGS(x, x, FLOATS(32, 1, 5, 5), NONE, one, INTS(2), one, no, zero,
                                       INTEGER(32), INTS(1, 1, 1)));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(maps_and_moves),
                                       cmocka_unit_test(products),
                                       cmocka_unit_test(reductions_and_norms),
                                       cmocka_unit_test(indexing_and_sorting),
                                       cmocka_unit_test(images),
                                       cmocka_unit_test(convolutions)};
    return cmocka_run_group_tests(tests, fill_inputs, NULL);
}
