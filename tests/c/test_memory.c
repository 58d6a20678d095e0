// The memory pool.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness.h"

#define MIB ((size_t)1 << 20)

static int check_nothing_is_held(void **unused) {
    (void)unused;
    fw_empty_cache();
    const fw_memory_usage usage = fw_memory_stats();
    return usage.in_use || usage.held;
}

static void test_blocks_split_and_coalesce(void **unused) {
    (void)unused;
    char *whole = fw_alloc(16 * MIB), *parts[8];
    assert_true(fw_memory_owns(whole) && (uintptr_t)whole % 64 == 0);
    assert_false(fw_memory_owns(parts));
    const size_t held = fw_memory_stats().held;
    fw_free(whole);
    for (size_t i = 0; i < COUNT(parts); i++)
        parts[i] = fw_alloc(2 * MIB);
    assert_int_equal(fw_memory_stats().held, held);
    for (size_t i = 0; i < COUNT(parts); i++)
        fw_free(parts[i * 3 % COUNT(parts)]);
    assert_ptr_equal(fw_alloc(16 * MIB), whole);
    assert_int_equal(fw_memory_stats().held, held);
    fw_free(whole);
}

static void test_changing_sizes_hold_little_more_than_the_peak(void **unused) {
    (void)unused;
    struct {
        unsigned char *data;
        size_t size;
    } blocks[40] = {{NULL, 0}};
    for (size_t step = 0; step < 4000; step++) {
        const size_t i = (size_t)random_below(COUNT(blocks));
        if (blocks[i].data)
            assert_true(blocks[i].data[0] == i && blocks[i].data[blocks[i].size - 1] == i);
        fw_free(blocks[i].data);
        blocks[i].size = 1 + (size_t)random_below((int64_t)(1 + step * 4096));
        blocks[i].data = fw_alloc(blocks[i].size);
        blocks[i].data[0] = blocks[i].data[blocks[i].size - 1] = (unsigned char)i;
        const fw_memory_usage usage = fw_memory_stats();
        assert_true(usage.in_use <= usage.held &&
                    usage.held <= usage.peak + usage.peak / 4 + 64 * MIB);
    }
    for (size_t i = 0; i < COUNT(blocks); i++)
        fw_free(blocks[i].data);
}

// The small block is cut from the large one again and again, which must not keep the rest alive.
static void test_idle_memory_goes_back(void **unused) {
    (void)unused;
    fw_free(fw_alloc(64 * MIB));
    for (int tenths = 0; tenths < 600 && fw_memory_stats().held > 4 * MIB; tenths++) {
        fw_free(fw_alloc(MIB));
        usleep(100000);
    }
    assert_true(fw_memory_stats().held <= 4 * MIB);
}

static void test_impossible_sizes_give_null(void **unused) {
    (void)unused;
    fw_free(fw_alloc(8 * MIB));
    assert_null(fw_alloc(SIZE_MAX));
    assert_null(fw_alloc((size_t)1 << 55));
    assert_int_equal(fw_memory_stats().held, 0); // It gave up its cache before giving up.
}

static atomic_bool stop;

static void *churn(void *tag) {
    bool intact = true;
    for (size_t step = 0; !stop; step++) {
        const size_t words = 1 + step * 7919 % 100000;
        void **block = fw_alloc(words * sizeof tag);
        block[0] = block[words - 1] = tag;
        if (step % 64 == 0)
            fw_empty_cache();
        intact &= block[0] == tag && block[words - 1] == tag;
        fw_free(block);
    }
    return intact ? tag : NULL;
}

static void test_threads_allocate_while_another_forks(void **unused) {
    (void)unused;
    pthread_t threads[3];
    char tags[COUNT(threads)];
    for (size_t i = 0; i < COUNT(threads); i++)
        pthread_create(&threads[i], NULL, churn, &tags[i]);
    char *kept = memset(fw_alloc(MIB), 7, MIB);
    for (int i = 0; i < 20; i++) {
        const pid_t child = fork();
        if (child == 0) {
            alarm(60);
            const char *fresh = memset(fw_alloc(4 * MIB), 1, 4 * MIB);
            _exit(fresh[MIB] + kept[MIB - 1]);
        }
        int status = 0;
        waitpid(child, &status, 0);
        assert_true(WIFEXITED(status) && WEXITSTATUS(status) == 8);
    }
    stop = true;
    for (size_t i = 0; i < COUNT(threads); i++) {
        void *tag = NULL;
        pthread_join(threads[i], &tag);
        assert_ptr_equal(tag, &tags[i]);
    }
    fw_free(kept);
}

#define POOL_TEST(test) cmocka_unit_test_teardown(test, check_nothing_is_held)

int main(void) {
    const struct CMUnitTest tests[] = {
        POOL_TEST(test_blocks_split_and_coalesce),
        POOL_TEST(test_changing_sizes_hold_little_more_than_the_peak),
        POOL_TEST(test_idle_memory_goes_back),
        POOL_TEST(test_impossible_sizes_give_null),
        POOL_TEST(test_threads_allocate_while_another_forks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
