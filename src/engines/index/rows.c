#include "engines/index/rows.h"

#include "base/tier.h"

FW_VARIANT_TABLE(fw_row_kernels, fw_row_variants, f32, f64);

const fw_row_kernels *fw_row_kernels_for(const fw_job *job, fw_dtype storage) {
    return fw_row_variants[fw_compute_dtype(storage)][job->tier];
}
