#include "engines/sequence/sequence.h"

#include "base/dtype.h"
#include "base/tier.h"

FW_TIER_TABLE(fw_sequence_writer, fw_sequence_writers);

enum { TASK = 8192 };

static void run(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_sequence *what = job->state;
    const fw_sequence_writer *writer = fw_sequence_writers[job->tier];
    const fw_dtype dtype = job->tensors->dtype;
    const int64_t count = job->spans->count, size = fw_size_of(dtype);
    (void)workspace;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        const int64_t first = task * TASK, end = fw_min(first + TASK, count),
                      turn = fw_max(fw_min(what->halfway, end), first);
        writer->write(dtype, data[0] + first * size, what->start, what->step, first,
                      (int32_t)(turn - first));
        writer->write(dtype, data[0] + turn * size, fw_float(what->last), what->step,
                      turn - (count - 1), (int32_t)(end - turn));
    }
}

fw_status fw_schedule_sequence(fw_job *job) {
    const int64_t count = job->spans->count;
    return fw_add_pass(job, (fw_pass){run, fw_ceil_div(count, TASK), .cost = count});
}
