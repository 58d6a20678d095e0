// Running a plan on the CPU although its tensors are on a device.
#pragma once

#include "device/accelerator.h"

// Copies the memory that the call uses to the host, runs it there, and copies back what it wrote.
// The addresses have been checked.
fw_status fw_run_on_host(const fw_plan *plan, void *const *data, fw_stream *stream,
                         const fw_runner *runner);
