// What an operator gives the core, and what the core gives it back.
#pragma once

#include "core/shape.h"
#include "core/tasks.h"
#include "fatwood/call.h"

enum { FW_MAX_PARAMETERS = 8, FW_MAX_OUTPUTS = 2, FW_MAX_TENSORS = 5 };

typedef enum { FW_FUNCTIONAL, FW_IN_PLACE, FW_OUT, FW_FORM_COUNT } fw_form;

typedef struct {
    const char *name;
    fw_arg_kind kind;
    bool optional;
    fw_scalar_kind widest; // For a scalar.
    bool unread;           // For a tensor: only its shape and dtype matter.
} fw_parameter;

// clang-format off
#define FW_TENSOR(name) {#name, .kind = FW_ARG_TENSOR}
#define FW_UNREAD_TENSOR(name) {#name, FW_ARG_TENSOR, .unread = true}
#define FW_SCALAR(name) {#name, FW_ARG_SCALAR, .widest = FW_SCALAR_COMPLEX}
#define FW_INTEGER(name) {#name, FW_ARG_SCALAR, .widest = FW_SCALAR_INT} // ATen's int and bool.
#define FW_INTS(name) {#name, .kind = FW_ARG_INTS}
#define FW_OPTIONAL_FLOAT(name) {#name, FW_ARG_SCALAR, true, .widest = FW_SCALAR_FLOAT}
#define FW_OPTIONAL_INTEGER(name) {#name, FW_ARG_SCALAR, true, .widest = FW_SCALAR_INT}
// clang-format on

// The code that a group of operators shares. None of it knows which form was called.
typedef struct {
    size_t state_size;
    bool elementwise;  // An output may then be one of the inputs.
    bool reads_copies; // Under PyTorch, inputs that an output overlaps are copied and not refused.
    // Checks what is particular to the operator, and describes its natural outputs.
    fw_status (*infer)(fw_plan *plan, const fw_arg *args);
    // Picks kernels and cuts the work into tasks, given the actual outputs, not all empty.
    fw_status (*schedule)(fw_plan *plan);
    // Optional: reads the inputs of the tasks that it claims, before anything is written. It sets
    // the message if it finds them invalid.
    fw_finding (*inspect)(const fw_plan *plan, char *const *data, fw_tasks *tasks);
    // Claims tasks and runs them until none is left. `data` has a pointer for each tensor.
    void (*run)(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace);
} fw_driver;

// How PyTorch resizes an `out` of the wrong shape.
typedef enum {
    FW_RESIZES_NATURALLY, // To the functional form's strides, warning unless it was empty.
    FW_RESIZES_QUIETLY,
    FW_RESIZES_CONTIGUOUSLY,
} fw_resizing;

// One row of a family's table: an operator in all its forms.
typedef struct {
    const char *names[FW_FORM_COUNT];           // NULL for a form that ATen lacks.
    fw_parameter parameters[FW_MAX_PARAMETERS]; // Those of the functional form.
    const char *outputs[FW_MAX_OUTPUTS];        // What the out form calls its last arguments.
    const fw_driver *driver;
    const void *details; // For the driver.
    fw_resizing resizing;
} fw_operator;

// Each family's table ends with a row that has no driver.
extern const fw_operator fw_pointwise_operators[], fw_nearest_operators[],
    fw_interpolation_operators[], fw_grid_operators[], fw_pool_operators[], fw_pad_operators[],
    fw_unfold_operators[], fw_shuffle_operators[];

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
    int torch_release;
    bool tier_forced;
    bool allocated;          // And not in the caller's storage.
    char *spare, *spare_end; // What is left of that storage.
    struct fw_block *blocks; // What fw_plan_allocate() has had to take from malloc.
    int input_count, tensor_count;
    fw_tensor tensors[FW_MAX_TENSORS]; // The inputs, then the outputs, which `infer` describes.
    fw_span spans[FW_MAX_TENSORS];
    const char *tensor_names[FW_MAX_TENSORS];

    // `infer` may change these.
    fw_tier tier;
    bool casts_outputs; // Whether a given output may differ in dtype from the natural one.
    fw_exception
        raises; // For a wrong shape or value, from when PyTorch's checks cannot be trusted.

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

// Sets what fw_last_exception() gives for the failure just reported, and returns `status`.
fw_status fw_raise(fw_exception wanted, fw_status status);

// PyTorch checks few outputs for overlap, so such a refusal is seldom left to it.
static inline fw_status fw_refuse_output(const fw_plan *plan, fw_status status) {
    return plan->overload->op->driver->reads_copies ? status
                                                    : fw_raise(FW_EXCEPTION_RUNTIME, status);
}

// Memory that lasts as long as the plan, aligned for any scalar.
fw_status fw_plan_allocate(fw_plan *plan, int64_t bytes, void **memory);
