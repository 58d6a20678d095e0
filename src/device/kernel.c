// The two phases of a back end's kernel, and its workspace.
#include "base/util.h"
#include "device/accelerator.h"
#include "fatwood/binding.h"

static fw_status take_workspace(const char *name, size_t size, fw_stream *stream,
                                const fw_allocator *allocator, void **workspace) {
    if (size == 0 || !allocator)
        return size ? fw_device_alloc(stream, size, workspace) : FW_OK;
    *workspace = allocator->allocate(allocator->context, size);
    return *workspace ? FW_OK
                      : fw_set_error(FW_ERROR_MEMORY,
                                     "%s: out of memory for %zu bytes of workspace", name, size);
}

static fw_status note_tensors(fw_stream *stream, const fw_tensor *tensors, size_t count) {
    for (size_t i = 0; i < count; i++)
        FW_TRY(fw_note_use(stream, tensors[i].data));
    return FW_OK;
}

static fw_status note_uses(const fw_launch *launch, const void *workspace, fw_stream *stream) {
    for (const fw_arg *arg = launch->args; arg < launch->args + launch->arg_count; arg++) {
        if (arg->kind == FW_ARG_TENSOR)
            FW_TRY(note_tensors(stream, arg->as.tensor, 1));
        if (arg->kind == FW_ARG_TENSORS)
            FW_TRY(note_tensors(stream, arg->as.tensors.items, arg->as.tensors.count));
    }
    FW_TRY(note_tensors(stream, launch->outputs, launch->output_count));
    return fw_note_use(stream, workspace);
}

static fw_status enqueue(const char *name, const fw_backend_kernel *kernel, const fw_launch *launch,
                         void *workspace, fw_stream *stream) {
    fw_begin_job(stream);
    const fw_failure failure = kernel->enqueue(launch, workspace, stream->native);
    fw_end_job(stream);
    FW_TRY(note_uses(launch, workspace, stream));
    return failure
               ? fw_set_error(FW_ERROR_INTERNAL, "%s: the kernel of the back end \"%s\" failed: %s",
                              name, stream->backend->name, failure)
               : FW_OK;
}

fw_status fw_run_kernel(const char *name, fw_launch *launch, fw_stream *stream,
                        const fw_allocator *allocator, fw_status (*stage)(void *context),
                        void *context) {
    const fw_backend_kernel kernel = fw_read_kernel(stream->device->accelerator, launch->kernel);
    launch->device = stream->device->index;
    launch->size = sizeof *launch;
    const fw_failure reason = kernel.prepare ? kernel.prepare(launch) : NULL;
    if (reason)
        return fw_set_error(FW_ERROR_NOT_SUPPORTED, "%s: the back end \"%s\" declined: %s", name,
                            stream->backend->name, reason);
    void *workspace = NULL;
    fw_status status = take_workspace(name, launch->workspace_size, stream, allocator, &workspace);
    if (status == FW_OK && stage)
        status = stage(context);
    if (status == FW_OK)
        status = enqueue(name, &kernel, launch, workspace, stream);
    else if (kernel.abandon)
        kernel.abandon(launch);
    if (!allocator)
        fw_device_free(stream, workspace, launch->workspace_size);
    return status;
}

fw_status fw_launch_unplanned(fw_launch *launch, fw_stream *stream) {
    FW_TRY(launch->kernel->flags & FW_KERNEL_ADDS_OUTPUTS ? fw_stream_synchronize(stream)
                                                          : fw_check_stream(stream));
    return fw_run_kernel(launch->kernel->name, launch, stream, NULL, NULL, NULL);
}
