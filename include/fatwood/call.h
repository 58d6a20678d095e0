// Calling an operator by name: at once, or as a plan that can be run many times.
//
// A name is an ATen overload's, with or without "aten::", and so selects the form: "lerp.Scalar"
// is functional, "lerp_.Scalar" works in place, and "lerp.Scalar_out" writes to its last argument.
// A bare name, such as "lerp" or "lerp_", is the overload that takes the given kinds of arguments,
// and never an out form.
//
// Arguments come in ATen's order. The last may be left out as far as ATen has defaults for them; an
// out form's outputs then follow those that are given.
#ifndef FATWOOD_CALL_H
#define FATWOOD_CALL_H

#include <string.h>

#include "fatwood/tensor.h"
#include "fatwood/threads.h"

// The name of each overload that has a kernel, without "aten::", and NULL after the last.
FW_API const char *fw_operator_name(size_t index);

// The signature of each of those, such as "mm(Tensor self, Tensor mat2) -> Tensor". After them come
// the composites, such as conv2d, which are made of other operators, and then NULL.
FW_API const char *fw_operator_signature(size_t index);

// The dtypes that this overload's main input may have, with the bit 1 << dtype for each.
FW_API uint32_t fw_operator_dtypes(size_t index);

typedef enum fw_arg_kind {
    FW_ARG_NONE = 0, // An optional argument that is absent.
    FW_ARG_TENSOR,
    FW_ARG_SCALAR, // ATen's Scalar, and its plain int, float and bool.
    FW_ARG_INTS,   // A list of ints or of bools.
    FW_ARG_TENSORS,
    FW_ARG_SCALARS,
    FW_ARG_TEXT,
    FW_ARG_DTYPE, // ATen's ScalarType.
    FW_ARG_GENERATOR,
} fw_arg_kind;

// ATen's Generator: a stream of random bits. random.h has PyTorch's own.
typedef struct fw_generator {
    // Gives its next `count` words. It is called by one thread at a time.
    void (*draw)(void *context, uint32_t *words, size_t count);
    void *context; // Passed to `draw`.
} fw_generator;

typedef struct fw_arg {
    fw_arg_kind kind;
    union {
        const fw_tensor *tensor;
        fw_scalar scalar;
        struct {
            const int64_t *values;
            size_t count;
        } ints;
        struct {
            const fw_tensor *items;
            size_t count;
        } tensors;
        struct {
            const fw_scalar *items;
            size_t count;
        } scalars;
        struct {
            const char *characters;
            size_t length;
        } text;
        fw_dtype dtype;
        fw_generator generator;
    } as;
} fw_arg;

static inline fw_arg fw_arg_none(void) {
    fw_arg arg = {FW_ARG_NONE, {NULL}};
    return arg;
}

static inline fw_arg fw_arg_tensor(const fw_tensor *tensor) {
    fw_arg arg = {FW_ARG_TENSOR, {tensor}};
    return arg;
}

static inline fw_arg fw_arg_scalar(fw_scalar scalar) {
    fw_arg arg = {FW_ARG_SCALAR, {NULL}};
    arg.as.scalar = scalar;
    return arg;
}

static inline fw_arg fw_arg_ints(const int64_t *values, size_t count) {
    fw_arg arg = {FW_ARG_INTS, {NULL}};
    arg.as.ints.values = values;
    arg.as.ints.count = count;
    return arg;
}

static inline fw_arg fw_arg_tensors(const fw_tensor *items, size_t count) {
    fw_arg arg = {FW_ARG_TENSORS, {NULL}};
    arg.as.tensors.items = items;
    arg.as.tensors.count = count;
    return arg;
}

static inline fw_arg fw_arg_scalars(const fw_scalar *items, size_t count) {
    fw_arg arg = {FW_ARG_SCALARS, {NULL}};
    arg.as.scalars.items = items;
    arg.as.scalars.count = count;
    return arg;
}

static inline fw_arg fw_arg_text(const char *text) {
    fw_arg arg = {FW_ARG_TEXT, {NULL}};
    arg.as.text.characters = text;
    arg.as.text.length = text ? strlen(text) : 0;
    return arg;
}

static inline fw_arg fw_arg_dtype(fw_dtype dtype) {
    fw_arg arg = {FW_ARG_DTYPE, {NULL}};
    arg.as.dtype = dtype;
    return arg;
}

static inline fw_arg fw_arg_generator(fw_generator generator) {
    fw_arg arg = {FW_ARG_GENERATOR, {NULL}};
    arg.as.generator = generator;
    return arg;
}

// Plans and runs one call. A functional form fills in `results`, one per output or per item of a
// list of outputs, with memory that the caller passes to fw_free(). The other forms ignore
// `results`.
FW_API fw_status fw_call(const char *name, const fw_arg *args, size_t arg_count, fw_tensor *results,
                         const fw_runner *runner);

// All zeros, like a NULL pointer to it, gives the defaults. It may grow: fw_plan_create() passes
// its size.
typedef struct fw_options {
    fw_tier tier;           // A dtype that the tier lacks still runs on the portable one.
    fw_dtype default_dtype; // As torch.get_default_dtype(); 0 means FW_FLOAT32.
    void *storage;          // Memory to hold the plan, which saves a malloc if it is large enough.
    size_t storage_size;
    int torch_release; // The one to follow where they differ, such as 214 for 2.14. 0 means the
                       // newest.
    // The threads that will run it, which its work is cut to suit. A plan counts a mask on them.
    const fw_runner *runner;
    bool for_device;  // The host cannot read the tensors, so a plan that counts a mask is refused.
    bool launch_only; // For fw_plan_launch() alone, which spares scheduling it for the CPU.
    // The columns in a block of _weight_int4pack_mm_for_cpu's weights. PyTorch packs 32 with AVX2,
    // and 64 with AVX-512. 0 means 32.
    int64_t int4_block;
} fw_options;

// Storage of this size holds the plan of any operator, except for long lists and the tables of long
// axes.
#define FW_PLAN_STORAGE 16384

// A validated call with its kernel chosen. It is immutable, so threads may run it at once.
typedef struct fw_plan fw_plan;

// Keeps no pointer into `args` but a generator's context. Reads no data, except where the size of a
// result depends on it: nonzero, masked_select and index count their masks.
FW_API fw_status fw_plan_create(const char *name, const fw_arg *args, size_t arg_count,
                                const fw_options *options, fw_plan **plan);

// The macro tells the library which fields the caller's fw_options has. Those that it lacks are 0,
// and one that the library lacks must be. The function above takes only the fields of 0.6.
#define fw_plan_create(...) fw_plan_create_sized(sizeof(fw_options), __VA_ARGS__)
FW_API fw_status fw_plan_create_sized(size_t options_size, const char *name, const fw_arg *args,
                                      size_t arg_count, const fw_options *options, fw_plan **plan);

// NULL is ignored.
FW_API void fw_plan_destroy(fw_plan *plan);

// Describes each output in turn (its `data` is NULL), and returns NULL after the last. An output
// that the caller must allocate is dense: it takes fw_element_count() elements.
FW_API const fw_tensor *fw_plan_output(const fw_plan *plan, size_t index);

// Whether a run may write this argument although it is no output, as with a running mean.
FW_API bool fw_plan_updates(const fw_plan *plan, size_t argument);

// Whether it has counted a mask. It is then a plan for that mask's values, and a run refuses others
// that would change where its results go.
FW_API bool fw_plan_depends_on_data(const fw_plan *plan);

// The bytes that it has taken from malloc.
FW_API size_t fw_plan_size(const fw_plan *plan);

// The tier that will run it.
FW_API fw_tier fw_plan_tier(const fw_plan *plan);

// The most threads that a run would use.
FW_API int fw_plan_max_threads(const fw_plan *plan);

// The bytes of workspace that a run on this runner needs, at any alignment. Often 0.
FW_API size_t fw_plan_workspace_size(const fw_plan *plan, const fw_runner *runner);

// `data` holds a pointer for each tensor among the arguments, in order, and then in a functional
// form one for each output. Checks them for overlap, and allocates nothing.
FW_API fw_status fw_plan_run(const fw_plan *plan, void *const *data, size_t data_count,
                             void *workspace, size_t workspace_size, const fw_runner *runner);

#endif
