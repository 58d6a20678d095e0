// Workers run in their caller's floating-point mode, and nothing computed in one serves another.
#include <fenv.h>
#include <pthread.h>

#include "harness.h"

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

enum { LENGTH = 1 << 18, WORKERS = 3 };

static void flush_subnormals(void) {
#ifdef __x86_64__
    _mm_setcsr(_mm_getcsr() | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)1 << 24));
#else
    skip();
#endif
}

static void round_upward(void) { fesetround(FE_UPWARD); }

static int restore_mode(void **unused) {
    (void)unused;
    return fesetenv(FE_DFL_ENV);
}

typedef struct {
    fw_work *work;
    void *job;
    int worker;
    uint32_t mode_after;
} errand;

static void *run_errand(void *context) {
    errand *own = context;
    fesetenv(FE_DFL_ENV);
    own->work(own->job, own->worker);
    own->mode_after = fw_float_mode();
    return NULL;
}

// No worker runs on the caller's thread, and each starts in the default mode.
static void run_elsewhere(void *calls, int workers, fw_work *work, void *job) {
    ++*(int *)calls;
    for (int worker = 0; worker < workers; worker++) {
        errand own = {work, job, worker, 1};
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, run_errand, &own), 0);
        pthread_join(thread, NULL);
        assert_int_equal(own.mode_after, 0);
    }
}

static void square(float *to, float *from, const fw_runner *runner) {
    const fw_tensor x = fw_contiguous(from, FW_FLOAT32, SIZES(LENGTH)),
                    y = fw_contiguous(to, FW_FLOAT32, SIZES(LENGTH));
    assert_int_equal(fw_call("mul.out",
                             ARGS(fw_arg_tensor(&x), fw_arg_tensor(&x), fw_arg_tensor(&y)), NULL,
                             runner),
                     FW_OK);
}

static void check_workers_follow(void (*set_mode)(void)) {
    static float x[LENGTH], usual[LENGTH], alone[LENGTH], shared[LENGTH];
    for (int i = 0; i < LENGTH; i++)
        x[i] = (float)random_between(1e-20, 2e-20); // Its square is subnormal.
    assert_int_equal(fw_float_mode(), 0);
    square(usual, x, NULL);
    set_mode();
    assert_int_not_equal(fw_float_mode(), 0);
    int calls = 0;
    square(alone, x, NULL);
    square(shared, x, &(fw_runner){run_elsewhere, &calls, WORKERS});
    assert_true(calls > 0);
    assert_memory_not_equal(alone, usual, sizeof alone);
    assert_memory_equal(alone, shared, sizeof alone);
}

static void test_workers_flush_as_their_caller_does(void **unused) {
    (void)unused;
    check_workers_follow(flush_subnormals);
}

static void test_workers_round_as_their_caller_does(void **unused) {
    (void)unused;
    check_workers_follow(round_upward);
}

static void sigmoid(uint16_t *to, uint16_t *from, int64_t count) {
    const fw_tensor x = fw_contiguous(from, FW_FLOAT16, 1, &count),
                    y = fw_contiguous(to, FW_FLOAT16, 1, &count);
    assert_int_equal(fw_sigmoid(&y, &x, NULL), FW_OK);
}

// A long call on halves may use a table, and a short one computes.
static void test_a_lookup_table_serves_one_mode(void **unused) {
    enum { FINITE = 0x7C00, SHORT = 1024 };
    static uint16_t x[FINITE], whole[FINITE], parts[FINITE];
    for (int i = 0; i < FINITE; i++)
        x[i] = (uint16_t)(0x8000 | i);
    for (int turn = 0; turn < 3; turn++) {
        if (turn != 1)
            round_upward();
        sigmoid(whole, x, FINITE);
        for (int i = 0; i < FINITE; i += SHORT)
            sigmoid(parts + i, x + i, SHORT);
        assert_memory_equal(whole, parts, sizeof whole);
        restore_mode(unused);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_workers_flush_as_their_caller_does, restore_mode),
        cmocka_unit_test_teardown(test_workers_round_as_their_caller_does, restore_mode),
        cmocka_unit_test_teardown(test_a_lookup_table_serves_one_mode, restore_mode),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
