// Events, and how the pool keeps streams apart. The example's streams are made to look busy until
// the host has waited for them, so that nothing here depends on timing.
#include "harness.h"

#define MEBIBYTE ((size_t)1 << 20)

static fw_backend table;
static fw_backend_events events;
static fw_accelerator *accelerator;
static fw_stream *first, *second;
static int host_waits, device_waits;
static bool looks_idle, is_full;

static fw_failure allocate(int device, size_t bytes, void **block) {
    return is_full ? "full" : fatwood_backend.allocate(device, bytes, block);
}

static fw_failure synchronize(void *queue) {
    host_waits++;
    return fatwood_backend.synchronize(queue);
}

static fw_failure wait_for(void *queue, void *event) {
    device_waits++;
    return fatwood_backend.events->wait(queue, event);
}

static fw_failure query_stream(void *queue, bool *idle) {
    *idle = looks_idle;
    return looks_idle ? fatwood_backend.synchronize(queue) : NULL;
}

static int stop(void **unused) {
    (void)unused;
    fw_accelerator_close(accelerator);
    accelerator = NULL;
    return 0;
}

static void start(bool has_events) {
    stop(NULL);
    events = *fatwood_backend.events;
    events.wait = wait_for;
    events.query_stream = query_stream;
    table = fatwood_backend;
    table.allocate = allocate;
    table.synchronize = synchronize;
    table.events = has_events ? &events : NULL;
    host_waits = device_waits = 0;
    looks_idle = is_full = false;
    assert_int_equal(fw_accelerator_create(&table, &accelerator), FW_OK);
    assert_int_equal(fw_stream_create(accelerator, 0, &first), FW_OK);
    assert_int_equal(fw_stream_create(accelerator, 0, &second), FW_OK);
}

static void *take(fw_stream *stream, size_t bytes) {
    void *block = NULL;
    assert_int_equal(fw_device_alloc(stream, bytes, &block), FW_OK);
    return block;
}

static void copy_within(fw_stream *stream, char *block) {
    const fw_tensor to = fw_contiguous(block, FW_FLOAT32, SIZES(4)),
                    from = fw_contiguous(block + 64, FW_FLOAT32, SIZES(4));
    assert_int_equal(fw_device_copy(&to, &from, stream, NULL), FW_OK);
}

static void run_kernel(fw_stream *stream, char *block) {
    const fw_tensor x = fw_contiguous(block, FW_FLOAT32, SIZES(4));
    assert_int_equal(
        fw_device_call("lerp_.Scalar",
                       ARGS(fw_arg_tensor(&x), fw_arg_tensor(&x), fw_arg_scalar(fw_float(0.5))),
                       NULL, stream, NULL),
        FW_OK);
}

static void a_block_with_queued_work_goes_only_to_that_stream(void **unused) {
    (void)unused;
    void (*const jobs[])(fw_stream *, char *) = {copy_within, run_kernel};
    for (size_t i = 0; i < COUNT(jobs); i++) {
        start(true);
        // The stream that it was taken for is not the one that matters.
        void *block = take(second, MEBIBYTE);
        jobs[i](first, block);
        fw_device_free(second, block, MEBIBYTE);
        assert_ptr_equal(take(first, MEBIBYTE), block);
        fw_device_free(first, block, MEBIBYTE);
        assert_ptr_not_equal(take(second, 2 * MEBIBYTE), block);
        looks_idle = true;
        assert_ptr_equal(take(second, 2 * MEBIBYTE), block);
        assert_int_equal(host_waits + device_waits, 0);
    }
}

static void without_more_memory_one_stream_follows_the_other(void **unused) {
    (void)unused;
    for (int has_events = 0; has_events < 2; has_events++) {
        start(has_events);
        void *block = take(first, MEBIBYTE);
        run_kernel(first, block);
        fw_device_free(first, block, MEBIBYTE);
        is_full = true;
        assert_ptr_equal(take(second, 512), block);
        take(second, 512);
        assert_int_equal(device_waits, has_events);
        assert_int_equal(host_waits, !has_events);
    }
}

static void streams_that_share_every_block_hold_bounded_memory(void **unused) {
    (void)unused;
    start(true);
    for (int i = 0; i < 200; i++) {
        void *block = take(first, 2 * MEBIBYTE);
        run_kernel(first, block);
        copy_within(second, (char *)block + 512);
        fw_device_free(first, block, 2 * MEBIBYTE);
    }
    assert_in_range(fw_device_memory_stats(first).held, 4 * MEBIBYTE, 70 * MEBIBYTE);
    assert_int_equal(host_waits, 0);
}

static void events_order_streams_and_time_them(void **unused) {
    (void)unused;
    for (int has_events = 0; has_events < 2; has_events++) {
        start(has_events);
        fw_event *before = NULL, *plain = NULL, *after = NULL;
        assert_int_equal(fw_event_record(first, true, &before), FW_OK);
        run_kernel(first, take(first, 512));
        assert_int_equal(fw_event_record(first, false, &plain), FW_OK);
        assert_int_equal(fw_stream_wait_event(second, plain), FW_OK);
        assert_int_equal(device_waits, has_events);
        assert_int_equal(host_waits, !has_events);
        assert_int_equal(fw_event_record(second, true, &after), FW_OK);
        double milliseconds = -1;
        bool reached = false;
        assert_int_equal(fw_event_elapsed(before, after, &milliseconds), FW_OK);
        assert_int_equal(fw_event_query(plain, &reached), FW_OK);
        assert_true(reached && milliseconds >= 0);
        assert_refused(fw_event_elapsed(before, plain, &milliseconds), FW_ERROR_VALUE, "timed");
        assert_refused(fw_stream_wait_event(first, NULL), FW_ERROR_POINTER, "`event`");

        fw_stream *elsewhere = NULL;
        assert_int_equal(fw_stream_create(accelerator, 1, &elsewhere), FW_OK);
        assert_int_equal(fw_stream_wait_event(elsewhere, after), FW_OK);
        assert_int_equal(device_waits, has_events);
        fw_event_destroy(before);
        fw_event_destroy(plain);
        fw_event_destroy(after);
    }
}

static void events_come_whole(void **unused) {
    (void)unused;
    start(true);
    fw_accelerator *made = NULL;
    events.elapsed = NULL;
    assert_refused(fw_accelerator_create(&table, &made), FW_ERROR_POINTER, "`events`");
}

static fw_failure pass_on_the_last_error(void *queue, bool *idle) {
    (void)queue;
    *idle = false;
    fw_set_error(FW_ERROR_VALUE, "a helper's own message");
    return fw_last_error();
}

static void a_back_end_may_fail_with_the_library_s_message(void **unused) {
    (void)unused;
    start(true);
    events.query_stream = pass_on_the_last_error;
    assert_refused(fw_stream_query(first, &(bool){0}), FW_ERROR_INTERNAL,
                   "failed to query a stream: a helper's own message");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_block_with_queued_work_goes_only_to_that_stream),
        cmocka_unit_test(without_more_memory_one_stream_follows_the_other),
        cmocka_unit_test(streams_that_share_every_block_hold_bounded_memory),
        cmocka_unit_test(events_order_streams_and_time_them),
        cmocka_unit_test(events_come_whole),
        cmocka_unit_test(a_back_end_may_fail_with_the_library_s_message)};
    return cmocka_run_group_tests(tests, NULL, stop);
}
