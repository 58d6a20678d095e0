// sort and topk, against qsort with ties settled by position.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

typedef struct {
    double real;
    int64_t integer, position;
    int direction;
} entry;

static int compare(const void *left, const void *right) {
    const entry *a = left, *b = right;
    const int order = isnan(a->real) || isnan(b->real)
                          ? !isnan(b->real) - !isnan(a->real)
                          : (a->real > b->real) - (a->real < b->real) + (a->integer > b->integer) -
                                (a->integer < b->integer);
    return order ? order * a->direction : a->position > b->position ? 1 : -1;
}

// Any bits, so NaNs of either sign; zeros of either sign; and neighbours in the lowest bits.
static void add_awkward_values(const fw_tensor *x) {
    const size_t size = fw_dtype_size(x->dtype);
    const int64_t kinds = random_below(5), count = fw_element_count(x);
    for (int64_t i = 0; i < count && kinds > 0 && x->dtype != FW_BOOL; i++) {
        uint8_t *bytes = element_at(x, x, i);
        const int64_t kind = random_below(3 * kinds);
        for (size_t at = 0; at < size && kind < kinds; at++)
            bytes[at] = kind == 0   ? (at ? 0x3F : random_below(256))
                        : kind == 1 ? (at + 1 < size ? 0 : random_below(2) << 7)
                        : kind == 2 ? (at + 1 < size ? 0xFF - (at == 0 && random_below(2))
                                                     : 0x7F | random_below(2) << 7)
                                    : random_below(256);
    }
}

static void check_line(const buffer *t, int64_t line, bool descending) {
    const fw_tensor *x = &t[0].tensor, *values = &t[1].tensor, *indices = &t[2].tensor;
    const int64_t length = x->sizes[1], kept = values->sizes[1];
    entry *entries = calloc(length, sizeof *entries);
    for (int64_t i = 0; i < length; i++) {
        const void *element = element_at(x, x, line * length + i);
        const bool whole = is_integral(x->dtype);
        entries[i] = (entry){whole ? 0 : creal(read_number(x->dtype, element)),
                             whole ? read_integer(x->dtype, element) : 0, i, descending ? -1 : 1};
    }
    qsort(entries, length, sizeof *entries, compare);
    for (int64_t i = 0; i < kept; i++) {
        assert_int_equal(read_integer(FW_INT64, element_at(indices, indices, line * kept + i)),
                         entries[i].position);
        const uint8_t truth = entries[i].integer != 0;
        const void *wanted =
            x->dtype == FW_BOOL ? &truth : element_at(x, x, line * length + entries[i].position);
        assert_true(memcmp(element_at(values, values, line * kept + i), wanted,
                           fw_dtype_size(x->dtype)) == 0);
    }
    free(entries);
}

// It sorts if all are kept. It frees the input.
static void check_sort(buffer input, int64_t kept, bool descending) {
    const int64_t lines = input.tensor.sizes[0], length = input.tensor.sizes[1];
    const buffer t[] = {input,
                        make_buffer(input.tensor.dtype, SIZES(lines, kept), random_below(EXPANDED)),
                        make_buffer(FW_INT64, SIZES(lines, kept), random_below(EXPANDED))};
    const fw_arg x = fw_arg_tensor(&t[0].tensor), values = fw_arg_tensor(&t[1].tensor),
                 indices = fw_arg_tensor(&t[2].tensor);
    const fw_arg last = fw_arg_scalar(fw_int(-1)), down = fw_arg_scalar(fw_bool(descending));
    if (kept == length)
        run_with_outputs("sort.values", ARGS(x, last, down, values, indices), t + 1, 2);
    else
        run_with_outputs("topk.values",
                         ARGS(x, fw_arg_scalar(fw_int(kept)), last, down, down, values, indices),
                         t + 1, 2);
    for (int64_t line = 0; line < lines; line++)
        check_line(t, line, descending);
    for (size_t i = 0; i < COUNT(t); i++)
        unguard(t[i].memory);
}

static void lines_come_out_in_order(void **state) {
    (void)state;
    static const int64_t longest[] = {3, 20, 70, 140, 300, 1100, 5000};
    for (uint64_t seed = 0; seed < case_count(300); seed++) {
        seed_random(seed);
        // Such a line is shared among the threads.
        const bool shared = seed % 49 == 0;
        const int64_t lines = 1 + random_below(shared ? 2 : 4),
                      length = (shared ? 65536 : 1) + random_below(PICK(longest));
        const fw_dtype dtype = shared ? FW_FLOAT64 - seed / 49 : seed % FW_COMPLEX64;
        const bool all = dtype == FW_BOOL || random_below(2), descending = random_below(2);
        const int64_t kept =
            all ? length : 1 + random_below(random_below(2) ? length : 1 + length / 20);
        const buffer x = make_buffer(dtype, SIZES(lines, length), random_below(LAYOUT_COUNT));
        add_awkward_values(&x.tensor);
        check_sort(x, kept, descending);
    }
}

static void many_short_lines_come_out_in_order(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < case_count(120); seed++) {
        seed_random(seed);
        const fw_dtype dtype = seed % FW_COMPLEX64;
        const bool all = dtype == FW_BOOL || random_below(2);
        const int64_t length = 1 + random_below(all ? 36 : 130);
        const buffer x =
            make_buffer(dtype, SIZES(4 + random_below(100), length), random_below(LAYOUT_COUNT));
        add_awkward_values(&x.tensor);
        check_sort(x, all ? length : 1 + random_below(length < 8 ? length : 8), random_below(2));
    }
}

typedef enum { MASKED, NEARLY_MASKED, RISING, FALLING, STEPS, PATTERN_COUNT } pattern;

// Neighbours of the masked value differ from it only in bits that a 64-bit key's digit drops.
static double value_at(pattern kind, int64_t i) {
    switch (kind) {
    case MASKED: return random_below(400) ? -1e9 : random_between(-1, 1);
    case NEARLY_MASKED:
        return random_below(400) ? -1e9 + (random_below(50) ? 0 : random_between(0, 1e-3)) : 1;
    case RISING: return (double)i;
    case FALLING: return (double)-i;
    default: return (double)(-i >> 2);
    }
}

static void ties_and_runs_come_out_in_order(void **state) {
    (void)state;
    static const int64_t lengths[] = {200, 1000, 8200, 20001, 70000};
    for (uint64_t seed = 0; seed < case_count(100); seed++) {
        seed_random(seed);
        const int64_t length = PICK(lengths), lines = 1 + random_below(2);
        const buffer x = make_buffer(seed % 2 ? FW_FLOAT64 : FW_FLOAT32, SIZES(lines, length),
                                     random_below(EXPANDED));
        for (int64_t i = 0; i < lines * length; i++) {
            const double value = value_at(seed % PATTERN_COUNT, i);
            memcpy(element_at(&x.tensor, &x.tensor, i),
                   seed % 2 ? (const void *)&value : &(float){(float)value},
                   fw_dtype_size(x.tensor.dtype));
        }
        check_sort(x, 1 + random_below(random_below(3) ? length / 64 : length), random_below(4));
    }
}

static size_t workspace_of_topk(int64_t lines, int64_t length, int threads) {
    const fw_tensor x = fw_contiguous(NULL, FW_FLOAT32, SIZES(lines, length));
    const fw_arg one = fw_arg_scalar(fw_int(1));
    const fw_runner runner = {.run = run_backwards, .threads = threads};
    fw_plan *plan = NULL;
    assert_int_equal(
        fw_plan_create("topk", ARGS(fw_arg_tensor(&x), fw_arg_scalar(fw_int(50)), one, one, one),
                       &(fw_options){.runner = &runner}, &plan),
        FW_OK);
    const size_t size = fw_plan_workspace_size(plan, &runner);
    assert_true(fw_plan_max_threads(plan) >= threads);
    fw_plan_destroy(plan);
    return size;
}

static void topk_takes_a_small_block_for_each_line(void **state) {
    (void)state;
    assert_true(workspace_of_topk(64, 128000, 192) - workspace_of_topk(64, 128000, 1) < 64 << 17);
    assert_int_equal(workspace_of_topk(1, 1 << 21, 192), workspace_of_topk(1, 1 << 21, 1));
}

static void limits_are_refused(void **state) {
    (void)state;
    float value = 0;
    fw_tensor x = {&value, FW_FLOAT32, 1, .sizes = {3}}, results[2];
    const fw_arg self = fw_arg_tensor(&x), zero = fw_arg_scalar(fw_int(0));
    assert_refused(
        fw_call("topk", ARGS(self, fw_arg_scalar(fw_int(4)), zero, zero, zero), results, NULL),
        FW_ERROR_VALUE, "`k` is 4");
    x.sizes[0] = INT64_C(1) << 32;
    assert_refused(fw_call("sort", ARGS(self, zero, zero), results, NULL), FW_ERROR_NOT_SUPPORTED,
                   "2^32");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(lines_come_out_in_order),
                                       cmocka_unit_test(many_short_lines_come_out_in_order),
                                       cmocka_unit_test(ties_and_runs_come_out_in_order),
                                       cmocka_unit_test(topk_takes_a_small_block_for_each_line),
                                       cmocka_unit_test(limits_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
