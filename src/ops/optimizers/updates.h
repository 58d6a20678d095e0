// The fused updates of one parameter, which read and write each of its arrays once.
#pragma once

#include "core/iterator.h"
#include "core/operator.h"

typedef enum { FW_ADAM, FW_SGD, FW_ADAGRAD, FW_UNSCALE, FW_UPDATE_COUNT } fw_update_rule;

// The arrays are the parameter, its gradient, and then the optimizer's state.
enum { FW_PARAMETER, FW_GRADIENT, FW_FIRST_STATE };

// Arrays have a whole number of blocks of this many elements.
enum { FW_UPDATE_BLOCK = 32 };

typedef struct {
    int arrays;
    bool unscales, maximizes, nesterov, first_step;
    double grad_scale;   // What the gradient is divided by, or FW_UNSCALE's factor.
    double weight_decay; // The part of the parameter that is added to its gradient.
    double shrink;       // What the parameter is first multiplied by.
    double step_size, eps;
    double momentum; // How much of the first state is kept,
    double intake;   // and how much of the gradient it takes in.
    double beta2, root_correction;
} fw_update;

// Returns whether FW_UNSCALE has met a value that is not finite.
typedef bool fw_update_kernel(const fw_update *update, fw_dtype storage, char *const *arrays,
                              int64_t count);

typedef struct {
    fw_update_kernel *rules[FW_UPDATE_COUNT];
} fw_update_kernels;

typedef struct {
    // `infer` sets these. The tensors that hold a number each are -1 if absent.
    fw_update_rule rule;
    fw_update update;
    double lr, lr_decay, beta1, decoupled_decay;
    int step_tensor, lr_tensor, scale_tensor, found_inf_tensor;

    fw_update_kernel *kernel;
    fw_iterator iterator;
    int64_t tiles[FW_MAX_RANK], tile_columns, tile_rows;
    bool dense;
} fw_update_state;

fw_status fw_schedule_update(fw_plan *plan);
fw_kernel fw_run_update;
