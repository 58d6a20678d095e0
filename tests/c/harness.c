#include "harness.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static uint64_t state;

void seed_random(uint64_t seed) {
    const char *shift = getenv("FATWOOD_TEST_SEED");
    state = seed + (shift ? strtoull(shift, NULL, 10) << 32 : 0);
}

uint64_t case_count(uint64_t usual) { return usual / SLOWNESS; }

// SplitMix64.
static uint64_t random_bits(void) {
    uint64_t z = state += 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
}

int64_t random_below(int64_t bound) { return (int64_t)(random_bits() % (uint64_t)bound); }

double random_between(double low, double high) {
    return low + (high - low) * 0x1p-53 * (double)(random_bits() >> 11);
}

guarded guard(size_t size) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), inside = (size + page - 1) / page * page;
    char *mapping = mmap(NULL, inside + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(mapping != MAP_FAILED);
    assert_true(size == 0 || mprotect(mapping + page, inside, PROT_READ | PROT_WRITE) == 0);
    // All ones is a NaN in every float dtype, so a stray read shows.
    memset(mapping + page, 0xFF, inside);
    return (guarded){mapping + page + (random_below(3) ? inside - size : 0), size, mapping,
                     inside + 2 * page};
}

void unguard(guarded memory) { munmap(memory.mapping, memory.mapped); }

bool is_integral(fw_dtype dtype) { return dtype <= FW_INT64; }

static void write_random(fw_dtype dtype, void *element) {
    const uint64_t bits = random_bits();
    const double parts[2] = {random_between(-4, 4), random_between(-4, 4)};
    const float floats[2] = {(float)parts[0], (float)parts[1]};
    // Halves get random bits under an exponent near that of 1.
    const uint16_t f16 = (bits & 0x8FFF) + 0x3400, bf16 = (bits & 0x81FF) + 0x3E80;
    const int64_t integer =
        dtype == FW_BOOL ? (int64_t)(bits & 1) : (int64_t)bits >> (bits & 3 ? 57 : 0);
    const void *value = is_integral(dtype)                             ? (const void *)&integer
                        : dtype == FW_FLOAT16                          ? (const void *)&f16
                        : dtype == FW_BFLOAT16                         ? (const void *)&bf16
                        : dtype == FW_FLOAT32 || dtype == FW_COMPLEX64 ? (const void *)floats
                                                                       : (const void *)parts;
    memcpy(element, value, fw_dtype_size(dtype));
}

static void choose_strides(fw_tensor *tensor, layout kind) {
    int order[FW_MAX_RANK];
    for (int i = 0; i < tensor->rank; i++) {
        const bool rotated = kind == CHANNELS_LAST && i < tensor->rank - 1;
        order[i] = !rotated ? tensor->rank - 1 - i : i == 0 ? 1 : tensor->rank - i;
    }
    const bool shuffled = kind == PERMUTED || (kind > PERMUTED && random_below(2));
    for (int i = tensor->rank - 1; shuffled && i > 0; i--) {
        const int other = (int)random_below(i + 1), axis = order[i];
        order[i] = order[other];
        order[other] = axis;
    }
    int64_t stride = 1;
    for (int i = 0; i < tensor->rank; i++) {
        if (kind == EXPANDED && random_below(2)) {
            tensor->strides[order[i]] = 0;
            continue;
        }
        if (kind == GAPPED && i < 3 && random_below(2))
            stride += 1 + random_below(3);
        tensor->strides[order[i]] = kind == GAPPED && !random_below(6) ? -stride : stride;
        stride *= tensor->sizes[order[i]];
    }
}

buffer make_buffer(fw_dtype dtype, int rank, const int64_t *sizes, layout kind) {
    buffer made = {.tensor = fw_contiguous(NULL, dtype, rank, sizes)};
    fw_tensor *tensor = &made.tensor;
    choose_strides(tensor, kind);
    const int64_t size = (int64_t)fw_dtype_size(dtype), count = fw_element_count(tensor);
    int64_t before = 0, span = count > 0;
    for (int axis = 0; count > 0 && axis < rank; axis++) {
        const int64_t reach = tensor->strides[axis] * (sizes[axis] - 1);
        span += llabs(reach);
        before += reach < 0 ? -reach : 0;
    }
    made.memory = guard((size_t)(span * size));
    tensor->data = made.memory.start + before * size;
    for (int64_t i = 0; i < count; i++)
        write_random(dtype, element_at(tensor, tensor, i));
    return made;
}

buffer copy_buffer(const buffer *original) {
    buffer copy = {original->tensor, guard(original->memory.size)};
    memcpy(copy.memory.start, original->memory.start, copy.memory.size);
    copy.tensor.data = copy.memory.start + ((char *)original->tensor.data - original->memory.start);
    return copy;
}

void *element_at(const fw_tensor *tensor, const fw_tensor *shape, int64_t position) {
    int64_t offset = 0;
    for (int own = tensor->rank - 1, axis = shape->rank - 1; own >= 0; own--, axis--) {
        offset +=
            tensor->sizes[own] == 1 ? 0 : position % shape->sizes[axis] * tensor->strides[own];
        position /= shape->sizes[axis];
    }
    return (char *)tensor->data + offset * (int64_t)fw_dtype_size(tensor->dtype);
}

int64_t read_integer(fw_dtype dtype, const void *element) {
    switch (dtype) {
    case FW_INT8: return *(const int8_t *)element;
    case FW_INT16: return *(const int16_t *)element;
    case FW_INT32: return *(const int32_t *)element;
    case FW_INT64: return *(const int64_t *)element;
    default: return *(const uint8_t *)element;
    }
}

typedef struct {
    int fraction_bits, bias;
} format;

static format format_of(fw_dtype dtype) {
    return dtype == FW_FLOAT16                            ? (format){10, 15}
           : dtype == FW_BFLOAT16                         ? (format){7, 127}
           : dtype == FW_FLOAT32 || dtype == FW_COMPLEX64 ? (format){23, 127}
                                                          : (format){52, 1023};
}

static double read_half(format half, int bits) {
    const int one = 1 << half.fraction_bits, fraction = bits % one,
              exponent = (bits & 0x7FFF) / one;
    const double special = fraction ? NAN : INFINITY;
    const double finite =
        ldexp(exponent ? one + fraction : 2 * fraction, exponent - half.bias - half.fraction_bits);
    return copysign(exponent == 2 * half.bias + 1 ? special : finite, bits & 0x8000 ? -1 : 1);
}

double complex read_number(fw_dtype dtype, const void *element) {
    switch (dtype) {
    case FW_FLOAT16:
    case FW_BFLOAT16: return read_half(format_of(dtype), *(const uint16_t *)element);
    case FW_FLOAT32: return *(const float *)element;
    case FW_FLOAT64: return *(const double *)element;
    case FW_COMPLEX64: return *(const float complex *)element;
    case FW_COMPLEX128: return *(const double complex *)element;
    default: return (double)read_integer(dtype, element);
    }
}

double ulp(fw_dtype dtype, double magnitude) {
    const format f = format_of(dtype);
    const int exponent = magnitude == 0 || !isfinite(magnitude) ? 1 - f.bias : ilogb(magnitude);
    return ldexp(1, (exponent > 1 - f.bias ? exponent : 1 - f.bias) - f.fraction_bits);
}

static double round_part(fw_dtype dtype, double value) {
    if (!isfinite(value))
        return value;
    const double rounded = rint(value / ulp(dtype, value)) * ulp(dtype, value);
    return fabs(rounded) >= ldexp(1, format_of(dtype).bias + 1) ? value * INFINITY : rounded;
}

double complex round_to(fw_dtype dtype, double complex value) {
    const double real = round_part(dtype, creal(value));
    return cimag(value) == 0 ? real : real + round_part(dtype, cimag(value)) * I;
}

// Last worker first, so that a worker that writes past its share spoils another's results.
static void run_backwards(void *context, int workers, fw_work *work, void *job) {
    (void)context;
    while (workers-- > 0)
        work(job, workers);
}

static void run_on(fw_tier tier, const fw_runner *runner, const char *name, const fw_arg *args,
                   size_t count) {
    fw_plan *plan = NULL;
    if (fw_plan_create(name, args, count, &(fw_options){.tier = tier, .runner = runner}, &plan) !=
        FW_OK)
        fail_msg("%s", fw_last_error());
    void *data[16];
    size_t tensors = 0;
    bool has_complex = false;
    for (size_t i = 0; i < count; i++) {
        if (args[i].kind == FW_ARG_TENSOR) {
            data[tensors++] = args[i].as.tensor->data;
            has_complex |= args[i].as.tensor->dtype >= FW_COMPLEX64;
        }
        for (size_t item = 0; args[i].kind == FW_ARG_TENSORS && item < args[i].as.tensors.count;
             item++)
            data[tensors++] = args[i].as.tensors.items[item].data;
    }
    assert_true(fw_plan_tier(plan) == tier || has_complex);
    const guarded workspace = guard(fw_plan_workspace_size(plan, runner));
    if (fw_plan_run(plan, data, tensors, workspace.start, workspace.size, runner) != FW_OK)
        fail_msg("%s", fw_last_error());
    unguard(workspace);
    fw_plan_destroy(plan);
}

// Any NaN is as good as another.
static bool same_element(fw_dtype dtype, const void *a, const void *b) {
    return memcmp(a, b, fw_dtype_size(dtype)) == 0 ||
           (isnan(creal(read_number(dtype, a))) && isnan(creal(read_number(dtype, b))));
}

// Checks that `a` and `b` hold the same elements, and makes them equal to the byte. What still
// differs then lies between the elements.
static void compare_elements(const char *name, fw_tier tier, const buffer *a, const buffer *b,
                             bool must_match) {
    const fw_dtype dtype = a->tensor.dtype;
    for (int64_t i = fw_element_count(&a->tensor); i-- > 0;) {
        void *left = element_at(&a->tensor, &a->tensor, i);
        const void *right = b->memory.start + ((char *)left - a->memory.start);
        if (must_match && !same_element(dtype, left, right))
            fail_msg("%s on %s: element %ld is %a, but %a on the portable tier", name,
                     fw_tier_name(tier), i, creal(read_number(dtype, left)),
                     creal(read_number(dtype, right)));
        memcpy(left, right, fw_dtype_size(dtype));
    }
    assert_memory_equal(a->memory.start, b->memory.start, a->memory.size);
}

enum { MOST_OUTPUTS = 3, MOST_ARGUMENTS = 10 };

void run_with_outputs(const char *name, const fw_arg *args, size_t count, const buffer *outputs,
                      size_t output_count) {
    buffer before[MOST_OUTPUTS], first[MOST_OUTPUTS];
    for (size_t i = 0; i < output_count; i++)
        before[i] = copy_buffer(&outputs[i]);
    run_on(FW_TIER_PORTABLE, NULL, name, args, count);
    for (size_t i = 0; i < output_count; i++) {
        const buffer untouched = copy_buffer(&before[i]);
        first[i] = copy_buffer(&outputs[i]);
        compare_elements(name, FW_TIER_PORTABLE, &untouched, &first[i], false);
        unguard(untouched.memory);
    }
    for (fw_tier tier = FW_TIER_PORTABLE; tier < FW_TIER_COUNT; tier++) {
        if (!fw_tier_available(tier))
            continue;
        const fw_runner runner = {run_backwards, NULL, 1 + (int)random_below(5)};
        for (size_t i = 0; i < output_count; i++)
            memcpy(outputs[i].memory.start, before[i].memory.start, before[i].memory.size);
        run_on(tier, &runner, name, args, count);
        for (size_t i = 0; i < output_count; i++)
            if (memcmp(outputs[i].memory.start, first[i].memory.start, first[i].memory.size) != 0)
                compare_elements(name, tier, &outputs[i], &first[i], true);
    }
    for (size_t i = 0; i < output_count; i++) {
        unguard(first[i].memory);
        unguard(before[i].memory);
    }
}

void run_everywhere(const char *name, const fw_arg *args, size_t count, const buffer *output) {
    run_with_outputs(name, args, count, output, 1);
}

static fw_tensor contiguous_copy(const fw_tensor *tensor) {
    const size_t size = fw_dtype_size(tensor->dtype), count = (size_t)fw_element_count(tensor);
    char *data = malloc(count * size + 1);
    for (size_t i = 0; i < count; i++)
        memcpy(data + i * size, element_at(tensor, tensor, (int64_t)i), size);
    return fw_contiguous(data, tensor->dtype, tensor->rank, tensor->sizes);
}

void run_in_any_layout(const char *name, const fw_arg *args, size_t count, const buffer *outputs,
                       size_t output_count) {
    run_with_outputs(name, args, count, outputs, output_count);
    char functional[64];
    snprintf(functional, sizeof functional, "%.*s", (int)strcspn(name, "."), name);
    fw_tensor tidy[MOST_ARGUMENTS] = {{0}}, results[MOST_OUTPUTS];
    fw_arg again[MOST_ARGUMENTS];
    for (size_t i = 0; i < count - output_count; i++) {
        again[i] = args[i];
        if (args[i].kind == FW_ARG_TENSOR) {
            tidy[i] = contiguous_copy(args[i].as.tensor);
            again[i] = fw_arg_tensor(&tidy[i]);
        }
    }
    assert_int_equal(fw_call(functional, again, count - output_count, results, NULL), FW_OK);
    for (size_t i = 0; i < output_count; i++) {
        const fw_tensor *given = &outputs[i].tensor;
        assert_int_equal(fw_element_count(&results[i]), fw_element_count(given));
        for (int64_t at = fw_element_count(given); at-- > 0;)
            if (!same_element(given->dtype, element_at(given, given, at),
                              element_at(&results[i], given, at)))
                fail_msg("%s: element %ld depends on the layout", name, at);
        fw_free(results[i].data);
    }
    for (size_t i = 0; i < count - output_count; i++)
        free(tidy[i].data);
}

double *zeros_for(const fw_tensor *tensor) {
    return calloc((size_t)fw_element_count(tensor) + 1, sizeof(double));
}

double *read_all(const fw_tensor *tensor) {
    double *values = zeros_for(tensor);
    for (int64_t i = fw_element_count(tensor); i-- > 0;)
        values[i] = creal(read_number(tensor->dtype, element_at(tensor, tensor, i)));
    return values;
}

void assert_near(const fw_tensor *tensor, const double *wanted, const double *magnitudes,
                 double ulps) {
    const fw_dtype dtype = tensor->dtype, compute = dtype < FW_FLOAT32 ? FW_FLOAT32 : dtype;
    for (int64_t i = fw_element_count(tensor); i-- > 0;) {
        const double got = creal(read_number(dtype, element_at(tensor, tensor, i)));
        if (got == wanted[i] || (isinf(got) && got == creal(round_to(dtype, wanted[i]))))
            continue;
        if (!(fabs(got - wanted[i]) <= ulps * ulp(compute, magnitudes[i]) + ulp(dtype, got) / 2))
            fail_msg("element %ld is %.17g, not %.17g", i, got, wanted[i]);
    }
}

void random_image_sizes(int axes, int64_t *sizes) {
    static const int64_t channels[] = {1, 1, 2, 3, 3, 5, 8, 16, 19, 40, 70, 150};
    static const double budgets[] = {100, 100, 1000, 1000, 1000, 1000, 1000, 5000, 5000, 40000};
    sizes[0] = random_below(40) ? 1 + random_below(2) : 0;
    sizes[1] = PICK(channels);
    double left = fmax(4, PICK(budgets) / (double)sizes[1]);
    for (int axis = axes + 1; axis >= 2; axis--) {
        const double most = pow(left, axis == 2 ? 1 : random_between(0.1, 0.95));
        sizes[axis] = (int64_t)fmax(1, most * random_between(0.5, 1));
        left /= (double)sizes[axis];
    }
}

void random_layouts(layout *from, layout *to) {
    const bool usual = random_below(3);
    *from = random_below(usual ? PERMUTED : LAYOUT_COUNT);
    *to = usual ? *from : random_below(EXPANDED);
}

void check_refusal(fw_status status, fw_status wanted, const char *text, int line) {
    if (status != wanted || !strstr(fw_last_error(), text))
        fail_msg("line %d: got \"%s\" (%s), not \"%s\" with \"%s\"", line, fw_status_name(status),
                 fw_last_error(), fw_status_name(wanted), text);
}
