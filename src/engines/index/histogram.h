// Counting how often each bin is named.
#pragma once

#include "runtime/job.h"

// The tensors are the bins' numbers, in int32 or int64, and the int64 counts. Both are dense, and
// neither is empty. It refuses a number that is out of range.
fw_scheduler fw_schedule_histogram;
