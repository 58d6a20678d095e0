// Staging the source of a box, with zeros for its padding.
#pragma once

#include "engines/convolution/grid.h"

// Along one axis, the source is staged in one run, or in one for each phase of a stride, or in one
// for each tap: whichever is shortest. Tap t reads run t % runs.
typedef struct {
    int64_t runs;
    int64_t step;   // The source's positions from one staged position to the next.
    int64_t hop;    // Staged positions from one of the grid's to the next.
    int64_t reach;  // Of the taps, in staged positions from their run's first.
    int64_t length; // Of a run, for a whole box.
} fw_padded_axis;

typedef struct {
    fw_padded_axis axes[FW_VOLUME_RANK];
    fw_layer_stage stage;
    bool paired; // As the weights may be. The stage then has its channels first.
} fw_padded_source;

// Whether no tap of any of the grid's positions reads padding.
bool fw_reads_no_padding(const fw_layer *layer, const int64_t *grid);

// Chooses the runs for boxes of this size, and gives the staged size of each axis but C. With
// `dense_width`, neighbours along W stay side by side.
void fw_choose_runs(fw_padded_source *source, const fw_layer *layer, const int64_t *box,
                    bool dense_width, int64_t *sizes);

// For a source that is read where it lies.
void fw_skip_staging(fw_padded_source *source, const fw_layer *layer);

// In bytes, from the first element of a box to the one that this tap reads.
int64_t fw_tap_offset(const fw_padded_source *source, const fw_layer *layer, int axis, int64_t tap);

// What a worker's stage holds. All zero means nothing.
typedef struct {
    fw_region region;
    int64_t before[FW_VOLUME_RANK], after[FW_VOLUME_RANK]; // Where the source ends.
} fw_staged_source;

// Returns the first element of a block's source.
const char *fw_provide_source(const fw_padded_source *source, const fw_layer *layer,
                              char *const *data, char *workspace, const fw_layer_block *block,
                              fw_staged_source *staged);
