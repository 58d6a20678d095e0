// What only the PyTorch binding needs. UNSTABLE: any release may change it, and fatwood.h leaves it
// out.
#ifndef FATWOOD_BINDING_H
#define FATWOOD_BINDING_H

#include "fatwood/base.h"

typedef struct fw_accelerator fw_accelerator;
typedef struct fw_arg fw_arg;
typedef struct fw_backend_kernel fw_backend_kernel;
typedef struct fw_launch fw_launch;
typedef struct fw_plan fw_plan;
typedef struct fw_stream fw_stream;

// A flag from fw_plan_output(): an `out` argument that PyTorch resizes without its usual warning.
enum { FW_TENSOR_RESIZED_QUIETLY = 4 };

// The schema by which PyTorch is to define the overload that fw_operator_name() gives for `index`.
// NULL unless that is the functional form of an operator of fatwood's own.
FW_API const char *fw_operator_schema(size_t index);

// The overload that one on lists, such as _foreach_add.List, runs on each item with the same
// arguments. NULL if there is none.
FW_API const char *fw_item_operator(const char *name);

// The binding hands a refused call to PyTorch, so that it raises PyTorch's own error.
typedef enum fw_exception {
    FW_EXCEPTION_NONE = 0, // That is safe.
    FW_EXCEPTION_RUNTIME,  // PyTorch might run the call, out of bounds. Raise RuntimeError.
    FW_EXCEPTION_VALUE,    // Likewise, ValueError.
    FW_EXCEPTION_INDEX,    // Likewise, IndexError.
    FW_EXCEPTION_UNWANTED, // PyTorch accepts this overlap. Call again with copies of the inputs.
    FW_EXCEPTION_ALIASED,  // Likewise, unless PyTorch's check for any overlap, even whole, raises.
    FW_EXCEPTION_LATE,     // PyTorch raises, but may write first. Give it copies of the outputs.
} fw_exception;

// What this thread's latest failure asks of the binding.
FW_API fw_exception fw_last_exception(void);

// Whether PyTorch's own kernel is faster on this call, by a fixed rule that a forced tier
// overrides, or has a warning to give.
FW_API bool fw_plan_prefers_torch(const fw_plan *plan);

// Whether it is the second of those.
FW_API bool fw_plan_torch_warns(const fw_plan *plan);

// The argument of this overload, such as add's `alpha`, whose floats decide nothing in a plan. It
// is -1 if there is none.
FW_API int fw_scale_argument(const char *name);

// Takes new floats for that argument, which is otherwise as it was planned. No thread may be
// running the plan. False if one does not fit, and the plan is then spoilt.
FW_API bool fw_plan_rescale(fw_plan *plan, const fw_arg *scale);

// Each of a back end's kernels whose calls the core cannot plan, and NULL after the last: those of
// other operators, and those that add their own outputs. Read only its name and its flags.
FW_API const fw_backend_kernel *fw_unplanned_kernel(const fw_accelerator *accelerator,
                                                    size_t index);

// Runs one. The caller sets the kernel, the arguments, the outputs and `add_output`.
FW_API fw_status fw_launch_unplanned(fw_launch *launch, fw_stream *stream);

#endif
