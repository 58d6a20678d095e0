// nonzero, and the offsets that masked_select and index take their elements from.
#include "engines/index/mask.h"

#include "aten/arguments.h"
#include "aten/hazards.h"
#include "base/tier.h"
#include "engines/index/bits.h"
#include "loops/iterator.h"
#include "loops/tile.h"
#include "runtime/workers.h"

FW_DECLARE_VARIANTS(fw_mask_kernels, fw_mask, f32)

enum { TASK = 8 * FW_MASK_PIECE };

// The walk's operands. ROW_MAJOR has no strides, so that sorting by it moves no axis.
enum { MASK, TARGET, ROW_MAJOR };

typedef struct {
    const fw_mask_kernels *kernels;
    fw_iterator walk;
    int64_t *starts; // Where each task's results begin, and the last one's end.
    // In the shared workspace: the places in each piece that are set, and their number. The
    // inspection lists them, so that what is written has the count that was checked.
    int64_t places, counts;
} mask_state;

// Returns bytes that are zero where the mask is: its own, or `buffer`, which has room for a piece.
static const uint8_t *load_piece(const fw_plan *plan, char *mask, int64_t first, int64_t length,
                                 uint8_t *buffer) {
    const fw_iterator *walk = &((const mask_state *)plan->state)->walk;
    const fw_dtype dtype = plan->tensors[0].dtype;
    const int64_t size = fw_size_of(dtype), stride = walk->axes[0].strides[MASK];
    // Masks are also counted while they are planned, when there is no workspace.
    _Alignas(FW_ALIGNMENT) char scratch[FW_MASK_PIECE];
    const int64_t most = size == 1 || stride == size ? length : FW_MASK_PIECE / size;
    fw_tile to = {(char *)buffer, size == 1 ? dtype : FW_BOOL, 0, 1};
    for (int64_t at = first, end = first + length; at < end; at += most) {
        for (fw_patch patch = {walk, at, .end = fw_min(at + most, end)}; fw_next_patch(&patch);) {
            const fw_tile from = {mask + patch.offsets[MASK], dtype, walk->axes[1].strides[MASK],
                                  stride};
            if (size == 1 && stride == 1 && patch.rows * patch.columns == length &&
                (patch.rows == 1 || from.row_stride == patch.columns))
                return (const uint8_t *)from.data;
            to.row_stride = patch.columns;
            fw_load_tile(plan->tier, &to, &from, patch.rows, patch.columns, scratch);
            to.data += patch.rows * patch.columns;
        }
    }
    return buffer;
}

static int64_t end_of(const fw_plan *plan, int64_t task) {
    return fw_min((task + 1) * TASK, plan->spans[0].count);
}

static int64_t count_task(const fw_plan *plan, char *mask, int64_t task) {
    const fw_mask_kernels *kernels = ((const mask_state *)plan->state)->kernels;
    uint8_t buffer[FW_MASK_PIECE];
    int64_t count = 0;
    for (int64_t first = task * TASK, end = end_of(plan, task); first < end;
         first += FW_MASK_PIECE) {
        const int64_t length = fw_min(FW_MASK_PIECE, end - first);
        count += kernels->count(load_piece(plan, mask, first, length, buffer), length);
    }
    return count;
}

typedef struct {
    const fw_plan *plan;
    char *mask;
    int workers;
} counting;

static void count_share(void *context, int worker) {
    const counting *job = context;
    const int64_t tasks = job->plan->task_count, each = fw_ceil_div(tasks, job->workers);
    for (int64_t task = worker * each; task < fw_min((worker + 1) * each, tasks); task++)
        ((mask_state *)job->plan->state)->starts[task + 1] = count_task(job->plan, job->mask, task);
}

// Zero strides let a few bytes stand for more elements than could ever be counted.
static bool is_inflated(const fw_plan *plan, const int64_t *strides) {
    enum { FEW = 1 << 24, MOST_PER_BYTE = 256 };
    const fw_span *span = &plan->spans[0];
    int64_t bytes = span->end - span->begin;
    for (int axis = 0; strides && span->count > FEW && axis < plan->tensors[0].rank; axis++)
        bytes += fw_abs(strides[axis]) * (plan->tensors[0].sizes[axis] - 1);
    return span->count > FEW && span->count / MOST_PER_BYTE > bytes;
}

// `strides` are the target's, in bytes, or NULL if there is none.
static fw_status count_mask(fw_plan *plan, char *data, const int64_t *strides, int64_t *count) {
    enum { TASKS_PER_WORKER = 8 };
    static const fw_mask_kernels *const variants[FW_TIER_COUNT] = FW_VARIANTS(fw_mask, f32);
    mask_state *state = plan->state;
    const fw_tensor *mask = &plan->tensors[0];
    if (plan->whole->for_device)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "%s cannot be counted on a device",
                         "a mask");
    if (is_inflated(plan, strides))
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED,
                         "a mask of shape %s repeats too few elements too often",
                         fw_show_shape(mask).text);
    FW_TRY(fw_check_pointer(plan, 0, data));
    plan->whole->depends_on_data = true;
    state->kernels = variants[plan->tier];
    state->walk.rank = 0;
    for (int axis = mask->rank - 1; axis >= 0 && plan->spans[0].count > 0; axis--)
        fw_iterator_add(&state->walk,
                        &(fw_axis){mask->sizes[axis],
                                   {mask->strides[axis] * fw_size_of(mask->dtype),
                                    strides ? strides[axis] : 0}},
                        ROW_MAJOR);
    fw_iterator_finish(&state->walk);
    plan->task_count = fw_ceil_div(plan->spans[0].count, TASK);
    void *memory = NULL;
    FW_TRY(fw_plan_allocate(plan, (plan->task_count + 1) * (int64_t)sizeof(int64_t), &memory));
    state->starts = memory;
    const fw_runner *runner = plan->whole->runner;
    counting job = {
        plan, data,
        (int)fw_max(fw_min(fw_count_threads(runner), plan->task_count / TASKS_PER_WORKER), 1)};
    if (job.workers > 1)
        fw_run_workers(runner, job.workers, count_share, &job);
    else
        count_share(&job, 0);
    state->starts[0] = 0;
    for (int64_t task = 0; task < plan->task_count; task++)
        state->starts[task + 1] += state->starts[task];
    *count = state->starts[plan->task_count];
    return FW_OK;
}

static bool gives_offsets(const fw_plan *plan) { return plan->overload->parameter_count > 1; }

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    fw_tensor *result = &plan->tensors[1];
    FW_TRY(count_mask(plan, args[0].as.tensor->data,
                      gives_offsets(plan) ? args[1].as.ints.values : NULL, &result->sizes[0]));
    result->dtype = FW_INT64;
    result->rank = gives_offsets(plan) ? 1 : 2;
    result->sizes[1] = plan->tensors[0].rank;
    result->strides[0] = 1;
    result->strides[1] = result->sizes[0];
    return FW_OK;
}

static fw_status schedule(fw_plan *plan) {
    mask_state *state = plan->state;
    const int64_t elements = plan->spans[0].count, piece = fw_min(elements, FW_MASK_PIECE);
    state->places =
        fw_reserve_shared(plan, state->starts[plan->task_count] * (int64_t)sizeof(uint16_t));
    state->counts =
        fw_reserve_shared(plan, fw_ceil_div(elements, piece) * (int64_t)sizeof(uint16_t));
    // It holds a piece's places and bytes in the inspection, and then its indices.
    fw_reserve(&plan->workspace_size, (piece + FW_MASK_SLACK) * (int64_t)sizeof(int64_t));
    plan->cost = elements + plan->spans[1].count;
    return FW_OK;
}

// False unless it finds as many as the plan did.
static bool list_task(const fw_plan *plan, char *mask, int64_t task, char *shared,
                      uint16_t *listed) {
    const mask_state *state = plan->state;
    uint16_t *places = (uint16_t *)(shared + state->places),
             *counts = (uint16_t *)(shared + state->counts);
    int64_t done = state->starts[task];
    for (int64_t first = task * TASK, end = end_of(plan, task); first < end;
         first += FW_MASK_PIECE) {
        const int64_t length = fw_min(FW_MASK_PIECE, end - first);
        uint8_t *buffer = (uint8_t *)(listed + length + FW_MASK_SLACK);
        const int64_t count =
            state->kernels->list(load_piece(plan, mask, first, length, buffer), length, listed);
        if (done + count > state->starts[task + 1])
            return false;
        memcpy(places + done, listed, count * sizeof *listed);
        counts[first / FW_MASK_PIECE] = (uint16_t)count;
        done += count;
    }
    return done == state->starts[task + 1];
}

static fw_finding inspect(const fw_plan *plan, char *const *data, fw_tasks *tasks,
                          char *workspace) {
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        if (!list_task(plan, data[0], task, tasks->shared, (uint16_t *)workspace)) {
            (void)FW_REFUSE(plan, FW_ERROR_VALUE, "%s has changed since the plan counted it",
                            "a mask");
            return FW_INVALID;
        }
    }
    return FW_USUAL;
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

static void write_indices(const fw_plan *plan, findings *set, int64_t *results) {
    const int64_t *strides = plan->tensors[1].strides;
    for (int axis = plan->tensors[0].rank - 1; axis >= 0; axis--) {
        int64_t *column = results + axis * strides[1];
        peel_axis(plan->state, set, plan->tensors[0].sizes[axis],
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

static void run(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace) {
    const mask_state *state = plan->state;
    const uint16_t *counts = (const uint16_t *)(tasks->shared + state->counts);
    findings set = {.indices = (int64_t *)workspace};
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        for (int64_t first = task * TASK, done = state->starts[task];
             done < state->starts[task + 1]; first += FW_MASK_PIECE, done += set.count) {
            int64_t *results = (int64_t *)data[1] + done * plan->tensors[1].strides[0];
            set.first = first;
            set.count = counts[first / FW_MASK_PIECE];
            set.places = (uint16_t *)(tasks->shared + state->places) + done;
            if (gives_offsets(plan))
                write_offsets(state, &set, results);
            else
                write_indices(plan, &set, results);
        }
    }
}

fw_status fw_begin_mask_offsets(fw_plan *plan, const fw_view *mask, void *data,
                                const int64_t *strides, fw_dtype dtype, fw_plan **inner) {
    fw_view readable = *mask;
    int64_t bytes[FW_MAX_RANK];
    readable.tensor.data = data;
    for (int axis = 0; axis < mask->tensor.rank; axis++)
        bytes[axis] = mask->tensor.sizes[axis] > 1 ? strides[axis] * fw_size_of(dtype) : 0;
    return fw_begin_inner(plan, FW_INTERNAL "mask_offsets",
                          FW_ARGS(fw_arg_view(&readable), fw_arg_ints(bytes, mask->tensor.rank)),
                          inner);
}

fw_status fw_finish_mask_offsets(fw_plan *inner, fw_view *offsets) {
    FW_TRY(fw_make_temporary(inner, FW_INT64, 1, fw_result_of(inner)->sizes, offsets));
    return fw_finish_inner(inner, offsets);
}

static const fw_driver driver = {.state_size = sizeof(mask_state),
                                 .overlap = FW_CHECKS_ALIASES,
                                 .dtypes = fw_takes_any_dtype,
                                 .infer = infer,
                                 .schedule = schedule,
                                 .inspect = inspect,
                                 .run = run};

// clang-format off
const fw_operator fw_mask_operators[] = {
    {{"nonzero", NULL, "nonzero.out"}, {FW_TENSOR(self)}, {"out"}, .driver = &driver},
    {{FW_INTERNAL "mask_offsets"}, {FW_TENSOR(mask), FW_INTS(strides)}, {"out"}, .driver = &driver},
    {.driver = NULL},
};
// clang-format on
