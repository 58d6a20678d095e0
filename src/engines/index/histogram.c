// Each worker counts a part in a histogram of its own, and a second pass adds those up.
#include "engines/index/histogram.h"

#include <string.h>

#include "base/status.h"
#include "engines/index/indices.h"
#include "loops/partition.h"

enum { ELEMENT_COST = 2, MERGED_BINS = 2048 };

FW_INLINE bool count_as(bool wide, const char *numbers, int64_t length, uint32_t *counts,
                        int64_t bins) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < length; i++) {
        const int64_t bin = fw_load_index(wide, numbers + i * (wide ? 8 : 4));
        if (fw_is_stray(bin, bins - 1))
            return false;
        counts[bin]++;
    }
    return true;
}

static void count_parts(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_partition *parts = job->state;
    const int64_t bins = job->spans[1].count, size = fw_size_of(job->tensors[0].dtype);
    (void)workspace;
    for (int64_t part = 0; fw_next_task(tasks, &part);) {
        uint32_t *counts = (uint32_t *)tasks->shared + part * fw_round_up(bins, FW_ALIGNMENT);
        const char *numbers = data[0] + part * parts->length * size;
        const int64_t length = fw_piece_length(parts, part);
        memset(counts, 0, bins * sizeof *counts);
        if (size == 8 ? count_as(true, numbers, length, counts, bins)
                      : count_as(false, numbers, length, counts, bins))
            continue;
        (void)FW_FAIL(job, FW_ERROR_VALUE, "`%s` has changed since the call was planned", "self");
        tasks->finding = FW_INVALID;
    }
}

static void add_parts(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_partition *parts = job->state;
    const int64_t bins = job->spans[1].count;
    int64_t *restrict totals = (int64_t *)data[1];
    (void)workspace;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        const int64_t first = task * MERGED_BINS, end = fw_min(first + MERGED_BINS, bins);
        memset(totals + first, 0, (end - first) * sizeof *totals);
        for (int64_t part = 0; part < parts->count; part++) {
            const uint32_t *counts =
                (const uint32_t *)tasks->shared + part * fw_round_up(bins, FW_ALIGNMENT);
            for (int64_t bin = first; bin < end; bin++)
                totals[bin] += counts[bin];
        }
    }
}

fw_status fw_schedule_histogram(fw_job *job) {
    const int64_t count = job->spans[0].count, bins = job->spans[1].count,
                  cost = ELEMENT_COST * count,
                  shares = fw_max(fw_min(fw_job_workers(job, cost), count / bins), 1);
    FW_TRY(fw_job_allocate(job, sizeof(fw_partition), &job->state));
    fw_partition *parts = job->state;
    *parts = fw_partition_axis(count, fw_min(fw_ceil_div(count, shares), INT32_MAX), 1);
    fw_reserve(&job->shared_size,
               parts->count * fw_round_up(bins, FW_ALIGNMENT) * (int64_t)sizeof(uint32_t));
    FW_TRY(fw_add_pass(job, (fw_pass){count_parts, parts->count, cost, .inspects = 1}));
    return fw_add_pass(
        job, (fw_pass){add_parts, fw_ceil_div(bins, MERGED_BINS), .cost = parts->count * bins});
}
