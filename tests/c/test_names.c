// Bare names, composites and views, and what a mistake in them says. tests/python/test_c_names.py
// compares their results with PyTorch's.
#include <fatwood/aten.h>
#include <string.h>

#include "harness.h"

static float values[] = {1, 2, 3, 4, 5, 6, 7, 8, 9};

static void test_a_bare_name_picks_by_the_kinds_of_arguments(void **unused) {
    (void)unused;
    const fw_tensor matrix = fw_contiguous(values, FW_FLOAT32, SIZES(2, 2));
    const fw_arg x = fw_arg_tensor(&matrix), two = fw_arg_scalar(fw_int(2));
    assert_result(call_for_result("add", ARGS(x, x)), 2, 4, 6, 8);
    assert_result(call_for_result("aten::add", ARGS(x, two, two)), 5, 6, 7, 8);
    assert_result(call_for_result("pow", ARGS(two, x)), 2, 4, 8, 16);
    assert_result(call_for_result("div", ARGS(x, two, fw_arg_text("floor"))), 0, 1, 1, 2);
    assert_result(call_for_result("sum", ARGS(x)), 10);
    const fw_tensor sums = call_for_result("sum", ARGS(x, fw_arg_ints((int64_t[]){1}, 1)));
    assert_int_equal(fw_call("mul_", ARGS(fw_arg_tensor(&sums), two), NULL, NULL), FW_OK);
    assert_result(sums, 6, 14);
    // max.unary_out would take these, and overwrite the second.
    assert_refused(fw_call("max", ARGS(x, x), &(fw_tensor){0}, NULL), FW_ERROR_PARAMETER,
                   "fit none of these overloads:\n  max(Tensor self) -> Tensor\n  max.dim(");
    assert_refused(fw_call("add.Tensor", ARGS(x, two), NULL, NULL), FW_ERROR_PARAMETER,
                   "`other` must be a tensor");
    assert_refused(fw_call("add", NULL, 2, NULL, NULL), FW_ERROR_POINTER, "`args`");
}

static void test_mistakes_in_names_and_counts(void **unused) {
    (void)unused;
    const char *const nearest[][2] = {{"conv2D", "is conv2d"},
                                      {"layernorm", "is layer_norm"},
                                      {"aten::matmull", "is matmul"},
                                      {"add.tensor", "is add.Tensor"},
                                      {"rms_norm", "is fatwood::rms_norm"},
                                      {"", "The nearest is"},
                                      {"\xff%s%n", "\xff%s%n: no such operator"}};
    for (size_t i = 0; i < COUNT(nearest); i++)
        assert_refused(fw_call(nearest[i][0], NULL, 0, NULL, NULL), FW_ERROR_NOT_FOUND,
                       nearest[i][1]);
    char endless[3000] = "";
    memset(endless, 'a', sizeof endless - 1);
    assert_refused(fw_call(endless, NULL, 0, NULL, NULL), FW_ERROR_NOT_FOUND, "The nearest is");

    const fw_tensor x = fw_contiguous(values, FW_FLOAT32, SIZES(2, 3));
    assert_refused(fw_call("linear", ARGS(fw_arg_tensor(&x)), NULL, NULL), FW_ERROR_PARAMETER,
                   "linear: takes 2 to 3 arguments, not 1:\n"
                   "  linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor");
    assert_refused(
        fw_aten_matmul(NULL, &x, &x, NULL), FW_ERROR_PARAMETER,
        "matmul: `self` of shape [2, 3] cannot be multiplied by `other` of shape [2, 3]");
}

static void test_composites_with_their_defaults(void **unused) {
    (void)unused;
    const fw_tensor image = fw_contiguous(values, FW_FLOAT32, SIZES(1, 3, 3)),
                    filter = fw_contiguous(values, FW_FLOAT32, SIZES(1, 1, 2, 2)),
                    matrix = fw_contiguous(values, FW_FLOAT32, SIZES(2, 2)),
                    row = fw_contiguous((float[]){7, 7}, FW_FLOAT32, SIZES(2));
    const fw_arg x = fw_arg_tensor(&image), w = fw_arg_tensor(&filter);
    assert_result(call_for_result("conv2d", ARGS(x, w)), 37, 47, 67, 77);
    assert_result(
        call_for_result("conv2d", ARGS(x, w, fw_arg_none(), fw_arg_ints((int64_t[]){1}, 1),
                                       fw_arg_text("same"))),
        37, 47, 21, 67, 77, 33, 23, 26, 9);
    assert_result(
        call_for_result("layer_norm", ARGS(fw_arg_tensor(&row), fw_arg_ints(row.sizes, 1))), 0, 0);

    fw_tensor y;
    assert_int_equal(fw_aten_conv2d(&y, &image, &filter, NULL, NULL, 0, NULL, 0, NULL, 0, 1, NULL),
                     FW_OK);
    assert_result(y, 37, 47, 67, 77);
    assert_int_equal(fw_aten_linear(&y, &matrix, &matrix, &row, NULL), FW_OK);
    assert_result(y, 12, 18, 18, 32);
    assert_int_equal(fw_aten_matmul(&y, &row, &matrix, NULL), FW_OK);
    assert_result(y, 28, 42);
    assert_int_equal(fw_aten_softmax(&y, &row, -1, NULL, NULL), FW_OK);
    assert_result(y, 0.5F, 0.5F);
    assert_int_equal(fw_aten_add(&y, &row, &row, fw_int(1), NULL), FW_OK);
    assert_result(y, 14, 14);
}

static void test_composites_are_no_kernels(void **unused) {
    (void)unused;
    size_t index = 0;
    for (const char *name = NULL; (name = fw_operator_name(index)); index++) {
        assert_memory_equal(name, fw_operator_signature(index), strlen(name));
        assert_null(strstr(name, "matmul"));
    }
    assert_non_null(fw_operator_signature(index));
}

// The product of whole numbers is exact, so every layout must give the contiguous one's bits.
static void test_matmul_between_guard_pages(void **unused) {
    (void)unused;
    seed_random(19);
    for (uint64_t trial = 0; trial < case_count(200); trial++) {
        const int64_t outer = 1 + random_below(3), inner = 1 + random_below(3),
                      rows = 1 + random_below(9), depth = 1 + random_below(9),
                      columns = 1 + random_below(20);
        const int64_t shapes[][4] = {{random_below(2) ? outer : 1, inner, rows, depth},
                                     {outer, random_below(2) ? inner : 1, depth, columns},
                                     {outer, inner, rows, columns}};
        buffer x[3];
        for (int i = 0; i < 3; i++) {
            x[i] = make_buffer(FW_FLOAT32, 4, shapes[i],
                               (layout)random_below(i < 2 ? LAYOUT_COUNT : EXPANDED));
            for (int64_t at = 0; at < fw_element_count(&x[i].tensor); at++)
                *(float *)element_at(&x[i].tensor, &x[i].tensor, at) = (float)random_below(9);
        }
        run_in_any_layout("matmul.out",
                          ARGS(fw_arg_tensor(&x[0].tensor), fw_arg_tensor(&x[1].tensor),
                               fw_arg_tensor(&x[2].tensor)),
                          &x[2], 1);
        for (int i = 0; i < 3; i++)
            unguard(x[i].memory);
    }
}

static void test_views_of_views(void **unused) {
    (void)unused;
    fw_tensor x = fw_contiguous(values + 7, FW_FLOAT32, SIZES(8)), y;
    x.strides[0] = -1;
    assert_int_equal(fw_tensor_reshape(&x, &x, SIZES(2, -1)), FW_OK);
    assert_int_equal(fw_tensor_slice(&x, &x, -1, 1, INT64_MAX, 2), FW_OK);
    assert_int_equal(fw_tensor_transpose(&x, &x, 0, -1), FW_OK);
    assert_result(call_for_result("contiguous", ARGS(fw_arg_tensor(&x))), 7, 3, 5, 1);
    assert_refused(fw_tensor_reshape(&y, &x, SIZES(4)), FW_ERROR_PARAMETER, "`contiguous`");
    assert_int_equal(fw_tensor_permute(&y, &x, (int64_t[]){1, 0}, 2), FW_OK);
    assert_int_equal(fw_tensor_select(&y, &y, 0, -1), FW_OK);
    assert_result(call_for_result("contiguous", ARGS(fw_arg_tensor(&y))), 3, 1);
    assert_int_equal(fw_tensor_slice(&y, &y, 0, INT64_MIN, INT64_MAX, INT64_MAX), FW_OK);
    assert_result(call_for_result("contiguous", ARGS(fw_arg_tensor(&y))), 3);
}

static void test_views_check_their_arguments(void **unused) {
    (void)unused;
    const fw_tensor x = fw_contiguous(NULL, FW_FLOAT32, SIZES(2, 3)),
                    bad = fw_contiguous(NULL, FW_FLOAT32, SIZES(-2));
    fw_tensor y = x;
    assert_refused(fw_tensor_transpose(NULL, &x, 0, 1), FW_ERROR_POINTER, "`view` is null");
    assert_refused(fw_tensor_select(&y, NULL, 0, 0), FW_ERROR_POINTER, "`tensor` is null");
    assert_refused(fw_tensor_select(&y, &bad, 0, 0), FW_ERROR_PARAMETER, "negative size");
    assert_refused(fw_tensor_select(&y, &x, 1, 3), FW_ERROR_VALUE, "`index`");
    assert_refused(fw_tensor_transpose(&y, &x, 0, INT64_MIN), FW_ERROR_VALUE, "`dim1`");
    assert_refused(fw_tensor_slice(&y, &x, 0, 0, 1, -1), FW_ERROR_VALUE, "`step`");
    assert_refused(fw_tensor_permute(&y, &x, (int64_t[]){1, -1}, 2), FW_ERROR_VALUE, "twice");
    assert_refused(fw_tensor_permute(&y, &x, NULL, 2), FW_ERROR_POINTER, "`dims`");
    assert_refused(fw_tensor_reshape(&y, &x, 2, NULL), FW_ERROR_POINTER, "`sizes`");
    assert_refused(fw_tensor_reshape(&y, &x, 17, x.sizes), FW_ERROR_PARAMETER, "`rank`");
    assert_refused(fw_tensor_reshape(&y, &x, SIZES(-1, -1)), FW_ERROR_PARAMETER,
                   "has shape [2, 3], which cannot become [-1, -1]");
    assert_refused(fw_tensor_reshape(&y, &x, SIZES(INT64_MAX, INT64_MAX, 6)), FW_ERROR_PARAMETER,
                   "cannot become");
    assert_true(y.rank == 2 && y.sizes[0] == 2 && y.sizes[1] == 3 && y.strides[0] == 3);
    assert_int_equal(fw_tensor_select(&y, &x, 0, 1), FW_OK);
    assert_null(y.data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_bare_name_picks_by_the_kinds_of_arguments),
        cmocka_unit_test(test_mistakes_in_names_and_counts),
        cmocka_unit_test(test_composites_with_their_defaults),
        cmocka_unit_test(test_composites_are_no_kernels),
        cmocka_unit_test(test_matmul_between_guard_pages),
        cmocka_unit_test(test_views_of_views),
        cmocka_unit_test(test_views_check_their_arguments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
