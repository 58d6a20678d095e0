// The forward and backward recursions, in logarithms, with a state in each lane.
#include "engines/ctc/ctc.h"

#define GROUP_BYTES 64
#include "simd/formulas/arithmetic.h"
#include "simd/partial.h"

typedef struct {
    int64_t states, steps, direction; // 1 forward in time, and -1 backward.
    const char *scores;
    int64_t score_step;
    int64_t *classes; // Of each state.
    lane *skips;      // 1 if a state can be reached from two states back.
    lane *emitted;    // Each state's score at this step.
    // The sum over the paths to each state, at the last step and at this. Minus infinity pads both.
    lane *last, *next;
} recursion;

static void fill(lane *array, int64_t count, lane value) {
    for (int64_t i = 0; i < count; i++)
        array[i] = value;
}

static recursion begin(const fw_job *job, char *const *data, int64_t sample, char *scratch,
                       int64_t direction) {
    const fw_ctc *what = job->state;
    const fw_ctc_sample *own = &what->samples[sample];
    const int64_t *strides = job->tensors[FW_CTC_SCORES].strides, states = 2 * own->labels + 1,
                  pitch = fw_ctc_pitch(states), size = sizeof(lane);
    fill((lane *)(scratch + pitch), (FW_CTC_ARRAYS - 1) * pitch / size, -INFINITY);
    const recursion made = {states,
                            own->steps,
                            direction,
                            own->steps ? data[FW_CTC_SCORES] + sample * strides[1] * size : NULL,
                            strides[0] * size,
                            (int64_t *)scratch,
                            (lane *)(scratch + pitch),
                            (lane *)(scratch + 2 * pitch),
                            (lane *)(scratch + 3 * pitch) + 2,
                            (lane *)(scratch + 4 * pitch) + 2};
    for (int64_t s = 0; s < states; s++)
        made.classes[s] =
            s % 2 ? ((const int64_t *)data[FW_CTC_LABELS])[own->first_label + s / 2] : what->blank;
    for (int64_t s = 0, from = -2 * direction; s < states; s++, from++)
        made.skips[s] = (lane)(from >= 0 && from < states && made.classes[from] != made.classes[s]);
    // As if every path had begun in the outermost blank, one step earlier.
    made.last[direction > 0 ? 0 : states - 1] = 0;
    return made;
}

// Beside the largest term, which is 1, one below this bound is nothing.
FW_INLINE real share(real x, real largest) {
    return moderate_exp(larger_of(splat(-80), x - largest));
}

FW_INLINE real log_of_sum(real a, real b, real c) {
    const real largest = maximum(maximum(a, b), c);
    const mask none = largest == -INFINITY;
    const real shift = choose(none, splat(0), largest);
    return largest + logarithm(share(a, shift) + share(b, shift) + share(c, shift));
}

// Leaves the step's sums in `last`. `before`, unless NULL, gets them without its own scores.
static void advance(recursion *self, int64_t step, lane *before) {
    const lane *scores = (const lane *)(self->scores + step * self->score_step);
    for (int64_t s = 0; s < self->states; s++)
        self->emitted[s] = scores[self->classes[s]];
    for (int64_t s = 0; s < self->states; s += LANES) {
        const lane *from = self->last + s;
        const real sum =
            log_of_sum(load(REAL_DTYPE, from), load(REAL_DTYPE, from - self->direction),
                       choose(load(REAL_DTYPE, self->skips + s) > 0,
                              load(REAL_DTYPE, from - 2 * self->direction), splat(-INFINITY)));
        store(REAL_DTYPE, self->next + s, sum + load(REAL_DTYPE, self->emitted + s));
        if (before)
            store(REAL_DTYPE, before + s, sum);
    }
    fill(self->next + self->states, 2, -INFINITY);
    FW_SWAP(lane *, self->last, self->next);
}

static void forward(const fw_job *job, char *const *data, int64_t sample, char *scratch) {
    const int64_t *sizes = job->tensors[FW_CTC_ALPHAS].sizes;
    recursion self = begin(job, data, sample, scratch, 1);
    for (int64_t step = 0; step < sizes[1]; step++) {
        lane *alphas = (lane *)data[FW_CTC_ALPHAS] + (sample * sizes[1] + step) * sizes[2];
        const int64_t reached = step < self.steps ? self.states : 0;
        if (reached)
            advance(&self, step, NULL);
        memcpy(alphas, self.last, reached * sizeof(lane));
        fill(alphas + reached, sizes[2] - reached, -INFINITY);
    }
    const real total = log_of_sum(splat(self.last[self.states - 1]),
                                  splat(self.last[self.states - 2]), splat(-INFINITY));
    ((lane *)data[FW_CTC_LOSSES])[sample] = 0 - LANE(total, 0);
}

// PyTorch's gradient is that of the logits: a class's probability, less the share of paths that
// emit it.
static void differentiate_step(recursion *self, int64_t step, const lane *alphas, lane loss,
                               lane scale, lane *gradient, int64_t classes) {
    lane *shares = self->emitted;
    advance(self, step, shares);
    for (int64_t s = 0; s < self->states; s += LANES) {
        const real both = load_first(REAL_DTYPE, (const char *)(alphas + s), self->states - s) +
                          load(REAL_DTYPE, shares + s) + loss;
        store(REAL_DTYPE, shares + s, choose(both < -80, splat(0), share(both, splat(0)) * scale));
    }
    for (int64_t c = 0; c < classes; c += LANES) {
        const char *scores = self->scores + step * self->score_step + c * sizeof(lane);
        store_first((char *)(gradient + c),
                    exponential(load_first(REAL_DTYPE, scores, classes - c)) * scale, classes - c);
    }
    lane blanks = shares[0];
    for (int64_t s = 1; s < self->states; s += 2) {
        gradient[self->classes[s]] -= shares[s];
        blanks += shares[s + 1];
    }
    gradient[self->classes[0]] -= blanks;
}

static void backward(const fw_job *job, char *const *data, int64_t sample, char *scratch) {
    const int64_t *sizes = job->tensors[FW_CTC_ALPHAS].sizes, classes = job->tensors->sizes[2];
    const lane loss = ((const lane *)data[FW_CTC_LOSSES])[sample],
               scale = isinf(loss) ? NAN : ((const lane *)data[FW_CTC_GRAD_LOSSES])[sample];
    const bool zeroed = ((const fw_ctc *)job->state)->zero_infinity && loss == INFINITY;
    recursion self = begin(job, data, sample, scratch, -1);
    for (int64_t step = sizes[1] - 1; step >= 0; step--) {
        lane *gradient = (lane *)data[FW_CTC_GRAD_SCORES] + (step * sizes[0] + sample) * classes;
        const lane *alphas =
            (const lane *)data[FW_CTC_ALPHAS] + (sample * sizes[1] + step) * sizes[2];
        if (zeroed || step >= self.steps)
            fill(gradient, classes, 0);
        else
            differentiate_step(&self, step, alphas, loss, scale, gradient, classes);
    }
}

const fw_ctc_kernels FW_VARIANT(fw_ctc_variants) = {forward, backward};
