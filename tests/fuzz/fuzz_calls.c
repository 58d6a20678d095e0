// A libFuzzer target: any operator, by name, with arbitrary descriptors and attributes. Each call
// must give a result, or a status with a message and its tensors untouched.
#include <stdio.h>

#include "aten/plan.h"
#include "fatwood/random.h"
#include "fuzzing.h"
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
    fw_tensor tensors[2 * MOST_ARGS][MOST_ITEMS];
    int64_t ints[2 * MOST_ARGS][FW_MAX_RANK + 2];
    fw_scalar scalars[2 * MOST_ARGS][MOST_ITEMS];
} call;

static void check_refusal(fw_status status) {
    demand(status > FW_OK && status < FW_ERROR_INTERNAL, "the status blames the caller");
    demand(strlen(fw_last_error()) > 0, "there is a message");
    demand(blocks_are_untouched(), "a refusal writes nothing");
}

// What a tensor of this name usually looks like, beside the model.
static fw_tensor likeness(const char *name) {
    fw_tensor like = call.model;
    const char *operator= call.overload->name;
    const bool is_class = strstr(name, "target") && strstr(operator, "nll");
    const bool is_vector =
        is_class || strstr("weight bias running_mean running_var index vec", name);
    like.dtype = strstr(name, "ind") || is_class  ? FW_INT64
                 : strstr("mask condition", name) ? FW_BOOL
                                                  : like.dtype;
    if (is_class && like.rank > 1) {
        memmove(like.sizes + 1, like.sizes + 2, (size_t)(--like.rank - 1) * sizeof(int64_t));
    } else if (strstr("state_steps found_inf grad_scale inv_scale lr value", name)) {
        like = (fw_tensor){.dtype = FW_FLOAT32};
    } else if (is_vector && below(4) < 3) {
        like.sizes[0] = like.sizes[below(2) && like.rank ? like.rank - 1 : 1];
        like.rank = 1;
    } else if (strcmp(name, "grid") == 0 && like.rank > 2) {
        like.sizes[like.rank - 1] = like.rank - 2;
    }
    return like;
}

// As a rule there is one for each spatial axis, or these are the model's last sizes.
static fw_arg any_ints(const char *name, int64_t *values) {
    const size_t rank = (size_t)call.model.rank, each = strstr(call.overload->name, "_pad") ? 2 : 1;
    const bool sizes = (strstr("input_size normalized_shape", name) != NULL) != sometimes(4);
    const size_t count = sometimes(4)            ? below(FW_MAX_RANK + 3)
                         : strstr(name, "mask")  ? 2 + below(2)
                         : strstr(name, "input") ? rank
                                                 : each * (rank > 2 ? rank - 2 : 1) % FW_MAX_RANK;
    for (size_t i = 0; i < count; i++)
        values[i] =
            sizes ? call.model.sizes[(rank + 2 * (size_t)FW_MAX_RANK - count + i) % FW_MAX_RANK]
            : strstr("padding dims", name) && !sometimes(2) ? below(2)
                                                            : any_integer();
    return fw_arg_ints(rarely() ? NULL : values, count);
}

static void draw_ones(void *context, uint32_t *words, size_t count) {
    (void)context;
    memset(words, 0xFF, count * sizeof *words);
}

// A twister's counts may be anything.
static fw_generator any_generator(void) {
    static fw_twister twister;
    fw_twister_seed(&twister, 0);
    twister.next = (uint32_t)any_integer();
    twister.left = (uint32_t)any_integer();
    twister.has_normal = below(2);
    return below(4) == 3 ? (fw_generator){draw_ones, NULL}
                         : fw_twister_generator(rarely() ? NULL : &twister);
}

static fw_arg any_argument(const fw_parameter *parameter, fw_tensor like, size_t place) {
    static const char *const texts[] = {"none", "tanh",  "floor", "trunc", "add", "multiply",
                                        "same", "valid", "",      "%s%n",  NULL};
    const unsigned kind = rarely()                               ? below(FW_ARG_GENERATOR + 2)
                          : parameter->optional && below(3) == 2 ? FW_ARG_NONE
                                                                 : parameter->kind;
    const size_t items = rarely() ? below(MOST_ITEMS + 1) : call.items;

    switch (kind) {
    case FW_ARG_TENSOR:
        call.tensors[place][0] = any_tensor(&like);
        return fw_arg_tensor(sometimes(64) ? NULL : call.tensors[place]);
    case FW_ARG_TENSORS:
        for (size_t i = 0; i < items; i++)
            call.tensors[place][i] = any_tensor(&like);
        return fw_arg_tensors(sometimes(64) ? NULL : call.tensors[place], items);
    case FW_ARG_SCALAR: return fw_arg_scalar(any_scalar(parameter->widest));
    case FW_ARG_SCALARS:
        for (size_t i = 0; i < items; i++)
            call.scalars[place][i] = any_scalar(FW_SCALAR_FLOAT);
        return fw_arg_scalars(rarely() ? NULL : call.scalars[place], items);
    case FW_ARG_INTS: return any_ints(parameter->name, call.ints[place]);
    case FW_ARG_TEXT: return fw_arg_text(texts[below(COUNT(texts))]);
    case FW_ARG_DTYPE: return fw_arg_dtype(any_dtype());
    case FW_ARG_GENERATOR: return fw_arg_generator(any_generator());
    default: return (fw_arg){.kind = (fw_arg_kind)kind};
    }
}

static fw_tensor result_or_model(const fw_plan *plan, size_t index) {
    const fw_tensor *result = fw_plan_output(plan, index);
    fw_tensor like = call.model;
    if (result)
        fw_copy_descriptor(&like, result);
    return like;
}

// A layer whose parts agree, which arguments chosen one by one hardly ever do.
static void make_layer(const fw_overload *overload) {
    const int64_t groups = below(2) ? 1 : 1 + below(20), transposed = below(2);
    const bool depthwise = groups > 1 && below(2);
    fw_tensor *input = &call.model,
              weight = {.dtype = input->dtype, .rank = input->rank = 3 + (int)below(3)};
    // Winograd's algorithm is chosen only for a plain window on enough channels.
    const bool plain = groups == 1 && below(2);
    for (int axis = 0; axis < 2; axis++)
        weight.sizes[axis] = depthwise ? 1 : 1 + below(20) + (plain ? 20 : 0);
    weight.sizes[0] *= groups;
    input->sizes[0] = sometimes(8) ? input->sizes[0] : 1 + below(2);
    input->sizes[1] = transposed ? weight.sizes[0] : weight.sizes[1] * groups;
    for (int axis = 2; axis < weight.rank; axis++) {
        weight.sizes[axis] = plain || below(2) ? 3 : any_integer();
        input->sizes[axis] = plain ? 3 + below(weight.rank == 5 ? 6 : 18) : input->sizes[axis];
    }
    const fw_tensor bias = {.dtype = input->dtype,
                            .rank = 1,
                            .sizes = {transposed ? weight.sizes[1] * groups : weight.sizes[0]}};
    const fw_tensor tensors[] = {*input, weight, bias};
    for (call.count = 0; call.count < (size_t)overload->parameter_count; call.count++)
        call.args[call.count] = any_argument(&overload->op->parameters[call.count],
                                             tensors[fw_min((int64_t)call.count, 2)], call.count);
    for (int axis = 0; axis < 3 && plain; axis++)
        call.ints[3][axis] = call.ints[5][axis] = 1;
    call.args[6] = fw_arg_scalar(fw_bool(transposed));
    call.args[8] = sometimes(16) ? call.args[8] : fw_arg_scalar(fw_int(groups));
    for (int axis = 0; axis < 3 && !sometimes(4); axis++)
        call.ints[7][axis] = transposed && below(4) == 3;
}

// The second factor and the third tensor agree with the model, as a matrix or a filter and a bias.
static fw_tensor factor_for(const char *operator, size_t place) {
    fw_tensor like = call.model;
    const int last = (int)fw_max(like.rank - 1, 0);
    if (place == 2)
        return (fw_tensor){.dtype = like.dtype, .rank = 1, .sizes = {like.sizes[1]}};
    if (strcmp(operator, "linear") == 0)
        return (fw_tensor){
            .dtype = like.dtype, .rank = 2, .sizes = {like.sizes[1], like.sizes[last]}};
    if (strcmp(operator, "matmul") == 0) {
        like.sizes[fw_max(last - 1, 0)] = like.sizes[last];
        like.sizes[0] = last > 1 && below(2) ? 1 : like.sizes[0];
        return like;
    }
    like.sizes[0] = like.sizes[1];
    for (int axis = 2; axis < like.rank; axis++)
        like.sizes[axis] = 1 + below(3);
    return like;
}

static void make_arguments(const fw_overload *overload) {
    const char *name = overload->bare_name;
    if (strcmp(name, "convolution") == 0 && !sometimes(8)) {
        make_layer(overload);
        return;
    }
    const bool multiplies =
        overload->composite && (strstr(name, "conv") || strstr("linear matmul", name));
    for (call.count = 0; call.count < (size_t)overload->parameter_count; call.count++) {
        const fw_parameter *parameter = &overload->op->parameters[call.count];
        const fw_tensor like =
            multiplies && call.count > 0 ? factor_for(name, call.count) : likeness(parameter->name);
        call.args[call.count] = any_argument(parameter, like, call.count);
    }
}

static const fw_overload *forward_of(const char *name) {
    const char *end = strstr(name, "_backward");
    char forward[80];
    snprintf(forward, sizeof forward, "%.*s%s", end ? (int)(end - name) : 0, name,
             strstr(name, "nll") ? "_forward" : "");
    return fw_find_overload(forward);
}

// A backward takes its forward's arguments by their names, and other tensors like its results. The
// forward's stay where they are, and the backward's own go after them.
static void make_backward_arguments(const fw_overload *forward, const fw_options *options) {
    make_arguments(forward);
    fw_plan *plan = NULL;
    fw_arg given[MOST_ARGS];
    memcpy(given, call.args, sizeof given);
    fw_plan_create(forward->name, given, call.count, options, &plan);
    size_t result = 0;
    for (call.count = 0; call.count < (size_t)call.overload->parameter_count; call.count++) {
        const fw_parameter *parameter = &call.overload->op->parameters[call.count];
        int twin = 0;
        while (twin < forward->parameter_count &&
               strcmp(forward->op->parameters[twin].name, parameter->name) != 0)
            twin++;
        const bool is_saved = twin == forward->parameter_count &&
                              parameter->kind == FW_ARG_TENSOR &&
                              strcmp(parameter->name, "output") != 0;
        call.args[call.count] =
            twin < forward->parameter_count && !rarely()
                ? given[twin]
                : any_argument(parameter, result_or_model(plan, is_saved ? result++ : 0),
                               MOST_ARGS + call.count);
    }
    fw_plan_destroy(plan);
}

// An out form's outputs resemble the functional form's results, if it has any.
static void add_outputs(const fw_options *options) {
    const fw_operator *op = call.overload->op;
    const fw_parameter out = {"out", .kind = op->driver->per_item ? FW_ARG_TENSORS : FW_ARG_TENSOR};
    fw_plan *plan = NULL;
    fw_plan_create(op->names[FW_FUNCTIONAL], call.args, call.count, options, &plan);
    for (size_t i = 0; i < (size_t)call.overload->output_count; i++, call.count++)
        call.args[call.count] =
            any_argument(&out, result_or_model(plan, i), MOST_ARGS + call.count);
    fw_plan_destroy(plan);
}

// Returns how many there are.
static size_t collect_pointers(const fw_plan *plan, void **data) {
    size_t count = 0, output = 0;
    for (size_t i = 0; i < call.count; i++) {
        const fw_arg *arg = &call.args[i];
        for (size_t k = 0;
             k < (arg->kind == FW_ARG_TENSORS ? arg->as.tensors.count : arg->kind == FW_ARG_TENSOR);
             k++) {
            fw_tensor tensor =
                arg->kind == FW_ARG_TENSOR ? *arg->as.tensor : arg->as.tensors.items[k];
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

// Its own, or its bare name, or one with a byte changed.
static const char *name_for(const fw_overload *overload) {
    static char name[80];
    const bool bare = overload->form != FW_OUT && below(4) == 3;
    snprintf(name, sizeof name, "%s", bare ? overload->bare_name : overload->name);
    if (sometimes(64))
        name[below((unsigned)strlen(name))] = (char)(128 + below(128));
    return name;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static size_t overloads;
    while (overloads == 0 || fw_callable_overload(overloads))
        overloads++;
    next_byte = bytes;
    last_byte = bytes + size;
    wildness = below(4);
    const unsigned high = below(256);
    const fw_overload *overload = call.overload =
        fw_callable_overload((high << 8 | below(256)) % overloads);
    subject = overload->name;
    const char *axes = strpbrk(overload->name, "123");
    call.model = (fw_tensor){.dtype = any_dtype(),
                             .rank = (int32_t)(axes && axes[1] == 'd' && !sometimes(2)
                                                   ? *axes - '0' + 2U
                                                   : (2 + below(6)) % 6)};
    for (int axis = 0; axis < FW_MAX_RANK; axis++)
        call.model.sizes[axis] = axis >= call.model.rank ? 1
                                 : below(2)              ? 1 + below(20)
                                                         : any_integer();
    call.items = 1 + below(MOST_ITEMS);
    const fw_runner runner = {run_in_turn, NULL, 1 + (int)below(4)};
    const fw_options options = {rarely()   ? (fw_tier)below(8)
                                : below(2) ? FW_TIER_PORTABLE
                                           : FW_TIER_DEFAULT,
                                rarely() ? any_dtype() : FW_FLOAT32,
                                .torch_release = below(2) ? 210 : 0, .runner = &runner};
    const fw_overload *forward = forward_of(overload->name);
    forward ? make_backward_arguments(forward, &options) : make_arguments(overload);
    // A mask is broadcast and counted at once, which beside a vast tensor is honest work.
    if (strstr(overload->name, "masked_select") && !call.tensors[0][0].data)
        call.tensors[1][0].data = NULL;
    if (overload->form == FW_OUT)
        add_outputs(&options);
    call.args[call.count] = fw_arg_none();
    remember_blocks();
    fw_plan *plan = NULL;
    fw_set_error(FW_OK, "%s", "");
    const fw_status status =
        fw_plan_create(name_for(overload), rarely() ? NULL : call.args,
                       rarely() ? below((unsigned)call.count + 2) : call.count, &options, &plan);
    demand((status == FW_OK) == (plan != NULL), "there is a plan exactly when it succeeds");
    call.overload = plan ? plan->overload : overload;
    plan ? run(plan, &runner) : check_refusal(status);
    fw_plan_destroy(plan);
    free_blocks();
    return 0;
}
