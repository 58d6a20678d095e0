// The fused operators against their definitions in float64, on every tier and in any layout.
#include <fatwood/aten.h>
#include <math.h>
#include <stdlib.h>

#include "harness.h"

enum { CASES = 40, MOST_TENSORS = 6 };

// The tensors of one case, which is a call on [rows, width].
static struct {
    fw_dtype dtype, compute;
    int64_t rows, width;
    size_t count;
    buffer buffers[MOST_TENSORS];
    double *values[MOST_TENSORS]; // An input's elements, or what an output's should be.
    double *magnitudes;
} now;

// The width is even. Some rows are long enough to be cut into pieces.
static void begin(uint64_t seed) {
    static const fw_dtype floats[] = {FW_FLOAT16, FW_BFLOAT16, FW_FLOAT32, FW_FLOAT64};
    seed_random(seed);
    now.dtype = floats[seed % COUNT(floats)];
    now.compute = now.dtype == FW_FLOAT64 ? FW_FLOAT64 : FW_FLOAT32;
    now.rows = 1 + random_below(seed % 9 == 0 ? 2 : 70);
    now.width = 2 + 2 * (seed % 9 == 0 ? 8200 : random_below(seed % 3 ? 20 : 200));
    now.count = 0;
    now.magnitudes = calloc((size_t)(now.rows * now.width), 3 * sizeof(double));
}

static void end(void) {
    for (size_t i = 0; i < now.count; i++) {
        unguard(now.buffers[i].memory);
        free(now.values[i]);
    }
    free(now.magnitudes);
}

static fw_arg add(fw_dtype dtype, int rank, const int64_t *sizes, layout kind) {
    buffer *made = &now.buffers[now.count];
    *made = make_buffer(dtype, rank, sizes, kind);
    now.values[now.count++] = read_all(&made->tensor);
    return fw_arg_tensor(&made->tensor);
}

static fw_arg input(fw_dtype dtype, int rank, const int64_t *sizes) {
    return add(dtype, rank, sizes, (layout)random_below(LAYOUT_COUNT));
}

static fw_arg output(fw_dtype dtype, int rank, const int64_t *sizes) {
    return add(dtype, rank, sizes, (layout)random_below(EXPANDED));
}

// Integers from 0 up to `bound`, as [rows, choices].
static fw_arg indices(int64_t choices, int64_t bound) {
    const fw_arg arg = output(FW_INT64, SIZES(now.rows, choices));
    for (int64_t i = 0; i < now.rows * choices; i++) {
        const int64_t index = random_below(bound);
        memcpy(element_at(arg.as.tensor, arg.as.tensor, i), &index, sizeof index);
        now.values[now.count - 1][i] = (double)index;
    }
    return arg;
}

static void check(size_t tensor, double ulps) {
    assert_near(&now.buffers[tensor].tensor, now.values[tensor], now.magnitudes, ulps);
}

static void rms_norm_of_a_sum(void **unused) {
    (void)unused;
    enum { X, RESIDUAL, WEIGHT, OUT, RSTD, SUM };
    for (uint64_t seed = 0; seed < case_count(CASES); seed++, end()) {
        begin(seed);
        const int64_t shape[] = {now.rows, now.width - random_below(2)}, width = shape[1];
        fw_arg args[7];
        args[0] = input(now.dtype, 2, shape);
        args[1] = input(now.dtype, 2, shape);
        args[2] = input(random_below(2) ? now.dtype : now.compute, 1, &width);
        args[3] = fw_arg_scalar(fw_float(0.125));
        args[4] = output(now.dtype, 2, shape);
        args[5] = output(now.compute, SIZES(now.rows, 1));
        args[6] = output(now.dtype, 2, shape);
        run_in_any_layout("fatwood::add_rms_norm.out", args, 7, &now.buffers[OUT], 3);
        double **v = now.values;
        for (int64_t row = 0; row < now.rows; row++) {
            long double squares = 0;
            for (int64_t i = row * width; i < (row + 1) * width; i++) {
                v[SUM][i] = creal(round_to(now.dtype, v[X][i] + v[RESIDUAL][i]));
                squares += v[SUM][i] * v[SUM][i];
            }
            v[RSTD][row] = 1 / sqrt((double)squares / (double)width + 0.125);
            for (int64_t i = row * width; i < (row + 1) * width; i++)
                now.magnitudes[i] =
                    fabs(v[OUT][i] = v[SUM][i] * v[RSTD][row] * v[WEIGHT][i % width]);
        }
        check(OUT, 8);
        check(SUM, 0);
        assert_near(&now.buffers[RSTD].tensor, v[RSTD], v[RSTD], 6);
        run_in_any_layout("fatwood::rms_norm.out",
                          ARGS(args[6], args[2], args[3], args[4], args[5]), &now.buffers[OUT], 2);
        check(OUT, 8);
    }
}

static void swiglu_and_its_gradient(void **unused) {
    (void)unused;
    enum { X, GRAD, OUT, GRAD_X };
    for (uint64_t seed = 0; seed < case_count(CASES); seed++, end()) {
        begin(seed);
        const int64_t half = now.width / 2;
        const fw_arg x = input(now.dtype, SIZES(now.rows, now.width));
        const fw_arg grad = input(now.dtype, SIZES(now.rows, half));
        const fw_arg out = output(now.dtype, SIZES(now.rows, half));
        const fw_arg grad_x = output(now.dtype, SIZES(now.rows, now.width));
        run_in_any_layout("fatwood::swiglu.out", ARGS(x, out), &now.buffers[OUT], 1);
        run_in_any_layout("fatwood::swiglu_backward.grad_input", ARGS(grad, x, grad_x),
                          &now.buffers[GRAD_X], 1);
        double **v = now.values;
        for (int64_t i = 0; i < now.rows * half; i++) {
            const int64_t at = i / half * now.width + i % half;
            const double gate = v[X][at], value = v[X][at + half], open = 1 / (1 + exp(-gate));
            v[OUT][i] = gate * open * value;
            v[GRAD_X][at] = v[GRAD][i] * value * open * (1 + gate * (1 - open));
            v[GRAD_X][at + half] = v[GRAD][i] * gate * open;
            now.magnitudes[at] = fabs(v[GRAD][i] * value) * (1 + fabs(gate));
            now.magnitudes[at + half] = fabs(v[GRAD_X][at + half]);
        }
        check(GRAD_X, 8);
        // The activation is rounded too, and in float16 may be subnormal.
        for (int64_t i = 0; i < now.rows * half; i++)
            now.magnitudes[i] =
                fmax(fabs(v[OUT][i]), 0x1p-14 * fabs(v[X][i / half * now.width + i % half + half]));
        check(OUT, 8 + ulp(now.dtype, 1) / ulp(now.compute, 1));
    }
}

static void rotary_mul(void **unused) {
    (void)unused;
    enum { X, COS, SIN, OUT };
    for (uint64_t seed = 0; seed < case_count(CASES); seed++, end()) {
        begin(seed);
        const bool interleaved = random_below(2);
        const int64_t width = now.width, half = width / 2;
        const fw_arg x = input(now.dtype, SIZES(now.rows, width));
        const fw_arg cosines = input(now.dtype, SIZES(now.rows, width));
        const fw_arg sines = input(now.compute, SIZES(width));
        const fw_arg out = output(now.dtype, SIZES(now.rows, width));
        run_in_any_layout("fatwood::rotary_mul.out",
                          ARGS(x, cosines, sines, fw_arg_scalar(fw_bool(interleaved)), out),
                          &now.buffers[OUT], 1);
        double **v = now.values;
        for (int64_t i = 0; i < now.rows * width; i++) {
            const int64_t own = i % width, partner = interleaved ? own ^ 1 : (own + half) % width;
            const double straight = v[X][i] * v[COS][i],
                         turned = v[X][i - own + partner] * v[SIN][own];
            v[OUT][i] = partner > own ? straight - turned : straight + turned;
            now.magnitudes[i] = fabs(straight) + fabs(turned);
        }
        check(OUT, 3);
    }
}

static void permute_tokens(void **unused) {
    (void)unused;
    enum { TOKENS, EXPERTS, PERMUTED_ROWS, POSITIONS, EXPERT_COUNT = 5 };
    for (uint64_t seed = 0; seed < case_count(CASES); seed++, end()) {
        begin(seed);
        const int64_t choices = 1 + random_below(3), copies = now.rows * choices;
        const fw_arg tokens = input(now.dtype, SIZES(now.rows, now.width));
        const fw_arg experts = indices(choices, EXPERT_COUNT);
        const fw_arg permuted = output(now.dtype, SIZES(copies, now.width));
        const fw_arg positions = output(FW_INT64, SIZES(now.rows, choices));
        run_in_any_layout("fatwood::moe_token_permute.out",
                          ARGS(tokens, experts, permuted, positions), &now.buffers[PERMUTED_ROWS],
                          2);
        double **v = now.values;
        for (int64_t expert = 0, next = 0; expert < EXPERT_COUNT; expert++) {
            for (int64_t i = 0; i < copies; i++) {
                if (v[EXPERTS][i] != (double)expert)
                    continue;
                const void *position = element_at(positions.as.tensor, positions.as.tensor, i);
                assert_int_equal(read_integer(FW_INT64, position), next);
                memcpy(v[PERMUTED_ROWS] + next++ * now.width, v[TOKENS] + i / choices * now.width,
                       (size_t)now.width * sizeof(double));
            }
        }
        check(PERMUTED_ROWS, 0);
    }
}

static void unpermute_tokens(void **unused) {
    (void)unused;
    enum { ROWS, POSITIONS, PROBS, OUT, ROW_COUNT = 7 };
    for (uint64_t seed = 0; seed < case_count(CASES); seed++, end()) {
        begin(seed);
        const int64_t choices = 1 + random_below(4), width = now.width;
        const bool weighted = random_below(3);
        const fw_arg rows = input(now.dtype, SIZES(ROW_COUNT, width));
        const fw_arg positions = indices(choices, ROW_COUNT);
        const fw_arg probs = input(now.compute, SIZES(now.rows, choices));
        const fw_arg out = output(now.dtype, SIZES(now.rows, width));
        run_everywhere("fatwood::moe_token_unpermute.out",
                       ARGS(rows, positions, weighted ? probs : fw_arg_none(), out),
                       &now.buffers[OUT]);
        double **v = now.values;
        for (int64_t i = 0; i < now.rows * width; i++) {
            v[OUT][i] = 0;
            for (int64_t k = i / width * choices; k < (i / width + 1) * choices; k++) {
                const double term = v[ROWS][(int64_t)v[POSITIONS][k] * width + i % width] *
                                    (weighted ? v[PROBS][k] : 1);
                v[OUT][i] += term;
                now.magnitudes[i] += fabs(term);
            }
        }
        check(OUT, 4);
    }
}

static void typed_functions_and_refusals(void **unused) {
    (void)unused;
    float values[] = {1, 2, 3, 4}, sums[] = {7, 7};
    const fw_tensor x = fw_contiguous(values, FW_FLOAT32, SIZES(2, 2)),
                    out = fw_contiguous(sums, FW_FLOAT32, SIZES(1, 2));
    int64_t places[] = {0, 2};
    const fw_tensor positions = fw_contiguous(places, FW_INT64, SIZES(1, 2));
    assert_refused(fw_fatwood_moe_token_unpermute_out(&out, &x, &positions, NULL, NULL),
                   FW_ERROR_VALUE, "fatwood::moe_token_unpermute");
    assert_true(sums[0] == 7 && sums[1] == 7);
    places[1] = 1;
    assert_int_equal(fw_fatwood_moe_token_unpermute_out(&out, &x, &positions, NULL, NULL), FW_OK);
    assert_true(sums[0] == 4 && sums[1] == 6);
    assert_refused(fw_fatwood_rotary_mul_out(&x, &x, &out, &out, false, NULL), FW_ERROR_OVERLAP,
                   "`input`");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rms_norm_of_a_sum), cmocka_unit_test(swiglu_and_its_gradient),
        cmocka_unit_test(rotary_mul),        cmocka_unit_test(permute_tokens),
        cmocka_unit_test(unpermute_tokens),  cmocka_unit_test(typed_functions_and_refusals),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
