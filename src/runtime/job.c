#include "runtime/job.h"

#include <stdlib.h>

struct fw_block {
    struct fw_block *next;
    int64_t memory[];
};

fw_status fw_planner_allocate(fw_planner *planner, int64_t bytes, void **memory) {
    // Small requests share a block, since the items of a long list make thousands.
    enum { BLOCK = 32768 };
    bytes = fw_round_up(bytes, sizeof(int64_t));
    if (bytes > planner->spare_end - planner->spare) {
        const bool alone = bytes > BLOCK / 4;
        const size_t size = alone ? (size_t)bytes : BLOCK;
        struct fw_block *block = malloc(sizeof *block + size);
        if (!block) {
            fw_set_error(FW_ERROR_MEMORY, "%s: no memory for a table of %zu bytes", planner->name,
                         (size_t)bytes);
            return FW_ERROR_MEMORY;
        }
        block->next = planner->blocks;
        planner->blocks = block;
        planner->size += size;
        *memory = block->memory;
        if (alone)
            return FW_OK;
        planner->spare = *memory;
        planner->spare_end = planner->spare + BLOCK;
    }
    *memory = planner->spare;
    planner->spare += bytes;
    return FW_OK;
}

void fw_planner_destroy(fw_planner *planner) {
    for (struct fw_block *block = planner->blocks, *next = NULL; block; block = next) {
        next = block->next;
        free(block);
    }
}

fw_status fw_add_pass(fw_job *job, fw_pass pass) {
    if (pass.task_count == 0)
        return FW_OK;
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, sizeof pass, &memory));
    fw_pass **last = &job->passes;
    while (*last)
        last = &(*last)->next;
    *last = memory;
    **last = pass;
    return FW_OK;
}

int fw_useful_workers(int64_t threads, int64_t cost) {
    // The first is PyTorch's own grain. Waking one of OpenMP's threads wakes them all, so beyond it
    // a worker pays for much less.
    enum { MOST_COST_ALONE = 32768, COST_PER_WORKER = 8192 };
    if (cost <= MOST_COST_ALONE)
        return 1;
    return (int)fw_min(fw_min(threads, FW_MAX_THREADS), fw_ceil_div(cost, COST_PER_WORKER));
}
