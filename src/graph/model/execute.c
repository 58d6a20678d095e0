// The host of a model's graph: it gives memory to buffers, and keeps what follows from the weights.
#include <stdatomic.h>
#include <stdlib.h>

#include "fatwood/memory.h"
#include "graph/bounds.h"
#include "graph/model/model.h"

// For each buffer, its data and whether that must be freed.
typedef struct {
    int count;
    void **data;
    bool *owned;
} buffers;

typedef struct {
    const fw_variant_outline *outline;
    atomic_bool folded;
    buffers constants; // The weights, and what has been folded.
} variant_state;

// Variants share a weight that they pack for products.
typedef struct fw_packed_matrix {
    struct fw_packed_matrix *next;
    const char *source;
    fw_tensor view;
    void *data;
} packed_matrix;

typedef struct {
    fw_model *model;
    const fw_graph_plan *plan;
    const fw_section *sections;
    const fw_runner *runner;
    buffers held;
} run;

static fw_status no_memory(size_t bytes) {
    fw_set_error(FW_ERROR_MEMORY, "no memory for %zu bytes", bytes);
    return FW_ERROR_MEMORY;
}

static fw_status start_buffers(buffers *self, int count) {
    const size_t bytes = (count + 1) * (sizeof *self->data + sizeof *self->owned);
    void **data = calloc(1, bytes);
    if (!data)
        return no_memory(bytes);
    *self = (buffers){count, data, (bool *)(data + count)};
    return FW_OK;
}

static void free_buffer(const buffers *self, int buffer) {
    if (self->owned[buffer])
        fw_free(self->data[buffer]);
    self->owned[buffer] = false;
}

static void free_buffers(const buffers *self) {
    for (int i = 0; i < self->count; i++)
        free_buffer(self, i);
    free(self->data);
}

static void *adopt_variant(void *context, const fw_graph_variant *variant) {
    (void)context;
    variant_state *state = calloc(1, sizeof *state);
    if (state)
        state->outline = fw_variant_outline_of(variant);
    return state;
}

static void forget_variant(void *state) {
    free_buffers(&((variant_state *)state)->constants);
    free(state);
}

fw_status fw_start_model(fw_model *model) {
    model->cache =
        fw_graph_cache_create(model->graph, &(fw_graph_host){adopt_variant, forget_variant, NULL});
    return model->cache ? FW_OK : fw_set_error(FW_ERROR_MEMORY, "no memory for its plans");
}

void fw_stop_model(fw_model *model) {
    fw_graph_cache_destroy(model->cache);
    for (packed_matrix *matrix = model->packed, *next = NULL; matrix; matrix = next) {
        next = matrix->next;
        fw_free(matrix->data);
        free(matrix);
    }
}

static fw_status allocate(size_t bytes, void **block) {
    enum { SURELY_FITS = 1 << 30 };
    const bool fits = bytes < SURELY_FITS || bytes <= (size_t)fw_installed_memory();
    *block = fits ? fw_alloc(bytes) : NULL;
    return *block ? FW_OK : no_memory(bytes);
}

static fw_status run_kernels(const run *self, int32_t index) {
    const fw_section *section = &self->sections[index];
    for (int i = 0; i < section->made_count; i++) {
        const int32_t buffer = section->made[i];
        FW_TRY(allocate(fw_buffer_size(self->plan, buffer), &self->held.data[buffer]));
        self->held.owned[buffer] = true;
        fw_will_fill(self->held.data[buffer]);
    }
    void *workspace = NULL;
    FW_TRY(allocate(fw_section_workspace(self->plan, index, self->runner), &workspace));
    const fw_status status =
        fw_section_run(self->plan, index, self->held.data, workspace, self->runner);
    fw_free(workspace);
    return status;
}

static const fw_weight *weight_in(const fw_model *model, int buffer) {
    return buffer < model->graph->buffer_count && model->weights[buffer].data
               ? &model->weights[buffer]
               : NULL;
}

static void free_dead(const run *self, const fw_section *section) {
    for (int i = 0; i < section->dead_count; i++) {
        const fw_weight *weight = weight_in(self->model, section->dead[i]);
        free_buffer(&self->held, section->dead[i]);
        if (weight && section->constant)
            fw_drop_pages(weight->data, weight->bytes);
    }
}

static bool is_same_matrix(const packed_matrix *a, const packed_matrix *b) {
    return a->source == b->source && a->view.dtype == b->view.dtype &&
           memcmp(a->view.sizes, b->view.sizes, sizeof a->view.sizes) == 0 &&
           memcmp(a->view.strides, b->view.strides, sizeof a->view.strides) == 0;
}

static fw_status fold_section(const run *self, int32_t index) {
    const fw_section *section = &self->sections[index];
    const fw_graph_tensor *matrix = section->packed_matrix;
    const fw_weight *weight = matrix ? weight_in(self->model, matrix->buffer) : NULL;
    if (!weight)
        return run_kernels(self, index);
    const int64_t *values = fw_graph_plan_values(self->plan);
    const int32_t result = section->call.tensors[section->call.input_count].buffer;
    packed_matrix own = {self->model->packed, weight->data + values[matrix->offset],
                         fw_evaluate_tensor(matrix, values), NULL};
    for (const packed_matrix *each = own.next; each; each = each->next) {
        if (is_same_matrix(each, &own)) {
            self->held.data[result] = each->data;
            return FW_OK;
        }
    }
    FW_TRY(run_kernels(self, index));
    packed_matrix *kept = malloc(sizeof *kept);
    if (!kept)
        return no_memory(sizeof *kept);
    own.data = self->held.data[result];
    self->held.owned[result] = false;
    *(self->model->packed = kept) = own;
    return FW_OK;
}

static fw_status run_constant_sections(const run *self) {
    for (int i = 0; i < self->model->graph->buffer_count; i++)
        self->held.data[i] = (void *)self->model->weights[i].data;
    for (int32_t index = 1; self->sections[index].constant; index++) {
        FW_TRY(fold_section(self, index));
        free_dead(self, &self->sections[index]);
    }
    return FW_OK;
}

// Other threads wait, since folding twice would take twice the memory.
static fw_status fold(run self, variant_state *state) {
    fw_status status = FW_OK;
    pthread_mutex_lock(&self.model->folding);
    if (!state->folded) {
        status = start_buffers(&self.held, state->outline->buffer_count);
        if (status == FW_OK)
            status = run_constant_sections(&self);
        if (status == FW_OK)
            state->constants = self.held;
        else
            free_buffers(&self.held);
        state->folded = status == FW_OK;
    }
    pthread_mutex_unlock(&self.model->folding);
    return status;
}

static fw_status run_sections(run *self, variant_state *state, void *const *inputs,
                              void **outputs) {
    if (!state->folded)
        FW_TRY(fold(*self, state));
    FW_TRY(start_buffers(&self->held, state->constants.count));
    memcpy(self->held.data, state->constants.data, self->held.count * sizeof(void *));
    for (int i = 0; i < self->model->input_count; i++)
        self->held.data[self->sections->call.tensors[i].buffer] = inputs[i];
    const int32_t last = state->outline->section_count - 1;
    for (int32_t index = 1; index < last; index++) {
        if (self->sections[index].constant)
            continue;
        FW_TRY(run_kernels(self, index));
        free_dead(self, &self->sections[index]);
    }
    for (int i = 0; i < self->model->output_count; i++) {
        const int32_t buffer = self->sections[last].call.tensors[i].buffer;
        outputs[i] = self->held.data[buffer];
        self->held.owned[buffer] = false;
    }
    return FW_OK;
}

fw_status fw_execute_model(fw_model *model, const int64_t *symbols, void *const *inputs,
                           void **outputs, const fw_runner *runner) {
    fw_graph_options options = {model->options, .compact = true, .untrusted = true};
    options.calls.runner = runner;
    fw_lease *lease = NULL;
    FW_TRY(fw_lease_plan(model->cache, symbols, (size_t)model->symbol_count, &options, &lease));
    variant_state *state = lease->state;
    run self = {model, lease->plan, state->outline->sections, .runner = runner};
    const fw_status status = run_sections(&self, state, inputs, outputs);
    free_buffers(&self.held);
    fw_end_lease(lease);
    return status;
}
