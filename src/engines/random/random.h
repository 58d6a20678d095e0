// Filling a tensor with random numbers. Each distribution takes from the stream the words that
// PyTorch's takes, and makes the same values of them.
#pragma once

#include "engines/random/stream.h"
#include "runtime/job.h"

typedef enum {
    FW_UNIFORM,        // From `low` up to `high`.
    FW_NORMAL,         // With `mean` and `deviation`, by groups of FW_NORMAL_GROUP: at least one.
    FW_NORMAL_PAIRS,   // The same by pairs in float64. The generator keeps one that is left over.
    FW_EXPONENTIAL,    // With `mean`.
    FW_SMALL_INTEGERS, // `base`, plus one word modulo `range`.
    FW_LARGE_INTEGERS, // The same of two words. A range of 0 stands for 2^64.
    FW_BERNOULLI,      // 1 with `probability`, and otherwise 0.
    FW_BERNOULLI_EACH, // The input has each element's probability.
    FW_DROPOUT, // The input times `scale` with `probability`, and otherwise times 0. A second
                // output of bools says which.
    FW_DISTRIBUTION_COUNT,
} fw_distribution;

enum { FW_NORMAL_GROUP = 16 };

// The job's tensors are dense and lie alike. They are filled in the order of their memory.
typedef struct {
    fw_distribution distribution;
    fw_source source;
    double low, high, mean, deviation, probability, scale;
    uint64_t range;
    int64_t base;
} fw_random;

fw_scheduler fw_schedule_random;
