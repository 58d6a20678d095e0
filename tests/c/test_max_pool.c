// Max pooling on every tier, against a plain search of each window.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

// Two-dimensional problems have a depth of 1 in the lists, which their calls skip.
typedef struct {
    int axes;
    bool adaptive, ceil_mode;
    int64_t in[5], out[5];
    int64_t sizes[3], counts[3], kernel[3], stride[3], padding[3], dilation[3];
} problem;

static void choose_window(problem *p, int axis) {
    static const int64_t kernels[] = {1, 2, 2, 3, 3, 3, 5}, dilations[] = {1, 1, 1, 2, 3};
    const int64_t in = p->sizes[axis];
    int64_t extent = 0;
    do {
        p->kernel[axis] = PICK(kernels);
        p->dilation[axis] = PICK(dilations);
        p->padding[axis] = random_below(p->kernel[axis] / 2 + 1);
        extent = (p->kernel[axis] - 1) * p->dilation[axis] + 1;
    } while (extent > in + 2 * p->padding[axis]);
    const int64_t stride = p->stride[axis] = 1 + random_below(3), padding = p->padding[axis];
    p->counts[axis] = 0;
    for (int64_t start = -padding;
         start < in && start + extent < in + padding + (p->ceil_mode ? stride : 1); start += stride)
        p->counts[axis]++;
    if (p->adaptive)
        p->counts[axis] = 1 + random_below(random_below(2) ? 7 : in + 2);
}

static problem random_problem(void) {
    problem p = {2 + (int)random_below(2),
                 !random_below(4),
                 random_below(2),
                 .sizes = {1},
                 .counts = {1},
                 .kernel = {1},
                 .stride = {1},
                 .dilation = {1}};
    random_image_sizes(p.axes, p.in);
    memcpy(p.out, p.in, sizeof p.out);
    for (int axis = 3 - p.axes; axis < 3; axis++) {
        p.sizes[axis] = p.in[axis + p.axes - 1];
        choose_window(&p, axis);
        p.out[axis + p.axes - 1] = p.counts[axis];
    }
    return p;
}

// Runs the forward on one tensor, or the backward on three.
static void run(const problem *p, const buffer *inputs, const buffer *outputs, bool backward) {
    char name[64];
    snprintf(name, sizeof name,
             p->adaptive ? "adaptive_max_pool%dd%s" : "max_pool%dd_with_indices%s", p->axes,
             backward ? "_backward.grad_input" : ".out");
    const int skipped = 3 - p->axes;
    const int64_t *lists[] = {p->kernel, p->stride, p->padding, p->dilation};
    fw_arg args[10] = {fw_arg_tensor(&inputs[0].tensor)};
    size_t count = 1;
    if (backward)
        args[count++] = fw_arg_tensor(&inputs[1].tensor);
    for (size_t i = 0; i < COUNT(lists) && !p->adaptive; i++)
        args[count++] = fw_arg_ints(lists[i] + skipped, p->axes);
    if (!p->adaptive || !backward)
        args[count++] = p->adaptive ? fw_arg_ints(p->counts + skipped, p->axes)
                                    : fw_arg_scalar(fw_bool(p->ceil_mode));
    args[count++] = fw_arg_tensor(backward ? &inputs[2].tensor : &outputs[0].tensor);
    args[count++] = fw_arg_tensor(&outputs[!backward].tensor);
    run_in_any_layout(name, args, count, outputs, backward ? 1 : 2);
}

static int64_t product(const int64_t *sizes) { return sizes[0] * sizes[1] * sizes[2]; }

static int64_t index_of_maximum(const problem *p, const double *plane, int64_t position) {
    int64_t first[3], end[3], step[3], best = -1;
    for (int axis = 2; axis >= 0; position /= p->counts[axis--]) {
        const int64_t i = position % p->counts[axis], in = p->sizes[axis], out = p->counts[axis];
        step[axis] = p->adaptive ? 1 : p->dilation[axis];
        first[axis] = p->adaptive ? i * in / out : i * p->stride[axis] - p->padding[axis];
        end[axis] = p->adaptive ? ((i + 1) * in + out - 1) / out
                                : first[axis] + p->kernel[axis] * step[axis];
        end[axis] = end[axis] < in ? end[axis] : in;
        while (first[axis] < 0)
            first[axis] += step[axis];
    }
    for (int64_t d = first[0]; d < end[0]; d += step[0]) {
        for (int64_t h = first[1]; h < end[1]; h += step[1]) {
            for (int64_t w = first[2]; w < end[2]; w += step[2]) {
                const int64_t at = (d * p->sizes[1] + h) * p->sizes[2] + w;
                best = best < 0 || plane[at] > plane[best] || isnan(plane[at]) ? at : best;
            }
        }
    }
    return best;
}

// Copies of a few elements make ties. All ones is a NaN.
static void spoil(const fw_tensor *x) {
    const int64_t count = fw_element_count(x);
    for (int64_t i = 0; i < count; i++) {
        if (!random_below(30))
            memset(element_at(x, x, i), 0xFF, fw_dtype_size(x->dtype));
        else if (random_below(2))
            memmove(element_at(x, x, i), element_at(x, x, i % 3), fw_dtype_size(x->dtype));
    }
}

static void check_backward(const problem *p, const buffer *self, const buffer *indices) {
    const fw_dtype dtype = self->tensor.dtype;
    layout from = CONTIGUOUS, to = CONTIGUOUS;
    random_layouts(&from, &to);
    const buffer inputs[] = {make_buffer(dtype, p->axes + 2, p->out, from), *self, *indices},
                 result = make_buffer(dtype, p->axes + 2, p->in, to);
    const int64_t count = fw_element_count(&indices->tensor);
    // Now and then one index strays from its window.
    if (count && !random_below(3))
        *(int64_t *)element_at(&indices->tensor, &indices->tensor, random_below(count)) =
            random_below(product(p->sizes));
    run(p, inputs, &result, true);
    double *gradients = read_all(&inputs[0].tensor), *places = read_all(&indices->tensor),
           *wanted = zeros_for(&result.tensor), *magnitudes = zeros_for(&result.tensor);
    for (int64_t i = 0; i < count; i++) {
        const int64_t at = i / product(p->counts) * product(p->sizes) + (int64_t)places[i];
        if (places[i] >= 0) {
            wanted[at] += gradients[i];
            magnitudes[at] += fabs(gradients[i]);
        }
    }
    assert_near(&result.tensor, wanted, magnitudes, 8);
    free(gradients), free(places), free(wanted), free(magnitudes);
    unguard(inputs[0].memory);
    unguard(result.memory);
}

static void check_forward(const problem *p, const buffer *self, const buffer *outputs) {
    const fw_tensor *x = &self->tensor, *y = &outputs[0].tensor;
    run(p, self, outputs, false);
    double *values = read_all(x), *maxima = read_all(y), *indices = read_all(&outputs[1].tensor);
    for (int64_t i = fw_element_count(y); i-- > 0;) {
        const double *plane = values + i / product(p->counts) * product(p->sizes);
        const int64_t best = index_of_maximum(p, plane, i % product(p->counts));
        const double lowest = !is_integral(x->dtype) ? -INFINITY
                              : x->dtype == FW_UINT8
                                  ? 0
                                  : -ldexp(1, 8 * (int)fw_dtype_size(x->dtype) - 1);
        const double wanted = best < 0 ? lowest : plane[best];
        if (indices[i] != (double)best ||
            (maxima[i] != wanted && !(isnan(maxima[i]) && isnan(wanted))))
            fail_msg("element %ld is %g at %g, not %g at %ld", i, maxima[i], indices[i], wanted,
                     best);
    }
    free(values), free(maxima), free(indices);
}

static void test_max_pooling(void **unused) {
    (void)unused;
    static const fw_dtype dtypes[] = {FW_FLOAT32,  FW_FLOAT32, FW_FLOAT32, FW_FLOAT16,
                                      FW_BFLOAT16, FW_FLOAT64, FW_UINT8,   FW_INT8,
                                      FW_INT16,    FW_INT32,   FW_INT64};
    for (uint64_t seed = 0; seed < case_count(600); seed++) {
        seed_random(seed);
        const problem p = random_problem();
        const fw_dtype dtype =
            dtypes[random_below(p.adaptive || random_below(2) ? 6 : COUNT(dtypes))];
        layout from = CONTIGUOUS, to = CONTIGUOUS;
        random_layouts(&from, &to);
        const buffer self = make_buffer(dtype, p.axes + 2, p.in, from),
                     outputs[] = {make_buffer(dtype, p.axes + 2, p.out, to),
                                  make_buffer(FW_INT64, p.axes + 2, p.out, to)};
        if (random_below(2))
            spoil(&self.tensor);
        check_forward(&p, &self, outputs);
        if (!is_integral(dtype))
            check_backward(&p, &self, &outputs[1]);
        unguard(self.memory);
        unguard(outputs[0].memory);
        unguard(outputs[1].memory);
    }
}

// The lanes share each window, and must agree on the first of its ties or the last of its NaNs.
static void test_large_windows(void **unused) {
    (void)unused;
    static const fw_dtype dtypes[] = {FW_FLOAT32, FW_FLOAT16, FW_BFLOAT16, FW_FLOAT64};
    for (uint64_t seed = 0; seed < case_count(120); seed++) {
        seed_random(seed);
        const int64_t channels = 1 + random_below(2), count = 1 + random_below(2),
                      width = count * (9 + random_below(200)), height = 1 + 600 / width * count;
        const problem p = {2,
                           true,
                           .in = {1, channels, height, width},
                           {1, channels, 1, count},
                           {1, height, width},
                           {1, 1, count}};
        const fw_dtype dtype = PICK(dtypes);
        const buffer self = make_buffer(dtype, 4, p.in, seed % 5 ? CONTIGUOUS : CHANNELS_LAST),
                     outputs[] = {make_buffer(dtype, 4, p.out, CONTIGUOUS),
                                  make_buffer(FW_INT64, 4, p.out, CONTIGUOUS)};
        const fw_tensor *x = &self.tensor;
        if (seed % 3 == 0)
            spoil(x);
        for (int64_t i = 0; seed % 3 == 1 && i < fw_element_count(x); i++)
            memmove(element_at(x, x, i), element_at(x, x, random_below(3)), fw_dtype_size(dtype));
        check_forward(&p, &self, outputs);
        unguard(self.memory), unguard(outputs[0].memory), unguard(outputs[1].memory);
    }
}

static void test_an_index_out_of_range_touches_nothing(void **unused) {
    (void)unused;
    static const int64_t bad[] = {-2, 120000, INT64_MAX, INT64_MIN};
    const fw_window window = {.axes = 2, .kernel_size = {2, 2}};
    fw_runner *pool = NULL;
    assert_int_equal(fw_thread_pool_create(3, &pool), FW_OK);
    const buffer x = make_buffer(FW_FLOAT32, SIZES(2, 400, 300), CONTIGUOUS),
                 before = copy_buffer(&x),
                 y = make_buffer(FW_FLOAT32, SIZES(2, 200, 150), CONTIGUOUS),
                 indices = make_buffer(FW_INT64, SIZES(2, 200, 150), CONTIGUOUS);
    for (size_t i = 0; i < COUNT(bad); i++) {
        char text[40];
        snprintf(text, sizeof text, "`indices` holds %ld,", bad[i]);
        assert_int_equal(fw_max_pool(&y.tensor, &indices.tensor, &x.tensor, &window, NULL), FW_OK);
        ((int64_t *)indices.tensor.data)[i * 19999] = bad[i];
        assert_refused(fw_max_pool_backward(&x.tensor, &y.tensor, &indices.tensor, &window, pool),
                       FW_ERROR_VALUE, text);
        assert_int_equal(fw_last_exception(), FW_EXCEPTION_RUNTIME);
        assert_memory_equal(x.memory.start, before.memory.start, x.memory.size);
    }
    fw_thread_pool_destroy(pool);
    unguard(x.memory), unguard(before.memory), unguard(y.memory), unguard(indices.memory);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_max_pooling),
        cmocka_unit_test(test_large_windows),
        cmocka_unit_test(test_an_index_out_of_range_touches_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
