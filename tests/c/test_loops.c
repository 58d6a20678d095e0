// The loop layer from within: the iterator, the cursor, tile copies on every tier, and the tasks
// that images are cut into.
#include <string.h>

#include "aten/plan.h"
#include "harness.h"
#include "loops/cursor.h"
#include "loops/stage.h"

enum { MOST_TENSORS = 12, MOST_ELEMENTS = 7 * 7 * 7 * 7 };

// The first tensor numbers the shape's positions. It says where each of the others should be.
static void check_tile(const fw_cursor *at, const buffer *tensors, int count, int *visits) {
    for (int64_t i = 0; i < at->rows * at->columns; i++) {
        int64_t position = 0;
        for (int operand = 0; operand < count; operand++) {
            const fw_tensor *tensor = &tensors[operand].tensor;
            const char *found = fw_shift_tile(fw_tile_at(at, operand, tensor->data, tensor->dtype),
                                              i / at->columns, i % at->columns)
                                    .data;
            if (operand == 0)
                position = found - (char *)tensor->data;
            assert_ptr_equal(found, element_at(tensor, tensor, position));
        }
        visits[position]++;
    }
}

static void test_a_cursor_visits_each_element_once(void **unused) {
    (void)unused;
    for (uint64_t seed = 0; seed < case_count(400); seed++) {
        seed_random(seed);
        const int count = 2 + (int)random_below(MOST_TENSORS - 1), rank = (int)random_below(5);
        int64_t sizes[4];
        for (int axis = 0; axis < rank; axis++)
            sizes[axis] = 1 + random_below(7);
        buffer tensors[MOST_TENSORS];
        const fw_tensor *pointers[MOST_TENSORS];
        for (int i = 0; i < count; i++) {
            const layout kind = i && !random_below(4) ? PERMUTED + random_below(3) : CONTIGUOUS;
            tensors[i] = make_buffer(i ? FW_FLOAT32 : FW_UINT8, rank, sizes, kind);
            pointers[i] = &tensors[i].tensor;
        }
        fw_iterator iterators[MOST_TENSORS / FW_MAX_OPERANDS + 1];
        fw_iterator_create(iterators, pointers, count);
        const fw_tiles tiles = fw_cut_iterator(
            iterators,
            fw_partition_axis(iterators->axes[0].size, 2 + random_below(4), 1 + random_below(2)),
            1 + random_below(4));
        const int64_t elements = fw_element_count(pointers[0]),
                      total = seed % 2 ? tiles.count : elements;
        int visits[MOST_ELEMENTS] = {0};
        for (int64_t begin = 0, end = 0; begin < total; begin = end) {
            end = begin + 1 + random_below(total - begin);
            fw_cursor at;
            if (seed % 2)
                fw_seek_tiles(&at, iterators, &tiles, begin, end);
            else
                fw_seek_elements(&at, iterators, begin, end);
            while (fw_next_tile(&at))
                check_tile(&at, tensors, count, visits);
        }
        for (int64_t i = 0; i < elements; i++)
            assert_int_equal(visits[i], 1);
        for (int i = 0; i < count; i++)
            unguard(tensors[i].memory);
    }
}

// In memory of just its span. A target's elements do not overlap.
static fw_tile random_tile(fw_dtype dtype, int64_t rows, int64_t columns, bool target,
                           guarded *memory) {
    static const int64_t steps[] = {1, 1, 1, 1, 1, 1, -1, -1, 2, 3, -2, 5, 0},
                         gaps[] = {0, 0, 0, 1, 2, 40};
    const int64_t size = (int64_t)fw_dtype_size(dtype);
    const bool transposed = !random_below(3);
    int64_t inner = target && random_below(4) ? 1 : PICK(steps);
    inner += target && inner == 0;
    int64_t outer = (transposed ? rows : columns) * fw_abs(inner) + PICK(gaps);
    outer *= target || random_below(12) ? 1 - 2 * !random_below(target ? 8 : 3) : 0;
    fw_tile tile = {NULL, dtype, outer * size, inner * size};
    tile = transposed ? fw_flip_tile(tile) : tile;
    const int64_t down = (rows - 1) * tile.row_stride, across = (columns - 1) * tile.column_stride;
    *memory = guard((size_t)(fw_abs(down) + fw_abs(across) + size));
    tile.data = memory->start - fw_min(down, 0) - fw_min(across, 0);
    return tile;
}

// Small whole numbers, which every dtype holds.
static void put(fw_tile tile, int64_t row, int64_t column, int64_t value) {
    fw_store_scalar(tile.dtype, fw_shift_tile(tile, row, column).data, fw_int(value));
}

static void check_copy(fw_tier tier, uint64_t seed) {
    static const fw_dtype dtypes[] = {FW_UINT8,   FW_UINT8,   FW_INT16, FW_FLOAT16,
                                      FW_FLOAT32, FW_FLOAT32, FW_INT64, FW_COMPLEX128};
    seed_random(seed);
    int64_t rows = 1 + random_below(random_below(2) ? 300 : 40),
            columns = 1 + random_below(random_below(8) ? 2 + random_below(11) : 150);
    if (!random_below(3))
        FW_SWAP(int64_t, rows, columns);
    const fw_dtype dtype = PICK(dtypes);
    guarded source, target;
    const fw_tile from = random_tile(dtype == FW_COMPLEX128 || random_below(4)
                                         ? dtype
                                         : dtypes[random_below(COUNT(dtypes) - 1)],
                                     rows, columns, false, &source),
                  to = random_tile(dtype, rows, columns, true, &target);
    for (size_t i = 0; i < source.size; i++)
        source.start[i] = (char)random_below(256);
    for (int64_t i = 0; i < rows * columns && from.dtype != dtype; i++)
        put(from, i / columns, i % columns, random_below(200));
    const guarded wanted = guard(target.size);
    memset(target.start, 0x55, target.size);
    memset(wanted.start, 0x55, target.size);
    const fw_tile model = {wanted.start + (to.data - target.start), dtype, to.row_stride,
                           to.column_stride};
    for (int64_t i = 0; i < rows * columns; i++) {
        const char *element = fw_shift_tile(from, i / columns, i % columns).data;
        if (from.dtype == dtype)
            memcpy(fw_shift_tile(model, i / columns, i % columns).data, element,
                   fw_dtype_size(dtype));
        else
            put(model, i / columns, i % columns, (int64_t)creal(read_number(from.dtype, element)));
    }
    fw_copy_tile(tier, &to, &from, rows, columns);
    if (memcmp(target.start, wanted.start, target.size) != 0)
        fail_msg("case %lu differs on tier %d", seed, tier);
    unguard(source), unguard(target), unguard(wanted);
}

static void test_tiles_with_a_short_side(void **unused) {
    (void)unused;
    for (fw_tier tier = FW_TIER_PORTABLE; tier < FW_TIER_COUNT; tier++)
        for (uint64_t seed = 0; seed < case_count(12000) && fw_tier_available(tier); seed++)
            check_copy(tier, seed);
}

static void never_run(void *context, int workers, fw_work *work, void *job) {
    (void)context, (void)workers, (void)work, (void)job;
    fail();
}

static void assert_divisible(const char *name, const fw_arg *args, size_t count) {
    enum { THREADS = 192, MOST_WORKSPACE = 2 << 20 };
    const fw_runner runner = {.run = never_run, .threads = THREADS};
    fw_plan *plan = NULL;
    assert_int_equal(fw_plan_create(name, args, count, &(fw_options){.runner = &runner}, &plan),
                     FW_OK);
    const fw_program *program = fw_program_of(plan);
    for (const fw_step *step = program->steps; step; step = step->next)
        if (step->pass->task_count < THREADS)
            fail_msg("%s has %ld tasks", name, step->pass->task_count);
    assert_in_range(fw_plan_workspace_size(plan, &runner) / THREADS, 0, MOST_WORKSPACE);
    fw_plan_destroy(plan);
}

static fw_tensor image(fw_dtype dtype, const int64_t *sizes, bool last) {
    const int64_t c = sizes[1], h = sizes[2], w = sizes[3];
    return (fw_tensor){.dtype = dtype,
                       .rank = 4,
                       .sizes = {sizes[0], c, h, w},
                       .strides = {c * h * w, last ? 1 : h * w, last ? w * c : w, last ? c : 1}};
}

#define INTS(...) fw_arg_ints((int64_t[]){__VA_ARGS__}, COUNT(((int64_t[]){__VA_ARGS__})))

static void test_large_images_make_a_task_for_every_thread(void **unused) {
    (void)unused;
    static const int64_t shapes[][4] = {
        {1, 4, 1024, 1024}, {1, 64, 256, 256}, {4, 256, 64, 64}, {256, 256, 8, 8}};
    const fw_arg no = fw_arg_scalar(fw_bool(false)), none = fw_arg_none(),
                 zero = fw_arg_scalar(fw_int(0));
    for (size_t i = 0; i < 2 * COUNT(shapes); i++) {
        const int64_t *sizes = shapes[i / 2], n = sizes[0], c = sizes[1], h = sizes[2],
                      w = sizes[3];
        const fw_tensor whole = image(FW_FLOAT32, sizes, i % 2),
                        half = image(FW_FLOAT32, (int64_t[]){n, c, h / 2, w / 2}, i % 2),
                        indices = image(FW_INT64, half.sizes, i % 2),
                        grid = image(FW_FLOAT32, (int64_t[]){n, h, w, 2}, false);
        const fw_arg x = fw_arg_tensor(&whole), y = fw_arg_tensor(&half), two = INTS(2, 2),
                     ones = INTS(1, 1), zeros = INTS(0, 0), halved = INTS(h / 2, w / 2),
                     shape = INTS(n, c, h, w);
        assert_divisible("upsample_nearest2d", ARGS(y, INTS(h, w), none, none));
        assert_divisible("upsample_nearest2d_backward", ARGS(y, halved, shape, none, none));
        assert_divisible("upsample_bilinear2d", ARGS(x, halved, no, none, none));
        assert_divisible("upsample_bicubic2d_backward", ARGS(y, halved, shape, no, none, none));
        assert_divisible("avg_pool2d", ARGS(x, two, two, zeros, no, no, none));
        assert_divisible("max_pool2d_with_indices", ARGS(x, two, two, zeros, ones, no));
        assert_divisible("max_pool2d_with_indices_backward",
                         ARGS(y, x, two, two, zeros, ones, no, fw_arg_tensor(&indices)));
        assert_divisible("reflection_pad2d", ARGS(x, INTS(1, 1, 1, 1)));
        assert_divisible("im2col", ARGS(x, INTS(3, 3), ones, ones, ones));
        assert_divisible("pixel_shuffle", ARGS(x, fw_arg_scalar(fw_int(2))));
        assert_divisible("grid_sampler_2d", ARGS(x, fw_arg_tensor(&grid), zero, zero, no));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_cursor_visits_each_element_once),
        cmocka_unit_test(test_tiles_with_a_short_side),
        cmocka_unit_test(test_large_images_make_a_task_for_every_thread)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
