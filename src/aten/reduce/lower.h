// A reduction as a part of any operator.
#pragma once

#include "aten/lowering.h"
#include "engines/reduce/reduce.h"

// The views are the engine's inputs and then its outputs. Here x may be empty. `what` is copied.
fw_status fw_add_reduction(fw_plan *plan, fw_reduction *what, const fw_view *views, int inputs,
                           int outputs);
