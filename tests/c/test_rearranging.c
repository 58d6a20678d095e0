// im2col, col2im and the shuffles on every tier, against their index formulas.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

static const fw_dtype dtypes[] = {FW_FLOAT32, FW_FLOAT32,   FW_FLOAT16,    FW_BFLOAT16,
                                  FW_FLOAT64, FW_COMPLEX64, FW_COMPLEX128, FW_BOOL};

// The output's row-major position i copies the input's sources[i], or is zero where that is -1.
typedef struct {
    int in_rank, out_rank;
    int64_t in[4], out[4];
    int64_t *sources;
} mapping;

static void assert_copies(const fw_tensor *from, const fw_tensor *to, const int64_t *sources) {
    static const double zero[2] = {0};
    for (int64_t i = fw_element_count(to); i-- > 0;)
        if (memcmp(element_at(to, to, i),
                   sources[i] < 0 ? zero : element_at(from, from, sources[i]),
                   fw_dtype_size(to->dtype)) != 0)
            fail_msg("element %ld is not a copy of %ld", i, sources[i]);
}

static void assert_sums(const fw_tensor *from, const fw_tensor *to, const int64_t *targets) {
    double *terms = read_all(from), *wanted = zeros_for(to), *magnitudes = zeros_for(to);
    for (int64_t i = fw_element_count(from); i-- > 0;) {
        if (targets[i] >= 0) {
            wanted[targets[i]] += terms[i];
            magnitudes[targets[i]] += fabs(terms[i]);
        }
    }
    assert_near(to, wanted, magnitudes, 8);
    free(terms), free(wanted), free(magnitudes);
}

// `args` has room for the two tensors at its ends. The transpose goes from the output to the input.
static void check(const char *name, const mapping *m, bool transposed, fw_dtype dtype, fw_arg *args,
                  size_t count) {
    layout first = CONTIGUOUS, second = CONTIGUOUS;
    random_layouts(&first, &second);
    const buffer in = make_buffer(dtype, m->in_rank, m->in, transposed ? second : first),
                 out = make_buffer(dtype, m->out_rank, m->out,
                                   transposed                            ? first
                                   : m->out_rank == 3 && random_below(2) ? CONTIGUOUS
                                                                         : second);
    const buffer *from = transposed ? &out : &in, *to = transposed ? &in : &out;
    args[0] = fw_arg_tensor(&from->tensor);
    args[count - 1] = fw_arg_tensor(&to->tensor);
    run_in_any_layout(name, args, count, to, 1);
    (transposed ? assert_sums : assert_copies)(&from->tensor, &to->tensor, m->sources);
    unguard(in.memory);
    unguard(out.memory);
}

static void test_im2col_and_col2im(void **unused) {
    (void)unused;
    for (uint64_t seed = 0; seed < case_count(200); seed++) {
        seed_random(seed);
        mapping m = {4, 3, .sources = NULL};
        int64_t kernel[2], dilation[2], padding[2], stride[2], counts[2];
        random_image_sizes(2, m.in);
        for (int i = 0; i < 2; i++) {
            int64_t room = 0;
            do {
                kernel[i] = 1 + random_below(3);
                dilation[i] = 1 + !random_below(3);
                padding[i] = random_below(random_below(6) ? 2 : 7);
                room = m.in[2 + i] + 2 * padding[i] - (kernel[i] - 1) * dilation[i] - 1;
            } while (room < 0);
            stride[i] = 1 + random_below(3);
            counts[i] = room / stride[i] + 1;
        }
        memcpy(m.out,
               (int64_t[]){m.in[0], m.in[1] * kernel[0] * kernel[1], counts[0] * counts[1], 1},
               sizeof m.out);
        const int64_t total = m.out[0] * m.out[1] * m.out[2];
        m.sources = calloc((size_t)total + 1, sizeof *m.sources);
        for (int64_t i = 0; i < total; i++) {
            const int64_t block = i % m.out[2], tap = i / m.out[2] % (kernel[0] * kernel[1]),
                          plane = i / m.out[2] / (kernel[0] * kernel[1]);
            const int64_t h = block / counts[1] * stride[0] - padding[0] +
                              tap / kernel[1] * dilation[0],
                          w = block % counts[1] * stride[1] - padding[1] +
                              tap % kernel[1] * dilation[1];
            const bool inside = h >= 0 && h < m.in[2] && w >= 0 && w < m.in[3];
            m.sources[i] = inside ? (plane * m.in[2] + h) * m.in[3] + w : -1;
        }
        fw_arg args[7] = {fw_arg_none(),           fw_arg_ints(m.in + 2, 2),
                          fw_arg_ints(kernel, 2),  fw_arg_ints(dilation, 2),
                          fw_arg_ints(padding, 2), fw_arg_ints(stride, 2)};
        check("col2im.out", &m, true, dtypes[random_below(COUNT(dtypes) - 1)], args, 7);
        check("im2col.out", &m, false, PICK(dtypes), args + 1, 6);
        free(m.sources);
    }
}

static void test_shuffles(void **unused) {
    (void)unused;
    static const int64_t factors[] = {1, 2, 2, 2, 3, 4, 8};
    for (uint64_t seed = 0; seed < case_count(200); seed++) {
        seed_random(seed);
        const int64_t r = PICK(factors);
        int64_t s[4];
        random_image_sizes(2, s);
        const int64_t channels = (s[1] + r - 1) / r, height = (s[2] + r - 1) / r, width = s[3];
        const int64_t plane = height * width, total = s[0] * channels * r * r * plane;
        mapping spread = {4,
                          4,
                          {s[0], channels * r * r, height, width},
                          {s[0], channels, height * r, width * r},
                          NULL},
                gathered = spread, mixed = spread;
        memcpy(gathered.in, spread.out, sizeof spread.out);
        memcpy(gathered.out, spread.in, sizeof spread.in);
        memcpy(mixed.out, spread.in, sizeof spread.in);
        spread.sources = calloc(3 * (size_t)total + 1, sizeof(int64_t));
        gathered.sources = spread.sources + total;
        mixed.sources = gathered.sources + total;
        for (int64_t i = 0; i < total; i++) {
            const int64_t w = i % (width * r), h = i / (width * r) % (height * r),
                          deep = channels * r * r;
            spread.sources[i] =
                ((i / (plane * r * r) * r + h % r) * r + w % r) * plane + h / r * width + w / r;
            gathered.sources[spread.sources[i]] = i;
            const int64_t channel = i / plane % deep;
            mixed.sources[i] = i + (channel % r * (deep / r) + channel / r - channel) * plane;
        }
        fw_arg args[3] = {fw_arg_none(), fw_arg_scalar(fw_int(r))};
        check("pixel_shuffle.out", &spread, false, PICK(dtypes), args, 3);
        check("pixel_unshuffle.out", &gathered, false, PICK(dtypes), args, 3);
        check("channel_shuffle.out", &mixed, false, PICK(dtypes), args, 3);
        free(spread.sources);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_im2col_and_col2im),
        cmocka_unit_test(test_shuffles),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
