// The loop layer from within: the iterator, the cursor, and tile copies on every tier.
#include <string.h>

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

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_a_cursor_visits_each_element_once),
                                       cmocka_unit_test(test_tiles_with_a_short_side)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
