// Several searches go in step without branches, so that their cache misses overlap. They probe what
// PyTorch's does, and so agree with it on lines with NaNs, or that are not sorted.
#include "base/dtype.h"
#include "engines/search/search.h"

enum { TASK = 1024, BATCH = 16, PROBE_COST = 2 };

// Whether the value's place is beyond this element.
FW_INLINE bool lies_beyond(fw_dtype dtype, bool after, const char *line, int64_t place,
                           const char *values, int64_t value) {
#define COMPARE(type)                                                                              \
    (after ? !(((const type *)line)[place] > ((const type *)values)[value])                        \
           : !(((const type *)line)[place] >= ((const type *)values)[value]))
    switch (dtype) {
    case FW_INT32: return COMPARE(int32_t);
    case FW_INT64: return COMPARE(int64_t);
    case FW_FLOAT32: return COMPARE(float);
    default: return COMPARE(double);
    }
}

// A search has `lengths` elements left, from `starts` on. Only before its last step can that be 0.
FW_INLINE void search_batch(fw_dtype dtype, bool after, const char *line, int64_t length,
                            const char *values, int64_t count, int64_t *found) {
    int64_t starts[BATCH] = {0}, lengths[BATCH];
    for (int64_t i = 0; i < count; i++)
        lengths[i] = length;
    for (int64_t most = length; most > 1; most /= 2) {
        for (int64_t i = 0; i < count; i++) {
            const int64_t half = lengths[i] >> 1,
                          beyond = lies_beyond(dtype, after, line, starts[i] + half, values, i);
            starts[i] += -beyond & (half + 1);
            lengths[i] = (lengths[i] - beyond) >> 1;
        }
    }
    for (int64_t i = 0; i < count; i++)
        found[i] = starts[i] + (lengths[i] & lies_beyond(dtype, after, line,
                                                         fw_min(starts[i], length - 1), values, i));
}

FW_INLINE void search_range(fw_dtype dtype, bool after, const fw_job *job, char *const *data,
                            int64_t first, int64_t end) {
    const fw_tensor *searched = &job->tensors[FW_SEARCHED];
    const int64_t size = fw_size_of(dtype), length = searched->sizes[searched->rank - 1],
                  each = job->spans[FW_SOUGHT].count / (job->spans[FW_SEARCHED].count / length);
    for (int64_t line = first / each, count = 0; first < end; first += count) {
        line += first == (line + 1) * each;
        count = fw_min(fw_min(end, (line + 1) * each) - first, BATCH);
        search_batch(dtype, after, data[FW_SEARCHED] + line * length * size, length,
                     data[FW_SOUGHT] + first * size, count, (int64_t *)data[FW_FOUND] + first);
    }
}

FW_INLINE void run_as(fw_dtype dtype, const fw_job *job, char *const *data, fw_tasks *tasks) {
    while (fw_claim_tasks(tasks)) {
        const int64_t first = tasks->begin * TASK,
                      end = fw_min(tasks->end * TASK, job->spans[FW_SOUGHT].count);
        if (*(const bool *)job->state)
            search_range(dtype, true, job, data, first, end);
        else
            search_range(dtype, false, job, data, first, end);
    }
}

static void run(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    (void)workspace;
    FW_FOR_SEARCH_DTYPE(job->tensors[FW_SOUGHT].dtype, run_as, job, data, tasks);
}

fw_status fw_schedule_bisection(fw_job *job) {
    const fw_tensor *searched = &job->tensors[FW_SEARCHED];
    const int64_t count = job->spans[FW_SOUGHT].count,
                  probes = 64 - __builtin_clzll(searched->sizes[searched->rank - 1]);
    return fw_add_pass(
        job, (fw_pass){run, fw_ceil_div(count, TASK),
                       .cost = fw_cost_of((double)count * (double)(probes * PROBE_COST))});
}
