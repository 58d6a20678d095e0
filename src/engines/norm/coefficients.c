// From a channel norm's sums to each channel's coefficients, in double.
#include "base/element.h"
#include "engines/norm/channel_kernels.h"

typedef struct {
    const fw_job *job;
    const fw_channel_state *norm;
    char *const *data;
    char *shared;
} context;

// One of the small tensors, which are contiguous by now.
typedef struct {
    const char *data; // NULL if it is absent.
    fw_dtype dtype;
} numbers;

FW_INLINE numbers numbers_of(const context *c, int tensor) {
    return fw_has_tensor(c->job, tensor) ? (numbers){c->data[tensor], c->job->tensors[tensor].dtype}
                                         : (numbers){NULL, FW_FLOAT32};
}

FW_INLINE double number_at(numbers all, int64_t index, double absent) {
    return all.data ? fw_load_float(all.dtype, all.data, index) : absent;
}

static double get(const context *c, int tensor, int64_t index) {
    return number_at(numbers_of(c, tensor), index, 0);
}

static void put(const context *c, int tensor, int64_t index, double value) {
    if (fw_has_tensor(c->job, tensor))
        fw_store_float(c->job->tensors[tensor].dtype, c->data[tensor], index, value);
}

static const double *sums_of(const context *c, int which) {
    return fw_channel_sums(c->job, c->data, c->shared, which);
}

// A group's channels share the centre. Each has the slope `slope` + `weighted_slope` weight, the
// level `level` plus its bias, and the gain `gain` weight.
typedef struct {
    double centre, slope, weighted_slope, level, gain;
} group_terms;

static void set_coefficients(const context *c, int64_t set, int64_t group, group_terms terms) {
    const fw_channel_state *norm = c->norm;
    const bool single = c->job->tensors[FW_NORM_INPUT].dtype != FW_FLOAT64;
    // What rounding the centre loses goes into the level.
    const double lost = single && isfinite(terms.centre) ? terms.centre - (float)terms.centre : 0;
    const numbers weights = numbers_of(c, FW_NORM_WEIGHT),
                  biases = numbers_of(c, norm->what.backward ? -1 : FW_NORM_BIAS);
    const int64_t pitch = norm->coefficient_pitch, base = set * norm->what.channels,
                  last = (group + 1) * norm->group_size;
    char *arrays = c->shared + norm->coefficients;
    for (int64_t channel = group * norm->group_size; channel < last; channel++) {
        const double weight = number_at(weights, channel, 1),
                     slope = terms.slope + terms.weighted_slope * weight;
        const double level = terms.level + number_at(biases, channel, 0);
        const double values[FW_COEFFICIENTS] = {
            terms.centre, slope, lost == 0 ? level : level - lost * slope, terms.gain * weight};
#pragma GCC unroll 4
        for (int i = 0; i < FW_COEFFICIENTS; i++) {
            if (single)
                ((float *)(arrays + i * pitch))[base + channel] =
                    (float)fw_without_payload(values[i]);
            else
                ((double *)(arrays + i * pitch))[base + channel] = values[i];
        }
    }
}

static void update_running(const context *c, int tensor, int64_t channel, double latest) {
    const double momentum = c->norm->what.momentum;
    put(c, tensor, channel, momentum * latest + (1 - momentum) * get(c, tensor, channel));
}

void fw_normalise_group(const fw_job *job, char *const *data, char *shared, int64_t set,
                        int64_t group, fw_moments moments) {
    const fw_channel_state *norm = job->state;
    const context *c = &(context){job, norm, data, shared};
    const int64_t index = set * norm->what.groups + group;
    const double mean = moments.mean, variance = moments.variance;
    const bool degenerate =
        !norm->what.per_sample && !norm->what.uses_running && variance == 0 && norm->what.eps == 0;
    const double rstd = degenerate ? 0 : 1 / sqrt(variance + norm->what.eps),
                 count = (double)(norm->what.samples * norm->what.positions);
    put(c, FW_NORM_NEW_MEAN, index, mean);
    put(c, FW_NORM_NEW_RSTD, index, rstd);
    if (!norm->what.uses_running && !norm->what.per_sample) {
        update_running(c, FW_NORM_MEAN, group, mean);
        update_running(c, FW_NORM_SPREAD, group, variance * count / (count - 1));
    }
    set_coefficients(c, set, group, (group_terms){mean, .weighted_slope = rstd});
}

static fw_moments moments_of(const context *c, int64_t index) {
    const fw_channel_state *norm = c->norm;
    if (norm->what.uses_running)
        return (fw_moments){get(c, FW_NORM_MEAN, index), get(c, FW_NORM_SPREAD, index)};
    fw_moments pooled = {0};
    for (int64_t part = 0, place = index * norm->parts; part < norm->parts; part++, place++)
        fw_pool_moments(&pooled, part, (fw_moments){sums_of(c, 1)[place], sums_of(c, 0)[place]});
    return pooled;
}

void fw_forward_coefficients(const fw_job *job, char *const *data, fw_tasks *tasks,
                             char *workspace) {
    const context c = {job, job->state, data, tasks->shared};
    (void)workspace;
    for (int64_t group = 0; fw_next_task(tasks, &group);)
        for (int64_t set = 0; set < c.norm->sets; set++)
            fw_normalise_group(job, data, c.shared, set, group,
                               moments_of(&c, set * c.norm->what.groups + group));
}

static double rstd_of(const context *c, int64_t index) {
    const fw_channel_state *norm = c->norm;
    return norm->what.uses_running ? 1 / sqrt(get(c, FW_NORM_SPREAD, index) + norm->what.eps)
                                   : get(c, FW_NORM_SPREAD, index);
}

void fw_differentiate_group(const fw_job *job, char *const *data, char *shared, int64_t set,
                            int64_t group) {
    const fw_channel_state *norm = job->state;
    const context *c = &(context){job, norm, data, shared};
    const int64_t index = set * norm->what.groups + group, base = set * norm->what.channels;
    const double rstd = rstd_of(c, index);
    // The gradient is then only scaled, and takes the input's place.
    if (norm->what.uses_running) {
        set_coefficients(c, set, group, (group_terms){.weighted_slope = rstd});
        return;
    }
    const numbers weights = numbers_of(c, FW_NORM_WEIGHT);
    double sum = 0, product = 0;
    for (int64_t channel = group * norm->group_size; channel < (group + 1) * norm->group_size;
         channel++) {
        sum += number_at(weights, channel, 1) * sums_of(c, 0)[base + channel];
        product += number_at(weights, channel, 1) * sums_of(c, 1)[base + channel];
    }
    const double share =
        rstd / (double)((norm->what.per_sample ? norm->group_size : norm->what.samples) *
                        norm->what.positions);
    set_coefficients(c, set, group,
                     (group_terms){get(c, FW_NORM_MEAN, index), -product * share * rstd * rstd, 0,
                                   -sum * share, rstd});
}

static void sum_over_samples(const context *c, int64_t group) {
    const fw_channel_state *norm = c->norm;
    if (!fw_has_tensor(c->job, FW_NORM_GRAD_WEIGHT) && !fw_has_tensor(c->job, FW_NORM_GRAD_BIAS))
        return;
    const numbers rstds = numbers_of(c, norm->what.uses_running ? -1 : FW_NORM_SPREAD);
    const double running = rstd_of(c, group);
    for (int64_t channel = group * norm->group_size; channel < (group + 1) * norm->group_size;
         channel++) {
        double of_bias = 0, of_weight = 0;
        for (int64_t set = 0; set < norm->sets; set++) {
            of_bias += sums_of(c, 0)[set * norm->what.channels + channel];
            of_weight += sums_of(c, 1)[set * norm->what.channels + channel] *
                         number_at(rstds, set * norm->what.groups + group, running);
        }
        put(c, FW_NORM_GRAD_WEIGHT, channel, of_weight);
        put(c, FW_NORM_GRAD_BIAS, channel, of_bias);
    }
}

void fw_parameter_gradients(const fw_job *job, char *const *data, fw_tasks *tasks,
                            char *workspace) {
    (void)workspace;
    for (int64_t group = 0; fw_next_task(tasks, &group);)
        sum_over_samples(&(context){job, job->state, data, tasks->shared}, group);
}

void fw_backward_coefficients(const fw_job *job, char *const *data, fw_tasks *tasks,
                              char *workspace) {
    const context c = {job, job->state, data, tasks->shared};
    (void)workspace;
    for (int64_t group = 0; fw_next_task(tasks, &group);) {
        for (int64_t set = 0; set < c.norm->sets; set++)
            fw_differentiate_group(job, data, c.shared, set, group);
        sum_over_samples(&c, group);
    }
}
