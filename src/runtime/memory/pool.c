// The process's one arena, with its lock, its behaviour on fork, and the thread that sweeps it.
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "base/shape.h"
#include "base/util.h"
#include "runtime/memory/arena.h"
#include "runtime/memory/reuse.h"

enum {
    // Every block then starts at one offset in a page. Streams through blocks a little apart would
    // stall on loads that seem to depend on recent stores.
    BLOCK_UNIT = 4096,
    SWEEP_SECONDS = 4, // Memory goes back after one to two of these unused.
    // Once so much lies free, the system may take a large block's pages if it runs short. Telling
    // it
    // so costs a hundredth of writing them, and more for smaller blocks.
    MOST_WITHHELD = 256 << 20,
    LEAST_OFFERED = 32 << 20,
};

// What precedes the caller's memory in a block.
typedef struct {
    _Alignas(FW_ALIGNMENT) size_t size;
    size_t fresh; // The bytes that the pool took from the system for it.
    bool kept;    // Its memory stays in the pool when it is freed.
} header;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static fw_arena arena;
static fw_reuse classes[FW_SIZE_CLASSES];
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
// there is nothing to give back.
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
    header own = {.size = (size_t)fw_round_up((int64_t)(bytes + sizeof own), BLOCK_UNIT)};
    fw_reuse *reuse = &classes[fw_size_class(own.size)];
    fw_range mapped;
    lock();
    const fw_range range = fw_arena_take(&arena, own.size, &own.fresh, &mapped);
    own.kept = fw_is_reuse(reuse, own.size, own.fresh);
    if (own.kept && reuse->dense)
        own.fresh += fw_arena_make_huge(&arena, mapped);
    if (own.kept)
        fw_spend_credit(reuse, own.fresh);
    unlock();
    if (!range.end)
        return NULL;
    header *block = (header *)range.begin; // NOLINT(performance-no-int-to-ptr)
    *block = own;
    return block + 1;
}

static fw_range range_of(const header *block) {
    return (fw_range){(uintptr_t)block, (uintptr_t)block + block->size};
}

void fw_will_fill(void *block) {
    const header *own = (const header *)block - 1;
    if (own->fresh < FW_HUGE_PAGE)
        return;
    // The last page too, so that blocks side by side stay one mapping.
    const fw_range range = range_of(own);
    lock();
    fw_arena_make_huge(&arena, (fw_range){fw_huge_ceil(range.begin), fw_huge_ceil(range.end)});
    unlock();
}

void fw_free(void *block) {
    if (!block)
        return;
    const header *start = (const header *)block - 1, own = *start;
    const fw_range range = range_of(start);
    const bool dense = own.fresh && fw_is_mostly_resident(range);
    fw_reuse *reuse = &classes[fw_size_class(own.size)];
    lock();
    if (own.fresh)
        *reuse = (fw_reuse){reuse->credit + (own.kept ? own.fresh : own.size), dense};
    if (!own.kept)
        fw_arena_release(&arena, range);
    else if (fw_arena_keep(&arena, range) && !sweeping)
        start_sweeping();
    if (own.kept && own.size >= LEAST_OFFERED &&
        arena.usage.held - arena.usage.in_use > MOST_WITHHELD)
        fw_offer(fw_huge_within(range));
    unlock();
}

bool fw_memory_owns(const void *pointer) {
    lock();
    const fw_range found = fw_ranges_find(&arena.mapped, (uintptr_t)pointer);
    unlock();
    return found.end && found.begin <= (uintptr_t)pointer;
}

void fw_empty_cache(void) {
    lock();
    fw_arena_empty(&arena);
    unlock();
}

fw_memory_usage fw_memory_stats(void) {
    lock();
    const fw_memory_usage usage = arena.usage;
    unlock();
    return usage;
}
