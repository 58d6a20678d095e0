// Scheduling products on the GEMM library: which way round, by which method, and in what tasks.
//
// A task is a thin strip of a result. A worker joins those that it claims into blocks and packs for
// itself, so none waits. If that gives too few tasks the depth is split, and a second pass adds the
// parts. Tiny matrices are instead interleaved, so that each lane of a vector has a matrix.
//
// Only the method, and splits longer than kc, change bits. They follow the shape, dtype and
// strides.
#include "engines/gemm/matmul.h"

#include "base/dtype.h"
#include "loops/partition.h"

// Choosing a method.
enum {
    THIN = 4,               // The most rows for which reading the right factor is all the cost.
    FEW = 8,                // Up to this many, long dots in float32 still beat transposing it.
    DEPTH_PER_LINE = 32,    // What makes them long.
    SHORTEST_DOT = 16,      // A group of lanes.
    SHORTEST_LONE_DOT = 8,  // With one row. Shorter columns are quicker to transpose than to fold.
    MOST_INTERLEAVED = 400, // Elements in one product's matrices. More repay a call of the library.
    ELEMENTS_PER_CALL = 16, // Those that take as long as such a call, if few lanes are in use.
};

// Cutting tasks.
enum {
    UNIT_ROWS = 24,      // In a task. Every tile's height divides it.
    UNIT_COLUMNS = 64,   // In a task of a sweep, and in the widest panel.
    SHALLOW = 64,        // A depth at which writing the result costs more than packing.
    PLENTY = 16,         // Matrices for each worker, so that their shares come out even.
    ENOUGH_TASKS = 192,  // For the largest machines.
    FEWEST_TERMS = 8192, // In a split, to repay its task.
    READING = 128,       // The rows or columns that repay a claim's reading of the other factor,
    PACKING = 192,       // and its packing.
    STREAMING = 64,      // The rows that take as long as memory takes to give them their weights.
    TERMS_PER_COST = 16, // Those that take as long as an element of a simple operator.
    LONG_DEPTH = 32,     // Blocks. Beyond it, a split for each could outweigh the factors.
    MOST_PARTIALS = 1 << 20,      // Elements of splits that only keep workers busy.
    INTERLEAVED_BYTES = 20 << 10, // At a time, so that they stay in the L1 cache.
};

typedef struct {
    fw_matmul problem; // It may be the transpose of the one given.
    fw_gemm_plan plan;
    // A task is a unit of rows or of columns, in a block that is `breadth` the other way, in one
    // split of the depth, in one matrix. If they are interleaved, it is a unit of matrices.
    bool units_are_rows;
    int64_t unit, units, breadth, blocks;
    fw_partition splits;
    bool transposed;
    // The library's sums are unrounded, and may be partial or transposed. Then the epilogue waits
    // for a block of the result.
    bool late_epilogue;
    int64_t epilogue_scratch;
} schedule;

static fw_tile matrix_at(const fw_matmul *problem, char *const *data, int matrix, int64_t batch) {
    fw_tile tile = problem->each.matrices[matrix];
    tile.data = data[problem->tensors[matrix]] + problem->offsets[matrix] +
                batch * problem->batch_strides[matrix];
    return tile;
}

// A split's part of a result, in the shared workspace.
static char *partial_at(const schedule *self, char *shared, int64_t batch, int64_t split) {
    const fw_gemm *gemm = &self->plan.gemm;
    return shared +
           (batch * self->splits.count + split) * gemm->rows * gemm->matrices[FW_RESULT].row_stride;
}

// Sets the block to as many tasks from `task` on as make one, and returns their number.
static int64_t find_block(const schedule *self, char *const *data, const fw_tasks *tasks,
                          int64_t task, fw_gemm_block *block) {
    const fw_matmul *problem = &self->problem;
    const bool by_rows = self->units_are_rows;
    enum { UNIT, BLOCK, SPLIT, BATCH, PLACES };
    int64_t at[PLACES];
    fw_unravel(task, (int64_t[]){self->units, self->blocks, self->splits.count, problem->batches},
               PLACES, at);
    const int64_t most = by_rows ? self->plan.mc : self->plan.nc;
    int64_t count = fw_min(tasks->end - task, self->units - at[UNIT]);
    if (count * self->unit > most)
        count = fw_even_length(count, fw_max(most / self->unit, 1), 1);
    const int64_t along = at[UNIT] * self->unit, across = at[BLOCK] * self->breadth,
                  length = count * self->unit;
    const int64_t left = by_rows ? across : along, front = at[SPLIT] * self->splits.length,
                  columns = fw_min(by_rows ? self->breadth : length, problem->each.columns - left);
    block->same_right =
        block->data[FW_RIGHT] == matrix_at(problem, data, FW_RIGHT, at[BATCH]).data &&
        block->left == left && block->front == front && block->columns == columns;
    for (int i = 0; i < FW_MATRICES; i++)
        block->data[i] = matrix_at(problem, data, i, at[BATCH]).data;
    if (front > 0)
        block->data[FW_ADDEND] = NULL;
    if (self->splits.count > 1)
        block->data[FW_RESULT] = partial_at(self, tasks->shared, at[BATCH], at[SPLIT]);
    block->top = by_rows ? along : across;
    block->left = left;
    block->front = front;
    block->rows = fw_min(by_rows ? length : self->breadth, problem->each.rows - block->top);
    block->columns = columns;
    block->depth = fw_piece_length(&self->splits, at[SPLIT]);
    return count;
}

static void finish_block(const fw_job *job, char *const *data, fw_gemm_block block) {
    const schedule *self = job->state;
    if (self->transposed) {
        FW_SWAP(int64_t, block.top, block.left);
        FW_SWAP(int64_t, block.rows, block.columns);
    }
    fw_finish_results(job, data, &self->problem.epilogue, block.top, block.left, block.rows,
                      block.columns, block.workspace + self->epilogue_scratch);
}

static void run_block(const fw_job *job, char *const *data, fw_gemm_block *block) {
    const schedule *self = job->state;
    fw_tile operands[FW_MOST_EPILOGUE_INPUTS];
    if (self->plan.gemm.epilogue)
        fw_find_epilogue_inputs(job, data, &self->problem.epilogue, operands);
    block->operands = operands;
    fw_run_gemm(&self->plan, block);
    block->operands = NULL;
    if (self->late_epilogue && self->splits.count == 1)
        finish_block(job, data, *block);
}

static void multiply_blocks(const fw_job *job, char *const *data, fw_tasks *tasks,
                            char *workspace) {
    const schedule *self = job->state;
    fw_gemm_block block = {.workspace = workspace};
    while (fw_claim_tasks(tasks)) {
        for (int64_t task = tasks->begin; task < tasks->end;) {
            task += find_block(self, data, tasks, task, &block);
            run_block(job, data, &block);
        }
    }
}

// With plenty of matrices, a task is a whole one.
static void multiply_whole(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const schedule *self = job->state;
    const fw_gemm *each = &self->plan.gemm;
    fw_gemm_block block = {
        .rows = each->rows, .columns = each->columns, .depth = each->depth, .workspace = workspace};
    for (int64_t batch = 0; fw_next_task(tasks, &batch);) {
        for (int i = 0; i < FW_MATRICES; i++)
            block.data[i] = matrix_at(&self->problem, data, i, batch).data;
        run_block(job, data, &block);
        block.same_right = self->problem.batch_strides[FW_RIGHT] == 0;
    }
}

// A task adds one row's splits in order, as the library adds its blocks.
static void add_splits(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const schedule *self = job->state;
    const int64_t rows = self->plan.gemm.rows, columns = self->plan.gemm.columns;
    for (int64_t row = 0; fw_next_task(tasks, &row);) {
        fw_tile sums = self->plan.gemm.matrices[FW_RESULT];
        sums.data = partial_at(self, tasks->shared, row / rows, 0) + row % rows * sums.row_stride;
        sums.row_stride *= rows;
        const fw_tile others = fw_shift_tile(sums, 1, 0),
                      to = fw_shift_tile(matrix_at(&self->problem, data, FW_RESULT, row / rows),
                                         row % rows, 0);
        sums.row_stride = 0;
        fw_add_tile(job->tier, &sums, &others, self->splits.count - 1, columns);
        fw_copy_tile(job->tier, &to, &sums, 1, columns);
        if (self->late_epilogue)
            finish_block(
                job, data,
                (fw_gemm_block){.top = row, .rows = 1, .columns = columns, .workspace = workspace});
    }
}

// Gives `count` matrices the next part of the workspace, with a row for each element in the order
// in which they lie. It copies them there, or for the result, back. Returns that part as a matrix.
static fw_tile interleave(const fw_job *job, char *const *data, int matrix, int64_t batch,
                          int64_t count, char **space, bool copies) {
    const schedule *self = job->state;
    const fw_gemm *each = &self->problem.each;
    const fw_dtype dtype = self->plan.config->dtype;
    fw_tile own = matrix_at(&self->problem, data, matrix, batch);
    int64_t rows = matrix == FW_RIGHT ? each->depth : each->rows,
            columns = matrix == FW_LEFT ? each->depth : each->columns;
    const bool flips =
        columns == 1 || (rows > 1 && fw_abs(own.row_stride) < fw_abs(own.column_stride));
    if (flips) {
        own = fw_flip_tile(own);
        FW_SWAP(int64_t, rows, columns);
    }
    const int64_t pitch = self->unit * fw_size_of(dtype),
                  joined = own.row_stride == columns * own.column_stride ? rows : 1;
    const fw_tile staged = {*space, dtype, columns * pitch, pitch};
    for (int64_t row = 0; copies && row < rows; row += joined) {
        const fw_tile lanes = {fw_shift_tile(staged, row, 0).data, dtype, pitch, fw_size_of(dtype)},
                      given = {fw_shift_tile(own, row, 0).data, own.dtype, own.column_stride,
                               self->problem.batch_strides[matrix]};
        fw_copy_tile(job->tier, matrix == FW_RESULT ? &given : &lanes,
                     matrix == FW_RESULT ? &lanes : &given, joined * columns, count);
    }
    *space += rows * staged.row_stride;
    return flips ? fw_flip_tile(staged) : staged;
}

static void multiply_interleaved(const fw_job *job, char *const *data, fw_tasks *tasks,
                                 char *workspace) {
    const schedule *self = job->state;
    const fw_gemm *each = &self->problem.each;
    fw_product product = {.rows = each->rows,
                          .columns = each->columns,
                          .depth = each->depth,
                          .alpha = each->alpha,
                          .beta = each->beta};
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        const int64_t batch = task * self->unit,
                      count = fw_min(self->unit, self->problem.batches - batch);
        char *space = workspace;
        product.a = interleave(job, data, FW_LEFT, batch, count, &space, true);
        product.b = interleave(job, data, FW_RIGHT, batch, count, &space, true);
        if (each->beta != 0)
            product.addend = interleave(job, data, FW_ADDEND, batch, count, &space, true);
        product.to = interleave(job, data, FW_RESULT, batch, count, &space, false);
        self->plan.config->interleaved(&product, count);
        interleave(job, data, FW_RESULT, batch, count, &product.to.data, true);
    }
}

// The transpose of a product is that of the transposes, in the other order.
static void transpose(fw_matmul *problem) {
    fw_tile *matrices = problem->each.matrices;
    FW_SWAP(fw_tile, matrices[FW_LEFT], matrices[FW_RIGHT]);
    FW_SWAP(int, problem->tensors[FW_LEFT], problem->tensors[FW_RIGHT]);
    FW_SWAP(int64_t, problem->offsets[FW_LEFT], problem->offsets[FW_RIGHT]);
    FW_SWAP(int64_t, problem->batch_strides[FW_LEFT], problem->batch_strides[FW_RIGHT]);
    FW_SWAP(int64_t, problem->each.rows, problem->each.columns);
    for (int i = 0; i < FW_MATRICES; i++)
        matrices[i] = fw_flip_tile(matrices[i]);
}

// Products that share their right factor are one, if the rows of each follow those of the last.
static void join_batches(fw_matmul *problem) {
    fw_gemm *each = &problem->each;
    bool joins = problem->batch_strides[FW_RIGHT] == 0;
    for (int i = 0; i < FW_MATRICES && each->rows > 1; i++)
        joins &=
            i == FW_RIGHT || problem->batch_strides[i] == each->rows * each->matrices[i].row_stride;
    if (!joins)
        return;
    for (int i = 0; i < FW_MATRICES && each->rows == 1; i++)
        if (i != FW_RIGHT)
            each->matrices[i].row_stride = problem->batch_strides[i];
    each->rows *= problem->batches;
    problem->batches = 1;
}

// It may transpose the problem.
static fw_gemm_method choose_method(fw_matmul *problem) {
    const fw_gemm *each = &problem->each;
    const fw_tile *b = &each->matrices[FW_RIGHT];
    const int64_t lines = fw_min(each->rows, each->columns);
    const bool deep = each->depth >= SHORTEST_DOT;
    if (lines > THIN &&
        (b->dtype == FW_FLOAT64 || lines > fw_min(FEW, each->depth / DEPTH_PER_LINE)))
        return FW_BY_PANELS;
    if (each->columns < each->rows ||
        (each->columns == each->rows && !fw_lie_densely(b->row_stride, each->depth, b->dtype)))
        transpose(problem);
    const bool dense_rows = each->columns > 1 && b->column_stride == fw_size_of(b->dtype),
               dense_columns = fw_lie_densely(b->row_stride, each->depth, b->dtype);
    if (lines == 1 && each->depth < SHORTEST_LONE_DOT)
        return FW_BY_SWEEP;
    if (dense_columns && lines > THIN && b->dtype == FW_FLOAT32)
        return FW_BY_PAIRS;
    if (dense_columns && (deep || (lines == 1 && !dense_rows)))
        return FW_BY_DOTS;
    // A narrow sweep is bound by its loads, and so loses to a microkernel with more rows.
    if (dense_rows && lines <= (each->columns >= UNIT_COLUMNS ? THIN : 1))
        return FW_BY_SWEEP;
    return deep && !dense_rows && each->columns <= THIN ? FW_BY_DOTS : FW_BY_PANELS;
}

// The time to stage an element of a matrix, in vector multiply-adds.
static double staging_time(const fw_gemm_plan *plan, int matrix) {
    const double copying = 0.5, transposing = 1.2;
    const fw_stage *stages[] = {&plan->left, &plan->right, NULL, &plan->result};
    const fw_tile *own = &plan->gemm.matrices[matrix];
    if (!stages[matrix]->used)
        return 0;
    return own->column_stride == fw_size_of(own->dtype) ? copying : transposing;
}

// A rough time for panels, in the same unit.
static double estimate(const fw_gemm_plan *plan) {
    const fw_gemm *gemm = &plan->gemm;
    const double rows = (double)gemm->rows,
                 depth = (double)(gemm->depth * fw_size_of(plan->config->term_dtype)) /
                         (double)fw_size_of(plan->config->dtype),
                 columns = (double)fw_round_up(gemm->columns, plan->config->lanes);
    const double passes_of_left = (double)fw_ceil_div(gemm->columns, plan->nc),
                 passes_of_right = (double)fw_ceil_div(gemm->rows, plan->mc);
    return rows * columns * (depth / plan->config->lanes + 2 * staging_time(plan, FW_RESULT)) +
           depth * (rows * staging_time(plan, FW_LEFT) * passes_of_left +
                    columns * staging_time(plan, FW_RIGHT) * passes_of_right);
}

static void plan_best_way(schedule *self, fw_tier tier) {
    fw_matmul *problem = &self->problem;
    problem->each.method = problem->each.prepacked ? FW_BY_PANELS : choose_method(problem);
    fw_plan_gemm(&self->plan, &problem->each, tier);
    if (problem->each.method != FW_BY_PANELS || problem->each.prepacked)
        return;
    fw_gemm_plan other;
    transpose(problem);
    fw_plan_gemm(&other, &problem->each, tier);
    if (estimate(&other) < estimate(&self->plan))
        self->plan = other;
    else
        transpose(problem);
}

static int64_t column_unit(const fw_gemm_plan *plan) {
    const int64_t units[] = {[FW_BY_PANELS] = plan->config->nr,
                             [FW_BY_SWEEP] = UNIT_COLUMNS,
                             [FW_BY_DOTS] = plan->gemm.rows > 1 ? plan->config->dot_columns : THIN,
                             [FW_BY_PAIRS] = plan->config->mr};
    return units[plan->gemm.method];
}

// The tasks that the results alone could make.
static int64_t count_units(const schedule *self) {
    const fw_gemm *gemm = &self->plan.gemm;
    return self->problem.batches * fw_ceil_div(gemm->rows, UNIT_ROWS) *
           fw_ceil_div(gemm->columns, column_unit(&self->plan));
}

// Splits of one block each are added in the very order of an unsplit depth, so they can be kept for
// when workers would be idle. Longer ones must not depend on the workers, the tier or the way
// round.
static fw_partition split_depth(const schedule *self, int workers) {
    const fw_gemm_plan *plan = &self->plan;
    const int64_t rows = plan->gemm.rows, columns = plan->gemm.columns, depth = plan->gemm.depth,
                  batches = self->problem.batches, blocks = fw_ceil_div(depth, plan->kc);
    int64_t length = blocks;
    if (blocks > LONG_DEPTH) {
        const int64_t tasks = batches * fw_ceil_div(fw_max(rows, columns), UNIT_COLUMNS) *
                              fw_ceil_div(fw_min(rows, columns), UNIT_ROWS);
        length = fw_max(blocks / (1 + (ENOUGH_TASKS - 1) / fw_max(tasks, 1)),
                        1 + (FEWEST_TERMS - 1) / plan->kc / fw_max(rows * columns, 1));
    } else if (count_units(self) < workers &&
               batches * rows * columns <= MOST_PARTIALS / fw_max(blocks, 1)) {
        length = 1;
    }
    return fw_partition_axis(depth, fw_max(length * plan->kc, 1), 1);
}

// The time, for each step along the depth, of a worker's even share if blocks are this broad.
static double share_time(const schedule *self, int64_t breadth, int workers) {
    // Each worker fetches its parts of both factors from a cache that all share.
    const double fetching = 1.5;
    const fw_gemm_plan *plan = &self->plan;
    const bool by_rows = self->units_are_rows;
    const int64_t blocks = fw_ceil_div(by_rows ? plan->gemm.columns : plan->gemm.rows, breadth),
                  tasks = self->problem.batches * self->splits.count * blocks * self->units;
    const double length = (double)(fw_ceil_div(tasks, workers) * self->unit),
                 rows = by_rows ? length : (double)breadth,
                 columns = by_rows ? (double)breadth : length;
    return rows * columns / plan->config->lanes + rows * (fetching + staging_time(plan, FW_LEFT)) +
           columns * (fetching + staging_time(plan, FW_RIGHT));
}

static void cut_tasks(schedule *self, int workers) {
    const fw_gemm_plan *plan = &self->plan;
    const int64_t rows = plan->gemm.rows, columns = plan->gemm.columns;
    // Units cut the longer side, unless the other has plenty too. Then a shallow product is bound
    // by writing, which is quickest in whole rows. In a deep one each claim of rows would pack the
    // right factor anew, whereas one of columns may only read the left.
    bool by_rows = rows >= columns;
    if (plan->gemm.depth <= SHALLOW)
        by_rows |= rows >= (int64_t)workers * 2 * UNIT_ROWS;
    else if (plan->right.used && !plan->left.used && columns >= (int64_t)workers * 2 * PACKING)
        by_rows = false;
    // Triples would stage the left factor for each claim of columns, but prefetch the right.
    if (plan->config->triples)
        by_rows = rows >= (int64_t)workers * STREAMING;
    self->units_are_rows = by_rows;
    const bool finely = count_units(self) * self->splits.count < workers || plan->config->triples;
    const int64_t row_unit = finely ? plan->config->mr : UNIT_ROWS;
    const int64_t side = by_rows ? columns : rows, step = by_rows ? column_unit(plan) : row_unit,
                  broadest = by_rows ? plan->nc : plan->mc;
    self->unit = by_rows ? row_unit : column_unit(plan);
    self->units = fw_ceil_div(by_rows ? rows : columns, self->unit);
    self->breadth = broadest;
    // Thin strips would have each of many workers fetch all of one factor. So they are cut across
    // as well, until the workers' shares are about square.
    const double worth_it = count_units(self) * self->splits.count < workers ? 1 : 0.9;
    double least = worth_it * share_time(self, broadest, workers);
    for (int parts = 2;
         plan->gemm.method == FW_BY_PANELS && parts <= workers && (parts - 1) * step < side;
         parts++) {
        const int64_t breadth = fw_round_up(fw_ceil_div(side, parts), step);
        const double time = share_time(self, breadth, workers);
        if (breadth < broadest && time < least) {
            self->breadth = breadth;
            least = time;
        }
    }
    self->blocks = fw_ceil_div(side, self->breadth);
}

static void plan_epilogue(fw_job *job, schedule *self) {
    const fw_matmul *problem = &self->problem;
    // Each factor has a tensor of its own, and the given left one's comes first.
    self->transposed = problem->tensors[FW_LEFT] > problem->tensors[FW_RIGHT];
    self->late_epilogue = self->transposed || self->splits.count > 1 ||
                          fw_is_half(problem->each.matrices[FW_RESULT].dtype);
    if (self->late_epilogue) {
        self->epilogue_scratch =
            fw_reserve(&job->workspace_size, problem->epilogue.chain->scratch_size);
        return;
    }
    fw_gemm fused = self->plan.gemm;
    fused.epilogue = problem->epilogue.chain;
    fw_plan_gemm(&self->plan, &fused, job->tier);
    job->workspace_size = self->plan.workspace_size;
}

static fw_status schedule_blocks(fw_job *job, schedule *self, int64_t cost) {
    const int workers = fw_job_workers(job, cost);
    fw_gemm_plan *plan = &self->plan;
    plan_best_way(self, job->tier);
    self->splits = split_depth(self, workers);
    const int64_t rows = self->problem.batches * plan->gemm.rows,
                  partials = self->splits.count * rows * plan->gemm.columns;
    if (self->splits.count > 1) {
        const int64_t size = fw_size_of(plan->config->dtype);
        fw_gemm split = plan->gemm;
        split.matrices[FW_RESULT] =
            (fw_tile){NULL, plan->config->dtype, split.columns * size, size};
        fw_plan_gemm(plan, &split, job->tier);
        fw_reserve(&job->shared_size, partials * size);
    }
    job->workspace_size = plan->workspace_size;
    self->late_epilogue = false;
    if (self->problem.epilogue.chain)
        plan_epilogue(job, self);
    if (self->splits.count == 1 &&
        (workers == 1 || self->problem.batches >= (int64_t)PLENTY * workers))
        return fw_add_pass(job, (fw_pass){multiply_whole, self->problem.batches, .cost = cost});
    cut_tasks(self, workers);
    const int64_t tasks = self->problem.batches * self->splits.count * self->blocks * self->units;
    const bool packs = self->units_are_rows ? plan->right.used : plan->left.used;
    int64_t repaid = (packs || plan->gemm.method != FW_BY_PANELS ? PACKING : READING) / self->unit;
    if (plan->config->triples)
        repaid = (self->units_are_rows ? STREAMING : 2 * PACKING) / self->unit;
    FW_TRY(fw_add_pass(job, (fw_pass){multiply_blocks, tasks, cost,
                                      .least_claim = fw_min(repaid, tasks / workers)}));
    return fw_add_pass(job,
                       (fw_pass){add_splits, self->splits.count > 1 ? rows : 0, .cost = partials});
}

fw_status fw_schedule_matmul(fw_job *job) {
    const fw_matmul *given = job->state;
    FW_TRY(fw_job_allocate(job, sizeof(schedule), &job->state));
    schedule *self = job->state;
    self->problem = *given;
    for (int way = 0; way < 2 && given->batches > 1; way++) {
        join_batches(&self->problem);
        transpose(&self->problem);
    }
    const fw_gemm *each = &self->problem.each;
    const int64_t batches = self->problem.batches, results = each->rows * each->columns;
    const double time = (double)(batches * results) *
                        (1 + (double)each->depth /
                                 (double)fw_min(fw_min(each->rows, each->columns), TERMS_PER_COST));
    const int64_t cost = fw_cost_of(time);
    // The caps only avoid an overflow.
    const int64_t elements = fw_min(each->rows + each->columns, MOST_INTERLEAVED) *
                                 fw_min(each->depth, MOST_INTERLEAVED) +
                             results;
    if (elements > MOST_INTERLEAVED || elements / ELEMENTS_PER_CALL >= batches || each->prepacked ||
        given->epilogue.chain)
        return schedule_blocks(job, self, cost);
    self->plan.config = fw_gemm_config_for(job->tier, each->matrices[FW_RESULT].dtype);
    const int64_t size = fw_size_of(self->plan.config->dtype);
    const int64_t pitch = fw_pitch(fw_task_size(batches * size, fw_job_workers(job, 2 * cost), 1,
                                                INTERLEAVED_BYTES / elements));
    self->unit = pitch / size;
    job->workspace_size = (elements + results) * pitch;
    return fw_add_pass(
        job, (fw_pass){multiply_interleaved, fw_ceil_div(batches, self->unit), .cost = 2 * cost});
}
