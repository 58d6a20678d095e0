// The result is walked in the order of its strides, and each item's indices are scaled as they are
// read (moves.h). If all rows have the same indices, as when channels are picked, each worker
// turns them into one pattern of offsets, which may become byte shuffles (loops/gather.h).
#include "engines/index/take.h"

#include <string.h>

#include "engines/index/moves.h"
#include "loops/gather.h"

enum {
    TASK_BYTES = 32768,      // Of the result. Finding a task's place then costs under a percent,
    LEAST_TASK_BYTES = 4096, // or a few if workers would be idle.
    PATTERN_BYTES = 384,     // A pattern covers whole rows, and enough to fill several vectors,
    LONGEST_PATTERN = 512,   // but longer rows gain nothing from one.
    FEWEST_REPEATS = 8,      // Making it costs a few uses.
    PATTERN_BATCH = 64,      // Uses in one call.
};

static int64_t pattern_rows(const fw_moves *moves) {
    return fw_ceil_div(PATTERN_BYTES, moves->line.size * moves->box.item_bytes);
}

static bool suits_pattern(const fw_moves *moves) {
    const fw_axis *line = &moves->line, *down = moves->others.axes;
    bool suits = moves->box.move == FW_TAKE && moves->place == 0 && line->size <= LONGEST_PATTERN &&
                 moves->box.item_bytes <= FW_GATHER_MAX_ITEM &&
                 down->size >= FEWEST_REPEATS * pattern_rows(moves) &&
                 down->strides[FW_PLAIN] == line->size * line->strides[FW_PLAIN];
    for (const fw_axis *axis = down; axis < down + moves->others.rank; axis++)
        suits &= fw_is_unindexed(axis);
    return suits;
}

// Returns false at an index that is out of range.
static bool make_pattern(const fw_moves *moves, fw_box box, int64_t uses, fw_gather *pattern) {
    box.move = FW_TAKE_OFFSETS;
    box.data[FW_PLAIN] = (char *)pattern->offsets;
    box.axes[0].strides[FW_PLAIN] = sizeof(int64_t);
    box.axes[1].strides[FW_PLAIN] = moves->line.size * (int64_t)sizeof(int64_t);
    box.axes[1].size = pattern_rows(moves);
    if (!fw_move_plane(&box))
        return false;
    fw_gather_compile(box.tier, pattern, uses);
    return true;
}

// Leaves in the box the rows that are too few for the pattern.
static void apply_pattern(const fw_gather *pattern, int64_t rows, fw_box *box) {
    const fw_axis *down = &box->axes[1];
    fw_line lines[PATTERN_BATCH];
    while (down->size >= rows) {
        const int64_t count = fw_min(down->size / rows, PATTERN_BATCH);
        for (int64_t i = 0; i < count; i++)
            lines[i] =
                (fw_line){i * rows * down->strides[FW_PLAIN], i * rows * down->strides[FW_INDEXED]};
        fw_gather_lines(box->tier, pattern, box->data[FW_PLAIN], box->data[FW_INDEXED], lines,
                        count);
        box->data[FW_PLAIN] += count * rows * down->strides[FW_PLAIN];
        box->data[FW_INDEXED] += count * rows * down->strides[FW_INDEXED];
        box->axes[1].size -= count * rows;
    }
}

static void run_patterns(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_moves *moves = job->state;
    const int64_t rows = pattern_rows(moves),
                  uses = tasks->expected * moves->tiles.columns.length / rows;
    fw_gather pattern = fw_gather_create(workspace, rows * moves->line.size, moves->box.item_bytes,
                                         moves->line.strides[FW_PLAIN]);
    fw_cursor at;
    fw_box box;
    for (int64_t task = 0, done = 0; fw_next_task(tasks, &task); done++) {
        fw_find_tile(&at, &moves->others, &moves->tiles, task);
        fw_find_box(moves, &at, data, &box);
        const bool valid = done > 0 || make_pattern(moves, box, uses, &pattern);
        if (valid)
            apply_pattern(&pattern, rows, &box);
        if (!valid || !fw_move_plane(&box)) {
            tasks->finding = FW_INVALID;
            return;
        }
    }
}

fw_status fw_schedule_take(fw_job *job) {
    const fw_take *take = job->state;
    const fw_tensor *tensors = job->tensors, *result = &tensors[FW_TAKE_RESULT];
    const int64_t size = fw_size_of(result->dtype), elements = job->spans[FW_TAKE_RESULT].count;
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, sizeof(fw_moves), &memory));
    fw_moves *moves = job->state = memory;
    fw_iterator *others = &moves->others;
    moves->checks = NULL;
    moves->box = (fw_box){take->gives_offsets ? FW_TAKE_OFFSETS : FW_TAKE,
                          job->tier,
                          result->dtype,
                          size,
                          take->index_count,
                          .scales = {take->scales[0], take->scales[1]}};
    memcpy(moves->tensors,
           (int[]){FW_TAKE_RESULT, FW_TAKE_INDEX, FW_TAKE_SOURCE, FW_TAKE_SECOND_INDEX},
           sizeof moves->tensors);
    fw_iterator_create(others,
                       (const fw_tensor *[]){result, &tensors[FW_TAKE_INDEX],
                                             &tensors[FW_TAKE_SOURCE],
                                             &tensors[FW_TAKE_SECOND_INDEX], result},
                       FW_MOVE_OPERANDS + 1);
    const fw_axis *inner = others->axes;
    if (fw_is_unindexed(inner) && inner->strides[FW_INDEXED] == size &&
        inner->strides[FW_PLAIN] == size && inner->size * size <= TASK_BYTES) {
        moves->box.item_bytes *= inner->size;
        fw_drop_axes(others, 1);
    }
    const int64_t bytes = moves->box.item_bytes, cost = elements + 2 * (elements * size / bytes);
    const int64_t items = fw_ceil_div(
        fw_task_size(elements * size, fw_job_workers(job, cost), LEAST_TASK_BYTES, TASK_BYTES),
        bytes);
    // A task takes a short innermost axis whole, and pieces of the next two.
    const bool whole = inner->size <= items;
    moves->line = whole ? *inner : (fw_axis){.size = 1};
    moves->place = whole ? 0 : 2;
    if (whole)
        fw_drop_axes(others, 1);
    const bool patterned = suits_pattern(moves);
    const int64_t unit = patterned ? pattern_rows(moves) : 1, lines = items / moves->line.size;
    const fw_partition columns = fw_partition_axis(
        inner->size, fw_even_length(inner->size, fw_round_up(lines, unit), unit), 1);
    moves->tiles =
        fw_cut_iterator(others, columns, patterned ? 1 : fw_max(lines / columns.length, 1));
    if (patterned)
        fw_reserve(&job->workspace_size, fw_gather_size(unit * moves->line.size, bytes));
    FW_TRY(fw_add_index_inspection(job, FW_TAKE_INDEX, take->index_count, take->scales));
    return fw_add_pass(
        job, (fw_pass){patterned ? run_patterns : fw_run_moves, moves->tiles.count, .cost = cost});
}
