// What the core has settled about a pointwise call or an optimizer's step, for a back end that
// compiles fatwood's own formulas (src/simd/formulas). UNSTABLE: such a back end gives FW_VERSION
// as its `reads_nodes_of`, and only that release loads it.
#ifndef FATWOOD_NODES_H
#define FATWOOD_NODES_H

#include "fatwood/backend.h"

// As a kernel's name: every overload that is one formula and takes real floats.
#define FW_FLOAT_FORMULAS "fatwood::float_formulas"

// A tensor as the caller gave it, or a number that the plan holds.
typedef struct fw_device_operand {
    const fw_tensor *tensor; // NULL if it is absent. Its own `data` is not set.
    char *data;
    int64_t count; // Of elements.
    int64_t bytes; // From its lowest element to the end of its highest.
    bool dense;    // Those start at `data`, and are as many as its elements take.
    bool on_host;
} fw_device_operand;

enum { FW_NODE_OPERANDS = 5, FW_NODE_SCALARS = 3 };

// One formula on inputs that broadcast to the output.
typedef struct fw_formula_node {
    int formula;     // An fw_formula.
    unsigned traits; // The formula's.
    fw_dtype dtype;  // Inputs are cast to it, and the result is rounded to it.
    bool guarded;    // Some values of the inputs are invalid, and must be found before any write.
    int input_count;
    fw_device_operand operands[FW_NODE_OPERANDS]; // The inputs, then the output.
    fw_dtype dtypes[FW_NODE_OPERANDS];            // What the formula takes each for.

    // One element each: of `dtype` if the formula only moves bits, and else of its compute dtype.
    double scalars[FW_NODE_SCALARS][2];
    fw_dtype scalar_dtype; // What they have been rounded to.
    // Unless it is absent, an element on the device that replaces the first scalar.
    fw_device_operand first_scalar;
} fw_formula_node;

// One parameter's update by a fused optimizer.
typedef struct fw_update_node {
    const struct fw_update_settings *settings;
    fw_device_operand arrays[FW_NODE_OPERANDS];        // The parameter, its gradient and its state.
    fw_device_operand step, lr, grad_scale, found_inf; // One element each.
    double fixed_lr;                                   // If `lr` is absent.
} fw_update_node;

typedef enum fw_node_kind { FW_NODE_FORMULA, FW_NODE_UPDATE } fw_node_kind;

// A call on tensors is one node, and a call on lists has one for each item that is not empty.
struct fw_device_node {
    const char *name; // The overload of the call, or of its items.
    fw_node_kind kind;
    union {
        fw_formula_node formula;
        fw_update_node update;
    } as;
};

// Describes a plan without its tensors' data. False unless it is one node.
FW_API bool fw_plan_node(const fw_plan *plan, fw_device_node *node);

#endif
