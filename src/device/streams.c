// A device's streams, and waiting for them.
#include <stdlib.h>

#include "base/util.h"
#include "device/accelerator.h"

static fw_status check_process(const fw_accelerator *accelerator) {
    return fw_is_inherited(accelerator)
               ? fw_set_error(
                     FW_ERROR_INTERNAL,
                     "the back end \"%s\" cannot be used in a forked child: spawn it instead",
                     accelerator->backend.name)
               : FW_OK;
}

fw_status fw_check_stream(const fw_stream *stream) {
    if (stream)
        return check_process(stream->device->accelerator);
    fw_set_error(FW_ERROR_POINTER, "`stream` is null");
    return FW_ERROR_POINTER;
}

static fw_status check_device(const fw_accelerator *accelerator, int device, fw_stream **stream) {
    if (!accelerator || !stream) {
        fw_set_error(FW_ERROR_POINTER, "`%s` is null", stream ? "accelerator" : "stream");
        return FW_ERROR_POINTER;
    }
    *stream = NULL;
    if (device < 0 || device >= accelerator->device_count)
        return fw_set_error(FW_ERROR_VALUE, "`device` is %d, but the back end \"%s\" has %d",
                            device, accelerator->backend.name, accelerator->device_count);
    return check_process(accelerator);
}

static fw_status add_stream(fw_device *device, void *native, bool borrowed, fw_stream **stream) {
    pthread_mutex_lock(&device->order);
    fw_stream *found = borrowed ? device->streams : NULL;
    while (found && found->native != native)
        found = found->next;
    if (!found && (found = malloc(sizeof *found))) {
        *found = (fw_stream){device, &device->accelerator->backend, device->streams, native,
                             .borrowed = borrowed};
        device->streams = found;
    }
    pthread_mutex_unlock(&device->order);
    *stream = found;
    return found ? FW_OK : fw_set_error(FW_ERROR_MEMORY, "no memory for a stream");
}

fw_status fw_stream_create(fw_accelerator *accelerator, int device, fw_stream **stream) {
    FW_TRY(check_device(accelerator, device, stream));
    const fw_backend *backend = &accelerator->backend;
    void *native = NULL;
    FW_TRY(fw_check_backend(backend, backend->create_stream(device, &native), "create a stream"));
    const fw_status status = add_stream(&accelerator->devices[device], native, false, stream);
    if (status != FW_OK)
        backend->destroy_stream(native);
    return status;
}

fw_status fw_stream_borrow(fw_accelerator *accelerator, int device, void *native,
                           fw_stream **stream) {
    FW_TRY(check_device(accelerator, device, stream));
    return add_stream(&accelerator->devices[device], native, true, stream);
}

void fw_begin_job(fw_stream *stream) { pthread_mutex_lock(&stream->device->order); }

uint64_t fw_end_job(fw_stream *stream) {
    const uint64_t ticket = ++stream->queued;
    pthread_mutex_unlock(&stream->device->order);
    return ticket;
}

fw_status fw_queue_copy(fw_stream *stream, void *to, const void *from, int64_t bytes,
                        fw_direction direction) {
    const fw_backend *backend = stream->backend;
    fw_begin_job(stream);
    const fw_failure failure = backend->copy(to, from, (size_t)bytes, direction, stream->native);
    fw_end_job(stream);
    return fw_check_backend(backend, failure, "copy");
}

static void raise_to(_Atomic uint64_t *count, uint64_t least) {
    for (uint64_t now = *count; now < least && !atomic_compare_exchange_weak(count, &now, least);) {
    }
}

void fw_note_finished(fw_stream *stream, uint64_t ticket) { raise_to(&stream->finished, ticket); }

// No lock is held meanwhile, so other threads go on queueing.
fw_status fw_stream_synchronize(fw_stream *stream) {
    FW_TRY(fw_check_stream(stream));
    const uint64_t ticket = stream->queued;
    const fw_failure failure =
        stream->reported < ticket ? stream->backend->synchronize(stream->native) : NULL;
    fw_note_finished(stream, ticket);
    raise_to(&stream->reported, ticket);
    return fw_check_backend(stream->backend, failure, "finish queued work");
}

fw_status fw_stream_query(fw_stream *stream, bool *idle) {
    FW_TRY(fw_check_stream(stream));
    if (!idle)
        return fw_set_error(FW_ERROR_POINTER, "`idle` is null");
    const fw_backend *backend = stream->backend;
    const uint64_t ticket = stream->queued;
    *idle = true;
    if (!backend->events)
        return fw_stream_synchronize(stream);
    FW_TRY(fw_check_backend(backend, backend->events->query_stream(stream->native, idle),
                            "query a stream"));
    if (*idle)
        fw_note_finished(stream, ticket);
    return FW_OK;
}

bool fw_has_finished(fw_stream *stream, uint64_t ticket) {
    bool idle = false;
    return stream->finished >= ticket ||
           (stream->backend->events && fw_stream_query(stream, &idle) == FW_OK && idle);
}

// After a failure the rest is still waited for, so that its memory can be freed.
fw_status fw_wait_for_device(fw_device *device) {
    pthread_mutex_lock(&device->order);
    fw_stream *newest = device->streams;
    pthread_mutex_unlock(&device->order);
    fw_status status = FW_OK;
    for (fw_stream *stream = newest; stream; stream = stream->next)
        if (fw_stream_synchronize(stream) != FW_OK)
            status = FW_ERROR_INTERNAL;
    return status;
}

fw_status fw_device_synchronize(fw_stream *stream) {
    FW_TRY(fw_check_stream(stream));
    return fw_wait_for_device(stream->device);
}
