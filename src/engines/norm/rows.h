// The kernels of the row norm, which run along lines.
//
// A forward's operands are the input, the result, the mean and rstd. A backward's are the gradient,
// the input, the result if it is wanted, the mean and rstd. If uncentred, rstd comes twice.
#pragma once

#include "engines/norm/norm.h"
#include "loops/lines.h"

typedef struct {
    double eps;
    fw_dtype statistics;
    int64_t length, groups;
    // A batch is `batch` successive rows. Or if `by_group`, it is one group's rows in successive
    // samples, and each group has `batches` of them.
    bool by_group;
    int64_t batch, batches;
    // The weight and the bias have a row for each group, at least a group of lanes long. Those are
    // the operands' own, or `prepared` at the start of the shared workspace.
    bool given[2], prepared;
    fw_dtype parameters;
    int64_t parameter_pitch, pitch; // In bytes. The second is of the partial sums.
    bool has_result, has_partials, uncentred;
} fw_row_context;

typedef struct {
    fw_line_kernel *forward[2]; // By `uncentred`.
    fw_line_kernel *backward;
} fw_row_kernels;
