// Which valid calls are left to PyTorch. The rules are in the one table of fallbacks.c.
#pragma once

#include "fatwood/call.h"
#include "runtime/job.h"

// The rules that a driver's `infer` invokes, with fw_leave_to_torch().
typedef enum {
    FW_NO_RULE,
    FW_BYTE_MASK,
    FW_DEPRECATED,
    FW_DROPS_IMAGINARY_PART,
    FW_NO_DEGREES_OF_FREEDOM,
    FW_NO_INDEX_IS_READ,
    FW_RESHAPES_OUT,
    FW_EMPTY_UNSHUFFLE,
    FW_DISTANCES_BY_PRODUCTS,
    FW_WEIGHT_NORM_BY_ROWS,
    FW_FIRST_ENGINE_RULE,
} fw_rule;

// Of the rules that have applied to a call, the first in the table decides.
typedef struct {
    int rule;
    bool falls_back;
} fw_verdict;

void fw_leave_to_torch(fw_verdict *verdict, fw_rule rule);

// A node that has been scheduled.
typedef struct {
    fw_scheduler *engine;
    const void *problem; // The state that the engine was given.
    const fw_job *job;
    const char *overload; // Whose lowering added it,
    fw_dtype dtype;       // and the dtype of that call's first tensor.
} fw_judged_node;

void fw_judge_node(fw_verdict *verdict, const fw_judged_node *node);

// Whether a graph leaves the call to PyTorch too. The lesser engines lose by less than it costs to
// leave a program, and to give up fusion.
bool fw_leaves_graph(fw_verdict verdict, fw_tier tier);

// What PyTorch would warn of or check, or NULL.
const char *fw_torch_warning(fw_verdict verdict);
