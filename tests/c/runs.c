// The part of the harness that runs one call in many ways and compares the results.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

void run_backwards(void *context, int workers, fw_work *work, void *job) {
    (void)context;
    while (workers-- > 0)
        work(job, workers);
}

// The bytes from a tensor's lowest element to the end of its highest.
static guarded extent_of(const fw_tensor *tensor) {
    const int64_t size = (int64_t)fw_dtype_size(tensor->dtype);
    guarded extent = {tensor->data, .size = size};
    for (int axis = 0; axis < tensor->rank; axis++) {
        const int64_t reach = tensor->strides[axis] * (tensor->sizes[axis] - 1) * size;
        extent.start += reach < 0 ? reach : 0;
        extent.size += llabs(reach);
    }
    return extent;
}

enum { MOST_TENSORS = 16 };

// Runs on copies of the float tensors at odd addresses, unless the operator refuses those.
static fw_status run_misaligned(const fw_plan *plan, const fw_tensor *const *tensors, size_t count,
                                guarded workspace, const fw_runner *runner) {
    void *data[MOST_TENSORS];
    guarded copies[MOST_TENSORS] = {{0}};
    for (size_t i = 0; i < count; i++) {
        const fw_tensor *tensor = tensors[i];
        data[i] = tensor->data;
        bool moves = !is_integral(tensor->dtype) && tensor->data && fw_element_count(tensor) > 0;
        for (size_t earlier = 0; earlier < i && moves; earlier++) {
            moves = tensors[earlier]->data != tensor->data;
            data[i] = moves ? data[i] : data[earlier];
        }
        if (!moves)
            continue;
        const guarded extent = extent_of(tensor);
        copies[i] = (guarded){extent.start, extent.size, .mapping = malloc(extent.size + 1)};
        memcpy(copies[i].mapping + 1, extent.start, extent.size);
        data[i] = copies[i].mapping + 1 + ((char *)tensor->data - extent.start);
    }
    const fw_status status =
        fw_plan_run(plan, data, count, workspace.start, workspace.size, runner);
    for (size_t i = 0; i < count; i++) {
        if (copies[i].mapping)
            memcpy(copies[i].start, copies[i].mapping + 1, copies[i].size);
        free(copies[i].mapping);
    }
    return status;
}

static void run_on(fw_tier tier, const fw_runner *runner, const char *name, const fw_arg *args,
                   size_t count) {
    fw_plan *plan = NULL;
    if (fw_plan_create(name, args, count, &(fw_options){.tier = tier, .runner = runner}, &plan) !=
        FW_OK)
        fail_msg("%s", fw_last_error());
    const fw_tensor *tensors[MOST_TENSORS];
    void *data[MOST_TENSORS];
    size_t found = 0;
    bool has_complex = false;
    for (const fw_arg *arg = args; arg < args + count; arg++) {
        const bool list = arg->kind == FW_ARG_TENSORS;
        for (size_t i = 0; i < (list ? arg->as.tensors.count : arg->kind == FW_ARG_TENSOR);
             i++, found++) {
            tensors[found] = list ? &arg->as.tensors.items[i] : arg->as.tensor;
            data[found] = tensors[found]->data;
            has_complex |= tensors[found]->dtype >= FW_COMPLEX64;
        }
    }
    assert_true(fw_plan_tier(plan) == tier || has_complex);
    const guarded workspace = guard(fw_plan_workspace_size(plan, runner));
    fw_status status = runner && runner->threads == 3
                           ? run_misaligned(plan, tensors, found, workspace, runner)
                           : FW_ERROR_POINTER;
    if (status == FW_ERROR_POINTER)
        status = fw_plan_run(plan, data, found, workspace.start, workspace.size, runner);
    if (status != FW_OK)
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
            fail_msg("%s on %s: element %ld is %a, but %a in the first run", name,
                     fw_tier_name(tier), i, creal(read_number(dtype, left)),
                     creal(read_number(dtype, right)));
        memcpy(left, right, fw_dtype_size(dtype));
    }
    assert_memory_equal(a->memory.start, b->memory.start, a->memory.size);
}

enum { MOST_OUTPUTS = 3, MOST_ARGUMENTS = 10 };

static void run_on_tiers(fw_tier lowest, fw_tier highest, const char *name, const fw_arg *args,
                         size_t count, const buffer *outputs, size_t output_count) {
    buffer before[MOST_OUTPUTS], first[MOST_OUTPUTS];
    for (size_t i = 0; i < output_count; i++)
        before[i] = copy_buffer(&outputs[i]);
    run_on(lowest, NULL, name, args, count);
    for (size_t i = 0; i < output_count; i++) {
        const buffer untouched = copy_buffer(&before[i]);
        first[i] = copy_buffer(&outputs[i]);
        compare_elements(name, lowest, &untouched, &first[i], false);
        unguard(untouched.memory);
    }
    for (fw_tier tier = lowest; tier <= highest; tier++) {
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

void run_with_outputs(const char *name, const fw_arg *args, size_t count, const buffer *outputs,
                      size_t output_count) {
    run_on_tiers(FW_TIER_PORTABLE, FW_TIER_COUNT - 1, name, args, count, outputs, output_count);
}

void run_between_tiers(fw_tier lowest, fw_tier highest, const char *name, const fw_arg *args,
                       size_t count, const buffer *output) {
    run_on_tiers(lowest, highest, name, args, count, output, 1);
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

void check_new_floats(fw_tensor result, const float *wanted, size_t size) {
    assert_int_equal(result.dtype, FW_FLOAT32);
    assert_int_equal(fw_element_count(&result) * sizeof(float), size);
    assert_memory_equal(result.data, wanted, size);
    fw_free(result.data);
}

fw_tensor call_for_result(const char *name, const fw_arg *args, size_t count) {
    fw_tensor result;
    assert_int_equal(fw_call(name, args, count, &result, NULL), FW_OK);
    return result;
}
