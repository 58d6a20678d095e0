// Pointwise operators on every tier, against a float64 reference.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

typedef double complex number;

// The exact result, and the size of the terms that rounding errors are relative to.
typedef struct {
    number value;
    double scale;
} reference;

static reference lerp(const number *x) {
    return (reference){x[0] + x[2] * (x[1] - x[0]), (cabs(x[0]) + cabs(x[1])) * (1 + cabs(x[2]))};
}

static reference add_term(number self, number term) {
    return (reference){self + term, cabs(self) + cabs(term)};
}
static reference addcmul(const number *x) { return add_term(x[0], x[3] * x[1] * x[2]); }
static reference addcdiv(const number *x) { return add_term(x[0], x[3] * x[1] / x[2]); }

static reference sigmoid(const number *x) {
    const double value = (double)(1 / (1 + expl(-(long double)creal(x[0]))));
    return (reference){value, value};
}

static reference sigmoid_backward(const number *x) {
    const number value = x[0] * conj((1 - x[1]) * x[1]);
    return (reference){value, cabs(value)};
}

typedef struct {
    const char *out_form, *in_place_form;
    reference (*formula)(const number *x);
    int tensors, scalars;
    fw_dtype first_dtype, last_dtype;
    bool mixes_dtypes;
} operation;

static const operation operations[] = {
    {"lerp.Scalar_out", "lerp_.Scalar", lerp, 2, 1, FW_FLOAT16, FW_COMPLEX128, false},
    {"lerp.Tensor_out", "lerp_.Tensor", lerp, 3, 0, FW_FLOAT16, FW_COMPLEX128, false},
    {"addcdiv.out", "addcdiv_", addcdiv, 3, 1, FW_FLOAT16, FW_COMPLEX128, false},
    {"addcmul.out", "addcmul_", addcmul, 3, 1, FW_UINT8, FW_COMPLEX128, true},
    {"sigmoid.out", "sigmoid_", sigmoid, 1, 0, FW_FLOAT16, FW_FLOAT64, false},
    {"sigmoid_backward.grad_input", NULL, sigmoid_backward, 2, 0, FW_FLOAT16, FW_COMPLEX128, true},
};

// Mostly small, with every length of tail, and sometimes large enough for gathers and threads.
static fw_tensor random_shape(void) {
    static const int64_t budgets[] = {4, 70, 70, 300, 300, 300, 3000, 3000, 20000, 100000};
    int64_t sizes[FW_MAX_RANK], left = PICK(budgets);
    const int rank = (int)(random_below(30) ? random_below(5) : FW_MAX_RANK);
    for (int axis = 0; axis < rank; axis++) {
        const int64_t most = axis == rank - 1  ? left
                             : random_below(2) ? 5
                                               : 2 * (int64_t)sqrt((double)left);
        const int64_t size = axis == rank - 1 ? most - random_below(most / 2 + 1)
                                              : 1 + random_below(most < left ? most : left);
        const int64_t place = random_below(axis + 1);
        sizes[axis] = size;
        sizes[axis] = sizes[place];
        sizes[place] = size;
        left /= size;
    }
    if (rank > 0 && !random_below(50))
        sizes[random_below(rank)] = 0;
    return fw_contiguous(NULL, FW_BOOL, rank, sizes);
}

static buffer random_operand(fw_dtype dtype, fw_tensor shape, bool broadcasts, layout kind) {
    const int dropped = broadcasts ? (int)random_below(shape.rank + 1) / 2 : 0;
    for (int axis = 0; broadcasts && axis < shape.rank; axis++)
        shape.sizes[axis] = random_below(3) ? shape.sizes[axis] : 1;
    return make_buffer(dtype, shape.rank - dropped, shape.sizes + dropped, kind);
}

// A dtype that promotes to `common`, whatever the ranks.
static fw_dtype weaker_dtype(fw_dtype common) {
    const fw_dtype dtype = (fw_dtype)random_below(common + 1);
    const bool clashes = (dtype == FW_UINT8 && common == FW_INT8) ||
                         (dtype == FW_FLOAT16 && common == FW_BFLOAT16) ||
                         (dtype == FW_FLOAT64 && common == FW_COMPLEX64);
    return clashes ? common : dtype;
}

static int64_t wrap(fw_dtype dtype, uint64_t value) { return read_integer(dtype, &value); }

static void check_integer(const fw_arg *inputs, fw_dtype common, const fw_tensor *out, int64_t at) {
    uint64_t x[3];
    for (int i = 0; i < 3; i++)
        x[i] = (uint64_t)read_integer(inputs[i].as.tensor->dtype,
                                      element_at(inputs[i].as.tensor, out, at));
    const int64_t wanted = wrap(common, x[0] + (uint64_t)inputs[3].as.scalar.integer * x[1] * x[2]);
    const void *got = element_at(out, out, at);
    if (is_integral(out->dtype))
        assert_int_equal(read_integer(out->dtype, got), wrap(out->dtype, (uint64_t)wanted));
    else
        assert_true(read_number(out->dtype, got) == round_to(out->dtype, (double)wanted) ||
                    llabs(wanted) > 1 << 24);
}

static void check_float(const operation *op, const fw_arg *inputs, fw_dtype common,
                        const fw_tensor *out, int64_t at) {
    const fw_dtype compute = common < FW_FLOAT32 ? FW_FLOAT32 : common;
    number x[4];
    for (int i = 0; i < op->tensors; i++)
        x[i] = round_to(common, read_number(inputs[i].as.tensor->dtype,
                                            element_at(inputs[i].as.tensor, out, at)));
    for (int i = op->tensors; i < op->tensors + op->scalars; i++)
        x[i] = round_to(compute, inputs[i].as.scalar.real + inputs[i].as.scalar.imaginary * I);
    const reference wanted = op->formula(x);
    // Overflow is left to the tests of special values.
    if (!isfinite(cabs(round_to(out->dtype, round_to(common, 2 * wanted.scale)))))
        return;
    const number got = read_number(out->dtype, element_at(out, out, at));
    const double size = cabs(wanted.value), slack = common >= FW_COMPLEX64 ? 2 : 1;
    const double bound =
        slack *
        (3 * ulp(compute, wanted.scale) + ulp(common, size) * (common != compute) / 2 +
         ulp(out->dtype, size) * (out->dtype != common) * (out->dtype >= FW_COMPLEX64 ? 1 : 0.51));
    if (!(cabs(got - wanted.value) <= bound))
        fail_msg("%s in %s: element %ld is %.17g, not %.17g", op->out_form, fw_dtype_name(common),
                 at, creal(got), creal(wanted.value));
}

static void check_random_case(const operation *op) {
    const fw_dtype common = op->first_dtype + random_below(op->last_dtype - op->first_dtype + 1);
    const fw_tensor shape = random_shape();
    const bool in_place = op->in_place_form && !random_below(3), tidy = !random_below(4);
    const bool mixed = op->mixes_dtypes && !random_below(3);
    // One input has the whole shape and the common dtype.
    const int leader = in_place ? 0 : (int)random_below(op->tensors);
    buffer inputs[3] = {0}, out;
    fw_arg args[5], originals[5];
    for (int i = 0; i < 3; i++)
        args[i] = originals[i] = fw_arg_tensor(&inputs[i].tensor);
    for (int i = 0; i < op->tensors; i++) {
        const layout kind =
            tidy ? CONTIGUOUS : random_below(in_place && i == 0 ? EXPANDED : LAYOUT_COUNT);
        inputs[i] = random_operand(mixed && i != leader ? weaker_dtype(common) : common, shape,
                                   !tidy && i != leader && random_below(2), kind);
    }
    size_t count = (size_t)op->tensors;
    if (op->scalars) {
        const fw_scalar scalar =
            is_integral(common) ? fw_int(random_below(9) - 4)
                                : fw_complex(random_between(-1, 2),
                                             common >= FW_COMPLEX64 ? random_between(-1, 1) : 0);
        args[count] = originals[count] = fw_arg_scalar(scalar);
        count++;
    }
    if (in_place) {
        out = copy_buffer(&inputs[0]);
        args[0] = fw_arg_tensor(&out.tensor);
    } else {
        const fw_dtype lowest = common >= FW_COMPLEX64 ? FW_COMPLEX64
                                : is_integral(common)  ? FW_UINT8
                                                       : FW_FLOAT16;
        const fw_dtype dtype = mixed ? lowest + random_below(FW_DTYPE_COUNT - lowest) : common;
        out =
            make_buffer(dtype, shape.rank, shape.sizes, tidy ? CONTIGUOUS : random_below(EXPANDED));
        args[count++] = fw_arg_tensor(&out.tensor);
    }
    run_everywhere(in_place ? op->in_place_form : op->out_form, args, count, &out);
    for (int64_t at = fw_element_count(&shape); at-- > 0;) {
        if (is_integral(common))
            check_integer(originals, common, &out.tensor, at);
        else
            check_float(op, originals, common, &out.tensor, at);
    }
    for (int i = 0; i < op->tensors; i++)
        unguard(inputs[i].memory);
    unguard(out.memory);
}

static void test_random_shapes_layouts_and_dtypes(void **unused) {
    (void)unused;
    for (uint64_t seed = 0; seed < case_count(1500); seed++) {
        seed_random(seed);
        check_random_case(&operations[seed % 7 < COUNT(operations) ? seed % 7 : 3]);
    }
}

static void test_lerp_is_exact_at_both_ends(void **unused) {
    (void)unused;
    for (fw_dtype dtype = FW_FLOAT16; dtype <= FW_COMPLEX128; dtype++) {
        buffer ends[3];
        for (int i = 0; i < 3; i++)
            ends[i] = make_buffer(dtype, 1, (int64_t[]){1001}, CONTIGUOUS);
        for (int weight = 0; weight < 2; weight++) {
            const fw_arg args[] = {fw_arg_tensor(&ends[0].tensor), fw_arg_tensor(&ends[1].tensor),
                                   fw_arg_scalar(fw_int(weight)), fw_arg_tensor(&ends[2].tensor)};
            run_everywhere("lerp.Scalar_out", args, COUNT(args), &ends[2]);
            assert_memory_equal(ends[2].memory.start, ends[weight].memory.start,
                                ends[2].memory.size);
        }
        for (int i = 0; i < 3; i++)
            unguard(ends[i].memory);
    }
}

// Bit patterns from all over a dtype's range: every one of a half's, and a spread of the others'.
static buffer sweep(fw_dtype dtype) {
    enum { PATTERNS = 1 << 16 };
    const size_t size = fw_dtype_size(dtype);
    const buffer x = make_buffer(dtype, 1, (int64_t[]){PATTERNS}, CONTIGUOUS);
    for (uint32_t i = 0; i < PATTERNS; i++) {
        const uint64_t low = i % 2 ? (uint64_t)random_below(INT64_C(1) << 48) : 0;
        const uint64_t bits = ((uint64_t)i << 48 | low) >> (64 - 8 * size);
        memcpy(x.memory.start + i * size, &bits, size);
    }
    return x;
}

static void test_sigmoid_holds_its_bound_over_the_whole_range(void **unused) {
    (void)unused;
    for (fw_dtype dtype = FW_FLOAT16; dtype <= FW_FLOAT64; dtype++) {
        const buffer x = sweep(dtype), y = copy_buffer(&x);
        run_everywhere("sigmoid_", (fw_arg[]){fw_arg_tensor(&y.tensor)}, 1, &y);
        for (int64_t i = 0; i < x.tensor.sizes[0]; i++) {
            const number input = read_number(dtype, element_at(&x.tensor, &x.tensor, i));
            const double wanted = creal(sigmoid(&input).value),
                         got = creal(read_number(dtype, element_at(&y.tensor, &y.tensor, i)));
            const double bound = (dtype < FW_FLOAT32 ? 0.501 : 3) * ulp(dtype, wanted);
            if (isnan(wanted) ? !isnan(got) : !(fabs(got - wanted) <= bound))
                fail_msg("sigmoid(%a) in %s is %a, not %a", creal(input), fw_dtype_name(dtype), got,
                         wanted);
        }
        unguard(x.memory);
        unguard(y.memory);
    }
}

// x + 0 * 0 * 0 is x, so all that happens is the cast to the output.
static void check_cast(fw_dtype from, fw_dtype to) {
    const buffer x = sweep(from), y = make_buffer(to, 1, x.tensor.sizes, CONTIGUOUS);
    const fw_tensor zero = fw_contiguous(&(bool){false}, FW_BOOL, 0, NULL);
    const fw_arg args[] = {fw_arg_tensor(&x.tensor), fw_arg_tensor(&zero), fw_arg_tensor(&zero),
                           fw_arg_scalar(fw_int(0)), fw_arg_tensor(&y.tensor)};
    run_everywhere("addcmul.out", args, COUNT(args), &y);
    for (int64_t i = 0; i < x.tensor.sizes[0]; i++) {
        const number input = read_number(from, element_at(&x.tensor, &x.tensor, i));
        const double wanted =
            creal(round_to(to, to < FW_FLOAT32 ? round_to(FW_FLOAT32, input) : input));
        const double got = creal(read_number(to, element_at(&y.tensor, &y.tensor, i)));
        if (isnan(wanted) ? !isnan(got) : got != wanted)
            fail_msg("%s %a became %s %a, not %a", fw_dtype_name(from), creal(input),
                     fw_dtype_name(to), got, wanted);
    }
    unguard(x.memory);
    unguard(y.memory);
}

static void test_float_casts_round_to_nearest_even(void **unused) {
    (void)unused;
    for (fw_dtype from = FW_FLOAT16; from <= FW_FLOAT64; from++)
        for (fw_dtype to = FW_FLOAT16; to <= FW_FLOAT64; to++)
            check_cast(from, to);
}

static void test_a_nan_scalar_with_a_payload_stays_nan_in_bfloat16(void **unused) {
    (void)unused;
    const buffer x = make_buffer(FW_BFLOAT16, 1, (int64_t[]){64}, CONTIGUOUS);
    const uint64_t ones = UINT64_MAX;
    const fw_arg args[] = {
        fw_arg_tensor(&x.tensor), fw_arg_tensor(&x.tensor),
        fw_arg_scalar(fw_float(creal(read_number(FW_FLOAT64, memcpy(&(double){0}, &ones, 8)))))};
    run_everywhere("lerp_.Scalar", args, COUNT(args), &x);
    assert_true(isnan(creal(read_number(FW_BFLOAT16, x.tensor.data))));
    unguard(x.memory);
}

static void test_transposing_into_rows_that_share_cache_sets(void **unused) {
    (void)unused;
    static const fw_dtype dtypes[] = {FW_UINT8, FW_BFLOAT16, FW_FLOAT32};
    enum { ROWS = 531, COLUMNS = 75, PITCH = 1024 };
    for (size_t i = 0; i < COUNT(dtypes); i++) {
        const buffer x = make_buffer(dtypes[i], SIZES(COLUMNS, ROWS), CONTIGUOUS);
        buffer y = make_buffer(dtypes[i], SIZES(ROWS, PITCH), CONTIGUOUS);
        y.tensor.sizes[1] = COLUMNS;
        fw_tensor turned = y.tensor;
        turned.data = x.tensor.data;
        turned.strides[0] = 1;
        turned.strides[1] = ROWS;
        run_everywhere(
            "copy_",
            ARGS(fw_arg_tensor(&y.tensor), fw_arg_tensor(&turned), fw_arg_scalar(fw_bool(false))),
            &y);
        for (int64_t at = fw_element_count(&turned); at-- > 0;)
            assert_memory_equal(element_at(&y.tensor, &turned, at),
                                element_at(&turned, &turned, at), fw_dtype_size(dtypes[i]));
        unguard(x.memory);
        unguard(y.memory);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_random_shapes_layouts_and_dtypes),
        cmocka_unit_test(test_lerp_is_exact_at_both_ends),
        cmocka_unit_test(test_sigmoid_holds_its_bound_over_the_whole_range),
        cmocka_unit_test(test_float_casts_round_to_nearest_even),
        cmocka_unit_test(test_a_nan_scalar_with_a_payload_stays_nan_in_bfloat16),
        cmocka_unit_test(test_transposing_into_rows_that_share_cache_sets),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
