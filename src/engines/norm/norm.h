// Layer, group and batch normalisation of [sample, channel, position], forward and backward. Layer
// norm is group norm with one group and one position. RMS norm is layer norm about a mean of 0.
//
// There are two engines. The row norm takes each group of a sample as one row, with a weight for
// each element. The channel norm takes planes or pixels, with coefficients for each channel.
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
    // Two of float64, for the channel norm unless fw_norm_sums_itself(). For a forward, the
    // variance and mean of each group or channel. For a backward, each channel's FW_COMOMENTS.
    FW_NORM_SUMS,
    FW_NORM_RESULT = FW_NORM_SUMS + 2,
    FW_NORM_NEW_MEAN,
    FW_NORM_GRAD_WEIGHT = FW_NORM_NEW_MEAN,
    FW_NORM_NEW_RSTD,
    FW_NORM_GRAD_BIAS = FW_NORM_NEW_RSTD,
    FW_NORM_OPERANDS,
    // The row norm's backward gives this in place of those two gradients: [batch of samples, 2,
    // group, padded row] in the compute dtype. They are its sums over batches and positions.
    FW_NORM_PARTIALS = FW_NORM_GRAD_WEIGHT,
};

typedef struct {
    int64_t samples, channels, positions, groups;
    bool backward, channels_last;
    bool per_sample;
    bool uses_running; // The statistics are the running ones, and not the input's.
    bool uncentred;    // For the row norm: the mean is 0, and its operands are absent.
    double eps, momentum;
} fw_norm;

// Whether the row norm is the better. It needs contiguous operands.
bool fw_norm_suits_rows(const fw_norm *what);

// Sets the four sizes of FW_NORM_PARTIALS.
void fw_size_norm_partials(const fw_norm *what, fw_dtype compute, int64_t *sizes);

// For a channel norm that has a result.
bool fw_norm_sums_itself(const fw_norm *what);

fw_scheduler fw_schedule_row_norm, fw_schedule_channel_norm;

static inline bool fw_norm_has(const fw_job *job, int operand) {
    return job->spans[operand].count > 0;
}

// Takes in the mean and variance of more elements, which are this share of all.
static inline void fw_pool_moments(double *mean, double *variance, double their_mean,
                                   double their_variance, double share) {
    const double gap = their_mean - *mean;
    *mean += __builtin_isfinite(gap) ? gap * share : their_mean;
    *variance = (1 - share) * (*variance + gap * gap * share) + their_variance * share;
}
