// Permuting axes. The usual shuffles interleave a few dense streams, and any other is a remap.
#include "base/tier.h"
#include "engines/window/window.h"
#include "loops/interleave.h"
#include "loops/remap.h"

FW_TIER_TABLE(fw_interleave_kernel, fw_interleave_rows);

enum {
    SHORTEST_STREAM = 8,  // Shorter ones do not fill a vector.
    TASK_ELEMENTS = 2048, // Of one stream: enough to bury the cost of a tile.
};

typedef struct {
    fw_interleave interleave;
    fw_iterator axes; // Without those that count streams. The first runs along them.
    fw_tiles tiles;
} interleaving;

// The axis along which an operand has this stride, or -1.
static int find_axis(const fw_iterator *iterator, int operand, int64_t stride) {
    for (int axis = 0; axis < iterator->rank; axis++)
        if (iterator->axes[axis].size > 1 && iterator->axes[axis].strides[operand] == stride)
            return axis;
    return -1;
}

// A row's innermost axes count the streams, and the next runs along them.
static bool find_streams(interleaving *state, const fw_iterator *all, int64_t size, bool splits) {
    const int row = splits ? FW_FROM : FW_TO, stream = splits ? FW_TO : FW_FROM;
    fw_interleave *interleave = &state->interleave;
    *interleave = (fw_interleave){splits, .streams = 1};
    state->axes = *all;
    for (int next = 0; (next = find_axis(&state->axes, row, interleave->streams * size)) >= 0;) {
        fw_promote_axis(&state->axes, next, 0);
        const int64_t count = state->axes.axes[0].size,
                      stride = state->axes.axes[0].strides[stream];
        if (stride == size)
            return interleave->streams > 1 && count >= SHORTEST_STREAM;
        if (count * interleave->streams > FW_MAX_STREAMS)
            break;
        for (int i = interleave->streams; i < count * interleave->streams; i++)
            interleave->offsets[i] = interleave->offsets[i - interleave->streams] + stride;
        interleave->streams *= (int)count;
        fw_drop_axes(&state->axes, 1);
    }
    return false;
}

static void run(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    (void)workspace;
    const interleaving *state = job->state;
    fw_cursor at;
    while (fw_claim_tasks(tasks)) {
        fw_seek_tiles(&at, &state->axes, &state->tiles, tasks->begin, tasks->end);
        while (fw_next_tile(&at)) {
            const fw_tile to = fw_tile_at(&at, FW_TO, data[1], job->tensors->dtype),
                          from = fw_tile_at(&at, FW_FROM, data[0], job->tensors->dtype);
            (*fw_interleave_rows[job->tier])(&state->interleave, &to, &from, at.rows, at.columns);
        }
    }
}

fw_status fw_schedule_shuffle(fw_job *job) {
    const fw_iterator *all = job->state;
    const int64_t size = fw_size_of(job->tensors->dtype);
    interleaving found;
    if (size > FW_LARGEST_INTERLEAVED ||
        !(find_streams(&found, all, size, false) || find_streams(&found, all, size, true)))
        return fw_schedule_remap(job, all, NULL, 0);
    // Longer calls of the kernel matter more than keeping to the result's order.
    if (found.axes.rank > 2 && found.axes.axes[1].size <= FW_MAX_STREAMS)
        fw_promote_axis(&found.axes, 2, 1);
    const fw_partition pieces =
        fw_partition_axis(found.axes.axes[0].size, TASK_ELEMENTS, SHORTEST_STREAM);
    found.tiles = fw_cut_iterator(&found.axes, pieces, fw_ceil_div(TASK_ELEMENTS, pieces.length));
    FW_TRY(fw_job_allocate(job, sizeof found, &job->state));
    *(interleaving *)job->state = found;
    return fw_add_pass(job, (fw_pass){run, found.tiles.count, .cost = job->spans[1].count});
}
