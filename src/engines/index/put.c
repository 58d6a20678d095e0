// Each line along the axis belongs to one task, so nothing is atomic and the order is fixed. Where
// whole rows are added, the indices come sorted instead, and one task sums all that go to a row.
#include "engines/index/put.h"

#include "engines/index/moves.h"
#include "engines/index/rows.h"

enum { SOURCE = FW_PLAIN, TARGET = FW_INDEXED };

enum {
    TASK_ELEMENTS = 8192, // Finding a task's place then costs under a percent.
    SHORT_LINE = 4,       // Fewer elements do not fill a batch.
    WIDEST_PIECE = 256,   // Of a task that runs across lines, whose targets should stay in L2.
    ELEMENT_COST = 4,     // Against a simple operator.
    // Sorting is repaid by rows that fill a vector, and by enough elements under each sort.
    SHORTEST_ROW = 16,
    FEWEST_SUMMED = 512,
    // A row is summed in pieces of whole groups of vectors, whose next target fits L1.
    WIDEST_SUM = 2048,
    SUM_UNIT = 128,
};

typedef struct {
    fw_moves moves;
    fw_put how;
    fw_partition spans; // Of the sorted indices.
} put_state;

static void run_rows(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const put_state *state = job->state;
    const fw_moves *moves = &state->moves;
    const fw_put *how = &state->how;
    const fw_row_kernels *kernels = fw_row_kernels_for(job, moves->box.dtype);
    const int64_t *sorted = (const int64_t *)data[FW_ROWS_SORTED], count = state->spans.size,
                  step = moves->box.scales->bytes,
                  weight_size = fw_size_of(fw_compute_dtype(moves->box.dtype));
    const char *weights = fw_has_operand(job, FW_ROWS_WEIGHTS) ? data[FW_ROWS_WEIGHTS] : NULL;
    fw_row_sum sum = {moves->box.dtype,
                      how->combination,
                      how->overwrites,
                      .source_step = moves->line.strides[SOURCE],
                      .skipped = moves->line.size,
                      .rows = moves->line.size,
                      .scale = how->alpha};
    (void)workspace;
    if (fw_is_stray(sorted[0], moves->box.scales->last) ||
        fw_is_stray(sorted[count - 1], moves->box.scales->last)) {
        tasks->finding = FW_INVALID;
        return;
    }
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        fw_cursor tile;
        fw_find_tile(&tile, &moves->others, &moves->tiles, task / state->spans.count);
        char *target = data[FW_ROWS_TARGET] + tile.offsets[TARGET];
        sum.length = tile.columns;
        sum.source = data[SOURCE] + tile.offsets[SOURCE];
        int64_t at = task % state->spans.count * state->spans.length;
        const int64_t end = fw_min(at + state->spans.length, count);
        // A run of equal indices belongs to the task in which it starts.
        while (at > 0 && at < end && sorted[at] == sorted[at - 1])
            at++;
        for (; at < end; at += sum.count) {
            for (sum.count = 1; at + sum.count < count && sorted[at + sum.count] == sorted[at];)
                sum.count++;
            if (sorted[at] == how->skipped)
                continue;
            sum.target = target + sorted[at] * step;
            sum.next_target = target + sorted[fw_min(at + sum.count, count - 1)] * step;
            sum.picks = (const int64_t *)data[FW_ROWS_PICKS] + at;
            sum.weights = weights ? weights + at * weight_size : NULL;
            sum.known = count - at;
            sum.divisor = how->averages ? (double)(sum.count + !how->overwrites) : 1;
            if (!kernels->combine(&sum))
                tasks->finding = FW_INVALID;
        }
    }
}

bool fw_suits_row_sums(const fw_tensor *const *tensors, int axis) {
    const fw_dtype dtype = tensors[SOURCE]->dtype;
    fw_iterator others;
    fw_axis line;
    fw_iterator_around(&others, &line, tensors, 3, axis);
    const fw_axis *row = &others.axes[0];
    bool rows = fw_kind_of(dtype) == FW_SCALAR_FLOAT && row->size >= SHORTEST_ROW &&
                row->strides[SOURCE] == fw_size_of(dtype) &&
                row->strides[TARGET] == fw_size_of(dtype) &&
                (line.size * row->size >= FEWEST_SUMMED || fw_is_half(dtype));
    for (int each = 0; each < others.rank; each++)
        rows &= others.axes[each].strides[FW_INDEX] == 0;
    return rows;
}

// Replaces the job's state with a put_state, and adds the inspection. The walk has the strides of
// `walked` for the index.
static fw_status begin_schedule(fw_job *job, const fw_tensor *walked) {
    const fw_put *how = job->state;
    const fw_tensor *target = &job->tensors[job->input_count];
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, sizeof(put_state), &memory));
    put_state *state = job->state = memory;
    fw_moves *moves = &state->moves;
    state->how = *how;
    moves->checks = NULL;
    moves->box = (fw_box){
        how->combination,
        job->tier,
        target->dtype,
        fw_size_of(target->dtype),
        1,
        .scales = {fw_scale_along(target, how->axis, how->wraps, &job->tensors[FW_INDEX])}};
    if (how->offsets)
        moves->box.scales[0] = fw_offset_scale(moves->box.scales->bytes);
    for (int i = 0; i < FW_MOVE_OPERANDS; i++)
        moves->tensors[i] = i == FW_SECOND_INDEX ? FW_INDEX : i;
    fw_iterator_around(&moves->others, &moves->line,
                       (const fw_tensor *[]){&job->tensors[SOURCE], walked, target}, 3, how->axis);
    moves->line.strides[TARGET] = 0;
    return fw_add_index_inspection(job, FW_INDEX, 1, moves->box.scales);
}

fw_status fw_schedule_row_sums(fw_job *job) {
    FW_TRY(begin_schedule(job, &(fw_tensor){.dtype = FW_INT64}));
    put_state *state = job->state;
    fw_moves *moves = &state->moves;
    const int64_t width = moves->others.axes[0].size, count = job->spans[FW_ROWS_SORTED].count;
    moves->tiles = fw_cut_iterator(
        &moves->others, fw_partition_axis(width, fw_even_length(width, WIDEST_SUM, SUM_UNIT), 1),
        1);
    state->spans = fw_partition_axis(count, TASK_ELEMENTS / moves->tiles.columns.length, 1);
    return fw_add_pass(
        job,
        (fw_pass){run_rows, state->spans.count * moves->tiles.count,
                  .cost = fw_cost_of((double)count * (double)fw_iterator_count(&moves->others))});
}

// Whether the line is the inner loop. That should be long, and dense in most operands.
static bool runs_along(const fw_moves *moves) {
    const fw_axis *line = &moves->line, *across = moves->others.axes;
    if (across->size == 1 || line->size == 1)
        return across->size == 1;
    if (fw_abs(moves->box.scales->bytes) < fw_abs(across->strides[TARGET]))
        return true;
    return !fw_is_unindexed(across) && fw_runs_along(line, across, SHORT_LINE);
}

// The line is then an axis like the others.
static fw_status schedule_distinct(fw_job *job, fw_moves *moves) {
    fw_iterator *others = &moves->others;
    while (others->rank > 0 && others->axes[others->rank - 1].size == 1)
        others->rank--;
    fw_iterator_add(others, &moves->line, SOURCE);
    fw_iterator_finish(others);
    moves->line = (fw_axis){.size = 1};
    moves->place = 2;
    const fw_partition columns = fw_partition_axis(others->axes->size, TASK_ELEMENTS, 1);
    moves->tiles = fw_cut_iterator(others, columns, fw_max(TASK_ELEMENTS / columns.length, 1));
    return fw_add_pass(job, (fw_pass){fw_run_moves, moves->tiles.count,
                                      .cost = ELEMENT_COST * job->spans[SOURCE].count});
}

fw_status fw_schedule_put(fw_job *job) {
    FW_TRY(begin_schedule(job, &job->tensors[FW_INDEX]));
    fw_moves *moves = job->state;
    if (((const put_state *)job->state)->how.distinct)
        return schedule_distinct(job, moves);
    const fw_axis *across = moves->others.axes;
    const int64_t width = across->size, length = moves->line.size, size = moves->box.item_bytes,
                  cost = ELEMENT_COST * job->spans[SOURCE].count,
                  lines = fw_ceil_div(TASK_ELEMENTS, length);
    // Workers that find no other axis to share cut this one more finely.
    const int64_t parts = fw_ceil_div(fw_job_workers(job, cost), fw_count_from(&moves->others, 1));
    const bool along = runs_along(moves);
    int64_t piece =
        along
            ? lines
            : fw_max(lines, fw_even_length(fw_ceil_div(width, fw_max(parts, 2)), WIDEST_PIECE, 1));
    // Two tasks do not write to one cache line, nor to a pair of them unless workers would be idle.
    const int64_t pair = 2 * (FW_ALIGNMENT / size);
    if (fw_abs(across->strides[TARGET]) < FW_ALIGNMENT)
        piece = fw_round_up(piece, parts > 2 && parts * pair > width ? pair / 2 : pair);
    moves->place = !along;
    moves->tiles = fw_cut_iterator(&moves->others, fw_partition_axis(width, piece, 1),
                                   fw_max(lines / width, 1));
    return fw_add_pass(job, (fw_pass){fw_run_moves, moves->tiles.count, .cost = cost});
}
