// What a graph adds to a call: a chain of pointwise formulas, and weights that are packed once.
// The drivers of matrix products, quantised layers and convolutions heed an epilogue, and the first
// and last take packed weights. That of reductions heeds a prologue.
#pragma once

#include "aten/lowering.h"
#include "engines/gemm/epilogue.h"

typedef struct fw_fusion {
    fw_chain *chain;  // It may be NULL. An epilogue is finished, and a prologue has no output yet.
    fw_value *result; // A prologue's.
    // What it reads, besides the call's result. They have that result's shape, as a matrix if it is
    // a quantised layer's. A prologue's have the shape of what is reduced.
    const fw_view *operands;
    int operand_count;

    bool needs_one_result; // Nothing reads the second. Max pooling heeds it.

    const fw_view *packed; // Bytes. It may be NULL.
    bool only_packs;       // The call writes those, and not its result.
    bool compact;          // As in fw_graph_options.
    // The driver sets these if it packs.
    int64_t packed_size;
    bool reads_weights; // Calls need the plain weights too.
} fw_fusion;

// Adds an epilogue's operands to the inputs of a node. `fusion` may be NULL.
static inline fw_epilogue fw_take_epilogue(const fw_fusion *fusion, fw_view *views, int *inputs) {
    const fw_epilogue epilogue = {fusion ? fusion->chain : NULL, *inputs};
    for (int i = 0; epilogue.chain && i < fusion->operand_count; i++)
        views[(*inputs)++] = fusion->operands[i];
    return epilogue;
}
