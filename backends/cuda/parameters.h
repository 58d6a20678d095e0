// What the host tells each kernel. C and nvcc's C++ both read this.
#pragma once

#include "base/dtype.h"
#include "divisor.h"
#include "row_parameters.h"
#include "simd/formulas/index_map.h"
#include "simd/formulas/list.h"
#include "simd/formulas/optimizer_settings.h"
#include "simd/formulas/tap_rule.h"

enum {
    FW_THREADS = 256, // In a block.
    FW_PIECE = 16,    // The bytes that a thread moves at once.
};

// A `storage` is a float dtype, or FW_INT16 for any two bytes that are only moved.

// One element in the device's memory, or else a value.
typedef struct {
    const void *data;
    fw_dtype dtype;
    double value;
} fw_cuda_number;

// Pointwise formulas.

enum {
    FW_CUDA_INPUTS = 3,  // Of a formula.
    FW_CUDA_RANK = 8,    // Of an operand, once its axes are merged. A launch pays for each byte.
    FW_PIECES = 2,       // For each thread of a strided or list kernel.
    FW_ADAM_PIECES = 16, // Enough to bury the powers of the betas.
    FW_LIST_ITEMS = 64,  // These two fill the 4 KiB that a launch can pass.
    FW_ADAM_ITEMS = 56,
    FW_ADAM_ARRAYS = 5,
};

typedef struct {
    char *data;     // NULL if it is one value.
    uint64_t value; // Its bits, in the compute type.
} fw_cuda_operand;

// Elements are numbered in the order of the output's memory.
typedef struct {
    fw_dtype storage;
    int64_t count;
    uint64_t scalars[FW_MAX_SCALARS];             // Bits again.
    fw_cuda_operand operands[FW_CUDA_INPUTS + 1]; // The inputs, and at once the output.
} fw_cuda_dense;

// Costly formulas on halves go to PyTorch, and are not worth the build's time.
static inline bool fw_has_dense_kernel(bool halves, int inputs, unsigned traits) {
    return inputs <= FW_CUDA_INPUTS && !(halves && traits & COSTLY);
}

typedef struct {
    int rank; // 0 if the operand is dense in the output's order, or a value.
    struct {
        fw_divisor size;
        int32_t stride;   // In elements.
    } axes[FW_CUDA_RANK]; // Innermost first.
} fw_cuda_layout;

// With a transposed operand a block takes a tile of a matrix, and not a run of elements.
enum { FW_TILE_PIECES = 4, FW_TILE_ROWS = FW_PIECES * FW_THREADS / FW_TILE_PIECES };

typedef struct {
    uint32_t row_length; // In elements. 0 if there are no tiles.
    fw_divisor across;   // The tiles in a row of them.
} fw_cuda_tiles;

typedef struct {
    fw_cuda_dense dense;
    fw_formula formula;
    unsigned traits;
    fw_cuda_number first_scalar; // It counts only if it has data.
    fw_cuda_tiles tiles;
    fw_cuda_layout layouts[FW_CUDA_INPUTS + 1];
} fw_cuda_strided;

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
        char *arrays[FW_ADAM_ARRAYS];
        int64_t length;
        const float *step;
    } items[FW_ADAM_ITEMS];
} fw_cuda_adam;

// Resampling.

enum { FW_N, FW_C, FW_D, FW_H, FW_W, FW_IMAGE_RANK, FW_SPATIAL_AXES = FW_IMAGE_RANK - FW_D };

// Bytes, in the source and in the result.
typedef struct {
    int64_t from, to;
} fw_cuda_offsets;

// A thread finds the sources of a few elements once, and copies those of several planes.
typedef struct {
    const char *from;
    char *to;
    int rank;
    int width;             // The elements that a thread has: a piece, or else one.
    int64_t count, period; // In all, and from one of a thread's planes to its next.
    fw_cuda_offsets step;  // The same in bytes.
    // A row is the first of these axes, times the channels if they lie within it.
    fw_divisor row, channels;
    fw_cuda_offsets channel_stride;
    struct {
        fw_divisor size;
        fw_cuda_offsets stride;
        fw_index_map map;
    } axes[FW_IMAGE_RANK]; // Innermost first.
} fw_cuda_nearest;

// The most taps that a thread can find for itself.
enum { FW_MOST_UNTABLED = 24 };

// How one spatial axis is resampled. The tables are in the workspace.
typedef struct {
    bool filters, maps; // By its rule, or by its map. With neither the axis stays as it is.
    fw_tap_rule rule;
    fw_index_map map;
    fw_taps *taps; // For each index of the result. Without them a forward's threads find their own.
    void *weights; // In the compute type.
} fw_cuda_axis;

typedef struct {
    bool backward;
    fw_cuda_axis axes[FW_SPATIAL_AXES];
} fw_cuda_tables;

// Two blocks for each axis: the weights, and a backward's taps.
enum { FW_TABLE_JOBS = 2 * FW_SPATIAL_AXES };

// The channels that a thread sums at once, with the same taps.
typedef enum { FW_ONE_LANE, FW_SPACED_LANES, FW_PIECE_OF_LANES } fw_cuda_lanes;
enum { FW_SPACED = 4 }; // Lanes, a quarter of the channels apart.

// The rows and columns of a box that a thread loads at once: X(lanes, rows, columns, tabled).
// Without tables a call is small, and float64 is rare, so those have only one window.
// clang-format off
#define FW_COMMON_WINDOWS(X)                                                                       \
    X(FW_ONE_LANE, 2, 2, false) X(FW_SPACED_LANES, 2, 2, false) X(FW_PIECE_OF_LANES, 2, 2, false)  \
    X(FW_ONE_LANE, 2, 2, true)  X(FW_SPACED_LANES, 2, 2, true)  X(FW_PIECE_OF_LANES, 2, 2, true)
#define FW_FLOAT32_WINDOWS(X)                                                                      \
    X(FW_ONE_LANE, 1, 4, true)  X(FW_SPACED_LANES, 1, 4, true)  X(FW_PIECE_OF_LANES, 1, 4, true)   \
                                X(FW_SPACED_LANES, 4, 2, true)  X(FW_PIECE_OF_LANES, 4, 2, true)   \
                                X(FW_SPACED_LANES, 3, 3, true)  X(FW_PIECE_OF_LANES, 3, 3, true)
// clang-format on

typedef struct {
    fw_cuda_lanes lanes;
    int rows, columns;
    bool tabled; // Every axis that filters has its taps.
} fw_cuda_window;

// Each element of the result is a weighted sum over a box of the source. A thread takes one
// position, at every `step`th index along the repeated axis.
typedef struct {
    const char *from;
    char *to;
    fw_dtype storage, to_storage; // They differ when halves are summed in two passes.
    bool channels_last;           // Neighbouring threads have neighbouring channels.
    bool scatters;                // A piece of lanes is stored by elements, `lanes[1].to` apart.
    bool prefetches;
    int repeated;   // FW_N, FW_C or FW_H.
    uint32_t count; // Of threads.
    uint32_t end, step;
    fw_divisor threads[FW_IMAGE_RANK];
    fw_cuda_offsets strides[FW_IMAGE_RANK], lanes[FW_SPACED], stride_of_step;
    int32_t box_strides[FW_SPATIAL_AXES]; // The source's, in elements.
    fw_cuda_axis axes[FW_SPATIAL_AXES];
} fw_cuda_resample;

typedef struct {
    const void *kernel;
    fw_cuda_window window;
} fw_cuda_summing;

// One compute type's kernels.
typedef struct {
    const void *(*find_dense)(fw_formula formula, bool halves); // It may give NULL.
    const void *strided[FW_CUDA_INPUTS][2]; // By count of inputs, and then by COSTLY.
    const void *list, *adam, *tables, *nearest;
    const void *nearest_halves, *nearest_pieces; // Only float32 has these.
    const fw_cuda_summing *sums;                 // Up to one without a kernel.
    fw_cuda_row_kernels rows;
} fw_cuda_kernels;

#ifdef __cplusplus
extern "C"
#else
extern
#endif
    const fw_cuda_kernels fw_kernels_cuda_f32,
    fw_kernels_cuda_f64;
