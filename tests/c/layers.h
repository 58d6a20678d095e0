// Running the engine of convolutions on a layer, with any algorithm, and what it should give.
#pragma once

#include <stdlib.h>
#include <string.h>

#include "engines/convolution/convolution.h"
#include "harness.h"

enum { RESIDUAL = FW_CONVOLUTION_TENSORS, LAYER_TENSORS };

typedef struct {
    fw_convolution problem; // Its `tensors` are left to the run.
    buffer tensors[LAYER_TENSORS];
    bool has_bias, has_epilogue, prepacks; // The epilogue is relu(result + residual).
} layer;

static inline const fw_tensor *result_of(const layer *self) {
    return &self->tensors[self->problem.computes].tensor;
}

static inline void free_layer(const layer *self) {
    for (int i = 0; i < LAYER_TENSORS; i++)
        if (self->tensors[i].memory.mapping)
            unguard(self->tensors[i].memory);
}

// Each worker takes a run of tasks, the last one first, in a workspace full of NaNs.
static inline void run_passes(const fw_job *job, char *const *data, int workers) {
    const guarded shared = guard(job->shared_size), own = guard(job->workspace_size);
    for (const fw_pass *pass = job->passes; pass; pass = pass->next) {
        for (int64_t count = fw_min(workers, pass->task_count), worker = count; worker-- > 0;) {
            const int64_t begin = worker * pass->task_count / count;
            fw_tasks tasks = {begin, begin, (worker + 1) * pass->task_count / count,
                              .shared = shared.start};
            memset(own.start, 0xFF, own.size);
            pass->kernel(job, data, &tasks, own.start);
        }
    }
    unguard(shared);
    unguard(own);
}

static inline void make_epilogue(fw_chain *chain, fw_planner *planner, fw_tier tier,
                                 fw_dtype dtype) {
    assert_int_equal(fw_start_chain(chain, planner, tier, 2), FW_OK);
    fw_value *sum = FW_APPLY(chain, FW_FORMULA(add, 2, 1), dtype, fw_chain_input(chain, 0, dtype),
                             fw_chain_input(chain, 1, dtype), fw_chain_constant(chain, fw_int(1)));
    fw_chain_output(chain, FW_APPLY(chain, FW_FORMULA(relu, 1, 0), dtype, sum), 0, dtype);
    assert_int_equal(fw_finish_chain(chain, 16, 256, 4096), FW_OK);
}

// Returns the algorithm that ran.
static inline fw_convolution_algorithm run_layer(const layer *self, fw_tier tier, int workers) {
    fw_planner planner = {.name = "test", .threads = workers};
    fw_convolution problem = self->problem;
    fw_tensor tensors[LAYER_TENSORS];
    fw_span spans[LAYER_TENSORS];
    char *data[LAYER_TENSORS];
    // The result goes last.
    for (int i = 0; i < LAYER_TENSORS; i++) {
        const int place = i == problem.computes ? LAYER_TENSORS - 1 : i - (i > problem.computes);
        *(i == RESIDUAL ? problem.epilogue_tensors : &problem.tensors[i]) = place;
        tensors[place] = self->tensors[i].tensor;
        spans[place] = (fw_span){.count = fw_element_count(&tensors[place])};
        data[place] = tensors[place].data;
    }
    const int packed = problem.tensors[FW_PACKED];
    problem.tensors[FW_PACKED] = self->prepacks ? packed : FW_NO_TENSOR;
    problem.tensors[FW_BIAS] = self->has_bias ? problem.tensors[FW_BIAS] : FW_NO_TENSOR;
    fw_chain chain;
    if (self->has_epilogue) {
        make_epilogue(&chain, &planner, tier, result_of(self)->dtype);
        problem.epilogue = &chain;
    }
    guarded weights = {.start = NULL};
    for (int round = !self->prepacks; round < 2; round++) {
        fw_job job = {&problem, LAYER_TENSORS - 1, LAYER_TENSORS, tensors, spans,
                      NULL,     &planner,          .tier = tier};
        problem.only_packs = round == 0;
        problem.algorithm = self->problem.algorithm;
        planner.threads = round == 0 ? 1 + (int)random_below(8) : workers;
        assert_int_equal(fw_schedule_convolution(&job), FW_OK);
        if (problem.only_packs) {
            weights = guard(fw_round_up(problem.packed_size, FW_ALIGNMENT));
            data[packed] = weights.start;
        }
        run_passes(&job, data, workers);
    }
    if (self->prepacks)
        unguard(weights);
    fw_planner_destroy(&planner);
    return problem.algorithm;
}

// Row-major elements, and the sum of the magnitudes of each one's terms.
typedef struct {
    double *values, *magnitudes;
} reference;

static inline int64_t count_from(const fw_tensor *tensor, int axis) {
    int64_t count = 1;
    while (axis < tensor->rank)
        count *= tensor->sizes[axis++];
    return count;
}

// The wide pixel that a tap joins with a narrow one, or -1 for padding.
static inline int64_t joined_pixel(const layer *self, int64_t pixel, int64_t tap) {
    const fw_convolution *problem = &self->problem;
    const fw_tensor *wide = &self->tensors[FW_WIDE].tensor,
                    *narrow = &self->tensors[FW_NARROW].tensor,
                    *weight = &self->tensors[FW_WEIGHT].tensor;
    int64_t joined = 0;
    for (int axis = wide->rank - 1; axis >= 2;
         pixel /= narrow->sizes[axis], tap /= weight->sizes[axis--]) {
        const int64_t at = pixel % narrow->sizes[axis] * problem->stride[axis - 2] +
                           tap % weight->sizes[axis] * problem->dilation[axis - 2] -
                           problem->padding[axis - 2];
        if (at < 0 || at >= wide->sizes[axis])
            return -1;
        joined += at * count_from(wide, axis + 1);
    }
    return joined;
}

// By the definition: each term joins one element of each of the three tensors.
static inline reference compute_reference(const layer *self) {
    const fw_tensor *wide = &self->tensors[FW_WIDE].tensor,
                    *narrow = &self->tensors[FW_NARROW].tensor,
                    *weight = &self->tensors[FW_WEIGHT].tensor, *result = result_of(self);
    double *given[] = {read_all(wide), read_all(narrow), read_all(weight)};
    const reference sums = {zeros_for(result), zeros_for(result)};
    const int to = self->problem.computes, first = (to + 1) % 3, second = (to + 2) % 3;
    const int64_t pixels = count_from(narrow, 2), wide_pixels = count_from(wide, 2),
                  taps = count_from(weight, 2), channels = narrow->sizes[1],
                  inputs = weight->sizes[1], outputs = channels / self->problem.groups;
    for (int64_t pair = 0; pair < pixels * taps; pair++) {
        const int64_t joined = joined_pixel(self, pair / taps, pair % taps);
        for (int64_t plane = 0; joined >= 0 && plane < narrow->sizes[0] * channels; plane++) {
            const int64_t channel = plane % channels;
            int64_t at[] = {(plane / channels * wide->sizes[1] + channel / outputs * inputs) *
                                    wide_pixels +
                                joined,
                            plane * pixels + pair / taps, channel * inputs * taps + pair % taps};
            for (int64_t i = 0; i < inputs;
                 i++, at[FW_WIDE] += wide_pixels, at[FW_WEIGHT] += taps) {
                const double term = given[first][at[first]] * given[second][at[second]];
                sums.values[at[to]] += term;
                sums.magnitudes[at[to]] += term < 0 ? -term : term;
            }
        }
    }
    for (size_t i = 0; i < COUNT(given); i++)
        free(given[i]);
    double *bias = self->has_bias ? read_all(&self->tensors[FW_BIAS].tensor) : NULL;
    for (int64_t i = 0, plane = count_from(result, 2); bias && i < count_from(result, 0); i++) {
        const double term = bias[i / plane % result->sizes[1]];
        sums.values[i] += term;
        sums.magnitudes[i] += term < 0 ? -term : term;
    }
    free(bias);
    return sums;
}

static inline void free_reference(reference sums) {
    free(sums.values);
    free(sums.magnitudes);
}
