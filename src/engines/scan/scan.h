// Running sums and products along one axis. The input is cast to the output's dtype first.
#pragma once

#include "runtime/job.h"

typedef struct {
    int axis;
    bool multiplies;
} fw_scan;

fw_scheduler fw_schedule_scan;
