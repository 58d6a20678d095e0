// The numbers that an update goes by.
#pragma once

#include <math.h>
#include <stdbool.h>

typedef enum { FW_ADAM, FW_SGD, FW_ADAGRAD, FW_UNSCALE, FW_UPDATE_COUNT } fw_update_rule;

// The arrays are the parameter, its gradient, and then the optimizer's state.
enum { FW_PARAMETER, FW_GRADIENT, FW_FIRST_STATE };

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

// What is known before the numbers that tensors hold.
typedef struct fw_update_settings {
    fw_update_rule rule;
    fw_update update;
    double lr_decay, beta1, decoupled_decay;
} fw_update_settings;

static inline fw_update fw_complete_update(const fw_update_settings *settings, double lr,
                                           double step, double grad_scale) {
    const bool adam = settings->rule == FW_ADAM;
    fw_update update = settings->update;
    update.grad_scale = grad_scale;
    update.shrink = 1 - lr * settings->decoupled_decay;
    update.step_size =
        lr / (adam ? 1 - pow(settings->beta1, step) : 1 + (step - 1) * settings->lr_decay);
    update.root_correction = adam ? 1 / sqrt(1 - pow(update.beta2, step)) : 1;
    return update;
}
