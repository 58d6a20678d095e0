// Adding some rows of a source to one row, in the compute type.
#pragma once

#include "fatwood/tensor.h"

typedef struct {
    fw_dtype storage;
    char *target;
    const char *next_target; // To prefetch.
    const char *source;
    int64_t source_step, length;
    const int64_t *picks;
    int64_t count, known; // Picks to add, and that may be read, for the sake of prefetching.
    double scale;
} fw_row_sum;

typedef void (*fw_row_adder)(const fw_row_sum *sum);
