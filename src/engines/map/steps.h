// What a chain is made of. Those who build or run one need only chain.h.
#pragma once

#include "engines/map/chain.h"

// What a value's `operand` is if none holds it.
enum { FW_IN_BUFFER = -1, FW_IMMEDIATE = -2 };
enum { FW_NO_BUFFER = -1 };

typedef struct {
    fw_value *value;
    fw_dtype dtype; // As the loop takes it.
    int buffer;     // For the cast, if that is not the value's.
} fw_argument;

typedef struct fw_chain_step {
    struct fw_chain_step *next;
    fw_formula formula;
    fw_formula_shape shape;
    fw_dtype dtype, storage; // The second is what the loop takes the first for.
    fw_pointwise_loop *loop;
    int pair_shift;
    bool binds;    // Some scalar is an input.
    bool looks_up; // It may use a table (lookup.h).
    fw_argument tensors[FW_MAX_LOOP_INPUTS];
    const fw_value *scalars[FW_UPDATE_SCALARS];
    fw_loop_scalars constants;
    fw_value results[];
} fw_chain_step;
