// Random operators against a plain Mersenne Twister, on every tier and number of threads.
#include <math.h>
#include <stdlib.h>

#include <fatwood/random.h>

#include "harness.h"

// The recurrence as it is defined, a word at a time.
typedef struct {
    uint32_t words[FW_TWISTER_WORDS];
    int place;
} reference;

static uint32_t next_word(reference *r) {
    const int i = r->place;
    r->place = (i + 1) % FW_TWISTER_WORDS;
    const uint32_t joined = (r->words[i] & 1U << 31) | (r->words[r->place] & ~(1U << 31));
    uint32_t y = r->words[i] =
        r->words[(i + 397) % FW_TWISTER_WORDS] ^ joined >> 1 ^ (joined & 1) * 0x9908B0DFU;
    y ^= y >> 11;
    y ^= y << 7 & 0x9D2C5680U;
    y ^= y << 15 & 0xEFC60000U;
    return y ^ y >> 18;
}

static void draw_from_reference(void *context, uint32_t *words, size_t count) {
    for (size_t i = 0; i < count; i++)
        words[i] = next_word(context);
}

static uint64_t next_long(reference *r) {
    const uint64_t high = next_word(r);
    return high << 32 | next_word(r);
}

static double next_unit(reference *r, fw_dtype dtype) {
    return dtype == FW_FLOAT64 ? ldexp((double)(next_long(r) % (UINT64_C(1) << 53)), -53)
                               : ldexp(next_word(r) % (1U << 24), -24);
}

static uint32_t draw_one(fw_generator generator) {
    uint32_t word = 0;
    generator.draw(generator.context, &word, 1);
    return word;
}

// The C++ standard gives the 10,000th word of this seed.
static void the_twister_is_mt19937(void **state) {
    (void)state;
    static uint32_t words[9999];
    fw_twister twister;
    fw_twister_seed(&twister, 5489);
    const fw_generator generator = fw_twister_generator(&twister);
    generator.draw(generator.context, words, COUNT(words));
    assert_int_equal(draw_one(generator), 4123659995U);
}

typedef enum { UNIFORM, NORMAL, EXPONENTIAL, SMALL, LARGE, BERNOULLI, EACH, DROPOUT, KINDS } kind;

static void expect_normal_group(reference *r, fw_dtype dtype, double *to) {
    for (int i = 0; i < 16; i++)
        to[i] = next_unit(r, dtype);
    for (int i = 0; i < 8; i++) {
        const double radius = sqrt(-2 * log(1 - to[i])), angle = 2 * M_PI * to[i + 8];
        to[i] = 1 + 2 * radius * cos(angle);
        to[i + 8] = 1 + 2 * radius * sin(angle);
    }
}

static void expect_normals(reference *r, fw_dtype dtype, double *to, int64_t count) {
    for (int64_t i = 0; count < 16 && i < count; i += 2) {
        const double angle = 2 * M_PI * next_unit(r, FW_FLOAT64),
                     radius = sqrt(-2 * log(1 - next_unit(r, FW_FLOAT64)));
        to[i] = 1 + 2 * radius * cos(angle);
        to[i + 1] = 1 + 2 * radius * sin(angle);
    }
    for (int64_t i = 0; i + 16 <= count; i += 16)
        expect_normal_group(r, dtype, to + i);
    if (count < 16 || count % 16 == 0)
        return;
    for (int64_t i = 0; fw_dtype_size(dtype) > 2 && i < count % 16; i++)
        next_unit(r, dtype);
    expect_normal_group(r, dtype, to + count - 16);
}

static double expect_one(kind which, reference *r, fw_dtype dtype, double input) {
    switch (which) {
    case UNIFORM: return fmod(creal(round_to(dtype, next_unit(r, dtype))), 1);
    case EXPONENTIAL: return -log1p(-next_unit(r, FW_FLOAT64)) / 3;
    case SMALL: return next_word(r) % 107 - 7.;
    case LARGE: return (double)(next_long(r) % 1000000007);
    case BERNOULLI: return next_unit(r, FW_FLOAT64) < 0.3;
    case EACH: return next_unit(r, dtype) < input;
    default: return input * 4 * (next_unit(r, FW_FLOAT64) < 0.25);
    }
}

static void run(kind which, const fw_tensor *input, const fw_tensor *out, const fw_tensor *mask,
                fw_generator generator, const fw_options *options) {
    const fw_arg self = fw_arg_tensor(out), last = fw_arg_generator(generator);
    const struct {
        const char *name;
        const fw_arg *args;
        size_t count;
    } calls[KINDS] = {
        {"uniform_", ARGS(self, fw_arg_scalar(fw_int(0)), fw_arg_scalar(fw_int(1)), last)},
        {"normal_", ARGS(self, fw_arg_scalar(fw_int(1)), fw_arg_scalar(fw_int(2)), last)},
        {"exponential_", ARGS(self, fw_arg_scalar(fw_int(3)), last)},
        {"random_.from", ARGS(self, fw_arg_scalar(fw_int(-7)), fw_arg_scalar(fw_int(100)), last)},
        {"random_.to", ARGS(self, fw_arg_scalar(fw_int(1000000007)), last)},
        {"bernoulli_.float", ARGS(self, fw_arg_scalar(fw_float(0.3)), last)},
        {"bernoulli_.Tensor", ARGS(self, fw_arg_tensor(input), last)},
        {"fatwood::dropout", ARGS(fw_arg_tensor(input), fw_arg_scalar(fw_float(0.75)), last)},
    };
    fw_plan *plan = NULL;
    assert_int_equal(
        fw_plan_create(calls[which].name, calls[which].args, calls[which].count, options, &plan),
        FW_OK);
    void *const in_place[] = {out->data, input->data}, *const functional[] = {
                                                           input->data, out->data, mask->data};
    const guarded workspace = guard(fw_plan_workspace_size(plan, options->runner));
    assert_int_equal(fw_plan_run(plan, which == DROPOUT ? functional : in_place,
                                 1 + (which >= EACH) + (which == DROPOUT), workspace.start,
                                 workspace.size, options->runner),
                     FW_OK);
    unguard(workspace);
    fw_plan_destroy(plan);
}

static void check_values(kind which, const fw_tensor *out, const fw_tensor *mask,
                         const double *wanted) {
    double *got = read_all(out);
    const fw_dtype lanes = out->dtype == FW_FLOAT64 ? FW_FLOAT64 : FW_FLOAT32;
    for (int64_t i = 0; i < out->sizes[0]; i++) {
        // A rounding of the angle moves a normal by so much of its radius, which is below 16.
        const double bound = which == NORMAL ? ulp(out->dtype, wanted[i]) + 4 * ulp(lanes, 16)
                             : which == EXPONENTIAL ? 3 * ulp(out->dtype, wanted[i])
                                                    : 0;
        if (!(fabs(got[i] - wanted[i]) <= bound))
            fail_msg("kind %d, element %ld: %.17g, not %.17g", which, (long)i, got[i], wanted[i]);
        if (which == DROPOUT)
            assert_int_equal(((const uint8_t *)mask->data)[i], wanted[i] != 0);
    }
    free(got);
}

// Probabilities, none of them 0.
static buffer make_input(fw_dtype dtype, int64_t count) {
    buffer input = make_buffer(dtype, 1, &count, CONTIGUOUS);
    const fw_arg self = fw_arg_tensor(&input.tensor);
    fw_twister twister;
    fw_twister_seed(&twister, (uint64_t)count);
    assert_int_equal(fw_call("uniform_",
                             ARGS(self, fw_arg_scalar(fw_float(0.01)), fw_arg_scalar(fw_int(1)),
                                  fw_arg_generator(fw_twister_generator(&twister))),
                             NULL, NULL),
                     FW_OK);
    return input;
}

static void check_case(kind which, fw_dtype dtype, int64_t count, uint64_t seed) {
    fw_twister start;
    reference begun = {.place = 0};
    fw_twister_seed(&start, seed);
    memcpy(begun.words, start.words, sizeof start.words);
    for (int64_t skipped = random_below(700); skipped > 0; skipped--)
        assert_int_equal(draw_one(fw_twister_generator(&start)), next_word(&begun));

    const buffer input = make_input(is_integral(dtype) ? FW_FLOAT32 : dtype, count);
    double *wanted = calloc((size_t)count + 1, sizeof(double)), *inputs = read_all(&input.tensor);
    reference ended = begun;
    if (which == NORMAL)
        expect_normals(&ended, dtype, wanted, count);
    for (int64_t i = 0; which != NORMAL && i < count; i++)
        wanted[i] = expect_one(which, &ended, dtype, inputs[i]);
    const uint32_t following = next_word(&ended);

    buffer first = {0};
    for (int tier = FW_TIER_PORTABLE; tier < FW_TIER_COUNT; tier++) {
        for (int way = 0; way < 3 && fw_tier_available((fw_tier)tier); way++) {
            const fw_runner runner = {run_backwards, NULL, way ? 2 + (int)random_below(9) : 1};
            const buffer out = make_buffer(dtype, 1, &count, CONTIGUOUS),
                         mask = make_buffer(FW_BOOL, 1, &count, CONTIGUOUS);
            fw_twister twister = start;
            reference plain = begun;
            const fw_generator generator = way == 2 ? (fw_generator){draw_from_reference, &plain}
                                                    : fw_twister_generator(&twister);
            run(which, &input.tensor, &out.tensor, &mask.tensor, generator,
                &(fw_options){.tier = (fw_tier)tier, .runner = &runner});
            assert_int_equal(draw_one(generator), following);
            if (!first.tensor.data || which == DROPOUT)
                check_values(which, &out.tensor, &mask.tensor, wanted);
            if (!first.tensor.data)
                first = copy_buffer(&out);
            assert_memory_equal(out.tensor.data, first.tensor.data, count * fw_dtype_size(dtype));
            unguard(out.memory);
            unguard(mask.memory);
        }
    }
    unguard(first.memory);
    unguard(input.memory);
    free(wanted);
    free(inputs);
}

static void each_distribution_takes_its_words(void **state) {
    (void)state;
    static const fw_dtype floats[] = {FW_FLOAT16, FW_BFLOAT16, FW_FLOAT32, FW_FLOAT64},
                          integers[] = {FW_INT32, FW_INT64, FW_FLOAT64},
                          others[] = {FW_INT8, FW_INT64, FW_BFLOAT16, FW_FLOAT32};
    static const int64_t longest[] = {40, 2000, 150000};
    for (uint64_t seed = 0; seed < case_count(UINT64_C(24) * KINDS); seed++) {
        seed_random(seed);
        const kind which = (kind)(seed % KINDS);
        const fw_dtype dtype = which == LARGE                         ? PICK(integers)
                               : which == SMALL || which == BERNOULLI ? PICK(others)
                                                                      : PICK(floats);
        const int64_t most = longest[seed / KINDS % COUNT(longest)];
        check_case(which, dtype, most - random_below(most * 9 / 10), seed);
    }
}

static void draw_both_words(void *context, uint32_t *words, size_t count) {
    for (size_t i = 0; i < count; i++)
        words[i] = ((const uint32_t *)context)[i % 2];
}

// Chance would hardly ever give a uniform whose first word ties with the probability.
static void the_last_bit_of_a_probability_counts(void **state) {
    (void)state;
    uint32_t words[] = {0xFFE00000U | 1U << 19, 0x80000001U};
    const double unit = 0.25 + 0x80000001p-53;
    for (int above = 0; above < 2; above++) {
        const buffer out = make_buffer(FW_BOOL, SIZES(70), CONTIGUOUS);
        run_everywhere("bernoulli_.float",
                       ARGS(fw_arg_tensor(&out.tensor),
                            fw_arg_scalar(fw_float(above ? nextafter(unit, 1) : unit)),
                            fw_arg_generator((fw_generator){draw_both_words, words})),
                       &out);
        for (int i = 0; i < 70; i++)
            assert_int_equal(((const uint8_t *)out.tensor.data)[i], above);
        unguard(out.memory);
    }
}

static void a_refusal_draws_and_writes_nothing(void **state) {
    (void)state;
    float data[3] = {7, 7, 7}, chances[3] = {0.5F, 0.5F, 1.5F};
    const fw_tensor x = fw_contiguous(data, FW_FLOAT32, SIZES(3)),
                    p = fw_contiguous(chances, FW_FLOAT32, SIZES(3));
    fw_twister twister;
    fw_twister_seed(&twister, 1);
    const fw_arg self = fw_arg_tensor(&x),
                 generator = fw_arg_generator(fw_twister_generator(&twister));
    assert_refused(fw_call("uniform_", ARGS(self), NULL, NULL), FW_ERROR_PARAMETER, "`generator`");
    assert_refused(
        fw_call("random_", ARGS(self, fw_arg_generator(fw_twister_generator(NULL))), NULL, NULL),
        FW_ERROR_POINTER, "`generator`");
    assert_refused(
        fw_call("bernoulli_.Tensor", ARGS(self, fw_arg_tensor(&p), generator), NULL, NULL),
        FW_ERROR_VALUE, "`p`");
    assert_refused(
        fw_call("random_.to", ARGS(self, fw_arg_scalar(fw_int(1 << 25)), generator), NULL, NULL),
        FW_ERROR_VALUE, "`to - 1`");
    assert_true(twister.left == 0 && data[0] == 7 && data[2] == 7);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_twister_is_mt19937),
        cmocka_unit_test(each_distribution_takes_its_words),
        cmocka_unit_test(the_last_bit_of_a_probability_counts),
        cmocka_unit_test(a_refusal_draws_and_writes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
