// How an operator is declared, and finding it by name.
#pragma once

#include "fatwood/call.h"

// FW_MAX_TENSORS does not count the items of lists.
enum { FW_MAX_PARAMETERS = 15, FW_MAX_OUTPUTS = 3, FW_MAX_TENSORS = 12, FW_MAX_OVERLOADS = 2048 };

typedef enum { FW_FUNCTIONAL, FW_IN_PLACE, FW_OUT, FW_FORM_COUNT } fw_form;

typedef struct {
    const char *name;
    uint8_t kind;   // An fw_arg_kind.
    uint8_t widest; // For a scalar, an fw_scalar_kind.
    bool optional;
    bool optional_items; // For a list of tensors.
    bool unread;         // For a tensor: only its shape and dtype matter.
    bool updated;        // For a tensor: it is no output, but the call may write it.
    bool operand;        // For a scalar: the driver also sees it as a tensor, a number of rank 0.
} fw_parameter;

// clang-format off
#define FW_TENSOR(name) {#name, .kind = FW_ARG_TENSOR}
#define FW_UNREAD_TENSOR(name) {#name, FW_ARG_TENSOR, .unread = true}
#define FW_UPDATED_TENSOR(name) {#name, FW_ARG_TENSOR, .updated = true}
#define FW_OPTIONAL_TENSOR(name) {#name, FW_ARG_TENSOR, .optional = true}
#define FW_TENSORS(name) {#name, .kind = FW_ARG_TENSORS}
#define FW_OPTIONAL_TENSORS(name) {#name, FW_ARG_TENSORS, .optional_items = true}
#define FW_UPDATED_TENSORS(name) {#name, FW_ARG_TENSORS, .updated = true}
#define FW_SCALAR(name) {#name, FW_ARG_SCALAR, .widest = FW_SCALAR_COMPLEX}
#define FW_SCALARS(name) {#name, .kind = FW_ARG_SCALARS}
#define FW_OPERAND(name) {#name, FW_ARG_SCALAR, FW_SCALAR_COMPLEX, .operand = true}
#define FW_OPTIONAL_OPERAND(name) {#name, FW_ARG_SCALAR, FW_SCALAR_COMPLEX, .optional = true, .operand = true}
#define FW_FLOAT(name) {#name, FW_ARG_SCALAR, .widest = FW_SCALAR_FLOAT}
#define FW_OPTIONAL_FLOAT(name) {#name, FW_ARG_SCALAR, FW_SCALAR_FLOAT, .optional = true}
#define FW_INTEGER(name) {#name, FW_ARG_SCALAR, .widest = FW_SCALAR_INT} // ATen's int and bool.
#define FW_OPTIONAL_INTEGER(name) {#name, FW_ARG_SCALAR, FW_SCALAR_INT, .optional = true}
#define FW_INTS(name) {#name, .kind = FW_ARG_INTS}
#define FW_OPTIONAL_INTS(name) {#name, FW_ARG_INTS, .optional = true}
#define FW_TEXT(name) {#name, .kind = FW_ARG_TEXT}
#define FW_OPTIONAL_TEXT(name) {#name, FW_ARG_TEXT, .optional = true}
#define FW_DTYPE(name) {#name, .kind = FW_ARG_DTYPE}
#define FW_OPTIONAL_DTYPE(name) {#name, FW_ARG_DTYPE, .optional = true}
// clang-format on

// Names that start so are of operators that only other operators call.
#define FW_INTERNAL "fatwood::"

typedef struct fw_operator fw_operator;
typedef struct fw_driver fw_driver;

// How PyTorch resizes an `out` of the wrong shape.
typedef enum {
    FW_RESIZES_NATURALLY, // To the functional form's strides, warning unless it was empty.
    FW_RESIZES_QUIETLY,
    FW_RESIZES_CONTIGUOUSLY,
    // Also contiguously: the out form copies the functional form's result, and so cannot cast it.
    FW_COPIES_RESULT,
} fw_resizing;

// One row of a family's table: an operator in all its forms.
struct fw_operator {
    const char *names[FW_FORM_COUNT];           // NULL for a form that ATen lacks.
    fw_parameter parameters[FW_MAX_PARAMETERS]; // Those of the functional form.
    const char *outputs[FW_MAX_OUTPUTS];        // What the out form calls its last arguments.
    const fw_driver *driver;
    const void *details; // For the driver.
    fw_resizing resizing;
};

typedef struct {
    const char *name;
    const fw_operator *op;
    fw_form form;
    int index, parameter_count, output_count;
    bool internal;
} fw_overload;

// NULL if there is none.
const fw_overload *fw_find_overload(const char *name);
