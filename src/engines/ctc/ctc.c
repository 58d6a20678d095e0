// A task is a sample.
#include "engines/ctc/ctc.h"

#include <inttypes.h>

#include "base/status.h"
#include "base/tier.h"

FW_VARIANT_TABLE(fw_ctc_kernels, fw_ctc_variants, f32, f64);

enum { STATE_COST = 32 };

// What pads a sample's labels may be anything.
static void inspect(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_ctc_sample *samples = ((const fw_ctc *)job->state)->samples;
    const int64_t classes = job->tensors[FW_CTC_SCORES].sizes[2];
    (void)workspace;
    for (int64_t sample = 0; fw_next_task(tasks, &sample);) {
        for (int64_t i = 0; i < samples[sample].labels; i++) {
            const int64_t label =
                ((const int64_t *)data[FW_CTC_LABELS])[samples[sample].first_label + i];
            if (label >= 0 && label < classes)
                continue;
            (void)FW_FAIL(job, FW_ERROR_VALUE,
                          "`targets` holds %" PRId64 ", but there are %" PRId64 " classes", label,
                          classes);
            tasks->finding = FW_INVALID;
        }
    }
}

static void run(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_ctc_kernels *kernels = fw_ctc_variants[job->tensors->dtype][job->tier];
    for (int64_t sample = 0; fw_next_task(tasks, &sample);)
        (job->tensor_count > FW_CTC_GRAD_LOSSES ? kernels->backward
                                                : kernels->forward)(job, data, sample, workspace);
}

fw_status fw_schedule_ctc(fw_job *job) {
    const int64_t *sizes = job->tensors[FW_CTC_ALPHAS].sizes;
    const double cost = STATE_COST * (double)job->spans[FW_CTC_ALPHAS].count +
                        (double)job->spans[FW_CTC_SCORES].count;
    fw_reserve(&job->workspace_size, FW_CTC_ARRAYS * fw_ctc_pitch(sizes[2]));
    FW_TRY(fw_add_pass(job, (fw_pass){inspect, sizes[0], job->spans[FW_CTC_LABELS].count,
                                      .inspects = 1 << FW_CTC_LABELS, .needs_no_workspace = true}));
    return fw_add_pass(job, (fw_pass){run, sizes[0], .cost = fw_cost_of(cost)});
}
