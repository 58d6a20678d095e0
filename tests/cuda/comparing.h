// Putting a call together, and comparing the back end's results for it with the CPU's.
#pragma once

#include <cuda_runtime_api.h>

#include "aten/plan.h"
#include "harness.h"

extern fw_accelerator *accelerator;
extern fw_stream *stream;
extern host_cuda_counts *counts; // NULL on a GPU.

static const fw_dtype floats[] = {FW_FLOAT16, FW_BFLOAT16, FW_FLOAT32, FW_FLOAT64};

// Its tensors are in the order of its arguments, and then its results.
enum { MOST_TENSORS = 1000 };
extern struct call {
    fw_arg args[FW_MAX_PARAMETERS + 1];
    size_t arg_count, count;
    buffer buffers[MOST_TENSORS];
    fw_tensor tensors[MOST_TENSORS];
} call;

fw_tensor *add_buffer(fw_dtype dtype, int rank, const int64_t *sizes, layout kind);
void add(fw_arg arg);

// Returns whether the call was valid and the back end took it, and starts a new one.
bool compare(const char *name, double ulps);

// Returns how many have failed.
int test_fused_operators(void);
