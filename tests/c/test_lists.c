// Operators on lists of tensors, and copies that are built from views.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

enum { ITEMS = 14 };

typedef struct {
    buffer buffers[ITEMS];
    fw_tensor items[ITEMS];
} list;

static void make_list(list *made, fw_dtype dtype, int64_t (*sizes)[2], layout layouts) {
    for (int i = 0; i < ITEMS; i++) {
        made->buffers[i] =
            make_buffer(dtype, 2, sizes[i], random_below(2) ? CONTIGUOUS : random_below(layouts));
        made->items[i] = made->buffers[i].tensor;
    }
}

static void free_list(const list *made) {
    for (int i = 0; i < ITEMS; i++)
        unguard(made->buffers[i].memory);
}

static void random_sizes(int64_t (*sizes)[2]) {
    static const int64_t lengths[] = {0, 1, 7, 33, 70, 200};
    for (int i = 0; i < ITEMS; i++) {
        sizes[i][0] = i == 3 ? 190 : PICK(lengths) / 4;
        sizes[i][1] = i == 3 ? 190 : PICK(lengths);
    }
}

// On a tier and a number of threads that the seed picks.
static void run_in_place(const char *name, const fw_arg *args, size_t count, uint64_t seed) {
    fw_tier tier = FW_TIER_PORTABLE + seed % (FW_TIER_COUNT - 1);
    while (!fw_tier_available(tier))
        tier--;
    fw_plan *plan = NULL;
    assert_int_equal(fw_plan_create(name, args, count, &(fw_options){.tier = tier}, &plan), FW_OK);
    void *data[6 * ITEMS + 2];
    size_t pointers = 0;
    for (const fw_arg *arg = args; arg < args + count; arg++) {
        for (size_t i = 0; arg->kind == FW_ARG_TENSORS && i < arg->as.tensors.count; i++)
            data[pointers++] = arg->as.tensors.items[i].data;
        if (arg->kind == FW_ARG_TENSOR)
            data[pointers++] = arg->as.tensor->data;
    }
    fw_runner *runner = NULL;
    assert_int_equal(fw_thread_pool_create(1 + (int)(seed % 3), &runner), FW_OK);
    const guarded workspace = guard(fw_plan_workspace_size(plan, runner));
    assert_int_equal(fw_plan_run(plan, data, pointers, workspace.start, workspace.size, runner),
                     FW_OK);
    unguard(workspace);
    fw_thread_pool_destroy(runner);
    fw_plan_destroy(plan);
}

static void assert_same_values(const fw_tensor *a, const fw_tensor *b) {
    double *first = read_all(a), *second = read_all(b);
    assert_int_equal(fw_element_count(a), fw_element_count(b));
    assert_memory_equal(first, second, (size_t)fw_element_count(a) * sizeof(double));
    free(first);
    free(second);
}

static void a_list_gives_what_its_items_would(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < case_count(12); seed++) {
        seed_random(seed);
        int64_t sizes[ITEMS][2];
        random_sizes(sizes);
        list self, end;
        make_list(&self, FW_FLOAT16 + seed % 4, sizes, EXPANDED);
        make_list(&end, FW_FLOAT16 + seed % 4, sizes, LAYOUT_COUNT);
        fw_scalar weights[ITEMS];
        fw_tensor wanted[ITEMS], norms[ITEMS];
        for (int i = 0; i < ITEMS; i++) {
            weights[i] = fw_float(random_between(0, 1));
            assert_int_equal(fw_call("lerp.Scalar",
                                     ARGS(fw_arg_tensor(&self.items[i]),
                                          fw_arg_tensor(&end.items[i]), fw_arg_scalar(weights[i])),
                                     &wanted[i], NULL),
                             FW_OK);
        }
        const fw_arg all = fw_arg_tensors(self.items, ITEMS), two = fw_arg_scalar(fw_int(2));
        run_in_place("_foreach_lerp_.ScalarList",
                     ARGS(all, fw_arg_tensors(end.items, ITEMS), fw_arg_scalars(weights, ITEMS)),
                     seed);
        assert_int_equal(
            fw_call("_foreach_norm.Scalar", ARGS(all, two, fw_arg_none()), norms, NULL), FW_OK);
        for (int i = 0; i < ITEMS; i++) {
            assert_same_values(&self.items[i], &wanted[i]);
            fw_free(wanted[i].data);
            assert_int_equal(fw_call("linalg_vector_norm",
                                     ARGS(fw_arg_tensor(&self.items[i]), two, fw_arg_none(),
                                          fw_arg_scalar(fw_bool(false)), fw_arg_none()),
                                     &wanted[i], NULL),
                             FW_OK);
            assert_same_values(&norms[i], &wanted[i]);
            fw_free(wanted[i].data);
            fw_free(norms[i].data);
        }
        free_list(&self);
        free_list(&end);
    }
}

static void items_that_share_memory_run_in_order(void **state) {
    (void)state;
    enum { LENGTH = 100000 };
    float *x = calloc(LENGTH, sizeof *x);
    const fw_tensor same = fw_contiguous(x, FW_FLOAT32, SIZES(LENGTH)),
                    items[] = {same, same, same};
    run_in_place("_foreach_add_.Scalar", ARGS(fw_arg_tensors(items, 3), fw_arg_scalar(fw_int(1))),
                 2);
    for (int i = 0; i < LENGTH; i++)
        assert_true(x[i] == 3);
    free(x);
}

enum { PARAMETER, GRADIENT, AVERAGE, SQUARE, ARRAYS };

// Its third step, with lr 0.1, betas 0.75 and 0.875, weight decay 0.5 and a gradient scaled by 4.
static void check_adamw(const list *lists, int item, double *const *before) {
    double *sizes = zeros_for(&lists[0].items[item]);
    for (int64_t i = fw_element_count(&lists[0].items[item]); i-- > 0;) {
        const double grad = before[GRADIENT][i] /= 4;
        const double average = before[AVERAGE][i] += (grad - before[AVERAGE][i]) / 4;
        const double square = before[SQUARE][i] += (grad * grad - before[SQUARE][i]) / 8;
        const double scale = 0.1 / (1 - pow(0.75, 3)) / (sqrt(square / (1 - pow(0.875, 3))) + 0.5);
        before[PARAMETER][i] = before[PARAMETER][i] * 0.95 - average * scale;
        sizes[i] = 8;
    }
    for (int array = 0; array < ARRAYS; array++) {
        assert_near(&lists[array].items[item], before[array], sizes, 2);
        free(before[array]);
    }
    free(sizes);
}

static void fused_adamw_honours_every_arrays_strides(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < case_count(12); seed++) {
        seed_random(seed);
        int64_t sizes[ITEMS][2];
        random_sizes(sizes);
        list lists[ARRAYS];
        fw_arg all[ARRAYS];
        double *before[ITEMS][ARRAYS];
        for (int array = 0; array < ARRAYS; array++) {
            make_list(&lists[array], FW_FLOAT16 + seed / 3 % 4, sizes, EXPANDED);
            all[array] = fw_arg_tensors(lists[array].items, ITEMS);
        }
        assert_int_equal(fw_call("_foreach_abs_", &all[SQUARE], 1, NULL, NULL), FW_OK);
        float three = 3, four = 4;
        fw_tensor steps[ITEMS], scale = fw_contiguous(&four, FW_FLOAT32, 0, NULL);
        for (int i = 0; i < ITEMS; i++) {
            steps[i] = fw_contiguous(&three, FW_FLOAT32, 0, NULL);
            for (int array = 0; array < ARRAYS; array++)
                before[i][array] = read_all(&lists[array].items[i]);
        }
        const fw_arg no = fw_arg_scalar(fw_bool(false)), half = fw_arg_scalar(fw_float(0.5));
        run_in_place("_fused_adamw_",
                     ARGS(all[0], all[1], all[2], all[3], fw_arg_tensors(NULL, 0),
                          fw_arg_tensors(steps, ITEMS), fw_arg_scalar(fw_float(0.1)),
                          fw_arg_scalar(fw_float(0.75)), fw_arg_scalar(fw_float(0.875)), half, half,
                          no, no, fw_arg_tensor(&scale), fw_arg_none()),
                     seed);
        for (int i = 0; i < ITEMS; i++)
            check_adamw(lists, i, before[i]);
        for (int array = 0; array < ARRAYS; array++)
            free_list(&lists[array]);
    }
}

static void cat_lays_its_items_side_by_side(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < case_count(24); seed++) {
        seed_random(seed);
        const int axis = (int)random_below(2);
        int64_t sizes[ITEMS][2], whole[2] = {0};
        random_sizes(sizes);
        whole[!axis] = 1 + random_below(60);
        for (int i = 0; i < ITEMS; i++) {
            sizes[i][!axis] = whole[!axis];
            whole[axis] += sizes[i][axis] = seed % 6 == 0 && i == 3 ? 3000 : sizes[i][axis];
        }
        list pieces;
        make_list(&pieces, seed % FW_DTYPE_COUNT, sizes, seed % 2 ? LAYOUT_COUNT : CHANNELS_LAST);
        const buffer out = make_buffer(seed % FW_DTYPE_COUNT, 2, whole,
                                       seed % 2 ? random_below(EXPANDED) : CONTIGUOUS);
        run_in_place("cat.out",
                     ARGS(fw_arg_tensors(pieces.items, ITEMS), fw_arg_scalar(fw_int(axis)),
                          fw_arg_tensor(&out.tensor)),
                     seed);
        fw_tensor place = out.tensor;
        for (int i = 0; i < ITEMS; i++) {
            place.sizes[axis] = sizes[i][axis];
            assert_same_values(&place, &pieces.items[i]);
            place.data = (char *)place.data +
                         sizes[i][axis] * place.strides[axis] * (int64_t)fw_dtype_size(place.dtype);
        }
        unguard(out.memory);
        free_list(&pieces);
    }
}

typedef enum { FLIP, ROLL, TRIL, MOVES } move;

static void flips_rolls_and_triangles_pick_the_right_elements(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < case_count(150); seed++) {
        seed_random(seed);
        const move kind = seed % MOVES;
        const fw_dtype dtype = random_below(FW_DTYPE_COUNT);
        const int64_t rows = 1 + random_below(20), columns = 1 + random_below(150),
                      shift = random_below(41) - 20;
        const buffer x = make_buffer(dtype, SIZES(3, rows, columns), random_below(LAYOUT_COUNT)),
                     out = make_buffer(dtype, SIZES(3, rows, columns), random_below(EXPANDED));
        const fw_arg from = fw_arg_tensor(&x.tensor), to = fw_arg_tensor(&out.tensor),
                     dims = fw_arg_ints((int64_t[]){1, -1}, 2);
        if (kind == ROLL)
            run_everywhere("roll.out", ARGS(from, fw_arg_ints((int64_t[]){1, shift}, 2), dims, to),
                           &out);
        else
            run_everywhere(kind == FLIP ? "flip.out" : "tril.out",
                           ARGS(from, kind == FLIP ? dims : fw_arg_scalar(fw_int(shift)), to),
                           &out);
        for (int64_t i = 0; i < 3 * rows * columns; i++) {
            const int64_t row = i / columns % rows, column = i % columns,
                          matrix = i - row * columns - column;
            const int64_t source = kind == TRIL   ? i
                                   : kind == FLIP ? matrix + (rows - row) * columns - 1 - column
                                                  : matrix + (row + rows - 1) % rows * columns +
                                                        (column - shift + 20 * columns) % columns;
            const double complex wanted =
                kind == TRIL && column - row > shift
                    ? 0
                    : read_number(dtype, element_at(&x.tensor, &x.tensor, source));
            assert_true(read_number(dtype, element_at(&out.tensor, &out.tensor, i)) == wanted);
        }
        unguard(x.memory);
        unguard(out.memory);
    }
}

static void bad_lists_are_refused_before_anything_is_written(void **state) {
    (void)state;
    float values[] = {1, 2, 3, 4};
    const fw_tensor pair = fw_contiguous(values, FW_FLOAT32, SIZES(2)),
                    other = fw_contiguous(values + 2, FW_FLOAT32, SIZES(2)),
                    straddling = fw_contiguous(values + 1, FW_FLOAT32, SIZES(2)),
                    longer = fw_contiguous(values, FW_FLOAT32, SIZES(3));
    const fw_arg both = fw_arg_tensors((fw_tensor[]){pair, other}, 2);
    assert_refused(fw_call("_foreach_mul_.List", ARGS(both, fw_arg_tensors(&pair, 1)), NULL, NULL),
                   FW_ERROR_PARAMETER, "`other` has 1 items, not 2");
    assert_refused(fw_call("_foreach_mul_.List", ARGS(both, fw_arg_tensors(NULL, 2)), NULL, NULL),
                   FW_ERROR_POINTER, "`other` is null");
    assert_refused(fw_call("_foreach_mul_.List",
                           ARGS(both, fw_arg_tensors((fw_tensor[]){pair, longer}, 2)), NULL, NULL),
                   FW_ERROR_PARAMETER, "in item 1");
    assert_refused(fw_call("_foreach_mul_.List",
                           ARGS(both, fw_arg_tensors((fw_tensor[]){pair, straddling}, 2)), NULL,
                           NULL),
                   FW_ERROR_OVERLAP, "overwrite");
    assert_refused(fw_call("_foreach_neg.out",
                           ARGS(both, fw_arg_tensors((fw_tensor[]){other, pair}, 2)), NULL, NULL),
                   FW_ERROR_OVERLAP, "another item");
    assert_refused(fw_call("_foreach_neg_", ARGS(fw_arg_tensors(NULL, 0)), NULL, NULL),
                   FW_ERROR_PARAMETER, "is empty");
    assert_refused(fw_call("fatwood::copy", NULL, 0, NULL, NULL), FW_ERROR_NOT_FOUND, "no such");
    assert_memory_equal(values, ((float[]){1, 2, 3, 4}), sizeof values);
}

static void a_class_out_of_range_is_refused(void **state) {
    (void)state;
    float scores[] = {-1, -2, -3, -4};
    int64_t classes[] = {1, 0};
    const fw_tensor x = fw_contiguous(scores, FW_FLOAT32, SIZES(2, 2)),
                    target = fw_contiguous(classes, FW_INT64, SIZES(2));
    const fw_arg args[] = {fw_arg_tensor(&x), fw_arg_tensor(&target), fw_arg_none(),
                           fw_arg_scalar(fw_int(1)), fw_arg_scalar(fw_int(-100))};
    fw_tensor results[2];
    assert_int_equal(fw_call("nll_loss_forward", args, COUNT(args), results, NULL), FW_OK);
    assert_true(*(float *)results[0].data == 2.5F && *(float *)results[1].data == 2);
    fw_free(results[0].data);
    fw_free(results[1].data);
    classes[1] = 2;
    assert_refused(fw_call("nll_loss_forward", args, COUNT(args), results, NULL), FW_ERROR_VALUE,
                   "Target 2 is out of bounds");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_list_gives_what_its_items_would),
        cmocka_unit_test(items_that_share_memory_run_in_order),
        cmocka_unit_test(fused_adamw_honours_every_arrays_strides),
        cmocka_unit_test(cat_lays_its_items_side_by_side),
        cmocka_unit_test(flips_rolls_and_triangles_pick_the_right_elements),
        cmocka_unit_test(bad_lists_are_refused_before_anything_is_written),
        cmocka_unit_test(a_class_out_of_range_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
