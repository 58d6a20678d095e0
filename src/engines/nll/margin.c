#include "engines/nll/margin.h"

#include <string.h>

#include "base/status.h"

enum { SCORES, LABELS, LOSSES, IS_LABEL };
enum { CLASS_COST = 8 }; // For a few labels.

static void inspect(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const int64_t classes = job->tensors[SCORES].sizes[1], *labels = (const int64_t *)data[LABELS];
    (void)workspace;
    while (fw_claim_tasks(tasks)) {
        for (int64_t i = tasks->begin * classes; i < tasks->end * classes; i++) {
            if (labels[i] >= -1 && labels[i] < classes)
                continue;
            (void)FW_FAIL(job, FW_ERROR_VALUE, "`%s` holds a class that is out of range", "target");
            tasks->finding = FW_INVALID;
            return;
        }
    }
}

static double sample_loss(const double *scores, const int64_t *labels, int64_t classes,
                          double *is_label) {
    int64_t count = 0;
    memset(is_label, 0, classes * sizeof *is_label);
    for (; count < classes && labels[count] >= 0; count++)
        is_label[labels[count]] = 1;
    double total = 0;
    for (int64_t i = 0; i < count; i++) {
        const double margin = 1 - scores[labels[i]];
        for (int64_t c = 0; c < classes; c++) {
            const double excess = margin + scores[c], positive = excess > 0 ? excess : 0;
            total += is_label[c] == 0 ? positive : 0;
        }
    }
    return total / (double)classes;
}

static void run(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const int64_t classes = job->tensors[SCORES].sizes[1];
    (void)workspace;
    for (int64_t sample = 0; fw_next_task(tasks, &sample);)
        ((double *)data[LOSSES])[sample] =
            sample_loss((const double *)data[SCORES] + sample * classes,
                        (const int64_t *)data[LABELS] + sample * classes, classes,
                        (double *)data[IS_LABEL] + sample * classes);
}

fw_status fw_schedule_margin_loss(fw_job *job) {
    const int64_t samples = job->tensors[SCORES].sizes[0], count = job->spans[SCORES].count;
    FW_TRY(fw_add_pass(job, (fw_pass){inspect, samples, count, .inspects = 1 << LABELS}));
    return fw_add_pass(job, (fw_pass){run, samples, .cost = CLASS_COST * count});
}
