#include "graph/lower.h"

#include "base/overlap.h"
#include "engines/reduce/reduce.h"

typedef struct {
    const fw_graph_lowering *given;
    fw_plan *root;
} lowering;

static int64_t value_of(const lowering *self, fw_expr expr) {
    return self->given->values ? self->given->values[expr]
                               : fw_hint(&self->given->graph->exprs, expr);
}

static void take_view(const lowering *self, const fw_graph_tensor *tensor, fw_view *view) {
    view->tensor.data = NULL;
    view->tensor.dtype = tensor->dtype;
    view->tensor.rank = tensor->rank;
    view->tensor.flags = tensor->buffer == FW_ABSENT_BUFFER ? FW_TENSOR_ABSENT : 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        view->tensor.sizes[axis] = value_of(self, tensor->sizes[axis]);
        view->tensor.strides[axis] = value_of(self, tensor->strides[axis]);
    }
    view->origin = (fw_origin){tensor->buffer < 0 ? FW_CONSTANT : tensor->buffer, FW_NO_ITEM,
                               .offset = value_of(self, tensor->offset)};
}

static fw_status allocate(const lowering *self, int64_t count, size_t size, void *pointer) {
    void *memory = NULL;
    FW_TRY(fw_plan_allocate(self->root, count * (int64_t)size + 1, &memory));
    memcpy(pointer, &memory, sizeof memory);
    return FW_OK;
}

static fw_status take_number(const lowering *self, fw_scalar number, fw_arg *arg) {
    fw_view *view = NULL;
    FW_TRY(allocate(self, 1, sizeof *view, &view));
    FW_TRY(fw_new_constant(fw_program_of(self->root), fw_widest_dtype(number.kind), number, view));
    view->tensor.flags = FW_TENSOR_NUMBER;
    *arg = fw_arg_view(view);
    return FW_OK;
}

static fw_status take_argument(const lowering *self, const fw_parameter *parameter,
                               const fw_graph_arg *given, const fw_view **views, fw_arg *arg) {
    int64_t *ints = NULL;
    *arg = fw_arg_none();
    switch (given->kind) {
    case FW_ARG_TENSOR: *arg = fw_arg_view((*views)++); break;
    case FW_ARG_TENSORS:
        *arg = fw_arg_tensors(&(*views)->tensor, (size_t)given->count);
        *views += given->count;
        break;
    case FW_ARG_SCALAR:
        *arg =
            fw_arg_scalar(given->count ? fw_int(value_of(self, given->exprs[0])) : given->scalar);
        return parameter->kind == FW_ARG_TENSOR ? take_number(self, arg->as.scalar, arg) : FW_OK;
    case FW_ARG_INTS:
        FW_TRY(allocate(self, given->count, sizeof *ints, &ints));
        for (int i = 0; i < given->count; i++)
            ints[i] = value_of(self, given->exprs[i]);
        *arg = fw_arg_ints(ints, (size_t)given->count);
        break;
    case FW_ARG_TEXT: *arg = fw_arg_text(given->text); break;
    case FW_ARG_DTYPE: *arg = fw_arg_dtype((fw_dtype)given->scalar.integer); break;
    case FW_ARG_GENERATOR: *arg = fw_arg_generator(self->given->graph->options->generator); break;
    default: break;
    }
    return FW_OK;
}

// A call with more results than its overload updates those, after copying its arguments to them.
static fw_status redirect_updates(const lowering *self, const fw_graph_node *node, fw_view *views) {
    int next = node->call.input_count + node->overload->output_count;
    for (int i = 0; i < node->call.arg_count && next < node->call.tensor_count; i++) {
        const fw_use *use = fw_argument_use(node, i);
        if (!use || !node->overload->op->parameters[i].updated)
            continue;
        FW_TRY(fw_add_copy(self->root, &views[next], &views[use - node->uses]));
        views[use - node->uses] = views[next++];
    }
    return FW_OK;
}

static fw_status begin_call(const lowering *self, const fw_graph_node *node, fw_view **views,
                            fw_plan **inner) {
    const fw_graph_call *call = &node->call;
    if (call->arg_count > node->overload->parameter_count || node->overload->op->driver->per_item)
        return FW_REFUSE(self->root, FW_ERROR_NOT_SUPPORTED, "%s", "a graph cannot make this call");
    FW_TRY(allocate(self, call->tensor_count, sizeof(fw_view), views));
    for (int i = 0; i < call->tensor_count; i++) {
        take_view(self, &node->uses[i].tensor, &(*views)[i]);
        (*views)[i].origin.item = i;
    }
    FW_TRY(redirect_updates(self, node, *views));
    fw_arg args[FW_MAX_PARAMETERS];
    const fw_view *next = *views;
    for (int i = 0; i < call->arg_count; i++)
        FW_TRY(take_argument(self, &node->overload->op->parameters[i], &call->args[i], &next,
                             &args[i]));
    return fw_begin_inner(self->root, node->overload->name, args, (size_t)call->arg_count, inner);
}

// Only an overload that has an out form takes results of any strides. The others write to a
// temporary, as does any whose result nothing describes.
static fw_status finish_call(const lowering *self, fw_plan *inner, const fw_view *results) {
    const fw_operator *op = inner->overload->op;
    const bool flexible = op->driver->elementwise || op->names[FW_IN_PLACE] ||
                          (op->names[FW_OUT] && op->resizing != FW_NEVER_RESIZES);
    const int count = inner->tensor_count - inner->input_count;
    fw_view *own = NULL;
    FW_TRY(allocate(self, count, sizeof *own, &own));
    for (int i = 0; i < count; i++) {
        const fw_tensor *natural = fw_result_of(inner) + i, *wanted = &results[i].tensor;
        const bool absent = natural->flags & FW_TENSOR_ABSENT,
                   unwanted = results[i].origin.source == FW_CONSTANT;
        own[i] = results[i];
        if (absent && unwanted) {
            own[i].tensor = *natural;
            continue;
        }
        if (!unwanted &&
            (absent || natural->dtype != wanted->dtype || !fw_same_shape(natural, wanted)))
            return FW_REFUSE(inner, FW_ERROR_NOT_SUPPORTED, "result %d is not as the graph has it",
                             i);
        if (!unwanted && (flexible || fw_same_strides(natural, wanted)))
            continue;
        fw_copy_descriptor(&own[i].tensor, natural);
        FW_TRY(fw_new_temporary(fw_program_of(inner), &own[i]));
    }
    FW_TRY(fw_finish_inner(inner, own));
    for (int i = 0; i < count; i++)
        if (own[i].origin.source == FW_TEMPORARY && results[i].origin.source != FW_CONSTANT)
            FW_TRY(fw_add_copy(self->root, &results[i], &own[i]));
    return FW_OK;
}

static fw_status lower_call(const lowering *self, const fw_graph_node *node, fw_fusion *fusion,
                            fw_plan **inner) {
    fw_view *views = NULL;
    FW_TRY(begin_call(self, node, &views, inner));
    const int inputs = node->call.input_count;
    if (node->call.tensor_count - inputs < (*inner)->tensor_count - (*inner)->input_count)
        return FW_REFUSE(*inner, FW_ERROR_NOT_SUPPORTED, "%s", "the graph has too few results");
    // With an epilogue, the result goes where the last member's does.
    for (const fw_graph_node *each = node->fused; each; each = each->fused)
        views[inputs].origin.source = fw_result_use(each)->tensor.buffer;
    fusion->only_packs = node->packing == FW_PACKS_WEIGHTS;
    fusion->compact = self->given->graph->options->compact;
    fusion->packed = node->packing ? &views[inputs - !fusion->only_packs] : NULL;
    fusion->needs_one_result =
        node->uses[node->call.tensor_count - 1].tensor.buffer == FW_UNREAD_BUFFER;
    (*inner)->fusion = fusion->chain || node->packing || fusion->needs_one_result ? fusion : NULL;
    return fusion->only_packs ? fw_finish_inner(*inner, &views[inputs - 1])
                              : finish_call(self, *inner, &views[inputs]);
}

bool fw_is_stored(const fw_graph *graph, const fw_use *result) {
    FW_EACH_USE (use, graph, result->tensor.buffer)
        if (use->node->leader != result->node->leader)
            return true;
    return false;
}

// A group's formulas as a chain. Its operands from `first` on are the views.
typedef struct {
    fw_chain *chain;
    fw_view *views;
    int first, count;
    const fw_graph_node **members; // So far, with their results.
    fw_value **results;
    int member_count;
} builder;

static bool is_same_view(const fw_view *a, const fw_view *b) {
    return a->origin.source == b->origin.source && a->origin.offset == b->origin.offset &&
           a->tensor.dtype == b->tensor.dtype && fw_same_shape(&a->tensor, &b->tensor) &&
           fw_same_strides(&a->tensor, &b->tensor);
}

// Gives the operand's number.
static int add_operand(const lowering *self, builder *to, const fw_use *use) {
    fw_tensor *tensor = &to->views[to->count].tensor;
    take_view(self, &use->tensor, &to->views[to->count]);
    for (int axis = 0; axis < tensor->rank && !use->writes; axis++)
        tensor->sizes[axis] = tensor->strides[axis] ? tensor->sizes[axis] : 1;
    int place = use->writes ? to->count : 0;
    while (place < to->count && !is_same_view(&to->views[place], &to->views[to->count]))
        place++;
    to->count += place == to->count;
    return to->first + place;
}

static fw_value *value_of_use(const lowering *self, builder *to, const fw_use *use) {
    if (use->tensor.buffer < 0)
        return NULL;
    for (int i = to->member_count - 1; i >= 0; i--)
        if (fw_result_use(to->members[i])->tensor.buffer == use->tensor.buffer)
            return to->results[i];
    return fw_chain_input(to->chain, add_operand(self, to, use), use->tensor.dtype);
}

static void add_member(builder *to, const fw_graph_node *member, fw_value *result) {
    to->members[to->member_count] = member;
    to->results[to->member_count++] = result;
}

static void add_formulas(const lowering *self, builder *to, fw_graph_node *leader) {
    FW_EACH_MEMBER (member, leader) {
        const fw_node_formula *formula = member->formula;
        if (!formula)
            continue;
        fw_value *inputs[FW_MAX_ELEMENTWISE_INPUTS];
        for (int i = 0; i < FW_MAX_ELEMENTWISE_INPUTS; i++)
            inputs[i] = formula->uses[i] == FW_NUMBER_INPUT
                            ? fw_chain_constant(to->chain, formula->numbers[i])
                        : formula->uses[i] == FW_NO_INPUT
                            ? NULL
                            : value_of_use(self, to, &member->uses[formula->uses[i]]);
        add_member(to, member,
                   fw_apply_to_inputs(&formula->call, to->chain, formula->call.formula, inputs));
    }
}

// The chain has room for every tensor of the group, until it is known how many differ.
static fw_status start_chain(const lowering *self, builder *to, fw_graph_node *leader,
                             fw_map **map) {
    int tensors = 0, members = 0;
    FW_EACH_MEMBER (member, leader) {
        tensors += member->call.tensor_count;
        members++;
    }
    *to = (builder){.first = !leader->formula};
    FW_TRY(allocate(self, 1, sizeof(fw_map), map));
    FW_TRY(allocate(self, fw_min(tensors, FW_FEW_OPERANDS + 1), sizeof(fw_view), &to->views));
    FW_TRY(allocate(self, members, sizeof(void *), &to->members));
    FW_TRY(allocate(self, members, sizeof(void *), &to->results));
    to->chain = &(*map)->chain;
    return fw_start_map(*map, &fw_program_of(self->root)->planner, self->root->tier, tensors, 0);
}

static fw_status lower_map(const lowering *self, builder *from, fw_map *map) {
    const int inputs = map->shape = from->count;
    map->chain.writes_early = true;
    for (int i = 0; i < from->member_count; i++) {
        const fw_use *result = fw_result_use(from->members[i]);
        if (!fw_is_stored(self->given->graph, result))
            continue;
        fw_chain_output(&map->chain, from->results[i], add_operand(self, from, result),
                        result->tensor.dtype);
        for (int input = 0; input < inputs; input++)
            map->chain.writes_early &= from->views[input].origin.source != result->tensor.buffer;
    }
    map->chain.operand_count = from->count;
    if (fw_element_count(&from->views[inputs].tensor) == 0)
        return FW_OK;
    return fw_add_node_on(self->root, &(fw_node_request){fw_schedule_map, map, from->views, NULL,
                                                         inputs, from->count - inputs});
}

static fw_status lower_with_chain(const lowering *self, fw_graph_node *leader) {
    enum { MANY = 1 << 12 }; // Rows and columns that an epilogue may get at once.
    builder parts;
    fw_map *map = NULL;
    FW_TRY(start_chain(self, &parts, leader, &map));
    if (!leader->formula)
        add_member(&parts, leader,
                   fw_chain_input(parts.chain, 0, fw_result_use(leader)->tensor.dtype));
    add_formulas(self, &parts, leader);
    const fw_graph_node *last = parts.members[parts.member_count - 1];
    if (leader->formula && !last->fused)
        return lower_map(self, &parts, map);

    fw_fusion fusion = {parts.chain, parts.results[parts.member_count - 1], parts.views,
                        .operand_count = parts.count};
    parts.chain->operand_count = parts.count + 1;
    fw_view shape;
    take_view(self, &fw_result_use(last)->tensor, &shape);
    for (int i = 0; i < parts.count; i++)
        fw_expand(&parts.views[i], &shape.tensor);
    if (!leader->formula) {
        fw_chain_output(parts.chain, fusion.result, 0, shape.tensor.dtype);
        FW_TRY(fw_finish_chain(parts.chain, MANY, MANY, fw_element_count(&shape.tensor)));
    }
    fw_plan *inner = NULL;
    return lower_call(self, leader->formula ? last->fused : leader, &fusion, &inner);
}

static fw_status open_program(lowering *self, const fw_graph_node *node) {
    self->given->memory->name = node->label;
    fw_options options = self->given->graph->options->calls;
    options.for_device = true; // No data is at hand.
    return fw_open_plan(self->given->memory, &options, self->given->written, &self->root);
}

static fw_status close_program(const lowering *self, fw_status status) {
    if (status == FW_OK)
        status = fw_finish_program(fw_program_of(self->root));
    if (self->root)
        *self->given->memory = fw_program_of(self->root)->planner;
    return status;
}

static fw_status add_groups(const lowering *self, fw_graph_node *node, int count) {
    fw_program *program = fw_program_of(self->root);
    fw_fork fork = {0};
    if (count > 1)
        fork = fw_begin_fork(program);
    for (int i = 0; i < count; i++, node = node->next) {
        fw_plan *inner = NULL;
        if (count > 1)
            fw_begin_branch(program, &fork);
        FW_TRY(node->fused || node->formula
                   ? lower_with_chain(self, node)
                   : lower_call(self, node, &(fw_fusion){.chain = NULL}, &inner));
    }
    if (count > 1)
        fw_end_fork(program, &fork);
    return FW_OK;
}

fw_status fw_lower_groups(const fw_graph_lowering *given, fw_graph_node *first, int count,
                          const fw_program **program) {
    lowering self = {given, NULL};
    const fw_status status = open_program(&self, first);
    FW_TRY(close_program(&self, status == FW_OK ? add_groups(&self, first, count) : status));
    *program = fw_program_of(self.root);
    return FW_OK;
}

static bool is_plain_formula(const fw_graph_node *node, const fw_plan *plan) {
    const fw_pointwise_state *state = plan->state;
    if (plan->overload->op->driver->infer != fw_pointwise_infer)
        return false;
    bool plain = !state->guard && !state->checks_first && plan->spans[plan->input_count].count > 0;
    for (int i = 0; i < plan->tensor_count; i++)
        plain &= plan->tensors[i].dtype < FW_COMPLEX64;
    for (int i = 0; i < node->call.arg_count; i++)
        plain &= node->call.args[i].count == 0;
    return plain;
}

static void take_formula(fw_graph *graph, fw_graph_node *node, const fw_plan *plan) {
    fw_node_formula *formula = fw_graph_allocate(graph, sizeof *formula);
    if (!formula)
        return;
    formula->call = *(const fw_pointwise_state *)plan->state;
    for (int i = 0; i < FW_MAX_ELEMENTWISE_INPUTS; i++) {
        const fw_origin *origin = &plan->origins[i < plan->input_count ? i : 0];
        formula->uses[i] = i < plan->input_count ? origin->item : FW_NO_INPUT;
        if (formula->uses[i] != FW_NO_ITEM)
            continue;
        formula->uses[i] = origin->fixed ? FW_NUMBER_INPUT : FW_NO_INPUT;
        if (origin->fixed)
            formula->numbers[i] = fw_load_scalar(plan->tensors[i].dtype, origin->fixed);
    }
    node->formula = formula;
}

bool fw_try_node(fw_graph *graph, fw_graph_node *node, fw_fusion *packing) {
    fw_planner memory = {.name = NULL};
    void *written = NULL;
    if (fw_planner_allocate(&memory, graph->buffer_count + 1, &written) != FW_OK)
        return false;
    lowering self = {
        &(fw_graph_lowering){graph, NULL, memset(written, true, graph->buffer_count), &memory},
        NULL};
    fw_plan *inner = NULL;
    fw_status status = open_program(&self, node);
    if (status == FW_OK)
        status = lower_call(&self, node, packing ? packing : &(fw_fusion){.chain = NULL}, &inner);
    bool suits = close_program(&self, status) == FW_OK && inner;
    if (suits) {
        const fw_plan_context *context = inner->context;
        const bool has_stock = node->otherwise && !strstr(node->label, FW_INTERNAL);
        suits = !has_stock ||
                !(fw_torch_warning(context->verdict) ||
                  (!context->tier_forced && fw_leaves_graph(context->verdict, self.root->tier)));
        for (const fw_step *step = context->program.steps; step; step = step->next)
            node->cost = fw_min(node->cost + step->pass->cost, FW_MAX_BYTES);
        node->wide = context->program.wide_nodes;
        if (is_plain_formula(node, inner))
            take_formula(graph, node, inner);
    }
    fw_planner_destroy(&memory);
    return suits;
}

fw_graph_node *fw_try_call(fw_graph *graph, const fw_graph_call *call) {
    fw_graph_node *node = fw_make_node(graph, call);
    return node && fw_try_node(graph, node, NULL) ? node : NULL;
}

fw_graph_node *fw_insert_call(fw_graph *graph, fw_graph_node *place, const char *name,
                              const fw_graph_arg *args, int arg_count,
                              const fw_graph_tensor *tensors, int tensor_count) {
    fw_graph_node *node =
        fw_try_call(graph, &(fw_graph_call){name, args, tensors, arg_count, tensor_count - 1,
                                            tensor_count, .id = FW_CALL_KERNELS});
    if (node)
        fw_insert_node(graph, node, place);
    else if (graph->status == FW_OK)
        graph->status = FW_ERROR_INTERNAL;
    return node;
}

fw_graph_node *fw_insert_copy(fw_graph *graph, fw_graph_node *place, const fw_graph_tensor *to,
                              const fw_graph_tensor *from) {
    return fw_insert_call(graph, place, FW_INTERNAL "copy",
                          FW_LIST(fw_graph_arg, FW_TENSOR_ARG, FW_TENSOR_ARG),
                          FW_LIST(fw_graph_tensor, *to, *from, *to));
}
