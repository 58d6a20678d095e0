// Products with weights of 8 and 4 bits.
#pragma once

#include "engines/gemm/epilogue.h"

// fatwood's own format, which users store (docs/quantization.md). A matrix of channels by terms is
// padded with zeros to whole panels and groups. Each channel has a scale for each group.
//
//     scales  bfloat16 [panels, groups, 16]
//     codes   uint8    [panels, groups, bits, 16, 4]
//
// With 8 bits, codes[p, g, r, c, i] is for channel 16 p + c and term 32 g + 4 r + i, and the weight
// is (code - 128) scale. With 4, its low nibble is for term 32 g + 8 r + i and its high one for the
// fourth term after that, and the weight is (nibble - 8) scale.
enum {
    FW_PANEL_CHANNELS = 16,
    FW_GROUP_TERMS = 32,
    FW_QUAD = 4,
    FW_CODE_ROW_BYTES = FW_PANEL_CHANNELS * FW_QUAD,
    FW_SCALE_ROW_BYTES = FW_PANEL_CHANNELS * 2,
};

// The tensors of the next three engines. Codes and scales are contiguous.
enum { FW_SOURCE, FW_CODES, FW_SCALES, FW_QUANTIZED_BIAS };

// Rounds a matrix of any float dtype to codes and scales. A group that is not finite gets a NaN.
fw_scheduler fw_schedule_quantization;

// The rows of the weights at a vector of indices, as a matrix of any float dtype. The job's state
// is the number of channels, an int64_t.
fw_scheduler fw_schedule_quantized_lookup;

// source weights^T + bias, for matrices of any float dtypes. The bias may be absent. Each group of
// a row of the source is rounded to 8 bits. The job's state is an fw_epilogue.
fw_scheduler fw_schedule_quantized_linear;

// The product of a matrix of uint8 or int8 and one of int8, as contiguous int32.
fw_scheduler fw_schedule_integer_product;

// ATen's 4-bit weights are in blocks of columns, each with a row of bytes for each term. In a whole
// block the low nibbles are the first half of the columns. In a last, narrower one they are the
// even columns. A weight is (nibble - 8) scale + zero.
typedef struct {
    int64_t block, group; // Columns and terms.
} fw_nibble_layout;

// Its tensors are contiguous: a matrix, the nibbles, [groups, columns, 2] scales and zeros in the
// matrix's dtype, and the result.
fw_scheduler fw_schedule_nibble_product;
