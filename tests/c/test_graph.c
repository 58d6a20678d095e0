// Graphs against the same calls made one by one, on every tier and at sizes other than the hints.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <fatwood/compiler.h>

#include "harness.h"

enum { MOST = 32 };

// A tensor as the graph has it, and its value. The first axis of an activation is symbol 0.
typedef struct {
    fw_graph_tensor described;
    fw_tensor value;
} node;

typedef struct {
    fw_graph *graph;
    int64_t batch;
    fw_dtype dtype;
    node nodes[MOST];
    buffer inputs[MOST];
    int count, input_count;
} model;

static fw_expr number(const model *self, int64_t value) {
    return fw_graph_expr(self->graph, FW_EXPR_CONSTANT, value, 0);
}

static node *add_node(model *self, fw_tensor value, unsigned traits) {
    node *own = &self->nodes[self->count++];
    *own = (node){{fw_graph_buffer(self->graph, traits), value.dtype, .rank = value.rank}, value};
    for (int axis = 0; axis < value.rank; axis++) {
        own->described.sizes[axis] = number(self, value.sizes[axis]);
        own->described.strides[axis] = number(self, value.strides[axis]);
    }
    if (!traits && self->batch > 1)
        own->described.sizes[0] = fw_graph_expr(self->graph, FW_EXPR_SYMBOL, 0, 0);
    return own;
}

static node *input(model *self, unsigned traits, int rank, const int64_t *sizes) {
    buffer *own = &self->inputs[self->input_count++];
    *own = make_buffer(self->dtype, rank, sizes, CONTIGUOUS);
    return add_node(self, own->tensor, traits);
}

static void enter(model *self) {
    fw_graph_tensor all[MOST];
    for (int i = 0; i < self->count; i++)
        all[i] = self->nodes[i].described;
    fw_graph_add(
        self->graph,
        &(fw_graph_call){"entry", .tensors = all, .tensor_count = self->count, .id = FW_CALL_ENTRY},
        NULL);
}

static fw_arg of(const node *tensor) { return fw_arg_tensor(&tensor->value); }

// Makes the call, and adds it to the graph. Returns its first result.
static node *call(model *self, const char *name, int results, const fw_arg *args, size_t count) {
    fw_graph_arg described[MOST];
    fw_graph_tensor tensors[MOST];
    fw_expr ints[MOST], *next = ints;
    fw_tensor made[2];
    int used = 0;
    assert_int_equal(fw_call(name, args, count, made, NULL), FW_OK);
    for (size_t i = 0; i < count; i++) {
        described[i] = (fw_graph_arg){.kind = args[i].kind};
        for (const node *each = self->nodes; each < self->nodes + self->count; each++)
            if (args[i].kind == FW_ARG_TENSOR && args[i].as.tensor == &each->value)
                tensors[used++] = each->described;
        if (args[i].kind == FW_ARG_SCALAR)
            described[i].scalar = args[i].as.scalar;
        if (args[i].kind != FW_ARG_INTS)
            continue;
        described[i].exprs = next;
        for (; described[i].count < (int32_t)args[i].as.ints.count; described[i].count++)
            *next++ = number(self, args[i].as.ints.values[described[i].count]);
    }
    for (int i = 0; i < results; i++)
        tensors[used + i] = add_node(self, made[i], 0)->described;
    const fw_graph_call kernel = {
        name, described, tensors, (int32_t)count, used, used + results, .id = FW_CALL_KERNELS};
    fw_graph_add(self->graph, &(fw_graph_call){name, .id = FW_CALL_KERNELS}, &kernel);
    return &self->nodes[self->count - results];
}

static void leave(const model *self) {
    fw_graph_add(self->graph,
                 &(fw_graph_call){"exit", .tensors = &self->nodes[self->count - 1].described,
                                  .input_count = 1, .tensor_count = 1, .id = FW_CALL_EXIT},
                 NULL);
}

static void destroy(model *self) {
    for (int i = 0; i < self->count; i++)
        i < self->input_count ? unguard(self->inputs[i].memory)
                              : fw_free(self->nodes[i].value.data);
    fw_graph_destroy(self->graph);
}

// Two sibling products, a gate, and a third product with a residual.
static void build_gated_mlp(model *self) {
    const int64_t width = 5 + random_below(300), hidden = 2 + random_below(600);
    const node *up = input(self, FW_BUFFER_FROZEN, SIZES(width, hidden)),
               *gate = input(self, FW_BUFFER_FROZEN, SIZES(width, hidden)),
               *down = input(self, FW_BUFFER_FROZEN, SIZES(hidden, width)),
               *bias = input(self, FW_BUFFER_FROZEN, SIZES(width)),
               *x = input(self, 0, SIZES(self->batch, width));
    enter(self);
    const node *a = call(self, "mm", 1, ARGS(of(x), of(up))),
               *b = call(self, "mm", 1, ARGS(of(x), of(gate)));
    b = call(self, "relu", 1, ARGS(of(b)));
    a = call(self, "mul.Tensor", 1, ARGS(of(a), of(b)));
    a = call(self, "addmm", 1, ARGS(of(bias), of(a), of(down)));
    call(self, "add.Tensor", 1, ARGS(of(a), of(x)));
}

static node *convolve(model *self, const node *x, const node *weight, fw_arg bias) {
    const int64_t half = weight->value.sizes[2] / 2;
    const fw_arg ones = fw_arg_ints((int64_t[]){1, 1}, 2);
    return call(self, "convolution", 1,
                ARGS(of(x), of(weight), bias, ones, fw_arg_ints((int64_t[]){half, half}, 2), ones,
                     fw_arg_scalar(fw_bool(false)), fw_arg_ints((int64_t[]){0, 0}, 2),
                     fw_arg_scalar(fw_int(x->value.sizes[1] / weight->value.sizes[1]))));
}

// A dense layer, a depthwise one and a 1x1 one with a residual, and then pooling.
static void build_inverted_residual(model *self) {
    const int64_t narrow = 8 + random_below(40), wide = 8 + random_below(90),
                  height = 4 + random_below(20), width = 4 + random_below(20);
    const node *dense = input(self, FW_BUFFER_FROZEN, SIZES(wide, narrow, 3, 3)),
               *depthwise = input(self, FW_BUFFER_FROZEN, SIZES(wide, 1, 5, 5)),
               *pointwise = input(self, FW_BUFFER_FROZEN, SIZES(narrow, wide, 1, 1)),
               *bias = input(self, FW_BUFFER_FROZEN, SIZES(wide)),
               *x = input(self, 0, SIZES(self->batch, narrow, height, width));
    enter(self);
    const node *y = call(self, "relu", 1, ARGS(of(convolve(self, x, dense, of(bias)))));
    y = call(self, "hardswish", 1, ARGS(of(convolve(self, y, depthwise, of(bias)))));
    y = call(self, "add.Tensor", 1, ARGS(of(convolve(self, y, pointwise, fw_arg_none())), of(x)));
    y = call(self, "max_pool2d_with_indices", 2, ARGS(of(y), fw_arg_ints((int64_t[]){2, 2}, 2)));
    call(self, "neg", 1, ARGS(of(y)));
}

static model *build(void (*body)(model *), uint64_t seed, int64_t batch) {
    model *self = calloc(1, sizeof *self);
    seed_random(seed);
    *self = (model){fw_graph_create(), batch, .dtype = seed % 4 ? FW_FLOAT32 : FW_FLOAT64};
    body(self);
    leave(self);
    return self;
}

// Each is as large as it must be, so that a sanitizer sees any overrun.
static void *allocate(size_t bytes) {
    void *memory = NULL;
    assert_int_equal(posix_memalign(&memory, 64, bytes), 0);
    return memory;
}

static void assert_like(const fw_tensor *wanted, void *data) {
    fw_tensor got = *wanted;
    got.data = data;
    double *values = read_all(wanted), *magnitudes = zeros_for(wanted), largest = 0;
    for (int64_t i = 0; i < fw_element_count(wanted); i++)
        largest = fmax(largest, fabs(values[i]));
    for (int64_t i = 0; i < fw_element_count(wanted); i++)
        magnitudes[i] = largest;
    assert_near(&got, values, magnitudes, 100);
    free(values);
    free(magnitudes);
}

// Runs it as a host would, on the inputs of `given`.
static void run(const fw_graph_variant *variant, const model *given, const fw_runner *runner) {
    const fw_variant_outline *outline = fw_variant_outline_of(variant);
    void **data = calloc(outline->buffer_count, sizeof *data);
    fw_graph_plan *plan = NULL;
    assert_int_equal(fw_variant_plan(variant, &given->batch, &plan), FW_OK);
    for (int i = 0; i < given->input_count; i++)
        data[i] = given->nodes[i].value.data;
    for (int32_t i = 1; i < outline->section_count; i++) {
        const fw_section *section = &outline->sections[i];
        for (int j = 0; j < section->made_count; j++)
            data[section->made[j]] = allocate(fw_buffer_size(plan, section->made[j]));
        if (section->call.id == FW_CALL_EXIT) {
            assert_like(&given->nodes[given->count - 1].value, data[section->call.tensors->buffer]);
            continue;
        }
        void *workspace = allocate(fw_section_workspace(plan, i, runner));
        assert_int_equal(fw_section_run(plan, i, data, workspace, runner), FW_OK);
        free(workspace);
    }
    for (const fw_section *section = outline->sections;
         section < outline->sections + outline->section_count; section++)
        for (int j = 0; j < section->made_count; j++)
            free(data[section->made[j]]);
    fw_graph_plan_destroy(plan);
    free(data);
}

static int count_nodes(const fw_graph_variant *variant, const char *label) {
    const fw_variant_outline *outline = fw_variant_outline_of(variant);
    int count = 0;
    for (int i = 0; i < outline->section_count; i++)
        for (int j = 0; j < outline->sections[i].node_count; j++)
            count += strcmp(outline->sections[i].labels[j], label) == 0;
    return count;
}

// A batch of one is fixed, and any other is a hint.
static void check(void (*body)(model *), int64_t most_batch, const char *fused) {
    fw_runner *pool = NULL;
    int packed = 0;
    assert_int_equal(fw_thread_pool_create(3, &pool), FW_OK);
    for (uint64_t seed = 0; seed < case_count(48); seed++) {
        seed_random(seed + 1000);
        const int64_t hint = seed % 2 ? 2 + random_below(most_batch) : 1,
                      other = hint > 1 ? 2 + random_below(most_batch) : 1;
        model *models[] = {build(body, seed, hint), build(body, seed, other)};
        for (fw_tier tier = FW_TIER_PORTABLE; tier < FW_TIER_COUNT; tier++) {
            if (!fw_tier_available(tier))
                continue;
            const fw_graph_options options = {.calls = {tier, .runner = seed % 3 ? pool : NULL}};
            fw_graph_variant *variant = NULL;
            assert_int_equal(fw_graph_optimize(models[0]->graph, &hint, &options, &variant), FW_OK);
            assert_int_equal(count_nodes(variant, fused), 1);
            packed += count_nodes(variant, "pack");
            for (size_t i = 0; i < COUNT(models); i++)
                run(variant, models[i], options.calls.runner);
            fw_variant_destroy(variant);
        }
        for (size_t i = 0; i < COUNT(models); i++) {
            destroy(models[i]);
            free(models[i]);
        }
    }
    assert_true(packed > 0);
    fw_thread_pool_destroy(pool);
}

static void products_take_epilogues_and_packed_weights(void **unused) {
    (void)unused;
    check(build_gated_mlp, 90, "addmm+add.Tensor");
}

static void convolutions_do_with_their_channels_last(void **unused) {
    (void)unused;
    check(build_inverted_residual, 2, "convolution+hardswish");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(products_take_epilogues_and_packed_weights),
                                       cmocka_unit_test(convolutions_do_with_their_channels_last)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
