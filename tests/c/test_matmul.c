// Matrix products, against plain sums in double.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engines/gemm/config.h"
#include "harness.h"

enum { ADDEND, LEFT, RIGHT, RESULT, TENSORS };

// Batches, rows, depth and columns that reach each kernel, and the edges of blocks and splits.
static const int64_t shapes[][4] = {
    {1, 1, 1, 1},     {5, 3, 3, 3},    {1, 1, 70001, 1}, {1, 1, 4107, 9},  {2, 3, 1100, 7},
    {1, 4, 40, 700},  {1, 700, 9, 2},  {1, 2, 6200, 70}, {1, 9, 4200, 11}, {1, 8, 1024, 50},
    {1, 50, 400, 21}, {1, 1100, 5, 9}, {1, 7, 390, 300}, {1, 310, 390, 6}, {1, 6, 3, 4300},
    {1, 5, 0, 7},     {0, 5, 4, 7},    {2, 1, 4500, 17}, {1, 6, 520, 23},  {1, 23, 1100, 7},
    {300, 3, 3, 3},   {70, 1, 40, 1},  {90, 9, 2, 10},   {40, 1, 334, 6},  {33, 7, 30, 9},
    {1, 900, 3, 1},   {1, 600, 11, 1}, {1, 1, 3000, 70}, {1, 5, 13000, 6}, {3, 20, 1200, 18},
    {1, 7, 1601, 40},
};

static void check_product(const buffer *t, const int64_t *sizes, double alpha, double beta) {
    const int64_t rows = sizes[1], depth = sizes[2], columns = sizes[3];
    const fw_tensor *result = &t[RESULT].tensor;
    double *a = read_all(&t[LEFT].tensor), *b = read_all(&t[RIGHT].tensor);
    double *wanted = zeros_for(result), *magnitudes = zeros_for(result);
    for (int64_t i = 0; i < fw_element_count(result); i++) {
        const double *row = a + i / columns * depth,
                     *column = b + i / (rows * columns) * depth * columns + i % columns;
        long double sum = beta == 0
                              ? 0
                              : beta * creal(read_number(result->dtype,
                                                         element_at(&t[ADDEND].tensor, result, i)));
        magnitudes[i] = fabs((double)sum);
        for (int64_t k = 0; k < depth; k++) {
            sum += alpha * row[k] * column[k * columns];
            magnitudes[i] += fabs(alpha * row[k] * column[k * columns]);
        }
        wanted[i] = (double)sum;
    }
    assert_near(result, wanted, magnitudes, 3 + fmin((double)depth, 400) / 2);
    free(a);
    free(b);
    free(wanted);
    free(magnitudes);
}

static void products_are_within_their_bound(void **state) {
    (void)state;
    static const double scales[] = {1, 1, 0, -0.5, 3};
    static const fw_dtype dtypes[] = {FW_FLOAT32, FW_FLOAT32,  FW_FLOAT32, FW_FLOAT64,
                                      FW_FLOAT16, FW_BFLOAT16, FW_BFLOAT16};
    for (uint64_t seed = 0; seed < case_count(465); seed++) {
        seed_random(seed);
        int64_t s[] = {1 + random_below(2), 1 + random_below(random_below(2) ? 6 : 60),
                       1 + random_below(50), 1 + random_below(80)};
        for (int i = 0; i < 4 && seed % 5 == 1; i++)
            s[i] = 1 + random_below(i ? 6 : 80);
        if (seed % 5 == 0)
            memcpy(s, shapes[seed / 5 % COUNT(shapes)], sizeof s);
        const fw_dtype dtype = PICK(dtypes);
        const int usual = (int)random_below(3);
        buffer t[TENSORS] = {
            make_buffer(dtype,
                        SIZES(random_below(3) ? 1 : s[0], random_below(2) ? s[1] : 1,
                              random_below(4) ? s[3] : 1),
                        random_below(LAYOUT_COUNT)),
            make_buffer(dtype, SIZES(s[0], s[1], s[2]),
                        random_below(usual ? PERMUTED : LAYOUT_COUNT)),
            make_buffer(dtype, SIZES(s[0], s[2], s[3]),
                        random_below(usual ? PERMUTED : LAYOUT_COUNT)),
            make_buffer(dtype, SIZES(s[0], s[1], s[3]),
                        usual ? CONTIGUOUS : random_below(EXPANDED))};
        // Batches that share a factor may be joined.
        if (random_below(4) == 0)
            t[LEFT + random_below(2)].tensor.strides[0] = 0;
        const double alpha = PICK(scales), beta = PICK(scales);
        // A beta of 0 ignores whatever is there.
        if (beta == 0)
            memset(t[ADDEND].memory.start, 0xFF, t[ADDEND].memory.size);
        const fw_arg args[] = {fw_arg_tensor(&t[ADDEND].tensor), fw_arg_tensor(&t[LEFT].tensor),
                               fw_arg_tensor(&t[RIGHT].tensor),  fw_arg_scalar(fw_float(beta)),
                               fw_arg_scalar(fw_float(alpha)),   fw_arg_tensor(&t[RESULT].tensor)};
        // A tier that multiplies in pairs has bits of its own.
        const bool pairs = dtype == FW_BFLOAT16 && fw_tier_available(FW_TIER_AVX512) &&
                           fw_bfloat16_kernels_for(FW_TIER_AVX512);
        run_between_tiers(FW_TIER_PORTABLE, pairs ? FW_TIER_AVX2 : FW_TIER_COUNT - 1, "baddbmm.out",
                          args, COUNT(args), &t[RESULT]);
        check_product(t, s, alpha, beta);
        if (pairs) {
            run_between_tiers(FW_TIER_AVX512, FW_TIER_AVX512, "baddbmm.out", args, COUNT(args),
                              &t[RESULT]);
            check_product(t, s, alpha, beta);
        }
        for (int i = 0; i < TENSORS; i++)
            unguard(t[i].memory);
    }
}

static void only_the_addend_may_be_the_result(void **state) {
    (void)state;
    float x[] = {1, 2, 3, 4}, swap[] = {0, 1, 1, 0};
    const fw_tensor a = fw_contiguous(x, FW_FLOAT32, SIZES(2, 2)),
                    b = fw_contiguous(swap, FW_FLOAT32, SIZES(2, 2));
    const fw_arg left = fw_arg_tensor(&a), right = fw_arg_tensor(&b),
                 two = fw_arg_scalar(fw_int(2));
    assert_refused(fw_call("addmm_", ARGS(left, left, right, two, two), NULL, NULL),
                   FW_ERROR_OVERLAP, "would overwrite `mat1`");
    assert_refused(fw_call("mm.out", ARGS(left, right, left), NULL, NULL), FW_ERROR_OVERLAP,
                   "would overwrite `self`");
    assert_int_equal(fw_call("addmm_", ARGS(left, right, right, two, two), NULL, NULL), FW_OK);
    assert_memory_equal(x, ((float[]){4, 4, 6, 10}), sizeof x);
}

static void bad_shapes_are_named(void **state) {
    (void)state;
    float x[6] = {0};
    fw_tensor result;
    const fw_tensor wide = fw_contiguous(x, FW_FLOAT32, SIZES(2, 3)),
                    tall = fw_contiguous(x, FW_FLOAT32, SIZES(3, 2)),
                    integers = fw_contiguous(x, FW_INT32, SIZES(2, 2));
    const fw_arg a = fw_arg_tensor(&wide), b = fw_arg_tensor(&tall), i = fw_arg_tensor(&integers),
                 one = fw_arg_scalar(fw_int(1));
    assert_refused(fw_call("mm", ARGS(a, a), &result, NULL), FW_ERROR_PARAMETER,
                   "`mat2` has shape [2, 3], not [3, 3]");
    assert_refused(fw_call("bmm", ARGS(a, b), &result, NULL), FW_ERROR_PARAMETER,
                   "`self` has rank 2");
    assert_refused(fw_call("mm", ARGS(i, i), &result, NULL), FW_ERROR_TYPE, "cannot be int32");
    assert_refused(fw_call("addmm", ARGS(a, a, b, one, one), &result, NULL), FW_ERROR_PARAMETER,
                   "does not broadcast to [2, 2]");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(products_are_within_their_bound),
                                       cmocka_unit_test(only_the_addend_may_be_the_result),
                                       cmocka_unit_test(bad_shapes_are_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
