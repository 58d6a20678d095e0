// The kernels of grid sampling. They work on a block of points, whose arrays have the compute dtype
// unless they say otherwise, and `capacity` elements each.
#pragma once

#include "fatwood/ops.h"
#include "move/volume.h"

// Axes are in the order of a grid's coordinates: W, H, D.
typedef struct {
    int axes;
    fw_grid_mode mode;
    fw_grid_padding padding;
    bool align_corners;
    int64_t sizes[3];
    int side;         // Taps along each axis.
    int taps;         // In all. W's vary fastest.
    int64_t capacity; // A multiple of every tier's lanes.
} fw_sampling;

typedef struct {
    int64_t count;
    void *coordinates;      // One for each axis. Elements past `count` are read, and ignored.
    void *factors, *slopes; // Each axis's weights, and their derivatives: `side` for each axis.
    void *weights, *inside; // One for each tap. The latter is all ones or all zeros.
    int32_t *offsets;       // Likewise, in the units of `strides`. All are within the tensor.
} fw_points;

// Some channels of one sample, in which a tap's offset counts elements.
typedef struct {
    const char *data;
    fw_dtype dtype;
    int64_t count, stride; // The stride is in bytes.
} fw_channels;

typedef struct {
    int lanes;
    // Fills in the rest of `points` from its coordinates. The slopes, only if asked.
    void (*locate)(const fw_sampling *rule, const fw_points *points, const int64_t *strides,
                   bool slopes);
    // Writes an array for each channel.
    void (*sample_planes)(const fw_sampling *rule, const fw_points *points, const fw_channels *from,
                          void *to);
    // Writes each point's channels together. They are dense, and fill a vector.
    void (*sample_pixels)(const fw_sampling *rule, const fw_points *points, const fw_channels *from,
                          void *to);
    // To each tap's array in `products`, adds its elements times their channel's gradients.
    void (*correlate)(const fw_sampling *rule, const fw_points *points, const fw_channels *from,
                      const void *gradients, void *products);
    // Turns those into the coordinates' gradients, which replace the coordinates.
    void (*differentiate)(const fw_sampling *rule, const fw_points *points, const void *products);
    // Adds each point's `width` gradients to its taps, point after point. `to` has `width` channels
    // together at each offset.
    void (*scatter)(const fw_sampling *rule, const fw_points *points, const void *gradients,
                    int64_t width, void *to);
} fw_sample_kernels;
