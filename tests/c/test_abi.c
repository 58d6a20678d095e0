// What programs and back ends that were built against other releases rely on.
#include <string.h>

#include "harness.h"

// A failure here breaks every program that is already built.
#define FROZEN(type, size) _Static_assert(sizeof(type) == (size), #type)
#define AT(type, field, offset) _Static_assert(offsetof(type, field) == (offset), #type "." #field)
FROZEN(fw_tensor, 280);
FROZEN(fw_scalar, 32);
FROZEN(fw_arg, 40);
FROZEN(fw_generator, 16);
FROZEN(fw_runner, 24);
FROZEN(fw_allocator, 16);
FROZEN(fw_window, 120);
FROZEN(fw_memory_usage, 24);
AT(fw_tensor, sizes, 24);
AT(fw_runner, threads, 16);
AT(fw_options, torch_release, 24);
AT(fw_options, launch_only, 41);
AT(fw_options, int4_block, 48);
AT(fw_launch, state, 56);
AT(fw_launch, size, 64);
AT(fw_launch, add_output, 88);
AT(fw_backend_kernel, details, 40);
AT(fw_backend, kernels, 72);
AT(fw_backend, reads_nodes_of, 80);
AT(fw_backend, events, 88);
AT(fw_backend_events, destroy, 48);
_Static_assert(FW_ERROR_INTERNAL == 9 && FW_TIER_AVX512 == 4 && FW_COMPLEX128 == 11 &&
                   FW_SCALAR_COMPLEX == 3 && FW_ARG_GENERATOR == 8 && FW_WITHIN_DEVICE == 2,
               "enums gain values only at their ends");

// A struct as another release would have it: cut short before a guard page, or with more fields.
static guarded resized(const void *own, size_t own_size, size_t size, bool sets_more) {
    const guarded memory = guard(size);
    memset(memory.start, 0, size);
    memcpy(memory.start, own, size < own_size ? size : own_size);
    if (sets_more)
        memory.start[size - 1] = 1;
    return memory;
}

// The sigmoid of integers has the default dtype. Returns that, or FW_DTYPE_COUNT if refused.
static fw_dtype plan_with(size_t size, bool sets_more) {
    const fw_options options = {.default_dtype = FW_FLOAT64, .torch_release = 214};
    const guarded given = resized(&options, sizeof options, size, sets_more);
    const fw_tensor x = fw_contiguous(NULL, FW_INT32, SIZES(3));
    fw_plan *plan = NULL;
    fw_plan_create_sized(size, "sigmoid", ARGS(fw_arg_tensor(&x)), (void *)given.start, &plan);
    const fw_dtype dtype = plan ? fw_plan_output(plan, 0)->dtype : FW_DTYPE_COUNT;
    fw_plan_destroy(plan);
    unguard(given);
    return dtype;
}

static void options_may_be_shorter_or_longer(void **unused) {
    (void)unused;
    assert_int_equal(plan_with(offsetof(fw_options, default_dtype), false), FW_FLOAT32);
    for (size_t size = 8; size <= sizeof(fw_options) + 16; size += 8)
        assert_int_equal(plan_with(size, false), FW_FLOAT64);
    assert_int_equal(plan_with(sizeof(fw_options) + 8, true), FW_DTYPE_COUNT);
    assert_non_null(strstr(fw_last_error(), "`options` sets a field"));
}

static void the_function_serves_those_without_the_macro(void **unused) {
    (void)unused;
    const fw_tensor x = fw_contiguous(NULL, FW_INT32, SIZES(3));
    fw_plan *plan = NULL;
    assert_int_equal((fw_plan_create)("sigmoid", ARGS(fw_arg_tensor(&x)),
                                      &(fw_options){.default_dtype = FW_FLOAT64}, &plan),
                     FW_OK);
    assert_int_equal(fw_plan_output(plan, 0)->dtype, FW_FLOAT64);
    fw_plan_destroy(plan);
}

static fw_launch last_launch;

static fw_failure look(const fw_launch *launch, void *workspace, void *stream) {
    (void)workspace, (void)stream;
    last_launch = *launch;
    return NULL;
}

typedef struct {
    size_t table_size, row_size;
    bool table_sets_more, row_sets_more;
} release;

// Opens the example with kernels for neg and abs. If that succeeds, the second must be launched.
static fw_status use_back_end(release built) {
    const fw_backend_kernel rows[] = {{"neg", .enqueue = look}, {"abs", .enqueue = look}, {0}};
    const guarded kernels = guard(COUNT(rows) * built.row_size);
    for (size_t i = 0; i < COUNT(rows); i++) {
        const guarded row =
            resized(&rows[i], sizeof rows[i], built.row_size, built.row_sets_more && i == 1);
        memcpy(kernels.start + i * built.row_size, row.start, built.row_size);
        unguard(row);
    }
    fw_backend own = fatwood_backend;
    own.version = (uint32_t)(2 | built.row_size << 8 | built.table_size << 20);
    own.kernels = (void *)kernels.start;
    const guarded table = resized(&own, sizeof own, built.table_size, built.table_sets_more);
    fw_accelerator *accelerator = NULL;
    const fw_status status = fw_accelerator_create((void *)table.start, &accelerator);
    if (status == FW_OK) {
        fw_stream *stream = NULL;
        fw_tensor x = fw_contiguous(NULL, FW_FLOAT32, SIZES(4));
        assert_int_equal(fw_stream_create(accelerator, 0, &stream), FW_OK);
        assert_int_equal(fw_device_alloc(stream, 16, &x.data), FW_OK);
        last_launch = (fw_launch){0};
        assert_int_equal(fw_device_call("abs_", ARGS(fw_arg_tensor(&x)), NULL, stream, NULL),
                         FW_OK);
        const bool has_kernels = built.table_size > offsetof(fw_backend, kernels);
        assert_ptr_equal(last_launch.kernel, has_kernels ? kernels.start + built.row_size : NULL);
        assert_int_equal(last_launch.size, has_kernels ? sizeof(fw_launch) : 0);
    }
    fw_accelerator_close(accelerator);
    unguard(table);
    unguard(kernels);
    return status;
}

static void tables_and_rows_may_be_shorter_or_longer(void **unused) {
    (void)unused;
    const size_t table = sizeof(fw_backend), row = sizeof(fw_backend_kernel);
    for (size_t tables = offsetof(fw_backend, kernels); tables <= table + 16; tables += 8)
        for (size_t rows = offsetof(fw_backend_kernel, abandon); rows <= row + 16; rows += 8)
            assert_int_equal(use_back_end((release){tables, rows, false, false}), FW_OK);
    assert_refused(use_back_end((release){offsetof(fw_backend, copy), row, false, false}),
                   FW_ERROR_POINTER, "no `copy`");
    assert_refused(use_back_end((release){table + 8, row, true, false}), FW_ERROR_NOT_SUPPORTED,
                   "needs a later fatwood: its table");
    assert_refused(use_back_end((release){table, row + 8, false, true}), FW_ERROR_NOT_SUPPORTED,
                   "needs a later fatwood: its abs");
}

static void a_back_end_of_another_release_is_told_so(void **unused) {
    (void)unused;
    fw_accelerator *accelerator = NULL;
    fw_backend table = fatwood_backend;
    table.version = 1; // As 0.4 and 0.5 had it.
    assert_refused(fw_accelerator_create(&table, &accelerator), FW_ERROR_NOT_SUPPORTED,
                   "rebuild it with the headers of fatwood " FW_VERSION);
    table = fatwood_backend;
    table.reads_nodes_of = "0.0.1";
    assert_refused(fw_accelerator_create(&table, &accelerator), FW_ERROR_NOT_SUPPORTED,
                   "built with fatwood 0.0.1");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(options_may_be_shorter_or_longer),
        cmocka_unit_test(the_function_serves_those_without_the_macro),
        cmocka_unit_test(tables_and_rows_may_be_shorter_or_longer),
        cmocka_unit_test(a_back_end_of_another_release_is_told_so)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
