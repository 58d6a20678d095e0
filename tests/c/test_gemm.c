// The GEMM library as an engine calls it, and the claims that the engine of products offers.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engines/gemm/matmul.h"
#include "harness.h"

// Elements are small whole numbers, so every sum is exact in any order.
static int8_t *random_integers(int64_t count) {
    int8_t *integers = calloc(count, 1);
    for (int64_t i = 0; i < count; i++)
        integers[i] = (int8_t)(random_below(9) - 4);
    return integers;
}

// The left factor is the windows of a signal, and the right is integers with a scale per column.
typedef struct {
    int8_t *signal, *weights, *scales, *bias, *residual;
    int64_t columns;
} sources;

static double element_of(const sources *from, int matrix, int64_t row, int64_t column) {
    switch (matrix) {
    case FW_LEFT: return from->signal[2 * row + column];
    case FW_RIGHT: return from->weights[row * from->columns + column] * from->scales[column];
    case FW_ADDEND: return from->bias[column];
    default: return from->residual[row * from->columns + column];
    }
}

static void fill(const sources *from, int matrix, const fw_tile *to, int64_t top, int64_t left,
                 int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows * columns; i++)
        fw_store_scalar(to->dtype, fw_shift_tile(*to, i / columns, i % columns).data,
                        fw_float(element_of(from, matrix, top + i / columns, left + i % columns)));
}

static void unfold(const void *context, const fw_tile *to, int64_t top, int64_t left, int64_t rows,
                   int64_t columns) {
    fill(context, FW_LEFT, to, top, left, rows, columns);
}

static void dequantise(const void *context, const fw_tile *to, int64_t top, int64_t left,
                       int64_t rows, int64_t columns) {
    fill(context, FW_RIGHT, to, top, left, rows, columns);
}

static fw_tile tile_of(const buffer *matrix) {
    const fw_tensor *own = &matrix->tensor;
    const int64_t size = fw_size_of(own->dtype);
    return (fw_tile){own->data, own->dtype, own->strides[0] * size, own->strides[1] * size};
}

// sums = relu(sums + residual)
static void make_epilogue(fw_chain *chain, fw_planner *planner, fw_tier tier, const fw_gemm *gemm) {
    const fw_dtype dtype = gemm->matrices[FW_RESULT].dtype, compute = fw_compute_dtype(dtype);
    assert_int_equal(fw_start_chain(chain, planner, tier, 2), FW_OK);
    fw_value *sum =
        FW_APPLY(chain, FW_FORMULA(add, 2, 1), compute, fw_chain_input(chain, 0, compute),
                 fw_chain_input(chain, 1, dtype), fw_chain_constant(chain, fw_int(1)));
    fw_chain_output(chain, FW_APPLY(chain, FW_FORMULA(relu, 1, 0), compute, sum), 0, compute);
    assert_int_equal(fw_finish_chain(chain, gemm->rows, gemm->columns, gemm->rows * gemm->columns),
                     FW_OK);
}

// In up to four blocks, as four tasks would.
static guarded pack_weights(const fw_gemm_plan *plan, fw_gemm_block block) {
    const guarded packed = guard(fw_round_up(fw_packed_size(plan), FW_ALIGNMENT));
    const int64_t nr = plan->config->nr, columns = plan->gemm.columns, depth = plan->gemm.depth;
    const int64_t lefts[] = {0, random_below(columns) / nr * nr, columns},
                  fronts[] = {0, random_below(depth) / plan->kc * plan->kc, depth};
    for (int i = 0; i < 4; i++) {
        block.left = lefts[i / 2];
        block.columns = lefts[i / 2 + 1] - block.left;
        block.front = fronts[i % 2];
        block.depth = fronts[i % 2 + 1] - block.front;
        if (block.columns > 0)
            fw_pack_right(plan, &block, packed.start);
    }
    return packed;
}

static void run_in_four_blocks(const fw_gemm_plan *plan, fw_gemm_block block) {
    const int64_t unit = plan->gemm.prepacked ? plan->config->nr : 1;
    const int64_t lefts[] = {0, random_below(plan->gemm.columns) / unit * unit, plan->gemm.columns},
                  tops[] = {0, random_below(plan->gemm.rows), plan->gemm.rows};
    block.depth = plan->gemm.depth;
    for (int i = 0; i < 4; i++) {
        block.left = lefts[i / 2];
        block.columns = lefts[i / 2 + 1] - block.left;
        block.top = tops[i % 2];
        block.rows = tops[i % 2 + 1] - block.top;
        block.same_right = i % 2 && tops[1] > 0;
        fw_run_gemm(plan, &block);
    }
}

static void check_result(const fw_gemm *gemm, const sources *from, fw_tile result) {
    for (int64_t row = 0; row < gemm->rows; row++) {
        for (int64_t column = 0; column < gemm->columns; column++) {
            double sum = 0;
            for (int64_t k = 0; k < gemm->depth; k++)
                sum += element_of(from, FW_LEFT, row, k) * element_of(from, FW_RIGHT, k, column);
            sum = gemm->alpha * sum + gemm->beta * element_of(from, FW_ADDEND, row, column);
            if (gemm->epilogue)
                sum = fmax(sum + element_of(from, FW_RESULT, row, column), 0);
            const double got =
                creal(read_number(result.dtype, fw_shift_tile(result, row, column).data));
            if (got != creal(round_to(result.dtype, sum)))
                fail_msg("element (%ld, %ld) is %g, not %g", row, column, got, sum);
        }
    }
}

static void check_case(fw_tier tier, int64_t rows, int64_t depth, int64_t columns) {
    static const fw_dtype dtypes[] = {FW_FLOAT32, FW_FLOAT32, FW_FLOAT64, FW_FLOAT16, FW_BFLOAT16};
    const fw_dtype dtype = PICK(dtypes),
                   weights = random_below(2) ? dtype : fw_compute_dtype(dtype);
    const sources from = {random_integers(2 * rows + depth), random_integers(depth * columns),
                          random_integers(columns),          random_integers(columns),
                          random_integers(rows * columns),   columns};
    const buffer t[] = {make_buffer(dtype, SIZES(rows, depth), random_below(EXPANDED)),
                        make_buffer(weights, SIZES(depth, columns), random_below(EXPANDED)),
                        make_buffer(dtype, SIZES(rows, columns), random_below(EXPANDED)),
                        make_buffer(dtype, SIZES(rows, columns), random_below(EXPANDED)),
                        make_buffer(dtype, SIZES(rows, columns), CONTIGUOUS)};
    fw_gemm gemm = {.rows = rows,
                    .columns = columns,
                    .depth = depth,
                    .alpha = random_below(2) ? 1 : -0.5,
                    .beta = (double)random_below(3),
                    .method = random_below(2) ? FW_BY_PANELS : random_below(FW_GEMM_METHODS)};
    if (gemm.method == FW_BY_PAIRS && weights != FW_FLOAT32)
        gemm.method = FW_BY_DOTS;
    gemm.packers[FW_LEFT] = random_below(3) ? NULL : unfold;
    gemm.packers[FW_RIGHT] = gemm.method != FW_BY_PANELS || random_below(2) ? NULL : dequantise;
    gemm.prepacked = gemm.method == FW_BY_PANELS && random_below(2);
    fw_tile residual = tile_of(&t[FW_MATRICES]);
    residual.column_stride = fw_size_of(dtype);
    fill(&from, FW_RESULT, &residual, 0, 0, rows, columns);
    fw_gemm_block block = {.context = &from, .operands = &residual};
    for (int i = 0; i < FW_MATRICES; i++) {
        const fw_tile tile = gemm.matrices[i] = tile_of(&t[i]);
        gemm.matrices[i].data = NULL;
        if (i <= FW_RIGHT && gemm.packers[i])
            continue;
        block.data[i] = tile.data;
        fill(&from, i, &tile, 0, 0, t[i].tensor.sizes[0], t[i].tensor.sizes[1]);
    }
    fw_planner planner = {.name = "test", .threads = 1};
    fw_chain chain;
    if (random_below(2)) {
        make_epilogue(&chain, &planner, tier, &gemm);
        gemm.epilogue = &chain;
    }
    fw_gemm_plan plan;
    fw_plan_gemm(&plan, &gemm, tier);
    if (weights == FW_BFLOAT16 && fw_bfloat16_kernels_for(tier) && gemm.method == FW_BY_PANELS &&
        !gemm.packers[FW_LEFT] && !gemm.packers[FW_RIGHT])
        assert_int_equal(plan.config->term_dtype, FW_BFLOAT16);
    const guarded workspace = guard(plan.workspace_size),
                  packed = gemm.prepacked ? pack_weights(&plan, block) : guard(0);
    block.workspace = workspace.start;
    if (gemm.prepacked)
        block.data[FW_RIGHT] = packed.start;
    run_in_four_blocks(&plan, block);
    check_result(&gemm, &from, tile_of(&t[FW_RESULT]));
    fw_planner_destroy(&planner);
    unguard(workspace);
    unguard(packed);
    for (size_t i = 0; i < COUNT(t); i++)
        unguard(t[i].memory);
    int8_t *const owned[] = {from.signal, from.weights, from.scales, from.bias, from.residual};
    for (size_t i = 0; i < COUNT(owned); i++)
        free(owned[i]);
}

static void packers_packed_weights_and_epilogues_combine(void **state) {
    (void)state;
    // Rows, depth and columns beyond one block each way.
    static const int64_t large[][3] = {
        {3, 800, 420}, {330, 390, 9}, {1100, 3, 20}, {13, 2, 4300}, {1, 4200, 5}};
    for (uint64_t seed = 0; seed < case_count(400); seed++) {
        seed_random(seed);
        int64_t s[] = {1 + random_below(30), 1 + random_below(40), 1 + random_below(140)};
        if (seed % 8 == 0)
            memcpy(s, large[seed / 8 % COUNT(large)], sizeof s);
        for (fw_tier tier = FW_TIER_PORTABLE; tier < FW_TIER_COUNT; tier++)
            if (fw_tier_available(tier))
                check_case(tier, s[0], s[1], s[2]);
    }
}

// Runs the job's passes on this thread, and returns the claims that the first offers.
static int64_t run_planned_for(int threads, fw_matmul problem, char *const *data) {
    fw_planner planner = {.name = "test", .threads = threads};
    fw_job job = {&problem, .planner = &planner};
    assert_int_equal(fw_default_tier(&job.tier), FW_OK);
    assert_int_equal(fw_schedule_matmul(&job), FW_OK);
    assert_true(job.shared_size <= 4 << 20);
    const guarded workspace = guard(job.workspace_size), shared = guard(job.shared_size);
    int64_t claims = 0;
    for (const fw_pass *pass = job.passes; pass; pass = pass->next) {
        pass->kernel(&job, data, &(fw_tasks){.expected = pass->task_count, .shared = shared.start},
                     workspace.start);
        if (pass == job.passes)
            claims = fw_min(pass->task_count / fw_max(pass->least_claim, 1),
                            fw_useful_workers(threads, pass->cost));
    }

    unguard(workspace);
    unguard(shared);
    fw_planner_destroy(&planner);
    return claims;
}

static void thin_products_have_work_for_many_threads(void **state) {
    (void)state;
    enum { THREADS = 192 };
    static const int64_t shapes[][3] = {{1, 3072, 768},  {4, 3072, 768},   {8, 3072, 768},
                                        {1, 2000000, 1}, {16, 100000, 16}, {96, 3072, 128}};
    for (size_t i = 0; i < 2 * COUNT(shapes); i++) {
        seed_random(i);
        const int64_t rows = shapes[i / 2][0], depth = shapes[i / 2][1], columns = shapes[i / 2][2];
        float *a = malloc((rows + columns) * depth * sizeof(float)), *b = a + rows * depth;
        float *results[] = {malloc(rows * columns * sizeof(float)),
                            malloc(rows * columns * sizeof(float))};
        for (int64_t k = 0; k < (rows + columns) * depth; k++)
            a[k] = (float)random_between(-1, 1);
        const fw_tile by_rows = {NULL, FW_FLOAT32, 4 * columns, 4},
                      by_columns = {NULL, FW_FLOAT32, 4, 4 * depth};
        // The addend is the first row of `b`'s memory.
        const fw_matmul problem = {{{fw_flip_tile(by_columns),
                                     i % 2 ? by_columns : by_rows,
                                     {NULL, FW_FLOAT32, 0, 4},
                                     by_rows},
                                    rows,
                                    columns,
                                    depth,
                                    0.3,
                                    .beta = 0.7},
                                   1,
                                   .tensors = {0, 1, 1, 2}};
        run_planned_for(1, problem, (char *[]){(char *)a, (char *)b, (char *)results[0]});
        // Wide tiles may make fewer, where a finer cut would give some threads two.
        assert_in_range(
            run_planned_for(THREADS, problem, (char *[]){(char *)a, (char *)b, (char *)results[1]}),
            THREADS * 2 / 3, THREADS);
        assert_memory_equal(results[0], results[1], rows * columns * sizeof(float));
        free(a);
        free(results[0]);
        free(results[1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(packers_packed_weights_and_epilogues_combine),
        cmocka_unit_test(thin_products_have_work_for_many_threads)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
