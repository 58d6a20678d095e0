// Running a model that fatwood.export() has written. See docs/export.md.
#ifndef FATWOOD_GRAPH_H
#define FATWOOD_GRAPH_H

#include "fatwood/tensor.h"
#include "fatwood/threads.h"

// A graph and its weights. Any number of threads may run one at once.
typedef struct fw_model fw_model;

// Checks the whole file, and maps its weights. The file must not be written to while the model
// lasts, but it may be removed or replaced. Nothing in it is executed as code.
FW_API fw_status fw_model_load(const char *path, fw_model **model);

// No thread may be running it. Outputs outlast it. NULL is ignored.
FW_API void fw_model_destroy(fw_model *model);

// In a port: a size that may change from run to run.
enum { FW_DYNAMIC = -1 };

// An input or an output. The model owns it, and later releases may add fields at its end.
typedef struct fw_port {
    const char *name;           // Such as "input_ids" or "logits".
    const char *shape;          // For people to read, such as "[batch, 3, 224, 224]".
    fw_dtype dtype;             // An input must have it.
    int32_t rank;               // The number of sizes.
    int64_t sizes[FW_MAX_RANK]; // Each is fixed, or FW_DYNAMIC.
} fw_port;

// Each in turn, and NULL after the last.
FW_API const fw_port *fw_model_input(const fw_model *model, size_t index);
FW_API const fw_port *fw_model_output(const fw_model *model, size_t index);

// Inputs may have any strides. Fills in `outputs` with row-major tensors, whose data the caller
// passes to fw_free(), and leaves them untouched if it fails. The first run also packs the weights.
FW_API fw_status fw_model_run(fw_model *model, const fw_tensor *inputs, size_t input_count,
                              fw_tensor *outputs, size_t output_count, const fw_runner *runner);

#endif
