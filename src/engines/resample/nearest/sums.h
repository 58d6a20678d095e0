// The kernels of the nearest backward, in which each result is the sum of a box of gradients.
//
// A box is summed down H and then D at each position along W, and those sums are then added along
// W. Every kernel, layout and thread count keeps to this order, so all give the same bits.
#pragma once

#include "fatwood/tensor.h"
#include "simd/formulas/index_map.h"

// The gradient's rows that add up to one row of the result.
typedef struct {
    const char *from; // The first of them.
    int64_t depth, height;
    char *to;
} fw_row;

// What rows share. An item is a position along W: `width` channels that lie together.
typedef struct {
    fw_dtype storage;
    int64_t width;
    int64_t depth_stride, height_stride; // In bytes.
} fw_row_format;

// Result i is the sum of the items from starts[i] up to starts[i + 1]. A vector's worth of empty
// runs follows the last.
typedef struct {
    int32_t *starts;
    // prepare_runs() fills in the rest.
    int32_t *longest; // Run in each vector of results.
    int32_t longest_of_all;
    uint32_t *picks; // Two shuffle controls for each result.
} fw_runs;

// sum_across() works on whole vectors of runs, and reads this many items more than the longest has.
enum { FW_RUN_SLACK = 4 };

// Buffers are of the compute dtype, and have room for a vector past their end.
typedef struct {
    int lanes;
    // Sums each row's box over `count` dense elements, one row after another in `sums`.
    void (*sum_down)(void *sums, const fw_row *rows, int64_t row_count, const fw_row_format *format,
                     int64_t count);
    // The portable tier lacks the next three.
    void (*prepare_runs)(fw_runs *runs, int64_t count);
    // Sums across items of one element, in the compute dtype, and stores `count` results.
    void (*sum_across)(char *to, fw_dtype storage, const void *items, const fw_runs *runs,
                       int64_t count);
    // Sums down and across at once, where items are one element, `count` fills a vector, and every
    // run has one `length`: 2, or the elements in a 128-bit lane.
    void (*sum_even_runs)(const fw_row *rows, int64_t row_count, const fw_row_format *format,
                          int64_t count, int length);
    // Sums down and across at once, along channels. Items narrower than a vector must be in
    // buffers.
    void (*sum_items)(const fw_row *row, const fw_row_format *format, const int32_t *starts,
                      int64_t count);
    // Adds the items at `count` positions from `first` on to their sums, of which `base` is the
    // first. It needs no table, and is the slowest. `sources` is scratch of count + 1 entries.
    void (*scatter)(void *sums, const void *items, int64_t width, const fw_index_map *map,
                    int64_t first, int64_t count, int64_t base, int32_t *sources);
} fw_sum_kernels;
