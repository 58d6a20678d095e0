// Loads and runs the stored models with a few words changed. The checksum is made to fit, as a
// hostile writer's would be, so that the input reaches the parser, the passes and the kernels.
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "choices.h"
#include "fuzzing.h"
#include "graph/bounds.h"
#include "graph/model/model.h"

enum { VERSION = 1, SIZE, CHECKSUM, DESCRIPTION_SIZE = 7, HEADER }; // Places, in words.
enum { MOST_WORDS = 1 << 14, MOST_BYTES = 1 << 23, MOST_ELEMENTS = 1 << 16, MOST_PORTS = 8 };

typedef struct {
    int64_t words[MOST_WORDS];
    int count;
} file;

// The linker sends the library's calls here, since a sanitizer cannot see into the pool.
// NOLINTBEGIN(bugprone-reserved-identifier)
void *__wrap_fw_alloc(size_t bytes) {
    void *block = NULL;
    return bytes <= MOST_BYTES && posix_memalign(&block, FW_ALIGNMENT, bytes) == 0 ? block : NULL;
}

void __wrap_fw_free(void *block) { free(block); }

void __wrap_fw_will_fill(void *block) { (void)block; }
// NOLINTEND(bugprone-reserved-identifier)

static void read_sample(file *sample, const char *path) {
    FILE *stream = fopen(path, "rb");
    demand(stream, "the samples can be read");
    sample->count = (int)fread(sample->words, sizeof(int64_t), MOST_WORDS, stream);
    demand(feof(stream), "a sample fits");
    fclose(stream);
}

static int description_end(const file *self) {
    return HEADER + (int)(self->words[DESCRIPTION_SIZE] / sizeof(int64_t));
}

static int any_below(int bound) {
    const unsigned high = below(256);
    return (int)((high << 8 | below(256)) % (unsigned)bound);
}

// Within the description, whose end stays where it is.
static void splice(file *self, int place, int removed, const int64_t *words, int added) {
    const int end = description_end(self), rest = end - place - (int)fw_max(removed, added);
    if (rest < 0)
        return;
    memmove(&self->words[place + added], &self->words[place + removed], rest * sizeof *words);
    memcpy(&self->words[place], words, added * sizeof *words);
}

// The first operator's name from `place` on.
static void rename_call(file *self, int place) {
    for (; place < description_end(self) - 8; place++) {
        const int64_t length = self->words[place];
        char name[64] = {0};
        if (length < 1 || length >= (int64_t)sizeof name)
            continue;
        if (!fw_find_overload(memcpy(name, &self->words[place + 1], (size_t)length)))
            continue;
        const char *other = fw_operator_name((size_t)any_below(FW_OVERLOAD_COUNT));
        int64_t text[1 + sizeof name] = {other ? (int64_t)strlen(other) : 0};
        memcpy(text + 1, other ? other : "", (size_t)text[0]);
        splice(self, place + 1, (int)fw_ceil_div(length, 8), text + 1,
               (int)fw_ceil_div(text[0], 8));
        self->words[place] = text[0];
        return;
    }
}

static void replace_nearby(file *self, int place) {
    const int64_t old = self->words[place], new = below(64);
    for (int left = 4 * (int)below(64); left >= 0 && place < description_end(self); left--, place++)
        self->words[place] = self->words[place] == old ? new : self->words[place];
}

static void edit(file *self) {
    const int end = description_end(self), place = HEADER + any_below(end - HEADER);
    int64_t *word = &self->words[place];
    switch (below(10)) {
    case 0: *word = (int64_t)((uint64_t)*word + 1); break;
    case 1: *word = (int64_t)((uint64_t)*word - 1); break;
    case 2: *word = below(3); break;
    case 3: *word = below(128); break;
    case 4: *word = any_integer(); break;
    case 5: FW_SWAP(int64_t, *word, self->words[fw_min(place + 1 + below(16), end - 1)]); break;
    case 6: rename_call(self, place); break;
    case 7: replace_nearby(self, place); break;
    case 8: splice(self, place, (int)below(4), (int64_t[]){1, 1, 1, 1}, (int)below(4)); break;
    default: self->words[end + any_below(self->count - end)] = any_integer();
    }
}

static fw_model *load(file *self) {
    static int descriptor;
    uint64_t sums[4] = {0};
    char path[32];
    descriptor = descriptor ? descriptor : memfd_create("model", 0);
    const size_t bytes = self->count * sizeof(int64_t);
    if (rarely())
        self->words[DESCRIPTION_SIZE] = below(2) ? any_integer() : 64 * (int64_t)below(256);
    fw_add_to_checksum(sums, &self->words[DESCRIPTION_SIZE],
                       bytes - DESCRIPTION_SIZE * sizeof *sums);
    memcpy(&self->words[CHECKSUM], sums, sizeof sums);
    if (rarely())
        self->words[below(HEADER)] = any_integer();
    demand(pwrite(descriptor, self->words, bytes, 0) == (ssize_t)bytes &&
               ftruncate(descriptor, rarely() ? any_below((int)bytes) : (off_t)bytes) == 0,
           "the file can be written");
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    fw_model *model = NULL;
    const fw_status status = fw_model_load(path, &model);
    demand((status == FW_OK) == (model != NULL), "there is a model exactly when it loads");
    demand(model || strstr(fw_last_error(), path), "a refusal names the file");
    return model;
}

// A graph may ask for any amount of honest work.
static bool is_quick(const fw_model *model, const fw_tensor *inputs) {
    int64_t *symbols = calloc(model->symbol_count + model->graph->exprs.count, sizeof *symbols);
    bool quick = true;
    FW_EACH_NODE (node, model->graph) {
        if (node == model->graph->first && fw_find_symbols(model, inputs, symbols) != FW_OK)
            break;
        FW_EACH_TENSOR (use, node) {
            const fw_tensor own = fw_evaluate_tensor(&use->tensor, symbols + model->symbol_count);
            quick &= fw_element_count(&own) <= MOST_ELEMENTS;
        }
    }
    free(symbols);
    return quick;
}

static fw_tensor make_input(const fw_port *port, const int64_t *dynamic) {
    fw_tensor input = {.dtype = port->dtype, .rank = port->rank};
    for (int axis = 0; axis < port->rank; axis++)
        input.sizes[axis] = port->sizes[axis] == FW_DYNAMIC ? dynamic[axis] : port->sizes[axis];
    const int64_t count = fw_element_count(&input);
    if (count < 0 || count > MOST_ELEMENTS)
        return input;
    const size_t bytes = (size_t)count * fw_dtype_size(port->dtype);
    return fw_contiguous(memset(malloc(bytes), rarely(), bytes), port->dtype, port->rank,
                         input.sizes);
}

static void run(fw_model *model) {
    const fw_runner runner = {run_in_turn, NULL, 1 + (int)below(3)};
    const int64_t dynamic[FW_MAX_RANK] = {(2 + below(7)) % 7, (5 + below(12)) % 12,
                                          (6 + below(12)) % 12};
    fw_tensor inputs[MOST_PORTS], outputs[MOST_PORTS];
    for (int i = 0; i < model->input_count; i++)
        inputs[i] = make_input(fw_model_input(model, i), dynamic);
    const bool ran =
        is_quick(model, inputs) && fw_model_run(model, inputs, model->input_count, outputs,
                                                model->output_count, &runner) == FW_OK;
    for (int i = 0; ran && i < model->output_count; i++) {
        const fw_port *port = fw_model_output(model, i);
        demand(outputs[i].dtype == port->dtype && outputs[i].rank == port->rank,
               "an output is as described");
        memset(outputs[i].data, 0, fw_element_count(&outputs[i]) * fw_dtype_size(port->dtype));
        free(outputs[i].data);
    }
    for (int i = 0; i < model->input_count; i++)
        free(inputs[i].data);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static const char *const paths[] = {STORED "/vision_1.fw", STORED "/language_1.fw",
                                        STORED "/speech_1.fw"};
    static file samples[COUNT(paths)], changed;
    next_byte = bytes;
    last_byte = bytes + size;
    wildness = below(4);
    const unsigned which = below(COUNT(paths));
    subject = paths[which];
    if (!samples[which].count)
        read_sample(&samples[which], paths[which]);
    changed = samples[which];
    for (unsigned edits = below(6); edits > 0; edits--)
        edit(&changed);
    fw_model *model = load(&changed);
    if (model && model->input_count <= MOST_PORTS && model->output_count <= MOST_PORTS) {
        model->options.tier = below(2) ? FW_TIER_PORTABLE : FW_TIER_DEFAULT;
        for (unsigned runs = 1 + below(3); runs > 0; runs--)
            run(model);
    }
    fw_model_destroy(model);
    return 0;
}
