#include "device/visit.h"

#include <stdlib.h>

#include "aten/call.h"
#include "base/dtype.h"
#include "base/util.h"

// The bytes that one tensor spans on the device, and where they are on the host.
typedef struct {
    char *device, *host;
    int64_t bytes;
    int tensor;
} stretch;

typedef struct {
    const fw_plan *plan;
    fw_stream *stream;
    stretch *stretches; // By address.
    int count;
    char *memory;
    void **data;
} visit;

static int by_address(const void *a, const void *b) {
    const uintptr_t x = (uintptr_t)((const stretch *)a)->device,
                    y = (uintptr_t)((const stretch *)b)->device;
    return (x > y) - (x < y);
}

// Stretches that overlap on the device do so on the host. Returns the bytes that all take there.
static int64_t lay_out(visit *work) {
    int64_t total = 0, start = 0;
    uintptr_t begin = 0, end = 0;
    for (stretch *each = work->stretches; each < work->stretches + work->count; each++) {
        const uintptr_t address = (uintptr_t)each->device;
        if (address >= end) {
            begin = address;
            start = fw_round_up(total, FW_ALIGNMENT) + (int64_t)(address % FW_ALIGNMENT);
        }
        end = address + each->bytes > end ? address + each->bytes : end;
        total = start + (int64_t)(end - begin);
        each->host = work->memory ? work->memory + start + (address - begin) : NULL;
    }
    return total;
}

static bool has_gaps(const fw_plan *plan, const stretch *each) {
    return each->bytes !=
           plan->spans[each->tensor].count * fw_size_of(plan->tensors[each->tensor].dtype);
}

// An output without gaps is wholly overwritten.
static bool must_fetch(const fw_plan *plan, const stretch *each) {
    return each->tensor < plan->input_count || has_gaps(plan, each);
}

static fw_status move(const visit *work, bool back) {
    fw_status status = FW_OK;
    for (const stretch *each = work->stretches; each < work->stretches + work->count && !status;
         each++) {
        if (back && work->plan->origins[each->tensor].written)
            status = fw_queue_copy(work->stream, each->device, each->host, each->bytes,
                                   FW_HOST_TO_DEVICE);
        if (!back && must_fetch(work->plan, each))
            status = fw_queue_copy(work->stream, each->host, each->device, each->bytes,
                                   FW_DEVICE_TO_HOST);
    }
    const fw_status waited = fw_stream_synchronize(work->stream);
    return status ? status : waited;
}

static bool writes_gaps(const visit *work) {
    for (const stretch *each = work->stretches; each < work->stretches + work->count; each++)
        if (work->plan->origins[each->tensor].written && has_gaps(work->plan, each))
            return true;
    return false;
}

static fw_status run(const visit *work, const fw_runner *runner) {
    FW_TRY(move(work, false));
    FW_TRY(fw_run_with_workspace(work->plan, work->data, runner));
    return move(work, true);
}

// Gaps are written back too, so nothing else may touch the device meanwhile.
static fw_status run_alone(const visit *work, const fw_runner *runner) {
    fw_device *device = work->stream->device;
    pthread_mutex_lock(&device->order);
    fw_status status = fw_wait_for_device(device);
    if (status == FW_OK)
        status = run(work, runner);
    pthread_mutex_unlock(&device->order);
    return status;
}

static fw_status run_in_host_memory(visit *work, const fw_runner *runner) {
    const fw_plan *plan = work->plan;
    qsort(work->stretches, (size_t)work->count, sizeof(stretch), by_address);
    const int64_t bytes = lay_out(work);
    work->memory = fw_alloc((size_t)bytes);
    if (!work->memory)
        return FW_REFUSE(plan, FW_ERROR_MEMORY, "no host memory for %zu bytes", (size_t)bytes);
    lay_out(work);
    for (const stretch *each = work->stretches; each < work->stretches + work->count; each++)
        work->data[plan->origins[each->tensor].source] =
            each->host - plan->spans[each->tensor].begin;
    const fw_status status = writes_gaps(work) ? run_alone(work, runner) : run(work, runner);
    fw_free(work->memory);
    return status;
}

fw_status fw_run_on_host(const fw_plan *plan, void *const *data, fw_stream *stream,
                         const fw_runner *runner) {
    const size_t pointers = (size_t)fw_program_of(plan)->argument_count * sizeof(void *);
    void **own = malloc(pointers + (size_t)plan->tensor_count * sizeof(stretch));
    if (!own)
        return FW_REFUSE(plan, FW_ERROR_MEMORY, "no memory to describe %d tensors",
                         plan->tensor_count);
    memcpy(own, data, pointers);
    visit work = {plan, stream, (stretch *)(own + fw_program_of(plan)->argument_count),
                  .data = own};
    for (int i = 0; i < plan->tensor_count; i++) {
        const fw_span *span = &plan->spans[i];
        if (span->count > 0 && !(plan->tensors[i].flags & FW_TENSOR_ON_HOST))
            work.stretches[work.count++] =
                (stretch){(char *)data[plan->origins[i].source] + span->begin, NULL,
                          span->end - span->begin, i};
    }
    const fw_status status = run_in_host_memory(&work, runner);
    free(own);
    return status;
}
