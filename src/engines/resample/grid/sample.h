// The kernels of grid sampling. They work on a block of points, whose arrays have the compute dtype
// unless they say otherwise, and `capacity` elements each.
#pragma once

#include "engines/resample/grid/modes.h"
#include "loops/volume.h"

// Channels that a kernel takes at once.
enum { FW_PLANES_AT_ONCE = 8, FW_PIXEL_CHANNELS_AT_ONCE = 32 };

// The most channels that one task of the backward adds to.
enum { FW_SCATTERED_CHANNELS = 16 };

// Axes are in the order of a grid's coordinates: W, H, D.
typedef struct {
    int axes;
    fw_sample_mode mode;
    fw_sample_padding padding;
    bool align_corners;
    int64_t sizes[3];
    int side;         // Taps along each axis.
    int taps;         // In all. W's vary fastest.
    bool paired;      // W's two taps are always neighbours.
    int64_t capacity; // A multiple of every tier's lanes.
} fw_sampling;

// An array of each for each tap.
typedef struct {
    void *weights;
    void *inside;     // All ones or all zeros.
    int32_t *offsets; // In the units of `strides`. All are within the tensor.
} fw_tap_arrays;

typedef struct {
    int64_t count;
    void *coordinates;   // One for each axis. Elements past `count` are read, and ignored.
    int32_t *origins;    // The offset of each point's sample.
    fw_tap_arrays along; // `side` taps for each axis,
    void *slopes;        // and their weights' derivatives.
    fw_tap_arrays taps;
} fw_points;

// Some channels of a block's samples, in which a tap's offset counts elements.
typedef struct {
    const char *data;
    fw_dtype dtype;
    int64_t count, stride; // The stride is in bytes.
    bool dense_rows;
} fw_channels;

typedef struct {
    int lanes;
    // Fills in the rest of `points` from its coordinates and origins. The slopes, only if asked.
    void (*locate)(const fw_sampling *rule, const fw_points *points, const int64_t *strides,
                   bool slopes);
    // Writes an array for each channel.
    void (*sample_planes)(const fw_sampling *rule, const fw_points *points, const fw_channels *from,
                          void *to);
    // Writes each point's channels together. They are dense, and fill a vector.
    void (*sample_pixels)(const fw_sampling *rule, const fw_points *points, const fw_channels *from,
                          void *to);
    // To each tap's array in `products`, adds its elements, less the first tap's, times their
    // channel's gradients. It takes up to FW_PLANES_AT_ONCE channels.
    void (*correlate)(const fw_sampling *rule, const fw_points *points, const fw_channels *from,
                      const void *gradients, void *products);
    // Turns those into the coordinates' gradients, which replace the coordinates.
    void (*differentiate)(const fw_sampling *rule, const fw_points *points, const void *products);
    // Adds each point's `width` gradients to its taps, point after point. In `to`, channels are
    // `stride` elements apart.
    void (*scatter)(const fw_sampling *rule, const fw_points *points, const void *gradients,
                    int64_t width, int64_t stride, void *to);
} fw_sample_kernels;
