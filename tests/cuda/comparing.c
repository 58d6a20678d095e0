#include "comparing.h"

#include <math.h>
#include <stdlib.h>

#include "base/dtype.h"

fw_accelerator *accelerator;
fw_stream *stream;
host_cuda_counts *counts;
struct call call;

fw_tensor *add_buffer(fw_dtype dtype, int rank, const int64_t *sizes, layout kind) {
    call.buffers[call.count] = make_buffer(dtype, rank, sizes, kind);
    call.tensors[call.count] = call.buffers[call.count].tensor;
    return &call.tensors[call.count++];
}

void add(fw_arg arg) { call.args[call.arg_count++] = arg; }

static void forget_call(void) {
    while (call.count > 0)
        unguard(call.buffers[--call.count].memory);
    call.arg_count = 0;
}

static void transfer(guarded memory, void *block, bool back) {
    fw_tensor host = fw_contiguous(memory.start, FW_UINT8, SIZES((int64_t)memory.size)),
              there = host;
    host.flags = FW_TENSOR_ON_HOST;
    there.data = block;
    assert_int_equal(fw_device_copy(back ? &host : &there, back ? &there : &host, stream, NULL),
                     FW_OK);
}

// Elements agree within `ulps` of the largest in the compute type, and then one rounding to their
// own. All else agrees to the bit.
static void assert_same(const char *name, const buffer *got, const buffer *wanted, double ulps) {
    const fw_tensor *x = &got->tensor, *y = &wanted->tensor;
    const int64_t count = fw_element_count(x);
    double largest = 0;
    for (int64_t i = 0; i < count; i++) {
        const double size = cabs(read_number(y->dtype, element_at(y, y, i)));
        largest = isfinite(size) ? fmax(largest, size) : largest;
    }
    for (int64_t i = 0; i < count; i++) {
        const double a = creal(read_number(x->dtype, element_at(x, x, i))),
                     b = creal(read_number(y->dtype, element_at(y, y, i)));
        const double allowed =
            is_integral(x->dtype) || ulps == 0
                ? 0
                : ulps * ulp(fw_compute_dtype(x->dtype), largest + 4) + ulp(x->dtype, fabs(b));
        if (a != b && !(isnan(a) && isnan(b)) && !(fabs(a - b) <= allowed))
            fail_msg("%s in %s: element %d of %s is %.17g, not %.17g", name,
                     fw_dtype_name(x->dtype), (int)i, fw_show_shape(x).text, a, b);
        memcpy(element_at(x, x, i), element_at(y, y, i), fw_dtype_size(x->dtype));
    }
    assert_memory_equal(got->memory.start, wanted->memory.start, got->memory.size);
}

// On the host the kernels get memory between guard pages.
static fw_status launch_on_copies(const fw_plan *plan, buffer *copies) {
    static void *blocks[MOST_TENSORS], *data[MOST_TENSORS];
    const size_t count = call.count;
    for (size_t i = 0; i < count; i++) {
        copies[i] = copy_buffer(&call.buffers[i]);
        data[i] = copies[i].tensor.data;
        blocks[i] = NULL;
        if (counts || call.tensors[i].flags & FW_TENSOR_ON_HOST)
            continue;
        assert_int_equal(fw_device_alloc(stream, copies[i].memory.size, &blocks[i]), FW_OK);
        transfer(copies[i].memory, blocks[i], false);
        data[i] = (char *)blocks[i] + ((char *)data[i] - copies[i].memory.start);
    }
    const fw_status status = fw_plan_launch(plan, call.args, data, count, stream, NULL);
    for (size_t i = 0; i < count; i++) {
        if (blocks[i])
            transfer(copies[i].memory, blocks[i], true);
        fw_device_free(stream, blocks[i], copies[i].memory.size);
    }
    return status;
}

bool compare(const char *name, double ulps) {
    static buffer copies[MOST_TENSORS];
    static void *data[MOST_TENSORS];
    fw_plan *plan = NULL;
    fw_status status = fw_plan_create(name, call.args, call.arg_count, NULL, &plan);
    const fw_tensor *result = NULL;
    for (size_t i = 0;
         plan && plan->overload->form == FW_FUNCTIONAL && (result = fw_plan_output(plan, i)); i++) {
        add_buffer(result->dtype, result->rank, result->sizes, CONTIGUOUS);
        memcpy(call.buffers[call.count - 1].tensor.strides, result->strides,
               sizeof result->strides);
    }
    if (plan) {
        status = launch_on_copies(plan, copies);
        assert_true(status == FW_OK || status == FW_ERROR_NOT_SUPPORTED);
        for (size_t i = 0; i < call.count; i++)
            data[i] = call.buffers[i].tensor.data;
        const size_t size = fw_plan_workspace_size(plan, NULL);
        void *workspace = malloc(size + 1);
        assert_int_equal(
            status ? FW_OK : fw_plan_run(plan, data, call.count, workspace, size, NULL), FW_OK);
        free(workspace);
        for (size_t i = 0; i < call.count; i++) {
            assert_same(name, &copies[i], &call.buffers[i], ulps);
            unguard(copies[i].memory);
        }
    }
    fw_plan_destroy(plan);
    forget_call();
    return status == FW_OK;
}
