// Kernels for one row of a depthwise layer whose channels lie last.
#pragma once

#include "engines/gemm/config.h"

enum { FW_MOST_ROW_TAPS = 7, FW_ROW_TILE = 8 }; // Both are kept in registers.

// Result i of the row is the sum, over the lines and over k below `taps`, of the line's weight k
// times its pixel first + i * stride + k. Only pixels from 0 up to `size` exist. Steps are in
// bytes.
typedef struct {
    const char *source, *bias; // The bias may be NULL.
    char *result, *weights;
    const fw_offsets *lines; // In the source and in the weights.
    int64_t line_count;
    int64_t count, first, size;
    int64_t source_step, result_step, tap_step;
    int64_t vectors, last; // Of channels, and the offset of the last, which may overlap another.
    // The processor's prefetchers do not follow the order of a tile. So the lines from the offset
    // `fresh` on, which the row before has not read, are fetched in order, so far ahead.
    // That is for pixels that lie side by side.
    int64_t fresh, ahead;
    bool accumulates;
} fw_depthwise_row;

typedef void fw_depthwise_kernel(const fw_depthwise_row *row);

// By the stride and the number of taps, each less one. The second kind reads the result and adds to
// the weights.
typedef struct {
    fw_depthwise_kernel *convolve[2][FW_MOST_ROW_TAPS], *correlate[2][FW_MOST_ROW_TAPS];
} fw_depthwise_kernels;
