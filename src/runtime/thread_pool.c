// A pthread pool behind the runner interface, for programs that have no threads of their own.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "fatwood/threads.h"

typedef struct {
    fw_runner runner;
    pid_t process; // A forked child has none of the threads.
    atomic_bool busy;
    pthread_mutex_t lock; // Guards what follows.
    pthread_cond_t posted, finished;
    fw_work *work;
    void *job;
    int unclaimed, unfinished;
    bool stopping;
    int started;
    pthread_t threads[];
} thread_pool;

// Called, and returns, with the lock held.
static void take_work(thread_pool *pool) {
    while (pool->unclaimed > 0) {
        const int worker = --pool->unclaimed;
        pthread_mutex_unlock(&pool->lock);
        pool->work(pool->job, worker);
        pthread_mutex_lock(&pool->lock);
        if (--pool->unfinished == 0)
            pthread_cond_signal(&pool->finished);
    }
}

static void *serve(void *context) {
    thread_pool *pool = context;
    pthread_mutex_lock(&pool->lock);
    for (take_work(pool); !pool->stopping; take_work(pool))
        pthread_cond_wait(&pool->posted, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

static void run(void *context, int workers, fw_work *work, void *job) {
    thread_pool *pool = context;
    if (pool->process != getpid() || atomic_exchange(&pool->busy, true)) {
        for (int worker = 0; worker < workers; worker++)
            work(job, worker);
        return;
    }
    pthread_mutex_lock(&pool->lock);
    pool->work = work;
    pool->job = job;
    pool->unclaimed = pool->unfinished = workers;
    pthread_cond_broadcast(&pool->posted);
    take_work(pool);
    while (pool->unfinished > 0)
        pthread_cond_wait(&pool->finished, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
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
    pthread_mutex_init(&made->lock, NULL);
    pthread_cond_init(&made->posted, NULL);
    pthread_cond_init(&made->finished, NULL);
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
        pthread_mutex_lock(&own->lock);
        own->stopping = true;
        pthread_cond_broadcast(&own->posted);
        pthread_mutex_unlock(&own->lock);
        for (int i = 0; i < own->started; i++)
            pthread_join(own->threads[i], NULL);
        pthread_cond_destroy(&own->finished);
        pthread_cond_destroy(&own->posted);
        pthread_mutex_destroy(&own->lock);
    }
    free(own);
}
