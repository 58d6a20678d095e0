// Looking values up among others. All tensors are dense, and the values are not empty.
#pragma once

#include "runtime/job.h"

// Both kinds of value have one dtype: int32, int64, float32 or float64.
enum { FW_SEARCHED, FW_SOUGHT, FW_FOUND };

// Calls a function with that dtype as a constant, before its other arguments.
#define FW_FOR_SEARCH_DTYPE(dtype, function, ...)                                                  \
    ((dtype) == FW_INT32     ? function(FW_INT32, __VA_ARGS__)                                     \
     : (dtype) == FW_INT64   ? function(FW_INT64, __VA_ARGS__)                                     \
     : (dtype) == FW_FLOAT32 ? function(FW_FLOAT32, __VA_ARGS__)                                   \
                             : function(FW_FLOAT64, __VA_ARGS__))

// Gives each value's int64 place in a sorted line: before its equals, or if the job's state, a
// bool, is true, after them. The lines are the last axis. There is one, or one for each line of
// values.
fw_scheduler fw_schedule_bisection;

// Gives a bool for each value: whether any searched one equals it, or if the job's state, a bool,
// is true, whether none does.
fw_scheduler fw_schedule_membership;

// Sets a bool that is true to false if two tensors of one shape and dtype differ anywhere. They may
// have any strides.
fw_scheduler fw_schedule_comparison;
