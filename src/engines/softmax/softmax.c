#include "engines/softmax/softmax.h"

#include "base/dtype.h"
#include "base/tier.h"
#include "engines/softmax/kernels.h"

FW_DECLARE_FLOAT_VARIANTS(fw_softmax_kernels, fw_softmax)

fw_status fw_schedule_softmax(fw_job *job) {
    enum { TILE = 4096, WIDEST_TILE = 256, CROWD = 32, COST = 4 };
    static const fw_softmax_kernels *const variants[FW_DTYPE_COUNT][FW_TIER_COUNT] = {
        FW_FLOAT_VARIANTS(fw_softmax)};
    const fw_softmax *what = job->state;
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, sizeof(fw_lines), &memory));
    fw_lines *lines = job->state = memory;
    const bool backward = job->input_count == 2;
    const fw_dtype compute = fw_compute_dtype(lines->storage = job->tensors[0].dtype);
    lines->kernel = variants[compute][job->tier]->kernels[backward][what->of_log];
    lines->group = FW_LINE_GROUP_BYTES / fw_size_of(compute);
    fw_find_lines(job, lines, what->axis);
    const int64_t length = lines->line.size,
                  steps = lines->along ? fw_ceil_div(length, lines->group) : length;
    // Many rows that are whole pages apart share a few cache sets, and would evict each other.
    const bool crowded =
        !lines->along && length >= CROWD && lines->line.strides[lines->inputs] % FW_SET_PERIOD == 0;
    lines->buffers_output = crowded;
    const int64_t fitting = fw_max(TILE / length, 1);
    const int64_t batch =
        lines->along ? fitting : fw_min(fw_round_up(4 * fitting, lines->group), WIDEST_TILE);
    fw_cut_lines(job, lines, batch, length, backward ? 0 : steps * FW_LINE_GROUP_BYTES);
    return fw_add_pass(
        job, (fw_pass){fw_run_plain_lines, lines->task_count, .cost = COST * job->spans[0].count});
}
