// Reductions over any axes.
//
// The inputs are x, then y for FW_COMOMENTS, and then the centres of FW_MOMENTS or FW_COMOMENTS,
// which broadcast to x. Without centres, moments are about each result's first element. x is not
// empty. There is an output for each part of the result that is wanted.
#pragma once

#include "engines/map/chain.h"
#include "engines/reduce/folds.h"

enum { FW_MOST_PROLOGUE_INPUTS = 3 };

typedef struct {
    unsigned axes; // A bit for each that is reduced.
    bool keepdim;
    fw_dtype storage; // x is cast to it.
    fw_reducer reducer;
    fw_finish finish;
    double parameter; // A norm's order, or a variance's correction.
    int first_part;   // Of the partial result, which goes to the first output.
    // Unless it is NULL, this makes x from a few inputs of one shape. Its operands are those
    // and then x, as `storage`. It is not yet finished.
    fw_chain *prologue;
} fw_reduction;

fw_scheduler fw_schedule_reduction;
