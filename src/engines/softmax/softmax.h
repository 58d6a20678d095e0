// Softmax and its logarithm along one axis. The operands have one shape and float dtype. A
// forward's are x and the result. A backward's are the gradient, the forward's result, and its own.
#pragma once

#include "runtime/job.h"

typedef struct {
    int axis;
    bool of_log;
} fw_softmax;

fw_scheduler fw_schedule_softmax;
