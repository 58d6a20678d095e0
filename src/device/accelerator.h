// What the core keeps for a back end: its kernels by overload, and each device's streams and pool.
#pragma once

#include <pthread.h>

#include "aten/plan.h"
#include "fatwood/device.h"

typedef struct {
    fw_accelerator *accelerator;
    int index;

    // Held to queue work and to wait for it, and so across an update that goes through the host.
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
    bool busy; // Work has been queued since it was last waited for.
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

// A child has none of the back end's threads, and its locks may be held for good.
bool fw_is_inherited(const fw_accelerator *accelerator);

// The back end's own row for an overload, or NULL. Read it only in `row`, which is set to a copy.
const fw_backend_kernel *fw_find_kernel(const fw_accelerator *accelerator,
                                        const fw_overload *overload, fw_backend_kernel *row);

// Refuses a stream that is null or inherited.
fw_status fw_check_stream(const fw_stream *stream);

// Makes a status and a message of what the back end said, in an attempt "to ...".
fw_status fw_check_backend(const fw_backend *backend, fw_failure failure, const char *attempt);

// For these three the caller holds `order`.
fw_status fw_wait_for_stream(fw_stream *stream);
fw_status fw_wait_for_device(fw_device *device, const fw_stream *except);
fw_status fw_queue_copy(fw_stream *stream, void *to, const void *from, int64_t bytes,
                        fw_direction direction);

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
