// The process's one arena, with its lock, its behaviour on fork, and the thread that sweeps it.
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "core/shape.h"
#include "core/util.h"
#include "memory/arena.h"

enum {
    // Every block then starts at one offset in a page. Streams through blocks a little apart would
    // stall on loads that seem to depend on recent stores.
    BLOCK_UNIT = 4096,
    SWEEP_SECONDS = 4, // Memory goes back after one to two of these unused.
};

// What precedes the caller's memory in a block.
typedef struct {
    _Alignas(FW_ALIGNMENT) size_t size;
} header;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static fw_arena arena;
static bool sweeping;

static void lock_for_fork(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }

// While a child shares the free pages, the parent must copy each one that it reuses.
static void start_child(void) {
    sweeping = false;
    fw_arena_trim(&arena, 0);
    unlock();
}

static void watch_forks(void) { pthread_atfork(lock_for_fork, unlock, start_child); }

static void lock(void) {
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&mutex);
}

// A thread, because a process that has gone quiet makes no call in which to do this. It ends once
// no whole page is free.
static void *sweep(void *unused) {
    for (bool more = true; more;) {
        sleep(SWEEP_SECONDS);
        lock();
        more = sweeping = fw_arena_sweep(&arena);
        unlock();
    }
    return unused;
}

static void start_sweeping(void) {
    // It inherits this mask, and so takes none of the program's signals.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    sweeping = pthread_create(&thread, NULL, sweep, NULL) == 0;
    if (sweeping)
        pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void *fw_alloc(size_t bytes) {
    if (bytes > FW_MAX_BYTES)
        return NULL;
    const size_t size = (size_t)fw_round_up((int64_t)(bytes + sizeof(header)), BLOCK_UNIT);
    lock();
    header *block = (header *)fw_arena_take(&arena, size); // NOLINT(performance-no-int-to-ptr)
    unlock();
    if (!block)
        return NULL;
    block->size = size;
    return block + 1;
}

void fw_free(void *block) {
    if (!block)
        return;
    const header *start = (const header *)block - 1;
    const fw_range range = {(uintptr_t)start, (uintptr_t)start + start->size};
    lock();
    if (fw_arena_give_back(&arena, range) && !sweeping)
        start_sweeping();
    unlock();
}

bool fw_memory_owns(const void *pointer) {
    lock();
    const size_t i = fw_ranges_find(&arena.mapped, (uintptr_t)pointer);
    const bool owned = i < arena.mapped.count && arena.mapped.items[i].begin <= (uintptr_t)pointer;
    unlock();
    return owned;
}

void fw_empty_cache(void) {
    lock();
    fw_arena_trim(&arena, 0);
    unlock();
}

fw_memory_usage fw_memory_stats(void) {
    lock();
    const fw_memory_usage usage = arena.usage;
    unlock();
    return usage;
}
