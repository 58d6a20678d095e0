// Gathering, scattering and masks, against loops over the elements.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

static fw_arg tensor_of(const buffer *made) { return fw_arg_tensor(&made->tensor); }
static fw_arg number(int64_t value) { return fw_arg_scalar(fw_int(value)); }

static buffer any_layout(fw_dtype dtype, int rank, const int64_t *sizes, bool written) {
    return make_buffer(dtype, rank, sizes,
                       random_below(2) ? CONTIGUOUS
                                       : random_below(written ? EXPANDED : LAYOUT_COUNT));
}

static buffer make_indices(int rank, const int64_t *sizes, int64_t least, int64_t bound) {
    const buffer made = any_layout(random_below(4) ? FW_INT64 : FW_INT32, rank, sizes, false);
    for (int64_t i = 0; i < fw_element_count(&made.tensor); i++) {
        const int64_t index = least + random_below(bound - least);
        memcpy(element_at(&made.tensor, &made.tensor, i), &index, fw_dtype_size(made.tensor.dtype));
    }
    return made;
}

static int64_t index_at(const buffer *indices, const fw_tensor *shape, int64_t position) {
    return read_integer(indices->tensor.dtype, element_at(&indices->tensor, shape, position));
}

static void assert_same(const buffer *a, int64_t i, const buffer *b, int64_t j) {
    assert_true(memcmp(element_at(&a->tensor, &a->tensor, i), element_at(&b->tensor, &b->tensor, j),
                       fw_dtype_size(a->tensor.dtype)) == 0);
}

// A table [outer, size, inner], and `picked` [outer, count, inner] with its indices.
typedef struct {
    int64_t outer, size, count, inner;
    bool slices; // There is one index for each place along the axis.
    buffer table, picked, index;
} problem;

static problem make_problem(uint64_t seed, fw_dtype dtype) {
    static const int64_t inners[] = {1, 1, 3, 5, 9, 16, 75, 300};
    problem p = {1 + random_below(3), 1 + random_below(12), random_below(40), PICK(inners),
                 .slices = random_below(2)};
    if (seed % 25 == 0) {
        p.outer = 1;
        p.inner = seed % 50 ? 17 : 9001;
        p.count = 70000 / p.inner;
    }
    // Many short lines, which share a pattern if they share their indices.
    if (seed % 5 == 1) {
        p.outer = 100 + random_below(seed % 2 ? 300 : 5000);
        p.count = 1 + random_below(6);
        p.inner = seed % 3 ? 1 : 1 + random_below(9);
    }
    p.table = any_layout(dtype, SIZES(p.outer, p.size, p.inner), true);
    p.picked = any_layout(dtype, SIZES(p.outer, p.count, p.inner), true);
    p.index = p.slices ? make_indices(SIZES(p.count), 0, p.size)
                       : make_indices(3, p.picked.tensor.sizes, 0, p.size);
    return p;
}

static int64_t place_in_table(const problem *p, int64_t i) {
    const int64_t index =
        index_at(&p->index, &p->index.tensor, p->slices ? i / p->inner % p->count : i);
    return (i / p->inner / p->count * p->size + index) * p->inner + i % p->inner;
}

static void release(const problem *p) {
    unguard(p->table.memory);
    unguard(p->picked.memory);
    unguard(p->index.memory);
}

static void gathers_pick_their_elements(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < case_count(150); seed++) {
        seed_random(seed);
        const problem p = make_problem(seed, random_below(FW_DTYPE_COUNT));
        const fw_arg table = tensor_of(&p.table), index = tensor_of(&p.index),
                     out = tensor_of(&p.picked);
        if (p.slices)
            run_everywhere("index_select.out", ARGS(table, number(1), index, out), &p.picked);
        else
            run_everywhere("gather.out", ARGS(table, number(-2), index, number(0), out), &p.picked);
        for (int64_t i = 0; i < fw_element_count(&p.picked.tensor); i++)
            assert_same(&p.picked, i, &p.table, place_in_table(&p, i));
        release(&p);
    }
}

typedef enum { REPLACE, ADD, MULTIPLY } combination;

static void scatter(const problem *p, combination how, int64_t alpha) {
    const fw_arg table = tensor_of(&p->table), index = tensor_of(&p->index),
                 source = tensor_of(&p->picked);
    if (p->slices)
        run_everywhere("index_add_", ARGS(table, number(1), index, source, number(alpha)),
                       &p->table);
    else if (how == MULTIPLY)
        run_everywhere("scatter_.reduce",
                       ARGS(table, number(1), index, source, fw_arg_text("multiply")), &p->table);
    else
        run_everywhere(how == ADD ? "scatter_add_" : "scatter_.src",
                       ARGS(table, number(1), index, source), &p->table);
}

// Halves are rounded once, at the end.
static void scatters_combine_in_order(void **state) {
    (void)state;
    static const fw_dtype dtypes[] = {FW_INT16,   FW_FLOAT16, FW_BFLOAT16,
                                      FW_FLOAT32, FW_FLOAT32, FW_FLOAT64};
    for (uint64_t seed = 0; seed < case_count(200); seed++) {
        seed_random(seed);
        const fw_dtype dtype = PICK(dtypes);
        const problem p = make_problem(seed, dtype);
        const combination how = p.slices ? ADD : random_below(p.count < 40 ? 3 : 2);
        const int64_t alpha = p.slices && random_below(2) ? -2 : 1;
        double *wanted = read_all(&p.table.tensor), *source = read_all(&p.picked.tensor);
        for (int64_t i = 0; i < fw_element_count(&p.picked.tensor); i++) {
            double *to = &wanted[place_in_table(&p, i)];
            *to = how == REPLACE ? source[i]
                  : how == ADD   ? *to + (double)alpha * source[i]
                                 : *to * source[i];
            *to = dtype == FW_INT16     ? (int16_t)(int64_t)*to
                  : dtype == FW_FLOAT64 ? *to
                                        : (float)*to;
        }
        scatter(&p, how, alpha);
        double *got = read_all(&p.table.tensor);
        for (int64_t i = 0; i < fw_element_count(&p.table.tensor); i++)
            assert_true(got[i] ==
                        (dtype == FW_INT16 ? wanted[i] : creal(round_to(dtype, wanted[i]))));
        free(got);
        free(wanted);
        free(source);
        release(&p);
    }
}

static void an_embedding_skips_its_padding_and_may_average(void **state) {
    (void)state;
    float rows[] = {1, 2, 3, 4, 5, 6, 7, 8};
    int32_t words[] = {2, 0, 2, 1};
    const fw_tensor gradient = fw_contiguous(rows, FW_FLOAT32, SIZES(2, 2, 2)),
                    indices = fw_contiguous(words, FW_INT32, SIZES(2, 2));
    const float wanted[2][8] = {{0, 0, 7, 8, 6, 8, 0, 0}, {0, 0, 7, 8, 3, 4, 0, 0}};
    for (int averages = 0; averages < 2; averages++) {
        fw_tensor result;
        assert_int_equal(fw_call("embedding_dense_backward",
                                 ARGS(fw_arg_tensor(&gradient), fw_arg_tensor(&indices), number(4),
                                      number(0), number(averages)),
                                 &result, NULL),
                         FW_OK);
        assert_memory_equal(result.data, wanted[averages], sizeof rows);
        fw_free(result.data);
    }
}

// x[i, :, j, k] has the picks first.
static void several_indices_broadcast_and_wrap(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < case_count(40); seed++) {
        seed_random(seed);
        const int64_t s[] = {3, 1 + random_below(4), 5, 2},
                      count = seed ? 1 + random_below(30) : 9000;
        const buffer x = any_layout(random_below(FW_DTYPE_COUNT), 4, s, false),
                     out = any_layout(x.tensor.dtype, SIZES(2, count, s[1]), true);
        const buffer indices[] = {make_indices(SIZES(2, 1), -3, 3),
                                  make_indices(SIZES(count), -5, 5),
                                  make_indices(SIZES(2, count), -2, 2)};
        const fw_tensor items[] = {
            indices[0].tensor, {.flags = FW_TENSOR_ABSENT}, indices[1].tensor, indices[2].tensor};
        run_everywhere("index.Tensor_out",
                       ARGS(tensor_of(&x), fw_arg_tensors(items, 4), tensor_of(&out)), &out);
        for (int64_t at = 0; at < fw_element_count(&out.tensor); at++) {
            const int64_t i = index_at(&indices[0], &items[3], at / s[1]),
                          j = index_at(&indices[1], &items[3], at / s[1]),
                          k = index_at(&indices[2], &items[3], at / s[1]);
            assert_same(&out, at, &x,
                        (((i + 3) % 3 * s[1] + at % s[1]) * 5 + (j + 5) % 5) * 2 + (k + 2) % 2);
        }
        for (size_t i = 0; i < COUNT(indices); i++)
            unguard(indices[i].memory);
        unguard(x.memory);
        unguard(out.memory);
    }
}

// Returns the positions of the elements that it leaves set.
static int64_t *thin_out(const fw_tensor *mask, int64_t *count) {
    static const double shares[] = {0, 0.002, 0.3, 0.97, 1};
    const double share = PICK(shares);
    const int64_t elements = fw_element_count(mask);
    int64_t *set = calloc(elements, sizeof *set);
    for (int64_t i = 0; i < elements; i++) {
        void *element = element_at(mask, mask, i);
        if (random_between(0, 1) >= share)
            memset(element, 0, fw_dtype_size(mask->dtype));
        else if (mask->dtype == FW_BOOL)
            *(uint8_t *)element = 1 << random_below(8);
    }
    for (int64_t i = *count = 0; i < elements; i++)
        if (read_number(mask->dtype, element_at(mask, mask, i)) != 0)
            set[(*count)++] = i;
    return set;
}

static void masks_give_their_elements_in_order(void **state) {
    (void)state;
    static const int64_t shapes[][3] = {{1, 1, 5},   {3, 4, 5},    {2, 3, 2049},
                                        {700, 9, 3}, {1, 2048, 2}, {2, 47, 41}};
    for (uint64_t seed = 0; seed < case_count(90); seed++) {
        seed_random(seed);
        const int64_t *s = seed ? PICK(shapes) : (const int64_t[]){7, 200, 201};
        const buffer mask =
            any_layout(seed % 2 ? random_below(FW_DTYPE_COUNT) : FW_BOOL, 3, s, false);
        int64_t count = 0, *set = thin_out(&mask.tensor, &count);
        const buffer places = any_layout(FW_INT64, SIZES(count, 3), true),
                     x = any_layout(FW_INT16, 3, s, false),
                     out = any_layout(FW_INT16, SIZES(count), true);
        run_everywhere("nonzero.out", ARGS(tensor_of(&mask), tensor_of(&places)), &places);
        for (int64_t i = 0; i < 3 * count; i++)
            assert_int_equal(index_at(&places, &places.tensor, i),
                             set[i / 3] / ((int64_t[]){s[1] * s[2], s[2], 1})[i % 3] % s[i % 3]);
        if (seed % 4 == 0)
            run_everywhere("masked_select.out",
                           ARGS(tensor_of(&x), tensor_of(&mask), tensor_of(&out)), &out);
        else if (seed % 2 == 0)
            run_everywhere("index.Tensor_out",
                           ARGS(tensor_of(&x), fw_arg_tensors(&mask.tensor, 1), tensor_of(&out)),
                           &out);
        for (int64_t i = 0; i < count && seed % 2 == 0; i++)
            assert_same(&out, i, &x, set[i]);
        free(set);
        unguard(mask.memory);
        unguard(places.memory);
        unguard(x.memory);
        unguard(out.memory);
    }
}

static void a_plan_is_for_the_mask_that_it_counted(void **state) {
    (void)state;
    bool flags[] = {true, false, true, false};
    int64_t places[2] = {-1, -1};
    fw_tensor mask = fw_contiguous(flags, FW_BOOL, SIZES(4));
    fw_plan *plan = NULL;
    assert_int_equal(fw_plan_create("nonzero", ARGS(fw_arg_tensor(&mask)), NULL, &plan), FW_OK);
    assert_true(fw_plan_depends_on_data(plan));
    assert_int_equal(fw_plan_output(plan, 0)->sizes[0], 2);
    const guarded workspace = guard(fw_plan_workspace_size(plan, NULL));
    void *const data[] = {flags, places};
    flags[1] = true;
    assert_refused(fw_plan_run(plan, data, 2, workspace.start, workspace.size, NULL),
                   FW_ERROR_VALUE, "has changed");
    assert_int_equal(places[0], -1);
    flags[0] = false;
    assert_int_equal(fw_plan_run(plan, data, 2, workspace.start, workspace.size, NULL), FW_OK);
    unguard(workspace);
    assert_memory_equal(places, ((int64_t[]){1, 2}), sizeof places);
    fw_plan_destroy(plan);
    mask.data = NULL;
    assert_refused(fw_plan_create("nonzero", ARGS(fw_arg_tensor(&mask)), NULL, &plan),
                   FW_ERROR_POINTER, "`self` is null");
}

static void a_stray_index_is_refused_before_anything_is_written(void **state) {
    (void)state;
    static const int64_t strays[] = {3, -4, INT64_MAX, INT64_MIN};
    for (size_t i = 0; i < COUNT(strays); i++) {
        float values[] = {1, 2, 3}, results[] = {7, 7, 7};
        int64_t places[] = {0, 1, strays[i]};
        const fw_tensor x = fw_contiguous(values, FW_FLOAT32, SIZES(3)),
                        y = fw_contiguous(results, FW_FLOAT32, SIZES(3)),
                        picks = fw_contiguous(places, FW_INT64, SIZES(3));
        const fw_arg from = fw_arg_tensor(&x), to = fw_arg_tensor(&y),
                     index = fw_arg_tensor(&picks), zero = number(0);
        const char *text = "is out of bounds for dimension 0 with size 3";
        assert_refused(fw_call("index_select.out", ARGS(from, zero, index, to), NULL, NULL),
                       FW_ERROR_VALUE, text);
        assert_refused(
            fw_call("index.Tensor_out", ARGS(from, fw_arg_tensors(&picks, 1), to), NULL, NULL),
            FW_ERROR_VALUE, text);
        assert_refused(fw_call("scatter.src_out", ARGS(from, zero, index, from, to), NULL, NULL),
                       FW_ERROR_VALUE, text);
        assert_refused(fw_call("index_add_", ARGS(to, zero, index, from, number(1)), NULL, NULL),
                       FW_ERROR_VALUE, text);
        assert_memory_equal(results, ((float[]){7, 7, 7}), sizeof results);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gathers_pick_their_elements),
        cmocka_unit_test(scatters_combine_in_order),
        cmocka_unit_test(an_embedding_skips_its_padding_and_may_average),
        cmocka_unit_test(several_indices_broadcast_and_wrap),
        cmocka_unit_test(masks_give_their_elements_in_order),
        cmocka_unit_test(a_plan_is_for_the_mask_that_it_counted),
        cmocka_unit_test(a_stray_index_is_refused_before_anything_is_written)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
