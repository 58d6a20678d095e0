// A libFuzzer target: any operator, by name, with arbitrary descriptors and attributes. Each call
// must give a result, or a status with a message and its tensors untouched.
#include <stdio.h>

#include "core/operator.h"
#include "tensors.h"

enum {
    MOST_ARGS = FW_MAX_PARAMETERS + FW_MAX_OUTPUTS + 1,
    MOST_ITEMS = 4,
    MOST_WORKSPACE = 1 << 28
};

static struct {
    const fw_overload *overload;
    fw_tensor model;
    size_t items, count;
    fw_arg args[MOST_ARGS];
    fw_tensor tensors[MOST_ARGS][MOST_ITEMS];
    int64_t ints[MOST_ARGS][FW_MAX_RANK + 2];
    fw_scalar scalars[MOST_ARGS][MOST_ITEMS];
} call;

static void demand(bool holds, const char *claim) {
    if (holds)
        return;
    fprintf(stderr, "%s: not so that %s (%s)\n", call.overload->name, claim, fw_last_error());
    abort();
}

static void check_refusal(fw_status status) {
    demand(status > FW_OK && status < FW_ERROR_INTERNAL, "the status blames the caller");
    demand(strlen(fw_last_error()) > 0, "there is a message");
    demand(blocks_are_untouched(), "a refusal writes nothing");
}

static fw_dtype dtype_for(const char *name) {
    const bool indexes =
        strstr(name, "ind") || (strstr(name, "target") && strstr(call.overload->name, "nll"));
    return indexes                                             ? FW_INT64
           : strstr(name, "mask") || strstr(name, "condition") ? FW_BOOL
                                                               : call.model.dtype;
}

static fw_arg any_ints(int64_t *values) {
    // Often some of the model's sizes, or one for each spatial axis.
    const unsigned kind = below(6), rank = (unsigned)call.model.rank;
    const size_t count = kind == 0 || kind == 1 ? (rank > 2 ? rank - 2 : 1)
                         : kind == 2            ? rank
                                                : below(kind == 5 ? FW_MAX_RANK + 3 : 7);
    for (size_t i = 0; i < count; i++)
        values[i] = kind == 1 || kind == 2
                        ? call.model.sizes[(rank + FW_MAX_RANK - count + i) % FW_MAX_RANK]
                        : any_integer();
    return fw_arg_ints(rarely() ? NULL : values, count);
}

static fw_arg any_argument(const fw_parameter *parameter, size_t place) {
    static const char *const texts[] = {"none",     "tanh", "floor", "trunc", "add",
                                        "multiply", "",     "%s%n",  NULL};
    const unsigned kind = rarely()                               ? below(FW_ARG_DTYPE + 2)
                          : parameter->optional && below(3) == 2 ? FW_ARG_NONE
                                                                 : parameter->kind;
    const size_t items = rarely() ? below(MOST_ITEMS + 1) : call.items;
    const fw_dtype dtype = dtype_for(parameter->name);
    switch (kind) {
    case FW_ARG_TENSOR:
        call.tensors[place][0] = any_tensor(&call.model, dtype);
        return fw_arg_tensor(rarely() && rarely() ? NULL : call.tensors[place]);
    case FW_ARG_TENSORS:
        for (size_t i = 0; i < items; i++)
            call.tensors[place][i] = any_tensor(&call.model, dtype);
        return fw_arg_tensors(rarely() && rarely() ? NULL : call.tensors[place], items);
    case FW_ARG_SCALAR: return fw_arg_scalar(any_scalar(parameter->widest));
    case FW_ARG_SCALARS:
        for (size_t i = 0; i < items; i++)
            call.scalars[place][i] = any_scalar(FW_SCALAR_FLOAT);
        return fw_arg_scalars(rarely() ? NULL : call.scalars[place], items);
    case FW_ARG_INTS: return any_ints(call.ints[place]);
    case FW_ARG_TEXT: return fw_arg_text(texts[below(COUNT(texts))]);
    case FW_ARG_DTYPE: return fw_arg_dtype(any_dtype());
    default: return (fw_arg){.kind = (fw_arg_kind)kind};
    }
}

// An out form's outputs resemble the functional form's results, if it has any.
static void add_outputs(const fw_options *options) {
    const fw_operator *op = call.overload->op;
    fw_plan *plan = NULL;
    if (op->names[FW_FUNCTIONAL])
        fw_plan_create(op->names[FW_FUNCTIONAL], call.args, call.count, options, &plan);
    for (int i = 0; i < call.overload->output_count; i++, call.count++) {
        if (fw_plan_output(plan, (size_t)i)) {
            const fw_tensor *result = fw_plan_output(plan, (size_t)i);
            memcpy(call.model.sizes, result->sizes, (size_t)result->rank * sizeof(int64_t));
            call.model.rank = result->rank;
            call.model.dtype = result->dtype;
        }
        call.args[call.count] = any_argument(
            &(fw_parameter){"out", .kind = op->driver->per_item ? FW_ARG_TENSORS : FW_ARG_TENSOR},
            call.count);
    }
    fw_plan_destroy(plan);
}

static void run_in_turn(void *context, int workers, fw_work *work, void *job) {
    (void)context;
    while (workers-- > 0)
        work(job, workers);
}

// Returns how many there are.
static size_t collect_pointers(const fw_plan *plan, void **data) {
    size_t count = 0, output = 0;
    for (size_t i = 0; i < call.count; i++) {
        const fw_arg *arg = &call.args[i];
        for (size_t k = 0;
             k < (arg->kind == FW_ARG_TENSORS ? arg->as.tensors.count : arg->kind == FW_ARG_TENSOR);
             k++) {
            fw_tensor tensor = call.tensors[i][k];
            const fw_tensor *wanted =
                i < (size_t)call.overload->parameter_count ? NULL : fw_plan_output(plan, output++);
            // The caller's part in resizing an output.
            if (wanted && tensor.flags & FW_TENSOR_RESIZABLE) {
                tensor = *wanted;
                give_memory(&tensor);
            }
            data[count++] = tensor.data;
        }
    }
    while (call.overload->form == FW_FUNCTIONAL && fw_plan_output(plan, output)) {
        fw_tensor result = *fw_plan_output(plan, output++);
        give_memory(&result);
        data[count++] = result.data;
    }
    return count;
}

static void run(const fw_plan *plan, const fw_runner *runner) {
    void *data[MOST_ARGS * MOST_ITEMS + MOST_ITEMS + 1] = {NULL};
    const size_t count = collect_pointers(plan, data),
                 needed = fw_plan_workspace_size(plan, runner);
    const size_t size = needed > MOST_WORKSPACE ? 0 : needed - (needed && rarely());
    void *workspace = size && !rarely() ? malloc(size) : NULL;
    remember_blocks();
    fw_set_error(FW_OK, "%s", "");
    const fw_status status =
        fw_plan_run(plan, rarely() ? NULL : data, count + rarely(), workspace, size, runner);
    demand(status != FW_OK || size == needed, "a short workspace is refused");
    if (status != FW_OK)
        check_refusal(status);
    free(workspace);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static size_t overloads;
    while (fw_operator_name(overloads))
        overloads++;
    next_byte = bytes;
    last_byte = bytes + size;
    const unsigned high = below(256);
    const fw_overload *overload = call.overload =
        fw_find_overload(fw_operator_name((high << 8 | below(256)) % overloads));
    const char *axes = strpbrk(overload->name, "123");
    call.model = (fw_tensor){
        .dtype = any_dtype(),
        .rank = (int32_t)((axes && axes[1] == 'd' ? *axes - '0' + 2 : 2) + below(6)) % 6};
    for (int axis = 0; axis < FW_MAX_RANK; axis++)
        call.model.sizes[axis] = axis < call.model.rank ? any_integer() : 1;
    call.items = 1 + below(MOST_ITEMS);
    const fw_runner runner = {run_in_turn, NULL, 1 + (int)below(4)};
    const fw_options options = {rarely()   ? (fw_tier)below(8)
                                : below(2) ? FW_TIER_PORTABLE
                                           : FW_TIER_DEFAULT,
                                rarely() ? any_dtype() : FW_FLOAT32,
                                .torch_release = below(2) ? 210 : 0, .runner = &runner};
    for (call.count = 0; call.count < (size_t)overload->parameter_count; call.count++)
        call.args[call.count] = any_argument(&overload->op->parameters[call.count], call.count);
    if (overload->form == FW_OUT)
        add_outputs(&options);
    call.args[call.count] = fw_arg_none();
    remember_blocks();
    fw_plan *plan = NULL;
    fw_set_error(FW_OK, "%s", "");
    const fw_status status =
        fw_plan_create(overload->name, rarely() ? NULL : call.args,
                       rarely() ? below((unsigned)call.count + 2) : call.count, &options, &plan);
    demand((status == FW_OK) == (plan != NULL), "there is a plan exactly when it succeeds");
    plan ? run(plan, &runner) : check_refusal(status);
    fw_plan_destroy(plan);
    free_blocks();
    return 0;
}
