// Concatenation, where the result and each input can be seen as a matrix.
//
// The result's axes from the joined one inwards make its columns, and the others its rows. Each
// input is then a band of columns. A task is a tile of the result, and copies from the bands that
// it crosses, so thousands of small inputs cost little more than their elements.
#pragma once

#include "loops/partition.h"
#include "runtime/job.h"

typedef struct {
    int64_t width, row_stride, column_stride;
    // So many more inputs lie just like this one and follow it. Its operand is then the address of
    // all their pointers.
    int64_t repeats;
    int64_t start; // Its first column, which the scheduler sets.
} fw_band;

// False if the tensor is no such matrix. It is an input, or the result itself.
bool fw_find_band(const fw_tensor *tensor, const fw_tensor *result, int axis, fw_band *band);

typedef struct {
    fw_band *bands; // For each of the job's tensors. An empty input has no width.
    fw_partition rows, columns;
} fw_concat;

fw_scheduler fw_schedule_concat;
