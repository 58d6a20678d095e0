// From a run's inputs to the graph's symbols.
#include <inttypes.h>

#include "base/layout.h"
#include "graph/bounds.h"
#include "graph/model/model.h"

static fw_status refuse_shape(const fw_port *port, const fw_tensor *given) {
    return fw_set_error(FW_ERROR_PARAMETER, "`%s` has shape %s, but the model takes %s", port->name,
                        fw_show_shape(given).text, port->shape);
}

static fw_status check_input(const fw_port *port, const fw_tensor *given) {
    const char *problem = NULL;
    fw_span span;
    const fw_status status = fw_measure(given, &span, &problem);
    if (status != FW_OK)
        return fw_set_error(status, "`%s` %s", port->name, problem);
    if (span.count && !given->data)
        return fw_set_error(FW_ERROR_POINTER, "`%s` has no data", port->name);
    if (given->dtype != port->dtype)
        return fw_set_error(FW_ERROR_TYPE, "`%s` is %s, but the model takes %s", port->name,
                            fw_dtype_name(given->dtype), fw_dtype_name(port->dtype));
    bool fits = given->rank == port->rank;
    for (int axis = 0; fits && axis < port->rank; axis++)
        fits = port->sizes[axis] == FW_DYNAMIC || port->sizes[axis] == given->sizes[axis];
    return fits ? FW_OK : refuse_shape(port, given);
}

// Runs take and give row-major memory, whatever a file says.
static fw_status check_row_major(const fw_port *ports, int count, const fw_use *uses,
                                 const int64_t *values) {
    for (int i = 0; i < count; i++) {
        const fw_tensor own = fw_evaluate_tensor(&uses[i].tensor, values);
        if (fw_element_count(&own) < 0 || !fw_is_contiguous(&own))
            return fw_set_error(FW_ERROR_VALUE, "at these sizes, `%s` has no valid layout",
                                ports[i].name);
    }
    return FW_OK;
}

fw_status fw_find_symbols(const fw_model *model, const fw_tensor *inputs, int64_t *symbols) {
    const fw_graph *graph = model->graph;
    for (int i = 0; i < model->input_count; i++)
        FW_TRY(check_input(&model->inputs[i], &inputs[i]));
    for (int i = 0; i < model->symbol_count; i++) {
        const fw_symbol_source *source = &model->sources[i];
        symbols[i] = (inputs[source->input].sizes[source->axis] - source->offset) / source->scale;
    }
    int64_t *values = symbols + model->symbol_count;
    fw_evaluate(&graph->exprs, symbols, values);
    for (int i = 0; i < model->input_count; i++) {
        const fw_port *port = &model->inputs[i];
        const fw_tensor wanted = fw_evaluate_tensor(&graph->first->uses[i].tensor, values);
        if (!fw_same_shape(&wanted, &inputs[i]))
            return fw_set_error(FW_ERROR_PARAMETER,
                                "`%s` has shape %s, but the model takes %s, which here is %s",
                                port->name, fw_show_shape(&inputs[i]).text, port->shape,
                                fw_show_shape(&wanted).text);
    }
    for (int i = 0; i < model->condition_count; i++)
        if (values[model->conditions[i].violation])
            return fw_set_error(FW_ERROR_PARAMETER, "the model was exported for sizes where %s",
                                model->conditions[i].text);
    FW_TRY(check_row_major(model->inputs, model->input_count, graph->first->uses, values));
    return check_row_major(model->outputs, model->output_count, graph->last->uses, values);
}
