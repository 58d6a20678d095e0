// Describing how a pointwise call's operands lie, and so which elements each block takes.
#pragma once

#include "runtime.h"

// Why the kernels cannot index them, or NULL.
fw_failure fw_check_operands(const fw_formula_node *item);

// Sets the count, the layouts and the tiles, given the storage. Returns whether all are dense.
bool fw_lay_out_operands(const fw_formula_node *item, fw_cuda_strided *p);

int64_t fw_count_strided_blocks(const fw_cuda_strided *p);
