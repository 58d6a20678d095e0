// One-shot calls and copies on a device: the back end's kernel, or else the CPU's.
#include "aten/call.h"

#include "base/overlap.h"
#include "base/util.h"
#include "device/visit.h"

static fw_status allocate(void *stream, size_t bytes, void **block) {
    return fw_device_alloc(stream, bytes, block);
}

static void release(void *stream, void *block, size_t bytes) {
    fw_device_free(stream, block, bytes);
}

static fw_status run_by_tier(void *stream, const fw_plan *plan, const fw_arg *args,
                             void *const *data, const fw_runner *runner) {
    const fw_status status =
        fw_plan_launch(plan, args, data, (size_t)fw_program_of(plan)->argument_count, stream, NULL);
    return status == FW_ERROR_NOT_SUPPORTED ? fw_run_on_host(plan, data, stream, runner) : status;
}

fw_status fw_device_call(const char *name, const fw_arg *args, size_t arg_count, fw_tensor *results,
                         fw_stream *stream, const fw_runner *runner) {
    FW_TRY(fw_check_stream(stream));
    return fw_call_at(&(fw_venue){allocate, release, run_by_tier, stream}, name, args, arg_count,
                      results, runner);
}

static fw_status move_bytes(fw_stream *stream, void *const *data, int64_t bytes,
                            fw_direction direction) {
    if (data[0] == data[1] && direction == FW_WITHIN_DEVICE)
        return FW_OK;
    FW_TRY(fw_queue_copy(stream, data[0], data[1], bytes, direction));
    if (direction != FW_WITHIN_DEVICE)
        return fw_stream_synchronize(stream);
    FW_TRY(fw_note_use(stream, data[0]));
    return fw_note_use(stream, data[1]);
}

static fw_status run_copy(void *context, const fw_plan *plan, const fw_arg *args, void *const *data,
                          const fw_runner *runner) {
    fw_stream *stream = context;
    const fw_tensor *to = &plan->tensors[0], *from = &plan->tensors[1];
    const fw_span *span = &plan->spans[2];
    const bool to_host = to->flags & FW_TENSOR_ON_HOST, from_host = from->flags & FW_TENSOR_ON_HOST;
    bool independent = true;
    FW_TRY(fw_check_addresses(plan, data, 2, &independent));
    if (span->count == 0)
        return FW_OK;
    if (!(to_host && from_host) && to->dtype == from->dtype && fw_same_strides(to, from) &&
        span->begin == 0 && span->end == span->count * fw_size_of(to->dtype))
        return move_bytes(stream, data, span->end,
                          to_host     ? FW_DEVICE_TO_HOST
                          : from_host ? FW_HOST_TO_DEVICE
                                      : FW_WITHIN_DEVICE);
    // A kernel that needed staging would need this very copy.
    const fw_backend_kernel *kernel = stream->device->accelerator->kernels[plan->overload->index];
    return kernel && !(kernel->flags & FW_KERNEL_CONTIGUOUS) && !to_host && !from_host
               ? run_by_tier(stream, plan, args, data, runner)
               : fw_run_on_host(plan, data, stream, runner);
}

fw_status fw_device_copy(const fw_tensor *to, const fw_tensor *from, fw_stream *stream,
                         const fw_runner *runner) {
    FW_TRY(fw_check_stream(stream));
    const fw_arg args[] = {fw_arg_tensor(to), fw_arg_tensor(from), fw_arg_scalar(fw_bool(false))};
    return fw_call_at(&(fw_venue){allocate, release, run_copy, stream}, "copy_", args,
                      FW_COUNT(args), NULL, runner);
}
