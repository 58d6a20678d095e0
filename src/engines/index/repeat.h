// Listing each position of a vector as often as its element says.
#pragma once

#include "runtime/job.h"

// The tensors are the counts and the result, which are dense and int64. It refuses a negative
// count, and counts that do not add up to the result's size.
fw_scheduler fw_schedule_repeat;
