// Arbitrary descriptors. One that is small and well formed has exactly the memory that it claims,
// so that ASan sees any step outside. The others have none.
#pragma once

#include <stdlib.h>

#include "choices.h"

enum { MOST_BYTES = 1 << 18, MOST_ELEMENTS = 1 << 15, MOST_BLOCKS = 128 };

static struct {
    char *memory, *before;
    size_t size;
} blocks[MOST_BLOCKS];
static size_t block_count;

static char *add_block(size_t size) {
    char *memory = blocks[block_count].memory = malloc(size);
    blocks[block_count].before = NULL;
    blocks[block_count++].size = size;
    return memory;
}

static void remember_blocks(void) {
    for (size_t i = 0; i < block_count; i++) {
        free(blocks[i].before);
        blocks[i].before = memcpy(malloc(blocks[i].size), blocks[i].memory, blocks[i].size);
    }
}

static bool blocks_are_untouched(void) {
    for (size_t i = 0; i < block_count; i++)
        if (memcmp(blocks[i].before, blocks[i].memory, blocks[i].size) != 0)
            return false;
    return true;
}

static void free_blocks(void) {
    while (block_count > 0) {
        free(blocks[--block_count].memory);
        free(blocks[block_count].before);
    }
}

static void choose_strides(fw_tensor *tensor) {
    const unsigned order = below(4);
    uint64_t stride = 1;
    for (int i = 0; i < tensor->rank; i++) {
        // Row-major, channels-last, column-major, or with gaps.
        const int axis = order == 2 ? i
                         : order == 1 && tensor->rank > 2 && i < tensor->rank - 1
                             ? (i ? tensor->rank - i : 1)
                             : tensor->rank - 1 - i;
        tensor->strides[axis] = order < 3  ? (int64_t)stride
                                : below(4) ? (int64_t)(stride * (uint64_t)any_integer())
                                           : any_integer();
        stride = (order < 3 ? stride : 2 * stride) * (uint64_t)tensor->sizes[axis];
    }
}

static void fill(char *memory, size_t size, fw_dtype dtype) {
    const unsigned pattern = below(8), seed = below(256);
    const size_t width = fw_dtype_size(dtype);
    // Small numbers are valid indices and probabilities. Other bytes are anything.
    for (size_t i = 0; i < size; i++)
        memory[i] = (char)(dtype == FW_BOOL ? (i * 7 + seed) % 3 == 0
                           : pattern == 7   ? (i * 37 + seed) * (i + 11) >> 2
                           : i % width      ? 0
                                            : (i / width + seed) % (1 + pattern));
}

static void give_memory(fw_tensor *tensor) {
    const int64_t count = fw_element_count(tensor);
    tensor->data = NULL;
    if (count <= 0 || count > MOST_ELEMENTS || block_count == MOST_BLOCKS || rarely())
        return;
    double low = 0, high = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        *(tensor->strides[axis] < 0 ? &low : &high) +=
            (double)tensor->strides[axis] * (double)(tensor->sizes[axis] - 1);
    const double width = (double)fw_dtype_size(tensor->dtype);
    if ((high - low) * width > MOST_BYTES)
        return;
    const size_t skew = rarely(), size = (size_t)((high - low) * width) + skew,
                 offset = skew + (size_t)(-low * width);
    const size_t other = block_count && rarely() ? below((unsigned)block_count) : MOST_BLOCKS;
    // Bytes other than 0 and 1 are no bools.
    if (other < MOST_BLOCKS && blocks[other].size >= size && tensor->dtype != FW_BOOL) {
        tensor->data = blocks[other].memory + offset + (below(2) ? blocks[other].size - size : 0);
        return;
    }
    char *memory = add_block(size);
    memory[0] = 0;
    fill(memory + skew, size - skew, tensor->dtype);
    tensor->data = memory + offset;
}

// As a rule it resembles `model`, as the tensors of a call must.
static fw_tensor any_tensor(const fw_tensor *model) {
    fw_tensor tensor = *model;
    tensor.dtype = sometimes(8) ? any_dtype() : model->dtype;
    tensor.flags = rarely() ? below(64) : 0;
    if (sometimes(2)) {
        tensor.rank = (int32_t)below(below(2) ? 2 : below(2) ? 6 : FW_MAX_RANK + 1);
        for (int axis = 0; axis < tensor.rank; axis++)
            tensor.sizes[axis] =
                below(4) == 3 ? any_integer() : model->sizes[(axis + below(4)) % FW_MAX_RANK];
    }
    while (tensor.rank > 0 && sometimes(4))
        tensor.sizes[below((unsigned)tensor.rank)] = any_integer();
    choose_strides(&tensor);
    tensor.rank = sometimes(64) ? (int32_t)any_integer() : tensor.rank;
    give_memory(&tensor);
    return tensor;
}
