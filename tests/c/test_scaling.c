// At ten times the size, a plan and its workspace grow no faster than the data.
#include "harness.h"

static void run_in_turn(void *context, int workers, fw_work *work, void *job) {
    (void)context;
    while (workers-- > 0)
        work(job, workers);
}

static size_t bytes_for(const char *name, const fw_arg *args, size_t count) {
    const fw_runner runner = {run_in_turn, NULL, 4};
    fw_plan *plan = NULL;
    if (fw_plan_create(name, args, count, NULL, &plan) != FW_OK)
        fail_msg("%s", fw_last_error());
    const size_t bytes = fw_plan_size(plan) + fw_plan_workspace_size(plan, &runner);
    fw_plan_destroy(plan);
    return bytes;
}

enum { CALLS = 14 };

static void measure(fw_dtype dtype, const int64_t *sizes, size_t *bytes) {
    const int64_t doubled[] = {2 * sizes[2], 2 * sizes[3]}, halved[] = {sizes[2] / 2, sizes[3] / 2};
    const fw_tensor image = fw_contiguous(NULL, dtype, 4, sizes),
                    indices = fw_contiguous(NULL, FW_INT64, 4, sizes),
                    large = fw_contiguous(NULL, dtype,
                                          SIZES(sizes[0], sizes[1], doubled[0], doubled[1])),
                    grid = fw_contiguous(NULL, dtype, SIZES(sizes[0], sizes[2], sizes[3], 2)),
                    rows = fw_contiguous(NULL, FW_INT64, 1, sizes + 2),
                    left = fw_contiguous(NULL, dtype, 2, sizes + 1),
                    right = fw_contiguous(NULL, dtype, 2, sizes + 2);
    const fw_arg x = fw_arg_tensor(&image), none = fw_arg_none(), no = fw_arg_scalar(fw_int(0)),
                 yes = fw_arg_scalar(fw_int(1)), two = fw_arg_scalar(fw_int(2)),
                 last = fw_arg_scalar(fw_int(-1)), eps = fw_arg_scalar(fw_float(0.1)),
                 threes = fw_arg_ints((int64_t[]){3, 3}, 2),
                 ones = fw_arg_ints((int64_t[]){1, 1}, 2);
    const size_t all[CALLS] = {
        bytes_for("var.correction", ARGS(x, fw_arg_ints((int64_t[]){0, 2}, 2), none, no)),
        bytes_for("cumsum", ARGS(x, two, none)),
        bytes_for("_softmax", ARGS(x, two, no)),
        bytes_for("native_layer_norm", ARGS(x, fw_arg_ints(sizes + 2, 2), none, none, eps)),
        bytes_for("native_batch_norm", ARGS(x, none, none, none, none, yes, eps, eps)),
        bytes_for("sort", ARGS(x, last, no)),
        bytes_for("scatter_add", ARGS(x, two, fw_arg_tensor(&indices), x)),
        bytes_for("index_add", ARGS(x, two, fw_arg_tensor(&rows), x, yes)),
        bytes_for("mm", ARGS(fw_arg_tensor(&left), fw_arg_tensor(&right))),
        bytes_for("_upsample_bicubic2d_aa", ARGS(x, fw_arg_ints(halved, 2), no, none, none)),
        bytes_for("upsample_bilinear2d_backward",
                  ARGS(fw_arg_tensor(&large), fw_arg_ints(doubled, 2), fw_arg_ints(sizes, 4), no,
                       none, none)),
        bytes_for("max_pool2d_with_indices_backward",
                  ARGS(x, x, threes, ones, ones, ones, no, fw_arg_tensor(&indices))),
        bytes_for("grid_sampler_2d_backward",
                  ARGS(x, x, fw_arg_tensor(&grid), no, no, no, fw_arg_ints((int64_t[]){1, 1}, 2))),
        bytes_for("im2col", ARGS(x, threes, ones, ones, ones))};
    memcpy(bytes, all, sizeof all);
}

static void workspace_keeps_pace_with_any_axis(void **unused) {
    (void)unused;
    // A larger call may change to a kernel whose tiles are larger.
    enum { SLACK = 4 << 20 };
    for (int variety = 0; variety < 8; variety++) {
        const fw_dtype dtype = variety / 4 ? FW_BFLOAT16 : FW_FLOAT32;
        int64_t sizes[] = {8, 64, 256, 256};
        size_t usual[CALLS], larger[CALLS];
        measure(dtype, sizes, usual);
        sizes[variety % 4] *= 10;
        measure(dtype, sizes, larger);
        for (int i = 0; i < CALLS; i++)
            if (larger[i] > 10 * usual[i] + SLACK)
                fail_msg("call %d grows from %zu to %zu bytes in variety %d", i, usual[i],
                         larger[i], variety);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(workspace_keeps_pace_with_any_axis)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
