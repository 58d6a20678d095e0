// Words are drawn a block at a time, and become samples while they are in L1.
//
// A twister is serial, but skipping words takes a fraction of the time that using them does. So
// for several workers, a first pass skips through the stream and saves the state at the start of
// each task. The second pass fills the tasks side by side.
#include "engines/random/random.h"

#include <math.h>

#include "base/tier.h"
#include "engines/random/distributions.h"
#include "loops/stage.h"

FW_VARIANT_TABLE(fw_distribution_kernels, fw_distributions, f32, f64);

enum {
    // Elements. Their words, and two buffers of float64, take 12 KiB.
    BLOCK = 512,
    // Up to so many words are quicker to draw singly than a borrowed state is to copy.
    FEW_WORDS = 128,
    // Enough to even out cores of unequal speed. Each task costs two copies of the state.
    TASKS_PER_WORKER = 4,
    // The least that two passes must save, in words skipped: about 5 us, for waking the workers.
    LEAST_SAVING = 65536,
    // Words that are skipped in the time of one element of a simple operator.
    SKIPS_PER_COST = 2,
};

// The time that an element takes, in words skipped, as measured on Zen 3. A normal pair depends on
// what came before, and so is never shared.
static const int element_times[FW_DISTRIBUTION_COUNT] = {
    [FW_UNIFORM] = 4,         [FW_NORMAL] = 12,   [FW_EXPONENTIAL] = 24,   [FW_SMALL_INTEGERS] = 8,
    [FW_LARGE_INTEGERS] = 16, [FW_BERNOULLI] = 6, [FW_BERNOULLI_EACH] = 4, [FW_DROPOUT] = 8,
};

typedef struct {
    fw_random what;
    const fw_distribution_kernels *kernels;
    fw_dtype input_storage, storage; // What the kernel reads, and what it writes.
    int64_t words_each;
    int64_t count;       // Of the elements, or of those in whole groups of normals.
    int64_t task_length; // A multiple of BLOCK.
} schedule;

typedef struct {
    fw_word_stream stream;
    _Alignas(FW_ALIGNMENT) uint32_t words[2 * (BLOCK + FW_SAMPLE_STEP)];
    _Alignas(FW_ALIGNMENT) double input[BLOCK + FW_SAMPLE_STEP], output[BLOCK + FW_SAMPLE_STEP];
    char mask[BLOCK];
} scratch;

static const fw_tensor *output_of(const fw_job *job) { return &job->tensors[job->input_count]; }
static int64_t size_of_output(const fw_job *job) { return job->spans[job->input_count].count; }

static void cast(const fw_job *job, void *to, fw_dtype to_dtype, void *from, fw_dtype from_dtype,
                 int64_t count) {
    // Integers that are meant for bools are 0 or 1 already.
    to_dtype = fw_can_cast(from_dtype, to_dtype) ? to_dtype : FW_UINT8;
    fw_copy_tile(job->tier, &(fw_tile){to, to_dtype, 0, fw_size_of(to_dtype)},
                 &(fw_tile){from, from_dtype, 0, fw_size_of(from_dtype)}, 1, count);
}

static double unit_of(const uint32_t *words) {
    return (double)(fw_join_words(words) << 11 >> 11) * 0x1p-53;
}

// The sample that is left over is part of the generator's state. libm gives it PyTorch's bits.
static void sample_normal_pairs(const fw_random *what, scratch *own, double *to, int64_t count) {
    fw_stream_state *state = &own->stream.state;
    const uint32_t *words = own->words;
    fw_draw_words(&own->stream, own->words, (count - state->has_normal + 1) / 2 * 4);
    for (int64_t i = 0; i < count; i++) {
        double sample = state->has_normal ? state->normal : 0;
        if (!state->has_normal) {
            const double angle = 2 * M_PI * unit_of(words),
                         radius = sqrt(-2 * log1p(-unit_of(words + 2)));
            sample = radius * cos(angle);
            state->normal = radius * sin(angle);
            words += 4;
        }
        state->has_normal = !state->has_normal;
        to[i] = fma(sample, what->deviation, what->mean);
    }
}

// A kernel takes an operand where it lies, unless it needs another dtype or would run past the end.
static void fill_block(const fw_job *job, char *const *data, scratch *own, int64_t first,
                       int64_t count) {
    const schedule *self = job->state;
    const bool ragged = count % FW_SAMPLE_STEP != 0;
    const fw_dtype dtype = output_of(job)->dtype;
    char *output = data[job->input_count] + first * fw_size_of(dtype);
    char *mask = self->what.distribution == FW_DROPOUT ? data[job->input_count + 1] + first : NULL;
    fw_sample_block block = {own->words, .count = count, .storage = self->storage};
    block.output = ragged || dtype != self->storage ? (char *)own->output : output;
    block.mask = ragged ? own->mask : mask;
    if (job->input_count > 0) {
        const fw_dtype given = job->tensors[0].dtype;
        char *input = data[0] + first * fw_size_of(given);
        block.input = ragged || given != self->input_storage ? (char *)own->input : input;
        if (block.input != input)
            cast(job, own->input, self->input_storage, input, given, count);
    }
    if (self->what.distribution == FW_NORMAL_PAIRS) {
        sample_normal_pairs(&self->what, own, (double *)block.output, count);
    } else {
        fw_draw_words(&own->stream, own->words, count * self->words_each);
        self->kernels->samplers[self->what.distribution](&self->what, block);
    }
    if (block.output != output)
        cast(job, output, dtype, block.output, self->storage, count);
    if (mask && ragged)
        memcpy(mask, own->mask, (size_t)count);
}

// If the last group of normals is short, a whole one is drawn for the last elements. Before that
// PyTorch draws words for the short group and throws them away, except in halves.
static int64_t wasted_words(const fw_job *job) {
    const schedule *self = job->state;
    return fw_is_half(output_of(job)->dtype)
               ? 0
               : (size_of_output(job) - self->count) * self->words_each;
}

static void fill_range(const fw_job *job, char *const *data, scratch *own, int64_t begin,
                       int64_t end) {
    const schedule *self = job->state;
    for (int64_t first = begin; first < end; first += BLOCK)
        fill_block(job, data, own, first, fw_min(BLOCK, end - first));
    if (end == self->count && end < size_of_output(job)) {
        fw_draw_words(&own->stream, own->words, wasted_words(job));
        fill_block(job, data, own, size_of_output(job) - FW_NORMAL_GROUP, FW_NORMAL_GROUP);
    }
}

static void fill_alone(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const schedule *self = job->state;
    scratch *own = (scratch *)workspace;
    while (fw_claim_tasks(tasks)) {
        fw_open_words(&own->stream, &self->what.source, job->tier);
        fill_range(job, data, own, 0, self->count);
        fw_close_words(&own->stream);
    }
}

static void save_states(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    (void)data;
    const schedule *self = job->state;
    fw_word_stream *stream = &((scratch *)workspace)->stream;
    while (fw_claim_tasks(tasks)) {
        fw_stream_state *saved = (fw_stream_state *)tasks->shared;
        fw_open_words(stream, &self->what.source, job->tier);
        for (int64_t first = 0; first < self->count; first += self->task_length) {
            *saved++ = stream->state;
            fw_draw_words(stream, NULL,
                          fw_min(self->task_length, self->count - first) * self->words_each);
        }
        if (self->count < size_of_output(job))
            fw_draw_words(stream, NULL, wasted_words(job) + FW_NORMAL_GROUP * self->words_each);
        fw_close_words(stream);
    }
}

static void fill_tasks(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const schedule *self = job->state;
    scratch *own = (scratch *)workspace;
    while (fw_claim_tasks(tasks)) {
        fw_resume_words(&own->stream, &self->what.source, job->tier,
                        (const fw_stream_state *)tasks->shared + tasks->begin);
        fill_range(job, data, own, tasks->begin * self->task_length,
                   fw_min(tasks->end * self->task_length, self->count));
    }
}

static void inspect(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    (void)workspace;
    const schedule *self = job->state;
    const fw_dtype dtype = job->tensors[0].dtype;
    while (fw_claim_tasks(tasks)) {
        const int64_t first = tasks->begin * BLOCK, end = fw_min(tasks->end * BLOCK, self->count);
        if (!self->kernels->are_probabilities(dtype, data[0] + first * fw_size_of(dtype),
                                              end - first)) {
            tasks->finding = FW_INVALID;
            (void)FW_FAIL(job, FW_ERROR_VALUE, "`%s` has an element that is not from 0 to 1",
                          job->tensor_names[0]);
        }
    }
}

static void choose_kernels(const fw_job *job, schedule *self) {
    const fw_dtype dtype = output_of(job)->dtype;
    fw_dtype lanes = fw_compute_dtype(dtype);
    switch (self->what.distribution) {
    case FW_UNIFORM:
    case FW_DROPOUT: self->input_storage = self->storage = dtype; break;
    case FW_NORMAL: self->storage = lanes; break;
    case FW_BERNOULLI_EACH:
        self->input_storage = lanes = fw_compute_dtype(job->tensors[0].dtype);
        self->storage = FW_BOOL;
        break;
    case FW_BERNOULLI: self->storage = FW_BOOL, lanes = FW_FLOAT32; break;
    case FW_LARGE_INTEGERS: self->storage = FW_INT64, lanes = FW_FLOAT64; break;
    default: self->storage = fw_is_integral(dtype) ? FW_INT64 : FW_FLOAT64, lanes = FW_FLOAT64;
    }
    self->kernels = fw_distributions[lanes][job->tier];
    switch (self->what.distribution) {
    case FW_SMALL_INTEGERS: self->words_each = 1; break;
    case FW_BERNOULLI:
    case FW_DROPOUT: self->words_each = 2; break;
    default: self->words_each = lanes == FW_FLOAT64 ? 2 : 1;
    }
}

// For two passes, or 1 if one pass would be about as quick.
static int count_workers(const fw_job *job, const schedule *self, int64_t cost) {
    const int workers = fw_job_workers(job, cost);
    const double each = element_times[self->what.distribution],
                 saved = each - each / workers - (double)self->words_each;
    return self->what.source.lender.borrow && saved * (double)self->count > LEAST_SAVING ? workers
                                                                                         : 1;
}

fw_status fw_schedule_random(fw_job *job) {
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, sizeof(schedule), &memory));
    schedule *self = memory;
    *self = (schedule){*(const fw_random *)job->state, .count = size_of_output(job)};
    job->state = self;
    job->workspace_size = sizeof(scratch);
    choose_kernels(job, self);
    const fw_twister_lender lender = self->what.source.lender;
    // Normals may need the sample that is left over, or several draws.
    if (lender.draw && self->count * self->words_each <= FEW_WORDS &&
        self->what.distribution != FW_NORMAL && self->what.distribution != FW_NORMAL_PAIRS)
        self->what.source = (fw_source){.generator = {lender.draw, lender.owner}};
    if (self->what.distribution == FW_NORMAL)
        self->count -= self->count % FW_NORMAL_GROUP;
    if (self->what.distribution == FW_BERNOULLI_EACH)
        FW_TRY(fw_add_pass(job, (fw_pass){inspect, fw_ceil_div(self->count, BLOCK), self->count / 4,
                                          .inspects = 1, .needs_no_workspace = true}));

    const int64_t cost = self->count * element_times[self->what.distribution] / SKIPS_PER_COST,
                  workers = count_workers(job, self, cost);
    if (workers == 1)
        return fw_add_pass(job, (fw_pass){fill_alone, 1, .cost = cost});
    self->task_length = fw_round_up(fw_ceil_div(self->count, workers * TASKS_PER_WORKER), BLOCK);
    const int64_t task_count = fw_ceil_div(self->count, self->task_length);
    job->shared_size = task_count * (int64_t)sizeof(fw_stream_state);
    FW_TRY(fw_add_pass(job, (fw_pass){save_states, 1, .cost = self->count}));
    return fw_add_pass(job, (fw_pass){fill_tasks, task_count, .cost = cost});
}
