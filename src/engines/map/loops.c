#include "engines/map/loops.h"

#include "base/tier.h"

FW_DECLARE_REAL_VARIANTS(fw_pointwise_loops, fw_pointwise)
extern const fw_pointwise_loops fw_pointwise_portable_c64, fw_pointwise_portable_c128;

static const fw_pointwise_loops *const variants[FW_DTYPE_COUNT][FW_TIER_COUNT] = {
    [FW_BOOL] = FW_VARIANTS(fw_pointwise, u8),
    FW_REAL_VARIANTS(fw_pointwise),
    [FW_COMPLEX64] = {[FW_TIER_PORTABLE] = &fw_pointwise_portable_c64},
    [FW_COMPLEX128] = {[FW_TIER_PORTABLE] = &fw_pointwise_portable_c128},
};

const fw_pointwise_loops *fw_find_loops(fw_dtype compute, fw_tier *tier) {
    if (!variants[compute][*tier])
        *tier = FW_TIER_PORTABLE;
    return variants[compute][*tier];
}
