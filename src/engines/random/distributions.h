// Kernels that turn a block of words into samples.
#pragma once

#include "engines/random/random.h"

// A kernel runs on to a multiple of so many elements: two of the widest vectors.
enum { FW_SAMPLE_STEP = 32 };

typedef struct {
    const uint32_t *words;
    const char *input;
    char *output, *mask;
    int64_t count;
    fw_dtype storage; // Of the output, and of dropout's input.
} fw_sample_block;

typedef void fw_sampler(const fw_random *what, fw_sample_block block);

typedef struct {
    fw_sampler *samplers[FW_DISTRIBUTION_COUNT];
    // Whether all are from 0 to 1.
    bool (*are_probabilities)(fw_dtype storage, const char *from, int64_t count);
} fw_distribution_kernels;

// Two words as one, of which the first is the high half.
static inline uint64_t fw_join_words(const uint32_t *words) {
    return (uint64_t)words[0] << 32 | words[1];
}
