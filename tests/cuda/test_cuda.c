// The CUDA back end's kernels against the CPU's. The argument is its library, for a GPU or for the
// host. Calls go through fw_plan_launch(), which has no fallback.
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>

#include "aten/plan.h"
#include "base/dtype.h"
#include "comparing.h"
#include "divisor.h"

static layout any_layout(bool written) {
    return (layout)random_below(written ? EXPANDED : LAYOUT_COUNT);
}

// Gives an out form its output, in any layout.
static void add_output(const fw_overload *overload) {
    fw_plan *plan = NULL;
    if (overload->form != FW_OUT ||
        fw_plan_create(overload->op->names[FW_FUNCTIONAL], call.args, call.arg_count, NULL, &plan))
        return;
    const fw_tensor *result = fw_plan_output(plan, 0);
    add(fw_arg_tensor(add_buffer(result->dtype, result->rank, result->sizes, any_layout(true))));
    fw_plan_destroy(plan);
}

static void add_operand(const fw_parameter *parameter, fw_dtype dtype, const fw_tensor *shape,
                        bool leads, bool written) {
    const bool masks = !strcmp(parameter->name, "condition") || !strcmp(parameter->name, "mask");
    const bool lone = !strcmp(parameter->name, "value") || (!leads && random_below(4) == 0);
    int64_t sizes[FW_MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++)
        sizes[axis] = leads || random_below(5) ? shape->sizes[axis] : 1;
    fw_tensor *tensor = add_buffer(masks && random_below(3) ? FW_BOOL : dtype,
                                   lone ? 0 : shape->rank, sizes, any_layout(written));
    tensor->flags = lone && random_below(2) ? FW_TENSOR_ON_HOST : 0;
    add(fw_arg_tensor(tensor));
}

static void make_pointwise_call(const fw_overload *overload, fw_dtype dtype) {
    static const char *const texts[] = {"none", "tanh", "floor", "trunc"};
    static const double numbers[] = {0, 0.25, 0.5, 1, 2, 3, -0.5, -1, -2, 1.75};
    static const int64_t lengths[] = {1, 3, 8, 16, 37, 300};
    const int64_t sizes[] = {1 + random_below(3), 1 + random_below(4), PICK(lengths)};
    const fw_tensor shape = fw_contiguous(NULL, dtype, (int)(1 + random_below(3)), sizes);
    for (int i = 0; i < overload->parameter_count; i++) {
        const fw_parameter *parameter = &overload->op->parameters[i];
        if (parameter->optional && random_below(3) == 0)
            add(fw_arg_none());
        else if (parameter->kind == FW_ARG_TENSOR)
            add_operand(parameter, dtype, &shape, i == 0, i == 0 && overload->form == FW_IN_PLACE);
        else if (parameter->kind == FW_ARG_TEXT)
            add(fw_arg_text(PICK(texts)));
        else
            add(fw_arg_scalar(parameter->widest == FW_SCALAR_INT ? fw_int(random_below(2))
                                                                 : fw_float(PICK(numbers))));
    }
}

static void make_resampling_call(const fw_overload *overload, fw_dtype dtype) {
    static const double factors[] = {1, 2, 3, 0.5, 0.3, 1.25, 2.7};
    static int64_t in[5], out[5];
    const bool backward = strstr(overload->name, "backward");
    const int axes = strstr(overload->name, "1d") ? 1 : strstr(overload->name, "2d") ? 2 : 3;
    double scales[3];
    out[0] = in[0] = 1 + random_below(2);
    out[1] = in[1] = 1 + random_below(11);
    for (int i = 0; i < axes; i++) {
        scales[i] = PICK(factors);
        in[2 + i] = 1 + random_below(axes == 1 ? 60 : axes == 2 ? 12 : 5);
        out[2 + i] = (int64_t)fmax((double)in[2 + i] * scales[i], 1);
    }
    add(fw_arg_tensor(add_buffer(dtype, 2 + axes, backward ? out : in, any_layout(false))));
    add(fw_arg_ints(out + 2, (size_t)axes));
    if (backward)
        add(fw_arg_ints(in, 2 + (size_t)axes));
    if (!strstr(overload->name, "nearest"))
        add(fw_arg_scalar(fw_bool(random_below(2))));
    for (int i = 0; i < axes; i++)
        add(random_below(2) ? fw_arg_scalar(fw_float(scales[i])) : fw_arg_none());
}

// In place on floats it would have to cast its bools.
static bool is_predicate(const fw_overload *overload) {
    const fw_tensor x = fw_contiguous(NULL, FW_FLOAT32, 0, NULL);
    const bool by_scalar = overload->op->parameters[1].kind == FW_ARG_SCALAR;
    fw_plan *plan = NULL;
    fw_plan_create(
        overload->op->names[FW_FUNCTIONAL],
        (fw_arg[]){fw_arg_tensor(&x), by_scalar ? fw_arg_scalar(fw_int(0)) : fw_arg_tensor(&x)},
        (size_t)fw_min(overload->parameter_count, 2), NULL, &plan);
    const bool gives_bool = plan && fw_plan_output(plan, 0)->dtype == FW_BOOL;
    fw_plan_destroy(plan);
    return gives_bool;
}

static void every_overload_agrees_in_every_dtype(void **unused) {
    (void)unused;
    const char *name = NULL;
    for (size_t index = 0; (name = fw_operator_name(index)); index++) {
        const fw_overload *overload = fw_find_overload(name);
        if (!fw_accelerator_has_kernel(accelerator, name) || overload->op->driver->per_item ||
            strstr(name, "fatwood::") || (overload->form == FW_IN_PLACE && is_predicate(overload)))
            continue;
        const bool resamples = strstr(name, "upsample");
        seed_random(index);
        for (size_t i = 0; i < COUNT(floats); i++) {
            for (int tries = 0, taken = 0; taken < (resamples ? 6 : 2); tries++) {
                if (tries == 200)
                    fail_msg("%s never runs in %s: %s", name, fw_dtype_name(floats[i]),
                             fw_last_error());
                (resamples ? make_resampling_call : make_pointwise_call)(overload, floats[i]);
                add_output(overload);
                // A GPU has a libm of its own.
                taken += compare(name, resamples ? 32 : !counts && floats[i] == FW_FLOAT64 ? 8 : 0);
            }
        }
    }
}

static long count_launches(void) { return counts ? counts->launches : 0; }

// For the host's one multiprocessor these count as large.
static void large_images_agree(void **unused) {
    (void)unused;
    static const struct {
        const char *name;
        int64_t in[5], out[3];
    } cases[] = {
        {"upsample_nearest2d", {3, 16, 21, 40}, {42, 80}},
        {"_upsample_nearest_exact2d", {7, 21, 13, 19}, {31, 47}},
        {"upsample_nearest2d", {1, 24, 3, 4}, {60, 80}},
        {"upsample_nearest3d", {2, 8, 5, 40, 30}, {9, 21, 64}},
        {"upsample_linear1d", {5, 40, 300}, {601}},
        {"upsample_bilinear2d", {2, 64, 20, 24}, {40, 48}},
        {"upsample_bilinear2d", {2, 13, 9, 12}, {70, 64}},
        {"upsample_bicubic2d", {1, 3, 90, 70}, {131, 97}},
        {"upsample_bicubic2d", {1, 1, 40, 50}, {220, 210}},
        {"upsample_trilinear3d", {2, 8, 6, 7, 8}, {12, 14, 16}},
        {"_upsample_bilinear2d_aa", {2, 16, 64, 72}, {16, 18}},
        {"_upsample_bicubic2d_aa", {1, 3, 150, 201}, {23, 30}},
    };
    int calls_by_launches[4] = {0};
    seed_random(0);
    for (size_t i = 0; i < case_count(COUNT(cases) * 16); i++) {
        const size_t which = i % COUNT(cases), round = i / COUNT(cases);
        const bool backward = round % 2;
        const int axes = strstr(cases[which].name, "1d")   ? 1
                         : strstr(cases[which].name, "2d") ? 2
                                                           : 3;
        int64_t out[5] = {cases[which].in[0], cases[which].in[1]};
        memcpy(out + 2, cases[which].out, sizeof cases[which].out);
        add(fw_arg_tensor(add_buffer(floats[(which + round / 4) % COUNT(floats)], 2 + axes,
                                     backward ? out : cases[which].in,
                                     round / 2 % 2 ? CHANNELS_LAST : CONTIGUOUS)));
        add(fw_arg_ints(out + 2, (size_t)axes));
        if (backward)
            add(fw_arg_ints(cases[which].in, 2 + (size_t)axes));
        if (!strstr(cases[which].name, "nearest"))
            add(fw_arg_scalar(fw_bool(false)));
        for (int axis = 0; axis < axes; axis++)
            add(fw_arg_none());
        char name[64];
        snprintf(name, sizeof name, "%s%s", cases[which].name, backward ? "_backward" : "");
        const long before = count_launches();
        assert_true(compare(name, 32));
        calls_by_launches[count_launches() - before]++;
    }
    // Tables take a launch, and so does each pass.
    for (int launches = 1; counts && launches <= 3; launches++)
        assert_true(calls_by_launches[launches] > 0);
}

// A window's spare taps repeat others, and must not turn an infinity into NaN.
static void an_infinity_stays_in_its_boxes(void **unused) {
    (void)unused;
    for (int i = 0; i < 25; i++) {
        const fw_tensor *gradient = add_buffer(FW_FLOAT32, SIZES(1, 1, 5, 5), CONTIGUOUS);
        *(float *)element_at(gradient, gradient, i) = INFINITY;
        add(fw_arg_tensor(gradient));
        add(fw_arg_ints(gradient->sizes + 2, 2));
        add(fw_arg_ints((int64_t[]){1, 1, 2, 3}, 4));
        add(fw_arg_none());
        add(fw_arg_none());
        assert_true(compare("upsample_nearest2d_backward", 32));
    }
}

static void transposed_operands_agree(void **unused) {
    (void)unused;
    static const int64_t shapes[][3] = {{1, 170, 512}, {9, 9, 301}, {2, 33, 1027}};
    seed_random(0);
    for (size_t i = 0; i < COUNT(shapes) * COUNT(floats); i++) {
        const int64_t *sizes = shapes[i % COUNT(shapes)];
        const fw_dtype dtype = floats[i % COUNT(floats)];
        add(fw_arg_tensor(add_buffer(dtype, 3, sizes, CONTIGUOUS)));
        add(fw_arg_tensor(add_buffer(dtype, 3, sizes, CHANNELS_LAST)));
        assert_true(compare(i % 2 ? "mul_.Tensor" : "lt.Tensor", 0));
    }
}

enum { ITEMS = 150 };

// An item in `every` has another dtype, and one in `every + 1` another layout.
static fw_tensor *add_list(int every, bool varies_layout) {
    fw_tensor *first = &call.tensors[call.count];
    for (int i = 0; i < ITEMS; i++)
        add_buffer(floats[(2 + i / every) % COUNT(floats)],
                   SIZES(3, i == 9    ? 0
                            : i == 70 ? 17001
                                      : i),
                   varies_layout && i % (every + 1) == every ? GAPPED : CONTIGUOUS);
    add(fw_arg_tensors(first, ITEMS));
    return first;
}

static void lists_share_launches(void **unused) {
    (void)unused;
    static const char *const names[] = {"_foreach_lerp_.Scalar", "_foreach_lerp.List",
                                        "_foreach_addcdiv_.ScalarList", "_foreach_addcmul_.Tensor"};
    fw_scalar scalars[ITEMS];
    for (int i = 0; i < ITEMS; i++)
        scalars[i] = fw_float(i / 8.);
    for (size_t i = 0; i < 2 * COUNT(names); i++) {
        const int every = i % 2 ? 17 : ITEMS, kind = (int)i / 2;
        const long before = count_launches();
        for (int list = 0; list < (kind ? 3 : 2); list++)
            add_list(every, true);
        if (kind == 0 || kind == 2)
            add(kind ? fw_arg_scalars(scalars, ITEMS) : fw_arg_scalar(scalars[3]));
        if (kind == 3) {
            add(fw_arg_tensor(add_buffer(FW_FLOAT16, SIZES(ITEMS), CONTIGUOUS)));
            call.tensors[call.count - 1].flags = FW_TENSOR_ON_HOST;
        }
        assert_true(compare(names[kind], 0));
        assert_true(!counts || i % 2 || counts->launches == before + 3);
    }
}

static void add_number(float value) {
    *(float *)add_buffer(FW_FLOAT32, 0, (int64_t[]){0}, CONTIGUOUS)->data = value;
}

static void adamw_shares_launches(void **unused) {
    (void)unused;
    for (int variety = 0; variety < 4; variety++) {
        const bool amsgrad = variety == 1, scaled = variety >= 2;
        const long before = count_launches();
        for (int list = 0; list < 4 + amsgrad; list++)
            add_list(variety % 2 ? 17 : ITEMS, false);
        if (!amsgrad)
            add(fw_arg_tensors(NULL, 0));
        add(fw_arg_tensors(&call.tensors[call.count], ITEMS));
        for (int i = 0; i < ITEMS; i++)
            add_number((float)(1 + i));
        for (int i = 0; i < 5; i++)
            add(fw_arg_scalar(fw_float((double[]){0.01, 0.9, 0.99, 0.1, 1e-8}[i])));
        add(fw_arg_scalar(fw_bool(amsgrad)));
        add(fw_arg_scalar(fw_bool(variety == 2)));
        for (int i = 0; i < 2; i++) {
            add(scaled ? fw_arg_tensor(&call.tensors[call.count]) : fw_arg_none());
            if (scaled)
                add_number(i ? (float)(variety == 3) : 4);
        }
        assert_true(compare("_fused_adamw_", counts ? 0 : 8));
        assert_true(!counts || variety % 2 || counts->launches == before + 3);
    }
}

static void *lend(void *block, size_t bytes) { return bytes <= 4096 ? block : NULL; }

static void a_caller_s_stream_is_neither_waited_for_nor_copied_on(void **unused) {
    (void)unused;
    if (!counts)
        skip();
    static _Alignas(64) char workspace[4096];
    float gradient[] = {1, 2, 3, 4}, result[2];
    const fw_tensor x = fw_contiguous(gradient, FW_FLOAT32, SIZES(1, 1, 4));
    const fw_arg args[] = {fw_arg_tensor(&x), fw_arg_ints(x.sizes + 2, 1),
                           fw_arg_ints((int64_t[]){1, 1, 2}, 3), fw_arg_scalar(fw_bool(false)),
                           fw_arg_none()};
    fw_plan *plan = NULL;
    fw_stream *own = NULL;
    assert_int_equal(fw_stream_borrow(accelerator, 0, &own, &own), FW_OK);
    assert_int_equal(fw_plan_create("upsample_linear1d_backward", args, COUNT(args),
                                    &(fw_options){.for_device = true, .launch_only = true}, &plan),
                     FW_OK);
    assert_refused(fw_plan_run(plan, (void *[]){gradient, result}, 2, NULL, 0, NULL),
                   FW_ERROR_PARAMETER, "launch_only");
    const host_cuda_counts before = *counts;
    assert_int_equal(fw_plan_launch(plan, args, (void *[]){gradient, result}, 2, own,
                                    &(fw_allocator){lend, workspace}),
                     FW_OK);
    assert_true(counts->waits == before.waits && counts->copies == before.copies);
    assert_ptr_equal(counts->last_stream, &own);
    assert_true(result[0] == 3.25F && result[1] == 6.75F);
    fw_plan_destroy(plan);
}

// Such a plan has no schedule to find its items by.
static void a_list_for_launch_only_is_checked_for_overlap(void **unused) {
    (void)unused;
    if (!counts)
        skip();
    float x[] = {1, 2, 3, 4, 5};
    const fw_tensor item = fw_contiguous(NULL, FW_FLOAT32, SIZES(2));
    const fw_arg args[] = {fw_arg_tensors(&item, 1), fw_arg_tensors(&item, 1),
                           fw_arg_scalar(fw_float(0.5))};
    fw_plan *plan = NULL;
    assert_int_equal(fw_plan_create("_foreach_lerp_.Scalar", args, COUNT(args),
                                    &(fw_options){.for_device = true, .launch_only = true}, &plan),
                     FW_OK);
    assert_refused(fw_plan_launch(plan, args, (void *[]){x + 1, x}, 2, stream, NULL),
                   FW_ERROR_OVERLAP, "overwrite");
    assert_int_equal(fw_plan_launch(plan, args, (void *[]){x, x + 2}, 2, stream, NULL), FW_OK);
    assert_true(x[0] == 2 && x[1] == 3);
    fw_plan_destroy(plan);
}

static void indices_are_divided_exactly(void **unused) {
    (void)unused;
    seed_random(0);
    for (int i = 0; i < 200000; i++) {
        const int64_t size = i % 2 ? 1 + random_below(INT64_C(1) << random_below(32))
                                   : (INT64_C(2) << random_below(31)) - 1 + random_below(3);
        const fw_divisor divisor = fw_make_divisor(fw_min(size, INT32_MAX));
        const int64_t near = i % 3 ? (INT64_C(1) << 31) / divisor.size * divisor.size
                                   : random_below(INT64_C(1) << random_below(40)),
                      number = fw_abs(near - 1 + random_below(3));
        uint64_t outer = (uint64_t)number;
        assert_int_equal(take_wide_index(&outer, &divisor), number % divisor.size);
        assert_int_equal(outer, number / divisor.size);
    }
}

int main(int count, char **arguments) {
    if (count != 2 || fw_accelerator_open(arguments[1], &accelerator) ||
        fw_stream_create(accelerator, 0, &stream)) {
        puts(fw_last_error());
        return strstr(fw_last_error(), "needs an NVIDIA GPU") ? 77 : 1;
    }
    counts = dlsym(dlopen(arguments[1], RTLD_NOW), "host_cuda");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_overload_agrees_in_every_dtype),
        cmocka_unit_test(large_images_agree),
        cmocka_unit_test(an_infinity_stays_in_its_boxes),
        cmocka_unit_test(transposed_operands_agree),
        cmocka_unit_test(lists_share_launches),
        cmocka_unit_test(adamw_shares_launches),
        cmocka_unit_test(a_caller_s_stream_is_neither_waited_for_nor_copied_on),
        cmocka_unit_test(a_list_for_launch_only_is_checked_for_overlap),
        cmocka_unit_test(indices_are_divided_exactly)};
    const int failures = cmocka_run_group_tests(tests, NULL, NULL) + test_fused_operators();
    fw_accelerator_close(accelerator);
    return failures;
}
