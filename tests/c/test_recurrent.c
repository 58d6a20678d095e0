// Recurrent layers against their definition in double, and their gradients against its differences.
// The fused cells on one unit. The Python tests compare those with stock at length.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

enum { TANH, RELU, GRU, LSTM };
static const char *const modes[] = {"rnn_tanh", "rnn_relu", "gru", "lstm"};
static const int64_t gate_counts[] = {1, 1, 3, 4};

enum { WEIGHT_IH, WEIGHT_HH, BIAS_IH, BIAS_HH, WEIGHT_HR, KINDS };
// A layer's tensors. The results are the output, hy and cy.
enum { INPUT, HX, CX, PARAMS, TENSORS = PARAMS + 2 * KINDS, RESULTS = 3 };
enum { USUAL_STEPS = 9, MOST_STEPS = 40, MOST_UNITS = 300, MOST_OUTPUTS = PARAMS + KINDS };

typedef struct {
    int mode;
    fw_dtype dtype;
    bool packed, projects, has_biases;
    int64_t directions, steps, batch, rows, features, units, width, batch_sizes[MOST_STEPS];
    buffer tensors[TENSORS], grads[RESULTS]; // Those left out have no data.
    double *values[TENSORS];
    fw_tensor params[2 * KINDS];
    size_t param_count;
} layer;

static buffer any_buffer(fw_dtype dtype, int rank, const int64_t *sizes) {
    return make_buffer(dtype, rank, sizes, random_below(3) ? CONTIGUOUS : GAPPED);
}

// Weights are scaled down, so that the gates neither saturate nor amplify errors.
static buffer weights(fw_dtype dtype, int64_t rows, int64_t columns) {
    const buffer made = any_buffer(dtype, SIZES(rows, columns));
    const double bound = 1 / sqrt((double)columns);
    for (int64_t i = 0; i < rows * columns; i++) {
        void *element = element_at(&made.tensor, &made.tensor, i);
        const double wide = random_between(-bound, bound);
        const float single = (float)wide;
        if (dtype == FW_FLOAT64)
            memcpy(element, &wide, sizeof wide);
        else if (dtype == FW_FLOAT32)
            memcpy(element, &single, sizeof single);
        else // The upper half of a float32 is a bfloat16.
            memcpy(element, (const char *)&single + 2, 2);
    }
    return made;
}

static buffer sequences(const layer *self, int64_t columns) {
    return self->packed ? any_buffer(self->dtype, SIZES(self->rows, columns))
                        : any_buffer(self->dtype, SIZES(self->steps, self->batch, columns));
}

static void choose_sizes(layer *self, bool wide) {
    static const int64_t batches[] = {1, 1, 2, 3, 7, 13, 100}, units[] = {1, 3, 8, 16, 21, 40};
    self->directions = 1 + random_below(2);
    // A wide layer is shared by a team.
    self->batch = wide ? 1 + random_below(4) : PICK(batches);
    self->units = wide ? MOST_UNITS - random_below(100) : PICK(units);
    self->features = PICK(units);
    self->steps =
        self->batch == 1 && !wide && random_below(2) ? MOST_STEPS : 1 + random_below(USUAL_STEPS);
    self->width =
        self->projects ? self->units / 2 + 1 + random_below(self->units / 2 + 1) : self->units;
    for (int64_t step = 0, running = self->batch; step < self->steps; step++) {
        self->rows += self->batch_sizes[step] = running;
        running -= self->packed && random_below(2) ? random_below(running) : 0;
    }
}

static void make_layer(layer *self, fw_dtype dtype, bool wide) {
    *self = (layer){(int)random_below(4), dtype, random_below(2), .has_biases = random_below(4)};
    self->projects = self->mode == LSTM && random_below(2);
    choose_sizes(self, wide);
    const int64_t gates = gate_counts[self->mode] * self->units;
    self->tensors[INPUT] = sequences(self, self->features);
    if (random_below(5))
        self->grads[0] = sequences(self, self->directions * self->width);
    for (int i = HX; i <= HX + (self->mode == LSTM); i++) {
        const int64_t sizes[] = {self->directions, self->batch,
                                 i == HX ? self->width : self->units};
        self->tensors[i] = any_buffer(dtype, 3, sizes);
        if (random_below(3))
            self->grads[i] = any_buffer(dtype, 3, sizes);
    }
    for (int direction = 0; direction < self->directions; direction++) {
        buffer *own = &self->tensors[PARAMS + direction * KINDS];
        own[WEIGHT_IH] = weights(dtype, gates, self->features);
        own[WEIGHT_HH] = weights(dtype, gates, self->width);
        for (int kind = BIAS_IH; kind <= BIAS_HH && self->has_biases; kind++)
            own[kind] = any_buffer(dtype, SIZES(gates));
        if (self->projects)
            own[WEIGHT_HR] = weights(dtype, self->width, self->units);
    }
    for (int i = 0; i < TENSORS; i++) {
        if (!self->tensors[i].tensor.data)
            continue;
        self->values[i] = read_all(&self->tensors[i].tensor);
        if (i >= PARAMS)
            self->params[self->param_count++] = self->tensors[i].tensor;
    }
}

static void free_layer(layer *self) {
    for (int i = 0; i < TENSORS; i++) {
        if (self->values[i])
            unguard(self->tensors[i].memory);
        if (i < RESULTS && self->grads[i].tensor.data)
            unguard(self->grads[i].memory);
        free(self->values[i]);
    }
}

static double affine(const double *weight, const double *bias, int64_t row, const double *x,
                     int64_t count) {
    double sum = bias ? bias[row] : 0;
    for (int64_t k = 0; k < count; k++)
        sum += weight[row * count + k] * x[k];
    return sum;
}

static double logistic(double x) { return 1 / (1 + exp(-x)); }

static void take_step(const layer *self, double *const *params, const double *x, double *h,
                      double *c) {
    double next[MOST_UNITS] = {0};
    for (int64_t unit = 0; unit < self->units; unit++) {
        double a[4] = {0}, b[4] = {0};
        for (int64_t gate = 0; gate < gate_counts[self->mode]; gate++) {
            const int64_t row = gate * self->units + unit;
            a[gate] = affine(params[WEIGHT_IH], params[BIAS_IH], row, x, self->features);
            b[gate] = affine(params[WEIGHT_HH], params[BIAS_HH], row, h, self->width);
        }
        const double first = logistic(a[0] + b[0]), second = logistic(a[1] + b[1]);
        if (self->mode == LSTM) {
            c[unit] = second * c[unit] + first * tanh(a[2] + b[2]);
            next[unit] = logistic(a[3] + b[3]) * tanh(c[unit]);
        } else if (self->mode == GRU) {
            next[unit] = (1 - second) * tanh(a[2] + first * b[2]) + second * h[unit];
        } else {
            next[unit] = self->mode == TANH ? tanh(a[0] + b[0]) : fmax(a[0] + b[0], 0);
        }
    }
    for (int64_t i = 0; i < self->width; i++)
        h[i] = self->projects ? affine(params[WEIGHT_HR], NULL, i, next, self->units) : next[i];
}

static void run_definition(const layer *self, double **results) {
    const int64_t states = self->directions * self->batch, width = self->width;
    results[0] = calloc(self->rows * self->directions * width, sizeof(double));
    for (int i = HX; i <= CX; i++) {
        const size_t bytes = states * (i == HX ? width : self->units) * sizeof(double);
        results[i] = calloc(bytes, 1);
        if (self->values[i])
            memcpy(results[i], self->values[i], bytes);
    }
    for (int64_t state = 0; state < states; state++) {
        const int64_t direction = state / self->batch, sequence = state % self->batch;
        double *h = results[HX] + state * width;
        for (int64_t step = 0; step < self->steps; step++) {
            const int64_t time = direction ? self->steps - 1 - step : step;
            int64_t row = sequence;
            for (int64_t earlier = 0; earlier < time; earlier++)
                row += self->batch_sizes[earlier];
            if (sequence >= self->batch_sizes[time])
                continue;
            take_step(self, &self->values[PARAMS + direction * KINDS],
                      self->values[INPUT] + row * self->features, h,
                      results[CX] + state * self->units);
            memcpy(results[0] + (row * self->directions + direction) * width, h,
                   width * sizeof(double));
        }
    }
}

// The sum of the results times their gradients.
static double loss_of(const layer *self) {
    double *results[RESULTS], loss = 0;
    run_definition(self, results);
    for (int i = 0; i < RESULTS; i++) {
        const fw_tensor *grad = &self->grads[i].tensor;
        for (int64_t at = grad->data ? fw_element_count(grad) : 0; at-- > 0;)
            loss += results[i][at] * creal(read_number(grad->dtype, element_at(grad, grad, at)));
        free(results[i]);
    }
    return loss;
}

static size_t bytes_of(const fw_tensor *tensor) {
    return fw_element_count(tensor) * fw_dtype_size(tensor->dtype);
}

static void free_all(fw_tensor *tensors, size_t count) {
    for (size_t i = 0; i < count; i++)
        fw_free(tensors[i].data);
}

// As fw_call(), on a tier and with a workspace between guard pages.
static void call_on(const fw_options *options, const char *name, const fw_arg *args, size_t count,
                    fw_tensor *results) {
    fw_plan *plan = NULL;
    assert_int_equal(fw_plan_create(name, args, count, options, &plan), FW_OK);
    void *data[TENSORS + RESULTS + MOST_OUTPUTS], **next = data;
    for (const fw_arg *arg = args; arg < args + count; arg++) {
        if (arg->kind == FW_ARG_TENSOR)
            *next++ = arg->as.tensor->data;
        for (size_t i = 0; arg->kind == FW_ARG_TENSORS && i < arg->as.tensors.count; i++)
            *next++ = arg->as.tensors.items[i].data;
    }
    for (size_t i = 0; fw_plan_output(plan, i); i++) {
        results[i] = *fw_plan_output(plan, i);
        *next++ = results[i].data = malloc(bytes_of(&results[i]) + 1);
    }
    const guarded workspace = guard(fw_plan_workspace_size(plan, options->runner));
    assert_int_equal(
        fw_plan_run(plan, data, next - data, workspace.start, workspace.size, options->runner),
        FW_OK);
    unguard(workspace);
    fw_plan_destroy(plan);
}

// Every tier gives the same bits, whether its workers come together or one after another.
static void call_everywhere(const char *name, const fw_arg *args, size_t count, fw_tensor *results,
                            size_t result_count, const fw_runner *threads) {
    if (fw_call(name, args, count, results, NULL) != FW_OK)
        fail_msg("%s", fw_last_error());
    for (int turn = 0; turn < 2 * FW_TIER_COUNT; turn++) {
        const fw_runner in_turn = {run_backwards, NULL, 2 + (int)random_below(7)};
        const fw_options options = {.tier = (fw_tier)(turn / 2),
                                    .runner = turn % 2 ? threads : &in_turn};
        if (options.tier == FW_TIER_DEFAULT || !fw_tier_available(options.tier))
            continue;
        fw_tensor again[MOST_OUTPUTS] = {{0}};
        call_on(&options, name, args, count, again);
        for (size_t i = 0; i < result_count; i++) {
            if (bytes_of(&results[i]) > 0)
                assert_memory_equal(again[i].data, results[i].data, bytes_of(&results[i]));
            free(again[i].data);
        }
    }
}

static fw_arg optional(const buffer *given) {
    return given->tensor.data ? fw_arg_tensor(&given->tensor) : fw_arg_none();
}

static fw_arg batch_sizes_of(const layer *self) {
    return self->packed ? fw_arg_ints(self->batch_sizes, self->steps) : fw_arg_none();
}

static void check_forward(const layer *self, bool saves, fw_tensor *results,
                          const fw_runner *threads) {
    call_everywhere(
        "fatwood::rnn_layer",
        ARGS(optional(&self->tensors[INPUT]), optional(&self->tensors[HX]),
             optional(&self->tensors[CX]), fw_arg_tensors(self->params, self->param_count),
             fw_arg_text(modes[self->mode]), batch_sizes_of(self), fw_arg_scalar(fw_bool(saves))),
        results, RESULTS + 1, threads);
    double *wanted[RESULTS];
    run_definition(self, wanted);
    for (int i = 0; i < RESULTS; i++) {
        double *magnitudes = zeros_for(&results[i]);
        for (int64_t at = fw_element_count(&results[i]); at-- > 0;)
            magnitudes[at] = 4 + fabs(wanted[i][at]);
        assert_near(&results[i], wanted[i], magnitudes, 16);
        free(magnitudes);
        free(wanted[i]);
    }
}

// A random element of each gradient. The Python tests check them all.
static void check_gradients(layer *self, const fw_tensor *gradients) {
    const double step = 1e-6;
    for (int i = 0; i < TENSORS; i++) {
        if (!self->values[i])
            continue;
        const int64_t count = fw_element_count(&self->tensors[i].tensor), at = random_below(count);
        const fw_tensor *gradient = &gradients[i < PARAMS ? i : PARAMS + (i - PARAMS) % KINDS];
        const double got = ((const double *)gradient->data)[at + (i >= PARAMS + KINDS) * count],
                     value = self->values[i][at];
        self->values[i][at] = value + step;
        double slope = loss_of(self);
        self->values[i][at] = value - step;
        slope = (slope - loss_of(self)) / (2 * step);
        self->values[i][at] = value;
        if (!(fabs(got - slope) <= 1e-5 * (1 + fabs(slope))))
            fail_msg("%s: gradient %d is %g at %ld, not %g", modes[self->mode], i, got, at, slope);
    }
}

static void test_layers_follow_their_definition(void **unused) {
    (void)unused;
    static const fw_dtype dtypes[] = {FW_FLOAT64, FW_FLOAT64, FW_FLOAT32, FW_BFLOAT16};
    fw_runner *pool = NULL;
    assert_int_equal(fw_thread_pool_create(4, &pool), FW_OK);
    layer *self = malloc(sizeof *self);
    for (uint64_t seed = 0; seed < case_count(160); seed++) {
        seed_random(seed);
        make_layer(self, PICK(dtypes), seed % 5 == 0);
        fw_tensor results[RESULTS + 1], gradients[MOST_OUTPUTS];
        check_forward(self, false, results, pool);
        free_all(results, COUNT(results));
        check_forward(self, true, results, pool);
        call_everywhere(
            "fatwood::rnn_layer_backward",
            ARGS(optional(&self->tensors[INPUT]), fw_arg_tensor(&results[RESULTS]),
                 optional(&self->grads[0]), optional(&self->grads[HX]), optional(&self->grads[CX]),
                 fw_arg_tensors(self->params, self->param_count), fw_arg_text(modes[self->mode]),
                 batch_sizes_of(self), fw_arg_ints((int64_t[]){1, 1}, 2)),
            gradients, COUNT(gradients), pool);
        if (self->dtype == FW_FLOAT64)
            check_gradients(self, gradients);
        free_all(results, COUNT(results));
        free_all(gradients, COUNT(gradients));
        free_layer(self);
    }
    free(self);
    fw_thread_pool_destroy(pool);
}

static void assert_values(fw_tensor got, const double *wanted, int64_t count) {
    const double ones[] = {1, 1, 1, 1, 1};
    assert_int_equal(fw_element_count(&got), count);
    assert_near(&got, wanted, ones, 4);
}

#define assert_holds(tensor, ...)                                                                  \
    assert_values(tensor, (double[]){__VA_ARGS__}, COUNT(((double[]){__VA_ARGS__})))

static void test_fused_cells_fill_pytorchs_workspace(void **unused) {
    (void)unused;
    double input[] = {0.5, -1, 0.25, 2}, hidden[] = {1, 0.5, -0.75, -1}, old = 0.5;
    fw_tensor x = fw_contiguous(input, FW_FLOAT64, SIZES(1, 4)),
              h = fw_contiguous(hidden, FW_FLOAT64, SIZES(1, 4)),
              state = fw_contiguous(&old, FW_FLOAT64, SIZES(1, 1)), results[3];
    const fw_arg args[] = {fw_arg_tensor(&x), fw_arg_tensor(&h), fw_arg_tensor(&state)};
    const double first = logistic(1.5), second = logistic(-0.5), g = tanh(-0.5), o = logistic(1),
                 cy = second * old + first * g, n = tanh(0.25 - 0.75 * first);
    assert_int_equal(fw_call("_thnn_fused_lstm_cell", args, 3, results, NULL), FW_OK);
    assert_holds(results[0], o * tanh(cy));
    assert_holds(results[1], cy);
    assert_holds(results[2], first, second, g, o);
    free_all(results, 3);
    assert_refused(fw_call("_thnn_fused_gru_cell", args, 3, results, NULL), FW_ERROR_PARAMETER,
                   "`input_gates` has shape [1, 4], not [1, 3]");
    x.sizes[1] = h.sizes[1] = 3;
    assert_int_equal(fw_call("_thnn_fused_gru_cell", args, 3, results, NULL), FW_OK);
    assert_holds(results[0], n + second * (old - n));
    assert_holds(results[1], first, second, n, old, -0.75);
    free_all(results, 2);
}

static void test_bad_layers_are_refused(void **unused) {
    (void)unused;
    static float zeros[64];
    fw_tensor x = fw_contiguous(zeros, FW_FLOAT32, SIZES(5, 3)),
              hx = fw_contiguous(zeros, FW_FLOAT32, SIZES(1, 2, 4)), results[RESULTS + 1],
              params[] = {fw_contiguous(zeros, FW_FLOAT32, SIZES(12, 3)),
                          fw_contiguous(zeros, FW_FLOAT32, SIZES(12, 4))};
    int64_t sizes[] = {2, 2, 1};
    fw_arg args[] = {fw_arg_tensor(&x),           fw_arg_tensor(&hx), fw_arg_none(),
                     fw_arg_tensors(params, 2),   fw_arg_text("gru"), fw_arg_ints(sizes, 3),
                     fw_arg_scalar(fw_bool(true))};
#define CALL fw_call("fatwood::rnn_layer", args, COUNT(args), results, NULL)
    assert_int_equal(CALL, FW_OK);
    free_all(results, COUNT(results));
    hx.sizes[1] = 3;
    assert_refused(CALL, FW_ERROR_PARAMETER, "`hx` has shape [1, 3, 4], not [1, 2, 4]");
    args[4] = fw_arg_text("lstm");
    assert_refused(CALL, FW_ERROR_PARAMETER, "`params` has shape [12, 4], not [12, 3]");
    args[3] = fw_arg_tensors(params, 1);
    assert_refused(CALL, FW_ERROR_PARAMETER, "`params` has 1 items");
    sizes[1] = 1;
    assert_refused(CALL, FW_ERROR_PARAMETER, "adds up to 4, but `input` has 5 rows");
    sizes[2] = 2;
    assert_refused(CALL, FW_ERROR_VALUE, "`batch_sizes` holds 2 where 1 to 1 would do");
    x.sizes[0] = INT64_C(1) << 40;
    x.strides[0] = 0;
    assert_refused(CALL, FW_ERROR_NOT_SUPPORTED, "`input` is too large");
    args[4] = fw_arg_text("LSTM");
    assert_refused(CALL, FW_ERROR_VALUE, "`mode` is not");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_layers_follow_their_definition),
        cmocka_unit_test(test_fused_cells_fill_pytorchs_workspace),
        cmocka_unit_test(test_bad_layers_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
