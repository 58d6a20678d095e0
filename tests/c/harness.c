#include "harness.h"

#include <math.h>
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
    // Any byte but 0 is a true bool. Half of them get one other than 1.
    const int64_t truth = (int64_t)((bits & 1) * (bits & 2 ? 1 : 1 + (bits >> 2) % UINT8_MAX));
    const int64_t integer = dtype == FW_BOOL ? truth : (int64_t)bits >> (bits & 3 ? 57 : 0);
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
    case FW_BOOL: return *(const uint8_t *)element != 0;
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
