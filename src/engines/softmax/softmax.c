// The three-pass softmax: a line's largest element, the sum of the exponentials of the differences
// from that, and the results. A backward takes one sum and then writes. On a line that is cut into
// pieces, each of those is a sweep (loops/lines.h).
#include "engines/softmax/softmax.h"

#include "base/tier.h"
#include "engines/softmax/kernels.h"

FW_VARIANT_TABLE(fw_softmax_kernels, fw_softmax_variants, f32, f64);

enum {
    COST = 4,          // Of an element, most of it the exponential's.
    TILE = 4096,       // Elements. Along lines that leaves the tile in L1.
    WIDEST_TILE = 256, // Lines, across which a tile is four times as large to have long rows.
    CROWD = 32,        // Rows, more than a cache set holds.
    // Longer lines are cut into pieces. Where lines interleave, a tile holds several.
    LONGEST_LINE = 16384,
    PIECE = 8192,
    LONGEST_INTERLEAVED = 2048,
    INTERLEAVED_PIECE = 256,
    LONGEST_KEPT = 262144, // Beyond that, reading exponentials back is as slow as computing them.
};

// The largest element, and a sum.
static void merge(fw_line_note *note, const fw_line_note *later, double share) {
    (void)share;
    note->first = later->first > note->first ? later->first : note->first;
    note->second += later->second;
}

fw_status fw_schedule_softmax(fw_job *job) {
    const fw_softmax *what = job->state;
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, sizeof(fw_lines), &memory));
    fw_lines *lines = job->state = memory;
    const bool backward = job->input_count == 2;
    const fw_dtype compute = fw_compute_dtype(lines->storage = job->tensors[0].dtype);
    lines->kernel = fw_softmax_variants[compute][job->tier]->kernels[backward][what->of_log];
    lines->group = FW_LINE_GROUP_BYTES / fw_size_of(compute);
    lines->sweeps = backward ? 1 : 2;
    lines->merge = merge;
    lines->takes_strides = false;
    fw_find_lines(job, lines, what->axis);

    const fw_axis *others = &lines->others.axes[0];
    const int64_t length = lines->line.size, cost = COST * job->spans[0].count;
    // Many rows that are whole pages apart share a few cache sets, and would evict each other.
    lines->buffers_output =
        !lines->along && length >= CROWD && lines->line.strides[lines->inputs] % FW_SET_PERIOD == 0;
    const bool interleaved =
        !lines->along ||
        (others->strides[0] != 0 && fw_abs(others->strides[0]) < fw_abs(lines->line.strides[0]));
    int64_t piece = length;
    if (length > (interleaved ? LONGEST_INTERLEAVED : LONGEST_LINE))
        piece = interleaved ? INTERLEAVED_PIECE : PIECE;
    int64_t batch = fw_max(TILE / piece, 1);
    if (interleaved)
        batch = fw_min(fw_round_up(4 * batch, lines->group), WIDEST_TILE);
    fw_cut_lines(job, lines, batch, piece, cost);

    static const bool answers[] = {false, true};
    const bool keeps = !lines->sweeps || (!interleaved && !lines->spread && length <= LONGEST_KEPT);
    const int64_t kept = keeps ? length : fw_longest_piece(&lines->pieces),
                  groups = lines->along ? fw_ceil_div(kept, lines->group) : kept;
    lines->context = &answers[keeps];
    return fw_add_line_passes(job, backward ? 0 : groups * FW_LINE_GROUP_BYTES, cost);
}
