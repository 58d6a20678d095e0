// Reductions over any axes.
//
// The inputs are x, then y for FW_COMOMENTS, and then the centres of FW_MOMENTS or FW_COMOMENTS,
// which broadcast to x. Without centres, moments are about each result's first element. x is not
// empty. There is an output for each part of the result that is wanted.
#pragma once

#include "base/dtype.h"
#include "engines/reduce/folds.h"
#include "runtime/job.h"
#include "simd/formulas/list.h"

typedef enum { FW_AS_FOLDED, FW_MEAN, FW_ROOT, FW_VARIANCE, FW_DEVIATION } fw_finish;

typedef struct {
    unsigned axes; // A bit for each that is reduced.
    bool keepdim;
    fw_dtype dtype;   // x is cast to it,
    fw_dtype storage; // then to this,
    fw_formula map;   // and then goes through this, if there is one.
    fw_reducer reducer;
    fw_finish finish;
    double parameter; // A norm's order, or a variance's correction.
    int first_part;   // Of the partial result, which goes to the first output.
} fw_reduction;

fw_scheduler fw_schedule_reduction;
