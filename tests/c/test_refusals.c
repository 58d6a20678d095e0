// Bad input gets a status and a message that names the cause, and nothing is written.
#include <stdlib.h>
#include <string.h>

#include "harness.h"

static _Alignas(16) char memory[4][4096];

static fw_tensor view(int slot, fw_dtype dtype, int rank, const int64_t *sizes) {
    return fw_contiguous(memory[slot], dtype, rank, sizes);
}

static int fill_memory(void **unused) {
    (void)unused;
    memset(memory, 0x3C, sizeof memory);
    return 0;
}

static int check_memory_is_untouched(void **unused) {
    (void)unused;
    int touched = 0;
    for (size_t i = 0; i < sizeof memory; i++)
        touched |= ((char *)memory)[i] != 0x3C;
    return touched;
}

static void test_bad_calls(void **unused) {
    (void)unused;
    const fw_tensor x = view(0, FW_FLOAT32, SIZES(4));
    const fw_arg args[] = {fw_arg_tensor(&x), fw_arg_tensor(&x), fw_arg_none()};
    fw_plan *plan = NULL;
    assert_refused(fw_call("nonesuch", args, 1, NULL, NULL), FW_ERROR_NOT_FOUND, "nonesuch");
    assert_refused(fw_call(NULL, args, 1, NULL, NULL), FW_ERROR_POINTER, "`name`");
    assert_refused(fw_call("sigmoid_", args, 2, NULL, NULL), FW_ERROR_PARAMETER,
                   "sigmoid_: takes 1");
    assert_refused(fw_call("sigmoid_", NULL, 1, NULL, NULL), FW_ERROR_POINTER, "`args`");
    assert_refused(fw_call("sigmoid", args, 1, NULL, NULL), FW_ERROR_POINTER, "`results`");
    assert_refused(fw_call("lerp_.Scalar", args, 3, NULL, NULL), FW_ERROR_PARAMETER,
                   "`weight` must be a scalar");
    assert_refused(fw_call("sigmoid.out", args + 1, 2, NULL, NULL), FW_ERROR_PARAMETER,
                   "`out` must be a tensor");
    assert_refused(fw_plan_create("sigmoid", args, 1, &(fw_options){.tier = 9}, &plan),
                   FW_ERROR_NOT_SUPPORTED, "`tier`");
    assert_refused(
        fw_plan_create("sigmoid", args, 1, &(fw_options){.default_dtype = FW_INT8}, &plan),
        FW_ERROR_TYPE, "int8");
    assert_refused(
        fw_plan_create("sigmoid", args, 1, &(fw_options){.default_dtype = (fw_dtype)255}, &plan),
        FW_ERROR_TYPE, "unknown");
    assert_refused(fw_plan_run(NULL, NULL, 0, NULL, 0, NULL), FW_ERROR_POINTER, "`plan`");
    assert_refused(fw_thread_pool_create(-1, &(fw_runner *){NULL}), FW_ERROR_VALUE, "`threads`");
}

static void test_bad_descriptors(void **unused) {
    (void)unused;
    const fw_tensor good = view(0, FW_FLOAT32, SIZES(2, 2));
    assert_refused(fw_sigmoid(&good, NULL, NULL), FW_ERROR_POINTER, "`self` is null");
    fw_tensor bad = view(1, FW_FLOAT32, 17, NULL);
    assert_refused(fw_sigmoid(&good, &bad, NULL), FW_ERROR_PARAMETER, "`self` has a rank");
    bad = view(1, 77, SIZES(2, 2));
    assert_refused(fw_sigmoid(&bad, &good, NULL), FW_ERROR_TYPE, "`out` has an unknown dtype");
    bad = view(1, FW_FLOAT32, SIZES(2, -2));
    assert_refused(fw_sigmoid(&good, &bad, NULL), FW_ERROR_PARAMETER, "negative size");
    bad = view(1, FW_FLOAT32, SIZES(INT64_MAX, INT64_MAX));
    assert_refused(fw_sigmoid(&good, &bad, NULL), FW_ERROR_VALUE, "2^56");
    bad = view(1, FW_FLOAT32, SIZES(2, 2));
    bad.strides[0] = INT64_MIN;
    assert_refused(fw_sigmoid(&good, &bad, NULL), FW_ERROR_VALUE, "2^56");
    bad = fw_contiguous(NULL, FW_FLOAT32, SIZES(2, 2));
    assert_refused(fw_sigmoid(&good, &bad, NULL), FW_ERROR_POINTER, "`self` is null");
    bad.data = memory[1] + 1;
    bad.dtype = FW_INT32;
    assert_refused(fw_sigmoid(&good, &bad, NULL), FW_ERROR_POINTER, "misaligned");
    // Each is within the limit, but not their broadcast.
    const fw_tensor tall = view(1, FW_FLOAT32, SIZES(INT64_C(1) << 40, 1)),
                    wide = view(2, FW_FLOAT32, SIZES(INT64_C(1) << 40));
    assert_refused(fw_call("sigmoid_backward",
                           (fw_arg[]){fw_arg_tensor(&tall), fw_arg_tensor(&wide)}, 2, &bad, NULL),
                   FW_ERROR_VALUE, "2^56");
}

static void test_pointwise_conditions(void **unused) {
    (void)unused;
    const fw_tensor row = view(0, FW_FLOAT32, SIZES(3)), grid = view(1, FW_FLOAT32, SIZES(2, 3)),
                    two = view(2, FW_FLOAT32, SIZES(2));
    const fw_tensor ints = view(2, FW_INT8, SIZES(3)), doubles = view(3, FW_FLOAT64, SIZES(3)),
                    numbers = view(3, FW_COMPLEX64, SIZES(3));
    assert_refused(fw_lerp(&row, &row, &row, &grid, NULL), FW_ERROR_PARAMETER,
                   "[2, 3], but `out` has [3]");
    assert_refused(
        fw_call("lerp_.Tensor",
                (fw_arg[]){fw_arg_tensor(&row), fw_arg_tensor(&grid), fw_arg_tensor(&row)}, 3, NULL,
                NULL),
        FW_ERROR_PARAMETER, "`self` has [3]");
    assert_refused(fw_lerp(&row, &row, &two, &row, NULL), FW_ERROR_PARAMETER,
                   "`end` has shape [2]");
    assert_refused(fw_lerp(&row, &row, &doubles, &row, NULL), FW_ERROR_TYPE, "`end` is float64");
    assert_refused(fw_lerp(&row, &row, &row, &doubles, NULL), FW_ERROR_TYPE, "`weight` is float64");
    assert_refused(fw_lerp(&doubles, &row, &row, &row, NULL), FW_ERROR_TYPE, "cannot be cast");
    assert_refused(fw_lerp(&ints, &ints, &ints, &ints, NULL), FW_ERROR_TYPE, "int8");
    assert_refused(fw_lerp_scalar(&row, &row, &row, fw_complex(0, 1), NULL), FW_ERROR_VALUE,
                   "`weight`");
    assert_refused(fw_lerp_scalar(&row, &row, &row, fw_float(1e300), NULL), FW_ERROR_VALUE,
                   "`weight`");
    assert_refused(fw_addcdiv(&row, &row, &ints, &ints, fw_int(1), NULL), FW_ERROR_TYPE,
                   "integer division");
    assert_refused(fw_addcmul(&ints, &ints, &row, &row, fw_int(1), NULL), FW_ERROR_TYPE,
                   "cannot be cast");
    assert_refused(fw_addcmul(&ints, &ints, &ints, &ints, fw_int(128), NULL), FW_ERROR_VALUE,
                   "`value`");
    assert_refused(fw_sigmoid(&numbers, &numbers, NULL), FW_ERROR_NOT_SUPPORTED, "complex64");
    fw_tensor resizable = two;
    resizable.flags = FW_TENSOR_RESIZABLE;
    assert_refused(fw_sigmoid(&resizable, &grid, NULL), FW_ERROR_PARAMETER,
                   "only a plan can resize `out`");
}

static void test_resampling_conditions(void **unused) {
    (void)unused;
    const fw_tensor x = view(0, FW_FLOAT32, SIZES(1, 2, 3)),
                    y = view(1, FW_FLOAT32, SIZES(1, 2, 6)),
                    image = view(2, FW_FLOAT32, SIZES(1, 2, 3, 3));
    const fw_tensor ints = view(2, FW_INT32, SIZES(1, 2, 3)),
                    none = view(2, FW_FLOAT32, SIZES(1, 2, 0)),
                    other = view(2, FW_FLOAT32, SIZES(1, 3, 3));
    fw_tensor result;
    assert_refused(fw_upsample_nearest1d(&y, &image, NULL, NULL), FW_ERROR_PARAMETER,
                   "`self` has rank 4, not 3");
    assert_refused(fw_upsample_nearest2d(&y, &image, NULL, NULL), FW_ERROR_PARAMETER,
                   "`out` has rank 3, not 4");
    assert_refused(fw_upsample_nearest1d(&y, &ints, NULL, NULL), FW_ERROR_TYPE, "int32");
    assert_refused(fw_upsample_nearest1d(&y, &none, NULL, NULL), FW_ERROR_VALUE, "`self` is 0");
    assert_refused(fw_upsample_nearest1d(&none, &x, NULL, NULL), FW_ERROR_VALUE,
                   "`output_size` holds 0");
    assert_refused(fw_upsample_nearest1d_backward(&other, &y, NULL, NULL), FW_ERROR_PARAMETER,
                   "`grad_output` has shape [1, 2, 6], not [1, 3, 6]");
    fw_arg args[] = {fw_arg_tensor(&x), fw_arg_ints(x.sizes, 2), fw_arg_none()};
    assert_refused(fw_call("upsample_nearest1d", args, 3, &result, NULL), FW_ERROR_PARAMETER,
                   "`output_size` has 2 sizes, not 1");
    args[1] = fw_arg_ints((int64_t[]){INT64_MAX}, 1);
    assert_refused(fw_call("upsample_nearest1d", args, 3, &result, NULL), FW_ERROR_VALUE, "2^56");
    args[1] = fw_arg_ints((int64_t[]){INT64_C(1) << 52}, 1);
    assert_refused(fw_call("upsample_nearest1d", args, 3, &result, NULL), FW_ERROR_MEMORY,
                   "no memory");
    assert_refused(fw_upsample_nearest1d(&x, &x, NULL, NULL), FW_ERROR_OVERLAP,
                   "`out` would overwrite `self`");
}

static void test_bad_runs(void **unused) {
    (void)unused;
    const fw_tensor ints = view(0, FW_INT32, SIZES(1000));
    fw_plan *plan = NULL;
    assert_int_equal(fw_plan_create("sigmoid", (fw_arg[]){fw_arg_tensor(&ints)}, 1, NULL, &plan),
                     FW_OK);
    const size_t size = fw_plan_workspace_size(plan, NULL);
    void *data[] = {memory[0], memory[1]};
    assert_refused(fw_plan_run(plan, data, 1, memory[2], size, NULL), FW_ERROR_PARAMETER,
                   "2 data pointers");
    assert_refused(fw_plan_run(plan, NULL, 2, memory[2], size, NULL), FW_ERROR_POINTER, "`data`");
    assert_refused(fw_plan_run(plan, data, 2, memory[2], size - 1, NULL), FW_ERROR_MEMORY,
                   "`workspace`");
    assert_refused(fw_plan_run(plan, data, 2, NULL, size, NULL), FW_ERROR_POINTER, "`workspace`");
    fw_plan_destroy(plan);
}

// Calls that the fuzzer has found to be slow, or undefined under UBSan.
static void test_vast_and_empty_shapes(void **unused) {
    (void)unused;
    fw_tensor results[2], vast = view(0, FW_BOOL, SIZES(INT64_C(1) << 20, INT64_C(1) << 20));
    vast.strides[0] = vast.strides[1] = 0;
    const fw_tensor one = view(1, FW_BOOL, SIZES(1));
    const fw_arg self = fw_arg_tensor(&vast), zero = fw_arg_scalar(fw_int(0));
    assert_refused(fw_call("nonzero", ARGS(self), results, NULL), FW_ERROR_NOT_SUPPORTED,
                   "repeats");
    assert_refused(fw_call("masked_select", ARGS(self, fw_arg_tensor(&one)), results, NULL),
                   FW_ERROR_NOT_SUPPORTED, "repeats");

    // These broadcast to more than any tensor holds.
    fw_tensor picks[] = {view(0, FW_INT64, SIZES(INT64_C(1) << 40, 1)),
                         view(1, FW_INT64, SIZES(1, INT64_C(1) << 40))};
    picks[0].strides[0] = picks[1].strides[0] = picks[1].strides[1] = 0;
    assert_refused(fw_call("index.Tensor", ARGS(self, fw_arg_tensors(picks, 2)), results, NULL),
                   FW_ERROR_VALUE, "2^56");

    const fw_tensor scores = fw_contiguous(NULL, FW_FLOAT32, SIZES(2, 0)),
                    classes = view(1, FW_INT64, SIZES(2));
    assert_refused(
        fw_call("nll_loss_forward",
                ARGS(fw_arg_tensor(&scores), fw_arg_tensor(&classes), fw_arg_none(), zero, zero),
                results, NULL),
        FW_ERROR_VALUE, "out of bounds");
}

// Counts, for each byte of memory, the elements that lie on it.
static void mark(const fw_tensor *tensor, uint8_t *marks) {
    for (int64_t i = fw_element_count(tensor); i-- > 0;)
        for (size_t byte = 0; byte < fw_dtype_size(tensor->dtype); byte++)
            marks[(char *)element_at(tensor, tensor, i) - memory[0] + byte]++;
}

static fw_tensor random_view(int rank, const int64_t *sizes) {
    fw_tensor tensor = view(0, random_below(3) ? FW_FLOAT32 : FW_FLOAT16, rank, sizes);
    tensor.data = memory[0] + 2048 + random_below(12) * (int64_t)fw_dtype_size(tensor.dtype);
    for (int axis = 0; axis < rank; axis++)
        tensor.strides[axis] = random_below(33) - 8;
    return tensor;
}

// A call is refused exactly when, byte by byte, the output meets itself or another element's input.
static void test_overlap_is_exact(void **unused) {
    (void)unused;
    int refusals = 0;
    for (int trial = 0; trial < 20000; trial++) {
        const int64_t sizes[] = {1 + random_below(4), 1 + random_below(4), 1 + random_below(4)};
        const int rank = (int)random_below(4);
        const fw_tensor out = random_view(rank, sizes),
                        in = random_below(10) ? random_view(rank, sizes) : out;
        uint8_t written[sizeof memory[0]] = {0}, read[sizeof memory[0]] = {0};
        mark(&out, written);
        mark(&in, read);
        bool same = in.dtype == out.dtype, overlaps = false;
        for (int64_t i = fw_element_count(&out); i-- > 0;)
            same &= element_at(&in, &in, i) == element_at(&out, &out, i);
        for (size_t byte = 0; byte < sizeof written; byte++)
            overlaps |= written[byte] > 1 || (written[byte] && read[byte] && !same);
        assert_int_equal(fw_sigmoid(&out, &in, NULL), overlaps ? FW_ERROR_OVERLAP : FW_OK);
        refusals += overlaps;
    }
    assert_in_range(refusals, 4000, 16000);
}

#define REFUSAL(test) cmocka_unit_test_setup_teardown(test, fill_memory, check_memory_is_untouched)

int main(void) {
    const struct CMUnitTest tests[] = {
        REFUSAL(test_bad_calls),
        REFUSAL(test_bad_descriptors),
        REFUSAL(test_pointwise_conditions),
        REFUSAL(test_resampling_conditions),
        REFUSAL(test_bad_runs),
        REFUSAL(test_vast_and_empty_shapes),
        cmocka_unit_test(test_overlap_is_exact),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
