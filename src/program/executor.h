// Running a finished program.
#pragma once

#include "program/program.h"

// The bytes of workspace for a run on this runner, from an address aligned to FW_ALIGNMENT.
size_t fw_program_workspace(const fw_program *program, const fw_runner *runner);

// The caller has checked the arguments. `in_order` runs the branches of each fork one after
// another.
fw_status fw_run_program(const fw_program *program, const fw_memory *memory, bool in_order,
                         const fw_runner *runner);
