// Connectionist temporal classification (Graves et al., 2006): the loss, and its gradient.
//
// A sample of n labels has 2 n + 1 states, since a blank stands before, between and after them.
#pragma once

#include "runtime/job.h"

// The floats are float32 or float64, and all but the first are dense.
enum {
    FW_CTC_SCORES, // Log-probabilities, [time, sample, class], with dense rows.
    FW_CTC_LABELS, // int64. No other thread may write to them.
    // The forward writes these two, and the backward reads them.
    FW_CTC_LOSSES,
    FW_CTC_ALPHAS, // [sample, time, state].
    // Only the backward has these.
    FW_CTC_GRAD_LOSSES,
    FW_CTC_GRAD_SCORES,
};

typedef struct {
    int64_t steps, labels, first_label;
} fw_ctc_sample;

typedef struct {
    const fw_ctc_sample *samples;
    int64_t blank;
    bool zero_infinity; // An infinite loss has a gradient of 0.
} fw_ctc;

// The job's state is an fw_ctc, which must last. It refuses a label that is no class.
fw_scheduler fw_schedule_ctc;

// A kernel's scratch has so many arrays of fw_ctc_pitch() bytes.
enum { FW_CTC_ARRAYS = 5 };

static inline int64_t fw_ctc_pitch(int64_t states) {
    return fw_round_up(states * (int64_t)sizeof(int64_t), FW_ALIGNMENT) + INT64_C(2) * FW_ALIGNMENT;
}

typedef void fw_ctc_kernel(const fw_job *job, char *const *data, int64_t sample, char *scratch);

typedef struct {
    fw_ctc_kernel *forward, *backward;
} fw_ctc_kernels;
