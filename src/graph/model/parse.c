// A model file's description, as a graph. Every number is checked before it is used as an index.
//
// After a failure, which stays in the graph's status, every read gives its least value. So the code
// need not stop at once, and only the first error is reported.
#include <inttypes.h>

#include "graph/bounds.h"
#include "graph/model/model.h"
#include "graph/views.h"

enum { MOST_ITEMS = 1 << 16, MOST_BUFFERS = 1 << 18, LONGEST_TEXT = 1 << 20 };

typedef struct {
    fw_model *model;
    fw_graph *graph;
    const char *next, *end;
    fw_expr *exprs; // The graph's number for each of the file's.
    int expr_count;
    // Those of the call that is being read.
    fw_graph_tensor *tensors;
    int tensor_count, tensor_capacity;
} parser;

static bool is_well(const parser *self) { return self->graph->status == FW_OK; }

static void require(parser *self, bool holds, const char *what) {
    if (!holds && is_well(self))
        self->graph->status =
            fw_set_error(FW_ERROR_VALUE, "it is damaged: %s before byte %td is not valid", what,
                         self->next - self->model->file.start);
}

static void *allocate(parser *self, int count, size_t size) {
    return fw_graph_allocate(self->graph, (size_t)count * size);
}

static void read_bytes(parser *self, void *to, int64_t count) {
    require(self, count <= self->end - self->next, "the end of the graph");
    if (!is_well(self))
        return;
    memcpy(to, self->next, (size_t)count);
    self->next += fw_round_up(count, sizeof(int64_t));
}

static int64_t read_word(parser *self) {
    int64_t word = 0;
    read_bytes(self, &word, sizeof word);
    return word;
}

static int64_t read_between(parser *self, int64_t least, int64_t most, const char *what) {
    const int64_t word = read_word(self);
    require(self, word >= least && word <= most, what);
    return is_well(self) ? word : least;
}

static int read_index(parser *self, int count, const char *what) {
    return (int)read_between(self, 0, count - 1, what);
}

static int read_count(parser *self, int most, const char *items) {
    const int64_t count = read_between(self, 0, INT64_MAX, "a count");
    if (count <= most)
        return (int)count;
    self->graph->status = fw_set_error(FW_ERROR_VALUE, "it has %" PRId64 " %s, and the limit is %d",
                                       count, items, most);
    return 0;
}

// The count is 0 if the array cannot be had. Each item takes a word of the file or more.
static void *start_list(parser *self, int *count, size_t size, const char *items) {
    *count = read_count(self, MOST_ITEMS, items);
    require(self, *count <= (self->end - self->next) / (int)sizeof(int64_t), "a count");
    void *array = allocate(self, *count, size);
    *count = array ? *count : 0;
    return array;
}

// Programs print these, so they hold no control characters.
static const char *read_text(parser *self) {
    const int length = read_count(self, LONGEST_TEXT, "bytes in a text");
    char *text = allocate(self, length + 1, 1);
    read_bytes(self, text, length);
    for (int i = 0; i < length && is_well(self); i++)
        require(self, (unsigned char)text[i] >= ' ', "a text");
    return is_well(self) ? text : "";
}

static fw_expr read_expr(parser *self) {
    const int index = read_index(self, self->expr_count, "an expression's number");
    return is_well(self) ? self->exprs[index] : FW_ZERO;
}

static void read_exprs(parser *self) {
    int count = 0;
    self->exprs = start_list(self, &count, sizeof *self->exprs, "expressions");
    for (; self->expr_count < count; self->expr_count++) {
        const fw_expr_kind kind = read_index(self, FW_EXPR_MAX + 1, "an expression");
        int64_t first = 0, second = 0;
        if (kind == FW_EXPR_CONSTANT) {
            first = read_word(self);
        } else if (kind == FW_EXPR_SYMBOL) {
            first = read_index(self, self->model->symbol_count, "a symbol's number");
        } else {
            first = read_expr(self);
            second = read_expr(self);
        }
        self->exprs[self->expr_count] = fw_graph_expr(self->graph, kind, first, second);
    }
}

static fw_dtype read_dtype(parser *self) { return read_index(self, FW_DTYPE_COUNT, "a dtype"); }

// Appends it to the call's.
static fw_graph_tensor read_tensor(parser *self, bool optional) {
    fw_graph_tensor own = {(int32_t)read_between(self, optional ? FW_ABSENT_BUFFER : 0,
                                                 self->graph->buffer_count - 1,
                                                 "a buffer's number"),
                           .rank = 0};
    if (own.buffer != FW_ABSENT_BUFFER) {
        own.dtype = read_dtype(self);
        own.offset = read_expr(self);
        own.rank = read_index(self, FW_MAX_RANK + 1, "a rank");
    }
    for (int axis = 0; axis < own.rank; axis++) {
        own.sizes[axis] = read_expr(self);
        own.strides[axis] = read_expr(self);
    }
    if (self->tensor_count == self->tensor_capacity) {
        self->tensor_capacity = 2 * self->tensor_capacity + 16;
        fw_graph_tensor *more = allocate(self, self->tensor_capacity, sizeof own);
        for (int i = 0; more && i < self->tensor_count; i++)
            more[i] = self->tensors[i];
        self->tensors = more;
    }
    if (self->tensors && is_well(self))
        self->tensors[self->tensor_count++] = own;
    return own;
}

static void add_call(parser *self, fw_graph_call call) {
    call.tensors = self->tensors;
    call.tensor_count = self->tensor_count;
    self->tensor_count = 0;
    if (is_well(self))
        fw_graph_add(self->graph, &call, NULL);
}

static fw_scalar read_number(parser *self) {
    fw_scalar own = {.kind = read_index(self, FW_SCALAR_COMPLEX + 1, "a number")};
    if (own.kind == FW_SCALAR_BOOL)
        own.integer = read_index(self, 2, "a bool");
    else if (own.kind == FW_SCALAR_INT)
        own.integer = read_word(self);
    else
        read_bytes(self, &own.real, sizeof own.real);
    if (own.kind == FW_SCALAR_COMPLEX)
        read_bytes(self, &own.imaginary, sizeof own.imaginary);
    return own;
}

static const fw_expr *read_ints(parser *self, int *count) {
    fw_expr *ints = start_list(self, count, sizeof *ints, "items in a list");
    for (int i = 0; i < *count; i++)
        ints[i] = read_expr(self);
    return ints;
}

static fw_graph_arg read_argument(parser *self, const fw_operator *op, int place) {
    const fw_parameter *parameter = &op->parameters[place];
    fw_graph_arg arg = {.kind = read_index(self, FW_ARG_DTYPE + 1, "a kind of argument")};
    switch (arg.kind) {
    case FW_ARG_NONE: break;
    case FW_ARG_TENSOR: read_tensor(self, false); break;
    case FW_ARG_SCALAR:
        require(self, parameter->kind != FW_ARG_TENSOR || op->driver->elementwise, "an argument");
        arg.exprs = read_ints(self, &arg.count);
        require(self, arg.count <= 1, "a scalar");
        if (arg.count == 0)
            arg.scalar = read_number(self);
        break;
    case FW_ARG_INTS: arg.exprs = read_ints(self, &arg.count); break;
    case FW_ARG_TENSORS:
        arg.count = read_count(self, MOST_ITEMS, "items in a list");
        for (int i = 0; i < arg.count && is_well(self); i++)
            read_tensor(self, parameter->optional_items);
        break;
    case FW_ARG_TEXT: arg.text = read_text(self); break;
    case FW_ARG_DTYPE: arg.scalar = fw_int(read_dtype(self)); break;
    default: require(self, false, "a kind of argument");
    }
    return arg;
}

// Of the internal operators, only the copy has a meaning that later releases keep.
static bool can_be_stored(const fw_overload *overload) {
    return overload && overload->form == FW_FUNCTIONAL &&
           (!overload->internal || strcmp(overload->name, FW_INTERNAL "copy") == 0);
}

// As a batch norm does in training. Inputs and weights are never written.
static bool updates_inputs(const fw_overload *overload, const fw_graph_arg *args, int count) {
    bool updates = false, evaluates = false;
    for (int i = 0; i < count; i++) {
        const fw_parameter *parameter = &overload->op->parameters[i];
        updates |= parameter->updated && args[i].kind != FW_ARG_NONE;
        evaluates |= parameter->id == FW_NAME_training && !args[i].count && !args[i].scalar.integer;
    }
    return updates && !evaluates;
}

static void read_call(parser *self) {
    const char *name = read_text(self);
    const fw_overload *overload = fw_find_overload(name);
    if (is_well(self) && !can_be_stored(overload))
        self->graph->status = fw_set_error(FW_ERROR_NOT_SUPPORTED,
                                           "it calls %.200s, which fatwood " FW_VERSION
                                           " cannot run from a file; a newer one may",
                                           name);
    if (!is_well(self))
        return;
    fw_graph_arg args[FW_MAX_PARAMETERS];
    const int count = (int)read_between(self, 1, overload->parameter_count, "a count of arguments");
    for (int i = 0; i < count; i++)
        args[i] = read_argument(self, overload->op, i);
    require(self, !is_well(self) || !updates_inputs(overload, args, count), "an argument");
    const int inputs = self->tensor_count;
    read_between(self, overload->output_count, overload->output_count, "a count of results");
    for (int i = 0; i < overload->output_count; i++)
        read_tensor(self, i > 0);
    add_call(self, (fw_graph_call){name, args, NULL, count, inputs, .id = FW_CALL_KERNELS});
}

static fw_port *read_ports(parser *self, int *count, const char *items) {
    const fw_exprs *exprs = &self->graph->exprs;
    fw_port *ports = start_list(self, count, sizeof *ports, items);
    for (int i = 0; i < *count; i++) {
        fw_port *port = &ports[i];
        port->name = read_text(self);
        port->shape = read_text(self);
        const fw_graph_tensor tensor = read_tensor(self, false);
        require(self, tensor.offset == FW_ZERO, "an offset");
        port->dtype = tensor.dtype;
        port->rank = tensor.rank;
        for (int axis = 0; axis < tensor.rank; axis++) {
            const fw_expr size = tensor.sizes[axis];
            port->sizes[axis] = fw_is_fixed(exprs, size) ? fw_hint(exprs, size) : FW_DYNAMIC;
        }
    }
    return ports;
}

static void read_weight(parser *self) {
    const fw_model_file *file = &self->model->file;
    const int64_t room = file->start + file->size - file->weights,
                  place = read_between(self, 0, room, "a weight's place");
    const fw_graph_tensor tensor = read_tensor(self, false);
    // If that has wrapped, the check of bounds refuses the tensor.
    const int64_t bytes = fw_hint(&self->graph->exprs, fw_count_bytes(self->graph, &tensor));
    require(self,
            fw_is_static(self->graph, &tensor) && place % FW_ALIGNMENT == 0 && bytes >= 0 &&
                bytes <= room - place,
            "a weight");
    if (!is_well(self))
        return;
    self->model->weights[tensor.buffer] = (fw_weight){file->weights + place, bytes};
    self->graph->buffers[tensor.buffer].traits = FW_BUFFER_FROZEN;
}

static void read_entry(parser *self) {
    fw_model *model = self->model;
    for (int left = read_count(self, MOST_BUFFERS, "buffers"); left > 0; left--)
        fw_graph_buffer(self->graph, 0);
    model->weights = allocate(self, self->graph->buffer_count, sizeof *model->weights);
    model->inputs = read_ports(self, &model->input_count, "inputs");
    for (int left = read_count(self, MOST_ITEMS, "weights"); left > 0 && is_well(self); left--)
        read_weight(self);
    add_call(self, (fw_graph_call){"entry", .id = FW_CALL_ENTRY});
    for (int i = 0; i < model->symbol_count && is_well(self); i++) {
        const fw_symbol_source *source = &model->sources[i];
        require(self,
                source->input < model->input_count &&
                    source->axis < model->inputs[source->input].rank,
                "a symbol");
    }
}

// The caller frees each output, so each has a buffer of its own.
static void read_exit(parser *self) {
    fw_graph *graph = self->graph;
    self->model->outputs = read_ports(self, &self->model->output_count, "outputs");
    add_call(self, (fw_graph_call){"exit", .input_count = self->tensor_count, .id = FW_CALL_EXIT});
    if (!is_well(self))
        return;
    FW_EACH_TENSOR (output, graph->last) {
        FW_EACH_USE (use, graph, output->tensor.buffer)
            require(self, use == output || use->node->overload, "an output");
        if (!is_well(self))
            return;
    }
}

static void read_symbols(parser *self) {
    fw_model *model = self->model;
    model->sources = start_list(self, &model->symbol_count, sizeof *model->sources, "symbols");
    model->example = allocate(self, model->symbol_count, sizeof *model->example);
    for (int i = 0; i < model->symbol_count && is_well(self); i++) {
        fw_symbol_source *source = &model->sources[i];
        source->input = read_index(self, MOST_ITEMS, "a symbol");
        source->axis = read_index(self, FW_MAX_RANK, "a symbol");
        source->scale = read_between(self, 1, FW_MAX_BYTES, "a symbol");
        source->offset = read_between(self, -FW_MAX_BYTES, FW_MAX_BYTES, "a symbol");
        model->example[i] = read_word(self);
    }
}

static void read_conditions(parser *self) {
    fw_model *model = self->model;
    model->conditions =
        start_list(self, &model->condition_count, sizeof *model->conditions, "conditions");
    for (int i = 0; i < model->condition_count; i++) {
        model->conditions[i].violation = read_expr(self);
        model->conditions[i].text = read_text(self);
    }
}

fw_status fw_parse_model(fw_model *model) {
    fw_graph *graph = model->graph = fw_graph_create();
    if (!graph)
        return fw_set_error(FW_ERROR_MEMORY, "no memory for its graph");
    parser self = {model, graph, model->file.description, .end = model->file.weights};
    model->options.torch_release = read_index(&self, INT32_MAX, "PyTorch's release");
    model->options.default_dtype = read_dtype(&self);
    read_symbols(&self);
    read_exprs(&self);
    read_conditions(&self);
    read_entry(&self);
    for (int left = read_count(&self, MOST_ITEMS, "calls"); left > 0 && is_well(&self); left--)
        read_call(&self);
    read_exit(&self);
    model->structure = read_text(&self);
    return fw_graph_status(graph);
}
