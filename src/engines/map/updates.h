// The fused updates of one parameter, which read and write each of its arrays once.
#pragma once

#include "loops/iterator.h"
#include "runtime/job.h"
#include "simd/formulas/optimizer_settings.h"

// Arrays have a whole number of blocks of this many elements.
enum { FW_UPDATE_BLOCK = 32 };

// Returns whether FW_UNSCALE has met a value that is not finite.
typedef bool fw_update_kernel(const fw_update *update, fw_dtype storage, char *const *arrays,
                              int64_t count);

typedef struct {
    fw_update_kernel *rules[FW_UPDATE_COUNT];
} fw_update_kernels;

typedef struct {
    // `infer` sets these. The tensors that hold a number each are -1 if absent.
    fw_update_settings settings;
    double lr;
    int step_tensor, lr_tensor, scale_tensor, found_inf_tensor;

    fw_update_kernel *kernel;
    fw_iterator iterator;
    int64_t tiles[FW_MAX_RANK], tile_columns, tile_rows;
    bool dense;
} fw_update_state;

fw_scheduler fw_schedule_update;
