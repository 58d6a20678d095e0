// The kernels of the fused operators.
#include <math.h>

#include "base/dtype.h"
#include "comparing.h"

// Rows of one thread, of part of a warp, of several warps, and of several chunks.
static const int64_t row_lengths[] = {2, 6, 16, 74, 128, 1000, 4100, 8202};

// Gives the dtype of a weight or a table.
static fw_dtype own_or_compute(fw_dtype dtype) {
    return random_below(2) ? dtype : fw_compute_dtype(dtype);
}

// Its rows are contiguous, but have gaps between them and need not start on a piece.
static fw_tensor *add_rows(fw_dtype dtype, int rank, const int64_t *sizes) {
    int64_t padded[FW_MAX_RANK];
    memcpy(padded, sizes, (size_t)rank * sizeof *sizes);
    padded[rank - 1] += random_below(2) * 3;
    fw_tensor *tensor = add_buffer(dtype, rank, padded, CONTIGUOUS);
    memcpy(tensor->sizes, sizes, (size_t)rank * sizeof *sizes);
    call.buffers[call.count - 1].tensor = *tensor;
    add(fw_arg_tensor(tensor));
    return tensor;
}

static void gated_units_have_the_cpu_s_bits(void **unused) {
    (void)unused;
    static const char *const names[] = {"fatwood::swiglu", "fatwood::swiglu_backward",
                                        "fatwood::geglu", "fatwood::geglu_backward"};
    seed_random(0);
    for (size_t i = 0; i < case_count(160); i++) {
        const fw_dtype dtype = floats[i / 4 % COUNT(floats)];
        const int axis = random_below(2) ? 2 : (int)random_below(2);
        int64_t half[] = {1 + random_below(3), 1 + random_below(4), 1 + random_below(70)}, whole[3];
        memcpy(whole, half, sizeof half);
        whole[axis] *= 2;
        for (int gradient = (int)(i % 2); gradient >= 0; gradient--) {
            if (axis == 2)
                add_rows(dtype, 3, gradient ? half : whole);
            else
                add(fw_arg_tensor(add_buffer(dtype, 3, gradient ? half : whole, CONTIGUOUS)));
        }
        add(fw_arg_scalar(fw_int(axis - 3 * random_below(2))));
        if (i % 4 >= 2)
            add(fw_arg_text(random_below(2) ? "tanh" : "none"));
        assert_true(compare(names[i % 4], !counts && dtype == FW_FLOAT64 ? 8 : 0));
    }
}

static void rotations_have_the_cpu_s_bits(void **unused) {
    (void)unused;
    seed_random(0);
    for (size_t i = 0; i < case_count(96); i++) {
        const fw_dtype dtype = floats[i % COUNT(floats)];
        const int64_t sizes[] = {2, 1 + random_below(3), 5, 2 + 2 * random_below(40)};
        add_rows(dtype, 4, sizes);
        add_rows(own_or_compute(dtype), 2, sizes + 2);
        add_rows(own_or_compute(dtype), SIZES(2, 1, 5, sizes[3]));
        add(fw_arg_scalar(fw_bool(random_below(2))));
        assert_true(compare("fatwood::rotary_mul", 0));
    }
}

static void add_weight(fw_dtype dtype, int64_t length, bool given) {
    if (given)
        add_rows(own_or_compute(dtype), 1, &length);
    else
        add(fw_arg_none());
}

static void rms_norms_agree(void **unused) {
    (void)unused;
    seed_random(0);
    for (size_t i = 0; i < case_count(COUNT(row_lengths) * 24); i++) {
        const fw_dtype dtype = floats[i / COUNT(row_lengths) % COUNT(floats)];
        const int64_t length = row_lengths[i % COUNT(row_lengths)],
                      sizes[] = {random_below(12) ? 2 : 0, 1 + random_below(2 + 5000 / length),
                                 length},
                      form = random_below(3), has_weight = random_below(4) > 0,
                      mask[] = {!has_weight || random_below(4), has_weight};
        add_rows(dtype, 3, sizes);
        if (form > 0)
            add_rows(dtype, 3, sizes);
        if (form == 2)
            add_rows(fw_compute_dtype(dtype), SIZES(sizes[0], sizes[1], 1));
        add_weight(dtype, length, has_weight);
        add(form == 2 ? fw_arg_ints(mask, 2) : fw_arg_scalar(fw_float(1e-5)));
        assert_true(compare((const char *[]){"fatwood::rms_norm", "fatwood::add_rms_norm",
                                             "fatwood::rms_norm_backward"}[form],
                            16));
    }
}

static void squares_may_leave_float32_s_range(void **unused) {
    (void)unused;
    for (int exponent = -100; exponent <= 100; exponent += 200) {
        const fw_tensor *x = add_rows(FW_FLOAT32, SIZES(3, 40));
        for (int64_t i = 0; i < fw_element_count(x); i++)
            *(float *)element_at(x, x, i) = ldexpf((float)(1 + i), exponent);
        add(fw_arg_none());
        add(fw_arg_scalar(fw_float(0)));
        assert_true(compare("fatwood::rms_norm", 16));
    }
}

static void experts_rows_are_summed(void **unused) {
    (void)unused;
    seed_random(0);
    for (size_t i = 0; i < case_count(48); i++) {
        const fw_dtype dtype = floats[i % COUNT(floats)];
        const int64_t choices[] = {1 + random_below(9), random_below(4)};
        add_rows(dtype, SIZES(11, 1 + random_below(70)));
        const fw_tensor *positions = add_rows(random_below(2) ? FW_INT32 : FW_INT64, 2, choices);
        for (int64_t k = 0; k < fw_element_count(positions); k++)
            fw_store_scalar(positions->dtype, element_at(positions, positions, k),
                            fw_int(random_below(11)));
        if (random_below(3))
            add_rows(own_or_compute(dtype), 2, choices);
        else
            add(fw_arg_none());
        assert_true(compare("fatwood::moe_token_unpermute", 8));
    }
}

// On a GPU it would end the process's use of it.
static void a_bad_position_traps(void **unused) {
    (void)unused;
    if (!counts)
        skip();
    float rows[2] = {1, 2}, result = 0;
    const fw_tensor permuted = fw_contiguous(rows, FW_FLOAT32, SIZES(2, 1)),
                    out = fw_contiguous(&result, FW_FLOAT32, SIZES(1, 1));
    for (int64_t position = -1; position <= 2; position++) {
        const fw_tensor positions = fw_contiguous(&position, FW_INT64, SIZES(1, 1));
        const long before = counts->traps;
        assert_int_equal(fw_device_call("fatwood::moe_token_unpermute.out",
                                        ARGS(fw_arg_tensor(&permuted), fw_arg_tensor(&positions),
                                             fw_arg_none(), fw_arg_tensor(&out)),
                                        NULL, stream, NULL),
                         FW_OK);
        assert_int_equal(counts->traps - before, position < 0 || position > 1);
    }
}

int test_fused_operators(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(gated_units_have_the_cpu_s_bits),
                                       cmocka_unit_test(rotations_have_the_cpu_s_bits),
                                       cmocka_unit_test(rms_norms_agree),
                                       cmocka_unit_test(squares_may_leave_float32_s_range),
                                       cmocka_unit_test(experts_rows_are_summed),
                                       cmocka_unit_test(a_bad_position_traps)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
