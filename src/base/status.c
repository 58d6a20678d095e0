#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/status.h"
#include "base/util.h"

static _Thread_local char message[FW_MESSAGE_SIZE];
static _Thread_local fw_exception exception;

const char *fw_version(void) { return FW_VERSION; }

const char *fw_status_name(fw_status status) {
    static const char *const names[] = {"ok",        "parameter", "type",   "value",
                                        "pointer",   "overlap",   "memory", "not supported",
                                        "not found", "internal"};
    return (size_t)status < FW_COUNT(names) ? names[status] : "unknown";
}

const char *fw_last_error(void) { return message; }

fw_status fw_set_error(fw_status status, const char *format, ...) {
    // The last message may be one of the values.
    char next[sizeof message];
    va_list values;
    va_start(values, format);
    vsnprintf(next, sizeof next, format, values);
    va_end(values);
    memcpy(message, next, strlen(next) + 1);
    exception = FW_EXCEPTION_NONE;
    return status;
}

fw_exception fw_last_exception(void) { return exception; }

fw_status fw_raise(fw_exception wanted, fw_status status) {
    exception = wanted;
    return status;
}
