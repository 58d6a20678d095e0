// Batch and group normalisation, forward and backward.
#pragma once

#include "runtime/job.h"

// The operands. The large ones share one dense layout, and the small ones are contiguous. Any but
// the input may be absent or empty.
enum {
    FW_NORM_INPUT,
    FW_NORM_WEIGHT,
    FW_NORM_BIAS,
    FW_NORM_GRAD = FW_NORM_BIAS,
    // The running mean and variance, which a forward in training updates. For a backward in
    // training, the forward's mean and rstd.
    FW_NORM_MEAN,
    FW_NORM_SPREAD,
    // Two, of float64, unless fw_norm_sums_itself(). For a forward, the variance and mean of each
    // group or channel. For a backward, each channel's FW_COMOMENTS.
    FW_NORM_SUMS,
    FW_NORM_RESULT = FW_NORM_SUMS + 2,
    FW_NORM_NEW_MEAN,
    FW_NORM_GRAD_WEIGHT = FW_NORM_NEW_MEAN,
    FW_NORM_NEW_RSTD,
    FW_NORM_GRAD_BIAS = FW_NORM_NEW_RSTD,
    FW_NORM_OPERANDS,
};

typedef struct {
    int64_t samples, channels, positions, groups;
    bool backward, channels_last;
    bool per_sample;
    bool uses_running; // The statistics are the running ones, and not the input's.
    double eps, momentum;
} fw_channel_norm;

// For a job that has a result.
bool fw_norm_sums_itself(const fw_channel_norm *what);

fw_scheduler fw_schedule_channel_norm;
