// The ways to call: by name, by plan and by typed function, in each form, and through DLPack.
#include <fatwood/dlpack.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

#define assert_floats(array, ...)                                                                  \
    assert_memory_equal(array, ((float[]){__VA_ARGS__}), sizeof((float[]){__VA_ARGS__}))

static void test_a_functional_call_allocates_its_result(void **unused) {
    (void)unused;
    const fw_tensor one = fw_contiguous((float[]){1}, FW_FLOAT32, SIZES(1));
    const fw_tensor column = fw_contiguous((int16_t[]){1, 2}, FW_INT16, SIZES(2, 1));
    const fw_tensor row = fw_contiguous((float[]){3, 4, 5}, FW_FLOAT32, SIZES(3));
    const fw_arg args[] = {fw_arg_tensor(&one), fw_arg_tensor(&column), fw_arg_tensor(&row),
                           fw_arg_scalar(fw_bool(true))};
    fw_tensor result;
    assert_int_equal(fw_call("aten::addcmul", args, COUNT(args), &result, NULL), FW_OK);
    assert_true(result.dtype == FW_FLOAT32 && result.rank == 2 && result.strides[0] == 3);
    assert_floats(result.data, 4, 5, 6, 7, 9, 11);
    fw_free(result.data);
}

static void test_typed_pointwise_functions(void **unused) {
    (void)unused;
    float y[2];
    const fw_tensor a = fw_contiguous((float[]){0, 8}, FW_FLOAT32, SIZES(2)),
                    b = fw_contiguous((float[]){4, 2}, FW_FLOAT32, SIZES(2));
    const fw_tensor w = fw_contiguous((float[]){0.25F, 0.5F}, FW_FLOAT32, SIZES(2)),
                    out = fw_contiguous(y, FW_FLOAT32, SIZES(2));
    assert_int_equal(fw_lerp(&out, &a, &b, &w, NULL), FW_OK);
    assert_floats(y, 1, 5);
    assert_int_equal(fw_lerp_scalar(&out, &out, &b, fw_float(0.5), NULL), FW_OK);
    assert_floats(y, 2.5F, 3.5F);
    assert_int_equal(fw_addcdiv(&out, &a, &b, &w, fw_int(2), NULL), FW_OK);
    assert_floats(y, 32, 16);
    assert_int_equal(fw_addcmul(&out, &a, &b, &w, fw_int(2), NULL), FW_OK);
    assert_floats(y, 2, 10);
    assert_int_equal(fw_sigmoid_backward(&out, &b, &w, NULL), FW_OK);
    assert_floats(y, 0.75F, 0.5F);
    assert_int_equal(fw_sigmoid(&out, &a, NULL), FW_OK);
    assert_floats(y, 0.5F);
}

static void test_typed_resampling_functions(void **unused) {
    (void)unused;
    typedef fw_status function(const fw_tensor *, const fw_tensor *, const double *,
                               const fw_runner *);
    function *const functions[][4] = {
        {fw_upsample_nearest1d, fw_upsample_nearest1d_backward, fw_upsample_nearest_exact1d,
         fw_upsample_nearest_exact1d_backward},
        {fw_upsample_nearest2d, fw_upsample_nearest2d_backward, fw_upsample_nearest_exact2d,
         fw_upsample_nearest_exact2d_backward},
        {fw_upsample_nearest3d, fw_upsample_nearest3d_backward, fw_upsample_nearest_exact3d,
         fw_upsample_nearest_exact3d_backward}};
    for (int axes = 1; axes <= 3; axes++) {
        float y[5], g[3];
        const int64_t *short_sizes = (int64_t[]){1, 1, 1, 1, 3},
                      *long_sizes = (int64_t[]){1, 1, 1, 1, 5};
        const fw_tensor x =
            fw_contiguous((float[]){1, 2, 3}, FW_FLOAT32, axes + 2, short_sizes + 3 - axes);
        const fw_tensor grad = fw_contiguous(g, FW_FLOAT32, axes + 2, x.sizes),
                        out = fw_contiguous(y, FW_FLOAT32, axes + 2, long_sizes + 3 - axes);
        function *const *f = functions[axes - 1];
        assert_int_equal(f[0](&out, &x, NULL, NULL) | f[1](&grad, &out, NULL, NULL), FW_OK);
        assert_floats(y, 1, 1, 2, 2, 3);
        assert_floats(g, 2, 4, 3);
        assert_int_equal(f[2](&out, &x, NULL, NULL) | f[3](&grad, &out, NULL, NULL), FW_OK);
        assert_floats(y, 1, 1, 2, 3, 3);
        assert_floats(g, 2, 2, 6);
        assert_int_equal(f[0](&out, &x, (double[]){3, 3, 3}, NULL), FW_OK);
        assert_floats(y, 1, 1, 1, 2, 2);
    }
}

typedef struct {
    fw_dtype dtype;
    int rank; // -1 for a Python number.
} operand;

static fw_dtype promoted(operand a, operand b, fw_dtype default_dtype) {
    fw_tensor x = fw_contiguous(NULL, a.dtype, a.rank > 0, (int64_t[]){2}),
              y = fw_contiguous(NULL, b.dtype, b.rank > 0, (int64_t[]){2});
    x.flags = a.rank < 0 ? FW_TENSOR_NUMBER : 0;
    y.flags = b.rank < 0 ? FW_TENSOR_NUMBER : 0;
    const fw_arg args[] = {fw_arg_tensor(&x), fw_arg_tensor(&y), fw_arg_tensor(&y),
                           fw_arg_scalar(fw_int(1))};
    fw_plan *plan = NULL;
    assert_int_equal(
        fw_plan_create("addcmul", args, 4, &(fw_options){.default_dtype = default_dtype}, &plan),
        FW_OK);
    const fw_dtype dtype = fw_plan_output(plan, 0)->dtype;
    assert_null(fw_plan_output(plan, 1));
    fw_plan_destroy(plan);
    return dtype;
}

// The Python tests compare all pairs with PyTorch, but cannot pass numbers as tensors.
static void test_python_numbers_count_least_in_promotion(void **unused) {
    (void)unused;
    const operand real = {FW_FLOAT64, -1}, whole = {FW_INT64, -1}, imaginary = {FW_COMPLEX128, -1};
    assert_int_equal(promoted((operand){FW_FLOAT16, 0}, (operand){FW_FLOAT64, 0}, 0), FW_FLOAT64);
    assert_int_equal(promoted((operand){FW_FLOAT16, 0}, real, 0), FW_FLOAT16);
    assert_int_equal(promoted((operand){FW_INT32, 1}, (operand){FW_FLOAT64, 0}, 0), FW_FLOAT64);
    assert_int_equal(promoted((operand){FW_INT32, 1}, real, 0), FW_FLOAT32);
    assert_int_equal(promoted((operand){FW_INT32, 1}, real, FW_FLOAT64), FW_FLOAT64);
    assert_int_equal(promoted((operand){FW_UINT8, 0}, whole, 0), FW_UINT8);
    assert_int_equal(promoted((operand){FW_BOOL, 1}, whole, 0), FW_INT64);
    assert_int_equal(promoted((operand){FW_INT8, 1}, imaginary, 0), FW_COMPLEX64);
    assert_int_equal(promoted((operand){FW_FLOAT64, 1}, imaginary, 0), FW_COMPLEX128);
}

enum { SHARED_SIDE = 400, SHARERS = 4 };

typedef struct {
    const fw_plan *plan;
    const fw_runner *pool;
    float x[SHARED_SIDE][SHARED_SIDE], y[SHARED_SIDE][SHARED_SIDE];
    fw_status status;
} sharer;

static void *run_shared_plan(void *context) {
    sharer *own = context;
    const size_t size = fw_plan_workspace_size(own->plan, own->pool);
    void *workspace = malloc(size);
    for (int i = 0; i < 20; i++)
        own->status |= fw_plan_run(own->plan, (void *[]){own->x, own->x, own->y}, 3, workspace,
                                   size, own->pool);
    free(workspace);
    return NULL;
}

static void test_threads_share_a_plan_and_a_pool(void **unused) {
    (void)unused;
    const fw_tensor x = fw_contiguous(NULL, FW_FLOAT32, SIZES(SHARED_SIDE, SHARED_SIDE));
    fw_tensor flipped = x;
    flipped.strides[0] = 1;
    flipped.strides[1] = SHARED_SIDE;
    const fw_arg args[] = {fw_arg_tensor(&x), fw_arg_tensor(&flipped), fw_arg_scalar(fw_int(1))};
    fw_plan *plan = NULL;
    fw_runner *pool = NULL;
    assert_int_equal(fw_plan_create("lerp.Scalar", args, 3, NULL, &plan) |
                         fw_thread_pool_create(3, &pool),
                     FW_OK);
    assert_true(fw_plan_max_threads(plan) >= 3);
    static sharer sharers[SHARERS];
    pthread_t threads[SHARERS];
    for (int t = 0; t < SHARERS; t++) {
        sharers[t].plan = plan;
        sharers[t].pool = pool;
        for (int i = 0; i < SHARED_SIDE * SHARED_SIDE; i++)
            sharers[t].x[i / SHARED_SIDE][i % SHARED_SIDE] = (float)(i + t);
        pthread_create(&threads[t], NULL, run_shared_plan, &sharers[t]);
    }
    for (int t = 0; t < SHARERS; t++) {
        pthread_join(threads[t], NULL);
        assert_int_equal(sharers[t].status, FW_OK);
        for (int i = 0; i < SHARED_SIDE * SHARED_SIDE; i++)
            assert_true(sharers[t].y[i % SHARED_SIDE][i / SHARED_SIDE] == (float)(i + t));
    }
    fw_thread_pool_destroy(pool);
    fw_plan_destroy(plan);
}

static void test_a_plan_fits_in_the_advertised_storage(void **unused) {
    (void)unused;
    const fw_tensor x = fw_contiguous(NULL, FW_FLOAT32, SIZES(1, 1, 1));
    const fw_arg args[] = {fw_arg_tensor(&x), fw_arg_ints(x.sizes, 1), fw_arg_none()};
    const guarded storage = guard(FW_PLAN_STORAGE);
    const fw_options options = {.storage = storage.start, .storage_size = storage.size};
    for (size_t count = 1; count <= 3; count += 2) {
        fw_plan *plan = NULL;
        assert_int_equal(fw_plan_create(count == 1 ? "sigmoid" : "upsample_nearest1d", args, count,
                                        &options, &plan),
                         FW_OK);
        assert_in_range(plan, storage.start, storage.start + storage.size);
        fw_plan_destroy(plan);
    }
    unguard(storage);
}

static void test_dlpack_round_trip(void **unused) {
    (void)unused;
    for (fw_dtype dtype = 0; dtype < FW_DTYPE_COUNT; dtype++) {
        buffer original = make_buffer(dtype, SIZES(2, 3, 4), GAPPED);
        DLTensor view = {0};
        fw_tensor back = {0};
        assert_int_equal(fw_to_dlpack(&original.tensor, &view), FW_OK);
        assert_int_equal(fw_from_dlpack(&view, &back), FW_OK);
        assert_true(back.data == original.tensor.data && back.dtype == dtype && back.rank == 3);
        assert_memory_equal(back.strides, original.tensor.strides, sizeof back.strides);
        unguard(original.memory);
    }
    float values[8];
    DLTensor view = {values, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, (int64_t[]){2, 3}, NULL, 8};
    fw_tensor tensor = {0};
    assert_int_equal(fw_from_dlpack(&view, &tensor), FW_OK);
    assert_true(tensor.data == values + 2 && tensor.strides[0] == 3 && tensor.dtype == FW_FLOAT32);
    view.dtype.lanes = 4;
    assert_refused(fw_from_dlpack(&view, &tensor), FW_ERROR_TYPE, "dtype");
    view.device.device_type = kDLCUDA;
    assert_refused(fw_from_dlpack(&view, &tensor), FW_ERROR_NOT_SUPPORTED, "host memory");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_functional_call_allocates_its_result),
        cmocka_unit_test(test_typed_pointwise_functions),
        cmocka_unit_test(test_typed_resampling_functions),
        cmocka_unit_test(test_python_numbers_count_least_in_promotion),
        cmocka_unit_test(test_threads_share_a_plan_and_a_pool),
        cmocka_unit_test(test_a_plan_fits_in_the_advertised_storage),
        cmocka_unit_test(test_dlpack_round_trip),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
