// The unary functions against libm in a wider type: within their stated bounds, with the same
// infinities, NaNs and signed zeros, and with the same bits on every tier.
//
// With the arguments PART PARTS [STEP] it checks that share of the functions on every float32, or
// on every STEP-th.
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

static double rsqrt_of(double x) { return 1 / sqrt(x); }
static double sigmoid_of(double x) { return x < 0 ? exp(x) / (1 + exp(x)) : 1 / (1 + exp(-x)); }
static double silu_of(double x) { return x * sigmoid_of(x); }
static double mish_of(double x) { return x * tanh(x > 40 ? x : log1p(exp(x))); }
static double gelu_of(double x) { return x * erfc(-x * M_SQRT1_2) / 2; }
static double logit_of(double x) { return x < 0.25 ? log(x / (1 - x)) : 2 * atanh(2 * x - 1); }

static double sinc_of(double x) {
    const double n = nearbyint(x), sign = nearbyint(n / 2) * 2 == n ? 1 : -1;
    return x == 0 ? 1 : sign * sin(M_PI * (x - n)) / (M_PI * x);
}

static long double long_sinc_of(long double x) {
    const long double pi = acosl(-1), n = nearbyintl(x), sign = fmodl(n, 2) == 0 ? 1 : -1;
    return x == 0 ? 1 : sign * sinl(pi * (x - n)) / (pi * x);
}

// Newton's method, on a function that is concave, so that it converges from below.
static double erfinv_of(double x) {
    const double size = fabs(x);
    if (!(size < 1))
        return size == 1 ? x * INFINITY : NAN;
    double y = sqrt(-log1p(-size * size)) / M_2_SQRTPI;
    double step = y;
    while (step > 1e-12 * y) {
        step = (size < 0.5 ? size - erf(y) : erfc(y) - (1 - size)) * exp(y * y) / M_2_SQRTPI;
        y += step;
    }
    return copysign(y, x);
}

typedef struct {
    const char *name;
    double bound; // In ULP. docs/accuracy.md has the same.
    double (*exact)(double);
    long double (*exact_for_double)(long double);
    fw_arg_kind extra; // The kind of a second argument, if `has_extra`.
    bool has_extra;
    double floor; // Below this size, a result's error is counted in the ULP of this size.
} function;

#define LIBM(name, bound)                                                                          \
    { #name ".out", bound, name, .exact_for_double = name##l }

static const function functions[] = {
    LIBM(exp, 1.5),
    LIBM(exp2, 1.5),
    LIBM(expm1, 2),
    LIBM(log, 1.5),
    LIBM(log2, 2.5),
    LIBM(log10, 2.5),
    LIBM(log1p, 2),
    LIBM(sin, 2.5),
    LIBM(cos, 2.5),
    LIBM(tan, 3.5),
    LIBM(asin, 2.5),
    LIBM(acos, 2),
    LIBM(atan, 2),
    LIBM(sinh, 3),
    LIBM(cosh, 2),
    LIBM(tanh, 3),
    LIBM(asinh, 3),
    LIBM(acosh, 3),
    LIBM(atanh, 3),
    LIBM(erf, 3),
    LIBM(erfc, 3.5),
    LIBM(sqrt, 0.5),
    {"erfinv.out", 3.5, .exact = erfinv_of},
    {"sinc.out", 3, sinc_of, .exact_for_double = long_sinc_of},
    {"rsqrt.out", 1.5, .exact = rsqrt_of},
    {"logit.out", 3.5, logit_of, .extra = FW_ARG_NONE, .has_extra = true},
    {"sigmoid.out", 3, .exact = sigmoid_of},
    {"silu.out", 3.5, silu_of, .floor = 0x1p-118},
    {"mish.out", 3.5, mish_of, .floor = 0x1p-118},
    {"gelu.out", 3.5, gelu_of, .extra = FW_ARG_TEXT, .has_extra = true},
};

static size_t make_arguments(const function *f, const fw_tensor *x, const fw_tensor *y,
                             fw_arg *args) {
    args[0] = fw_arg_tensor(x);
    args[1] = f->extra == FW_ARG_TEXT ? fw_arg_text("none") : fw_arg_none();
    args[1 + f->has_extra] = fw_arg_tensor(y);
    return 2 + f->has_extra;
}

// Infinite if they are different kinds of value. Infinity counts as the float after the largest.
static double error_in_ulp(const function *f, float got, double wanted) {
    if (isnan(got) || isnan(wanted))
        return isnan(got) && isnan(wanted) ? 0 : INFINITY;
    if (!signbit(got) != !signbit(wanted) && f->exact != sinc_of)
        return INFINITY;
    if (got == wanted || (isinf(got) && fabs(wanted) >= 0x1p128))
        return 0;
    double size = fabs(wanted) < f->floor  ? f->floor
                  : fabs(wanted) < FLT_MIN ? FLT_MIN
                                           : fabs(wanted);
    uint64_t bits = 0;
    memcpy(&bits, &size, sizeof bits);
    bits &= UINT64_C(0x7FF) << 52;
    memcpy(&size, &bits, sizeof bits);
    return fabs((isinf(got) ? copysign(0x1p128, got) : got) - wanted) / size * 0x1p23;
}

typedef struct {
    double error;
    float at;
} worst;

static void note_errors(const function *f, const float *x, const float *y, int64_t count,
                        worst *so_far) {
    for (int64_t i = 0; i < count; i++) {
        const double error = error_in_ulp(f, y[i], f->exact(x[i]));
        if (!(error <= so_far->error))
            *so_far = (worst){isnan(error) ? INFINITY : error, x[i]};
    }
}

static const double special[] = {0,    0x1p-149, FLT_MIN, 0.25, 0.5, 1,    2,       4,        10,
                                 87.5, 88.7,     89,      103,  128, 1000, FLT_MAX, INFINITY, NAN};

// Special values, then by turns any bits, any size, and the range where functions bend.
static double sample(int64_t i) {
    if (i < 2 * (int64_t)COUNT(special))
        return i % 2 ? -special[i / 2] : special[i / 2];
    const double unit = random_between(-1, 1);
    return i % 4 == 0   ? ldexp(unit, (int)random_below(278) - 149)
           : i % 4 == 1 ? unit
                        : unit * (i % 4 == 2 ? 6 : 110);
}

static void check_sample(const function *f, fw_dtype dtype) {
    const int64_t count = (int64_t)case_count(dtype == FW_FLOAT32 ? 30001 : 3001);
    const buffer x = make_buffer(dtype, 1, &count, CONTIGUOUS), y = copy_buffer(&x);
    float *floats = x.tensor.data;
    double *doubles = x.tensor.data;
    for (int64_t i = 0; i < count; i++) {
        if (dtype == FW_FLOAT32)
            floats[i] = (float)sample(i);
        else
            doubles[i] = sample(i) * (i % 3 ? 1 : 7);
    }
    fw_arg args[3];
    run_everywhere(f->name, args, make_arguments(f, &x.tensor, &y.tensor, args), &y);
    worst found = {0};
    if (dtype == FW_FLOAT32)
        note_errors(f, floats, y.tensor.data, count, &found);
    for (int64_t i = 0; i < count && dtype == FW_FLOAT64; i++) {
        const long double wanted = f->exact_for_double(doubles[i]);
        const double got = ((double *)y.tensor.data)[i];
        const bool same_sign = !signbit(got) == !signbit(wanted) || f->exact == sinc_of;
        const bool same = isnan(got) ? isnan(wanted) : got == (double)wanted && same_sign;
        if (!same && !(fabsl(got - wanted) <= 3.5 * ulp(dtype, fabs(got)) && got != (double)wanted))
            fail_msg("%s(%a) is %a, not %La", f->name, doubles[i], got, wanted);
    }
    if (found.error > f->bound)
        fail_msg("%s(%a) is %g ULP out", f->name, found.at, found.error);
    unguard(x.memory);
    unguard(y.memory);
}

static void a_sample_is_within_the_bounds(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT(functions); i++) {
        seed_random(i);
        check_sample(&functions[i], FW_FLOAT32);
        if (functions[i].exact_for_double)
            check_sample(&functions[i], FW_FLOAT64);
    }
}

static void binary_functions_are_within_the_bounds(void **state) {
    (void)state;
    static const struct {
        function about;
        double (*exact)(double, double);
    } binary[] = {{{"pow.Tensor_Tensor_out", .bound = 1.5}, pow},
                  {{"atan2.out", .bound = 2.5}, atan2},
                  {{"fmod.Tensor_out", .bound = 0}, fmod}};
    const int64_t specials = 2 * COUNT(special), count = (int64_t)case_count(60001);
    for (size_t k = 0; k < COUNT(binary); k++) {
        seed_random(k);
        const buffer a = make_buffer(FW_FLOAT32, 1, &count, CONTIGUOUS), b = copy_buffer(&a),
                     out = copy_buffer(&a);
        float *x = a.tensor.data, *y = b.tensor.data, *got = out.tensor.data;
        for (int64_t i = 0; i < count; i++) {
            x[i] =
                (float)sample(i < specials * specials ? i / specials : specials + random_below(4));
            y[i] =
                (float)sample(i < specials * specials ? i % specials : specials + random_below(4));
            y[i] = i >= specials * specials && i % 5 == 0 ? roundf(y[i]) : y[i];
        }
        const fw_arg args[] = {fw_arg_tensor(&a.tensor), fw_arg_tensor(&b.tensor),
                               fw_arg_tensor(&out.tensor)};
        run_everywhere(binary[k].about.name, args, COUNT(args), &out);
        for (int64_t i = 0; i < count; i++)
            if (!(error_in_ulp(&binary[k].about, got[i], binary[k].exact(x[i], y[i])) <=
                  binary[k].about.bound))
                fail_msg("%s(%a, %a) is %a", binary[k].about.name, x[i], y[i], got[i]);
        unguard(a.memory);
        unguard(b.memory);
        unguard(out.memory);
    }
}

// Quotients of every length, and divisors down to the subnormal ones.
static void binary_functions_hold_in_float64(void **state) {
    (void)state;
    const int64_t specials = 2 * COUNT(special), count = (int64_t)case_count(20001);
    seed_random(0);
    const buffer a = make_buffer(FW_FLOAT64, 1, &count, CONTIGUOUS), b = copy_buffer(&a),
                 out = copy_buffer(&a);
    double *x = a.tensor.data, *y = b.tensor.data, *got = out.tensor.data;
    for (int64_t i = 0; i < count; i++) {
        const bool plain = i >= specials * specials;
        const int64_t range = i % 3 ? 3 : 2098;
        x[i] = plain ? ldexp(random_between(-1, 1), (int)(random_below(range) - range * 41 / 80))
                     : sample(i / specials);
        y[i] = plain ? ldexp(random_between(-1, 1), (int)(random_below(range) - range * 41 / 80))
                     : sample(i % specials);
    }
    const fw_arg args[] = {fw_arg_tensor(&a.tensor), fw_arg_tensor(&b.tensor),
                           fw_arg_tensor(&out.tensor)};
    for (int exact = 0; exact < 2; exact++) {
        run_everywhere(exact ? "fmod.Tensor_out" : "atan2.out", args, COUNT(args), &out);
        for (int64_t i = 0; i < count; i++) {
            const long double wanted = exact ? fmod(x[i], y[i]) : atan2l(x[i], y[i]);
            const double bound = exact ? 0 : 3.5 * ulp(FW_FLOAT64, fabs(got[i]));
            if (isnan(wanted)
                    ? !isnan(got[i])
                    : !(fabsl(got[i] - wanted) <= bound) || !signbit(got[i]) != !signbit(wanted))
                fail_msg("(%a, %a) gives %a, not %La", x[i], y[i], got[i], wanted);
        }
    }
    unguard(a.memory);
    unguard(b.memory);
    unguard(out.memory);
}

static bool holds_everywhere(const function *f, uint32_t step) {
    enum { BATCH = 4096 };
    static float x[BATCH], y[BATCH];
    const fw_tensor from = fw_contiguous(x, FW_FLOAT32, SIZES(BATCH)),
                    to = fw_contiguous(y, FW_FLOAT32, SIZES(BATCH));
    fw_arg args[3];
    const size_t count = make_arguments(f, &from, &to, args);
    worst found = {0};
    for (uint64_t first = 0; first >> 32 == 0; first += (uint64_t)BATCH * step) {
        for (uint32_t i = 0; i < BATCH; i++)
            memcpy(&x[i], &(uint32_t){(uint32_t)first + i * step}, sizeof(float));
        assert_int_equal(fw_call(f->name, args, count, NULL, NULL), FW_OK);
        note_errors(f, x, y, BATCH, &found);
    }
    printf("%-12s %.2f ULP at %.9g, against a bound of %.1f\n", f->name, found.error, found.at,
           f->bound);
    fflush(stdout);
    return found.error <= f->bound;
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_sample_is_within_the_bounds),
                                       cmocka_unit_test(binary_functions_are_within_the_bounds),
                                       cmocka_unit_test(binary_functions_hold_in_float64)};
    if (argc < 3)
        return cmocka_run_group_tests(tests, NULL, NULL);
    bool all_hold = true;
    for (size_t i = strtoul(argv[1], NULL, 10); i < COUNT(functions);
         i += strtoul(argv[2], NULL, 10))
        all_hold &=
            holds_everywhere(&functions[i], argc > 3 ? (uint32_t)strtoul(argv[3], NULL, 10) : 1);
    return !all_hold;
}
