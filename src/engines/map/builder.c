// Building a chain: choosing each step's loop, and giving each result a place.
//
// A result goes straight to its output where no later step could then read an input that it has
// overwritten. The others get buffers, which a linear scan over the steps reuses by liveness.
#include "base/status.h"
#include "engines/map/lookup.h"
#include "engines/map/tuning.h"

// What a chain that has failed returns. Nothing reads or writes it.
static fw_value no_values[FW_MAX_LOOP_RESULTS];

static void *allocate(fw_chain *chain, size_t bytes) {
    void *memory = NULL;
    if (chain->status == FW_OK)
        chain->status = fw_planner_allocate(chain->planner, (int64_t)bytes, &memory);
    return memory;
}

fw_status fw_start_chain(fw_chain *chain, fw_planner *planner, fw_tier tier, int operand_count) {
    chain->planner = planner;
    chain->status = FW_OK;
    chain->tier = tier;
    chain->operand_count = operand_count;
    chain->step_count = 0;
    chain->steps = chain->last_step = NULL;
    chain->traits = 0;
    chain->writes_early = false;
    chain->operands = allocate(chain, operand_count * sizeof *chain->operands);
    for (int i = 0; chain->operands && i < operand_count; i++)
        chain->operands[i] = (fw_chain_operand){.input = {.operand = i, .made = -1}};
    return chain->status;
}

fw_value *fw_chain_input(fw_chain *chain, int operand, fw_dtype dtype) {
    chain->operands[operand].input.dtype = dtype;
    return &chain->operands[operand].input;
}

fw_value *fw_chain_constant(fw_chain *chain, fw_scalar number) {
    fw_value *value = allocate(chain, sizeof *value);
    if (!value)
        return no_values;
    *value = (fw_value){fw_widest_dtype(number.kind), FW_IMMEDIATE, .made = -1};
    fw_store_scalar(value->dtype, value->element, number);
    return value;
}

static void choose_loop(fw_chain *chain, fw_chain_step *step) {
    step->storage = fw_storage_for(step->formula, step->dtype);
    const fw_pointwise_loops *variant = fw_find_loops(fw_compute_dtype(step->storage), chain->tier);
    step->loop = variant->loops[step->formula];
    step->pair_shift = variant->pair_shift;
    if (!step->loop)
        chain->status = FW_FAIL(chain, FW_ERROR_TYPE, "a formula has no loop for %s",
                                fw_dtype_name(step->dtype));
}

// NOLINTBEGIN(clang-analyzer-core.uninitialized.Assign): the formula gives their count.
static void take_arguments(fw_chain *chain, fw_chain_step *step, fw_value *const *arguments) {
    for (int i = 0; i < step->shape.tensors; i++) {
        fw_value *value = arguments[i];
        const fw_dtype dtype = fw_input_dtype(step->shape.traits, i, step->dtype);
        step->tensors[i] = (fw_argument){value, dtype, FW_NO_BUFFER};
        value->last_use = chain->step_count;
        if (value->made < 0 && value->operand >= 0)
            chain->operands[value->operand].streamed = true;
    }
    step->binds = false;
    for (int i = 0; i < step->shape.scalars; i++) {
        fw_value *value = arguments[step->shape.tensors + i];
        step->scalars[i] = value;
        value->last_use = chain->step_count;
        if (value->operand == FW_IMMEDIATE)
            fw_put_scalar(step->formula, step->dtype, fw_load_scalar(value->dtype, value->element),
                          i, &step->constants);
        else if (value->made < 0)
            step->binds = true;
        else
            chain->status = FW_FAIL(chain, FW_ERROR_PARAMETER, "%s", "a result cannot be a scalar");
    }
}
// NOLINTEND(clang-analyzer-core.uninitialized.Assign)

fw_value *fw_chain_apply(fw_chain *chain, fw_formula formula, fw_dtype dtype,
                         fw_value *const *arguments) {
    const fw_formula_shape shape = fw_formula_shapes[formula];
    fw_chain_step *step = allocate(chain, sizeof *step + shape.results * sizeof(fw_value));
    if (!step)
        return no_values;
    step->next = NULL;
    step->formula = formula;
    step->shape = shape;
    step->dtype = dtype;
    choose_loop(chain, step);
    take_arguments(chain, step, arguments);
    const int number = chain->step_count++;
    for (int i = 0; i < shape.results; i++)
        step->results[i] = (fw_value){fw_output_dtype(shape.traits, dtype), FW_IN_BUFFER,
                                      .made = number, .last_use = number};
    *(chain->last_step ? &chain->last_step->next : &chain->steps) = step;
    chain->last_step = step;
    chain->traits |= shape.traits;
    return step->results;
}

static fw_value *add_cast(fw_chain *chain, fw_value *value, fw_dtype dtype) {
    return FW_APPLY(chain, FW_FORMULA(identity, 1, 0), dtype, value);
}

void fw_chain_output(fw_chain *chain, fw_value *value, int operand, fw_dtype dtype) {
    const bool ready = chain->status == FW_OK && value->made >= 0 && value->dtype == dtype;
    chain->operands[operand].output = ready ? value : add_cast(chain, value, dtype);
}

static void place_outputs(fw_chain *chain) {
    int last_read = 0;
    for (int i = 0; i < chain->operand_count && !chain->writes_early; i++)
        last_read = (int)fw_max(last_read, chain->operands[i].input.last_use);
    for (int i = 0; i < chain->operand_count; i++) {
        fw_value *value = chain->operands[i].output;
        if (value && (value->made < last_read || value->operand >= 0))
            value = chain->operands[i].output = add_cast(chain, value, value->dtype);
        if (value && chain->status == FW_OK)
            value->operand = i;
    }
}

// For each buffer, the last step that reads what it holds.
typedef struct {
    fw_chain *chain;
    int *busy_until;
    int count;
    int64_t widest; // Of their elements.
} buffer_pool;

static int take_buffer(buffer_pool *pool, fw_dtype dtype, int step, int last_use) {
    enum { MOST_PER_STEP = FW_MAX_LOOP_INPUTS + FW_MAX_LOOP_RESULTS };
    if (!pool->busy_until)
        pool->busy_until =
            allocate(pool->chain, sizeof(int) * MOST_PER_STEP * pool->chain->step_count);
    if (!pool->busy_until)
        return FW_NO_BUFFER;
    int buffer = 0;
    while (buffer < pool->count && pool->busy_until[buffer] >= step)
        buffer++;
    pool->count += buffer == pool->count;
    pool->busy_until[buffer] = last_use;
    pool->widest = fw_max(pool->widest, fw_size_of(dtype));
    return buffer;
}

static bool casts_through_buffer(const fw_chain *chain, const fw_chain_step *step,
                                 const fw_argument *argument) {
    const fw_value *value = argument->value;
    if (value->dtype == argument->dtype || value->operand == FW_IMMEDIATE ||
        (value->made < 0 && chain->operands[value->operand].repeats))
        return false;
    // A plain cast goes straight to its result, unless that turns out to be the same memory.
    return step->formula != FW_FORMULA(identity, 1, 0) ||
           fw_size_of(value->dtype) == fw_size_of(argument->dtype);
}

static void assign_buffers(buffer_pool *pool, fw_chain_step *step, int number) {
    for (fw_argument *each = step->tensors; each < step->tensors + step->shape.tensors; each++)
        if (casts_through_buffer(pool->chain, step, each))
            each->buffer = take_buffer(pool, each->dtype, number, number);
    for (fw_value *each = step->results; each < step->results + step->shape.results; each++)
        if (each->operand == FW_IN_BUFFER)
            each->buffer = take_buffer(pool, each->dtype, number, each->last_use);
}

fw_status fw_finish_chain(fw_chain *chain, int64_t rows, int64_t columns, int64_t count) {
    FW_TRY(chain->status);
    place_outputs(chain);
    buffer_pool pool = {chain, .widest = 1};
    int64_t slots = 0;
    int number = 0;
    for (fw_chain_step *step = chain->steps; step; step = step->next) {
        assign_buffers(&pool, step, number++);
        step->looks_up = fw_suits_lookup(step, chain->tier, count);
        slots = fw_max(slots, step->shape.tensors + step->shape.results);
    }
    chain->block_rows = fw_min(fw_max(rows, 1), MAP_BLOCK_ROWS);
    chain->block_elements = INT64_MAX;
    chain->buffers = slots * chain->block_rows * FW_MAX_PAIR_BYTES;
    chain->buffer_size = 0;
    if (chain->step_count > 1 || pool.count > 0) {
        const int64_t bytes = fw_min(MAP_BLOCK_BYTES, MAP_BUFFER_BYTES / fw_max(pool.count, 1));
        const int64_t elements = fw_min(bytes / pool.widest, chain->block_rows * columns);
        // Every loop takes this many elements without a tail.
        chain->block_elements = fw_round_up(fw_max(elements, 1), FW_MAX_PAIR_BYTES);
        chain->buffer_size = chain->block_elements * pool.widest;
    }
    chain->scratch_size = chain->buffers + pool.count * chain->buffer_size;
    return chain->status;
}
