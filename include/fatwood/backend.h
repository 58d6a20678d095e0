// The table that makes an accelerator a fatwood device. See docs/write-a-back-end.md.
//
// A back end is a shared library that defines `fatwood_backend`. It need not link with fatwood.
// Its functions may be called from any thread, and from several at once.
#ifndef FATWOOD_BACKEND_H
#define FATWOOD_BACKEND_H

#include "fatwood/call.h"

// The low byte changes only if a back end must be rebuilt. The rest carries the sizes of the table
// and of a kernel's row, so both may grow. Fields that a back end lacks count as 0, and those that
// the library lacks must be 0.
#define FW_BACKEND_VERSION                                                                         \
    ((uint32_t)(2 | sizeof(fw_backend_kernel) << 8 | sizeof(fw_backend) << 20))

#define FW_MAX_DEVICES 64

// NULL for success, or else a message that stays valid until this thread's next call.
typedef const char *fw_failure;

typedef struct fw_backend_kernel fw_backend_kernel;
typedef struct fw_device_node fw_device_node; // In nodes.h.

// One call of a kernel, which the core has validated. Some output has elements.
//
// All tensors are in the device's memory, and only an elementwise or in-place operator's output may
// be the very same view as an input. Where the operator broadcasts or promotes, that is done: the
// inputs of a pointwise one have the output's shape, with zero strides, and share one dtype.
// The core reads no device memory, so a kernel must check any indices itself.
//
// An operator that fatwood has no kernel for is checked by PyTorch instead, and its inputs are
// neither broadcast nor promoted.
typedef struct fw_launch {
    const fw_backend_kernel *kernel;
    int device;
    const fw_arg *args; // In ATen's order, without any `out`.
    size_t arg_count;
    const fw_tensor *outputs; // Whichever form was called.
    size_t output_count;
    size_t workspace_size; // For `prepare` to set, in bytes. It starts as 0.
    void *state;           // For `prepare` to hand something to `enqueue`. It starts as NULL.
    size_t size;           // The library's sizeof(fw_launch). Check it before using a newer field.
    const fw_device_node *nodes; // These two are for a back end that has `reads_nodes_of`.
    size_t node_count;
    // With FW_KERNEL_ADDS_OUTPUTS: appends a row-major tensor to `outputs`, which may move.
    fw_failure (*add_output)(struct fw_launch *launch, fw_dtype dtype, int rank,
                             const int64_t *sizes);
} fw_launch;

enum fw_kernel_flags {
    // Every tensor must be row-major, with no gaps or zero strides. The core copies those that are
    // not, and copies the results back.
    FW_KERNEL_CONTIGUOUS = 1,
    // The kernel gets the caller's own tensors, neither broadcast nor promoted, and perhaps with
    // FW_TENSOR_ON_HOST. The core then copies nothing and waits for nothing.
    FW_KERNEL_AS_GIVEN = 2,
    // For results whose sizes depend on the data, as nonzero's do. Nothing is checked. The inputs
    // are ready when `prepare` is called, and it makes each result with `add_output`.
    FW_KERNEL_ADDS_OUTPUTS = 4,
};

struct fw_backend_kernel {
    // An overload, such as "lerp.Scalar". The kernel serves all its forms. One that fatwood has no
    // kernel for needs its namespace, as in "aten::lgamma".
    const char *name;
    uint32_t flags; // A sum of fw_kernel_flags.
    // Optional. Takes the call, or declines it by saying why. The data may not be there yet.
    fw_failure (*prepare)(fw_launch *launch);
    // Queues the work. Nothing of `launch` outlasts the call, but the device memory does.
    fw_failure (*enqueue)(const fw_launch *launch, void *workspace, void *stream);
    // Optional. Called instead of `enqueue` if a call that was taken cannot go ahead.
    void (*abandon)(const fw_launch *launch);
    const void *details; // The back end's own.
};

typedef enum fw_direction { FW_HOST_TO_DEVICE, FW_DEVICE_TO_HOST, FW_WITHIN_DEVICE } fw_direction;

// An event is a point in a stream, and is recorded only once. Every function is required.
typedef struct fw_backend_events {
    // Makes an event that is reached when all that is now queued on the stream is done.
    fw_failure (*record)(void *stream, bool timed, void **event);
    // Makes a stream's later work wait for an event of the same device. The host does not wait.
    fw_failure (*wait)(void *stream, void *event);
    fw_failure (*synchronize)(void *event);
    // These two return at once. The second says whether all that is queued is done.
    fw_failure (*query)(void *event, bool *reached);
    fw_failure (*query_stream)(void *stream, bool *idle);
    // Both events are timed, and have been reached.
    fw_failure (*elapsed)(void *start, void *end, double *milliseconds);
    // The event may not have been reached yet, and streams may be waiting for it.
    void (*destroy)(void *event);
} fw_backend_events;

typedef struct fw_backend {
    uint32_t version; // FW_BACKEND_VERSION. It is first in every version.
    const char *name; // The tier under which its calls are counted.

    // Called before anything else, each time that the library is opened.
    fw_failure (*count_devices)(int *count);

    // Blocks are aligned to 64 bytes, and the host never touches them. The core pools them, so
    // these may be slow. It frees one only when no work is queued on the device.
    fw_failure (*allocate)(int device, size_t bytes, void **block);
    void (*free)(int device, void *block);

    // A stream runs its work in order. The core destroys one only when that is done.
    fw_failure (*create_stream)(int device, void **stream);
    void (*destroy_stream)(void *stream);
    // Waits for all that is queued, and reports any of it that failed.
    fw_failure (*synchronize)(void *stream);

    // Queues a copy between ranges that do not overlap. Host memory lasts until it is done.
    fw_failure (*copy)(void *to, const void *from, size_t bytes, fw_direction direction,
                       void *stream);

    const fw_backend_kernel *kernels; // Up to one without a name. It may be NULL.

    // NULL, unless it uses nodes.h: then FW_VERSION, which must be the library's.
    const char *reads_nodes_of;

    // Optional. Without them, the host waits wherever one stream must follow another.
    const fw_backend_events *events;
} fw_backend;

// The symbol that the core looks for.
#ifdef __cplusplus
FW_API const fw_backend fatwood_backend;
#else
FW_API extern const fw_backend fatwood_backend;
#endif

#endif
