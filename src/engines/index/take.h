// Gathering: each element of the result is what lies at an offset from its element of the source.
// One or two scaled indices add up to that offset.
#pragma once

#include "engines/index/indices.h"

// The source has the result's shape, and the indices broadcast to it. A lone index is given twice.
enum { FW_TAKE_SOURCE, FW_TAKE_INDEX, FW_TAKE_SECOND_INDEX, FW_TAKE_RESULT, FW_TAKE_OPERANDS };

typedef struct {
    int index_count;
    fw_index_scale scales[2];
    bool gives_offsets; // The result gets the int64 offsets themselves, and no source is read.
} fw_take;

// The job's state is an fw_take, which it copies.
fw_status fw_schedule_take(fw_job *job);
