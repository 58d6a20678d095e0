// Applying one pattern of picks to many lines of memory: item i of a line comes from offsets[i].
//
// Where the picks of small items lie close together, the pattern is compiled into byte shuffles:
// each 16 bytes of a line are the union of a few layers, and each layer picks from one window of
// 16 bytes. No window reaches outside the lowest and highest pick.
#pragma once

#include "fatwood/base.h"

enum { FW_GATHER_MAX_LAYERS = 4, FW_GATHER_MAX_ITEM = 31 };

typedef struct {
    int64_t count;     // Of items in a line.
    int64_t item_size; // This, the stride and the offsets are in bytes.
    int64_t to_stride;
    int64_t *offsets;
    int layers; // 0 until compiled, or if shuffles do not suit.
    int32_t *windows;
    uint8_t *controls;
} fw_gather;

// The workspace for a pattern of up to `count` items.
int64_t fw_gather_size(int64_t count, int64_t item_size);

// Lays a pattern out in aligned workspace. The caller then fills in its offsets.
fw_gather fw_gather_create(char *workspace, int64_t count, int64_t item_size, int64_t to_stride);

// Compiles the pattern, if so many lines will repay that.
void fw_gather_compile(fw_tier tier, fw_gather *gather, int64_t lines);

// Where each line starts, in bytes from the two base pointers.
typedef struct {
    int64_t to, from;
} fw_line;

void fw_gather_lines(fw_tier tier, const fw_gather *gather, char *to, const char *from,
                     const fw_line *lines, int64_t count);

typedef struct {
    void (*compile)(fw_gather *gather);
    void (*run)(const fw_gather *gather, char *to, const char *from, const fw_line *lines,
                int64_t count);
} fw_gather_kernels;
