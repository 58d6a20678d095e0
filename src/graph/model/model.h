// A loaded model. docs/model-format.md describes the file.
#pragma once

#include <pthread.h>

#include "fatwood/graph.h"
#include "graph/variant.h"

// The file, mapped.
typedef struct {
    const char *start;
    int64_t size;
    const char *description, *weights; // The first ends where the second begins.
} fw_model_file;

// An input's size along an axis is the symbol times `scale`, plus `offset`.
typedef struct {
    int input, axis;
    int64_t scale, offset;
} fw_symbol_source;

// The graph is only for sizes at which the expression is 0.
typedef struct {
    fw_expr violation;
    const char *text;
} fw_condition;

typedef struct {
    const char *data;
    int64_t bytes;
} fw_weight;

// The graph's entry gives the inputs and then the weights. Its memory holds the arrays.
struct fw_model {
    fw_model_file file;
    fw_graph *graph;
    fw_options options;
    int symbol_count, condition_count, input_count, output_count;
    fw_symbol_source *sources;
    int64_t *example; // The symbols that it was exported with.
    fw_condition *conditions;
    fw_port *inputs, *outputs;
    fw_weight *weights; // For each buffer. The data is NULL unless it is one.
    const char *structure;

    fw_graph_cache *cache;
    pthread_mutex_t folding;
    struct fw_packed_matrix *packed; // Under that lock.
};

// file.c. The first checks the header and the checksum.
fw_status fw_map_model_file(const char *path, fw_model_file *file);
void fw_unmap_model_file(const fw_model_file *file);

// Takes bytes of the file out of the process's memory, until they are next read.
void fw_drop_pages(const char *start, int64_t bytes);

// parse.c. Fills in all from `graph` to `structure`.
fw_status fw_parse_model(fw_model *model);

// sizes.c. Checks a run's inputs. `symbols` has room for those and then the expressions' values.
fw_status fw_find_symbols(const fw_model *model, const fw_tensor *inputs, int64_t *symbols);

// execute.c
fw_status fw_start_model(fw_model *model);
void fw_stop_model(fw_model *model);

// `inputs` are row-major and aligned. Gives the outputs' data.
fw_status fw_execute_model(fw_model *model, const int64_t *symbols, void *const *inputs,
                           void **outputs, const fw_runner *runner);
