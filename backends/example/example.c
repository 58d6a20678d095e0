// A back end with no hardware under it: two devices whose memory the host cannot touch, and a
// thread for each stream. docs/write-a-back-end.md walks through it.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <fatwood/backend.h>

// Memory. A device's address is malloc's with a bit set that no mapping has, so the host faults on
// it. Only the streams' threads clear the bit.

#define FAR ((uintptr_t)1 << 54)

static void *flip(const void *address) {
    return (void *)((uintptr_t)address ^ FAR); // NOLINT(performance-no-int-to-ptr)
}

static fw_failure count_devices(int *count) {
    *count = 2;
    return NULL;
}

static fw_failure allocate(int device, size_t bytes, void **block) {
    (void)device;
    void *memory = aligned_alloc(64, (bytes + 63) / 64 * 64);
    if (!memory)
        return "malloc has no more";
    *block = flip(memory);
    return NULL;
}

static void free_block(int device, void *block) {
    (void)device;
    free(flip(block));
}

// Streams. A job owns a copy of all that it needs, since it runs after its call has returned.

enum { MOST_TENSORS = 4 };

typedef struct job {
    struct job *next;
    void (*run)(const struct job *work);
    fw_tensor tensors[MOST_TENSORS]; // The inputs, then the output.
    int inputs;
    double numbers[2];
    const void *details;
    void *to; // Of a copy; for a kernel, its workspace; or an event.
    const void *from;
    size_t bytes;
} job;

typedef struct {
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    job *first, **last; // A job stays here until it is done.
    bool closing;
} queue;

static void *serve(void *stream) {
    queue *q = stream;
    pthread_mutex_lock(&q->mutex);
    while (!q->closing) {
        job *work = q->first;
        if (!work) {
            pthread_cond_wait(&q->changed, &q->mutex);
            continue;
        }
        pthread_mutex_unlock(&q->mutex);
        work->run(work);
        pthread_mutex_lock(&q->mutex);
        q->first = work->next;
        free(work);
        if (!q->first) {
            q->last = &q->first;
            pthread_cond_broadcast(&q->changed);
        }
    }
    pthread_mutex_unlock(&q->mutex);
    return NULL;
}

static fw_failure create_stream(int device, void **stream) {
    (void)device;
    queue *q = malloc(sizeof *q);
    if (!q)
        return "no memory for a queue";
    *q = (queue){
        .mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .last = &q->first};
    if (pthread_create(&q->thread, NULL, serve, q) != 0) {
        free(q);
        return "no thread for a queue";
    }
    *stream = q;
    return NULL;
}

static void destroy_stream(void *stream) {
    queue *q = stream;
    pthread_mutex_lock(&q->mutex);
    q->closing = true;
    pthread_cond_broadcast(&q->changed);
    pthread_mutex_unlock(&q->mutex);
    pthread_join(q->thread, NULL);
    free(q);
}

static fw_failure synchronize(void *stream) {
    queue *q = stream;
    pthread_mutex_lock(&q->mutex);
    while (q->first)
        pthread_cond_wait(&q->changed, &q->mutex);
    pthread_mutex_unlock(&q->mutex);
    return NULL;
}

static fw_failure submit(void *stream, const job *work) {
    queue *q = stream;
    job *queued = malloc(sizeof *queued);
    if (!queued)
        return "no memory for a job";
    *queued = *work;
    pthread_mutex_lock(&q->mutex);
    *q->last = queued;
    q->last = &queued->next;
    pthread_cond_broadcast(&q->changed);
    pthread_mutex_unlock(&q->mutex);
    return NULL;
}

static void run_copy(const job *work) { memcpy(work->to, work->from, work->bytes); }

static fw_failure copy(void *to, const void *from, size_t bytes, fw_direction direction,
                       void *stream) {
    return submit(stream, &(job){.run = run_copy,
                                 .to = direction == FW_DEVICE_TO_HOST ? to : flip(to),
                                 .from = direction == FW_HOST_TO_DEVICE ? from : flip(from),
                                 .bytes = bytes});
}

// Events. Each lasts until the core and all its jobs have let go of it.

typedef struct {
    int holders;
    bool reached;
    struct timespec time;
} marker;

static pthread_mutex_t markers = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t marker_reached = PTHREAD_COND_INITIALIZER;

static void let_go(void *event) {
    pthread_mutex_lock(&markers);
    if (--((marker *)event)->holders == 0)
        free(event);
    pthread_mutex_unlock(&markers);
}

static fw_failure submit_for(void *stream, marker *event, void (*run)(const job *work)) {
    pthread_mutex_lock(&markers);
    const fw_failure failure = submit(stream, &(job){.run = run, .to = event});
    event->holders += !failure;
    pthread_mutex_unlock(&markers);
    return failure;
}

static void run_record(const job *work) {
    marker *event = work->to;
    pthread_mutex_lock(&markers);
    event->reached = timespec_get(&event->time, TIME_UTC);
    pthread_cond_broadcast(&marker_reached);
    pthread_mutex_unlock(&markers);
    let_go(event);
}

static fw_failure record(void *stream, bool timed, void **event) {
    (void)timed;
    marker *made = *event = calloc(1, sizeof *made);
    if (!made)
        return "no memory for an event";
    made->holders = 1;
    const fw_failure failure = submit_for(stream, made, run_record);
    if (failure)
        free(made);
    return failure;
}

static fw_failure synchronize_event(void *event) {
    pthread_mutex_lock(&markers);
    while (!((marker *)event)->reached)
        pthread_cond_wait(&marker_reached, &markers);
    pthread_mutex_unlock(&markers);
    return NULL;
}

static void run_wait(const job *work) {
    synchronize_event(work->to);
    let_go(work->to);
}

static fw_failure wait_for(void *stream, void *event) {
    return submit_for(stream, event, run_wait);
}

static fw_failure query(void *event, bool *reached) {
    pthread_mutex_lock(&markers);
    *reached = ((marker *)event)->reached;
    pthread_mutex_unlock(&markers);
    return NULL;
}

static fw_failure query_stream(void *stream, bool *idle) {
    queue *q = stream;
    pthread_mutex_lock(&q->mutex);
    *idle = !q->first;
    pthread_mutex_unlock(&q->mutex);
    return NULL;
}

static fw_failure elapsed(void *start, void *end, double *milliseconds) {
    const struct timespec from = ((marker *)start)->time, to = ((marker *)end)->time;
    *milliseconds =
        (double)(to.tv_sec - from.tv_sec) * 1e3 + (double)(to.tv_nsec - from.tv_nsec) / 1e6;
    return NULL;
}

static const fw_backend_events events = {record,  wait_for, synchronize_event, query, query_stream,
                                         elapsed, let_go};

// What the kernels share.

typedef struct {
    void (*run)(const job *work);
    double (*formula)(const double *x);
} routine;

static double real_part(fw_scalar number) {
    return number.kind == FW_SCALAR_FLOAT ? number.real : (double)number.integer;
}

static fw_failure enqueue(const fw_launch *launch, void *workspace, void *stream) {
    const routine *own = launch->kernel->details;
    job work = {.run = own->run, .details = own, .to = flip(workspace)};
    int numbers = 0;
    for (const fw_arg *arg = launch->args; arg < launch->args + launch->arg_count; arg++) {
        if (arg->kind == FW_ARG_TENSOR)
            work.tensors[work.inputs++] = *arg->as.tensor;
        if (arg->kind == FW_ARG_SCALAR || arg->kind == FW_ARG_NONE)
            work.numbers[numbers++] = arg->kind == FW_ARG_NONE ? 0 : real_part(arg->as.scalar);
    }
    work.tensors[work.inputs] = launch->outputs[0];
    return submit(stream, &work);
}

static char *element(const fw_tensor *tensor, int64_t offset, int64_t size) {
    return (char *)flip(tensor->data) + offset * size;
}

// Counts through a tensor's indices, the last axis fastest. False after the last.
static bool advance(const fw_tensor *shape, int64_t *index) {
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (++index[axis] < shape->sizes[axis])
            return true;
        index[axis] = 0;
    }
    return false;
}

static int64_t offset_of(const fw_tensor *tensor, const int64_t *index) {
    int64_t offset = 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        offset += index[axis] * tensor->strides[axis];
    return offset;
}

// Pointwise kernels. The core has given every tensor one shape and one dtype.

static fw_failure prepare_pointwise(fw_launch *launch) {
    const fw_dtype dtype = launch->outputs[0].dtype;
    return dtype == FW_FLOAT32 || dtype == FW_FLOAT64 ? NULL : "only float32 and float64 are done";
}

static void run_pointwise(const job *work) {
    const fw_tensor *out = &work->tensors[work->inputs];
    const bool single = out->dtype == FW_FLOAT32;
    int64_t index[FW_MAX_RANK] = {0};
    double x[MOST_TENSORS];
    x[work->inputs] = work->numbers[0];
    do {
        for (int i = 0; i < work->inputs; i++) {
            const void *at =
                element(&work->tensors[i], offset_of(&work->tensors[i], index), single ? 4 : 8);
            x[i] = single ? *(const float *)at : *(const double *)at;
        }
        const double result = ((const routine *)work->details)->formula(x);
        void *at = element(out, offset_of(out, index), single ? 4 : 8);
        if (single)
            *(float *)at = (float)result;
        else
            *(double *)at = result;
    } while (advance(out, index));
}

// From the nearer end, so that a weight of 0 or 1 gives that end exactly.
static double lerp(const double *x) {
    const double span = x[1] - x[0];
    return x[2] > -0.5 && x[2] < 0.5 ? x[0] + x[2] * span : x[1] - (1 - x[2]) * span;
}

static double addcdiv(const double *x) { return x[0] + x[3] * x[1] / x[2]; }
static double sigmoid_backward(const double *x) { return x[0] * (1 - x[1]) * x[1]; }

// Nearest upsampling, which only moves elements. A scale of 0 is one that was not given.

static int64_t element_size(fw_dtype dtype) {
    return dtype == FW_UINT8 ? 1 : dtype == FW_FLOAT32 ? 4 : dtype == FW_FLOAT64 ? 8 : 2;
}

static int64_t source(int64_t i, int64_t in, int64_t out, double scale) {
    const float step = scale > 0 ? (float)(1 / scale) : (float)in / (float)out;
    const float position = i > 0 ? (float)i * step : 0;
    return position < (float)(in - 1) ? (int64_t)position : in - 1;
}

static fw_failure prepare_nearest(fw_launch *launch) {
    const fw_tensor *in = launch->args[0].as.tensor, *out = launch->outputs;
    for (int axis = 2; axis < out->rank; axis++)
        if (in->sizes[axis] >= 1 << 22 || out->sizes[axis] >= 1 << 22)
            return "float32 cannot index so long an axis";
    return NULL;
}

static void run_nearest2d(const job *work) {
    const fw_tensor *in = &work->tensors[0], *out = &work->tensors[1];
    const int64_t size = element_size(out->dtype);
    int64_t to[FW_MAX_RANK] = {0}, from[FW_MAX_RANK] = {0};
    do {
        for (int axis = 0; axis < 4; axis++)
            from[axis] = axis < 2 ? to[axis]
                                  : source(to[axis], in->sizes[axis], out->sizes[axis],
                                           work->numbers[axis - 2]);
        memcpy(element(out, offset_of(out, to), size), element(in, offset_of(in, from), size),
               size);
    } while (advance(out, to));
}

// This one takes contiguous rows only, and keeps a table of sources in its workspace.
static fw_failure prepare_nearest1d(fw_launch *launch) {
    launch->workspace_size = (size_t)launch->outputs[0].sizes[2] * sizeof(int32_t);
    return prepare_nearest(launch);
}

static void run_nearest1d(const job *work) {
    const fw_tensor *in = &work->tensors[0], *out = &work->tensors[1];
    const int64_t size = element_size(out->dtype), from = in->sizes[2], to = out->sizes[2];
    int32_t *sources = work->to;
    for (int64_t i = 0; i < to; i++)
        sources[i] = (int32_t)source(i, from, to, work->numbers[0]);
    for (int64_t row = 0; row < out->sizes[0] * out->sizes[1]; row++)
        for (int64_t i = 0; i < to; i++)
            memcpy(element(out, row * to + i, size), element(in, row * from + sources[i], size),
                   size);
}

// The table.

// clang-format off
#define POINTWISE(name, formula)                                                                   \
    {name, 0, prepare_pointwise, enqueue, .details = &(const routine){run_pointwise, formula}}

static const fw_backend_kernel kernels[] = {
    POINTWISE("lerp.Scalar", lerp),
    POINTWISE("lerp.Tensor", lerp),
    POINTWISE("addcdiv", addcdiv),
    POINTWISE("sigmoid_backward", sigmoid_backward),
    {"upsample_nearest2d", 0, prepare_nearest, enqueue, .details = &(const routine){.run = run_nearest2d}},
    {"upsample_nearest1d", FW_KERNEL_CONTIGUOUS, prepare_nearest1d, enqueue,
     .details = &(const routine){.run = run_nearest1d}},
    {.name = NULL},
};
// clang-format on

const fw_backend fatwood_backend = {
    .version = FW_BACKEND_VERSION,
    .name = "example",
    .count_devices = count_devices,
    .allocate = allocate,
    .free = free_block,
    .create_stream = create_stream,
    .destroy_stream = destroy_stream,
    .synchronize = synchronize,
    .copy = copy,
    .kernels = kernels,
    .events = &events,
};
