// What the C tests share: seeded random tensors between guard pages, and runs on every tier.
// It uses only the public interface, and does its own conversions.
#pragma once

#include <complex.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fatwood/binding.h>
#include <fatwood/fatwood.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define PICK(array) ((array)[random_below(COUNT(array))])
// An array of arguments and their count, as two arguments.
#define ARGS(...) ((fw_arg[]){__VA_ARGS__}), COUNT(((fw_arg[]){__VA_ARGS__}))
// A rank and its sizes, as two arguments.
#define SIZES(...) (int)COUNT(((int64_t[]){__VA_ARGS__})), ((int64_t[]){__VA_ARGS__})

// FATWOOD_TEST_SEED, if set, shifts every seed, to try other cases than the usual ones.
void seed_random(uint64_t seed);

// The number of random cases to run: fewer than the usual under an emulator or a sanitizer.
uint64_t case_count(uint64_t usual);

int64_t random_below(int64_t bound);
double random_between(double low, double high);

// Memory that has an unreadable page right at one of its ends, and near the other.
typedef struct {
    char *start;
    size_t size;
    char *mapping;
    size_t mapped;
} guarded;

guarded guard(size_t size);
void unguard(guarded memory);

typedef struct {
    fw_tensor tensor;
    guarded memory;
} buffer;

typedef enum { CONTIGUOUS, CHANNELS_LAST, PERMUTED, GAPPED, EXPANDED, LAYOUT_COUNT } layout;

// Random contents in a random layout of this kind. GAPPED has slices, steps and negative strides.
buffer make_buffer(fw_dtype dtype, int rank, const int64_t *sizes, layout kind);
buffer copy_buffer(const buffer *original);

// The element that `tensor` has, broadcast to `shape`, at a row-major position in that shape.
void *element_at(const fw_tensor *tensor, const fw_tensor *shape, int64_t position);

bool is_integral(fw_dtype dtype);
double complex read_number(fw_dtype dtype, const void *element);
int64_t read_integer(fw_dtype dtype, const void *element);

// The nearest value that a real or complex float dtype has. Ties go to even.
double complex round_to(fw_dtype dtype, double complex value);
// The spacing of a dtype's values at this magnitude.
double ulp(fw_dtype dtype, double magnitude);

// For a runner. The last worker goes first, so that one that writes past its share spoils another's
// results.
void run_backwards(void *context, int workers, fw_work *work, void *job);

// Runs an in-place or out= call from the same start on every tier, on several numbers of threads
// and now and then misaligned, and checks that all agree to the bit and write nothing but
// `output`'s elements. Leaves the result.
void run_everywhere(const char *name, const fw_arg *args, size_t count, const buffer *output);

// The same on some tiers only. The lowest must be available.
void run_between_tiers(fw_tier lowest, fw_tier highest, const char *name, const fw_arg *args,
                       size_t count, const buffer *output);

// The same for a call that writes several tensors.
void run_with_outputs(const char *name, const fw_arg *args, size_t count, const buffer *outputs,
                      size_t output_count);

// The same for an out= call whose outputs are its last arguments. It also checks that
// the functional form gives the same bits from contiguous inputs.
void run_in_any_layout(const char *name, const fw_arg *args, size_t count, const buffer *outputs,
                       size_t output_count);

// A tensor's elements in row-major order, or zeros in their place. The caller frees them.
double *read_all(const fw_tensor *tensor);
double *zeros_for(const fw_tensor *tensor);

// Each element is within `ulps` of its magnitude, in the compute dtype, and one rounding to its
// own.
void assert_near(const fw_tensor *tensor, const double *wanted, const double *magnitudes,
                 double ulps);

// [N, C] and then `axes` sizes, which now and then are enough for several tiles.
void random_image_sizes(int axes, int64_t *sizes);
// Usually both contiguous or both channels-last. The second suits an output.
void random_layouts(layout *from, layout *to);

// Fails unless `status` is `wanted` and the message holds `text`.
#define assert_refused(status, wanted, text) check_refusal(status, wanted, text, __LINE__)
void check_refusal(fw_status status, fw_status wanted, const char *text, int line);

// Checks a new float32 tensor, and frees it.
#define assert_result(tensor, ...)                                                                 \
    check_new_floats(tensor, (float[]){__VA_ARGS__}, sizeof(float[]){__VA_ARGS__})
void check_new_floats(fw_tensor result, const float *wanted, size_t size);

// The one result of a functional call, which must succeed.
fw_tensor call_for_result(const char *name, const fw_arg *args, size_t count);
