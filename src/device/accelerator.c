// Loading a back end, and checking its table.
#include "device/accelerator.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "aten/describe.h"
#include "base/dtype.h"
#include "base/sized.h"
#include "fatwood/binding.h"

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

// The parts of FW_BACKEND_VERSION.
static unsigned revision_of(uint32_t version) { return version & 0xFF; }
static size_t row_size_of(uint32_t version) { return version >> 8 & 0xFFF; }
static size_t table_size_of(uint32_t version) { return version >> 20; }

static fw_status refuse_newer(const char *what) {
    return fw_set_error(FW_ERROR_NOT_SUPPORTED,
                        "the back end needs a later fatwood: its %s sets a field that %s lacks",
                        what, FW_VERSION);
}

static fw_status read_table(const fw_backend *given, fw_backend *table) {
    if (revision_of(given->version) != revision_of(FW_BACKEND_VERSION))
        return fw_set_error(FW_ERROR_NOT_SUPPORTED,
                            "the back end was built for version %u of fatwood/backend.h, but this "
                            "fatwood has version %u: rebuild it with the headers of fatwood %s",
                            revision_of(given->version), revision_of(FW_BACKEND_VERSION),
                            FW_VERSION);
    if (!fw_read_sized(table, sizeof *table, given, table_size_of(given->version)))
        return refuse_newer("table");
    if (table->reads_nodes_of && strcmp(table->reads_nodes_of, FW_VERSION) != 0)
        return fw_set_error(FW_ERROR_NOT_SUPPORTED,
                            "the back end was built with fatwood %s, but this is %s",
                            table->reads_nodes_of, FW_VERSION);
    const fw_backend_events *events = table->events;
    if (events && !(events->record && events->wait && events->synchronize && events->query &&
                    events->query_stream && events->elapsed && events->destroy))
        return fw_set_error(FW_ERROR_POINTER, "the back end's `events` lacks a function");
    const struct {
        const char *name;
        bool given;
    } required[] = {
        {"name", table->name && table->name[0]}, {"count_devices", table->count_devices},
        {"allocate", table->allocate},           {"free", table->free},
        {"create_stream", table->create_stream}, {"destroy_stream", table->destroy_stream},
        {"synchronize", table->synchronize},     {"copy", table->copy}};
    for (size_t i = 0; i < FW_COUNT(required); i++)
        if (!required[i].given)
            return fw_set_error(FW_ERROR_POINTER, "the back end's table has no `%s`",
                                required[i].name);
    return FW_OK;
}

static bool is_unplanned(const fw_backend_kernel *kernel) {
    if (fw_find_overload(kernel->name))
        return kernel->flags & FW_KERNEL_ADDS_OUTPUTS;
    return strstr(kernel->name, "::") && !fw_is_own_name(kernel->name);
}

// Gives a kernel every overload that its name stands for.
static fw_status add_kernel(fw_accelerator *accelerator, const char *name,
                            const fw_backend_kernel *kernel) {
    const fw_overload *named = fw_find_overload(name);
    if (!named && !(accelerator->backend.reads_nodes_of && strcmp(name, FW_FLOAT_FORMULAS) == 0))
        return fw_set_error(FW_ERROR_NOT_FOUND,
                            "the back end has a kernel for \"%s\", which is no overload of "
                            "fatwood's. Another operator needs its namespace, such as \"aten::\"",
                            name);
    for (size_t i = 0; fw_operator_name(i); i++) {
        const fw_overload *each = fw_find_overload(fw_operator_name(i));
        if (named ? each->op == named->op
                  : each->op->driver->describe == fw_describe_formula &&
                        fw_operator_dtypes(i) & FW_FLOATS)
            accelerator->kernels[each->index] = kernel;
    }
    return FW_OK;
}

static fw_status add_kernels(fw_accelerator *accelerator) {
    for (const char *next = (const char *)accelerator->backend.kernels; next;
         next += accelerator->row_size) {
        fw_backend_kernel row;
        const bool known = fw_read_sized(&row, sizeof row, next, accelerator->row_size);
        if (!row.name)
            break;
        if (!known)
            return refuse_newer(row.name);
        if (!row.enqueue)
            return fw_set_error(FW_ERROR_POINTER, "the back end's kernel for %s has no `enqueue`",
                                row.name);
        if (row.flags & FW_KERNEL_ADDS_OUTPUTS && !row.prepare)
            return fw_set_error(FW_ERROR_POINTER,
                                "the back end's kernel for %s has no `prepare` to add its outputs",
                                row.name);
        if (!is_unplanned(&row))
            FW_TRY(add_kernel(accelerator, row.name, (const fw_backend_kernel *)next));
    }
    return FW_OK;
}

fw_backend_kernel fw_read_kernel(const fw_accelerator *accelerator, const fw_backend_kernel *own) {
    fw_backend_kernel row;
    fw_read_sized(&row, sizeof row, own, accelerator->row_size);
    return row;
}

const fw_backend_kernel *fw_unplanned_kernel(const fw_accelerator *accelerator, size_t index) {
    const char *next = accelerator ? (const char *)accelerator->backend.kernels : NULL;
    for (; next && ((const fw_backend_kernel *)next)->name; next += accelerator->row_size)
        if (is_unplanned((const fw_backend_kernel *)next) && index-- == 0)
            return (const fw_backend_kernel *)next;
    return NULL;
}

fw_status fw_accelerator_create(const fw_backend *backend, fw_accelerator **accelerator) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!backend || !accelerator)
        return fw_set_error(FW_ERROR_POINTER, "`%s` is null", backend ? "accelerator" : "backend");
    *accelerator = NULL;
    fw_backend table = {0};
    FW_TRY(read_table(backend, &table));
    int count = 0;
    // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): a table without it has been refused.
    FW_TRY(fw_check_backend(&table, table.count_devices(&count), "start"));
    if (count < 1 || count > FW_MAX_DEVICES)
        return fw_set_error(FW_ERROR_VALUE, "the back end \"%s\" has %d devices, not 1 to %d",
                            table.name, count, FW_MAX_DEVICES);
    fw_accelerator *made = calloc(1, sizeof *made + count * sizeof(fw_device));
    if (!made)
        return fw_set_error(FW_ERROR_MEMORY, "no memory to open a back end");
    pthread_once(&once, watch_forks);
    made->backend = table;
    made->row_size = row_size_of(table.version);
    made->generation = generation;
    made->device_count = count;
    pthread_mutexattr_t recursive;
    pthread_mutexattr_init(&recursive);
    pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    for (int i = 0; i < count; i++) {
        made->devices[i] = (fw_device){made, i, .pool = PTHREAD_MUTEX_INITIALIZER};
        pthread_mutex_init(&made->devices[i].order, &recursive);
    }
    pthread_mutexattr_destroy(&recursive);
    const fw_status status = add_kernels(made);
    if (status == FW_OK)
        *accelerator = made;
    else
        free(made);
    return status;
}

// A back end need not link with fatwood to call the helpers of its headers. Python loads this
// library privately, so they must be made visible first.
static void share_own_symbols(void) {
    Dl_info own;
    void *self = dladdr(&generation, &own)
                     ? dlopen(own.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL)
                     : NULL;
    if (self)
        dlclose(self);
}

fw_status fw_accelerator_open(const char *path, fw_accelerator **accelerator) {
    if (!path || !accelerator)
        return fw_set_error(FW_ERROR_POINTER, "`%s` is null", path ? "accelerator" : "path");
    *accelerator = NULL;
    // dlopen would search for a bare name.
    char *whole_path = realpath(path, NULL);
    if (!whole_path)
        return fw_set_error(FW_ERROR_NOT_FOUND, "cannot load the back end %s: no such file", path);
    share_own_symbols();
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
        fw_wait_for_device(device);
        fw_destroy_pool(device);
        for (fw_stream *stream = device->streams, *next = NULL; stream; stream = next) {
            next = stream->next;
            if (!stream->borrowed)
                accelerator->backend.destroy_stream(stream->native);
            free(stream);
        }
    }
    if (accelerator->library)
        dlclose(accelerator->library);
    free(accelerator);
}

const char *fw_accelerator_name(const fw_accelerator *accelerator) {
    return accelerator ? accelerator->backend.name : NULL;
}

int fw_accelerator_devices(const fw_accelerator *accelerator) {
    return accelerator ? accelerator->device_count : 0;
}

bool fw_accelerator_has_kernel(const fw_accelerator *accelerator, const char *name) {
    const fw_overload *overload = accelerator && name ? fw_find_overload(name) : NULL;
    return overload && !overload->internal && accelerator->kernels[overload->index];
}
