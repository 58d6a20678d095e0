// Choosing how to multiply: which way round, by which kernel, in what blocks and with what buffers.
//
// Only the depth's blocks and splits, and the choice of `dots` or `sweep`, change a result's bits.
// They follow the shape and strides alone.
#include <string.h>

#include "base/dtype.h"
#include "base/tier.h"
#include "engines/gemm/schedule.h"

FW_DECLARE_FLOAT_VARIANTS(fw_product_kernels, fw_products)

enum {
    BLOCK_DEPTH = 384, // A tile's rows of `a` fit the L1 cache, and its sums stay short.
    DOT_DEPTH = 4096,  // A dot has a sum in each lane.
    BLOCK_ROWS = 22 * FW_STRIP_ROWS,
    STAGED_BLOCK_ROWS = 6 * FW_STRIP_ROWS,
    BLOCK_BYTES = 256 << 10, // Of `b`: half of a small L2 cache.
    UNIT_COLUMNS = 64,       // Every panel's width divides it.
    FEWEST_PACKED = 128,     // Terms. Fewer do not repay any staging.
};

static bool is_dense(int64_t stride, int64_t size, fw_dtype dtype) {
    return size == 1 || stride == fw_size_of(dtype);
}

// The transpose of a product is that of the transposes, in the other order.
static void transpose_product(fw_matmul_state *state) {
    FW_SWAP(fw_matrices, state->matrices[FW_LEFT], state->matrices[FW_RIGHT]);
    FW_SWAP(int64_t, state->rows, state->columns);
    for (int i = 0; i < FW_MATRICES; i++)
        FW_SWAP(int64_t, state->matrices[i].row_stride, state->matrices[i].column_stride);
}

static bool has_dense_rows(const fw_matmul_state *state, int matrix) {
    const fw_matrices *own = &state->matrices[matrix];
    return is_dense(own->column_stride, matrix == FW_LEFT ? state->depth : state->columns,
                    own->dtype);
}

static bool has_dense_columns(const fw_matmul_state *state) {
    const fw_matrices *right = &state->matrices[FW_RIGHT];
    return is_dense(right->row_stride, state->depth, right->dtype);
}

static bool is_usable(const fw_matmul_state *state, int matrix) {
    return state->matrices[matrix].dtype == state->compute && has_dense_rows(state, matrix);
}

// Processors with the widest vectors have larger caches. A shallow product is bound by writing its
// rows, which is quickest if they are long.
static int64_t block_width(const fw_matmul_state *state) {
    enum { SHALLOWEST = 32 };
    const int64_t size = fw_size_of(state->compute),
                  bytes = state->kernels->lanes * size > 32 ? 2 * BLOCK_BYTES : BLOCK_BYTES;
    const int64_t depth =
        fw_max(fw_even_length(state->depth, BLOCK_DEPTH, FW_SHORTEST_DOT), SHALLOWEST);
    return fw_round_up(bytes / size / depth - UNIT_COLUMNS / 2, UNIT_COLUMNS);
}

// A deep product keeps a whole block of a staged result.
static int64_t block_height(const fw_matmul_state *state) {
    return state->depth > BLOCK_DEPTH && !is_usable(state, FW_RESULT) ? STAGED_BLOCK_ROWS
                                                                      : BLOCK_ROWS;
}

// The time to stage an element of a matrix, in vector multiply-adds.
static double staging_time(const fw_matmul_state *state, int matrix) {
    if (!has_dense_rows(state, matrix))
        return 1.2;
    return matrix == FW_RIGHT || !is_usable(state, matrix) ? 0.5 : 0;
}

// A rough time for `panels`, in the same unit.
static double estimate(const fw_matmul_state *state) {
    const double lanes = state->kernels->lanes, rows = (double)state->rows,
                 columns = (double)fw_round_up(state->columns, state->kernels->lanes),
                 depth = (double)state->depth;
    const double passes_of_left = (double)fw_ceil_div(state->columns, block_width(state)),
                 passes_of_right = (double)fw_ceil_div(state->rows, block_height(state));
    return rows * columns * (depth / lanes + 2 * staging_time(state, FW_RESULT)) +
           depth * (rows * staging_time(state, FW_LEFT) * passes_of_left +
                    columns * staging_time(state, FW_RIGHT) * passes_of_right);
}

static fw_product_method choose_method(fw_matmul_state *state) {
    // For a few more lines, long dots in float32 are still quicker than transposing the other
    // factor.
    enum { FEW_LINES = 8, DEPTH_PER_LINE = 64 };
    const int64_t lines = fw_min(state->rows, state->columns);
    const bool thin = lines <= FW_THIN_ROWS,
               few = thin || (state->compute == FW_FLOAT32 &&
                              lines <= fw_min(FEW_LINES, state->depth / DEPTH_PER_LINE));
    if (few && (state->columns < state->rows ||
                (state->columns == state->rows && !has_dense_columns(state))))
        transpose_product(state);
    if (few && state->depth >= FW_SHORTEST_DOT &&
        (has_dense_columns(state) || state->columns <= FW_THIN_ROWS))
        return FW_BY_DOTS;
    if ((double)state->rows * (double)state->columns * (double)state->depth < FEWEST_PACKED)
        return FW_BY_ELEMENTS;
    if (thin && has_dense_rows(state, FW_RIGHT) && state->columns >= UNIT_COLUMNS)
        return FW_BY_SWEEP;
    const double as_given = estimate(state);
    transpose_product(state);
    if (as_given <= estimate(state))
        transpose_product(state);
    return FW_BY_PANELS;
}

// A long depth is split if the result alone would make few tasks.
static fw_partition split_depth(const fw_matmul_state *state, double terms) {
    enum { ENOUGH_TASKS = 32, SHORTEST_SPLIT = 2048, FEWEST_TERMS = 32768 };
    const int64_t tasks = state->batches * fw_ceil_div(state->rows, UNIT_COLUMNS) *
                          fw_ceil_div(state->columns, UNIT_COLUMNS);
    int64_t splits = fw_min(ENOUGH_TASKS / fw_max(tasks, 1), state->depth / SHORTEST_SPLIT);
    while (splits > 1 && terms < (double)(splits * FEWEST_TERMS))
        splits /= 2;
    const int64_t length =
        splits > 1 ? fw_round_up(fw_ceil_div(state->depth, splits), BLOCK_DEPTH) : state->depth;
    return fw_partition_axis(state->depth, length, BLOCK_DEPTH);
}

// The time, for each step along the depth, of a worker's even share if blocks are this broad.
static double share_time(const fw_matmul_state *state, int64_t breadth, int workers) {
    // Each worker fetches its parts of both factors from a cache that all share.
    const double fetching = 1.5;
    const bool by_rows = state->units_are_rows;
    const int64_t blocks = fw_ceil_div(by_rows ? state->columns : state->rows, breadth),
                  tasks = state->batches * state->splits.count * blocks * state->units;
    const double length = (double)(fw_ceil_div(tasks, workers) * state->unit),
                 rows = by_rows ? length : (double)breadth,
                 columns = by_rows ? (double)breadth : length;
    return rows * columns / state->kernels->lanes +
           rows * (fetching + staging_time(state, FW_LEFT)) +
           columns * (fetching + staging_time(state, FW_RIGHT));
}

// Thin strips of the longer side would have each of many workers fetch all of one factor. So the
// shorter side is cut as well, until their shares are about square.
static int64_t narrow_blocks(const fw_matmul_state *state, int64_t broadest, int64_t unit,
                             int workers) {
    const double worth_it = 0.9;
    const int64_t side = state->units_are_rows ? state->columns : state->rows;
    int64_t best = broadest;
    double least = worth_it * share_time(state, broadest, workers);
    for (int parts = 2; parts <= workers && (parts - 1) * unit < side; parts++) {
        const int64_t breadth = fw_round_up(fw_ceil_div(side, parts), unit);
        const double time = share_time(state, breadth, workers);
        if (breadth < broadest && time < least) {
            best = breadth;
            least = time;
        }
    }
    return best;
}

static void cut_blocks(fw_matmul_state *state, int workers) {
    const int64_t widest = state->method == FW_BY_PANELS
                               ? block_width(state)
                               : FW_SWEEP_BYTES / 2 / fw_size_of(state->compute);
    state->block_depth = fw_even_length(state->splits.length,
                                        state->method != FW_BY_DOTS ? BLOCK_DEPTH
                                        : state->rows > 1           ? DOT_DEPTH / 4
                                                                    : DOT_DEPTH,
                                        FW_SHORTEST_DOT);
    const int64_t row_unit = FW_STRIP_ROWS / 2,
                  column_unit = state->method == FW_BY_PANELS ? state->kernels->panel_columns
                                : state->method == FW_BY_DOTS ? FW_THIN_ROWS
                                                              : UNIT_COLUMNS;
    state->block_rows = fw_even_length(state->rows, block_height(state), row_unit);
    state->block_columns = fw_even_length(state->columns, widest, column_unit);
    state->units_are_rows = state->rows >= state->columns;
    state->unit = state->units_are_rows ? row_unit : column_unit;
    state->units = fw_partition_axis(state->units_are_rows ? state->rows : state->columns,
                                     state->unit, state->method == FW_BY_SWEEP ? UNIT_COLUMNS : 1)
                       .count;
    if (state->method == FW_BY_PANELS && state->units_are_rows)
        state->block_columns = narrow_blocks(state, state->block_columns, column_unit, workers);
    else if (state->method == FW_BY_PANELS)
        state->block_rows = narrow_blocks(state, state->block_rows, row_unit, workers);
    state->blocks = state->units_are_rows ? fw_ceil_div(state->columns, state->block_columns)
                                          : fw_ceil_div(state->rows, state->block_rows);
}

// Packing costs more than it saves on a `b` that the L1 cache holds anyway.
static bool needs_packing(const fw_matmul_state *state) {
    enum { L1_BYTES = 32768 };
    const int64_t depth = fw_min(state->depth, BLOCK_DEPTH);
    return !is_usable(state, FW_RIGHT) || state->columns % state->kernels->lanes != 0 ||
           fw_abs(state->matrices[FW_RIGHT].row_stride) > L1_BYTES / depth;
}

// An odd number of cache lines keeps a column's elements out of one set.
static int64_t pitch_of(int64_t bytes) { return fw_round_up(bytes, FW_ALIGNMENT) | FW_ALIGNMENT; }

static void reserve_buffers(fw_job *job, fw_matmul_state *state) {
    const int64_t size = fw_size_of(state->compute), panel = state->kernels->panel_columns;
    const int64_t depth = fw_min(state->depth, state->block_depth + FW_SHORTEST_DOT),
                  strip = fw_min(state->rows, FW_STRIP_ROWS),
                  columns = fw_min(state->columns, state->block_columns + UNIT_COLUMNS);
    const bool dots = state->method == FW_BY_DOTS;
    state->staged[FW_LEFT] = !is_usable(state, FW_LEFT);
    state->staged[FW_RIGHT] =
        dots ? !has_dense_columns(state) : state->method == FW_BY_PANELS && needs_packing(state);
    state->staged[FW_ADDEND] = state->beta != 0 && !is_usable(state, FW_ADDEND);
    state->staged[FW_RESULT] = !is_usable(state, FW_RESULT);
    state->pitches[FW_LEFT] = pitch_of(depth * size);
    state->pitches[FW_RIGHT] = dots ? state->pitches[FW_LEFT] : panel * size;
    state->pitches[FW_RESULT] = pitch_of(columns * size);
    // An addend is staged where the result goes, and a deep product keeps a whole block there.
    const int64_t lines[FW_MATRICES] = {
        strip, dots ? columns : (depth | 1) * fw_ceil_div(columns, panel), 0,
        state->depth > state->block_depth ? fw_min(state->rows, state->block_rows) : strip};
    for (int i = 0; i < FW_MATRICES; i++)
        state->buffers[i] =
            fw_reserve(&job->workspace_size, state->staged[i] ? lines[i] * state->pitches[i] : 0);
    const bool casts = job->tensors[0].dtype != state->compute;
    const int64_t largest = fw_max(fw_max(strip, dots ? 0 : panel) * depth, strip * columns);
    const int64_t sums = state->method == FW_BY_SWEEP ? strip * state->pitches[FW_RESULT] : 0;
    state->scratch = fw_reserve(&job->workspace_size,
                                fw_max(casts ? largest * fw_size_of(FW_FLOAT16) : 0, sums));
}

// Each claim reads the other operand anew, and may pack it. A sweep wants long rows.
static int64_t least_claim(const fw_matmul_state *state) {
    enum { READING = 128, PACKING = 192 };
    if (state->method == FW_BY_PANELS)
        return (state->staged[state->units_are_rows ? FW_RIGHT : FW_LEFT] ? PACKING : READING) /
               state->unit;
    return state->method == FW_BY_SWEEP ? PACKING / state->unit : 0;
}

// Splits write matrices of their own, which are then summed.
static void place_partials(fw_job *job, fw_matmul_state *state) {
    const int64_t size = fw_size_of(state->compute), bytes = state->rows * state->columns * size;
    state->total = state->matrices[FW_RESULT];
    state->matrices[FW_RESULT] =
        (fw_matrices){state->total.tensor, state->compute, bytes, state->columns * size, size};
    fw_reserve(&job->shared_size, state->splits.count * state->batches * bytes);
}

fw_status fw_schedule_matmul(fw_job *job) {
    enum { TERMS_PER_ELEMENT = 16 };
    static const fw_product_kernels *const variants[FW_DTYPE_COUNT][FW_TIER_COUNT] = {
        FW_FLOAT_VARIANTS(fw_products)};
    const fw_matmul *given = job->state;
    FW_TRY(fw_job_allocate(job, sizeof(fw_matmul_state), &job->state));
    fw_matmul_state *state = job->state;
    *state = (fw_matmul_state){.batches = given->batches,
                               .rows = given->rows,
                               .columns = given->columns,
                               .depth = given->depth,
                               .alpha = given->alpha,
                               .beta = given->beta};
    memcpy(state->matrices, given->matrices, sizeof given->matrices);
    const int64_t results = state->batches * state->rows * state->columns;
    const double terms = (double)results * (double)state->depth;
    state->compute = fw_compute_dtype(state->matrices[FW_LEFT].dtype);
    state->kernels = variants[state->compute][job->tier];
    state->method = choose_method(state);
    state->splits = split_depth(state, terms);
    const bool split = state->splits.count > 1;
    if (split)
        place_partials(job, state);
    const double cost =
        (double)results +
        terms / (double)fw_min(fw_min(state->rows, state->columns), TERMS_PER_ELEMENT);
    const int64_t bounded_cost = cost < 0x1p56 ? (int64_t)cost : FW_MAX_BYTES;
    cut_blocks(state, fw_job_workers(job, bounded_cost));
    if (state->method != FW_BY_ELEMENTS)
        reserve_buffers(job, state);
    const int64_t tasks =
        state->batches *
        (state->method == FW_BY_ELEMENTS ? 1 : state->splits.count * state->blocks * state->units);
    FW_TRY(fw_add_pass(
        job, (fw_pass){fw_run_matmul, tasks, bounded_cost, .least_claim = least_claim(state)}));
    if (!split)
        return FW_OK;
    job->workspace_size =
        fw_max(job->workspace_size, fw_round_up(state->columns * 2, FW_ALIGNMENT));
    return fw_add_pass(job, (fw_pass){fw_sum_splits, state->batches * state->rows,
                                      .cost = results * state->splits.count});
}
