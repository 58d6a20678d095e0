// A matrix of weights that every step multiplies by. It is laid out once, in the shared workspace.
#pragma once

#include "base/dtype.h"
#include "engines/gemm/gemm.h"

// Slices of a result start at multiples of this many columns: whole panels and cache lines.
static inline int64_t fw_slice_unit(const fw_gemm_config *config) {
    return fw_max(config->nr, FW_ALIGNMENT / fw_size_of(config->dtype));
}

typedef struct {
    fw_gemm_plan plan; // For one part.
    fw_tile given;     // The first part, as the right factor. No data is set.
    int parts;         // One for each gate. Their results lie side by side.
    int64_t size;      // Of a part when it is laid out, or 0 if it is read where it lies.
    int64_t chunk;     // The columns that are multiplied at a time.
} fw_step_weights;

// `each` describes the product with one part. Its method is panels, or dots. For those the
// weights are copied if their columns are not dense, or if it `aligns` and they are not whole
// lines.
void fw_plan_step_weights(fw_step_weights *weights, const fw_gemm *each, int parts, bool aligns,
                          fw_tier tier);

// Lays out these columns of each part.
void fw_lay_out_step_weights(const fw_step_weights *weights, char *given, char *laid_out,
                             int64_t left, int64_t columns);

// Runs a block, whose data is that of the first part, for each part. `backwards` changes no bit. If
// it alternates, a step starts on the weights that the last one has left in the cache.
void fw_multiply_by_step_weights(const fw_step_weights *weights, const fw_gemm_block *block,
                                 bool backwards);
