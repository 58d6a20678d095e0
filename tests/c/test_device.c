// Back ends from C: the example's kernels, staging, the fallback, the pool, and failures.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

// The example back end, with kernels and faults of the tests' choosing.
static fw_backend table;
static fw_accelerator *accelerator;
static fw_stream *stream;
static int segments, abandoned;
static size_t most_bytes;
static fw_failure late_failure;
static fw_launch last_launch;
static fw_arg last_argument;
static fw_tensor last_inputs[3], last_output;

static fw_failure allocate(int device, size_t bytes, void **block) {
    if (bytes > most_bytes)
        return "full";
    segments++;
    return fatwood_backend.allocate(device, bytes, block);
}

static fw_failure synchronize(void *queue) {
    fatwood_backend.synchronize(queue);
    return late_failure;
}

static void start(const fw_backend_kernel *kernels) {
    fw_accelerator_close(accelerator);
    table = fatwood_backend;
    table.allocate = allocate;
    table.synchronize = synchronize;
    late_failure = NULL;
    table.kernels = kernels;
    most_bytes = SIZE_MAX;
    segments = abandoned = 0;
    assert_int_equal(fw_accelerator_create(&table, &accelerator), FW_OK);
    assert_int_equal(fw_stream_create(accelerator, 1, &stream), FW_OK);
}

static int stop(void **unused) {
    (void)unused;
    fw_accelerator_close(accelerator);
    accelerator = NULL;
    return 0;
}

static fw_tensor bytes_at(void *data, size_t size, uint32_t flags) {
    fw_tensor bytes = fw_contiguous(data, FW_UINT8, SIZES((int64_t)size));
    bytes.flags = flags;
    return bytes;
}

// The same view of a copy of the whole buffer, gaps and all.
static fw_tensor upload(const buffer *host, fw_tensor *whole) {
    const fw_tensor from = bytes_at(host->memory.start, host->memory.size, FW_TENSOR_ON_HOST);
    *whole = bytes_at(NULL, host->memory.size, 0);
    assert_int_equal(fw_device_alloc(stream, host->memory.size, &whole->data), FW_OK);
    assert_int_equal(fw_device_copy(whole, &from, stream, NULL), FW_OK);
    fw_tensor view = host->tensor;
    view.data = (char *)whole->data + ((char *)host->tensor.data - host->memory.start);
    return view;
}

// Runs a call on tensors and then `rest`, on the host and on the device, and compares all memory.
static void compare(const char *name, buffer *tensors, size_t count, const fw_arg *rest,
                    size_t rest_count, bool has_out) {
    fw_tensor views[4], wholes[4];
    fw_arg on_host[8], on_device[8];
    for (size_t i = 0; i < count; i++) {
        const size_t place = has_out && i == count - 1 ? i + rest_count : i;
        views[i] = upload(&tensors[i], &wholes[i]);
        on_host[place] = fw_arg_tensor(&tensors[i].tensor);
        on_device[place] = fw_arg_tensor(&views[i]);
    }
    for (size_t i = 0; i < rest_count; i++)
        on_host[count - has_out + i] = on_device[count - has_out + i] = rest[i];
    assert_int_equal(fw_device_call(name, on_device, count + rest_count, NULL, stream, NULL),
                     FW_OK);
    assert_int_equal(fw_call(name, on_host, count + rest_count, NULL, NULL), FW_OK);
    for (size_t i = 0; i < count; i++) {
        const guarded memory = tensors[i].memory, fetched = guard(memory.size);
        const fw_tensor to = bytes_at(fetched.start, memory.size, FW_TENSOR_ON_HOST);
        assert_int_equal(fw_device_copy(&to, &wholes[i], stream, NULL), FW_OK);
        assert_memory_equal(fetched.start, memory.start, memory.size);
        fw_device_free(stream, wholes[i].data, memory.size);
        unguard(fetched);
        unguard(memory);
    }
    assert_int_equal(fw_device_memory_stats(stream).in_use, 0);
}

static buffer any_input(fw_dtype dtype, int rank, const int64_t *sizes) {
    return make_buffer(dtype, rank, sizes, (layout)random_below(LAYOUT_COUNT));
}

static buffer any_output(fw_dtype dtype, int rank, const int64_t *sizes) {
    return make_buffer(dtype, rank, sizes, (layout)random_below(EXPANDED));
}

static const fw_backend_kernel *wrapped;
static int launches;

static fw_failure count_and_enqueue(const fw_launch *launch, void *workspace, void *queue) {
    launches++;
    return wrapped->enqueue(launch, workspace, queue);
}

static void a_contiguous_kernel_serves_any_layout(void **unused) {
    (void)unused;
    for (wrapped = fatwood_backend.kernels; !wrapped->flags;)
        wrapped++;
    static fw_backend_kernel kernels[2];
    kernels[0] = *wrapped;
    kernels[0].enqueue = count_and_enqueue;
    start(kernels);
    for (int seed = 0; seed < 60; seed++) {
        seed_random(seed);
        const int64_t in = 1 + random_below(30), out = 1 + random_below(70);
        buffer t[] = {any_input(FW_FLOAT32, SIZES(2, 3, in)),
                      any_output(FW_FLOAT32, SIZES(2, 3, out))};
        compare("upsample_nearest1d.out", t, 2, ARGS(fw_arg_ints(&out, 1), fw_arg_none()), true);
        assert_int_equal(launches, seed + 1);
    }
}

static void the_cpu_runs_the_rest(void **unused) {
    (void)unused;
    static const fw_dtype dtypes[] = {FW_FLOAT16, FW_FLOAT32, FW_FLOAT64};
    start(fatwood_backend.kernels);
    for (int seed = 0; seed < 60; seed++) {
        seed_random(seed);
        const int64_t n = 1 + random_below(9);
        buffer sum[] = {any_output(PICK(dtypes), SIZES(3, n, 5)),
                        any_input(PICK(dtypes), SIZES(n, 1))};
        compare("add_.Tensor", sum, 2, ARGS(fw_arg_scalar(fw_int(2))), false);
        buffer copy[] = {any_output(PICK(dtypes), SIZES(n, 4)),
                         any_input(PICK(dtypes), SIZES(n, 4))};
        compare("copy_", copy, 2, ARGS(fw_arg_scalar(fw_bool(false))), false);
        buffer declined[] = {any_input(FW_FLOAT16, SIZES(n, 2)), any_input(FW_FLOAT16, SIZES(2)),
                             any_output(FW_FLOAT16, SIZES(n, 2))};
        compare("lerp.Scalar_out", declined, 3, ARGS(fw_arg_scalar(fw_float(0.25))), true);
    }
}

static fw_tensor on_device(fw_dtype dtype, int rank, const int64_t *sizes) {
    fw_tensor tensor = fw_contiguous(NULL, dtype, rank, sizes);
    const size_t bytes = (size_t)fw_element_count(&tensor) * fw_dtype_size(dtype);
    assert_int_equal(fw_device_alloc(stream, bytes, &tensor.data), FW_OK);
    return tensor;
}

static void interleaved_outputs_both_arrive(void **unused) {
    (void)unused;
    start(NULL);
    int64_t numbers[] = {30, 10, 20}, both[6] = {0};
    fw_tensor x = fw_contiguous(numbers, FW_INT64, SIZES(3)),
              fetched = fw_contiguous(both, FW_INT64, SIZES(6));
    x.flags = fetched.flags = FW_TENSOR_ON_HOST;
    const fw_tensor whole = on_device(FW_INT64, SIZES(6));
    fw_tensor values = fw_contiguous(whole.data, FW_INT64, SIZES(3));
    values.strides[0] = 2;
    fw_tensor indices = values;
    indices.data = (int64_t *)values.data + 1;
    const fw_arg zero = fw_arg_scalar(fw_int(0));
    assert_int_equal(fw_device_call("sort.values",
                                    ARGS(fw_arg_tensor(&x), zero, zero, fw_arg_tensor(&values),
                                         fw_arg_tensor(&indices)),
                                    NULL, stream, NULL),
                     FW_OK);
    assert_int_equal(fw_device_copy(&fetched, &whole, stream, NULL), FW_OK);
    assert_memory_equal(both, ((int64_t[]){10, 1, 20, 2, 30, 0}), sizeof both);
}

static fw_failure look(const fw_launch *launch, void *workspace, void *queue) {
    (void)workspace, (void)queue;
    last_launch = *launch;
    last_argument = launch->args[launch->arg_count - 1];
    last_output = launch->outputs[0];
    for (size_t i = 0; i < launch->arg_count && i < COUNT(last_inputs); i++)
        if (launch->args[i].kind == FW_ARG_TENSOR || launch->args[i].kind == FW_ARG_TENSORS)
            last_inputs[i] = launch->args[i].kind == FW_ARG_TENSOR
                                 ? *launch->args[i].as.tensor
                                 : launch->args[i].as.tensors.items[0];
    return NULL;
}

static void assert_seen(const fw_tensor *seen, fw_dtype dtype, int64_t row_stride,
                        int64_t column_stride) {
    assert_int_equal(seen->dtype, dtype);
    assert_int_equal(seen->flags, 0);
    assert_int_equal(seen->rank, 2);
    assert_memory_equal(seen->sizes, ((int64_t[]){2, 3}), 2 * sizeof(int64_t));
    assert_memory_equal(seen->strides, ((int64_t[]){row_stride, column_stride}),
                        2 * sizeof(int64_t));
}

static void a_kernel_gets_its_tensors_broadcast_and_promoted(void **unused) {
    (void)unused;
    static const fw_backend_kernel kernels[] = {{"mul.Tensor", .enqueue = look},
                                                {"where.self", .enqueue = look},
                                                {"lt.Tensor", .enqueue = look},
                                                {"_foreach_mul.List", .enqueue = look},
                                                {"addmm", .enqueue = look},
                                                {"mse_loss", .enqueue = look},
                                                {.name = NULL}};
    start(kernels);
    double two = 2;
    fw_tensor result, number = fw_contiguous(&two, FW_FLOAT64, 0, NULL);
    number.flags = FW_TENSOR_NUMBER | FW_TENSOR_ON_HOST;
    const fw_tensor column = on_device(FW_INT32, SIZES(2, 1)),
                    row = on_device(FW_FLOAT32, SIZES(3)), mask = on_device(FW_BOOL, SIZES(3)),
                    halves = on_device(FW_FLOAT16, SIZES(2, 3)),
                    left = on_device(FW_FLOAT32, SIZES(2, 1)),
                    right = on_device(FW_FLOAT32, SIZES(1, 3));
    const fw_arg a = fw_arg_tensor(&column), b = fw_arg_tensor(&row),
                 one = fw_arg_scalar(fw_int(1));
    const struct {
        const char *name;
        fw_arg args[5];
        size_t count;
        int first;
        fw_dtype result;
    } calls[] = {{"mul.Tensor", {a, b}, 2, 0, FW_FLOAT32},
                 {"lt.Tensor", {a, b}, 2, 0, FW_BOOL},
                 {"_foreach_mul.List",
                  {fw_arg_tensors(&column, 1), fw_arg_tensors(&row, 1)},
                  2,
                  0,
                  FW_FLOAT32},
                 {"mse_loss", {a, b, fw_arg_scalar(fw_int(0))}, 3, 0, FW_FLOAT32},
                 {"where.self", {fw_arg_tensor(&mask), a, b}, 3, 1, FW_FLOAT32}};
    for (size_t i = 0; i < COUNT(calls); i++) {
        assert_int_equal(
            fw_device_call(calls[i].name, calls[i].args, calls[i].count, &result, stream, NULL),
            FW_OK);
        assert_string_equal(last_launch.kernel->name, calls[i].name);
        assert_int_equal(last_launch.device, 1);
        assert_seen(&last_inputs[calls[i].first], FW_FLOAT32, 1, 0);
        assert_seen(&last_inputs[calls[i].first + 1], FW_FLOAT32, 0, 1);
        assert_seen(&last_output, calls[i].result, 3, 1);
    }
    assert_seen(&last_inputs[0], FW_BOOL, 0, 1);
    assert_int_equal(fw_device_call("addmm",
                                    ARGS(b, fw_arg_tensor(&left), fw_arg_tensor(&right), one, one),
                                    &result, stream, NULL),
                     FW_OK);
    assert_seen(&last_inputs[0], FW_FLOAT32, 0, 1);
    // A kernel gets every argument, even those that the caller has left to their defaults.
    assert_int_equal(fw_device_call("mse_loss", ARGS(b, b), &result, stream, NULL), FW_OK);
    assert_int_equal(last_launch.arg_count, 3);
    assert_int_equal(last_argument.as.scalar.integer, 1);
    // In float16 the number might be infinite.
    assert_int_equal(fw_device_call("mul_.Tensor",
                                    ARGS(fw_arg_tensor(&halves), fw_arg_tensor(&number)), NULL,
                                    stream, NULL),
                     FW_OK);
    assert_seen(&last_inputs[1], FW_FLOAT32, 0, 0);
    assert_seen(&last_output, FW_FLOAT32, 3, 1);
}

static void the_pool_splits_joins_and_lets_go(void **unused) {
    (void)unused;
    start(NULL);
    void *blocks[64] = {0};
    size_t sizes[COUNT(blocks)] = {0};
    seed_random(0);
    for (int i = 0; i < 3000; i++) {
        const int64_t at = random_below(COUNT(blocks));
        fw_device_free(stream, blocks[at], sizes[at]);
        sizes[at] = (size_t)random_below(INT64_C(1) << random_below(24));
        assert_int_equal(fw_device_alloc(stream, sizes[at], &blocks[at]), FW_OK);
        const uintptr_t begin = (uintptr_t)blocks[at];
        assert_int_equal(begin % 64, 0);
        for (size_t other = 0; other < COUNT(blocks); other++)
            assert_true(blocks[other] == blocks[at]
                            ? (int64_t)other == at
                            : begin >= (uintptr_t)blocks[other] + sizes[other] ||
                                  begin + sizes[at] <= (uintptr_t)blocks[other]);
    }
    const fw_memory_usage usage = fw_device_memory_stats(stream);
    assert_true(segments < 100 && usage.held < 2 * usage.peak + (32 << 20));
    for (size_t at = 0; at < COUNT(blocks); at++)
        fw_device_free(stream, blocks[at], sizes[at]);
    assert_int_equal(fw_device_empty_cache(stream), FW_OK);
    assert_int_equal(fw_device_memory_stats(stream).held, 0);
}

static void *use_own_stream(void *wrong) {
    fw_stream *own = NULL;
    *(bool *)wrong = fw_stream_create(accelerator, 1, &own) != FW_OK;
    for (int i = 0; i < 200 && !*(bool *)wrong; i++) {
        float start = (float)i, end = start + 4, middle = 0;
        fw_tensor t[] = {fw_contiguous(&start, FW_FLOAT32, 0, NULL),
                         fw_contiguous(&end, FW_FLOAT32, 0, NULL),
                         fw_contiguous(&middle, FW_FLOAT32, 0, NULL)},
                  made;
        t[0].flags = t[1].flags = t[2].flags = FW_TENSOR_ON_HOST;
        *(bool *)wrong = fw_device_call("lerp.Scalar",
                                        ARGS(fw_arg_tensor(&t[0]), fw_arg_tensor(&t[1]),
                                             fw_arg_scalar(fw_float(0.5))),
                                        &made, own, NULL) ||
                         fw_device_copy(&t[2], &made, own, NULL) || middle != start + 2;
        fw_device_free(own, made.data, sizeof middle);
    }
    return NULL;
}

static void streams_share_the_pool_safely(void **unused) {
    (void)unused;
    start(fatwood_backend.kernels);
    pthread_t threads[3];
    bool wrong[COUNT(threads)];
    for (size_t i = 0; i < COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, use_own_stream, &wrong[i]), 0);
    for (size_t i = 0; i < COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    assert_false(wrong[0] || wrong[1] || wrong[2]);
}

static fw_failure want_a_gigabyte(fw_launch *launch) {
    launch->workspace_size = 1 << 30;
    return NULL;
}

static void abandon(const fw_launch *launch) { abandoned += launch->workspace_size > 0; }

static fw_failure break_down(const fw_launch *launch, void *workspace, void *queue) {
    (void)launch, (void)workspace, (void)queue;
    return "overheated";
}

static void failures_are_reported_and_survived(void **unused) {
    (void)unused;
    static const fw_backend_kernel kernels[] = {
        {"neg", .enqueue = break_down},
        {"abs", 0, want_a_gigabyte, look, .abandon = abandon},
        {"exp", .enqueue = look},
        {.name = NULL}};
    start(kernels);
    most_bytes = 1 << 20;
    fw_tensor x = on_device(FW_FLOAT32, SIZES(4)), result;
    const fw_arg self = fw_arg_tensor(&x);
    assert_refused(fw_device_call("neg", ARGS(self), &result, stream, NULL), FW_ERROR_INTERNAL,
                   "neg: the kernel of the back end \"example\" failed: overheated");
    assert_refused(fw_device_call("abs", ARGS(self), &result, stream, NULL), FW_ERROR_MEMORY,
                   "out of memory");
    assert_int_equal(abandoned, 1);
    assert_refused(fw_device_call("nonzero", ARGS(self), &result, stream, NULL),
                   FW_ERROR_NOT_SUPPORTED, "mask");
    assert_refused(fw_device_call("exp", ARGS(self), &result, NULL, NULL), FW_ERROR_POINTER,
                   "`stream`");
    fw_tensor head = x, tail = x;
    head.sizes[0] = tail.sizes[0] = 3;
    tail.data = (float *)x.data + 1;
    assert_refused(fw_device_call("exp.out", ARGS(fw_arg_tensor(&head), fw_arg_tensor(&tail)), NULL,
                                  stream, NULL),
                   FW_ERROR_OVERLAP, "overwrite");
    assert_int_equal(fw_device_memory_stats(stream).in_use, 512);
    assert_int_equal(fw_device_call("exp_", ARGS(self), NULL, stream, NULL), FW_OK);
    late_failure = "a trap";
    assert_refused(fw_stream_synchronize(stream), FW_ERROR_INTERNAL, "a trap");
    assert_int_equal(fw_device_synchronize(stream), FW_OK);
    fw_stream *other = NULL;
    assert_refused(fw_stream_create(accelerator, 2, &other), FW_ERROR_VALUE, "`device` is 2");
}

static void a_bad_table_is_refused(void **unused) {
    (void)unused;
    fw_accelerator *made = NULL;
    fw_backend bad = fatwood_backend;
    bad.copy = NULL;
    assert_refused(fw_accelerator_create(&bad, &made), FW_ERROR_POINTER, "`copy`");
    bad = fatwood_backend;
    // A kernel is for one overload, so neither a bare name nor a composite will do.
    const char *const names[] = {"larp", "lerp", "linear"};
    for (size_t i = 0; i < COUNT(names); i++) {
        bad.kernels = (fw_backend_kernel[]){{names[i], .enqueue = look}, {.name = NULL}};
        assert_refused(fw_accelerator_create(&bad, &made), FW_ERROR_NOT_FOUND, names[i]);
    }
    bad.kernels = (fw_backend_kernel[]){{.name = "neg"}, {.name = NULL}};
    assert_refused(fw_accelerator_create(&bad, &made), FW_ERROR_POINTER, "`enqueue`");
    assert_refused(fw_accelerator_open("no such.so", &made), FW_ERROR_NOT_FOUND, "no such.so");
    assert_null(made);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_contiguous_kernel_serves_any_layout),
        cmocka_unit_test(the_cpu_runs_the_rest),
        cmocka_unit_test(interleaved_outputs_both_arrive),
        cmocka_unit_test(a_kernel_gets_its_tensors_broadcast_and_promoted),
        cmocka_unit_test(the_pool_splits_joins_and_lets_go),
        cmocka_unit_test(streams_share_the_pool_safely),
        cmocka_unit_test(failures_are_reported_and_survived),
        cmocka_unit_test(a_bad_table_is_refused)};
    return cmocka_run_group_tests(tests, NULL, stop);
}
