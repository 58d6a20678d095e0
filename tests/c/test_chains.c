// Chains of formulas, against the same formulas one element at a time: on tiles, and as a job of
// the map engine on tensors with any strides.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/tier.h"
#include "engines/map/map.h"
#include "harness.h"

enum { MOST_INPUTS = 14, MOST_OUTPUTS = 4, MOST_STEPS = 24, MOST_ARGUMENTS = 4 };
enum { MOST_VALUES = MOST_INPUTS + MOST_STEPS, MOST_OPERANDS = MOST_INPUTS + MOST_OUTPUTS };

// These are exact in double on any float32, or are rounded once.
typedef enum { CAST, ADD, MULTIPLY, CLAMP, LESS, WHERE, ROOT, KINDS } kind;

static const struct {
    fw_formula formula;
    int tensors, scalars;
} kinds[KINDS] = {
    [CAST] = {FW_FORMULA(identity, 1, 0), 1, 0},     [ADD] = {FW_FORMULA(add, 2, 1), 2, 1},
    [MULTIPLY] = {FW_FORMULA(multiply, 2, 0), 2, 0}, [CLAMP] = {FW_FORMULA(clamp, 1, 2), 1, 2},
    [LESS] = {FW_FORMULA(less, 2, 0), 2, 0},         [WHERE] = {FW_FORMULA(where, 3, 0), 3, 0},
    [ROOT] = {FW_FORMULA(square_root, 1, 0), 1, 0}};

typedef struct {
    kind kind;
    fw_dtype dtype;
    int arguments[MOST_ARGUMENTS]; // Values: the inputs and then the steps. Or else CONSTANT.
    double constants[MOST_ARGUMENTS];
} step;

enum { CONSTANT = -1, SCALAR_INPUTS = 2 }; // The first inputs have one element.

typedef struct {
    int inputs, steps, outputs;
    step list[MOST_STEPS];
    int results[MOST_OUTPUTS];
    buffer tensors[MOST_OPERANDS];
    bool aliases[MOST_OUTPUTS];
} recipe;

static const fw_dtype floats[] = {FW_FLOAT32, FW_FLOAT32, FW_FLOAT64, FW_BFLOAT16, FW_FLOAT16};

// Halves are reached through float32.
static double cast(fw_dtype dtype, double x) {
    return creal(round_to(dtype, dtype == FW_FLOAT64 ? x : (float)x));
}

static double evaluate(const step *s, const double *values) {
    const fw_dtype compute = s->dtype == FW_FLOAT64 ? FW_FLOAT64 : FW_FLOAT32;
    double given[MOST_ARGUMENTS] = {0}, x[MOST_ARGUMENTS] = {0};
    for (int i = 0; i < kinds[s->kind].tensors + kinds[s->kind].scalars; i++) {
        given[i] = s->arguments[i] == CONSTANT ? s->constants[i] : values[s->arguments[i]];
        x[i] = cast(s->kind == ADD && i == 2 ? compute : s->dtype, given[i]);
    }
    switch (s->kind) {
    case ADD:
        return cast(s->dtype, compute == FW_FLOAT64 ? fma(x[2], x[1], x[0])
                                                    : fmaf((float)x[2], (float)x[1], (float)x[0]));
    case MULTIPLY: return cast(s->dtype, x[0] * x[1]);
    case CLAMP: return isnan(x[0]) ? x[0] : fmin(fmax(x[0], x[1]), x[2]);
    case LESS: return x[0] < x[1];
    case WHERE: return given[0] != 0 ? x[1] : x[2];
    case ROOT: return cast(s->dtype, sqrt(x[0]));
    default: return x[0];
    }
}

static void fill(const buffer *target) {
    const fw_tensor *tensor = &target->tensor;
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        count *= tensor->sizes[axis];
    for (int64_t i = 0; i < count; i++)
        fw_store_scalar(tensor->dtype, element_at(tensor, tensor, i),
                        fw_float((float)random_between(tensor->dtype == FW_UINT8 ? 0 : -2, 3)));
}

static void choose_steps(recipe *r) {
    r->steps = 1 + (int)random_below(random_below(2) ? 3 : MOST_STEPS);
    for (int number = 0; number < r->steps; number++) {
        step *s = &r->list[number];
        s->kind = (kind)random_below(KINDS);
        s->dtype = PICK(floats);
        for (int i = 0; i < MOST_ARGUMENTS; i++) {
            const int64_t values = i < kinds[s->kind].tensors ? r->inputs + number : SCALAR_INPUTS;
            s->arguments[i] = (int)random_below(values + 1) + CONSTANT;
            s->constants[i] = (float)random_between(-2, 2);
        }
    }
}

// If `tiles`, all rows are dense or one element.
static void make_recipe(recipe *r, int rank, const int64_t *sizes, bool tiles) {
    static const fw_dtype stored[] = {FW_FLOAT32, FW_FLOAT32, FW_FLOAT64, FW_BFLOAT16,
                                      FW_FLOAT16, FW_UINT8,   FW_INT32,   FW_BOOL};
    const bool alike = random_below(4) == 0;
    r->inputs = SCALAR_INPUTS + 1 + (int)random_below(MOST_INPUTS - SCALAR_INPUTS);
    r->outputs = 1 + (int)random_below(MOST_OUTPUTS);
    choose_steps(r);
    for (int i = 0; i < r->inputs; i++) {
        int64_t own[FW_MAX_RANK];
        const bool broadcasts = !alike && random_below(2);
        for (int axis = 0; axis < rank; axis++)
            own[axis] = broadcasts && random_below(2) ? 1 : sizes[axis];
        r->tensors[i] = make_buffer(PICK(stored), i < SCALAR_INPUTS ? 0 : rank, own,
                                    tiles || alike ? CONTIGUOUS : (layout)random_below(EXPANDED));
        fill(&r->tensors[i]);
    }
    for (int i = 0; i < r->outputs; i++) {
        const fw_tensor *input = &r->tensors[SCALAR_INPUTS + i].tensor;
        buffer *output = &r->tensors[r->inputs + i];
        r->results[i] = i == 0 ? r->inputs + r->steps - 1 : (int)random_below(r->inputs + r->steps);
        r->aliases[i] = SCALAR_INPUTS + i < r->inputs &&
                        fw_kind_of(input->dtype) == FW_SCALAR_FLOAT &&
                        memcmp(input->sizes, sizes, rank * sizeof *sizes) == 0;
        *output = r->aliases[i]
                      ? r->tensors[SCALAR_INPUTS + i]
                      : make_buffer(PICK(floats), rank, sizes,
                                    tiles || alike ? CONTIGUOUS : (layout)random_below(EXPANDED));
        if (r->aliases[i] && fw_is_half(input->dtype))
            output->tensor.dtype = random_below(2) ? FW_FLOAT16 : FW_BFLOAT16;
    }
    // A loop that overwrites its own argument would otherwise be rare.
    if (r->aliases[0] && random_below(2)) {
        r->list[r->steps - 1].arguments[0] = SCALAR_INPUTS;
        r->list[r->steps - 1].dtype = r->tensors[r->inputs].tensor.dtype;
    }
}

static void build(fw_chain *chain, const recipe *r) {
    fw_value *values[MOST_VALUES];
    for (int i = 0; i < r->inputs; i++)
        values[i] = fw_chain_input(chain, i, r->tensors[i].tensor.dtype);
    for (int number = 0; number < r->steps; number++) {
        const step *s = &r->list[number];
        fw_value *arguments[MOST_ARGUMENTS];
        for (int i = 0; i < MOST_ARGUMENTS; i++)
            arguments[i] = s->arguments[i] == CONSTANT
                               ? fw_chain_constant(chain, fw_float(s->constants[i]))
                               : values[s->arguments[i]];
        values[r->inputs + number] =
            fw_chain_apply(chain, kinds[s->kind].formula, s->dtype, arguments);
    }
    for (int i = 0; i < r->outputs; i++)
        fw_chain_output(chain, values[r->results[i]], r->inputs + i,
                        r->tensors[r->inputs + i].tensor.dtype);
}

static double number_at(const fw_tensor *tensor, const fw_tensor *shape, int64_t position) {
    return creal(read_number(tensor->dtype, element_at(tensor, shape, position)));
}

static double *expect(const recipe *r, int64_t count) {
    const fw_tensor *shape = &r->tensors[r->inputs].tensor;
    double *wanted = malloc(count * r->outputs * sizeof *wanted);
    for (int64_t at = 0; at < count; at++) {
        double values[MOST_VALUES];
        for (int i = 0; i < r->inputs; i++)
            values[i] = number_at(&r->tensors[i].tensor, shape, at);
        for (int number = 0; number < r->steps; number++)
            values[r->inputs + number] = evaluate(&r->list[number], values);
        for (int i = 0; i < r->outputs; i++)
            wanted[i * count + at] =
                cast(r->tensors[r->inputs + i].tensor.dtype, values[r->results[i]]);
    }
    return wanted;
}

static void run_on_tile(const recipe *r, fw_planner *planner, fw_tier tier, const int64_t *sizes) {
    fw_chain chain;
    assert_int_equal(fw_start_chain(&chain, planner, tier, r->inputs + r->outputs), FW_OK);
    build(&chain, r);
    // Wrong hints must do no harm.
    const bool misled = random_below(4) == 0;
    assert_int_equal(fw_finish_chain(&chain, misled ? 2 : sizes[0], misled ? 1 : sizes[1], 0),
                     FW_OK);
    fw_tile tiles[MOST_OPERANDS];
    for (int i = 0; i < chain.operand_count; i++) {
        const fw_tensor *tensor = &r->tensors[i].tensor, *shape = &r->tensors[r->inputs].tensor;
        const int64_t size = fw_size_of(tensor->dtype);
        tiles[i] =
            (fw_tile){tensor->data, tensor->dtype, fw_broadcast_stride(tensor, shape, 0) * size,
                      i < r->inputs ? fw_broadcast_stride(tensor, shape, 1) * size : size};
    }
    const guarded scratch = guard(chain.scratch_size);
    assert_false(fw_run_chain(&chain, tiles, sizes[0], sizes[1], scratch.start));
    unguard(scratch);
}

// Each half of the tasks goes to a worker of its own, the second first.
static void run_as_job(const recipe *r, fw_planner *planner, fw_tier tier) {
    const int count = r->inputs + r->outputs;
    fw_tensor tensors[MOST_OPERANDS];
    fw_span spans[MOST_OPERANDS];
    char *data[MOST_OPERANDS];
    for (int i = 0; i < count; i++) {
        const char *problem = NULL;
        tensors[i] = r->tensors[i].tensor;
        data[i] = tensors[i].data;
        assert_int_equal(fw_measure(&tensors[i], &spans[i], &problem), FW_OK);
    }
    fw_map map;
    assert_int_equal(fw_start_map(&map, planner, tier, count, r->inputs), FW_OK);
    build(&map.chain, r);
    fw_job job = {.state = &map,
                  .input_count = r->inputs,
                  .tensor_count = count,
                  .tensors = tensors,
                  .spans = spans,
                  .planner = planner,
                  .tier = tier};
    assert_int_equal(fw_schedule_map(&job), FW_OK);
    const guarded workspace = guard(job.workspace_size);
    const int64_t tasks = job.passes->task_count, half = tasks / 2;
    job.passes->kernel(&job, data, &(fw_tasks){half, half, .expected = tasks}, workspace.start);
    job.passes->kernel(&job, data, &(fw_tasks){.expected = half}, workspace.start);
    unguard(workspace);
}

static void check_chain(uint64_t seed, int rank, const int64_t *sizes, bool tiles) {
    static recipe r;
    make_recipe(&r, rank, sizes, tiles);
    int64_t count = 1;
    for (int axis = 0; axis < rank; axis++)
        count *= sizes[axis];
    double *wanted = expect(&r, count);
    fw_planner planner = {.name = "chain", .threads = 1 + (int)random_below(8)};
    fw_tier tier = FW_TIER_PORTABLE;
    bool forced = false;
    while (fw_choose_tier((fw_tier)random_below(FW_TIER_COUNT), &tier, &forced) != FW_OK) {
    }
    tiles ? run_on_tile(&r, &planner, tier, sizes) : run_as_job(&r, &planner, tier);
    for (int i = 0; i < r.outputs; i++) {
        const buffer *output = &r.tensors[r.inputs + i];
        for (int64_t at = 0; at < count; at++) {
            const double got = number_at(&output->tensor, &output->tensor, at),
                         right = wanted[i * count + at];
            if (got != right && !(isnan(got) && isnan(right)))
                fail_msg("case %d: output %d has %a at %d, not %a", (int)seed, i, got, (int)at,
                         right);
        }
    }
    for (int i = 0; i < r.inputs + r.outputs; i++)
        if (i < r.inputs || !r.aliases[i - r.inputs])
            unguard(r.tensors[i].memory);
    free(wanted);
    fw_planner_destroy(&planner);
}

static void chains_on_tiles_are_their_formulas(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < case_count(400); seed++) {
        seed_random(seed);
        const bool wide = seed % 8 == 0;
        const int64_t sizes[] = {1 + random_below(wide ? 3 : 40),
                                 1 + random_below(wide ? 3000 : 70)};
        check_chain(seed, 2, sizes, true);
    }
}

static void chains_on_any_strides_are_their_formulas(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < case_count(400); seed++) {
        seed_random(seed);
        const int rank = 1 + (int)random_below(4);
        int64_t sizes[4], count = 1;
        for (int axis = 0; axis < rank; axis++)
            count *= sizes[axis] = 1 + random_below(axis % 2 ? 5 : 12);
        // One long axis, now and then enough for gathers.
        sizes[random_below(rank)] *= 1 + (seed % 8 ? 500 : 12000) / count;
        check_chain(seed, rank, sizes, false);
    }
}

static void a_chain_reports_faults_and_misuse(void **state) {
    (void)state;
    fw_planner planner = {.name = "chain"};
    fw_chain chain;
    assert_int_equal(fw_start_chain(&chain, &planner, FW_TIER_PORTABLE, 1), FW_OK);
    fw_value *x = fw_chain_input(&chain, 0, FW_INT32);
    fw_value *less =
        FW_APPLY(&chain, FW_FORMULA(add, 2, 1), FW_INT32, x, fw_chain_constant(&chain, fw_int(3)),
                 fw_chain_constant(&chain, fw_int(-1)));
    FW_APPLY(&chain, FW_FORMULA(has_zero_divisor, 2, 0), FW_INT32, x, less);
    assert_int_equal(fw_finish_chain(&chain, 1, 5, 5), FW_OK);
    int32_t numbers[] = {0, 1, 2, 4, 3};
    const fw_tile tile = {(char *)numbers, FW_INT32, 0, sizeof *numbers};
    const guarded scratch = guard(chain.scratch_size);
    assert_false(fw_run_chain(&chain, &tile, 1, 4, scratch.start));
    assert_true(fw_run_chain(&chain, &tile, 1, 5, scratch.start));
    unguard(scratch);

    FW_APPLY(&chain, FW_FORMULA(maximum, 1, 1), FW_INT32, x, less);
    assert_refused(fw_finish_chain(&chain, 1, 5, 5), FW_ERROR_PARAMETER, "cannot be a scalar");
    assert_int_equal(fw_start_chain(&chain, &planner, FW_TIER_PORTABLE, 1), FW_OK);
    FW_APPLY(&chain, FW_FORMULA(sine, 1, 0), FW_INT32, fw_chain_input(&chain, 0, FW_INT32));
    assert_refused(fw_finish_chain(&chain, 1, 5, 5), FW_ERROR_TYPE, "no loop for int32");
    fw_planner_destroy(&planner);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(chains_on_tiles_are_their_formulas),
                                       cmocka_unit_test(chains_on_any_strides_are_their_formulas),
                                       cmocka_unit_test(a_chain_reports_faults_and_misuse)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
