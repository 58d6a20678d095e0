// cat of long lists, in which runs of items share a layout.
#include <stdlib.h>

#include "aten/lowering.h"
#include "harness.h"

enum { RUNS = 4, LONGEST_RUN = 30, MOST_ITEMS = RUNS * LONGEST_RUN };

static fw_status cat(const fw_tensor *items, int count, int axis, const fw_tensor *out,
                     const fw_runner *runner) {
    return fw_call(
        "cat.out",
        ARGS(fw_arg_tensors(items, count), fw_arg_scalar(fw_int(axis)), fw_arg_tensor(out)), NULL,
        runner);
}

static fw_tensor narrow(fw_tensor tensor, int axis, int64_t start, int64_t length) {
    if (tensor.data)
        tensor.data = (char *)tensor.data +
                      start * tensor.strides[axis] * (int64_t)fw_dtype_size(tensor.dtype);
    tensor.sizes[axis] = length;
    return tensor;
}

static void assert_same(const fw_tensor *got, const fw_tensor *wanted) {
    for (int64_t i = 0; i < fw_element_count(wanted); i++)
        assert_true(read_number(got->dtype, element_at(got, got, i)) ==
                    read_number(wanted->dtype, element_at(wanted, wanted, i)));
}

static void each_item_lands_in_its_place(void **unused) {
    (void)unused;
    static const fw_dtype dtypes[] = {FW_UINT8, FW_INT16, FW_INT32, FW_INT32, FW_INT32};
    fw_runner *pool = NULL;
    assert_int_equal(fw_thread_pool_create(3, &pool), FW_OK);
    for (uint64_t seed = 0; seed < case_count(200); seed++) {
        seed_random(seed);
        const int rank = 1 + (int)random_below(3), axis = (int)random_below(rank);
        const layout usual = (layout)random_below(LAYOUT_COUNT);
        int64_t sizes[3], total = 0;
        for (int each = 0; each < rank; each++)
            sizes[each] = 1 + random_below(seed % 8 ? 5 : 40);
        // The items of a run are slices of one source, last first.
        buffer sources[RUNS];
        fw_tensor items[MOST_ITEMS];
        int count = 0;
        for (int run = 0; run < RUNS; run++) {
            const int64_t length = random_below(seed % 8 || rank > 1 ? 4 : 2000),
                          repeats = 1 + random_below(LONGEST_RUN);
            total += sizes[axis] = length * repeats;
            sources[run] = make_buffer(PICK(dtypes), rank, sizes, usual);
            for (int64_t i = repeats; i-- > 0;)
                items[count++] = narrow(sources[run].tensor, axis, i * length, length);
        }
        sizes[axis] = total;
        const buffer out = make_buffer(FW_INT32, rank, sizes, (layout)random_below(EXPANDED));
        assert_int_equal(cat(items, count, axis, &out.tensor, seed % 3 ? pool : NULL), FW_OK);
        for (int64_t i = 0, start = 0; i < count; start += items[i++].sizes[axis])
            assert_same((fw_tensor[]){narrow(out.tensor, axis, start, items[i].sizes[axis])},
                        &items[i]);
        unguard(out.memory);
        for (int run = 0; run < RUNS; run++)
            unguard(sources[run].memory);
    }
    fw_thread_pool_destroy(pool);
}

static void every_item_of_a_run_is_checked(void **unused) {
    (void)unused;
    float x[MOST_ITEMS] = {1}, y[MOST_ITEMS] = {0};
    const fw_tensor out = fw_contiguous(y, FW_FLOAT32, SIZES(MOST_ITEMS));
    fw_tensor items[MOST_ITEMS];
    for (int i = 0; i < MOST_ITEMS; i++)
        items[i] = fw_contiguous(x + i, FW_FLOAT32, SIZES(1));
    items[70].data = NULL;
    assert_refused(cat(items, MOST_ITEMS, 0, &out, NULL), FW_ERROR_POINTER, "is null");
    items[70].data = y + 3;
    assert_refused(cat(items, MOST_ITEMS, 0, &out, NULL), FW_ERROR_OVERLAP, "would overwrite");
    items[70] = fw_contiguous(x, FW_FLOAT32, SIZES(1, 1));
    assert_refused(cat(items, MOST_ITEMS, 0, &out, NULL), FW_ERROR_PARAMETER, "item 70 of");
    assert_true(y[0] == 0);
}

static void the_plan_of_a_run_is_small(void **unused) {
    (void)unused;
    enum { ITEMS = 50000 };
    fw_tensor *items = malloc(ITEMS * sizeof *items);
    for (int i = 0; i < ITEMS; i++) {
        items[i] = fw_contiguous(NULL, FW_FLOAT32, SIZES(8));
        items[i].strides[0] = ITEMS;
    }
    fw_plan *plan = NULL;
    assert_int_equal(fw_plan_create("cat",
                                    ARGS(fw_arg_tensors(items, ITEMS), fw_arg_scalar(fw_int(0))),
                                    NULL, &plan),
                     FW_OK);
    assert_in_range(fw_plan_size(plan) + fw_plan_workspace_size(plan, NULL), 0, 2 * ITEMS);
    fw_plan_destroy(plan);
    free(items);
}

// out = cat([-x] * ITEMS), as two inner plans whose lists are temporaries.
static void lists_and_cat_work_inside_a_program(void **unused) {
    (void)unused;
    enum { ITEMS = 20, LENGTH = 3 };
    float x[LENGTH] = {1, 2, 3}, y[ITEMS * LENGTH];
    const fw_tensor input = fw_contiguous(x, FW_FLOAT32, SIZES(LENGTH)),
                    out = fw_contiguous(y, FW_FLOAT32, SIZES(ITEMS, LENGTH));
    fw_plan *plan = NULL;
    assert_int_equal(
        fw_plan_create("copy_", ARGS(fw_arg_tensor(&out), fw_arg_tensor(&input)), NULL, &plan),
        FW_OK);
    static fw_view inputs[ITEMS], negated[ITEMS];
    for (int i = 0; i < ITEMS; i++) {
        inputs[i] = fw_view_of(plan, 1);
        assert_int_equal(fw_make_temporary(plan, FW_FLOAT32, SIZES(LENGTH), &negated[i]), FW_OK);
    }
    fw_view result = fw_view_of(plan, 2);
    fw_reshape(&result, SIZES(COUNT(y)));
    assert_int_equal(
        fw_add_inner(plan, "_foreach_neg", ARGS(fw_arg_tensors(&inputs->tensor, ITEMS)), negated),
        FW_OK);
    assert_int_equal(
        fw_add_inner(plan, "cat", ARGS(fw_arg_tensors(&negated->tensor, ITEMS)), &result), FW_OK);
    assert_int_equal(fw_finish_program(fw_program_of(plan)), FW_OK);
    const guarded workspace = guard(fw_plan_workspace_size(plan, NULL));
    assert_int_equal(fw_plan_run(plan, (void *[]){y, x}, 2, workspace.start, workspace.size, NULL),
                     FW_OK);
    for (size_t i = 0; i < COUNT(y); i++)
        assert_true(y[i] == -x[i % LENGTH]);
    unguard(workspace);
    fw_plan_destroy(plan);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_item_lands_in_its_place),
                                       cmocka_unit_test(every_item_of_a_run_is_checked),
                                       cmocka_unit_test(the_plan_of_a_run_is_small),
                                       cmocka_unit_test(lists_and_cat_work_inside_a_program)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
