// Giving a kernel the layout and dtype that it needs, through workspace where a tensor lacks them.
#pragma once

#include "loops/volume.h"

typedef struct {
    bool used, channels_last;
    fw_dtype dtype;
    int64_t offset; // Into the workspace.
} fw_stage;

// Makes room for `count` elements, and for a kernel to run a vector or two past them.
static inline fw_stage fw_reserve_stage(int64_t *workspace_size, fw_dtype dtype, int64_t count,
                                        bool channels_last) {
    const int64_t bytes = count * fw_size_of(dtype) + INT64_C(2) * FW_ALIGNMENT;
    return (fw_stage){true, channels_last, dtype, fw_reserve(workspace_size, bytes)};
}

// What a kernel should write in place of `volume`.
static inline fw_volume fw_stand_in(const fw_stage *stage, char *workspace,
                                    const fw_volume *volume) {
    return stage->used ? fw_dense_volume(workspace + stage->offset, stage->dtype, volume->sizes,
                                         stage->channels_last)
                       : *volume;
}

// What a kernel should read in place of `volume`.
static inline fw_volume fw_stage_in(fw_tier tier, const fw_stage *stage, char *workspace,
                                    const fw_volume *volume) {
    const fw_volume staged = fw_stand_in(stage, workspace, volume);
    if (stage->used)
        fw_copy_volume(tier, &staged, volume);
    return staged;
}

static inline void fw_stage_out(fw_tier tier, const fw_volume *volume, const fw_volume *stand_in) {
    if (stand_in->data != volume->data)
        fw_copy_volume(tier, volume, stand_in);
}
