// The usual shuffles interleave two to four dense strands into one dense row, or the reverse.
#pragma once

#include "loops/remap.h"

enum { FW_MAX_STRANDS = 4 };

typedef struct {
    bool splits; // The row is read, and the strands are written.
    int strands;
    int64_t size;                    // Of an element.
    int64_t length;                  // Of a strand, in elements.
    int64_t offsets[FW_MAX_STRANDS]; // Of each strand from the first, in bytes.
} fw_interleave;

// Interleaves `rows` rows, which lie along `axis`.
typedef void (*fw_interleave_kernel)(const fw_interleave *interleave, char *to, const char *from,
                                     const fw_mapped_axis *axis, int64_t rows);

// A shuffle's state. The interleave is used if it has strands; the remap's axes are then the
// others.
typedef struct {
    fw_remap remap;
    fw_interleave interleave;
    int64_t factor;
} fw_shuffle;

// Once the remap has its axes, all of which are identities.
void fw_schedule_shuffle(fw_plan *plan);
void fw_run_shuffle(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace);
