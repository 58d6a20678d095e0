// What the core keeps for a back end: its kernels by overload, and each device's streams and pool.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "aten/plan.h"
#include "fatwood/device.h"

typedef struct {
    fw_accelerator *accelerator;
    int index;

    // Held to queue work, and across an update with gaps that goes through the host. Recursive.
    pthread_mutex_t order;
    fw_stream *streams;

    // It is taken before `order`, if both are.
    pthread_mutex_t pool;
    struct fw_segment *segments;
    fw_memory_usage usage;
} fw_device;

struct fw_stream {
    fw_device *device;
    const fw_backend *backend;
    fw_stream *next;
    void *native;
    bool borrowed;
    // Counts of its jobs. A job's ticket is `queued` just after it.
    _Atomic uint64_t queued;
    _Atomic uint64_t finished; // As far as is known.
    _Atomic uint64_t reported; // The back end has told of any failure among these.
};

struct fw_accelerator {
    fw_backend backend; // A copy, of this release's size.
    size_t row_size;    // Of the back end's own rows, which `kernels` points to.
    void *library;
    unsigned generation; // How many forks lay behind the process that opened it.
    const fw_backend_kernel *kernels[FW_OVERLOAD_COUNT];
    int device_count;
    fw_device devices[];
};

// Whether it is that of an operator which PyTorch lacks.
static inline bool fw_is_own_name(const char *name) {
    return strncmp(name, "fatwood::", strlen("fatwood::")) == 0;
}

// A child has none of the back end's threads, and its locks may be held for good.
bool fw_is_inherited(const fw_accelerator *accelerator);

// One of the back end's own rows, which may be shorter than this release's.
fw_backend_kernel fw_read_kernel(const fw_accelerator *accelerator, const fw_backend_kernel *own);

// Both phases of a launch. Once the kernel has taken it, `stage` is called unless it is NULL.
fw_status fw_run_kernel(const char *name, fw_launch *launch, fw_stream *stream,
                        const fw_allocator *allocator, fw_status (*stage)(void *context),
                        void *context);

// Refuses a stream that is null or inherited.
fw_status fw_check_stream(const fw_stream *stream);

// Makes a status and a message of what the back end said, in an attempt "to ...".
fw_status fw_check_backend(const fw_backend *backend, fw_failure failure, const char *attempt);

// These two go round each call that gives the back end a job. The second returns its ticket.
void fw_begin_job(fw_stream *stream);
uint64_t fw_end_job(fw_stream *stream);

fw_status fw_queue_copy(fw_stream *stream, void *to, const void *from, int64_t bytes,
                        fw_direction direction);

void fw_note_finished(fw_stream *stream, uint64_t ticket);
// It never waits, and so may say no of a job that is done.
bool fw_has_finished(fw_stream *stream, uint64_t ticket);
fw_status fw_wait_for_device(fw_device *device);

// Makes a stream's later work wait for all that is queued on another.
fw_status fw_follow_stream(fw_stream *stream, fw_stream *other);

// Tells the pool that the stream's jobs so far use the block round this address, if it has one.
fw_status fw_note_use(fw_stream *stream, const void *address);

// Gives the back end all of a device's memory.
void fw_destroy_pool(fw_device *device);

// fw_plan_run()'s checks of the pointers, which it does not follow. `*independent` says whether
// the items of any lists may be done in any order.
fw_status fw_check_addresses(const fw_plan *plan, void *const *data, size_t data_count,
                             bool *independent);

// `*nodes` and `*count` start as 0, and stay so for an operator that has none. Free `*nodes` even
// after a failure.
fw_status fw_make_nodes(const fw_plan *plan, void *const *data, fw_device_node **nodes,
                        size_t *count);
