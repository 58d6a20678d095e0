// Every algorithm of the engine of convolutions against the definition in double, and the
// operators' checks.
#include <math.h>

#include "base/element.h"
#include "layers.h"

// Beyond it the reference would take too long.
enum { MOST_TERMS = 6000000 };

// A layer that suits the algorithm, or at times one that does not. Returns the number of its terms.
static int64_t choose_sizes(fw_convolution *problem, int axes, int64_t sizes[][FW_MAX_RANK]) {
    static const int64_t channels[] = {1, 2, 3, 5, 8, 8, 13, 16, 16, 24, 33, 70, 130, 400},
                         few[] = {1, 1, 2, 3, 4, 5, 9}, groups[] = {1, 1, 1, 1, 2, 5},
                         many[] = {1, 3, 8, 16, 19, 48, 150},
                         extents[] = {1, 2, 3, 6, 7, 8, 9, 14, 17, 32, 45, 130},
                         taps[] = {1, 2, 3, 3, 3, 3, 4, 5, 7, 9, 16},
                         strides[] = {1, 1, 1, 1, 2, 2, 3, 5},
                         dilations[] = {1, 1, 1, 1, 1, 2, 3, 11};
    const fw_convolution_algorithm algorithm = problem->algorithm;
    const bool depthwise = algorithm == FW_ALONG_GROUPS,
               plain = algorithm == FW_AS_PRODUCT || !random_below(12);
    problem->groups = depthwise ? PICK(many) : algorithm == FW_AS_PRODUCT ? 1 : PICK(groups);
    sizes[FW_WIDE][0] = sizes[FW_NARROW][0] = 1 + random_below(3);
    for (int i = FW_WIDE; i <= FW_NARROW; i++) {
        const int64_t each =
            algorithm == FW_ALONG_WIDTH && random_below(4) ? PICK(few) : PICK(channels);
        sizes[i][1] = problem->groups * (depthwise ? 1 : each);
    }
    sizes[FW_WEIGHT][0] = sizes[FW_NARROW][1];
    sizes[FW_WEIGHT][1] = sizes[FW_WIDE][1] / problem->groups;
    int64_t terms = sizes[FW_NARROW][0] * sizes[FW_WEIGHT][0] * sizes[FW_WEIGHT][1],
            wide = sizes[FW_WIDE][0] * sizes[FW_WIDE][1];
    for (int axis = 0; axis < axes; axis++) {
        const int64_t count = sizes[FW_WEIGHT][2 + axis] = plain ? 1 : PICK(taps),
                      narrow = sizes[FW_NARROW][2 + axis] =
                          PICK(extents) * (axes == 1 ? 1 + random_below(20) : 1);
        problem->stride[axis] = plain ? 1 : PICK(strides);
        problem->dilation[axis] = PICK(dilations);
        const int64_t window = (count - 1) * problem->dilation[axis] + 1,
                      reach = (narrow - 1) * problem->stride[axis] + window +
                              random_below(problem->stride[axis]);
        problem->padding[axis] =
            plain
                ? 0
                : fw_min(random_below(2) ? window / 2 : random_below(window + 2), (reach - 1) / 2);
        sizes[FW_WIDE][2 + axis] = reach - 2 * problem->padding[axis];
        terms *= narrow * count;
        wide *= sizes[FW_WIDE][2 + axis];
    }
    // Elements take far longer to make than terms to add.
    return fw_max(terms, 40 * fw_max(wide, sizes[FW_WEIGHT][0] * sizes[FW_WEIGHT][1] * 9));
}

static layer random_layer(fw_convolution_algorithm algorithm, int computes, fw_dtype dtype) {
    layer self = {{computes, .algorithm = algorithm},
                  .has_bias = computes != FW_WEIGHT && random_below(2),
                  .has_epilogue = computes != FW_WEIGHT && !random_below(5),
                  .prepacks = computes != FW_WEIGHT && !random_below(5)};
    const int axes = 1 + (int)random_below(3);
    int64_t sizes[3][FW_MAX_RANK];
    while (choose_sizes(&self.problem, axes, sizes) > MOST_TERMS) {
    }
    const layout usual = random_below(2) ? CONTIGUOUS : CHANNELS_LAST;
    for (int i = 0; i < 3; i++) {
        const layout odd = random_below(i == computes ? EXPANDED : LAYOUT_COUNT);
        self.tensors[i] = make_buffer(dtype, 2 + axes, sizes[i], random_below(4) ? usual : odd);
    }
    self.tensors[FW_BIAS] = make_buffer(dtype, 1, &sizes[computes][1], random_below(LAYOUT_COUNT));
    if (random_below(2))
        sizes[computes][random_below(2 + axes)] = 1;
    self.tensors[RESIDUAL] = make_buffer(dtype, 2 + axes, sizes[computes], usual);
    return self;
}

// Winograd's errors follow the neighbouring elements, and so are bounded by the largest sum.
static void check_result(const layer *self, reference exact, fw_convolution_algorithm ran) {
    const fw_tensor *result = result_of(self);
    const int64_t count = fw_element_count(result);
    double *magnitudes = zeros_for(result), largest = 0;
    for (int64_t i = 0; i < count && ran == FW_BY_WINOGRAD; i++)
        largest = fmax(largest, exact.magnitudes[i]);
    for (int64_t i = 0; i < count; i++)
        magnitudes[i] = fmax(exact.magnitudes[i], largest);
    // In float64, the reference's own sums are longer than the engine's.
    assert_near(result, exact.values, magnitudes,
                (ran == FW_BY_WINOGRAD ? 32 : 12) * (result->dtype == FW_FLOAT64 ? 16 : 1));
    free(magnitudes);
}

// It runs on results that have been rounded, just as a second operator would.
static void check_epilogue(layer *self, fw_tier tier, fw_convolution_algorithm ran) {
    const fw_tensor *result = result_of(self), *residual = &self->tensors[RESIDUAL].tensor;
    double *plain = read_all(result);
    layer fused = *self;
    fused.has_epilogue = true;
    fused.problem.algorithm = ran;
    // The engine of products takes none.
    const bool comparable = run_layer(&fused, tier, 3) == ran;
    assert_true(comparable || ran == FW_AS_PRODUCT);
    for (int64_t i = fw_element_count(result); comparable && i-- > 0;) {
        const double sum = plain[i] +
                           creal(read_number(result->dtype, element_at(residual, result, i))),
                     got = creal(read_number(result->dtype, element_at(result, result, i)));
        if (!(fabs(got - fmax(sum, 0)) <= ulp(result->dtype, sum)))
            fail_msg("element %ld is %g after the epilogue, not %g", i, got, fmax(sum, 0));
    }
    free(plain);
}

// Returns whether the layer's own algorithm ran.
static bool check_layer(layer *self) {
    const reference exact = compute_reference(self);
    const guarded result = self->tensors[self->problem.computes].memory;
    const bool has_epilogue = self->has_epilogue;
    char *before = malloc(result.size), *alone = malloc(result.size);
    memcpy(before, result.start, result.size);
    fw_convolution_algorithm ran = FW_BEST_ALGORITHM;
    self->has_epilogue = false;
    for (fw_tier tier = FW_TIER_PORTABLE; tier < FW_TIER_COUNT; tier++) {
        if (!fw_tier_available(tier))
            continue;
        ran = run_layer(self, tier, 1);
        check_result(self, exact, ran);
        memcpy(alone, result.start, result.size);
        memcpy(result.start, before, result.size);
        run_layer(self, tier, random_below(3) ? 2 + (int)random_below(6) : 64);
        assert_memory_equal(result.start, alone, result.size);
        if (has_epilogue)
            check_epilogue(self, tier, ran);
        // Nothing between its elements has changed.
        const fw_tensor *tensor = result_of(self);
        for (int64_t i = fw_element_count(tensor); i-- > 0;) {
            char *element = element_at(tensor, tensor, i);
            memcpy(element, before + (element - result.start), fw_dtype_size(tensor->dtype));
        }
        assert_memory_equal(result.start, before, result.size);
    }
    free(before);
    free(alone);
    free_reference(exact);
    return ran == self->problem.algorithm;
}

static void every_algorithm_follows_the_definition_on_any_threads(void **state) {
    (void)state;
    static const fw_dtype dtypes[] = {FW_FLOAT32, FW_FLOAT32,  FW_FLOAT32, FW_FLOAT64,
                                      FW_FLOAT16, FW_BFLOAT16, FW_BFLOAT16};
    uint64_t seed = 0;
    for (fw_convolution_algorithm each = FW_AS_PRODUCT; each < FW_CONVOLUTION_ALGORITHMS; each++) {
        for (int computes = FW_WIDE; computes <= FW_WEIGHT; computes++) {
            const uint64_t wanted = 1 + case_count(each == FW_AS_PRODUCT ? 10 : 40);
            for (uint64_t runs = 0, tries = 0; runs < wanted; tries++) {
                assert_true(tries < 20 * wanted + 20);
                seed_random(seed++);
                layer self = random_layer(each, computes, PICK(dtypes));
                runs += check_layer(&self);
                free_layer(&self);
            }
        }
    }
}

// <narrow, conv(wide, w)> = <wide, its gradient> = <w, its gradient>.
static void each_gradient_is_the_transpose(void **state) {
    (void)state;
    fw_tier tier = FW_TIER_DEFAULT;
    assert_int_equal(fw_default_tier(&tier), FW_OK);
    for (uint64_t seed = 0; seed < 5 + case_count(60); seed++) {
        seed_random(seed);
        const layer given = random_layer(FW_AS_PRODUCT + seed % 5, FW_WEIGHT, FW_FLOAT64);
        double products[3] = {0}, size = 0;
        for (int computes = FW_WIDE; computes <= FW_WEIGHT; computes++) {
            layer self = given;
            const fw_tensor *own = &given.tensors[computes].tensor;
            self.problem.computes = computes;
            self.tensors[computes] = make_buffer(FW_FLOAT64, own->rank, own->sizes, CONTIGUOUS);
            run_layer(&self, tier, 2);
            double *factors = read_all(own), *results = result_of(&self)->data;
            for (int64_t i = 0; i < fw_element_count(own); i++) {
                products[computes] += factors[i] * results[i];
                size += fabs(factors[i] * results[i]);
            }
            free(factors);
            unguard(self.tensors[computes].memory);
        }
        assert_true(fabs(products[0] - products[1]) <= 1e-13 * size &&
                    fabs(products[0] - products[2]) <= 1e-13 * size);
        free_layer(&given);
    }
}

static void set_element(const fw_tensor *tensor, int64_t position, double value) {
    fw_store_scalar(tensor->dtype, element_at(tensor, tensor, position), fw_float(value));
}

// With no negative term, each element must be accurate for its own size, and a sum of zeros is 0.
static void winograd_keeps_odd_values_in_their_windows(void **state) {
    (void)state;
    static const double odd_values[] = {INFINITY, NAN, 0x1p24, 0x1p40, 0x1p17, 0};
    fw_tier tier = FW_TIER_DEFAULT;
    assert_int_equal(fw_default_tier(&tier), FW_OK);
    for (uint64_t seed = 0, runs = 0; runs < 6 + case_count(150); seed++) {
        seed_random(seed);
        layer self = random_layer(FW_BY_WINOGRAD, (int)random_below(3), FW_FLOAT32);
        self.has_bias = self.has_epilogue = false;
        for (int i = 0; i < 3; i++)
            for (int64_t at = fw_element_count(&self.tensors[i].tensor); at-- > 0;)
                set_element(&self.tensors[i].tensor, at, random_between(0.5, 1));
        // In the image that is not padded with zeros, which an infinity would turn into NaNs.
        const fw_tensor *image =
            &self.tensors[self.problem.computes == FW_WIDE ? FW_NARROW : FW_WIDE].tensor;
        const double odd = odd_values[runs % COUNT(odd_values)];
        const int64_t pixels = count_from(image, 2), spared = random_below(pixels);
        for (int64_t at = fw_element_count(image); at-- > 0;)
            if ((at % pixels == spared) == (odd != 0))
                set_element(image, at, odd);
        if (run_layer(&self, tier, 1 + (int)random_below(4)) == FW_BY_WINOGRAD) {
            const reference exact = compute_reference(&self);
            double *got = read_all(result_of(&self));
            for (int64_t i = fw_element_count(result_of(&self)); i-- > 0;)
                if (!(got[i] == exact.values[i] || (isnan(got[i]) && isnan(exact.values[i])) ||
                      (isfinite(exact.values[i]) &&
                       fabs(got[i] - exact.values[i]) <= 1e-4 * exact.values[i])))
                    fail_msg("seed %lu: element %ld beside %g is %g, not %g", seed, i, odd, got[i],
                             exact.values[i]);
            free(got);
            free_reference(exact);
            runs++;
        }
        free_layer(&self);
    }
}

#define INTS(...) fw_arg_ints((int64_t[]){__VA_ARGS__}, COUNT(((int64_t[]){__VA_ARGS__})))

static void the_operators_sum_their_windows(void **state) {
    (void)state;
    float pixels[] = {1, 2, 3, 4, 5, 6}, taps[] = {1, 10, 100, 1000}, offset = 0.5F;
    const fw_tensor image = fw_contiguous(pixels, FW_FLOAT32, SIZES(1, 1, 2, 3)),
                    weight = fw_contiguous(taps, FW_FLOAT32, SIZES(1, 1, 2, 2)),
                    bias = fw_contiguous(&offset, FW_FLOAT32, SIZES(1)),
                    grad = fw_contiguous(pixels, FW_FLOAT32, SIZES(1, 1, 1, 2));
    const fw_arg x = fw_arg_tensor(&image), w = fw_arg_tensor(&weight), b = fw_arg_tensor(&bias),
                 stride = INTS(1, 2), padding = INTS(0, 1), no = fw_arg_scalar(fw_bool(false)),
                 one = fw_arg_scalar(fw_int(1));
    fw_tensor results[5];
    assert_int_equal(fw_call("_slow_conv2d_forward", ARGS(x, w, INTS(2, 2), b, stride, padding),
                             &results[0], NULL),
                     FW_OK);
    assert_int_equal(fw_call("convolution",
                             ARGS(x, w, b, stride, padding, INTS(1), no, INTS(0), one), &results[1],
                             NULL),
                     FW_OK);
    assert_int_equal(fw_call("convolution_backward",
                             ARGS(fw_arg_tensor(&grad), x, w, fw_arg_none(), stride, padding,
                                  INTS(1), no, INTS(0), one, INTS(1, 1, 1)),
                             &results[2], NULL),
                     FW_OK);
    const float wanted[][6] = {
        {4010.5F, 6532.5F}, {4010.5F, 6532.5F}, {10, 2, 20, 1000, 200, 2000}, {4, 7, 10, 16}, {3}};
    const int64_t counts[] = {2, 2, 6, 4, 1};
    for (size_t i = 0; i < COUNT(results); i++) {
        assert_int_equal(fw_element_count(&results[i]), counts[i]);
        assert_memory_equal(results[i].data, wanted[i], counts[i] * sizeof(float));
        fw_free(results[i].data);
    }
}

static fw_status convolve(const fw_tensor *x, const fw_tensor *w, int64_t padding, bool transposed,
                          int64_t extra, int64_t groups) {
    fw_plan *plan = NULL;
    const fw_status status = fw_plan_create(
        "convolution",
        ARGS(fw_arg_tensor(x), fw_arg_tensor(w), fw_arg_none(), INTS(1), INTS(padding), INTS(1),
             fw_arg_scalar(fw_bool(transposed)), INTS(extra), fw_arg_scalar(fw_int(groups))),
        NULL, &plan);
    fw_plan_destroy(plan);
    return status;
}

static void bad_layers_are_named(void **state) {
    (void)state;
    const fw_tensor x = fw_contiguous(NULL, FW_FLOAT32, SIZES(1, 4, 2)),
                    w = fw_contiguous(NULL, FW_FLOAT32, SIZES(4, 4, 3)),
                    vast = fw_contiguous(NULL, FW_FLOAT32, SIZES(4, 4, 1 << 23));
    assert_int_equal(convolve(&x, &w, 1, false, 0, 1), FW_OK);
    assert_refused(convolve(&x, &w, 0, false, 0, 1), FW_ERROR_VALUE,
                   "the window spans 3 along axis 2");
    assert_refused(convolve(&x, &w, 1, false, 0, 2), FW_ERROR_PARAMETER,
                   "has 4 channels, but `weight` is for 8");
    assert_refused(convolve(&x, &w, 1, false, 0, 3), FW_ERROR_PARAMETER, "not of 3 groups");
    assert_refused(convolve(&x, &w, -1, false, 0, 1), FW_ERROR_VALUE, "`padding` holds -1");
    assert_refused(convolve(&x, &w, 0, true, 1, 1), FW_ERROR_VALUE, "`output_padding` holds 1");
    assert_refused(convolve(&x, &w, 2, true, 0, 1), FW_ERROR_VALUE, "leaves no result");
    assert_refused(convolve(&vast, &vast, 0, false, 0, 1), FW_ERROR_NOT_SUPPORTED,
                   "more than 4194304 taps");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_algorithm_follows_the_definition_on_any_threads),
        cmocka_unit_test(each_gradient_is_the_transpose),
        cmocka_unit_test(winograd_keeps_odd_values_in_their_windows),
        cmocka_unit_test(the_operators_sum_their_windows), cmocka_unit_test(bad_layers_are_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
