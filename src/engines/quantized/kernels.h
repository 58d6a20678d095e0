// What each instruction set gives the engines of quantised products.
#pragma once

#include "engines/quantized/quantized.h"

// A group of one row of a linear layer's input.
typedef struct {
    int8_t terms[FW_GROUP_TERMS];
    float scale;
    int32_t start; // Of a sum with codes. See start_quads().
} fw_input_group;

enum { FW_MOST_TILE_ROWS = 6, FW_LONE_ROW_PANELS = 4 };

// A few rows by a few panels, which may lie apart or repeat.
typedef struct {
    const fw_input_group *input; // [groups, rows]
    int64_t groups;
    int64_t panels[FW_LONE_ROW_PANELS]; // Counted from where the next four point.
    const char *codes, *scales;
    const float *bias; // It may be NULL.
    char *to;          // Rows of floats.
    int64_t to_pitch;
    // For each group of a panel it prefetches as many codes, from this far into the panel.
    int64_t fetch, fetch_step;
} fw_linear_tile;

typedef void fw_linear_kernel(const fw_linear_tile *tile);

typedef struct {
    int rows, panels; // In a whole tile.
    // Rounds whole groups of floats. Their outcomes lie `step` apart.
    void (*quantize_input)(fw_input_group *to, int64_t step, const float *from, int64_t groups,
                           bool nibbles);
    // For bytes and for nibbles, by rows. That at 0 takes one row and FW_LONE_ROW_PANELS.
    fw_linear_kernel *multiply[2][FW_MOST_TILE_ROWS + 1];
} fw_linear_kernels;

// Rounds a group of a panel, which is given as floats [terms, channels].
typedef void (*fw_weight_quantizer)(char *codes, char *scales, const float *from, int bits);

// to = a b, or to += a b. `a` has dense rows of int16, with zeros up to a whole cache line, and `b`
// has dense columns of int8.
typedef struct {
    fw_tile a, b, to;
    int64_t rows, columns, depth;
    bool accumulates;
} fw_integer_product;

typedef void (*fw_integer_kernel)(const fw_integer_product *product);

typedef struct {
    fw_nibble_layout layout;
    const char *nibbles, *scales;
    fw_dtype dtype; // Of the scales.
    int64_t depth, columns;
} fw_nibble_weights;

enum { FW_NIBBLE_UNIT = 64 }; // Columns. Every block divides it.

typedef struct {
    // An fw_packer, whose context is an fw_nibble_weights.
    void (*unpack)(const void *weights, const fw_tile *to, int64_t top, int64_t left, int64_t rows,
                   int64_t columns);
    // One or two rows of floats times a unit of whole blocks, to dense rows of floats.
    void (*multiply)(const fw_nibble_weights *weights, const fw_tile *a, int64_t rows, int64_t left,
                     float *to);
} fw_nibble_kernels;
