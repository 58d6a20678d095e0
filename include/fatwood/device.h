// Using a back end from C. Threads may share everything here; a forked child may use none of it.
//
// A tensor is taken to be in the memory of the stream's device, unless it has FW_TENSOR_ON_HOST.
// A back end's failure is FW_ERROR_INTERNAL, or FW_ERROR_MEMORY for an allocation.
#ifndef FATWOOD_DEVICE_H
#define FATWOOD_DEVICE_H

#include "fatwood/backend.h"
#include "fatwood/memory.h"

// A back end in use, with its streams and a memory pool for each device.
typedef struct fw_accelerator fw_accelerator;

// Loads a back end's shared library. `path` is a file's name, and is not searched for.
FW_API fw_status fw_accelerator_open(const char *path, fw_accelerator **accelerator);

// The same for a table that is part of the program, and which must outlast the result.
FW_API fw_status fw_accelerator_create(const fw_backend *backend, fw_accelerator **accelerator);

// Waits for its work, and frees its streams and all its memory. NULL is ignored.
FW_API void fw_accelerator_close(fw_accelerator *accelerator);

FW_API const char *fw_accelerator_name(const fw_accelerator *accelerator);
FW_API int fw_accelerator_devices(const fw_accelerator *accelerator);

// Whether the back end has a kernel for this overload. It may still decline a call.
FW_API bool fw_accelerator_has_kernel(const fw_accelerator *accelerator, const char *name);

// A queue of work on one device. It lasts until the accelerator is closed.
typedef struct fw_stream fw_stream;

FW_API fw_status fw_stream_create(fw_accelerator *accelerator, int device, fw_stream **stream);
// Stands for a stream of the caller's, such as a cudaStream_t. The same one gives the same result.
// Before destroying it, call fw_stream_synchronize().
FW_API fw_status fw_stream_borrow(fw_accelerator *accelerator, int device, void *native,
                                  fw_stream **stream);

FW_API fw_status fw_stream_synchronize(fw_stream *stream);

// A point in a stream. If the back end has no events, what asks about one waits for its stream.
typedef struct fw_event fw_event;

// Makes an event that is reached when all that is now queued on the stream is done.
FW_API fw_status fw_event_record(fw_stream *stream, bool timed, fw_event **event);
// It may come before the event is reached, and must before the accelerator is closed.
FW_API void fw_event_destroy(fw_event *event);

// The stream's later work waits for the event. So does the host, if that is another device's.
FW_API fw_status fw_stream_wait_event(fw_stream *stream, const fw_event *event);
FW_API fw_status fw_event_synchronize(const fw_event *event);
FW_API fw_status fw_event_query(const fw_event *event, bool *reached);
FW_API fw_status fw_stream_query(fw_stream *stream, bool *idle);
// Waits for both events, which must be timed and of one device.
FW_API fw_status fw_event_elapsed(const fw_event *start, const fw_event *end, double *milliseconds);

// These act on the stream's device. This one waits for all its streams.
FW_API fw_status fw_device_synchronize(fw_stream *stream);

// Takes a block from the pool, for use on this stream. Work that fatwood has queued on other
// streams does not touch it, or else comes before this stream's later work.
FW_API fw_status fw_device_alloc(fw_stream *stream, size_t bytes, void **block);

// Takes back a block, given the size that was asked for. Work on it may still be queued.
FW_API void fw_device_free(fw_stream *stream, void *block, size_t bytes);

FW_API fw_status fw_device_empty_cache(fw_stream *stream);
FW_API fw_memory_usage fw_device_memory_stats(fw_stream *stream);

// As copy_, to, from or within the device. If either side is on the host, it returns when done.
FW_API fw_status fw_device_copy(const fw_tensor *to, const fw_tensor *from, fw_stream *stream,
                                const fw_runner *runner);

// As fw_call(), on the back end's kernel, or else on the CPU's, with copies out and back. A result
// is a block from fw_device_alloc() of its elements' size. Operators that count a mask are refused.
FW_API fw_status fw_device_call(const char *name, const fw_arg *args, size_t arg_count,
                                fw_tensor *results, fw_stream *stream, const fw_runner *runner);

// The caller's source of workspace. A block must last for the work that is being queued.
// Like fw_runner, it is frozen.
typedef struct fw_allocator {
    void *(*allocate)(void *context, size_t bytes); // NULL if there is no memory.
    void *context;
} fw_allocator;

// As fw_plan_run(), on the back end's kernel alone. FW_ERROR_NOT_SUPPORTED means that there is none
// or that it declined. `args` are those that were planned, with the option `for_device`.
// Without an `allocator`, workspace comes from the pool.
FW_API fw_status fw_plan_launch(const fw_plan *plan, const fw_arg *args, void *const *data,
                                size_t data_count, fw_stream *stream,
                                const fw_allocator *allocator);

#endif
