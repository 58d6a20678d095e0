// An operator's declaration, and finding it by name. The build makes these from the *.ops files
// (docs/adding-an-operator.md), and aten/declared.h too. That has FW_NAME_<name> for each name of a
// parameter, FW_OVERLOAD_COUNT, and the most that any operator has: FW_MAX_PARAMETERS,
// FW_MAX_OUTPUTS and, for one item of an operator on lists, FW_MAX_ITEM_TENSORS.
#pragma once

#include "aten/declared.h"
#include "fatwood/call.h"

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
    fw_name id;
    const fw_arg *default_value; // NULL if ATen has none.
} fw_parameter;

// Names that start so are not ATen's. Only other operators call them, unless they are `public`.
#define FW_INTERNAL "fatwood::"

typedef struct fw_operator fw_operator;
typedef struct fw_driver fw_driver;

// How PyTorch resizes an `out` of the wrong shape.
typedef enum {
    FW_RESIZES_NATURALLY, // To the functional form's strides, warning unless it was empty.
    FW_RESIZES_QUIETLY,
    FW_RESIZES_ODDLY, // PyTorch has rules of its own for an `out` that has elements.
    FW_NEVER_RESIZES, // And it must be contiguous.
    FW_RESIZES_CONTIGUOUSLY,
    // Also contiguously: the out form copies the functional form's result, and so cannot cast it.
    FW_COPIES_RESULT,
} fw_resizing;

// An operator in all its forms.
struct fw_operator {
    const char *names[FW_FORM_COUNT]; // NULL for a form that ATen lacks.
    const fw_parameter *parameters;   // The functional form's, and then one without a name.
    const char *const *outputs;       // What the out form calls its last arguments.
    const fw_driver *driver;
    const void *details; // For the driver.
    fw_resizing resizing;
};

typedef struct fw_overload {
    const char *name;
    const char *bare_name; // Up to the dot.
    const fw_operator *op;
    fw_form form;
    int index, parameter_count, required_count, output_count;
    bool internal;
    bool composite; // PyTorch makes it of other operators, so only C programs call it.
    const char *signature;
    const char *schema;             // If PyTorch is to define it.
    const struct fw_overload *next; // Of those that its bare name may stand for.
} fw_overload;

// The overload of just this name. NULL if there is none, or it is a composite.
const fw_overload *fw_find_overload(const char *name);

// The overloads that a C program can call: by number, with NULL after the last, and by name. A bare
// name gives the first that it may stand for.
const fw_overload *fw_callable_overload(size_t index);
const fw_overload *fw_find_callable(const char *name);
