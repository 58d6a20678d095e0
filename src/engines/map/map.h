// The map engine: it runs a chain of formulas (chain.h) on tensors that broadcast to one shape,
// with any strides.
#pragma once

#include "engines/map/chain.h"

enum { FW_MAP_NUMBERS = 4, FW_NO_FLAG = -1 };

// Works out numbers from the job's tensors, before a worker starts. False skips the work.
typedef bool fw_map_prologue(const fw_job *job, char *const *data, double *numbers);

typedef struct {
    // Not yet finished. Its operands are the job's tensors. If there is a prologue, FW_MAP_NUMBERS
    // more follow, each one float64.
    fw_chain chain;
    int shape; // The tensor that gives the shape, and the order in which elements are visited.
    fw_map_prologue *prologue;
    // A chain that finds faults has one of these. With a `refusal` it writes nothing, and a fault
    // makes the call fail with that message. `flag` is a float32 that a fault sets to 1.
    const char *refusal;
    int flag;

    struct fw_map_tiling *tiling; // The scheduler's. NULL if all operands lie alike, without gaps.
} fw_map;

// Starts the chain, and leaves out all that is optional.
static inline fw_status fw_start_map(fw_map *map, fw_planner *planner, fw_tier tier,
                                     int operand_count, int shape) {
    map->shape = shape;
    map->prologue = NULL;
    map->refusal = NULL;
    map->flag = FW_NO_FLAG;
    return fw_start_chain(&map->chain, planner, tier, operand_count);
}

// The job's state is an fw_map, or starts with one.
fw_scheduler fw_schedule_map;
