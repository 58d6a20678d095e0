// fatwood computes on the threads that its caller lends it. No result depends on their number.
#ifndef FATWOOD_THREADS_H
#define FATWOOD_THREADS_H

#include "fatwood/base.h"

#define FW_MAX_THREADS 1024

typedef void fw_work(void *job, int worker);

// Wherever a runner is taken, NULL means the calling thread alone. It is frozen, since callers set
// its fields one by one. More that is to be said about threads goes in fw_options.
typedef struct fw_runner {
    // Calls work(job, w) once for each w in [0, workers), on any threads and in any order, and
    // returns when all have returned.
    void (*run)(void *context, int workers, fw_work *work, void *job);
    void *context; // Passed to `run`.
    int threads;   // The most workers to ask for.
} fw_runner;

// Makes a runner over a pthread pool. `threads` includes the caller's; 0 means one per processor.
// Threads may share it: a call that finds the pool busy, or is made after a fork, runs alone.
FW_API fw_status fw_thread_pool_create(int threads, fw_runner **pool);

// Joins the pool's threads and frees it. No call may be using it. NULL is ignored.
FW_API void fw_thread_pool_destroy(fw_runner *pool);

// A number for how the calling thread rounds and whether it flushes subnormals, which is 0 in the
// default mode. Workers run in their caller's mode. A plan's scalars and weights are rounded in the
// mode that it was made in, so a cache of plans needs this in its key.
FW_API uint32_t fw_float_mode(void);

#endif
