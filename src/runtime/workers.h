// Starting workers on a runner's threads.
#pragma once

#include "fatwood/threads.h"

// Calls work(job, w) for each w in [0, workers), all in the caller's floating-point mode. Each
// thread then has its own mode back.
void fw_run_workers(const fw_runner *runner, int workers, fw_work *work, void *job);
