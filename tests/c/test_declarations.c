// What comes from the operators' declarations: the defaults, and the typed functions of aten.h.
#include <fatwood/aten.h>

#include "harness.h"

static float values[] = {1, -2, 3, 4, 5, -6, 7, 8};

static void test_defaults_of_each_type(void **unused) {
    (void)unused;
    const fw_tensor matrix = fw_contiguous(values, FW_FLOAT32, SIZES(1, 2, 4));
    const fw_arg x = fw_arg_tensor(&matrix), two = fw_arg_ints((int64_t[]){2, 2}, 2);
    assert_result(call_for_result("add.Tensor", ARGS(x, x)), 2, -4, 6, 8, 10, -12, 14, 16);
    assert_result(call_for_result("softshrink", ARGS(x)), 0.5F, -1.5F, 2.5F, 3.5F, 4.5F, -5.5F,
                  6.5F, 7.5F);
    assert_result(call_for_result("hardtanh", ARGS(x)), 1, -1, 1, 1, 1, -1, 1, 1);
    assert_result(call_for_result("hardtanh", ARGS(x, fw_arg_scalar(fw_int(0)))), 1, 0, 1, 1, 1, 0,
                  1, 1);
    assert_result(call_for_result("sum", ARGS(x)), 20);
    assert_result(call_for_result("amin", ARGS(x)), -6);
    assert_result(call_for_result("avg_pool2d", ARGS(x, two)), -0.5F, 5.5F);
    assert_refused(fw_call("sum.out", ARGS(x, fw_arg_generator((fw_generator){0}), x), NULL, NULL),
                   FW_ERROR_PARAMETER, "`dtype` must be a dtype");
    const fw_tensor exact = call_for_result("gelu", ARGS(x, fw_arg_text("none")));
    check_new_floats(call_for_result("gelu", ARGS(x)), exact.data, sizeof values);
    fw_free(exact.data);
}

static void test_outputs_follow_the_given_arguments(void **unused) {
    (void)unused;
    float largest[2] = {0};
    int64_t places[2] = {0};
    const fw_tensor x = fw_contiguous(values, FW_FLOAT32, SIZES(1, 2, 4));
    fw_tensor out = fw_contiguous(largest, FW_FLOAT32, SIZES(1, 1, 2));
    const fw_tensor indices = fw_contiguous(places, FW_INT64, SIZES(1, 1, 2));
    const fw_arg args[] = {fw_arg_tensor(&x), fw_arg_ints((int64_t[]){2, 2}, 2),
                           fw_arg_tensor(&out), fw_arg_tensor(&indices)};
    const char *name = "max_pool2d_with_indices.out";
    assert_int_equal(fw_call(name, args, 4, NULL, NULL), FW_OK);
    assert_true(largest[0] == 5 && largest[1] == 8 && places[0] == 4 && places[1] == 7);

    assert_refused(
        fw_call(name, args, 3, NULL, NULL), FW_ERROR_PARAMETER,
        "not 3:\n  max_pool2d_with_indices.out(Tensor self, int[2] kernel_size, int[2] stride=[]");
    assert_refused(fw_call(name, args, 1, NULL, NULL), FW_ERROR_PARAMETER,
                   "takes 4 to 8 arguments");
    out.sizes[2] = 1;
    out.flags = FW_TENSOR_RESIZABLE;
    assert_refused(fw_call(name, args, 4, NULL, NULL), FW_ERROR_PARAMETER, "resize `out`");
}

static void test_typed_functions_in_each_form(void **unused) {
    (void)unused;
    const fw_tensor x = fw_contiguous(values, FW_FLOAT32, SIZES(2, 2));
    fw_tensor y;
    assert_int_equal(fw_aten_mm(&y, &x, &x, NULL), FW_OK);
    assert_int_equal(fw_aten_add__Tensor(&y, &x, fw_int(2), NULL), FW_OK);
    assert_int_equal(fw_aten_sub_out(&y, &y, &x, fw_int(1), NULL), FW_OK);
    assert_result(y, -4, -12, 18, 14);
    assert_refused(fw_aten_mm(&y, &x, NULL, NULL), FW_ERROR_POINTER, "`mat2`");

    fw_tensor results[2];
    assert_int_equal(fw_aten_max_dim(results, &x, 1, false, NULL), FW_OK);
    assert_result(results[0], 1, 4);
    assert_memory_equal(results[1].data, ((int64_t[]){0, 1}), 2 * sizeof(int64_t));
    fw_free(results[1].data);
}

static void test_typed_lists_and_optional_arguments(void **unused) {
    (void)unused;
    const fw_tensor x = fw_contiguous(values, FW_FLOAT32, SIZES(2, 2));
    const fw_scalar three = fw_int(3);
    fw_tensor y, results[2];
    assert_int_equal(fw_aten_clamp(&y, &x, NULL, &three, NULL), FW_OK);
    assert_result(y, 1, -2, 3, 3);
    assert_int_equal(fw_aten_sum_dim_IntList(&y, &x, (int64_t[]){0}, 1, false, NULL, NULL), FW_OK);
    assert_result(y, 4, 2);
    assert_int_equal(fw_aten_sum(&y, &x, &(fw_dtype){FW_FLOAT64}, NULL), FW_OK);
    assert_true(y.dtype == FW_FLOAT64 && *(double *)y.data == 6);
    fw_free(y.data);
    assert_int_equal(fw_aten_div_Scalar_mode(&y, &x, three, "floor", NULL), FW_OK);
    assert_result(y, 0, -1, 1, 1);
    assert_int_equal(fw_aten__foreach_mul_ScalarList(results, (fw_tensor[]){x, x}, 2,
                                                     (fw_scalar[]){three, fw_int(-1)}, 2, NULL),
                     FW_OK);
    assert_result(results[0], 3, -6, 9, 12);
    assert_result(results[1], -1, 2, -3, -4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_defaults_of_each_type),
        cmocka_unit_test(test_outputs_follow_the_given_arguments),
        cmocka_unit_test(test_typed_functions_in_each_form),
        cmocka_unit_test(test_typed_lists_and_optional_arguments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
