// A device's memory pool: segments from the back end, in which blocks split and coalesce.
#include <stdlib.h>

#include "base/util.h"
#include "device/accelerator.h"
#include "runtime/memory/ranges.h"
#include "runtime/memory/usage.h"

enum { BLOCK_UNIT = 512, SEGMENT_UNIT = 2 << 20 };

typedef struct fw_segment {
    struct fw_segment *next;
    char *memory;
    size_t size, blocks;
    fw_ranges free; // As offsets.
} fw_segment;

static size_t block_size(size_t bytes) {
    return (size_t)fw_round_up(fw_max((int64_t)bytes, 1), BLOCK_UNIT);
}

static void release(fw_device *device, fw_segment **link) {
    fw_segment *segment = *link;
    *link = segment->next;
    device->accelerator->backend.free(device->index, segment->memory);
    device->usage.held -= segment->size;
    fw_ranges_destroy(&segment->free);
    free(segment);
}

void fw_destroy_pool(fw_device *device) {
    while (device->segments)
        release(device, &device->segments);
}

// Releases empty segments until at most `limit` bytes are held.
static fw_status trim(fw_stream *stream, size_t limit) {
    fw_device *device = stream->device;
    for (fw_segment **link = &device->segments; *link && device->usage.held > limit;) {
        if ((*link)->blocks > 0) {
            link = &(*link)->next;
            continue;
        }
        FW_TRY(fw_device_synchronize(stream));
        release(device, link);
    }
    return FW_OK;
}

static fw_status no_host_memory(void) {
    return fw_set_error(FW_ERROR_MEMORY, "no host memory for a device's pool");
}

// Puts a segment that has room for `size` first in the list.
static fw_status grow(fw_stream *stream, size_t size) {
    fw_device *device = stream->device;
    const fw_memory_usage usage = device->usage;
    size_t whole = (size_t)fw_round_up((int64_t)size, SEGMENT_UNIT);
    const size_t peak = usage.in_use + whole > usage.peak ? usage.in_use + whole : usage.peak;
    FW_TRY(trim(stream, fw_most_to_hold(peak) - whole));
    void *memory = NULL;
    fw_failure failure = stream->backend->allocate(device->index, whole, &memory);
    if (failure || !memory) {
        FW_TRY(trim(stream, 0));
        whole = size;
        failure = stream->backend->allocate(device->index, whole, &memory);
    }
    if (failure || !memory)
        return fw_set_error(FW_ERROR_MEMORY,
                            "device %d of the back end \"%s\" is out of memory: it failed to "
                            "allocate %zu bytes, with "
                            "%zu in use: %s",
                            device->index, stream->backend->name, size, usage.in_use,
                            failure ? failure : "null");
    fw_segment *segment = calloc(1, sizeof *segment);
    if (!segment || !fw_ranges_reserve(&segment->free, 3)) {
        stream->backend->free(device->index, memory);
        free(segment);
        return no_host_memory();
    }
    *segment = (fw_segment){device->segments, memory, whole, 0, segment->free};
    fw_ranges_add(&segment->free, (fw_range){0, whole});
    device->segments = segment;
    device->usage.held += whole;
    return FW_OK;
}

static fw_status take(fw_stream *stream, size_t size, void **block) {
    fw_device *device = stream->device;
    fw_segment *owner = NULL;
    fw_range best = {0, SIZE_MAX};
    for (fw_segment *each = device->segments; each; each = each->next) {
        const fw_range fit = fw_ranges_best_fit(&each->free, size);
        if (fit.end && fw_range_size(fit) < fw_range_size(best)) {
            best = fit;
            owner = each;
        }
    }
    if (!owner) {
        FW_TRY(grow(stream, size));
        owner = device->segments;
    }
    // So that every block can come back without allocating.
    if (!owner || !fw_ranges_reserve(&owner->free, owner->blocks + 3))
        return no_host_memory();
    fw_ranges_remove(&owner->free, (fw_range){best.begin, best.begin + size});
    owner->blocks++;
    fw_count_use(&device->usage, size);
    *block = owner->memory + best.begin;
    return FW_OK;
}

fw_status fw_device_alloc(fw_stream *stream, size_t bytes, void **block) {
    if (!block)
        return fw_set_error(FW_ERROR_POINTER, "`block` is null");
    *block = NULL;
    FW_TRY(fw_check_stream(stream));
    if (bytes > FW_MAX_BYTES)
        return fw_set_error(FW_ERROR_MEMORY, "out of memory: no device has %zu bytes", bytes);
    fw_device *device = stream->device;
    pthread_mutex_lock(&device->pool);
    fw_status status = take(stream, block_size(bytes), block);
    pthread_mutex_unlock(&device->pool);
    FW_TRY(status);
    pthread_mutex_lock(&device->order);
    status = fw_wait_for_device(device, stream);
    pthread_mutex_unlock(&device->order);
    if (status != FW_OK) {
        fw_device_free(stream, *block, bytes);
        *block = NULL;
    }
    return status;
}

void fw_device_free(fw_stream *stream, void *block, size_t bytes) {
    if (!block || !stream || fw_is_inherited(stream->device->accelerator))
        return;
    fw_device *device = stream->device;
    pthread_mutex_lock(&device->pool);
    for (fw_segment *each = device->segments; each; each = each->next) {
        const uintptr_t offset = (uintptr_t)block - (uintptr_t)each->memory;
        if (offset >= each->size)
            continue;
        fw_ranges_add(&each->free, (fw_range){offset, offset + block_size(bytes)});
        each->blocks--;
        device->usage.in_use -= block_size(bytes);
        break;
    }
    pthread_mutex_unlock(&device->pool);
}

fw_status fw_device_empty_cache(fw_stream *stream) {
    FW_TRY(fw_check_stream(stream));
    pthread_mutex_lock(&stream->device->pool);
    const fw_status status = trim(stream, 0);
    pthread_mutex_unlock(&stream->device->pool);
    return status;
}

fw_memory_usage fw_device_memory_stats(fw_stream *stream) {
    if (fw_check_stream(stream) != FW_OK)
        return (fw_memory_usage){0};
    pthread_mutex_lock(&stream->device->pool);
    const fw_memory_usage usage = stream->device->usage;
    pthread_mutex_unlock(&stream->device->pool);
    return usage;
}
