// Kernels on a piece of a mask, as bytes, and on the places in it that are set.
#pragma once

#include "base/util.h"

enum { FW_MASK_PIECE = 2048, FW_MASK_SLACK = 4 };

typedef struct {
    int64_t (*count)(const uint8_t *bytes, int64_t length);
    // Returns their number. It may write FW_MASK_SLACK more.
    int64_t (*list)(const uint8_t *bytes, int64_t length, uint16_t *places);
    // Places count from the index `first` along an axis of `size`. It gives their indices along
    // that axis, and leaves places that count along the next one out.
    void (*peel)(uint16_t *places, int64_t count, int64_t first, int64_t size, int64_t *indices);
} fw_mask_kernels;
