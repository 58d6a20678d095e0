// Every pointwise formula gives the same bits on every tier, in any dtype and layout, and casts are
// right. The Python tests compare the formulas' values with PyTorch's.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "aten/operator.h"
#include "harness.h"

// The arguments before `out`: t is a tensor, m a mask, s a scalar, i an int, f a float, x text.
static const char *const patterns[] = {"t",    "tt",   "ttt",    "ts",  "tts", "ttts", "tss",
                                       "ttss", "tsss", "mtt",    "tms", "st",  "ti",   "tx",
                                       "ttx",  "ttsi", "tsssit", "tsx", "ttf", "tfff"};

static void sprinkle_specials(const fw_tensor *tensor) {
    static const float floats[] = {NAN, INFINITY, -INFINITY, -0.0F, 100, -100, 0x1p-140F, 0x1p100F};
    const int64_t count = fw_element_count(tensor);
    for (int i = 0; i < 6; i++) {
        const float value = PICK(floats);
        void *element = element_at(tensor, tensor, random_below(count));
        if (tensor->dtype == FW_FLOAT32)
            *(float *)element = value;
        else if (tensor->dtype == FW_FLOAT64)
            *(double *)element = value;
        else if (tensor->dtype == FW_BFLOAT16)
            memcpy(element, (const char *)&value + 2, 2);
    }
}

static buffer make_input(fw_dtype dtype, const int64_t *sizes, bool divides) {
    const buffer made =
        make_buffer(dtype, 2, sizes, random_below(2) ? CONTIGUOUS : random_below(LAYOUT_COUNT));
    sprinkle_specials(&made.tensor);
    for (int64_t i = 0; i < sizes[0] * sizes[1] && divides && is_integral(dtype); i++)
        *(char *)element_at(&made.tensor, &made.tensor, i) |= 1;
    return made;
}

static size_t fill_arguments(const char *name, const char *pattern, const fw_tensor *const *tensors,
                             const fw_tensor *mask, fw_arg *args) {
    size_t count = 0;
    for (; pattern[count]; count++) {
        switch (pattern[count]) {
        case 't': args[count] = fw_arg_tensor(*tensors++); break;
        case 'm': args[count] = fw_arg_tensor(mask); break;
        case 's': args[count] = fw_arg_scalar(fw_int(1 + random_below(5))); break;
        case 'f': args[count] = fw_arg_scalar(fw_float(0.25)); break;
        case 'i': args[count] = fw_arg_scalar(fw_int(random_below(2))); break;
        default:
            args[count] = fw_arg_text(strstr(name, "gelu") ? (random_below(2) ? "none" : "tanh")
                                      : random_below(2)    ? "floor"
                                                           : "trunc");
        }
    }
    return count;
}

// Runs an out= overload with the first pattern that it accepts, if there is one.
static bool try_overload(const char *name, fw_dtype dtype) {
    static const int64_t lengths[] = {1, 5, 67, 131, 300};
    const int64_t sizes[] = {1 + random_below(3), PICK(lengths)};
    const bool divides = strstr(name, "div") || strstr(name, "mod") || strstr(name, "remainder");
    const buffer inputs[] = {make_input(dtype, sizes, divides), make_input(dtype, sizes, divides),
                             make_input(dtype, sizes, divides), make_input(FW_BOOL, sizes, false)};
    const fw_tensor *const tensors[] = {&inputs[0].tensor, &inputs[1].tensor, &inputs[2].tensor};
    const fw_dtype results[] = {FW_BOOL,    dtype,        FW_FLOAT32,
                                FW_FLOAT64, FW_COMPLEX64, FW_COMPLEX128};
    bool ran = false;
    for (size_t i = 0; i < COUNT(patterns) * COUNT(results) && !ran; i++) {
        fw_arg args[8];
        const size_t count =
            fill_arguments(name, patterns[i / COUNT(results)], tensors, &inputs[3].tensor, args);
        if (count != (size_t)fw_find_overload(name)->parameter_count)
            continue;
        const fw_tensor wanted = fw_contiguous(NULL, results[i % COUNT(results)], 2, sizes);
        fw_plan *plan = NULL;
        args[count] = fw_arg_tensor(&wanted);
        ran = fw_plan_create(name, args, count + 1, NULL, &plan) == FW_OK;
        fw_plan_destroy(plan);
        if (ran) {
            const buffer out = make_buffer(wanted.dtype, 2, sizes,
                                           random_below(2) ? CONTIGUOUS : random_below(EXPANDED));
            args[count] = fw_arg_tensor(&out.tensor);
            run_everywhere(name, args, count + 1, &out);
            unguard(out.memory);
        }
    }
    for (size_t i = 0; i < COUNT(inputs); i++)
        unguard(inputs[i].memory);
    return ran;
}

static void all_tiers_agree(void **state) {
    (void)state;
    const fw_driver *pointwise = fw_find_overload("add.Tensor")->op->driver;
    const char *name = NULL;
    int tried = 0;
    for (size_t index = 0; (name = fw_operator_name(index)); index++) {
        const fw_overload *overload = fw_find_overload(name);
        if (overload->op->driver != pointwise || overload->form != FW_OUT)
            continue;
        // These want a tensor of rank 0, and have formulas that other overloads share.
        if (strstr(name, "fill.Tensor"))
            continue;
        seed_random(index);
        tried++;
        // These are listed by their two results, and take the parts.
        const bool joins = strstr(name, "complex") || strstr(name, "polar");
        const unsigned dtypes =
            joins ? 1U << FW_FLOAT32 | 1U << FW_FLOAT64 : fw_operator_dtypes(index);
        int dtypes_run = 0;
        for (fw_dtype dtype = FW_BOOL; dtype < FW_DTYPE_COUNT; dtype++)
            if (dtypes >> dtype & 1)
                dtypes_run += try_overload(name, dtype);
        if (dtypes_run < (joins || strstr(name, "conj") ? 2 : 4))
            fail_msg("%s ran on only %d dtypes", name, dtypes_run);
    }
    assert_true(tried > 140);
}

static void a_table_of_halves_gives_the_formulas_bits(void **state) {
    (void)state;
    static const char *const names[] = {"exp.out", "tanh.out", "log.out", "silu.out"};
    for (size_t i = 0; i < 2 * COUNT(names); i++) {
        const fw_dtype dtype = i % 2 ? FW_FLOAT16 : FW_BFLOAT16;
        const buffer x = make_buffer(dtype, SIZES(65539), CONTIGUOUS), y = copy_buffer(&x),
                     piecewise = copy_buffer(&x);
        for (int value = 0; value < 65539; value++)
            ((uint16_t *)x.tensor.data)[value] = (uint16_t)value;
        run_everywhere(names[i / 2], ARGS(fw_arg_tensor(&x.tensor), fw_arg_tensor(&y.tensor)), &y);
        for (int64_t at = 0; at < 65539; at += 1000) {
            const int64_t count = at + 1000 < 65539 ? 1000 : 65539 - at;
            const fw_tensor from = fw_contiguous((uint16_t *)x.tensor.data + at, dtype, 1, &count),
                            to = fw_contiguous((uint16_t *)piecewise.tensor.data + at, dtype, 1,
                                               &count);
            assert_int_equal(
                fw_call(names[i / 2], ARGS(fw_arg_tensor(&from), fw_arg_tensor(&to)), NULL, NULL),
                FW_OK);
        }
        double *looked_up = read_all(&y.tensor), *computed = read_all(&piecewise.tensor);
        for (int value = 0; value < 65539; value++)
            assert_true(looked_up[value] == computed[value] ||
                        (isnan(looked_up[value]) && isnan(computed[value])));
        free(looked_up);
        free(computed);
        unguard(x.memory);
        unguard(y.memory);
        unguard(piecewise.memory);
    }
}

static void assert_cast(fw_dtype to, const void *got, fw_dtype from, const void *given) {
    const double complex value = read_number(from, given);
    if (to == FW_BOOL) {
        assert_int_equal(read_integer(to, got), value != 0);
    } else if (is_integral(to)) {
        const int64_t whole = is_integral(from) ? read_integer(from, given) : (int64_t)creal(value);
        assert_memory_equal(got, &whole, fw_dtype_size(to));
    } else {
        const double complex kept = to >= FW_COMPLEX64 ? value : creal(value);
        const double complex rounded =
            round_to(to, to < FW_FLOAT32 ? round_to(FW_FLOAT32, kept) : kept);
        // Double has already rounded a large integer once.
        assert_true(read_number(to, got) == rounded || cabs(value) > 0x1p53);
    }
}

static void copies_cast_and_rearrange(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < case_count(600); seed++) {
        seed_random(seed);
        const fw_dtype from = seed % FW_DTYPE_COUNT,
                       to = seed % 5 < 2 ? from : random_below(FW_DTYPE_COUNT);
        int64_t sizes[4];
        random_image_sizes(2, sizes);
        const buffer source = make_buffer(from, 4, sizes, random_below(LAYOUT_COUNT)),
                     target = make_buffer(to, 4, sizes, random_below(EXPANDED));
        run_everywhere("copy_",
                       ARGS(fw_arg_tensor(&target.tensor), fw_arg_tensor(&source.tensor),
                            fw_arg_scalar(fw_bool(false))),
                       &target);
        for (int64_t i = fw_element_count(&target.tensor); i-- > 0;)
            assert_cast(to, element_at(&target.tensor, &target.tensor, i), from,
                        element_at(&source.tensor, &source.tensor, i));
        unguard(source.memory);
        unguard(target.memory);
    }
}

static void integer_division_is_exact_and_never_traps(void **state) {
    (void)state;
    for (fw_dtype dtype = FW_UINT8; dtype <= FW_INT64; dtype++) {
        seed_random(dtype);
        const int64_t sizes[] = {2, 333};
        const buffer a = make_buffer(dtype, 2, sizes, CONTIGUOUS),
                     b = make_input(dtype, sizes, true), out = copy_buffer(&a);
        const size_t size = fw_dtype_size(dtype);
        memset(element_at(&b.tensor, &b.tensor, 0), 0xFF, size);
        ((uint8_t *)memset(a.tensor.data, 0, size))[size - 1] = 0x80;
        const fw_arg args[] = {fw_arg_tensor(&a.tensor), fw_arg_tensor(&b.tensor),
                               fw_arg_tensor(&out.tensor)};
        run_everywhere("floor_divide.out", args, COUNT(args), &out);
        for (int64_t i = 0; i < 666; i++) {
            const int64_t x = read_integer(dtype, element_at(&a.tensor, &a.tensor, i)),
                          y = read_integer(dtype, element_at(&b.tensor, &b.tensor, i));
            const uint64_t floored =
                y == -1 ? -(uint64_t)x : (uint64_t)(x / y - (x % y != 0 && (x < 0) != (y < 0)));
            assert_memory_equal(element_at(&out.tensor, &out.tensor, i), &floored, size);
        }
        const buffer before = copy_buffer(&out);
        memset(element_at(&b.tensor, &b.tensor, 665), 0, size);
        assert_refused(fw_call("floor_divide.out", args, COUNT(args), NULL, NULL), FW_ERROR_VALUE,
                       "division by zero");
        assert_memory_equal(out.memory.start, before.memory.start, out.memory.size);
        unguard(a.memory);
        unguard(b.memory);
        unguard(out.memory);
        unguard(before.memory);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(all_tiers_agree),
                                       cmocka_unit_test(a_table_of_halves_gives_the_formulas_bits),
                                       cmocka_unit_test(copies_cast_and_rearrange),
                                       cmocka_unit_test(integer_division_is_exact_and_never_traps)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
