// Proving that a graph which came from a file stays within its buffers at some sizes. Kernels check
// their own arguments, but know nothing of the memory behind them.
#pragma once

#include "graph/variant.h"

// The view as a descriptor, with no data. `values` are those of the expressions.
fw_tensor fw_evaluate_tensor(const fw_graph_tensor *tensor, const int64_t *values);

// A result must fill a new buffer that fits in memory, unless it is a copy's. What a call reads
// must have been written. `call`, unless NULL, gets the number of the one at fault. The entry's is
// 0.
fw_status fw_check_graph_bounds(const fw_graph *graph, const int64_t *symbols, int *call);

// The passes were written for the graphs that PyTorch makes, so their work is checked too.
fw_status fw_check_variant_bounds(const fw_graph_variant *variant, const int64_t *values);

// The machine's bytes of memory. The system may grant more, and kill the process that uses it.
int64_t fw_installed_memory(void);
