#include "runtime/job.h"

#include <stdlib.h>

struct fw_block {
    struct fw_block *next;
    int64_t memory[];
};

// Small requests share a block, since the items of a long list make thousands. Blocks triple,
// because malloc gives a long run of small ones back to the system, and the next plan would fault
// them in.
fw_status fw_planner_grow(fw_planner *planner, int64_t bytes, void **memory) {
    enum { LEAST_BLOCK = 32768, LARGEST_BLOCK = 4 << 20 };
    const bool alone = bytes > LEAST_BLOCK / 4;
    const int64_t size =
        alone ? bytes : fw_min(fw_max(2 * (int64_t)planner->size, LEAST_BLOCK), LARGEST_BLOCK);
    struct fw_block *block = malloc(sizeof *block + (size_t)size);
    if (!block) {
        fw_set_error(FW_ERROR_MEMORY, "%s: no memory for a table of %zu bytes", planner->name,
                     (size_t)bytes);
        return FW_ERROR_MEMORY;
    }
    block->next = planner->blocks;
    planner->blocks = block;
    planner->size += (size_t)size;
    *memory = block->memory;
    if (!alone) {
        planner->spare = (char *)block->memory + bytes;
        planner->spare_end = (char *)block->memory + size;
    }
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
