// A device's memory pool: segments from the back end, in which blocks split and coalesce.
//
// A block may be freed while work on it is queued. So a segment keeps the last job of each stream
// that uses it, and gives another stream a block only when those are done or have been waited for.
#include <stdlib.h>

#include "base/util.h"
#include "device/accelerator.h"
#include "runtime/memory/ranges.h"
#include "runtime/memory/usage.h"

enum { BLOCK_UNIT = 512, SEGMENT_UNIT = 2 << 20 };

typedef struct {
    fw_stream *stream;
    uint64_t ticket;
} use;

typedef struct fw_segment {
    struct fw_segment *next;
    char *memory;
    size_t size, blocks;
    fw_ranges free; // As offsets.
    use *uses;
    size_t use_count;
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
    free(segment->uses);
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

// Puts a segment of `size` bytes first in the list.
static fw_status add_segment(fw_stream *stream, size_t size) {
    fw_device *device = stream->device;
    void *memory = NULL;
    const fw_failure failure = stream->backend->allocate(device->index, size, &memory);
    if (failure || !memory)
        return fw_set_error(FW_ERROR_MEMORY,
                            "device %d of the back end \"%s\" is out of memory: it failed to "
                            "allocate %zu bytes, with %zu in use: %s",
                            device->index, stream->backend->name, size, device->usage.in_use,
                            failure ? failure : "null");
    fw_segment *segment = calloc(1, sizeof *segment);
    if (!segment || !fw_ranges_reserve(&segment->free, 3)) {
        stream->backend->free(device->index, memory);
        free(segment);
        return no_host_memory();
    }
    *segment = (fw_segment){device->segments, memory, size, .free = segment->free};
    fw_ranges_add(&segment->free, (fw_range){0, size});
    device->segments = segment;
    device->usage.held += size;
    return FW_OK;
}

static bool is_others(const use *each, const fw_stream *stream) {
    return each->stream != stream && !fw_has_finished(each->stream, each->ticket);
}

static bool is_used_by_others(const fw_segment *segment, const fw_stream *stream) {
    for (size_t i = 0; i < segment->use_count; i++)
        if (is_others(&segment->uses[i], stream))
            return true;
    return false;
}

static fw_status note_use(fw_segment *segment, fw_stream *stream) {
    size_t place = 0;
    while (place < segment->use_count && segment->uses[place].stream != stream)
        place++;
    if (place == segment->use_count) {
        use *more = realloc(segment->uses, (place + 1) * sizeof *more);
        if (!more)
            return fw_stream_synchronize(stream);
        segment->uses = more;
        segment->use_count++;
    }
    segment->uses[place] = (use){stream, stream->queued};
    return FW_OK;
}

// Afterwards, whatever follows this stream follows the others too.
static fw_status take_over(fw_segment *segment, fw_stream *stream) {
    for (size_t i = 0; i < segment->use_count; i++)
        if (is_others(&segment->uses[i], stream))
            FW_TRY(fw_follow_stream(stream, segment->uses[i].stream));
    segment->use_count = 0;
    return note_use(segment, stream);
}

// The segment with the best fit, of those that no other stream is using or else of all.
static fw_segment *find_room(const fw_stream *stream, size_t size, bool even_used) {
    fw_segment *found = NULL;
    size_t least = SIZE_MAX;
    for (fw_segment *each = stream->device->segments; each; each = each->next) {
        const fw_range fit = fw_ranges_best_fit(&each->free, size);
        if (fit.end && fw_range_size(fit) < least &&
            (even_used || !is_used_by_others(each, stream))) {
            least = fw_range_size(fit);
            found = each;
        }
    }
    return found;
}

static fw_status make_room(fw_stream *stream, size_t size, fw_segment **room) {
    fw_device *device = stream->device;
    const fw_memory_usage usage = device->usage;
    const size_t whole = (size_t)fw_round_up((int64_t)size, SEGMENT_UNIT),
                 limit = fw_most_to_hold(usage.in_use + whole > usage.peak ? usage.in_use + whole
                                                                           : usage.peak);
    fw_segment *used = find_room(stream, size, true);
    if (used) {
        // Streams overlap only in segments of their own, which is worth twice the memory.
        const bool grew = usage.held + whole <= 2 * limit && add_segment(stream, whole) == FW_OK;
        *room = grew ? device->segments : used;
        return grew ? FW_OK : take_over(used, stream);
    }
    FW_TRY(trim(stream, limit - whole));
    if (add_segment(stream, whole) != FW_OK) {
        FW_TRY(trim(stream, 0));
        FW_TRY(add_segment(stream, size));
    }
    *room = device->segments;
    return FW_OK;
}

static fw_status take(fw_stream *stream, size_t size, void **block) {
    fw_segment *room = find_room(stream, size, false);
    if (!room)
        FW_TRY(make_room(stream, size, &room));
    // So that every block can come back without allocating.
    if (!room || !fw_ranges_reserve(&room->free, room->blocks + 3))
        return no_host_memory();
    const size_t begin = fw_ranges_best_fit(&room->free, size).begin;
    fw_ranges_remove(&room->free, (fw_range){begin, begin + size});
    room->blocks++;
    fw_count_use(&stream->device->usage, size);
    *block = room->memory + begin;
    return FW_OK;
}

fw_status fw_device_alloc(fw_stream *stream, size_t bytes, void **block) {
    if (!block)
        return fw_set_error(FW_ERROR_POINTER, "`block` is null");
    *block = NULL;
    FW_TRY(fw_check_stream(stream));
    if (bytes > FW_MAX_BYTES)
        return fw_set_error(FW_ERROR_MEMORY, "out of memory: no device has %zu bytes", bytes);
    pthread_mutex_lock(&stream->device->pool);
    const fw_status status = take(stream, block_size(bytes), block);
    pthread_mutex_unlock(&stream->device->pool);
    return status;
}

static fw_segment *segment_of(const fw_device *device, const void *address) {
    fw_segment *each = device->segments;
    while (each && (uintptr_t)address - (uintptr_t)each->memory >= each->size)
        each = each->next;
    return each;
}

fw_status fw_note_use(fw_stream *stream, const void *address) {
    pthread_mutex_lock(&stream->device->pool);
    fw_segment *segment = segment_of(stream->device, address);
    const fw_status status = segment ? note_use(segment, stream) : FW_OK;
    pthread_mutex_unlock(&stream->device->pool);
    return status;
}

void fw_device_free(fw_stream *stream, void *block, size_t bytes) {
    if (!block || !stream || fw_is_inherited(stream->device->accelerator))
        return;
    fw_device *device = stream->device;
    pthread_mutex_lock(&device->pool);
    fw_segment *segment = segment_of(device, block);
    if (segment) {
        const uintptr_t offset = (uintptr_t)block - (uintptr_t)segment->memory;
        fw_ranges_add(&segment->free, (fw_range){offset, offset + block_size(bytes)});
        segment->blocks--;
        device->usage.in_use -= block_size(bytes);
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
