// The resampling and window operators' typed functions, refusals and workspace.
#include <math.h>
#include <string.h>

#include "harness.h"

#define FLOATS(...) ((float[]){__VA_ARGS__})
#define assert_floats(got, ...)                                                                    \
    assert_memory_equal(got, FLOATS(__VA_ARGS__), sizeof FLOATS(__VA_ARGS__))
#define assert_ok(status) assert_int_equal(status, FW_OK)

// `count` elements along the last of `rank` axes.
static fw_tensor row(void *data, fw_dtype dtype, int rank, int64_t count) {
    int64_t sizes[] = {1, 1, 1, 1, 1};
    sizes[rank - 1] = count;
    return fw_contiguous(data, dtype, rank, sizes);
}

typedef fw_status interpolation(const fw_tensor *, const fw_tensor *, bool, const double *,
                                const fw_runner *);

static void test_interpolation(void **unused) {
    (void)unused;
    static const struct {
        interpolation *forward, *backward;
        int rank;
        float second; // Of the four that {0, 4} becomes.
    } modes[] = {{fw_upsample_linear1d, fw_upsample_linear1d_backward, 3, 1},
                 {fw_upsample_bilinear2d, fw_upsample_bilinear2d_backward, 4, 1},
                 {fw_upsample_trilinear3d, fw_upsample_trilinear3d_backward, 5, 1},
                 {fw_upsample_bicubic2d, fw_upsample_bicubic2d_backward, 4, 0.90625F},
                 {fw_upsample_bilinear2d_aa, fw_upsample_bilinear2d_aa_backward, 4, 1},
                 {fw_upsample_bicubic2d_aa, fw_upsample_bicubic2d_aa_backward, 4, 29.0F / 35}};
    for (size_t i = 0; i < COUNT(modes); i++) {
        float x[] = {0, 4}, y[4] = {0};
        const fw_tensor small = row(x, FW_FLOAT32, modes[i].rank, 2),
                        large = row(y, FW_FLOAT32, modes[i].rank, 4);
        assert_ok(modes[i].forward(&large, &small, false, NULL, NULL));
        assert_true(fabsf(y[1] - modes[i].second) < 1e-6);
        memcpy(y, FLOATS(0, 4, 0, 0), sizeof y);
        assert_ok(modes[i].backward(&small, &large, false, NULL, NULL));
        assert_true(fabsf(x[1] - modes[i].second) < 1e-6);
        assert_refused(modes[i].forward(&large, &small, false, (double[]){NAN, 1, 1}, NULL),
                       FW_ERROR_VALUE, "must be finite");
        assert_refused(modes[i].forward(&large, &large, false, NULL, NULL), FW_ERROR_OVERLAP,
                       "would overwrite `self`");
        assert_floats(y, 0, 4, 0, 0);
    }
}

static void test_grid_sampling(void **unused) {
    (void)unused;
    for (int rank = 4; rank <= 5; rank++) {
        float x[] = {2, 6}, point[3] = {0.5F}, y[1] = {0}, dx[2] = {0}, slopes[3] = {0};
        const fw_tensor input = row(x, FW_FLOAT32, rank, 2),
                        grid = row(point, FW_FLOAT32, rank, rank - 2),
                        out = row(y, FW_FLOAT32, rank, 1),
                        grad_input = row(dx, FW_FLOAT32, rank, 2),
                        grad_grid = row(slopes, FW_FLOAT32, rank, rank - 2);
        assert_ok(fw_grid_sampler(&out, &input, &grid, FW_GRID_LINEAR, FW_GRID_ZEROS, true, NULL));
        assert_floats(y, 5);
        assert_ok(fw_grid_sampler_backward(NULL, &grad_grid, &out, &input, &grid, FW_GRID_LINEAR,
                                           FW_GRID_ZEROS, true, NULL));
        assert_floats(slopes, 10, 0, 0);
        assert_ok(fw_grid_sampler_backward(&grad_input, &grad_grid, &out, &input, &grid,
                                           FW_GRID_LINEAR, FW_GRID_ZEROS, true, NULL));
        assert_floats(dx, 1.25F, 3.75F);
        assert_refused(fw_grid_sampler(&out, &input, &grid, 3, FW_GRID_ZEROS, true, NULL),
                       FW_ERROR_VALUE, "`interpolation_mode` is 3");
        assert_refused(fw_grid_sampler_backward(&grad_input, &grad_grid, &input, &input, &grid,
                                                FW_GRID_LINEAR, FW_GRID_ZEROS, true, NULL),
                       FW_ERROR_PARAMETER, "`grad_output` has shape");
    }
}

static void test_pooling(void **unused) {
    (void)unused;
    for (int axes = 2; axes <= 3; axes++) {
        float x[] = {1, 3, 8, 4}, y[2] = {0}, dx[4] = {0};
        int64_t places[2] = {0};
        const fw_tensor self = row(x, FW_FLOAT32, axes + 1, 4),
                        out = row(y, FW_FLOAT32, axes + 1, 2),
                        indices = row(places, FW_INT64, axes + 1, 2),
                        grad_input = row(dx, FW_FLOAT32, axes + 1, 4);
        fw_window window = {.axes = axes, .kernel_size = {1, 1, 1}};
        window.kernel_size[axes - 1] = 2;
        for (int adaptive = 0; adaptive < 2; adaptive++) {
            assert_ok(adaptive ? fw_adaptive_max_pool(&out, &indices, &self, axes, NULL)
                               : fw_max_pool(&out, &indices, &self, &window, NULL));
            assert_ok(adaptive
                          ? fw_adaptive_max_pool_backward(&grad_input, &out, &indices, axes, NULL)
                          : fw_max_pool_backward(&grad_input, &out, &indices, &window, NULL));
            assert_floats(dx, 0, 3, 8, 0);
            assert_ok(adaptive ? fw_adaptive_avg_pool(&out, &self, axes, NULL)
                               : fw_avg_pool(&out, &self, &window, NULL));
            assert_ok(adaptive ? fw_adaptive_avg_pool_backward(&grad_input, &out, axes, NULL)
                               : fw_avg_pool_backward(&grad_input, &out, &window, NULL));
            assert_floats(dx, 1, 1, 3, 3);
        }
        assert_refused(fw_avg_pool(&out, &self, NULL, NULL), FW_ERROR_POINTER, "`window` is null");
        assert_refused(fw_adaptive_avg_pool(&out, &self, 1, NULL), FW_ERROR_VALUE,
                       "none for 1 axes");
        assert_refused(fw_max_pool(&out, &out, &self, &window, NULL), FW_ERROR_TYPE, "`indices`");
        assert_refused(fw_max_pool_backward(&grad_input, &self, &indices, &window, NULL),
                       FW_ERROR_PARAMETER, "`grad_output` has shape");
        window.padding[0] = 1;
        assert_refused(fw_avg_pool(&out, &self, &window, NULL), FW_ERROR_VALUE, "more than half");
        window = (fw_window){.axes = axes, .kernel_size = {1, 5, 5}};
        assert_refused(fw_max_pool(&out, &indices, &self, &window, NULL), FW_ERROR_VALUE,
                       "does not fit");
        window.dilation[0] = 2;
        assert_refused(fw_avg_pool(&out, &self, &window, NULL), FW_ERROR_VALUE,
                       "cannot be dilated");
        assert_floats(y, 2, 6);
    }
}

static void test_padding(void **unused) {
    (void)unused;
    const int64_t widths[6] = {1, 0};
    for (int axes = 1; axes <= 3; axes++) {
        float x[] = {1, 2}, y[3] = {0}, dx[2] = {0};
        const fw_tensor self = row(x, FW_FLOAT32, axes + 1, 2),
                        out = row(y, FW_FLOAT32, axes + 1, 3),
                        grad_input = row(dx, FW_FLOAT32, axes + 1, 2);
        assert_ok(fw_reflection_pad(&out, &self, axes, widths, NULL));
        assert_ok(fw_reflection_pad_backward(&grad_input, &out, axes, widths, NULL));
        assert_floats(dx, 1, 4);
        assert_ok(fw_replication_pad(&out, &self, axes, widths, NULL));
        assert_ok(fw_replication_pad_backward(&grad_input, &out, axes, widths, NULL));
        assert_floats(dx, 2, 2);
        assert_refused(fw_reflection_pad(&out, &self, axes, (int64_t[6]){2, -1}, NULL),
                       FW_ERROR_VALUE, "too much");
        assert_refused(fw_replication_pad(&out, &self, axes, NULL, NULL), FW_ERROR_POINTER,
                       "`padding` is null");
    }
}

static void test_unfolding_and_shuffling(void **unused) {
    (void)unused;
    float x[] = {1, 2, 3, 4}, y[6] = {0}, z[4] = {0};
    const fw_tensor image = row(x, FW_FLOAT32, 3, 4), folded = row(z, FW_FLOAT32, 3, 4),
                    columns = fw_contiguous(y, FW_FLOAT32, SIZES(2, 3));
    const fw_window window = {.axes = 2, .kernel_size = {1, 2}};
    assert_ok(fw_im2col(&columns, &image, &window, NULL));
    assert_ok(fw_col2im(&folded, &columns, &window, NULL));
    assert_floats(z, 1, 4, 6, 4);

    const fw_tensor deep = fw_contiguous(x, FW_FLOAT32, SIZES(1, 4, 1, 1)),
                    mixed = fw_contiguous(y, FW_FLOAT32, SIZES(1, 4, 1, 1)),
                    wide = fw_contiguous(z, FW_FLOAT32, SIZES(1, 1, 2, 2));
    assert_ok(fw_channel_shuffle(&mixed, &deep, 2, NULL));
    assert_ok(fw_pixel_shuffle(&wide, &mixed, 2, NULL));
    assert_ok(fw_pixel_unshuffle(&deep, &wide, 2, NULL));
    assert_floats(x, 1, 3, 2, 4);
    assert_refused(fw_channel_shuffle(&mixed, &deep, 3, NULL), FW_ERROR_PARAMETER,
                   "not a multiple of 3");
}

static void assert_small_workspace(const char *name, const fw_arg *args, size_t count) {
    fw_plan *plan = NULL;
    assert_ok(fw_plan_create(name, args, count, NULL, &plan));
    if (fw_plan_workspace_size(plan, NULL) > 4 << 20)
        fail_msg("%s takes %zu bytes", name, fw_plan_workspace_size(plan, NULL));
    fw_plan_destroy(plan);
}

#define PLAN(name, ...)                                                                            \
    assert_small_workspace(name, (fw_arg[]){__VA_ARGS__}, COUNT(((fw_arg[]){__VA_ARGS__})))
#define LIST(...) fw_arg_ints((int64_t[]){__VA_ARGS__}, COUNT(((int64_t[]){__VA_ARGS__})))

// The tensors have 2 GiB, and their strides make every buffer necessary.
static void test_workspace_does_not_grow_with_the_tensor(void **unused) {
    (void)unused;
    fw_tensor large = fw_contiguous(NULL, FW_BFLOAT16, SIZES(1, 8, 512, 512, 512)),
              half = fw_contiguous(NULL, FW_BFLOAT16, SIZES(1, 8, 256, 256, 256)), places = half;
    places.dtype = FW_INT64;
    for (int axis = 0; axis < 5; axis++)
        large.strides[axis] *= 2;
    const fw_arg x = fw_arg_tensor(&large), y = fw_arg_tensor(&half), none = fw_arg_none(),
                 no = fw_arg_scalar(fw_bool(false));
    PLAN("upsample_trilinear3d", x, LIST(700, 700, 700), no, none, none, none);
    PLAN("upsample_trilinear3d_backward", x, LIST(512, 512, 512), LIST(1, 8, 300, 300, 300), no,
         none, none, none);
    PLAN("avg_pool3d", x, LIST(3), LIST(1), LIST(1), no, no, none);
    PLAN("_adaptive_avg_pool3d_backward", y, x);
    PLAN("max_pool3d_with_indices", x, LIST(3), LIST(3), LIST(1), LIST(1), no);
    PLAN("replication_pad3d_backward", x, y, LIST(128, 128, 128, 128, 128, 128));
    fw_tensor plane = fw_contiguous(NULL, FW_BFLOAT16, SIZES(8, 4096, 4096));
    half = fw_contiguous(NULL, FW_BFLOAT16, SIZES(8, 2048, 2048));
    places = fw_contiguous(NULL, FW_INT64, SIZES(8, 2048, 2048));
    PLAN("adaptive_max_pool2d_backward", y, fw_arg_tensor(&plane), fw_arg_tensor(&places));
    plane = fw_contiguous(NULL, FW_FLOAT32, SIZES(1, 1, 1 << 28));
    PLAN("upsample_linear1d", fw_arg_tensor(&plane), LIST(1 << 29), no, none);
}

static void test_an_absurd_size_is_refused_before_any_table_is_made(void **unused) {
    (void)unused;
    const fw_tensor x = fw_contiguous(NULL, FW_FLOAT32, SIZES(1, 9, 4, 4));
    for (int axis = 0; axis < 2; axis++) {
        const int64_t sizes[] = {axis ? 3 : 1 << 30, axis ? INT64_C(1) << 40 : 3};
        const fw_arg args[] = {fw_arg_tensor(&x), fw_arg_ints(sizes, 2)};
        fw_plan *plan = NULL;
        assert_refused(fw_plan_create("_adaptive_avg_pool2d", args, 2, NULL, &plan),
                       FW_ERROR_NOT_SUPPORTED, "too long");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_interpolation),
        cmocka_unit_test(test_grid_sampling),
        cmocka_unit_test(test_pooling),
        cmocka_unit_test(test_padding),
        cmocka_unit_test(test_unfolding_and_shuffling),
        cmocka_unit_test(test_workspace_does_not_grow_with_the_tensor),
        cmocka_unit_test(test_an_absurd_size_is_refused_before_any_table_is_made),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
