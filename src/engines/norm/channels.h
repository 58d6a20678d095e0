// The schedule and the kernels of the channel norm.
#pragma once

#include "engines/norm/norm.h"
#include "loops/partition.h"

enum { FW_CENTRES, FW_SLOPES, FW_LEVELS, FW_GAINS, FW_COEFFICIENTS };

typedef struct {
    const char *x, *grad; // `grad` is NULL if there is no such term.
    char *result;
    int64_t rows, columns, pitch; // In elements.
    fw_dtype storage;
    // Otherwise each row has the next coefficients, from `first` on and starting again at `period`.
    bool per_column;
    int64_t first, period;
    const char *coefficients[FW_COEFFICIENTS];
} fw_affine_rows;

// The first two take rows of at least FW_LINE_GROUP_BYTES, and prefetch the result.
typedef struct {
    void (*moments)(const fw_affine_rows *tile, double eps, double *variances, double *means);
    // Of grad, and of grad (x - centre), with a centre for each row.
    void (*sums)(const fw_affine_rows *tile, const double *centres, double *of_grad,
                 double *of_products);
    void (*affine)(const fw_affine_rows *tile);
} fw_channel_kernels;

// Some groups of one set. The workspace has FW_BLOCK_ARRAYS arrays, with a double for each channel.
typedef struct {
    const fw_job *job;
    char *const *data;
    char *shared, *workspace;
    int64_t set, first, groups;
} fw_channel_block;

enum { FW_BLOCK_ARRAYS = 6 };

typedef struct {
    void (*forward)(const fw_channel_block *block), (*backward)(const fw_channel_block *block);
    void (*parameter_gradients)(const fw_channel_block *block); // Over all sets.
} fw_coefficient_kernels;

typedef struct {
    fw_norm what;
    int64_t sets, group_size; // Samples that have statistics of their own, and channels that share.
    // The sums are [set, layer, group, part]. A layer is a sample, and a part a channel, unless
    // there is only one.
    int64_t layers, parts;
    int64_t sums[2], coefficients,
        coefficient_pitch; // Offsets into the shared workspace, and bytes.
    const fw_channel_kernels *kernels;
    const fw_coefficient_kernels *coefficient_kernels;
    fw_partition blocks; // Of groups.
    // The tiles of the passes that take one step each.
    fw_partition part_cut, row_cut, column_cut;
} fw_channel_state;

static inline double *fw_channel_sums(const fw_channel_block *block, int which) {
    const fw_channel_state *state = block->job->state;
    return (double *)(fw_norm_has(block->job, FW_NORM_SUMS) ? block->data[FW_NORM_SUMS + which]
                                                            : block->shared + state->sums[which]);
}
