// From a channel norm's sums to each channel's coefficients, in double.
#include "core/element.h"
#include "ops/norm/channels.h"

typedef struct {
    const fw_plan *plan;
    const fw_channel_norm *norm;
    char *const *data;
    char *commons;
} context;

// The small tensors are contiguous by now.
static double get(const context *c, int tensor, int64_t index, double absent) {
    if (!fw_has_tensor(c->plan, tensor))
        return absent;
    return fw_load_float(c->plan->tensors[tensor].dtype, c->data[tensor], index);
}

static void put(const context *c, int tensor, int64_t index, double value) {
    if (fw_has_tensor(c->plan, tensor))
        fw_store_float(c->plan->tensors[tensor].dtype, c->data[tensor], index, value);
}

static const double *sums_of(const context *c, int which) {
    return (const double *)(c->commons + c->norm->sums[which]);
}

// What rounding the centre loses goes into the level.
static void set_coefficients(const context *c, int64_t index, double centre, double slope,
                             double level, double gain) {
    const bool single = c->plan->tensors[c->norm->at.input].dtype != FW_FLOAT64;
    const double lost = single && isfinite(centre) ? centre - (float)centre : 0;
    const double values[FW_COEFFICIENTS] = {centre, slope, lost == 0 ? level : level - lost * slope,
                                            gain};
    for (int i = 0; i < FW_COEFFICIENTS; i++)
        fw_store_float(single ? FW_FLOAT32 : FW_FLOAT64,
                       c->commons + c->norm->coefficients + i * c->norm->coefficient_pitch, index,
                       fw_without_payload(values[i]));
}

static void update_running(const context *c, int tensor, int64_t channel, double latest) {
    const double momentum = c->norm->momentum;
    put(c, tensor, channel, momentum * latest + (1 - momentum) * get(c, tensor, channel, 0));
}

void fw_normalise_group(const fw_plan *plan, char *const *data, char *commons, int64_t set,
                        int64_t group, fw_moments moments) {
    const fw_channel_norm *norm = plan->state;
    const context *c = &(context){plan, norm, data, commons};
    const fw_norm_tensors *at = &norm->at;
    const int64_t index = set * norm->groups + group;
    const double mean = moments.mean, variance = moments.variance;
    const bool degenerate =
        !norm->per_sample && !norm->uses_running && variance == 0 && norm->eps == 0;
    const double rstd = degenerate ? 0 : 1 / sqrt(variance + norm->eps),
                 count = (double)(norm->samples * norm->positions);
    put(c, at->mean, index, mean);
    put(c, at->rstd, index, rstd);
    if (!norm->uses_running && !norm->per_sample) {
        update_running(c, at->running_mean, group, mean);
        update_running(c, at->running_var, group, variance * count / (count - 1));
    }
    for (int64_t channel = group * norm->group_size; channel < (group + 1) * norm->group_size;
         channel++)
        set_coefficients(c, set * norm->channels + channel, mean,
                         rstd * get(c, at->weight, channel, 1), get(c, at->bias, channel, 0), 0);
}

static fw_moments moments_of(const context *c, int64_t index) {
    const fw_channel_norm *norm = c->norm;
    if (norm->uses_running)
        return (fw_moments){get(c, norm->at.running_mean, index, 0),
                            get(c, norm->at.running_var, index, 0)};
    fw_moments pooled = {0};
    for (int64_t part = 0, place = index * norm->parts; part < norm->parts; part++, place++)
        fw_pool_moments(&pooled, part, (fw_moments){sums_of(c, 1)[place], sums_of(c, 0)[place]});
    return pooled;
}

void fw_forward_coefficients(const fw_plan *plan, char *const *data, fw_tasks *tasks,
                             char *workspace) {
    const context c = {plan, plan->state, data, tasks->commons};
    (void)workspace;
    for (int64_t group = 0; fw_next_task(tasks, &group);)
        for (int64_t set = 0; set < c.norm->sets; set++)
            fw_normalise_group(plan, data, c.commons, set, group,
                               moments_of(&c, set * c.norm->groups + group));
}

static double rstd_of(const context *c, int64_t index) {
    const fw_channel_norm *norm = c->norm;
    return norm->uses_running ? 1 / sqrt(get(c, norm->at.running_var, index, 0) + norm->eps)
                              : get(c, norm->at.rstd, index, 0);
}

static void backward_group(const context *c, int64_t set, int64_t group) {
    const fw_channel_norm *norm = c->norm;
    const int64_t index = set * norm->groups + group, first = group * norm->group_size,
                  last = first + norm->group_size, base = set * norm->channels;
    const double rstd = rstd_of(c, index),
                 count = (double)(norm->samples * norm->group_size * norm->positions) /
                         (double)norm->sets;
    double sum = 0, product = 0;
    for (int64_t channel = first; channel < last && !norm->uses_running; channel++) {
        sum += get(c, norm->at.weight, channel, 1) * sums_of(c, 0)[base + channel];
        product += get(c, norm->at.weight, channel, 1) * sums_of(c, 1)[base + channel];
    }
    for (int64_t channel = first; channel < last; channel++) {
        const double gain = rstd * get(c, norm->at.weight, channel, 1);
        // The gradient is then only scaled, and takes the input's place.
        if (norm->uses_running)
            set_coefficients(c, channel, 0, gain, -0.0, 0);
        else
            set_coefficients(c, base + channel, get(c, norm->at.mean, index, 0),
                             -product * rstd * rstd * rstd / count, -sum * rstd / count, gain);
    }
}

void fw_backward_coefficients(const fw_plan *plan, char *const *data, fw_tasks *tasks,
                              char *workspace) {
    const context c = {plan, plan->state, data, tasks->commons};
    const fw_channel_norm *norm = c.norm;
    const bool sums =
        fw_has_tensor(plan, norm->at.grad_weight) || fw_has_tensor(plan, norm->at.grad_bias);
    (void)workspace;
    for (int64_t group = 0; fw_next_task(tasks, &group);) {
        for (int64_t set = 0; set < norm->sets; set++)
            backward_group(&c, set, group);
        for (int64_t channel = group * norm->group_size;
             sums && channel < (group + 1) * norm->group_size; channel++) {
            double of_bias = 0, of_weight = 0;
            for (int64_t set = 0; set < norm->sets; set++) {
                of_bias += sums_of(&c, 0)[set * norm->channels + channel];
                of_weight += sums_of(&c, 1)[set * norm->channels + channel] *
                             rstd_of(&c, set * norm->groups + group);
            }
            put(&c, norm->at.grad_weight, channel, of_weight);
            put(&c, norm->at.grad_bias, channel, of_bias);
        }
    }
}
