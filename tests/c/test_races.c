// Calls whose input another thread keeps changing. Stale values are fine. The guard pages round the
// tensors and the workspace, and the sanitizers, catch an access out of bounds.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "aten/plan.h"
#include "harness.h"
#include "program/executor.h"

// Flips an input between two contents.
typedef struct {
    guarded input, contents[2];
    atomic_bool stops;
} writer;

// ThreadSanitizer does not see these stores, whose race is the point.
__attribute__((no_sanitize("thread"))) static void rewrite(const writer *self, int which) {
    const guarded from = self->contents[which];
    for (size_t i = 0; i < from.size / sizeof(uint64_t); i++)
        ((volatile uint64_t *)self->input.start)[i] = ((const uint64_t *)from.start)[i];
}

static void *keep_rewriting(void *context) {
    const writer *self = context;
    for (int which = 1; !atomic_load(&self->stops); which = !which)
        rewrite(self, which);
    return NULL;
}

// This stands in for the other thread, and so cannot miss its moment: it changes the input just
// before one of the program's phases.
typedef struct {
    const writer *input;
    int phases, moment;
} interrupter;

static void run_in_turn(void *context, int workers, fw_work *work, void *job) {
    (void)context;
    for (int worker = 0; worker < workers; worker++)
        work(job, worker);
}

static fw_status run_interrupted(const fw_plan *plan, const fw_memory *memory,
                                 const fw_runner *runner, interrupter *self) {
    fw_program part = *fw_program_of(plan);
    self->phases = part.in_order.count;
    part.in_order.count = self->moment;
    FW_TRY(fw_run_program(&part, memory, true, runner));
    rewrite(self->input, 1);
    part.in_order = (fw_schedule){part.in_order.phases + self->moment, self->phases - self->moment};
    return fw_run_program(&part, memory, true, runner);
}

enum { MOST_TENSORS = 8 };

typedef struct {
    const char *name;
    const fw_arg *args;
    size_t count;
    const char *refusal;                     // Part of the only message that it may fail with.
    void (*check)(const fw_tensor *results); // Optional: what still holds if it succeeds.
} call;

static fw_status try_call(const call *what, fw_tier tier, interrupter *interruption) {
    const fw_runner *runner = &(fw_runner){run_in_turn, NULL, interruption ? 2 : 1};
    fw_plan *plan = NULL;
    assert_int_equal(
        fw_plan_create(what->name, what->args, what->count, &(fw_options){.tier = tier}, &plan),
        FW_OK);
    void *data[MOST_TENSORS];
    size_t count = 0, outputs = 0;
    for (const fw_arg *arg = what->args; arg < what->args + what->count; arg++) {
        for (size_t i = 0; arg->kind == FW_ARG_TENSORS && i < arg->as.tensors.count; i++)
            data[count++] = arg->as.tensors.items[i].data;
        if (arg->kind == FW_ARG_TENSOR)
            data[count++] = arg->as.tensor->data;
    }
    fw_tensor results[MOST_TENSORS];
    guarded memory[MOST_TENSORS];
    for (const fw_tensor *output; (output = fw_plan_output(plan, outputs)); outputs++) {
        memory[outputs] = guard(fw_element_count(output) * fw_dtype_size(output->dtype));
        results[outputs] = *output;
        data[count++] = results[outputs].data = memory[outputs].start;
    }
    const guarded workspace = guard(fw_plan_workspace_size(plan, runner));
    const fw_status status =
        interruption ? run_interrupted(plan, &(fw_memory){data, fw_align(workspace.start)}, runner,
                                       interruption)
                     : fw_plan_run(plan, data, count, workspace.start, workspace.size, runner);
    if (status != FW_OK && !(what->refusal && strstr(fw_last_error(), what->refusal)))
        fail_msg("%s", fw_last_error());
    if (status == FW_OK && what->check)
        what->check(results);
    unguard(workspace);
    while (outputs > 0)
        unguard(memory[--outputs]);
    fw_plan_destroy(plan);
    return status;
}

// Changes `input` to `other` before each phase in turn, and then back and forth on a thread.
// Returns whether a kernel, and not the inspection, refused one of the first kind of run.
static bool race(call what, const buffer *input, const buffer *other) {
    enum { THREADED_RUNS = 6 };
    writer flips = {input->memory, {copy_buffer(input).memory, other->memory}, false};
    assert_int_equal(try_call(&what, FW_TIER_DEFAULT, NULL), FW_OK);
    bool caught = false;
    for (interrupter at = {&flips, 1, 0}; at.moment < at.phases; at.moment++) {
        caught |= try_call(&what, FW_TIER_DEFAULT, &at) != FW_OK &&
                  strstr(fw_last_error(), "during the call");
        rewrite(&flips, 0);
    }
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, keep_rewriting, &flips), 0);
    for (fw_tier tier = FW_TIER_PORTABLE; tier < FW_TIER_COUNT; tier++)
        for (uint64_t run = 0; run < case_count(THREADED_RUNS) && fw_tier_available(tier); run++)
            try_call(&what, tier, NULL);
    atomic_store(&flips.stops, true);
    pthread_join(thread, NULL);
    rewrite(&flips, 0);
    unguard(flips.contents[0]);
    return caught;
}

#define TENSOR(name) fw_arg_tensor(&(name).tensor)
#define INTEGER(value) fw_arg_scalar(fw_int(value))

// Enough for a line to be shared among threads, and for each phase to have two workers.
enum { ROWS = 2048, COLUMNS = 32 + 8, LONG = ROWS * COLUMNS };

static buffer make_indices(int rank, const int64_t *sizes, int64_t low, int64_t high) {
    const buffer made = make_buffer(FW_INT64, rank, sizes, CONTIGUOUS);
    for (int64_t i = fw_element_count(&made.tensor); i-- > 0;)
        ((int64_t *)made.tensor.data)[i] = low + random_below(high - low);
    return made;
}

// All are far out of range, on either side.
static buffer make_strays(const buffer *like) {
    const buffer made = make_indices(like->tensor.rank, like->tensor.sizes, 1L << 40, 1L << 41);
    for (int64_t i = 0; i < fw_element_count(&made.tensor); i += 2)
        ((int64_t *)made.tensor.data)[i] *= -1;
    return made;
}

static void release(const buffer *buffers, size_t count) {
    for (size_t i = 0; i < count; i++)
        unguard(buffers[i].memory);
}
#define RELEASE(...) release((buffer[]){__VA_ARGS__}, COUNT(((buffer[]){__VA_ARGS__})))

static void check_positions_differ(const fw_tensor *results) {
    bool *seen = calloc(LONG, sizeof *seen);
    for (int64_t i = fw_element_count(&results[1]); i-- > 0;) {
        const int64_t position = ((const int64_t *)results[1].data)[i];
        assert_in_range(position, 0, LONG - 1);
        assert_false(seen[position]);
        seen[position] = true;
    }
    free(seen);
}

static void sorting_gives_a_permutation(void **state) {
    (void)state;
    static const fw_dtype dtypes[] = {FW_FLOAT32, FW_FLOAT64};
    for (size_t i = 0; i < COUNT(dtypes); i++) {
        const buffer x = make_buffer(dtypes[i], SIZES(LONG), CONTIGUOUS), other = copy_buffer(&x);
        // Its keys lie in a narrow range, and the other's all over.
        for (size_t at = 0; at < x.memory.size; at++)
            if (at % fw_dtype_size(dtypes[i]) >= 2)
                x.memory.start[at] = 0x3F;
        const fw_arg zero = INTEGER(0);
        race((call){"sort", ARGS(TENSOR(x), zero, zero), NULL, check_positions_differ}, &x, &other);
        race((call){"topk", ARGS(TENSOR(x), INTEGER(50), zero, zero, zero), NULL,
                    check_positions_differ},
             &x, &other);
        RELEASE(x, other);
    }
}

// The call fails if its indices go out of range, and succeeds if they only change.
static void race_indices(const char *name, const fw_arg *args, size_t count, const buffer *indices,
                         int64_t size) {
    const buffer strays = make_strays(indices),
                 others = make_indices(indices->tensor.rank, indices->tensor.sizes, 0, size);
    assert_true(race((call){name, args, count, "out of bounds", NULL}, indices, &strays));
    race((call){name, args, count, NULL, NULL}, indices, &others);
    RELEASE(strays, others);
}

static void indices_are_checked_as_they_are_used(void **state) {
    (void)state;
    const buffer x = make_buffer(FW_FLOAT32, SIZES(ROWS, COLUMNS), CONTIGUOUS),
                 each = make_indices(SIZES(ROWS, COLUMNS), 0, COLUMNS),
                 rows = make_indices(SIZES(ROWS), 0, COLUMNS),
                 cube = make_buffer(FW_FLOAT32, SIZES(COLUMNS, COLUMNS, COLUMNS), CONTIGUOUS);
    const fw_tensor three[] = {each.tensor, each.tensor, each.tensor};
    const fw_arg zero = INTEGER(0), one = INTEGER(1);
    race_indices("gather", ARGS(TENSOR(x), one, TENSOR(each), zero), &each, COLUMNS);
    race_indices("gather", ARGS(TENSOR(x), zero, TENSOR(each), zero), &each, ROWS);
    race_indices("index_select", ARGS(TENSOR(x), zero, TENSOR(rows)), &rows, ROWS);
    race_indices("index.Tensor", ARGS(TENSOR(cube), fw_arg_tensors(three, 3)), &each, COLUMNS);
    race_indices("scatter.src", ARGS(TENSOR(x), one, TENSOR(each), TENSOR(x)), &each, COLUMNS);
    race_indices("scatter_add", ARGS(TENSOR(x), zero, TENSOR(each), TENSOR(x)), &each, ROWS);
    race_indices("index_add", ARGS(TENSOR(x), zero, TENSOR(rows), TENSOR(x), one), &rows, ROWS);
    race_indices("embedding_dense_backward",
                 ARGS(TENSOR(x), TENSOR(rows), INTEGER(ROWS), INTEGER(-1), one), &rows, ROWS);
    RELEASE(x, each, rows, cube);
}

static void classes_are_checked_as_they_are_used(void **state) {
    (void)state;
    enum { SAMPLES = 8192, CLASSES = 5 };
    const buffer x = make_buffer(FW_FLOAT32, SIZES(SAMPLES, CLASSES), CONTIGUOUS),
                 targets = make_indices(SIZES(SAMPLES), 0, CLASSES),
                 weights = make_buffer(FW_FLOAT32, SIZES(CLASSES), CONTIGUOUS),
                 number = make_buffer(FW_FLOAT32, 0, NULL, CONTIGUOUS);
    const fw_arg mean = INTEGER(1), ignored = INTEGER(-100);
    race_indices("nll_loss_forward",
                 ARGS(TENSOR(x), TENSOR(targets), TENSOR(weights), INTEGER(0), ignored), &targets,
                 CLASSES);
    // A mean reads each target once, so there is no moment between the check and the use.
    const buffer strays = make_strays(&targets);
    race((call){"nll_loss_forward",
                ARGS(TENSOR(x), TENSOR(targets), TENSOR(weights), mean, ignored), "out of bounds",
                NULL},
         &targets, &strays);
    race_indices("nll_loss_backward",
                 ARGS(TENSOR(number), TENSOR(x), TENSOR(targets), TENSOR(weights), mean, ignored,
                      TENSOR(number)),
                 &targets, CLASSES);
    RELEASE(x, targets, strays, weights, number);
}

static void max_pooling_adds_only_inside_its_result(void **state) {
    (void)state;
    enum { CHANNELS = 8, SIDE = 128 };
    for (layout kind = CONTIGUOUS; kind <= CHANNELS_LAST; kind++) {
        const buffer x = make_buffer(FW_FLOAT32, SIZES(1, CHANNELS, SIDE, SIDE), kind),
                     pooled = make_buffer(FW_FLOAT32, SIZES(1, CHANNELS, SIDE / 2, SIDE / 2), kind),
                     indices = make_buffer(FW_INT64, 4, pooled.tensor.sizes, kind),
                     strays = make_strays(&indices);
        const fw_arg two = fw_arg_ints((int64_t[]){2, 2}, 2),
                     none = fw_arg_ints((int64_t[]){0, 0}, 2),
                     one = fw_arg_ints((int64_t[]){1, 1}, 2);
        assert_int_equal(fw_call("max_pool2d_with_indices.out",
                                 ARGS(TENSOR(x), two, two, none, one, INTEGER(0), TENSOR(pooled),
                                      TENSOR(indices)),
                                 NULL, NULL),
                         FW_OK);
        race((call){"max_pool2d_with_indices_backward",
                    ARGS(TENSOR(pooled), TENSOR(x), two, two, none, one, INTEGER(0),
                         TENSOR(indices)),
                    "out of range", NULL},
             &indices, &strays);
        RELEASE(x, pooled, indices, strays);
    }
}

static void check_indices_rise(const fw_tensor *results) {
    const int64_t *indices = results->data;
    for (int64_t i = 0; i < results->sizes[0]; i++)
        assert_in_range(indices[i], i ? indices[i - 1] + 1 : 0, LONG - 1);
}

static void masks_give_as_many_as_were_counted(void **state) {
    (void)state;
    const buffer x = make_buffer(FW_FLOAT32, SIZES(LONG), CONTIGUOUS),
                 mask = make_buffer(FW_BOOL, SIZES(LONG), CONTIGUOUS), other = copy_buffer(&mask);
    for (int full = 0; full < 2; full++) {
        memset(other.memory.start, full, other.memory.size);
        race((call){"nonzero", ARGS(TENSOR(mask)), "has changed", check_indices_rise}, &mask,
             &other);
        race((call){"masked_select", ARGS(TENSOR(x), TENSOR(mask)), "has changed", NULL}, &mask,
             &other);
    }
    RELEASE(x, mask, other);
}

static void values_that_are_read_twice_do_no_harm(void **state) {
    (void)state;
    const buffer x = make_buffer(FW_INT64, SIZES(ROWS, COLUMNS), CONTIGUOUS),
                 positive = make_indices(SIZES(ROWS, COLUMNS), 1, 9),
                 awkward = make_indices(SIZES(ROWS, COLUMNS), -1, 1);
    race((call){"floor_divide", ARGS(TENSOR(x), TENSOR(positive)), "division by zero", NULL},
         &positive, &awkward);
    race((call){"pow.Tensor_Tensor", ARGS(TENSOR(x), TENSOR(positive)), NULL, NULL}, &positive,
         &awkward);
    race((call){"max.dim", ARGS(TENSOR(positive), INTEGER(1), INTEGER(0)), NULL, NULL}, &positive,
         &awkward);
    const buffer image = make_buffer(FW_FLOAT32, SIZES(1, 3, 9, 9), CONTIGUOUS),
                 gradient = make_buffer(FW_FLOAT32, SIZES(1, 3, 128, 64), CONTIGUOUS),
                 grid = make_buffer(FW_FLOAT32, SIZES(1, 128, 64, 2), CONTIGUOUS),
                 wild = copy_buffer(&grid);
    for (size_t at = 0; at < wild.memory.size; at++)
        wild.memory.start[at] = (char)random_below(256);
    race((call){"grid_sampler_2d_backward",
                ARGS(TENSOR(gradient), TENSOR(image), TENSOR(grid), INTEGER(FW_GRID_LINEAR),
                     INTEGER(FW_GRID_REFLECTION), INTEGER(0), fw_arg_ints((int64_t[]){1, 1}, 2)),
                NULL, NULL},
         &grid, &wild);
    RELEASE(x, positive, awkward, image, gradient, grid, wild);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sorting_gives_a_permutation),
        cmocka_unit_test(indices_are_checked_as_they_are_used),
        cmocka_unit_test(classes_are_checked_as_they_are_used),
        cmocka_unit_test(max_pooling_adds_only_inside_its_result),
        cmocka_unit_test(masks_give_as_many_as_were_counted),
        cmocka_unit_test(values_that_are_read_twice_do_no_harm),
    };
    seed_random(0);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
