// The kernels of the softmaxes. A forward's scratch holds a group for each step along a piece. If
// the context, a bool, is true, it has room for the whole line, and is kept from sweep to sweep.
#pragma once

#include "loops/lines.h"

typedef struct {
    fw_line_kernel *kernels[2][2]; // By whether it is the backward, and whether of the logarithm.
} fw_softmax_kernels;
