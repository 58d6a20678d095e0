// Quantised products against float64, on every tier. The formats are decoded here as documented.
#include <math.h>
#include <stdlib.h>

#include "harness.h"

enum { CASES = 36 };

static const fw_dtype floats[] = {FW_FLOAT32, FW_BFLOAT16, FW_FLOAT16, FW_FLOAT64};

static fw_arg integer(int64_t value) { return fw_arg_scalar(fw_int(value)); }

static buffer any_matrix(fw_dtype dtype, int64_t rows, int64_t columns, layout below) {
    return make_buffer(dtype, SIZES(rows, columns), (layout)random_below(below));
}

// Half of them are at the ends of their range, where a sum would saturate.
static void fill_bytes(const fw_tensor *bytes) {
    static const uint8_t ends[] = {0, 255, 255, 127, 128, 128};
    for (int64_t i = fw_element_count(bytes); i-- > 0;)
        *(uint8_t *)element_at(bytes, bytes, i) =
            random_below(2) ? PICK(ends) : (uint8_t)random_below(256);
}

// Rows, terms and channels, of which one is now and then enough for several blocks.
static void random_shape(uint64_t seed, int64_t *shape) {
    seed_random(seed);
    shape[0] = 1 + random_below(seed % 7 == 1 ? 220 : 9);
    shape[1] = 1 + random_below(seed % 7 == 3 ? 4500 : 130);
    shape[2] = 1 + random_below(seed % 7 == 5 ? 700 : 50);
}

// Compares with a b^T + bias, and frees all three.
static void check_product(const fw_tensor *result, double *a, double *b, double *bias,
                          int64_t depth, double ulps) {
    const int64_t columns = result->sizes[1];
    double *wanted = zeros_for(result), *magnitudes = zeros_for(result);
    for (int64_t i = 0; i < fw_element_count(result); i++) {
        wanted[i] = bias ? bias[i % columns] : 0;
        magnitudes[i] = fabs(wanted[i]);
        for (int64_t k = 0; k < depth; k++) {
            const double term = a[i / columns * depth + k] * b[i % columns * depth + k];
            wanted[i] += term;
            magnitudes[i] += fabs(term);
        }
    }
    if (result->dtype == FW_INT32) {
        for (int64_t i = 0; i < fw_element_count(result); i++)
            assert_int_equal(read_integer(FW_INT32, element_at(result, result, i)),
                             (int64_t)wanted[i]);
    } else {
        // float64 is computed in float32 too.
        assert_near(result, wanted, magnitudes, result->dtype == FW_FLOAT64 ? ulps * 0x1p29 : ulps);
    }
    double *const owned[] = {wanted, magnitudes, a, b, bias};
    for (size_t i = 0; i < COUNT(owned); i++)
        free(owned[i]);
}

typedef struct {
    int64_t channels, terms, groups, bits;
    buffer parts[2]; // The codes and the scales.
} weights;

static weights make_weights(int64_t channels, int64_t terms, int64_t bits) {
    const int64_t panels = (channels + 15) / 16, groups = (terms + 31) / 32;
    const layout kind = random_below(4) ? CONTIGUOUS : GAPPED;
    const weights made = {channels,
                          terms,
                          groups,
                          bits,
                          {make_buffer(FW_UINT8, SIZES(panels, groups, bits, 16, 4), kind),
                           make_buffer(FW_BFLOAT16, SIZES(panels, groups, 16), kind)}};
    fill_bytes(&made.parts[0].tensor);
    return made;
}

static double *decode(const weights *own) {
    double *codes = read_all(&own->parts[0].tensor), *scales = read_all(&own->parts[1].tensor),
           *values = malloc(sizeof(double) * (size_t)(own->channels * own->terms));
    for (int64_t c = 0; c < own->channels; c++) {
        for (int64_t t = 0; t < own->terms; t++) {
            const int64_t group = c / 16 * own->groups + t / 32, row = t % 32 / (32 / own->bits);
            const int byte = (int)codes[((group * own->bits + row) * 16 + c % 16) * 4 + t % 4],
                      nibble = t % 8 < 4 ? byte & 15 : byte >> 4;
            values[c * own->terms + t] =
                (own->bits == 8 ? byte - 128 : nibble - 8) * scales[group * 16 + c % 16];
        }
    }
    free(codes);
    free(scales);
    return values;
}

static void unguard_all(const buffer *buffers, size_t count) {
    for (size_t i = 0; i < count; i++)
        unguard(buffers[i].memory);
}

// Whole numbers that round to themselves: each group starts with 127, and no pair adds up to more.
static void fill_exactly(const fw_tensor *x) {
    static const float pairs[][2] = {{127, -127}, {-127, 127}, {64, 63},  {-63, -64},
                                     {0, -127},   {127, 0},    {-90, 17}, {3, 101}};
    float *values = calloc((size_t)fw_element_count(x), sizeof(float));
    const float *pair = pairs[0];
    for (int64_t i = 0; i < fw_element_count(x); i++) {
        const int64_t term = i % x->sizes[1];
        if (term % 2 == 0)
            pair = term % 32 == 0 ? pairs[0] : PICK(pairs);
        values[i] = ldexpf(pair[term % 2], (int)(term / 32 % 5) - 9);
    }
    const fw_tensor given = fw_contiguous(values, FW_FLOAT32, 2, x->sizes);
    assert_int_equal(fw_call("copy_", ARGS(fw_arg_tensor(x), fw_arg_tensor(&given)), NULL, NULL),
                     FW_OK);
    free(values);
}

static void linear_sums_groups_exactly(void **unused) {
    (void)unused;
    for (uint64_t seed = 0; seed < case_count(CASES); seed++) {
        int64_t shape[3];
        random_shape(seed, shape);
        const fw_dtype dtype = PICK(floats);
        const weights own = make_weights(shape[2], shape[1], seed % 2 ? 4 : 8);
        const buffer all[] = {any_matrix(dtype, shape[0], shape[1], EXPANDED),
                              make_buffer(PICK(floats), 1, &shape[2], GAPPED),
                              any_matrix(dtype, shape[0], shape[2], EXPANDED)};
        const bool has_bias = random_below(2);
        fill_exactly(&all[0].tensor);
        run_in_any_layout("fatwood::quantized_linear.out",
                          ARGS(fw_arg_tensor(&all[0].tensor), fw_arg_tensor(&own.parts[0].tensor),
                               fw_arg_tensor(&own.parts[1].tensor), integer(shape[2]),
                               has_bias ? fw_arg_tensor(&all[1].tensor) : fw_arg_none(),
                               fw_arg_tensor(&all[2].tensor)),
                          &all[2], 1);
        check_product(&all[2].tensor, read_all(&all[0].tensor), decode(&own),
                      has_bias ? read_all(&all[1].tensor) : NULL, shape[1], 4);
        unguard_all(all, COUNT(all));
        unguard_all(own.parts, 2);
    }
}

// Two terms that both round up reach the limit of x86's pairs, against the largest codes.
static void rounded_pairs_do_not_saturate(void **unused) {
    (void)unused;
    for (int64_t bits = 4; bits <= 8; bits += 4) {
        const weights own = make_weights(1, 32, bits);
        const buffer result = any_matrix(FW_FLOAT32, 2, 1, 1);
        const fw_tensor *codes = &own.parts[0].tensor;
        for (int64_t i = 0; i < fw_element_count(codes); i++)
            *(uint8_t *)element_at(codes, codes, i) = 255;
        float values[] = {63.5F, -63.5F};
        const fw_tensor x = {values, FW_FLOAT32, 2, .sizes = {2, 32}, .strides = {1, 0}};
        run_everywhere("fatwood::quantized_linear.out",
                       ARGS(fw_arg_tensor(&x), fw_arg_tensor(codes),
                            fw_arg_tensor(&own.parts[1].tensor), integer(1), fw_arg_none(),
                            fw_arg_tensor(&result.tensor)),
                       &result);
        values[0] = 64;
        values[1] = -64;
        check_product(&result.tensor, read_all(&x), decode(&own), NULL, 32, 4);
        unguard(result.memory);
        unguard_all(own.parts, 2);
    }
}

static void weights_round_to_the_nearest_code(void **unused) {
    (void)unused;
    for (uint64_t seed = 0; seed < case_count(CASES); seed++) {
        int64_t shape[3];
        random_shape(seed, shape);
        const int64_t terms = shape[1], bits = seed % 2 ? 4 : 8;
        const weights own = make_weights(shape[2], terms, bits);
        const buffer given = any_matrix(PICK(floats), shape[2], terms, LAYOUT_COUNT);
        run_in_any_layout("fatwood::quantize_weight.out",
                          ARGS(fw_arg_tensor(&given.tensor), integer(bits),
                               fw_arg_tensor(&own.parts[0].tensor),
                               fw_arg_tensor(&own.parts[1].tensor)),
                          own.parts, 2);
        double *wanted = read_all(&given.tensor), *got = decode(&own);
        for (int64_t i = 0; i < shape[2] * terms; i++) {
            const int64_t first = i - i % terms % 32;
            double largest = 0;
            for (int64_t j = first; j < first + 32 && j / terms == i / terms; j++)
                largest = fmax(largest, fabs(wanted[j]));
            // At 4 bits the ends of the range may be clipped.
            if (!(fabs(got[i] - wanted[i]) <= largest * (bits == 8 ? 1.01 / 254 : 0.25)))
                fail_msg("%g became %g, beside %g", wanted[i], got[i], largest);
        }
        free(wanted);
        free(got);
        unguard(given.memory);
        unguard_all(own.parts, 2);
    }
}

static void embedding_decodes_rows(void **unused) {
    (void)unused;
    for (uint64_t seed = 0; seed < case_count(CASES); seed++) {
        int64_t shape[3];
        random_shape(seed, shape);
        const int64_t terms = shape[1];
        const weights own = make_weights(shape[2], terms, seed % 2 ? 4 : 8);
        const buffer all[] = {make_buffer(FW_INT64, 1, shape, GAPPED),
                              any_matrix(PICK(floats), shape[0], terms, EXPANDED)};
        const fw_tensor *indices = &all[0].tensor, *result = &all[1].tensor;
        double *table = decode(&own), *wanted = zeros_for(result);
        for (int64_t row = 0; row < shape[0]; row++) {
            const int64_t index = *(int64_t *)element_at(indices, indices, row) =
                random_below(shape[2]);
            memcpy(wanted + row * terms, table + index * terms, sizeof(double) * (size_t)terms);
        }
        const fw_arg args[] = {fw_arg_tensor(indices),
                               fw_arg_tensor(&own.parts[0].tensor),
                               fw_arg_tensor(&own.parts[1].tensor),
                               fw_arg_ints((int64_t[]){shape[2], terms}, 2),
                               fw_arg_dtype(result->dtype),
                               fw_arg_tensor(result)};
        run_in_any_layout("fatwood::quantized_embedding.out", args, COUNT(args), &all[1], 1);
        // A row of the padding is out of range too, and nothing is written.
        *(int64_t *)element_at(indices, indices, shape[0] - 1) = shape[2];
        *(int64_t *)element_at(indices, indices, 0) = shape[0] > 1 ? 0 : -1;
        assert_refused(fw_call("fatwood::quantized_embedding.out", args, COUNT(args), NULL, NULL),
                       FW_ERROR_VALUE, "out of bounds");
        assert_near(result, wanted, wanted, 0);
        free(table);
        free(wanted);
        unguard_all(all, COUNT(all));
        unguard_all(own.parts, 2);
    }
}

static void integer_products_are_exact(void **unused) {
    (void)unused;
    for (uint64_t seed = 0; seed < case_count(CASES); seed++) {
        int64_t shape[3];
        random_shape(seed, shape);
        const buffer all[] = {
            any_matrix(seed % 2 ? FW_UINT8 : FW_INT8, shape[0], shape[1], LAYOUT_COUNT),
            any_matrix(FW_INT8, shape[2], shape[1], LAYOUT_COUNT),
            any_matrix(FW_INT32, shape[0], shape[2], 1)};
        const fw_tensor *b = &all[1].tensor,
                        columns = {b->data, FW_INT8, 2, .sizes = {shape[1], shape[2]},
                                   .strides = {b->strides[1], b->strides[0]}};
        fill_bytes(&all[0].tensor);
        fill_bytes(b);
        run_in_any_layout("_int_mm.out",
                          ARGS(fw_arg_tensor(&all[0].tensor), fw_arg_tensor(&columns),
                               fw_arg_tensor(&all[2].tensor)),
                          &all[2], 1);
        check_product(&all[2].tensor, read_all(&all[0].tensor), read_all(b), NULL, shape[1], 0);
        unguard_all(all, COUNT(all));
    }
}

// Runs a functional overload on three tensors on each tier, and compares it with a b^T.
static void check_tiers(const char *name, const fw_arg *args, size_t count, const buffer *inputs,
                        int64_t block, const double *b) {
    const fw_tensor *a = &inputs[0].tensor;
    const fw_runner runner = {run_backwards, NULL, 1 + (int)random_below(4)};
    const size_t bytes = sizeof(double) * (size_t)(inputs[1].tensor.sizes[0] * a->sizes[1]);
    for (fw_tier tier = FW_TIER_PORTABLE; tier < FW_TIER_COUNT; tier++) {
        if (!fw_tier_available(tier))
            continue;
        const fw_options options = {tier, .runner = &runner, .int4_block = block};
        fw_plan *plan = NULL;
        assert_int_equal(fw_plan_create(name, args, count, &options, &plan), FW_OK);
        const buffer result = make_buffer(a->dtype, 2, fw_plan_output(plan, 0)->sizes, CONTIGUOUS);
        const guarded workspace = guard(fw_plan_workspace_size(plan, &runner));
        void *data[] = {a->data, inputs[1].tensor.data, inputs[2].tensor.data, result.tensor.data};
        assert_int_equal(fw_plan_run(plan, data, 4, workspace.start, workspace.size, &runner),
                         FW_OK);
        check_product(&result.tensor, read_all(a), memcpy(malloc(bytes), b, bytes), NULL,
                      a->sizes[1], 8);
        fw_plan_destroy(plan);
        unguard(workspace);
        unguard(result.memory);
    }
}

static void products_with_atens_bytes(void **unused) {
    (void)unused;
    for (uint64_t seed = 0; seed < case_count(CASES); seed++) {
        int64_t shape[3];
        random_shape(seed, shape);
        shape[1] = seed % 6 == 0 ? 1 + (int64_t)seed / 6 : shape[1];
        shape[2] = seed % 5 == 1 ? 1 + (int64_t)seed / 10 : shape[2];
        const fw_dtype dtype = floats[seed % 2];
        const buffer all[] = {any_matrix(dtype, shape[0], shape[1], 1),
                              any_matrix(FW_INT8, shape[2], shape[1], 1),
                              make_buffer(dtype, 1, &shape[2], GAPPED)};
        fill_bytes(&all[1].tensor);
        double *b = read_all(&all[1].tensor), *scales = read_all(&all[2].tensor);
        for (int64_t i = 0; i < shape[1] * shape[2]; i++)
            b[i] *= scales[i / shape[1]];
        check_tiers("_weight_int8pack_mm",
                    ARGS(fw_arg_tensor(&all[0].tensor), fw_arg_tensor(&all[1].tensor),
                         fw_arg_tensor(&all[2].tensor)),
                    all, 0, b);
        free(b);
        free(scales);
        unguard_all(all, COUNT(all));
    }
}

static void products_with_atens_nibbles(void **unused) {
    (void)unused;
    for (uint64_t seed = 0; seed < case_count(CASES); seed++) {
        seed_random(seed);
        const int64_t block = seed % 2 ? 64 : 32, group = 32 << random_below(3),
                      groups = 1 + random_below(5), depth = groups * group,
                      columns = 16 * (1 + random_below(12));
        const fw_dtype dtype = floats[random_below(3)];
        const buffer all[] = {any_matrix(dtype, 1 + random_below(8), depth, 1),
                              any_matrix(FW_UINT8, columns, depth / 2, 1),
                              make_buffer(dtype, SIZES(groups, columns, 2), (layout)(seed % 4))};
        fill_bytes(&all[1].tensor);
        const uint8_t *bytes = all[1].tensor.data;
        double *scales = read_all(&all[2].tensor),
               *b = malloc(sizeof(double) * (size_t)(columns * depth));
        for (int64_t i = 0; i < columns * depth; i++) {
            const int64_t column = i / depth, term = i % depth, own = column % block,
                          first = column - own;
            const bool is_whole = first + block <= columns;
            const int64_t half = (is_whole ? block : columns - first) / 2;
            const int
                byte = bytes[first * depth / 2 + term * half + (is_whole ? own % half : own / 2)],
                nibble = (is_whole ? own >= half : own % 2) ? byte >> 4 : byte & 15;
            const double *pair = &scales[(term / group * columns + column) * 2];
            b[i] = (nibble - 8) * pair[0] + pair[1];
        }
        check_tiers("_weight_int4pack_mm_for_cpu",
                    ARGS(fw_arg_tensor(&all[0].tensor), fw_arg_tensor(&all[1].tensor),
                         integer(group), fw_arg_tensor(&all[2].tensor)),
                    all, block, b);
        free(b);
        free(scales);
        unguard_all(all, COUNT(all));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(linear_sums_groups_exactly),
                                       cmocka_unit_test(rounded_pairs_do_not_saturate),
                                       cmocka_unit_test(weights_round_to_the_nearest_code),
                                       cmocka_unit_test(embedding_decodes_rows),
                                       cmocka_unit_test(integer_products_are_exact),
                                       cmocka_unit_test(products_with_atens_bytes),
                                       cmocka_unit_test(products_with_atens_nibbles)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
