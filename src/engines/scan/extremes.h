// Running maxima or minima, with their places. Of equals the last counts, and a NaN beats any
// number.
#pragma once

#include "runtime/job.h"

// The job's state is a bool: whether it takes maxima. The tensors are the input, the extremes and
// their int64 places. They are dense and [outer, length, inner], and it runs along `length`. The
// first two are int64, float32 or float64.
fw_scheduler fw_schedule_running_extremes;
