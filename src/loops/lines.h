// Handing a kernel the lines along one axis of some tensors, a tile of dense rows at a time. The
// rows either run along the lines, or across them with an element of each.
#pragma once

#include "loops/partition.h"
#include "runtime/job.h"

typedef struct {
    char *data[FW_MAX_OPERANDS];
    int64_t steps[FW_MAX_OPERANDS]; // Bytes from one row, or one line's own element, to the next.
    int64_t lines;
    int64_t first, length; // This piece of them.
    int64_t task;
    bool along;
    fw_dtype storage;
    char *scratch;
    const void *context;
} fw_line_tile;

typedef void fw_line_kernel(const fw_line_tile *tile);

// The lanes that a kernel of sums takes at once (engines/reduce/line.h).
enum { FW_LINE_GROUP_BYTES = 128 };

typedef struct {
    fw_line_kernel *kernel;
    fw_dtype storage;
    int64_t group; // Rows are padded with zeros to this many elements.

    // The operands are the inputs, the output if there is one, and then any that have an element
    // for each line. Those last are never staged.
    int inputs, outputs, count;
    int tensors[FW_MAX_OPERANDS];

    fw_axis line;
    fw_iterator others; // A tile's lines lie along its first axis.
    bool along;
    bool buffers_output; // Even if its rows are dense.

    // fw_cut_lines() sets these.
    int64_t task_count;
    fw_partition pieces, batches;
    int64_t tiles[FW_MAX_RANK];
    bool staged[FW_MAX_OPERANDS];
    int64_t pitch;
    int64_t buffers[FW_MAX_OPERANDS], cast_scratch, scratch; // Offsets into the workspace.
} fw_lines;

// For a job whose tensors are its operands and have one shape: given the group, sets the fields
// from `inputs` to `buffers_output`. `along` is what suits their strides.
void fw_find_lines(const fw_job *job, fw_lines *lines, int axis);

bool fw_needs_staging(const fw_job *job, const fw_lines *lines, int operand);

// Makes a task of each `batch` lines, whose kernel is called for each `piece` of them in turn.
void fw_cut_lines(fw_job *job, fw_lines *lines, int64_t batch, int64_t piece,
                  int64_t scratch_bytes);

void fw_run_lines(const fw_job *job, const fw_lines *lines, char *const *data, fw_tasks *tasks,
                  char *workspace, const void *context);

// For a job whose state is an fw_lines.
fw_kernel fw_run_plain_lines;
