// The engine of convolutions in one to three dimensions.
//
// A layer relates a wide tensor, a narrow one and weights of the shape [narrow channels,
// wide channels / groups, taps...]. Along each axis, tap t joins position p of the narrow tensor
// with position p * stride + t * dilation - padding of the wide one. A job computes any one of the
// three from the other two, which gives convolution, transposed convolution and all their
// gradients.
#pragma once

#include "engines/gemm/epilogue.h"
#include "runtime/job.h"

enum { FW_WIDE, FW_NARROW, FW_WEIGHT, FW_BIAS, FW_PACKED, FW_CONVOLUTION_TENSORS };
enum { FW_NO_TENSOR = -1 };

typedef enum {
    FW_BEST_ALGORITHM,
    FW_AS_PRODUCT,     // A 1x1 layer, on the engine of matrix products.
    FW_ALONG_CHANNELS, // Implicit GEMM. A vector holds the channels of one pixel.
    FW_ALONG_GROUPS,   // The same for a depthwise layer.
    FW_ALONG_WIDTH,    // For few channels. A vector holds pixels of one row.
    FW_BY_WINOGRAD,
    FW_CONVOLUTION_ALGORITHMS
} fw_convolution_algorithm;

typedef struct {
    int computes; // FW_WIDE, FW_NARROW or FW_WEIGHT.
    // Which of the job's tensors each is. None is empty, and they have one float dtype and any
    // strides. A bias, which has an element for each channel computed, may be FW_NO_TENSOR.
    int tensors[FW_CONVOLUTION_TENSORS];
    int64_t groups;
    int64_t stride[3], padding[3], dilation[3]; // From the first, for as many axes as there are.

    // The rest is not for the weights' gradient, and is optional.

    // It runs on results while they are in the cache. It reads and writes them as its operand 0.
    // Its others are these tensors, which broadcast to the result.
    const fw_chain *epilogue;
    int epilogue_tensors[FW_MOST_EPILOGUE_INPUTS];

    // Weights that do not change can be packed once. A job that `only_packs` writes `packed_size`
    // bytes to the tensor FW_PACKED, which is aligned. Later jobs with that tensor read it. They
    // need the same tier, layouts and description. Winograd's algorithm still reads the plain ones.
    bool only_packs;
    bool compact;        // They may cost a little time where that saves much memory.
    int64_t packed_size; // The scheduler sets it.

    // The scheduler replaces it with its own choice, unless it is another that can do the job.
    fw_convolution_algorithm algorithm;
} fw_convolution;

// The job's state is an fw_convolution.
fw_scheduler fw_schedule_convolution;
