// What the host tells each kernel. C and nvcc's C++ both read this.
#pragma once

#include "divisor.h"
#include "move/index_map.h"
#include "ops/optimizers/settings.h"
#include "ops/pointwise/loops.h"
#include "walk/taps.h"

enum {
    FW_THREADS = 256,    // In a block.
    FW_PIECE = 16,       // The bytes of a row that a thread moves at once.
    FW_CUDA_INPUTS = 3,  // Of a formula.
    FW_ADAM_ROUNDS = 16, // Pieces per thread, enough to bury the powers of the betas.
    FW_PLANES = 4,       // Channels that share a thread's taps.
    FW_LIST_ITEMS = 64,  // These two fill the 4 KiB that a launch can pass.
    FW_ADAM_ITEMS = 56,
};

// Threads are numbered through the pieces of a row, and then through the outer axes.
typedef struct {
    int rank;
    int64_t count, columns;
    fw_divisor axes[FW_MAX_RANK]; // Innermost first.
} fw_pieces;

// A `storage` is a float dtype, or FW_INT16 for any two bytes that are only moved.

// A thread of a pointwise kernel takes one piece of halves, or else two.
static inline int fw_rounds(fw_dtype storage) {
    return storage == FW_FLOAT32 || storage == FW_FLOAT64 ? 2 : 1;
}

// One element in the device's memory, or else a value.
typedef struct {
    const void *data;
    fw_dtype dtype;
    double value;
} fw_cuda_number;

typedef struct {
    char *data;     // NULL if it is one value.
    uint64_t value; // Its bits, in the compute type.
    int64_t strides[FW_MAX_RANK];
} fw_cuda_operand;

typedef struct {
    fw_formula formula;
    unsigned traits;
    fw_dtype storage;
    uint64_t scalars[FW_MAX_SCALARS]; // Bits again.
    fw_cuda_number gauge;             // If it has data, that is the first scalar.
    fw_pieces pieces;
    fw_cuda_operand operands[FW_CUDA_INPUTS + 1]; // The inputs, and at once the output.
} fw_cuda_pointwise;

// Dense tensors, each of which has a run of blocks that ends at its `ends`.
typedef struct {
    fw_formula formula;
    fw_dtype storage;
    int count;
    uint32_t ends[FW_LIST_ITEMS];
    struct {
        char *data[FW_CUDA_INPUTS + 1]; // The output is the last.
        int64_t length;
        uint64_t scalar;
    } items[FW_LIST_ITEMS];
} fw_cuda_list;

typedef struct {
    fw_update_settings settings;
    fw_cuda_number lr, grad_scale, found_inf;
    fw_dtype storage;
    int count;
    uint32_t ends[FW_ADAM_ITEMS];
    struct {
        char *arrays[FW_MAX_OPERANDS];
        int64_t length;
        const float *step;
    } items[FW_ADAM_ITEMS];
} fw_cuda_adam;

enum { FW_IMAGE_RANK = 5 };

typedef struct {
    const char *from;
    char *to;
    fw_dtype storage;
    fw_pieces pieces;
    struct {
        fw_index_map map;
        int64_t from_stride, to_stride;
    } axes[FW_IMAGE_RANK];
} fw_cuda_nearest;

// The tables are in the workspace. Without them a forward's threads find their own taps.
typedef struct {
    fw_index_map map; // Unless it filters.
    fw_tap_rule rule;
    bool filters;
    fw_taps *taps;     // The forward's, whichever way the call goes.
    double *exact;     // Their weights, `rule.longest` apiece,
    void *weights;     // and the same in the compute type.
    fw_range *readers; // For a backward, the outputs that read each input.
} fw_cuda_axis;

// Its strides and sizes are those of N, C, D, H and W. A thread has FW_PLANES channels.
typedef struct {
    const char *from;
    char *to;
    fw_dtype storage;
    bool backward, channels_last;
    int64_t count, channels;
    fw_divisor sizes[FW_IMAGE_RANK];
    int64_t from_strides[FW_IMAGE_RANK], to_strides[FW_IMAGE_RANK];
    fw_cuda_axis axes[3];
} fw_cuda_resample;

// One compute type's kernels. The pointwise ones are by count of inputs, and then by COSTLY.
typedef struct {
    const void *pointwise[FW_CUDA_INPUTS][2];
    const void *list, *adam, *nearest, *tables, *resample;
} fw_cuda_kernels;

#ifdef __cplusplus
extern "C"
#else
extern
#endif
    const fw_cuda_kernels fw_kernels_cuda_f32,
    fw_kernels_cuda_f64;
