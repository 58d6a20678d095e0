// The memory pool.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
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

// Whatever is still mapped there, since the pool may have unmapped any part.
static size_t resident_bytes(char *start, size_t size) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t total = 0;
    for (char *at = start - (uintptr_t)start % page; at < start + size; at += page) {
        unsigned char flags = 0;
        total += mincore(at, page, &flags) == 0 && flags & 1 ? page : 0;
    }
    return total;
}

// The pool remembers this, so the tests that need it not to have happened come first.
static void show_reuse(size_t bytes) { fw_free(memset(fw_alloc(bytes), 1, bytes)); }

static void test_memory_is_kept_only_once_it_is_reused(void **unused) {
    (void)unused;
    show_reuse(40 * MIB);
    assert_int_equal(fw_memory_stats().held, 0);
    // That says nothing about other sizes.
    show_reuse(10 * MIB);
    assert_int_equal(fw_memory_stats().held, 0);
    show_reuse(41 * MIB);
    assert_in_range(fw_memory_stats().held, 41 * MIB, 42 * MIB);
}

// A system that gives every mapping huge pages would make malloc's blocks resident too.
static bool huge_pages_come_unasked(void) {
    char *plain = mmap(NULL, 8 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    plain[4 * MIB] = 1;
    const bool unasked = resident_bytes(plain, 8 * MIB) >= MIB;
    munmap(plain, 8 * MIB);
    return unasked;
}

static void test_a_barely_used_block_is_barely_resident_even_when_reused(void **unused) {
    (void)unused;
    if (huge_pages_come_unasked())
        skip();
    const size_t size = 128 * MIB;
    for (int turn = 0; turn < 3; turn++) {
        char *block = fw_alloc(size);
        for (size_t at = 0; at < size; at += 2 * MIB)
            block[at] = 1;
        assert_true(resident_bytes(block, size) < size / 16);
        fw_free(block);
        assert_int_equal(fw_memory_stats().held >= size, turn > 0);
    }
}

enum { PAIRS = 40, SURVIVOR = 200 << 10, BETWEEN = 1700 << 10 };

static void leave_survivors(char **survivors, char **gaps) {
    for (int i = 0; i < PAIRS; i++) {
        gaps[i] = memset(fw_alloc(BETWEEN), 1, BETWEEN);
        survivors[i] = memset(fw_alloc(SURVIVOR), i, SURVIVOR);
    }
    for (int i = 0; i < PAIRS; i++)
        fw_free(gaps[i]);
}

static bool holds_only_what_is_in_use(void) {
    const fw_memory_usage usage = fw_memory_stats();
    return usage.held == usage.in_use;
}

// Their neighbours go back at once the first time, and after that on request or when idle.
static void test_small_survivors_pin_nothing(void **unused) {
    (void)unused;
    for (int turn = 0; turn < 3; turn++) {
        char *survivors[PAIRS], *gaps[PAIRS];
        leave_survivors(survivors, gaps);
        assert_int_equal(holds_only_what_is_in_use(), turn == 0);
        if (turn == 1)
            fw_empty_cache();
        for (int tenths = 0; turn == 2 && tenths < 600 && !holds_only_what_is_in_use(); tenths++)
            usleep(100000);
        assert_true(holds_only_what_is_in_use());
        for (int i = 0; i < PAIRS; i++) {
            assert_true(resident_bytes(gaps[i], BETWEEN) < BETWEEN / 8);
            assert_true(survivors[i][0] == i && survivors[i][SURVIVOR - 1] == i);
        }
        for (int i = 0; i < PAIRS; i++)
            fw_free(survivors[i]);
        fw_empty_cache();
    }
}

static void test_blocks_split_and_coalesce(void **unused) {
    (void)unused;
    show_reuse(16 * MIB);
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
    show_reuse(64 * MIB);
    fw_free(fw_alloc(64 * MIB));
    assert_true(fw_memory_stats().held >= 64 * MIB);
    for (int tenths = 0; tenths < 600 && fw_memory_stats().held > 4 * MIB; tenths++) {
        fw_free(fw_alloc(MIB));
        usleep(100000);
    }
    assert_true(fw_memory_stats().held <= 4 * MIB);
}

static void test_impossible_sizes_give_null(void **unused) {
    (void)unused;
    show_reuse(8 * MIB);
    fw_free(fw_alloc(8 * MIB));
    assert_true(fw_memory_stats().held >= 8 * MIB);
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
        POOL_TEST(test_memory_is_kept_only_once_it_is_reused),
        POOL_TEST(test_a_barely_used_block_is_barely_resident_even_when_reused),
        POOL_TEST(test_small_survivors_pin_nothing),
        POOL_TEST(test_blocks_split_and_coalesce),
        POOL_TEST(test_changing_sizes_hold_little_more_than_the_peak),
        POOL_TEST(test_idle_memory_goes_back),
        POOL_TEST(test_impossible_sizes_give_null),
        POOL_TEST(test_threads_allocate_while_another_forks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
