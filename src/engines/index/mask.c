// A mask is read twice, a piece at a time. Planning counts each task's results, whose prefix
// sums say where they go. The inspection lists the places in each piece that are set, in 16 bits,
// and checks the counts. The last pass reads only that list, and turns it into indices or offsets.
#include "engines/index/mask.h"

#include <string.h>

#include "base/dtype.h"
#include "base/status.h"
#include "base/tier.h"
#include "engines/index/bits.h"
#include "loops/cursor.h"
#include "runtime/workers.h"

FW_TIER_TABLE(fw_mask_kernels, fw_mask_bits);

enum {
    TASK = 8 * FW_MASK_PIECE, // The plan keeps a count for each.
    TASKS_PER_WORKER = 8,     // Counting fewer takes less time than waking it.
    FEW = 1 << 24,            // Elements that a mask may have, however few bytes it spans.
};

// The walk's operands. ROW_MAJOR has no strides, so that sorting by it moves no axis.
enum { MASK, TARGET, ROW_MAJOR };

typedef struct fw_counted_mask {
    fw_tier tier;
    fw_dtype dtype;
    bool gives_offsets;
    int64_t elements, task_count;
    const fw_mask_kernels *kernels;
    fw_iterator walk;
    int64_t *starts; // Where each task's results begin, and the last one's end.
    // In the shared workspace: the places in each piece that are set, and their number. The
    // inspection lists them, so that what is written has the count that was checked.
    int64_t places, counts;
} mask_state;

// Returns bytes that are zero where the mask is: its own, or `buffer`, which has room for a piece.
static const uint8_t *load_piece(const mask_state *state, char *mask, int64_t first, int64_t length,
                                 uint8_t *buffer) {
    const bool bytes = fw_size_of(state->dtype) == 1;
    fw_tile to = {(char *)buffer, bytes ? state->dtype : FW_BOOL, 0, 1};
    fw_cursor at;
    for (fw_seek_elements(&at, &state->walk, first, first + length); fw_next_tile(&at);) {
        const fw_tile from = fw_tile_at(&at, MASK, mask, state->dtype);
        if (bytes && from.column_stride == 1 && at.rows * at.columns == length &&
            (at.rows == 1 || from.row_stride == at.columns))
            return (const uint8_t *)from.data;
        to.row_stride = at.columns;
        fw_copy_tile(state->tier, &to, &from, at.rows, at.columns);
        to.data += at.rows * at.columns;
    }
    return buffer;
}

static int64_t end_of(const mask_state *state, int64_t task) {
    return fw_min((task + 1) * TASK, state->elements);
}

static int64_t count_task(const mask_state *state, char *mask, int64_t task) {
    const fw_mask_kernels *kernels = state->kernels;
    uint8_t buffer[FW_MASK_PIECE];
    int64_t count = 0;
    for (int64_t first = task * TASK, end = end_of(state, task); first < end;
         first += FW_MASK_PIECE) {
        const int64_t length = fw_min(FW_MASK_PIECE, end - first);
        count += kernels->count(load_piece(state, mask, first, length, buffer), length);
    }
    return count;
}

typedef struct {
    const mask_state *state;
    char *mask;
    int workers;
} counting;

static void count_share(void *context, int worker) {
    const counting *work = context;
    const int64_t tasks = work->state->task_count;
    for (int64_t task = tasks * worker / work->workers; task < tasks * (worker + 1) / work->workers;
         task++)
        work->state->starts[task + 1] = count_task(work->state, work->mask, task);
}

static bool is_inflated(const mask_state *state) {
    int64_t bytes = fw_size_of(state->dtype);
    for (const fw_axis *axis = state->walk.axes; axis < state->walk.axes + state->walk.rank; axis++)
        bytes += (fw_abs(axis->strides[MASK]) + fw_abs(axis->strides[TARGET])) * (axis->size - 1);
    return fw_is_inflated(state->elements, bytes, FEW);
}

static void describe_mask(mask_state *state, const fw_mask *problem) {
    const fw_tensor *mask = problem->mask, *target = problem->target;
    state->dtype = mask->dtype;
    state->gives_offsets = target != NULL;
    state->task_count = fw_ceil_div(state->elements, TASK);
    state->walk.rank = 0;
    for (int axis = mask->rank - 1; axis >= 0 && state->elements > 0; axis--) {
        fw_axis next = {.size = mask->sizes[axis]};
        if (next.size > 1)
            next.strides[MASK] = mask->strides[axis] * fw_size_of(mask->dtype);
        if (next.size > 1 && target)
            next.strides[TARGET] = target->strides[problem->first_axis + axis];
        fw_iterator_add(&state->walk, &next, ROW_MAJOR);
    }
    fw_iterator_finish(&state->walk);
}

fw_status fw_count_mask(fw_planner *planner, const fw_runner *runner, fw_tier tier,
                        const fw_mask *problem, fw_counted_mask **counted, int64_t *count) {
    fw_span span;
    const char *fault = NULL;
    if (fw_measure(problem->mask, &span, &fault) != FW_OK)
        return fw_set_error(FW_ERROR_VALUE, "%s: the broadcast mask %s", planner->name, fault);
    void *memory = NULL;
    FW_TRY(fw_planner_allocate(planner, sizeof(mask_state), &memory));
    mask_state *state = *counted = memory;
    state->tier = tier;
    state->kernels = fw_mask_bits[tier];
    state->elements = span.count;
    describe_mask(state, problem);
    if (is_inflated(state))
        return fw_set_error(FW_ERROR_NOT_SUPPORTED,
                            "%s: a mask of shape %s repeats too few elements too often",
                            planner->name, fw_show_shape(problem->mask).text);
    FW_TRY(
        fw_planner_allocate(planner, (state->task_count + 1) * (int64_t)sizeof(int64_t), &memory));
    state->starts = memory;
    counting work = {
        state, problem->data,
        (int)fw_max(fw_min(fw_count_threads(runner), state->task_count / TASKS_PER_WORKER), 1)};
    if (work.workers > 1)
        fw_run_workers(runner, work.workers, count_share, &work);
    else
        count_share(&work, 0);
    state->starts[0] = 0;
    for (int64_t task = 0; task < state->task_count; task++)
        state->starts[task + 1] += state->starts[task];
    *count = state->starts[state->task_count];
    return FW_OK;
}

// False unless it finds as many as the plan did.
static bool list_task(const mask_state *state, char *mask, int64_t task, char *shared,
                      uint16_t *listed) {
    uint16_t *places = (uint16_t *)(shared + state->places),
             *counts = (uint16_t *)(shared + state->counts);
    int64_t done = state->starts[task];
    for (int64_t first = task * TASK, end = end_of(state, task); first < end;
         first += FW_MASK_PIECE) {
        const int64_t length = fw_min(FW_MASK_PIECE, end - first);
        uint8_t *buffer = (uint8_t *)(listed + length + FW_MASK_SLACK);
        const int64_t count =
            state->kernels->list(load_piece(state, mask, first, length, buffer), length, listed);
        if (done + count > state->starts[task + 1])
            return false;
        memcpy(places + done, listed, count * sizeof *listed);
        counts[first / FW_MASK_PIECE] = (uint16_t)count;
        done += count;
    }
    return done == state->starts[task + 1];
}

static void inspect(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        if (!list_task(job->state, data[0], task, tasks->shared, (uint16_t *)workspace)) {
            (void)FW_FAIL(job, FW_ERROR_VALUE, "%s has changed since the plan counted it",
                          "a mask");
            tasks->finding = FW_INVALID;
            return;
        }
    }
}

// The elements that are set in a piece, which starts at the position `first`.
typedef struct {
    int64_t first, count;
    uint16_t *places;
    int64_t *indices; // Room for as many.
} findings;

static void peel_axis(const mask_state *state, findings *set, int64_t size, int64_t *indices) {
    state->kernels->peel(set->places, set->count, set->first % size, size, indices);
    set->first /= size;
}

static void write_indices(const fw_job *job, findings *set, int64_t *results) {
    const int64_t *strides = job->tensors[1].strides;
    for (int axis = job->tensors[0].rank - 1; axis >= 0; axis--) {
        int64_t *column = results + axis * strides[1];
        peel_axis(job->state, set, job->tensors[0].sizes[axis],
                  strides[0] == 1 ? column : set->indices);
        for (int64_t i = 0; i < set->count && strides[0] != 1; i++)
            column[i * strides[0]] = set->indices[i];
    }
}

static void write_offsets(const mask_state *state, findings *set, int64_t *restrict offsets) {
    const fw_axis *axes = state->walk.axes;
    const int outermost = axes[1].size > 1 ? state->walk.rank - 1 : 0;
    const int64_t count = set->count;
    for (int axis = 0; axis < outermost; axis++) {
        peel_axis(state, set, axes[axis].size, set->indices);
        for (int64_t i = 0; i < count; i++)
            offsets[i] = (axis ? offsets[i] : 0) + set->indices[i] * axes[axis].strides[TARGET];
    }
    const int64_t stride = axes[outermost].strides[TARGET], base = set->first * stride;
    for (int64_t i = 0; i < count; i++)
        offsets[i] = (outermost ? offsets[i] : 0) + base + set->places[i] * stride;
}

static void run(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const mask_state *state = job->state;
    const uint16_t *counts = (const uint16_t *)(tasks->shared + state->counts);
    findings set = {.indices = (int64_t *)workspace};
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        for (int64_t first = task * TASK, done = state->starts[task];
             done < state->starts[task + 1]; first += FW_MASK_PIECE, done += set.count) {
            int64_t *results = (int64_t *)data[1] + done * job->tensors[1].strides[0];
            set.first = first;
            set.count = counts[first / FW_MASK_PIECE];
            set.places = (uint16_t *)(tasks->shared + state->places) + done;
            if (state->gives_offsets)
                write_offsets(state, &set, results);
            else
                write_indices(job, &set, results);
        }
    }
}

fw_status fw_schedule_mask(fw_job *job) {
    mask_state *state = job->state;
    const int64_t piece = fw_min(state->elements, FW_MASK_PIECE),
                  cost = state->elements + job->spans[1].count;
    state->places =
        fw_reserve(&job->shared_size, state->starts[state->task_count] * (int64_t)sizeof(uint16_t));
    state->counts = fw_reserve(&job->shared_size,
                               fw_ceil_div(state->elements, piece) * (int64_t)sizeof(uint16_t));
    // It holds a piece's places and bytes in the inspection, and then its indices.
    fw_reserve(&job->workspace_size, (piece + FW_MASK_SLACK) * (int64_t)sizeof(int64_t));
    FW_TRY(fw_add_pass(job, (fw_pass){inspect, state->task_count, cost, .inspects = 1}));
    return fw_add_pass(job, (fw_pass){run, state->task_count, .cost = cost});
}
