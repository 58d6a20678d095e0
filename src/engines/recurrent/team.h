// Workers that go through many short stages together, within one pass. Each stage has one slice for
// each member, and starts when all slices of the one before it are done.
//
// A runner may call its workers one after another. So, as in the executor, a member waits only for
// slices that are under way, and takes those that nobody has claimed.
#pragma once

#include "runtime/counter.h"
#include "runtime/tasks.h"

typedef struct {
    _Alignas(FW_ALIGNMENT) fw_counter done;
    fw_claims claims;
} fw_team;

// In an earlier pass.
void fw_start_team(fw_team *team, int members);

typedef void fw_slice_work(const void *context, int64_t stage, int64_t slice);

// Returns when all stages are done. A lone member needs no team.
void fw_work_in_team(fw_team *team, int members, int member, int64_t stages, fw_slice_work *work,
                     const void *context);
