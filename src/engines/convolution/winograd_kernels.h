// The transforms of Winograd's minimal filtering, on tiles whose channels lie last.
//
// Along one axis, F(m, r) gives m outputs of r taps from n = m + r - 1 products, by evaluating
// polynomials at n points (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks"):
//
//     outputs = combine(evaluate(taps) * spread(inputs))
//     the taps' gradient = combine(evaluate(the outputs' gradient) * spread(inputs))
//
// A tile has a position for each choice of a point along every axis.
#pragma once

#include "base/util.h"

enum { FW_TILE_AXES = 3, FW_MOST_POINTS = 6 };

typedef enum {
    FW_SPREAD,   // From n inputs to the positions.
    FW_EVALUATE, // From fewer taps, or gradients of outputs, to the positions.
    FW_COMBINE,  // From the positions to fewer outputs, or gradients of taps.
} fw_transform_kind;

typedef struct {
    int points;     // 1, 4 or 6. With 1 the axis is left as it is.
    int count;      // Of elements on the other side: `points` to spread, and else 2 to one fewer.
    int begin, end; // Those that exist. The others read as 0, and are not written.
    int64_t step;   // In bytes, as all steps here.
} fw_transform_axis;

typedef struct {
    fw_transform_kind kind;
    fw_transform_axis axes[FW_TILE_AXES];
    char *elements;  // The first tile's element (begin, begin, begin).
    char *positions; // The first tile's first.
    int64_t element_tile_step, position_tile_step, position_step;
    int64_t tiles, vectors; // A vector holds channels, and those of one place lie side by side.
    char *scratch;          // Aligned, of fw_transform_scratch() bytes.

    // Only to combine. It sets a tile's flag if rounding may have swamped any of its elements, or
    // they are not finite. With `together`, all tiles count as one and have the first flag.
    const char *bias; // NULL or `vectors` long.
    bool *unsafe, together;
} fw_transform;

enum { FW_TRANSFORM_BATCH_BYTES = 12 << 10 }; // Tiles that fit are taken through the axes together.

// For tiles of so many positions and bytes of channels.
static inline int64_t fw_transform_scratch(int64_t positions, int64_t bytes) {
    return 3 * fw_max(positions * bytes, FW_TRANSFORM_BATCH_BYTES);
}

typedef void (*fw_transform_kernel)(const fw_transform *transform);
