// Handing a kernel the lines along one axis of some tensors, a tile of dense rows at a time. The
// rows either run along the lines, or across them with an element of each.
//
// Long lines are cut into pieces, by their shape alone. A kernel that needs totals over a whole
// line then sees all pieces once for each total. In each such sweep it notes what a piece
// contributes, and the notes are merged pairwise. In one more sweep it writes its results. So a
// task can be all sweeps of some lines, or if those are too few one piece of one sweep, and no bit
// changes.
#pragma once

#include "loops/partition.h"
#include "loops/stage.h"
#include "runtime/job.h"

typedef struct {
    double first, second;
} fw_line_note;

typedef struct {
    char *data[FW_MAX_OPERANDS];
    int64_t steps[FW_MAX_OPERANDS];   // Bytes from one row, or one line's own element, to the next.
    int64_t strides[FW_MAX_OPERANDS]; // And from one column to the next.
    int64_t lines, batch;             // Their count, and the number of that batch.
    int64_t first, length;            // This piece of them.
    bool along;
    fw_dtype storage;
    char *scratch;

    int sweep;
    fw_line_note *notes;        // One for each line. NULL unless lines take several sweeps.
    const fw_line_note *totals; // Of the sweep before.

    const void *context;
    char *const *tensors; // The job's data,
    char *shared;         // and its shared workspace.
} fw_line_tile;

typedef void fw_line_kernel(const fw_line_tile *tile);

// Takes in the note of a later piece, which has this share of the elements of both.
typedef void fw_note_merger(fw_line_note *note, const fw_line_note *later, double share);

// The lanes that a kernel of sums takes at once (engines/reduce/line.h).
enum { FW_LINE_GROUP_BYTES = 128 };

typedef struct {
    fw_line_kernel *kernel;
    const void *context;
    fw_dtype storage;
    int64_t group; // Rows are padded with zeros to this many elements.
    // The sweeps that take notes, at most two. With none, a task takes its pieces in order, unless
    // `spread` is set.
    int sweeps;
    fw_note_merger *merge;
    bool takes_strides;  // The kernel's rows need not be dense.
    bool buffers_output; // Even if its rows are dense.

    // The operands are the inputs, the output if there is one, and then any that have an element
    // for each line. Those last are never staged.
    int inputs, outputs, count;
    int tensors[FW_MAX_OPERANDS];

    fw_axis line;
    fw_iterator others; // A tile's lines lie along its first axis.
    bool along;

    // fw_cut_lines() sets these.
    fw_partition pieces;
    fw_tiles batches;
    bool spread; // Each piece is a task.
    fw_stage stages[FW_MAX_OPERANDS];
    int64_t scratch, notes, note_pitch; // Offsets into the workspaces, and the notes of a piece.
} fw_lines;

// For a job whose tensors are the operands and have one shape: given the group, sets the fields
// from `inputs` to `along`, which is what suits their strides.
void fw_find_lines(const fw_job *job, fw_lines *lines, int axis);

bool fw_needs_staging(const fw_job *job, const fw_lines *lines, int operand);

// Into tiles of so many lines and so many of their elements.
void fw_cut_lines(fw_job *job, fw_lines *lines, int64_t batch, int64_t piece, int64_t cost);

// For a job whose state starts with its lines.
fw_status fw_add_line_passes(fw_job *job, int64_t scratch_bytes, int64_t cost);

// A pass's body. `sweep` matters only if the lines are spread.
void fw_run_lines(const fw_job *job, const fw_lines *lines, int sweep, char *const *data,
                  fw_tasks *tasks, char *workspace);
