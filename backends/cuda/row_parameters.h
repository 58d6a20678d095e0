// What the host tells the kernels of the fused operators, all of which go row by row. C and nvcc's
// C++ both read this.
#pragma once

#include "base/dtype.h"
#include "divisor.h"

enum {
    FW_ROW_AXES = 8, // Outside a row, once they are merged.
    FW_ROW_OPERANDS = 6,
    FW_HELD_PIECES = 4, // Of a row, that one thread of a norm keeps in registers.
};

// Its elements lie side by side within a row, and it may repeat from row to row.
typedef struct {
    char *data; // NULL if it is absent.
    fw_dtype dtype;
    int64_t strides[FW_ROW_AXES]; // In bytes.
} fw_cuda_row_operand;

typedef struct {
    fw_dtype storage; // The first operand's.
    int rank;
    uint32_t count;
    int64_t length;               // The elements of a row, or of each half of one.
    fw_divisor pieces;            // In that length.
    fw_divisor axes[FW_ROW_AXES]; // Innermost first.
    fw_cuda_row_operand operands[FW_ROW_OPERANDS];
} fw_cuda_rows;

// The operands of each.
enum { FW_GATED_INPUT, FW_GATED_RESULT, FW_GATED_GRAD };
enum { FW_ROTARY_INPUT, FW_ROTARY_COS, FW_ROTARY_SIN, FW_ROTARY_RESULT };
enum { FW_ROUTED_RESULT, FW_ROUTED_POSITIONS, FW_ROUTED_PROBS };
// OTHER is a forward's residual, or a backward's gradient.
enum { FW_RMS_INPUT, FW_RMS_OTHER, FW_RMS_WEIGHT, FW_RMS_RSTD, FW_RMS_RESULT, FW_RMS_SUM };

typedef enum { FW_SILU, FW_GELU, FW_GELU_TANH, FW_GATES } fw_cuda_gate;

typedef struct {
    fw_cuda_rows rows;
    const char *permuted;
    int64_t stride, count; // Of its rows. The first is in bytes.
    int64_t choices;
} fw_cuda_routing;

// A team of threads holds a chunk of a row, which is usually all of it.
typedef struct {
    fw_cuda_rows rows;
    bool backward;
    double eps;
    uint32_t team;  // A power of two, up to a block.
    uint32_t teams; // For each chunk. Each takes every `teams`th row.
    fw_divisor chunks;
    double *totals;     // Each row's, if it has several chunks.
    char *partial_sums; // Each team's row of the weight's gradient, in the compute type.
    int64_t partial_stride;
    fw_cuda_row_operand grad_weight;
} fw_cuda_norm;

typedef struct {
    const void *gated[FW_GATES][2]; // The forward, and the backward.
    const void *rotary[2];          // By halves, and interleaved.
    const void *unpermute;
    const void *norm[2], *norm_totals, *weight_gradient;
} fw_cuda_row_kernels;
