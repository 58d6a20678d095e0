#include "runtime/tasks.h"

void fw_start_claims(fw_claims *claims, int workers) {
    claims->capacity = (int)fw_min(workers, FW_COUNT(claims->next));
    claims->spacing =
        (int)fw_min((int)FW_COUNT(claims->next) / claims->capacity, FW_ALIGNMENT / sizeof(int64_t));
    for (ptrdiff_t share = 0; share < claims->capacity; share++)
        atomic_init(&claims->next[share * claims->spacing], 0);
}

fw_shares fw_divide_tasks(fw_claims *claims, int64_t first, int64_t task_count, int workers,
                          int64_t least, int worker) {
    const int count = (int)fw_min(workers, claims->capacity);
    return (fw_shares){claims, first,          task_count / count,   task_count % count,
                       least,  .count = count, .own = worker % count};
}

void fw_claim_own_only(fw_shares *shares, int workers) {
    if (shares->each + 1 >= 2 * shares->least || workers > shares->count)
        return;
    shares->held = shares->own * shares->each + fw_min(shares->own, shares->extra);
    shares->held_count = shares->each + (shares->own < shares->extra);
    shares->emptied = shares->count;
}

void fw_claim_everywhere(fw_shares *shares) {
    shares->everywhere = true;
    shares->emptied = 0;
}

typedef struct {
    _Atomic int64_t *next;
    int64_t seen, begin, end;
} unclaimed;

// Goes round the shares from the worker's own, to the first that it may claim from.
static bool find_unclaimed(fw_shares *shares, unclaimed *found) {
    // Looking at every other share would cost each of many workers a cache miss apiece.
    enum { NEIGHBOURS = 3 };
    const int64_t reach =
        shares->everywhere ? shares->count : fw_min(shares->count, NEIGHBOURS + 1);
    for (; shares->emptied < reach; shares->emptied++) {
        const int64_t share = (shares->own + shares->emptied) % shares->count;
        const int64_t start = shares->first + share * shares->each + fw_min(share, shares->extra);
        found->next = &shares->claims->next[share * shares->claims->spacing];
        found->seen = atomic_load_explicit(found->next, memory_order_relaxed);
        found->begin = fw_max(found->seen, start);
        found->end = start + shares->each + (share < shares->extra);
        // The last claim of a share is left to its owner, whose cache may well hold its data.
        const bool leaves_last = shares->emptied > 0 && !shares->everywhere;
        if (found->end - found->begin >= (leaves_last ? 2 * shares->least : 1))
            return true;
    }
    return false;
}

// Half of what is left at a time: few claims, and small ones at the end, where they even out.
bool fw_hold_tasks(fw_shares *shares) {
    for (unclaimed found; shares->held_count == 0 && find_unclaimed(shares, &found);) {
        const int64_t left = found.end - found.begin,
                      count = left / 2 < shares->least ? left : left / 2;
        if (atomic_compare_exchange_weak_explicit(found.next, &found.seen, found.begin + count,
                                                  memory_order_relaxed, memory_order_relaxed)) {
            shares->held = found.begin - shares->first;
            shares->held_count = count;
            shares->claimed += count;
        }
    }
    return shares->held_count > 0;
}

bool fw_claim_shared_tasks(fw_tasks *tasks) {
    fw_shares *shares = tasks->shares;
    if (!fw_hold_tasks(shares))
        return false;
    tasks->begin = shares->held;
    tasks->end = shares->held + shares->held_count;
    shares->held_count = 0;
    return true;
}
