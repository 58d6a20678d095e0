// The kernels and the schedule of a channel norm.
#pragma once

#include <math.h>

#include "engines/norm/channels.h"
#include "loops/partition.h"

enum { FW_CENTRES, FW_SLOPES, FW_LEVELS, FW_GAINS, FW_COEFFICIENTS };

typedef struct {
    const char *x, *grad; // `grad` is NULL if there is no such term.
    char *result;
    int64_t rows, columns, pitch; // In elements.
    fw_dtype storage;
    bool per_column; // Otherwise each row has the next coefficients.
    const char *coefficients[FW_COEFFICIENTS];
} fw_affine_rows;

typedef struct {
    double mean, variance;
} fw_moments;

typedef struct {
    void (*affine)(const fw_affine_rows *rows);
    // Of a dense row of at least FW_LINE_GROUP_BYTES. It prefetches as much of `next`.
    fw_moments (*moments)(fw_dtype storage, const char *row, const char *next, int64_t length,
                          double eps);
    // For each such row of a backward: sets or adds to the sum of grad, and that of grad (x -
    // centre).
    void (*sums)(const fw_affine_rows *tile, double centre, bool adds, double *of_grad,
                 double *of_products);
} fw_channel_kernels;

typedef struct {
    fw_channel_norm what;
    int64_t sets, group_size; // Samples that have statistics of their own, and channels that share.
    int64_t parts;            // Of a group, each with its own moments.
    int64_t sums[2], coefficients,
        coefficient_pitch; // Offsets into the shared workspace, and bytes.
    const fw_channel_kernels *kernels;
    fw_partition row_cut, column_cut;
} fw_channel_state;

static inline bool fw_has_tensor(const fw_job *job, int tensor) {
    return tensor >= 0 && job->spans[tensor].count > 0;
}

static inline double *fw_channel_sums(const fw_job *job, char *const *data, char *shared,
                                      int which) {
    return (double *)(fw_has_tensor(job, FW_NORM_SUMS)
                          ? data[FW_NORM_SUMS + which]
                          : shared + ((const fw_channel_state *)job->state)->sums[which]);
}

// Rounding to bfloat16 relies on a NaN having no payload.
static inline double fw_without_payload(double x) { return isnan(x) ? NAN : x; }

// Takes in the moments of one more part, of as many elements as each of the `count` before it.
static inline void fw_pool_moments(fw_moments *pooled, int64_t count, fw_moments part) {
    if (count == 0) {
        *pooled = part;
        return;
    }
    const double share = 1 / (double)(count + 1), gap = part.mean - pooled->mean;
    pooled->mean = isfinite(gap) ? pooled->mean + gap * share : pooled->mean + part.mean;
    pooled->variance = (1 - share) * (pooled->variance + gap * gap * share) + part.variance * share;
}

// The second step for one group, of a forward and of a backward.
void fw_normalise_group(const fw_job *job, char *const *data, char *shared, int64_t set,
                        int64_t group, fw_moments moments);
void fw_differentiate_group(const fw_job *job, char *const *data, char *shared, int64_t set,
                            int64_t group);

// The whole second step, and the part of a backward's that sums over samples. A task is a group.
fw_kernel fw_forward_coefficients, fw_backward_coefficients, fw_parameter_gradients;
