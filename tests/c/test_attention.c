// Attention and its gradients, against their definitions in double.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

#define FORWARD "_scaled_dot_product_flash_attention_for_cpu"
#define DROPPING "fatwood::_attention_with_dropout"

enum { QUERY, KEY, VALUE, GRAD, MASK, KEEP, INPUTS };
enum { ATTENDED, LOGSUMEXP, GRAD_QUERY, GRAD_KEY, GRAD_VALUE, RESULTS };

typedef struct {
    int64_t batch, key_heads, group, queries, keys, width;
    bool causal, masked;
    double scale, dropout_p;
    buffer inputs[INPUTS];
} problem;

typedef struct {
    double *values[RESULTS], *magnitudes[RESULTS];
} reference;

static double dot(const double *a, const double *b, int64_t count, bool of_magnitudes) {
    long double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += of_magnitudes ? fabs(a[i] * b[i]) : a[i] * b[i];
    return (double)sum;
}

static void add_row(const reference *to, int result, int64_t row, int64_t width, double factor,
                    double magnitude, const double *terms) {
    for (int64_t i = 0; i < width; i++) {
        to->values[result][row * width + i] += factor * terms[i];
        to->magnitudes[result][row * width + i] += magnitude * fabs(terms[i]);
    }
}

// A score's error is a relative one of its probability, so a row's magnitudes grow with its scores.
static void define_row(const problem *p, double *const *x, const double *attended,
                       const reference *wanted, int64_t row, double *scores) {
    const int64_t width = p->width, first = row / (p->group * p->queries) * p->keys;
    const double *query = x[QUERY] + row * width, *grad = x[GRAD] + row * width;
    const fw_tensor shape =
        fw_contiguous(NULL, FW_BOOL, SIZES(p->batch, p->key_heads * p->group, p->queries, p->keys));
    const fw_tensor *mask = &p->inputs[MASK].tensor;
    double largest = -INFINITY, total = 0, growth = 1;
    for (int64_t j = 0; j < p->keys; j++) {
        const double *key = x[KEY] + (first + j) * width;
        scores[j] = p->scale * dot(query, key, width, false);
        if (p->masked)
            scores[j] +=
                creal(read_number(mask->dtype, element_at(mask, &shape, row * p->keys + j)));
        if (p->causal && j > row % p->queries)
            scores[j] = -INFINITY;
        if (scores[j] > -INFINITY)
            growth = fmax(growth, fabs(scores[j]) + fabs(p->scale) * dot(query, key, width, true));
        largest = fmax(largest, scores[j]);
    }
    if (largest == -INFINITY)
        return;
    for (int64_t j = 0; j < p->keys; j++)
        total += exp(scores[j] - largest);
    growth += log(total);
    for (int term = 0; term < 2; term++) {
        const int64_t place = p->dropout_p ? 2 * row + term : row;
        wanted->values[LOGSUMEXP][place] += term ? log(total) : largest;
        wanted->magnitudes[LOGSUMEXP][place] = growth;
    }
    const double delta = dot(grad, attended + row * width, width, false),
                 delta_size = dot(grad, attended + row * width, width, true);
    for (int64_t j = first; j < first + p->keys; j++) {
        const double *value = x[VALUE] + j * width;
        const void *keep = element_at(&p->inputs[KEEP].tensor, &shape, row * p->keys + j - first);
        const double kept =
            p->dropout_p ? (double)read_integer(FW_BOOL, keep) / (1 - p->dropout_p) : 1;
        const double weight = exp(scores[j - first] - largest) / total, size = growth * weight,
                     slope = p->scale * weight * (kept * dot(grad, value, width, false) - delta),
                     slope_size = fabs(p->scale) * size *
                                  (kept * dot(grad, value, width, true) + delta_size);
        add_row(wanted, ATTENDED, row, width, kept * weight, kept * size, value);
        add_row(wanted, GRAD_QUERY, row, width, slope, slope_size, x[KEY] + j * width);
        add_row(wanted, GRAD_KEY, j, width, slope, slope_size, query);
        add_row(wanted, GRAD_VALUE, j, width, kept * weight, kept * size, grad);
    }
}

static void check_results(const problem *p, const buffer *results) {
    double *x[MASK], *attended = read_all(&results[ATTENDED].tensor),
                     *scores = malloc((size_t)p->keys * sizeof(double));
    reference wanted;
    for (int i = 0; i < MASK; i++)
        x[i] = read_all(&p->inputs[i].tensor);
    for (int i = 0; i < RESULTS; i++) {
        wanted.values[i] = zeros_for(&results[i].tensor);
        wanted.magnitudes[i] = zeros_for(&results[i].tensor);
    }
    for (int64_t row = 0; row < fw_element_count(&p->inputs[QUERY].tensor) / p->width; row++)
        define_row(p, x, attended, &wanted, row, scores);
    for (int i = 0; i < RESULTS; i++) {
        assert_near(&results[i].tensor, wanted.values[i], wanted.magnitudes[i], 8);
        free(wanted.values[i]);
        free(wanted.magnitudes[i]);
    }
    for (int i = 0; i < MASK; i++)
        free(x[i]);
    free(attended);
    free(scores);
}

// The outputs and the workspace lie between guard pages, and start as NaNs.
static void call(const char *name, const fw_arg *args, size_t count, const fw_options *options,
                 buffer *outputs) {
    fw_plan *plan = NULL;
    assert_int_equal(fw_plan_create(name, args, count, options, &plan), FW_OK);
    void *data[INPUTS + RESULTS];
    size_t found = 0;
    for (size_t i = 0; i < count; i++)
        if (args[i].kind == FW_ARG_TENSOR)
            data[found++] = args[i].as.tensor->data;
    for (size_t i = 0; fw_plan_output(plan, i); i++) {
        const fw_tensor *output = fw_plan_output(plan, i);
        outputs[i] = (buffer){
            *output, guard((size_t)fw_element_count(output) * fw_dtype_size(output->dtype))};
        data[found++] = outputs[i].tensor.data = outputs[i].memory.start;
        memset(outputs[i].memory.start, 0xFF, outputs[i].memory.size);
    }
    const guarded workspace = guard(fw_plan_workspace_size(plan, options->runner));
    memset(workspace.start, 0xFF, workspace.size);
    assert_int_equal(
        fw_plan_run(plan, data, found, workspace.start, workspace.size, options->runner), FW_OK);
    unguard(workspace);
    fw_plan_destroy(plan);
}

static void run_both_ways(const problem *p, fw_tier tier, int threads, buffer *results) {
    const fw_runner runner = {.run = run_backwards, .threads = threads};
    const fw_options options = {.tier = tier, .runner = &runner};
    fw_arg x[INPUTS];
    for (int i = 0; i < INPUTS; i++)
        x[i] = i != MASK || p->masked ? fw_arg_tensor(&p->inputs[i].tensor) : fw_arg_none();
    const fw_arg dropout_p = fw_arg_scalar(fw_float(p->dropout_p)),
                 causal = fw_arg_scalar(fw_bool(p->causal)),
                 scale = fw_arg_scalar(fw_float(p->scale));
    const fw_arg attended = fw_arg_tensor(&results[ATTENDED].tensor),
                 logsumexp = fw_arg_tensor(&results[LOGSUMEXP].tensor);
    if (p->dropout_p) {
        call(DROPPING, ARGS(x[QUERY], x[KEY], x[VALUE], x[KEEP], x[MASK], dropout_p, causal, scale),
             &options, results);
        call(DROPPING "_backward",
             ARGS(x[GRAD], attended, logsumexp, x[QUERY], x[KEY], x[VALUE], x[KEEP], x[MASK],
                  dropout_p, causal, scale),
             &options, results + GRAD_QUERY);
        return;
    }
    call(FORWARD, ARGS(x[QUERY], x[KEY], x[VALUE], dropout_p, causal, x[MASK], scale), &options,
         results);
    call(FORWARD "_backward",
         ARGS(x[GRAD], x[QUERY], x[KEY], x[VALUE], attended, logsumexp, dropout_p, causal, x[MASK],
              scale),
         &options, results + GRAD_QUERY);
}

static void write_mask(fw_dtype dtype, void *element, bool hides) {
    static const uint16_t halves[] = {[FW_FLOAT16] = 0xFC00, [FW_BFLOAT16] = 0xFF80};
    const float single = -INFINITY;
    const double wide = -INFINITY;
    const void *infinity = dtype == FW_FLOAT32 ? (const void *)&single : &wide;
    if (fw_dtype_size(dtype) == 2)
        infinity = &halves[dtype];
    memset(element, 0, fw_dtype_size(dtype));
    if (hides)
        memcpy(element, infinity, fw_dtype_size(dtype));
}

// A band of keys, which may be empty or move with the query, holds zeros or biases.
static buffer make_mask(const problem *p, fw_dtype dtype) {
    int64_t sizes[] = {p->batch, p->key_heads * p->group, p->queries, p->keys};
    for (int axis = 0; axis < 4; axis++)
        sizes[axis] = random_below(axis < 3 ? 2 : 10) ? sizes[axis] : 1;
    const int skipped = random_below(4) ? 0 : 2;
    const buffer mask = make_buffer(random_below(2) ? dtype : FW_FLOAT32, 4 - skipped,
                                    sizes + skipped, random_below(LAYOUT_COUNT));
    const int64_t length = random_below(p->keys + 2), slope = random_below(3) - 1;
    const bool biased = random_below(2);
    for (int64_t i = 0, start = 0; i < fw_element_count(&mask.tensor); i++) {
        if (i % (sizes[2] * sizes[3]) == 0)
            start = random_below(sizes[3]);
        const int64_t place = (i + start + slope * (i / sizes[3] % sizes[2]) + sizes[2]) % sizes[3];
        if (place >= length || !biased)
            write_mask(mask.tensor.dtype, element_at(&mask.tensor, &mask.tensor, i),
                       place >= length);
    }
    return mask;
}

static problem make_problem(void) {
    static const int64_t queries[] = {1, 1, 1, 2, 3, 7, 9, 33, 70, 140},
                         keys[] = {1, 8, 40, 160, 600};
    static const double scales[] = {0.125, 0.03, -0.0625, 0};
    problem p = {.queries = PICK(queries)};
    p.batch = 1 + random_below(2);
    p.key_heads = 1 + random_below(p.queries < 70 ? 3 : 1);
    p.group = 1 + random_below(p.queries == 1 ? 10 : 3);
    p.keys = PICK(keys) / (p.queries < 70 ? 1 : 2) + 1 + random_below(9);
    p.width = 1 + random_below(p.queries * p.keys < 1000 ? 80 : 12);
    p.causal = random_below(3) == 0;
    p.masked = random_below(2);
    p.scale = PICK(scales);
    const fw_dtype dtype = random_below(2) ? FW_FLOAT32 : FW_FLOAT16 + random_below(4);
    for (int i = 0; i < MASK; i++) {
        const bool of_keys = i == KEY || i == VALUE;
        p.inputs[i] = make_buffer(dtype,
                                  SIZES(p.batch, p.key_heads * (of_keys ? 1 : p.group),
                                        of_keys ? p.keys : p.queries, p.width),
                                  random_below(LAYOUT_COUNT));
    }
    p.inputs[MASK] = make_mask(&p, dtype);
    p.dropout_p = random_below(4) ? 0 : 0.25;
    p.inputs[KEEP] = make_buffer(FW_BOOL, SIZES(p.batch, p.key_heads * p.group, p.queries, p.keys),
                                 random_below(LAYOUT_COUNT));
    return p;
}

static void results_are_within_their_bound_on_any_threads(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < case_count(200); seed++) {
        seed_random(seed);
        const problem p = make_problem();
        for (fw_tier tier = FW_TIER_PORTABLE; tier < FW_TIER_COUNT; tier++) {
            if (!fw_tier_available(tier))
                continue;
            buffer alone[RESULTS], shared[RESULTS];
            run_both_ways(&p, tier, 1, alone);
            run_both_ways(&p, tier, 2 + (int)random_below(6), shared);
            check_results(&p, alone);
            for (int i = 0; i < RESULTS; i++) {
                assert_memory_equal(alone[i].memory.start, shared[i].memory.start,
                                    alone[i].memory.size);
                unguard(alone[i].memory);
                unguard(shared[i].memory);
            }
        }
        for (int i = 0; i < INPUTS; i++)
            unguard(p.inputs[i].memory);
    }
}

static void bad_arguments_are_named(void **state) {
    (void)state;
    float data[12] = {0};
    fw_tensor results[2], vast = fw_contiguous(data, FW_FLOAT32, SIZES(1, 1, INT64_C(1) << 50, 2));
    vast.strides[0] = vast.strides[1] = vast.strides[2] = 0;
    const fw_tensor two = fw_contiguous(data, FW_FLOAT32, SIZES(1, 2, 2, 2)),
                    three = fw_contiguous(data, FW_FLOAT32, SIZES(1, 3, 2, 2));
    const fw_arg x = fw_arg_tensor(&two), y = fw_arg_tensor(&three), v = fw_arg_tensor(&vast),
                 zero = fw_arg_scalar(fw_float(0)), no = fw_arg_scalar(fw_bool(false));
    assert_refused(fw_call(FORWARD, ARGS(y, x, x), results, NULL), FW_ERROR_PARAMETER,
                   "no multiple");
    assert_refused(fw_call(FORWARD, ARGS(x, x, y), results, NULL), FW_ERROR_PARAMETER,
                   "`value` has shape");
    assert_refused(fw_call(FORWARD, ARGS(x, x, x, zero, no, y), results, NULL), FW_ERROR_PARAMETER,
                   "`attn_mask` has shape");
    assert_refused(fw_call(FORWARD, ARGS(x, x, x, fw_arg_scalar(fw_float(0.5))), results, NULL),
                   FW_ERROR_VALUE, "`dropout_p`");
    assert_refused(fw_call(FORWARD, ARGS(x, v, v), results, NULL), FW_ERROR_VALUE, "more than");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_are_within_their_bound_on_any_threads),
        cmocka_unit_test(bad_arguments_are_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
