// tril and triu. Each row is a part that is copied and a part that is cleared.
#include "aten/arguments.h"
#include "base/layout.h"
#include "loops/partition.h"
#include "loops/tile.h"

typedef struct {
    int64_t diagonal;
    fw_axis rows, columns;
    fw_iterator batch; // A tile is the same few rows of several matrices along its first axis.
    fw_partition row_cut, batch_cut;
    int64_t tiles[FW_MAX_RANK];
} triangle_state;

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    FW_TRY(fw_check_rank(plan, 0, 2, FW_MAX_RANK));
    ((triangle_state *)plan->state)->diagonal =
        fw_min(fw_max(args[1].as.scalar.integer, -FW_MAX_BYTES), FW_MAX_BYTES);
    fw_copy_shape(&plan->tensors[1], &plan->tensors[0]);
    fw_set_contiguous_strides(&plan->tensors[1]);
    return FW_OK;
}

static fw_status schedule(fw_plan *plan) {
    enum { TILE = 4096, SHORT_ROW = 64 };
    triangle_state *state = plan->state;
    const fw_tensor *self = &plan->tensors[0], *result = &plan->tensors[1];
    const int64_t size = fw_size_of(self->dtype);
    state->batch.rank = 0;
    for (int axis = self->rank - 1; axis >= 0; axis--) {
        const fw_axis next = {self->sizes[axis],
                              {self->strides[axis] * size, result->strides[axis] * size}};
        if (axis < self->rank - 2)
            fw_iterator_add(&state->batch, &next, 1);
        else
            *(axis == self->rank - 1 ? &state->columns : &state->rows) = next;
    }
    fw_iterator_finish(&state->batch);
    const int64_t fitting = fw_max(TILE / state->columns.size, 1);
    state->batch_cut = fw_partition_axis(
        state->batch.axes[0].size,
        state->columns.size < SHORT_ROW ? fw_max(fitting / state->rows.size, 16) : 1, 1);
    state->row_cut = fw_partition_axis(state->rows.size, fitting, 1);
    plan->task_count =
        state->row_cut.count * fw_count_tiles(&state->batch, &state->batch_cut, state->tiles);
    plan->cost = plan->spans[1].count;
    return FW_OK;
}

static void run_row(const fw_plan *plan, fw_tile to, fw_tile from, int64_t matrices, int64_t row) {
    const triangle_state *state = plan->state;
    const bool upper = *(const bool *)plan->overload->op->details;
    const int64_t columns = state->columns.size,
                  split = fw_min(fw_max(row + state->diagonal + !upper, 0), columns);
    const int64_t kept = upper ? columns - split : split, first_kept = upper ? split : 0;
    double zero[2] = {0};
    if (kept > 0 && to.data != from.data)
        fw_copy_tile(plan->tier, (fw_tile[]){fw_shift_tile(to, 0, first_kept)},
                     (fw_tile[]){fw_shift_tile(from, 0, first_kept)}, matrices, kept);
    if (kept < columns)
        fw_copy_tile(plan->tier, (fw_tile[]){fw_shift_tile(to, 0, upper ? 0 : split)},
                     &(fw_tile){(char *)zero, to.dtype, 0, 0}, matrices, columns - kept);
}

static void run(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace) {
    const triangle_state *state = plan->state;
    (void)workspace;
    for (int64_t task = 0, index[FW_MAX_RANK] = {0}; fw_next_task(tasks, &task);) {
        const int64_t piece = task % state->row_cut.count, top = piece * state->row_cut.length;
        fw_unravel(task / state->row_cut.count, state->tiles, state->batch.rank, index);
        for (int64_t row = top; row < top + fw_piece_length(&state->row_cut, piece); row++) {
            fw_tile tiles[2];
            for (int i = 0; i < 2; i++)
                tiles[i] =
                    (fw_tile){data[i] + fw_corner_of(&state->batch, &state->batch_cut, index, i) +
                                  row * state->rows.strides[i],
                              plan->tensors[i].dtype, state->batch.axes[0].strides[i],
                              state->columns.strides[i]};
            run_row(plan, tiles[1], tiles[0], fw_piece_length(&state->batch_cut, index[0]), row);
        }
    }
}

static const fw_driver driver = {.state_size = sizeof(triangle_state),
                                 .elementwise = true,
                                 .overlap = FW_READS_COPIES,
                                 .dtypes = fw_takes_any_dtype,
                                 .infer = infer,
                                 .schedule = schedule,
                                 .run = run};

// clang-format off
#define TRIANGLE(name, upper)                                                                      \
    {{name, name "_", name ".out"}, {FW_TENSOR(self), FW_INTEGER(diagonal)}, {"out"}, &driver,     \
     .details = &(const bool){upper}}
// clang-format on

const fw_operator fw_triangle_operators[] = {
    TRIANGLE("tril", false), TRIANGLE("triu", true), {.driver = NULL}};
