// The functions of fatwood/graph.h.
#include "graph/model/model.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/layout.h"
#include "fatwood/memory.h"
#include "graph/bounds.h"

static fw_status load(fw_model *model, const char *path) {
    FW_TRY(fw_map_model_file(path, &model->file));
    FW_TRY(fw_parse_model(model));
    FW_TRY(fw_graph_check(model->graph, model->example, &model->options, NULL));
    return fw_start_model(model);
}

// Puts the path before the message. The end of a long one says most.
static fw_status name_file(fw_status status, const char *path) {
    enum { LONGEST_PATH = 160, LONGEST_CAUSE = 340 };
    char cause[LONGEST_CAUSE];
    const size_t length = strlen(path), cut = length > LONGEST_PATH ? length - LONGEST_PATH : 0;
    snprintf(cause, sizeof cause, "%s", fw_last_error());
    return fw_set_error(status, "cannot load %s%s: %s", cut ? "..." : "", path + cut, cause);
}

fw_status fw_model_load(const char *path, fw_model **model) {
    if (model)
        *model = NULL;
    if (!path || !model)
        return fw_set_error(FW_ERROR_POINTER, "fw_model_load: `%s` is null",
                            path ? "model" : "path");
    fw_model *made = malloc(sizeof *made);
    if (!made)
        return fw_set_error(FW_ERROR_MEMORY, "fw_model_load: no memory");
    *made = (fw_model){.folding = PTHREAD_MUTEX_INITIALIZER};
    const fw_status status = load(made, path);
    if (status != FW_OK) {
        fw_model_destroy(made);
        return name_file(status, path);
    }
    *model = made;
    return FW_OK;
}

void fw_model_destroy(fw_model *model) {
    if (!model)
        return;
    fw_stop_model(model);
    fw_graph_destroy(model->graph);
    fw_unmap_model_file(&model->file);
    free(model);
}

const fw_port *fw_model_input(const fw_model *model, size_t index) {
    return model && index < (size_t)model->input_count ? &model->inputs[index] : NULL;
}

const fw_port *fw_model_output(const fw_model *model, size_t index) {
    return model && index < (size_t)model->output_count ? &model->outputs[index] : NULL;
}

const char *fw_model_structure(const fw_model *model) { return model->structure; }

// Gives the input's own data, or else a copy that the graph can read.
static fw_status take_input(const fw_tensor *given, void **data, const fw_runner *runner) {
    const size_t size = fw_dtype_size(given->dtype), count = (size_t)fw_element_count(given);
    const bool row_major = fw_is_contiguous(given);
    *data = given->data;
    if (count == 0 || (row_major && (uintptr_t)given->data % size == 0))
        return FW_OK;
    *data = fw_alloc(count * size);
    if (!*data)
        return fw_set_error(FW_ERROR_MEMORY, "no memory to copy an input");
    if (row_major) {
        memcpy(*data, given->data, count * size);
        return FW_OK;
    }
    const fw_tensor copy = fw_contiguous(*data, given->dtype, given->rank, given->sizes);
    return fw_call("copy_", (fw_arg[]){fw_arg_tensor(&copy), fw_arg_tensor(given)}, 2, NULL,
                   runner);
}

// `data` has room for the inputs and then the outputs.
static fw_status run(fw_model *model, const fw_tensor *inputs, fw_tensor *outputs, int64_t *symbols,
                     void **data, const fw_runner *runner) {
    FW_TRY(fw_find_symbols(model, inputs, symbols));
    void **results = data + model->input_count;
    fw_status status = FW_OK;
    int taken = 0;
    for (; taken < model->input_count && status == FW_OK; taken++)
        status = take_input(&inputs[taken], &data[taken], runner);
    if (status == FW_OK)
        status = fw_execute_model(model, symbols, data, results, runner);
    for (int i = 0; i < taken; i++)
        if (data[i] != inputs[i].data)
            fw_free(data[i]);
    for (int i = 0; i < model->output_count && status == FW_OK; i++) {
        outputs[i] =
            fw_evaluate_tensor(&model->graph->last->uses[i].tensor, symbols + model->symbol_count);
        outputs[i].data = results[i];
        fw_set_contiguous_strides(&outputs[i]);
    }
    return status;
}

static fw_status check_tensors(const char *name, const fw_tensor *tensors, size_t given,
                               int wanted) {
    if (given != (size_t)wanted)
        return fw_set_error(FW_ERROR_PARAMETER, "the model's %s number %d, not %zu", name, wanted,
                            given);
    return given && !tensors ? fw_set_error(FW_ERROR_POINTER, "fw_model_run: `%s` is null", name)
                             : FW_OK;
}

fw_status fw_model_run(fw_model *model, const fw_tensor *inputs, size_t input_count,
                       fw_tensor *outputs, size_t output_count, const fw_runner *runner) {
    if (!model)
        return fw_set_error(FW_ERROR_POINTER, "fw_model_run: `model` is null");
    FW_TRY(check_tensors("inputs", inputs, input_count, model->input_count));
    FW_TRY(check_tensors("outputs", outputs, output_count, model->output_count));
    const size_t numbers = (size_t)model->symbol_count + model->graph->exprs.count;
    int64_t *symbols =
        malloc(numbers * sizeof(int64_t) + (input_count + output_count) * sizeof(void *));
    if (!symbols)
        return fw_set_error(FW_ERROR_MEMORY, "fw_model_run: no memory");
    const fw_status status =
        run(model, inputs, outputs, symbols, (void **)(symbols + numbers), runner);
    free(symbols);
    return status;
}
