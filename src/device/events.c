// Events: the back end's, or else waits for their streams.
#include <stdlib.h>
#include <time.h>

#include "base/util.h"
#include "device/accelerator.h"

struct fw_event {
    fw_stream *stream;
    uint64_t ticket; // Of the last job before it.
    bool timed;
    void *native;
    struct timespec time; // If the back end has no events.
};

static const fw_backend_events *events_of(const fw_event *event) {
    return event->stream->backend->events;
}

static fw_status check_event(const fw_event *event) {
    if (event)
        return fw_check_stream(event->stream);
    fw_set_error(FW_ERROR_POINTER, "`event` is null");
    return FW_ERROR_POINTER;
}

static fw_status record(fw_event *event) {
    fw_stream *stream = event->stream;
    if (!events_of(event)) {
        event->ticket = stream->queued;
        if (event->timed)
            FW_TRY(fw_stream_synchronize(stream));
        clock_gettime(CLOCK_MONOTONIC, &event->time);
        return FW_OK;
    }
    fw_begin_job(stream);
    const fw_failure failure =
        events_of(event)->record(stream->native, event->timed, &event->native);
    event->ticket = fw_end_job(stream);
    return fw_check_backend(stream->backend, failure, "record an event");
}

fw_status fw_event_record(fw_stream *stream, bool timed, fw_event **event) {
    if (!event)
        return fw_set_error(FW_ERROR_POINTER, "`event` is null");
    *event = NULL;
    FW_TRY(fw_check_stream(stream));
    fw_event *made = malloc(sizeof *made);
    if (!made)
        return fw_set_error(FW_ERROR_MEMORY, "no memory for an event");
    *made = (fw_event){stream, .timed = timed};
    const fw_status status = record(made);
    if (status == FW_OK)
        *event = made;
    else
        free(made);
    return status;
}

void fw_event_destroy(fw_event *event) {
    if (event && events_of(event) && !fw_is_inherited(event->stream->device->accelerator))
        events_of(event)->destroy(event->native);
    free(event);
}

fw_status fw_event_synchronize(const fw_event *event) {
    FW_TRY(check_event(event));
    fw_stream *stream = event->stream;
    if (!events_of(event))
        return stream->finished < event->ticket ? fw_stream_synchronize(stream) : FW_OK;
    FW_TRY(fw_check_backend(stream->backend, events_of(event)->synchronize(event->native),
                            "reach an event"));
    fw_note_finished(stream, event->ticket);
    return FW_OK;
}

fw_status fw_event_query(const fw_event *event, bool *reached) {
    FW_TRY(check_event(event));
    if (!reached)
        return fw_set_error(FW_ERROR_POINTER, "`reached` is null");
    *reached = true;
    if (!events_of(event))
        return fw_event_synchronize(event);
    FW_TRY(fw_check_backend(event->stream->backend, events_of(event)->query(event->native, reached),
                            "query an event"));
    if (*reached)
        fw_note_finished(event->stream, event->ticket);
    return FW_OK;
}

fw_status fw_stream_wait_event(fw_stream *stream, const fw_event *event) {
    FW_TRY(fw_check_stream(stream));
    FW_TRY(check_event(event));
    if (stream == event->stream)
        return FW_OK;
    if (!events_of(event) || stream->device != event->stream->device)
        return fw_event_synchronize(event);
    fw_begin_job(stream);
    const fw_failure failure = events_of(event)->wait(stream->native, event->native);
    fw_end_job(stream);
    return fw_check_backend(stream->backend, failure, "wait for an event");
}

fw_status fw_follow_stream(fw_stream *stream, fw_stream *other) {
    fw_event *event = NULL;
    FW_TRY(fw_event_record(other, false, &event));
    const fw_status status = fw_stream_wait_event(stream, event);
    fw_event_destroy(event);
    return status;
}

fw_status fw_event_elapsed(const fw_event *start, const fw_event *end, double *milliseconds) {
    FW_TRY(check_event(start));
    FW_TRY(check_event(end));
    if (!milliseconds)
        return fw_set_error(FW_ERROR_POINTER, "`milliseconds` is null");
    if (!start->timed || !end->timed || start->stream->device != end->stream->device)
        return fw_set_error(FW_ERROR_VALUE, "both events must be timed, and of one device");
    FW_TRY(fw_event_synchronize(start));
    FW_TRY(fw_event_synchronize(end));
    if (events_of(start))
        return fw_check_backend(start->stream->backend,
                                events_of(start)->elapsed(start->native, end->native, milliseconds),
                                "time two events");
    *milliseconds = (double)(end->time.tv_sec - start->time.tv_sec) * 1e3 +
                    (double)(end->time.tv_nsec - start->time.tv_nsec) / 1e6;
    return FW_OK;
}
