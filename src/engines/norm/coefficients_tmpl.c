// From a channel norm's sums to each channel's coefficients, in double. The compiler vectorises the
// loops, over groups if each is one channel and otherwise over a group's channels.
#include "engines/norm/channels.h"
#include "loops/tile.h"
#include "simd/real.h"

// The arrays in the workspace.
enum { MEANS, SPREADS, FIRST, SECOND, WEIGHTS, BIASES };

static const fw_channel_state *state_of(const fw_channel_block *block) { return block->job->state; }

static double *array(const fw_channel_block *block, int which) {
    const fw_channel_state *state = state_of(block);
    return (double *)block->workspace + which * state->blocks.length * state->group_size;
}

// Between an array and the block's part of a small operand, which has `each` elements for a group.
static void transfer(const fw_channel_block *block, int which, int operand, int64_t set,
                     int64_t each, bool stores) {
    if (!fw_norm_has(block->job, operand))
        return;
    const fw_dtype dtype = block->job->tensors[operand].dtype;
    const int64_t first = (set * state_of(block)->what.groups + block->first) * each;
    const fw_tile own = {block->data[operand] + first * fw_size_of(dtype), dtype, 0,
                         fw_size_of(dtype)},
                  doubles = {(char *)array(block, which), FW_FLOAT64, 0, sizeof(double)};
    fw_copy_tile(block->job->tier, stores ? &own : &doubles, stores ? &doubles : &own, 1,
                 block->groups * each);
}

static double *fill(const fw_channel_block *block, int which, double value) {
    double *all = array(block, which);
    for (int64_t i = 0, count = block->groups * state_of(block)->group_size; i < count; i++)
        all[i] = value;
    return all;
}

// `operand` may be absent.
static const double *load_parameter(const fw_channel_block *block, int which, int operand,
                                    double usual) {
    if (!fw_norm_has(block->job, operand))
        return fill(block, which, usual);
    transfer(block, which, operand, 0, state_of(block)->group_size, false);
    return array(block, which);
}

static double *load_statistic(const fw_channel_block *block, int which, int operand, int64_t set) {
    transfer(block, which, operand, set, 1, false);
    return array(block, which);
}

static const double *sums_of(const fw_channel_block *block, int which, int64_t set, int64_t layer) {
    const fw_channel_state *state = state_of(block);
    return fw_channel_sums(block, which) +
           ((set * state->layers + layer) * state->what.groups + block->first) * state->parts;
}

// Variances become their reciprocal roots.
static void invert_spreads(const fw_channel_block *block, double *spreads) {
    const fw_norm *what = &state_of(block)->what;
    const double eps = what->eps;
    const bool spares_zeros = !what->per_sample && !what->uses_running && eps == 0;
    for (int64_t i = 0; i < block->groups; i++)
        spreads[i] = spares_zeros && spreads[i] == 0 ? 0 : 1 / sqrt(spreads[i] + eps);
}

static double *load_rstds(const fw_channel_block *block, int64_t set) {
    double *rstds = load_statistic(block, SPREADS, FW_NORM_SPREAD, set);
    if (state_of(block)->what.uses_running)
        invert_spreads(block, rstds);
    return rstds;
}

// Rounding to bfloat16 relies on a NaN having no payload.
FW_INLINE lane rounded(double x) { return isnan(x) ? NAN : (lane)x; }

// A group has a centre in MEANS, and a scale in SPREADS by which its channels' weights become their
// slopes, or for a backward their gains. A backward's groups have their slope in FIRST and their
// level in SECOND. A forward's levels are the biases.
FW_INLINE void set_each(const fw_channel_block *block, bool backward, int64_t group_size,
                        const double *restrict inputs, lane *restrict centres,
                        lane *restrict slopes, lane *restrict levels, lane *restrict gains) {
    const int64_t pitch = array(block, 1) - array(block, 0);
    for (int64_t group = 0, groups = block->groups; group < groups; group++) {
        const double centre = inputs[MEANS * pitch + group],
                     scale = inputs[SPREADS * pitch + group];
        // What rounding the centre loses goes into the level.
        const double lost = isfinite(centre) ? centre - (lane)centre : 0;
        for (int64_t part = 0; part < group_size; part++) {
            const int64_t i = group * group_size + part;
            const double scaled = scale * inputs[WEIGHTS * pitch + i],
                         slope = backward ? inputs[FIRST * pitch + group] : scaled,
                         level = inputs[backward ? SECOND * pitch + group : BIASES * pitch + i];
            centres[i] = rounded(centre);
            slopes[i] = rounded(slope);
            levels[i] = rounded(level - (lost == 0 ? 0 : lost * slope));
            if (backward)
                gains[i] = rounded(scaled);
        }
    }
}

FW_INLINE void set_coefficients(const fw_channel_block *block, bool backward) {
    const fw_channel_state *state = state_of(block);
    const int64_t pitch = state->coefficient_pitch / (int64_t)sizeof(lane);
    lane *to = (lane *)(block->shared + state->coefficients) + block->set * state->what.channels +
               block->first * state->group_size;
    if (state->group_size == 1)
        set_each(block, backward, 1, array(block, 0), to, to + pitch, to + 2 * pitch,
                 to + 3 * pitch);
    else
        set_each(block, backward, state->group_size, array(block, 0), to, to + pitch,
                 to + 2 * pitch, to + 3 * pitch);
}

static void pool_sums(const fw_channel_block *block, double *restrict means,
                      double *restrict variances) {
    const int64_t parts = state_of(block)->parts, groups = block->groups;
    for (int64_t layer = 0, count = 0; layer < state_of(block)->layers; layer++) {
        const double *their_variances = sums_of(block, 0, block->set, layer),
                     *their_means = sums_of(block, 1, block->set, layer);
        for (int64_t part = 0; part < parts; part++) {
            const double share = 1 / (double)++count;
            for (int64_t i = 0; i < groups && count == 1; i++) {
                means[i] = their_means[i * parts];
                variances[i] = their_variances[i * parts];
            }
            for (int64_t i = 0; i < groups && count > 1; i++)
                fw_pool_moments(&means[i], &variances[i], their_means[i * parts + part],
                                their_variances[i * parts + part], share);
        }
    }
}

static void update_running(const fw_channel_block *block, int operand, const double *latest,
                           double scale) {
    const double momentum = state_of(block)->what.momentum;
    double *running = load_statistic(block, FIRST, operand, 0);
    for (int64_t i = 0; i < block->groups; i++)
        running[i] = momentum * (latest[i] * scale) + (1 - momentum) * running[i];
    transfer(block, FIRST, operand, 0, 1, true);
}

static void forward(const fw_channel_block *block) {
    const fw_norm *what = &state_of(block)->what;
    double *means = array(block, MEANS), *spreads = array(block, SPREADS);
    if (what->uses_running) {
        load_statistic(block, MEANS, FW_NORM_MEAN, 0);
        load_rstds(block, 0);
    } else {
        const double count = (double)(what->samples * what->positions);
        pool_sums(block, means, spreads);
        if (fw_norm_has(block->job, FW_NORM_MEAN)) {
            update_running(block, FW_NORM_MEAN, means, 1);
            update_running(block, FW_NORM_SPREAD, spreads, count / (count - 1));
        }
        invert_spreads(block, spreads);
        transfer(block, MEANS, FW_NORM_NEW_MEAN, block->set, 1, true);
        transfer(block, SPREADS, FW_NORM_NEW_RSTD, block->set, 1, true);
    }
    load_parameter(block, WEIGHTS, FW_NORM_WEIGHT, 1);
    load_parameter(block, BIASES, FW_NORM_BIAS, 0);
    set_coefficients(block, false);
}

// Adds each channel's sums over a set's layers to FIRST and SECOND, the latter times its rstd.
static void add_sums(const fw_channel_block *block, int64_t set, const double *restrict rstds) {
    const int64_t size = state_of(block)->group_size, groups = block->groups;
    double *restrict of_grad = array(block, FIRST), *restrict of_products = array(block, SECOND);
    for (int64_t layer = 0; layer < state_of(block)->layers; layer++) {
        const double *grads = sums_of(block, 0, set, layer),
                     *products = sums_of(block, 1, set, layer);
        for (int64_t i = 0; i < groups * size; i++)
            of_grad[i] += grads[i];
        for (int64_t i = 0; i < groups && size == 1; i++)
            of_products[i] += products[i] * rstds[i];
        for (int64_t group = 0; group < groups && size > 1; group++)
            for (int64_t i = group * size; i < (group + 1) * size; i++)
                of_products[i] += products[i] * rstds[group];
    }
}

static void backward(const fw_channel_block *block) {
    const fw_norm *what = &state_of(block)->what;
    const int64_t size = state_of(block)->group_size;
    const double *rstds = load_rstds(block, block->set),
                 *weights = load_parameter(block, WEIGHTS, FW_NORM_WEIGHT, 1);
    // The gradient is then only scaled, and takes the input's place in a forward.
    if (what->uses_running) {
        fill(block, MEANS, 0);
        fill(block, BIASES, 0);
        set_coefficients(block, false);
        return;
    }
    double *first = fill(block, FIRST, 0), *second = fill(block, SECOND, 0);
    add_sums(block, block->set, rstds);
    const double share = 1 / (double)((what->per_sample ? size : what->samples) * what->positions);
    for (int64_t group = 0; group < block->groups; group++) {
        double sum = 0, product = 0;
        for (int64_t i = group * size; i < (group + 1) * size; i++) {
            sum += weights[i] * first[i];
            product += weights[i] * second[i];
        }
        first[group] = -product * share * rstds[group] * rstds[group];
        second[group] = -sum * share * rstds[group];
    }
    load_statistic(block, MEANS, FW_NORM_MEAN, block->set);
    set_coefficients(block, true);
}

static void parameter_gradients(const fw_channel_block *block) {
    fill(block, FIRST, 0);
    fill(block, SECOND, 0);
    for (int64_t set = 0; set < state_of(block)->sets; set++)
        add_sums(block, set, load_rstds(block, set));
    transfer(block, FIRST, FW_NORM_GRAD_BIAS, 0, state_of(block)->group_size, true);
    transfer(block, SECOND, FW_NORM_GRAD_WEIGHT, 0, state_of(block)->group_size, true);
}

const fw_coefficient_kernels FW_VARIANT(fw_coefficients) = {forward, backward, parameter_gradients};
