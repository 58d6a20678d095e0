// What an operator gives the core, and what the core gives it back.
#pragma once

#include "core/shape.h"
#include "core/tasks.h"
#include "fatwood/call.h"

enum { FW_MAX_PARAMETERS = 8, FW_MAX_OUTPUTS = 1, FW_MAX_TENSORS = 4 };

typedef enum { FW_FUNCTIONAL, FW_IN_PLACE, FW_OUT, FW_FORM_COUNT } fw_form;

typedef struct {
    const char *name;
    fw_arg_kind kind;
    bool optional;
} fw_parameter;

// clang-format off
#define FW_TENSOR(name) {#name, FW_ARG_TENSOR, false}
#define FW_SCALAR(name) {#name, FW_ARG_SCALAR, false}
#define FW_INTS(name) {#name, FW_ARG_INTS, false}
#define FW_OPTIONAL_SCALAR(name) {#name, FW_ARG_SCALAR, true}
// clang-format on

// The code that a group of operators shares. None of it knows which form was called.
typedef struct {
    size_t state_size;
    bool elementwise; // An output may then be one of the inputs.
    // Checks what is particular to the operator, and describes its natural outputs.
    fw_status (*infer)(fw_plan *plan, const fw_arg *args);
    // Picks kernels and cuts the work into tasks, given the actual outputs, which are not empty.
    void (*schedule)(fw_plan *plan);
    // Claims tasks and runs them until none is left. `data` has a pointer for each tensor.
    void (*run)(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace);
} fw_driver;

// One row of a family's table: an operator in all its forms.
typedef struct {
    const char *names[FW_FORM_COUNT];           // NULL for a form that ATen lacks.
    fw_parameter parameters[FW_MAX_PARAMETERS]; // Those of the functional form.
    const char *outputs[FW_MAX_OUTPUTS];        // What the out form calls its last arguments.
    const fw_driver *driver;
    const void *details; // For the driver.
} fw_operator;

// Each family's table ends with a row that has no driver.
extern const fw_operator fw_pointwise_operators[], fw_nearest_operators[];

typedef struct {
    const char *name;
    const fw_operator *op;
    fw_form form;
    int parameter_count, output_count;
} fw_overload;

// NULL if there is none.
const fw_overload *fw_find_overload(const char *name);

struct fw_plan {
    // The core sets these.
    const fw_overload *overload;
    fw_dtype default_dtype;
    bool tier_forced;
    bool allocated; // And not in the caller's storage.
    int input_count, tensor_count;
    fw_tensor tensors[FW_MAX_TENSORS]; // The inputs, then the outputs, which `infer` describes.
    fw_span spans[FW_MAX_TENSORS];
    const char *tensor_names[FW_MAX_TENSORS];

    // `infer` may change these.
    fw_tier tier;
    bool casts_outputs; // Whether a given output may differ in dtype from the natural one.

    // `schedule` sets these.
    int64_t task_count;
    int64_t workspace_size; // Per worker, a multiple of FW_ALIGNMENT.
    int64_t cost;           // In elements of a simple operator. It decides how many workers.
    bool prefers_torch;

    void *state; // The driver's.
};

// Sets the message, after the overload's name, and gives `status`.
#define FW_REFUSE(plan, status, format, ...)                                                       \
    (fw_set_error(status, "%s: " format, (plan)->overload->name, __VA_ARGS__), status)
