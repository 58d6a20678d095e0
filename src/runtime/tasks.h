// Sharing tasks among workers.
//
// Each worker starts on an equal run of its own, as in PyTorch's loops, so that data tends to stay
// in one core's cache. It then helps with what others have left, since cores are seldom equally
// fast. No result may depend on who runs a task.
#pragma once

#include <stdatomic.h>

#include "base/util.h"
#include "fatwood/threads.h"

static inline int fw_count_threads(const fw_runner *runner) {
    return runner && runner->run && runner->threads > 1 ? runner->threads : 1;
}

// For each share, the next task that is unclaimed. Tasks are numbered through all the phases of a
// run, so these only rise and need no resetting. Each has a cache line while there is room.
typedef struct {
    int capacity, spacing;
    _Alignas(FW_ALIGNMENT) _Atomic int64_t next[FW_MAX_THREADS / 2];
} fw_claims;

void fw_start_claims(fw_claims *claims, int workers);

// One worker's view of the shares of a phase.
typedef struct {
    fw_claims *claims;
    int64_t first;       // The number of the phase's first task.
    int64_t each, extra; // A share's tasks, and how many shares have one more.
    int64_t least;       // The fewest tasks worth claiming at once.
    int64_t claimed;     // By this worker.
    int64_t held, held_count;
    int count, own, emptied;
    bool everywhere;
} fw_shares;

fw_shares fw_divide_tasks(fw_claims *claims, int64_t first, int64_t task_count, int workers,
                          int64_t least, int worker);

// For a phase in which no worker will claim everywhere. If shares are too small to split, each
// worker then holds its own, and spares the cache misses of looking at the claims.
void fw_claim_own_only(fw_shares *shares, int workers);

// Lets this worker take all that is left, from every share.
void fw_claim_everywhere(fw_shares *shares);

// Claims tasks ahead, for the next fw_claim_tasks(). False if there is nothing that it may claim.
bool fw_hold_tasks(fw_shares *shares);

// What a look at a call's data has found. The worst of all workers' findings counts.
typedef enum { FW_USUAL, FW_UNUSUAL, FW_INVALID } fw_finding;

// One worker's place in the work.
typedef struct {
    int64_t begin, end; // The tasks last claimed.
    int64_t expected;   // About how many it will run in all. A lone worker stops there.
    fw_shares *shares;  // NULL for a lone worker.
    fw_finding finding;
    char *shared; // The workspace that all workers share.
} fw_tasks;

bool fw_claim_shared_tasks(fw_tasks *tasks);

// Sets `begin` and `end` to the next tasks to run. False when there are none.
static inline bool fw_claim_tasks(fw_tasks *tasks) {
    if (tasks->shares)
        return fw_claim_shared_tasks(tasks);
    tasks->begin = tasks->end;
    tasks->end = tasks->expected;
    return tasks->begin < tasks->end;
}

// The same, one task at a time.
static inline bool fw_next_task(fw_tasks *tasks, int64_t *task) {
    if (tasks->begin == tasks->end && !fw_claim_tasks(tasks))
        return false;
    *task = tasks->begin++;
    return true;
}
