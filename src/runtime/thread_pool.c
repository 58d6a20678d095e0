// A pthread pool behind the runner interface, for programs that have no threads of their own.
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "fatwood/threads.h"
#include "runtime/counter.h"

// Each call of a worker is a ticket, and tickets are numbered through the pool's life.
typedef struct {
    fw_runner runner;
    pid_t process; // A forked child has none of the threads.
    atomic_bool busy, stopping;
    fw_counter posted, finished;
    _Atomic int64_t taken;
    // The current run, which stays until all its tickets are finished.
    fw_work *work;
    void *job;
    int64_t first, end;
    int started;
    pthread_t threads[];
} thread_pool;

// Returns the next ticket, which is not posted yet.
static int64_t take_tickets(thread_pool *pool) {
    int64_t ticket = pool->taken;
    while (ticket < pool->posted.value && !pool->stopping) {
        if (!atomic_compare_exchange_weak(&pool->taken, &ticket, ticket + 1))
            continue;
        pool->work(pool->job, (int)(ticket++ - pool->first));
        fw_counter_add(&pool->finished, 1, pool->end);
    }
    return ticket;
}

static void *serve(void *context) {
    thread_pool *pool = context;
    for (int64_t next = 0; !pool->stopping; next = take_tickets(pool))
        fw_counter_wait(&pool->posted, next + 1);
    return NULL;
}

static void run(void *context, int workers, fw_work *work, void *job) {
    thread_pool *pool = context;
    if (workers < 2 || pool->process != getpid() || atomic_exchange(&pool->busy, true)) {
        for (int worker = 0; worker < workers; worker++)
            work(job, worker);
        return;
    }
    // The caller is always worker 0, whose data is likely to be in its cache.
    pool->work = work;
    pool->job = job;
    pool->first = pool->end - 1;
    pool->end += workers - 1;
    fw_counter_add(&pool->posted, workers - 1, 0);
    work(job, 0);
    take_tickets(pool);
    fw_counter_wait(&pool->finished, pool->end);
    atomic_store(&pool->busy, false);
}

static int count_processors(void) {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

fw_status fw_thread_pool_create(int threads, fw_runner **pool) {
    if (!pool)
        return fw_set_error(FW_ERROR_POINTER, "fw_thread_pool_create: `pool` is null");
    *pool = NULL;
    if (threads < 0 || threads > FW_MAX_THREADS)
        return fw_set_error(FW_ERROR_VALUE, "fw_thread_pool_create: `threads` is %d, not 0 to %d",
                            threads, FW_MAX_THREADS);
    threads = threads ? threads : count_processors();
    thread_pool *made = calloc(1, sizeof *made + (size_t)threads * sizeof(pthread_t));
    if (!made)
        return fw_set_error(FW_ERROR_MEMORY, "fw_thread_pool_create: no memory");
    made->runner = (fw_runner){.run = run, .context = made, .threads = threads};
    made->process = getpid();
    made->posted = made->finished = (fw_counter)FW_COUNTER_AT_ZERO;
    for (; made->started < threads - 1; made->started++) {
        if (pthread_create(&made->threads[made->started], NULL, serve, made) != 0) {
            fw_thread_pool_destroy(&made->runner);
            return fw_set_error(FW_ERROR_MEMORY, "fw_thread_pool_create: cannot start %d threads",
                                threads);
        }
    }
    *pool = &made->runner;
    return FW_OK;
}

void fw_thread_pool_destroy(fw_runner *pool) {
    thread_pool *own = pool ? pool->context : NULL;
    if (own && own->process == getpid()) {
        own->stopping = true;
        fw_counter_add(&own->posted, 1, 0);
        for (int i = 0; i < own->started; i++)
            pthread_join(own->threads[i], NULL);
    }
    free(own);
}
