#include "runtime/tasks.h"

void fw_divide_tasks(fw_shares *shared, int64_t task_count, int workers, int64_t least) {
    shared->count = (int)fw_min(workers, FW_MAX_SHARES);
    shared->least = least;
    const int64_t each = task_count / shared->count, extra = task_count % shared->count;
    for (int64_t i = 0, begin = 0; i < shared->count; begin = shared->shares[i++].end) {
        atomic_init(&shared->shares[i].next, begin);
        shared->shares[i].end = begin + each + (i < extra);
    }
}

// Half of what is left at a time: few claims, and small ones at the end, where they even out.
static bool claim_from(fw_share *share, int64_t least, int64_t fewest_left, fw_tasks *tasks) {
    tasks->begin = atomic_load_explicit(&share->next, memory_order_relaxed);
    do {
        const int64_t left = share->end - tasks->begin;
        if (left < fewest_left)
            return false;
        tasks->end = tasks->begin + (left / 2 < least ? left : left / 2);
    } while (!atomic_compare_exchange_weak_explicit(&share->next, &tasks->begin, tasks->end,
                                                    memory_order_relaxed, memory_order_relaxed));
    return true;
}

bool fw_claim_shared_tasks(fw_tasks *tasks) {
    // Looking at every other share would cost each of many workers a cache miss apiece.
    enum { MOST_VISITED = 4 };
    fw_shares *shared = tasks->shares;
    for (; tasks->emptied < fw_min(shared->count, MOST_VISITED); tasks->emptied++) {
        // The last claim of a share is left to its owner, whose cache may well hold its data.
        const int64_t fewest_left = tasks->emptied ? 2 * shared->least : 1;
        if (claim_from(&shared->shares[(tasks->share + tasks->emptied) % shared->count],
                       shared->least, fewest_left, tasks))
            return true;
    }
    return false;
}
