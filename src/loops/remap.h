// Copying a tensor through an index map for each axis, for any dtype and layout. With identity maps
// it is a permutation.
//
// It is a gather (gather.h). Its pattern covers the result's innermost axes, the last of them in
// chunks, and each position along the other axes is one line.
#pragma once

#include "loops/volume.h"
#include "runtime/job.h"
#include "simd/formulas/index_map.h"

enum { FW_FIRST_MAPPED = FW_FROM + 1 };

// From a job's first tensor, `origin` bytes into it, to its second. `axes` has the result's sizes
// and order, and the operands FW_TO and FW_FROM. An axis goes through maps[i] if the operand
// FW_FIRST_MAPPED + i counts its positions. The maps must last as long as the job.
fw_status fw_schedule_remap(fw_job *job, const fw_iterator *axes, const fw_index_map *maps,
                            int64_t origin);
