// The kernels of the running sum and product. The scratch holds eight bytes for each line of a
// tile.
#pragma once

#include "loops/lines.h"

// A tile's context is the length of a whole line, as an int64_t.
typedef struct {
    fw_line_kernel *sum, *product;
} fw_scan_kernels;
