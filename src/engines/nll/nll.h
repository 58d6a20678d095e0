// The negative log likelihood of scores [batch, class, ...], or [class] alone.
//
// A forward's operands are the scores, the targets and the classes' weights, which may be absent,
// and then the loss and the total weight. A backward's are the loss's gradient, the same three, the
// total weight, and then the scores' gradient, which must be zero already.
#pragma once

#include "runtime/job.h"

typedef struct {
    bool backward;
    bool reduces, averages; // The losses are summed, and then divided by the total weight.
    int64_t ignored;        // A target that does not count.
} fw_nll;

fw_scheduler fw_schedule_nll;
