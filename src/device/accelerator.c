// Loading a back end, and checking its table.
#include "device/accelerator.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "base/util.h"

static unsigned generation;

static void count_fork(void) { generation++; }
static void watch_forks(void) { pthread_atfork(NULL, NULL, count_fork); }

bool fw_is_inherited(const fw_accelerator *accelerator) {
    return accelerator->generation != generation;
}

fw_status fw_check_backend(const fw_backend *backend, fw_failure failure, const char *attempt) {
    return failure ? fw_set_error(FW_ERROR_INTERNAL, "the back end \"%s\" failed to %s: %s",
                                  backend->name, attempt, failure)
                   : FW_OK;
}

static fw_status check_table(const fw_backend *backend) {
    if (backend->version != FW_BACKEND_VERSION)
        return fw_set_error(FW_ERROR_NOT_SUPPORTED,
                            "the back end was built for version %u of fatwood/backend.h, but this "
                            "fatwood has version %d",
                            backend->version, FW_BACKEND_VERSION);
    if (backend->reads_plans_of && strcmp(backend->reads_plans_of, FW_VERSION) != 0)
        return fw_set_error(FW_ERROR_NOT_SUPPORTED,
                            "the back end was built with fatwood %s, but this is %s",
                            backend->reads_plans_of, FW_VERSION);
    const char *missing = !backend->name || !backend->name[0] ? "name"
                          : !backend->count_devices           ? "count_devices"
                          : !backend->allocate                ? "allocate"
                          : !backend->free                    ? "free"
                          : !backend->create_stream           ? "create_stream"
                          : !backend->destroy_stream          ? "destroy_stream"
                          : !backend->synchronize             ? "synchronize"
                          : !backend->copy                    ? "copy"
                                                              : NULL;
    return missing ? fw_set_error(FW_ERROR_POINTER, "the back end's table has no `%s`", missing)
                   : FW_OK;
}

static fw_status add_kernel(fw_accelerator *accelerator, const fw_backend_kernel *kernel) {
    const fw_overload *named = fw_find_overload(kernel->name);
    if (!named)
        return fw_set_error(
            FW_ERROR_NOT_FOUND,
            "the back end has a kernel for \"%s\", which is no overload of fatwood's",
            kernel->name);
    if (!kernel->enqueue)
        return fw_set_error(FW_ERROR_POINTER, "the back end's kernel for %s has no `enqueue`",
                            kernel->name);
    for (int form = 0; form < FW_FORM_COUNT; form++)
        if (named->op->names[form])
            accelerator->kernels[fw_find_overload(named->op->names[form])->index] = kernel;
    return FW_OK;
}

fw_status fw_accelerator_create(const fw_backend *backend, fw_accelerator **accelerator) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!backend || !accelerator)
        return fw_set_error(FW_ERROR_POINTER, "`%s` is null", backend ? "accelerator" : "backend");
    *accelerator = NULL;
    FW_TRY(check_table(backend));
    int count = 0;
    FW_TRY(fw_check_backend(backend, backend->count_devices(&count), "start"));
    if (count < 1 || count > FW_MAX_DEVICES)
        return fw_set_error(FW_ERROR_VALUE, "the back end \"%s\" has %d devices, not 1 to %d",
                            backend->name, count, FW_MAX_DEVICES);
    fw_accelerator *made = calloc(1, sizeof *made + count * sizeof(fw_device));
    if (!made)
        return fw_set_error(FW_ERROR_MEMORY, "no memory to open a back end");
    pthread_once(&once, watch_forks);
    made->backend = backend;
    made->generation = generation;
    made->device_count = count;
    for (int i = 0; i < count; i++)
        made->devices[i] = (fw_device){made, i, .order = PTHREAD_MUTEX_INITIALIZER,
                                       .pool = PTHREAD_MUTEX_INITIALIZER};
    fw_status status = FW_OK;
    for (const fw_backend_kernel *each = backend->kernels; each && each->name && !status; each++)
        status = add_kernel(made, each);
    if (status == FW_OK)
        *accelerator = made;
    else
        free(made);
    return status;
}

fw_status fw_accelerator_open(const char *path, fw_accelerator **accelerator) {
    if (!path || !accelerator)
        return fw_set_error(FW_ERROR_POINTER, "`%s` is null", path ? "accelerator" : "path");
    *accelerator = NULL;
    // dlopen would search for a bare name.
    char *whole_path = realpath(path, NULL);
    if (!whole_path)
        return fw_set_error(FW_ERROR_NOT_FOUND, "cannot load the back end %s: no such file", path);
    void *library = dlopen(whole_path, RTLD_NOW | RTLD_LOCAL);
    free(whole_path);
    if (!library)
        return fw_set_error(FW_ERROR_NOT_FOUND, "cannot load the back end: %s", dlerror());
    const fw_backend *backend = dlsym(library, "fatwood_backend");
    const fw_status status =
        backend ? fw_accelerator_create(backend, accelerator)
                : fw_set_error(FW_ERROR_NOT_FOUND,
                               "%s is no back end: it lacks the symbol `fatwood_backend`", path);
    if (*accelerator)
        (*accelerator)->library = library;
    else
        dlclose(library);
    return status;
}

void fw_accelerator_close(fw_accelerator *accelerator) {
    if (!accelerator || fw_is_inherited(accelerator))
        return;
    for (int i = 0; i < accelerator->device_count; i++) {
        fw_device *device = &accelerator->devices[i];
        fw_wait_for_device(device, NULL);
        fw_destroy_pool(device);
        for (fw_stream *stream = device->streams, *next = NULL; stream; stream = next) {
            next = stream->next;
            if (!stream->borrowed)
                accelerator->backend->destroy_stream(stream->native);
            free(stream);
        }
    }
    if (accelerator->library)
        dlclose(accelerator->library);
    free(accelerator);
}

const char *fw_accelerator_name(const fw_accelerator *accelerator) {
    return accelerator ? accelerator->backend->name : NULL;
}

int fw_accelerator_devices(const fw_accelerator *accelerator) {
    return accelerator ? accelerator->device_count : 0;
}

bool fw_accelerator_has_kernel(const fw_accelerator *accelerator, const char *name) {
    const fw_overload *overload = accelerator && name ? fw_find_overload(name) : NULL;
    return overload && !overload->internal && accelerator->kernels[overload->index];
}
