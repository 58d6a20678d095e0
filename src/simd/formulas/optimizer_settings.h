// The numbers that an update goes by.
#pragma once

#include <math.h>
#include <stdbool.h>

typedef enum { FW_ADAM, FW_SGD, FW_ADAGRAD, FW_UNSCALE } fw_update_rule;

// The arrays are the parameter, its gradient, and then the optimizer's state.
enum { FW_PARAMETER, FW_GRADIENT, FW_FIRST_STATE };

// An update's scalars. The first few follow from the numbers that tensors hold.
enum {
    FW_STEP_SIZE,
    FW_SHRINK, // What the parameter is first multiplied by.
    FW_ROOT_CORRECTION,
    FW_GRAD_SCALE, // What an update that unscales divides the gradient by.
    FW_FIRST_SETTING,
    FW_WEIGHT_DECAY = FW_FIRST_SETTING, // The part of the parameter that is added to its gradient.
    FW_MOMENTUM,                        // How much of the first state is kept,
    FW_INTAKE,                          // and how much of the gradient it takes in.
    FW_BETA2,
    FW_REST_OF_BETA2,
    FW_EPS,
    FW_MAXIMIZES, // The rest are 0 or 1.
    FW_NESTEROV,
    FW_FIRST_STEP,
    FW_UPDATE_SCALARS
};

// What is known before the numbers that tensors hold.
typedef struct fw_update_settings {
    fw_update_rule rule;
    int arrays;
    bool unscales; // The gradient is first divided by a scale, and so is written too.
    double scalars[FW_UPDATE_SCALARS];
    double lr_decay, beta1, decoupled_decay;
} fw_update_settings;

// Sets the scalars before FW_FIRST_SETTING.
static inline void fw_complete_update(const fw_update_settings *settings, double lr, double step,
                                      double grad_scale, double *scalars) {
    const bool adam = settings->rule == FW_ADAM;
    scalars[FW_STEP_SIZE] =
        lr / (adam ? 1 - pow(settings->beta1, step) : 1 + (step - 1) * settings->lr_decay);
    scalars[FW_GRAD_SCALE] = grad_scale;
    scalars[FW_SHRINK] = 1 - lr * settings->decoupled_decay;
    scalars[FW_ROOT_CORRECTION] = adam ? 1 / sqrt(1 - pow(settings->scalars[FW_BETA2], step)) : 1;
}
