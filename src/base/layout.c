#include "base/layout.h"

#include "base/shape.h"
#include "base/util.h"

// A permutation of a tensor's axes, innermost first, in four bits each.
typedef uint64_t order;

static int axis_at(order by, int place) { return (int)(by >> 4 * place & 15); }

static order swap_places(order by, int a, int b) {
    const order difference = (order)(axis_at(by, a) ^ axis_at(by, b));
    return by ^ difference << 4 * a ^ difference << 4 * b;
}

static order row_major(int rank) {
    return rank > 0 ? UINT64_C(0x0123456789ABCDEF) >> 4 * (FW_MAX_RANK - rank) : 0;
}

// The channels take the place of the last axis, and the others but the batch move out by one.
static order channels_last(int rank) {
    return rank > 2 ? (row_major(rank) ^ (order)1 << 4 * (rank - 2)) << 4 | 1 : 1;
}

// Unsigned, so that absurd sizes wrap round here and below, and are refused when the tensor is
// measured.
static void pack(fw_tensor *tensor, order by, int64_t least_size) {
    uint64_t stride = 1;
    for (int i = 0; i < tensor->rank; i++) {
        tensor->strides[axis_at(by, i)] = (int64_t)stride;
        stride *= (uint64_t)fw_max(tensor->sizes[axis_at(by, i)], least_size);
    }
}

static bool is_packed(const fw_tensor *tensor, order by) {
    uint64_t stride = 1;
    bool packed = true;
    for (int i = 0; i < tensor->rank; i++) {
        const int64_t size = tensor->sizes[axis_at(by, i)];
        packed &= size == 1 || tensor->strides[axis_at(by, i)] == (int64_t)stride;
        stride *= (uint64_t)size;
    }
    return packed || stride == 0;
}

// Whether the elements fill a block of memory, in some order of the axes.
static bool is_dense(const fw_tensor *tensor) {
    order by = row_major(tensor->rank);
    if (is_packed(tensor, by))
        return true;
    for (int i = 1; i < tensor->rank; i++)
        for (int j = i;
             j > 0 && tensor->strides[axis_at(by, j)] < tensor->strides[axis_at(by, j - 1)]; j--)
            by = swap_places(by, j, j - 1);
    return is_packed(tensor, by);
}

void fw_set_contiguous_strides(fw_tensor *result) { pack(result, row_major(result->rank), 1); }

fw_tensor fw_contiguous(void *data, fw_dtype dtype, int rank, const int64_t *sizes) {
    fw_tensor tensor = {.data = data, .dtype = dtype, .rank = rank};
    if (rank > 0 && rank <= FW_MAX_RANK) {
        for (int axis = 0; axis < rank; axis++)
            tensor.sizes[axis] = sizes ? sizes[axis] : -1;
        fw_set_contiguous_strides(&tensor);
    }
    return tensor;
}

bool fw_is_contiguous(const fw_tensor *tensor) {
    return is_packed(tensor, row_major(tensor->rank));
}

bool fw_is_channels_last(const fw_tensor *tensor) {
    return tensor->rank >= 2 && is_packed(tensor, channels_last(tensor->rank));
}

void fw_set_channels_last_strides(fw_tensor *result) {
    pack(result, channels_last(result->rank), 1);
}

bool fw_looks_channels_last(const fw_tensor *tensor) {
    if ((tensor->rank != 4 && tensor->rank != 5) || tensor->strides[1] == 0)
        return false;
    const order by = channels_last(tensor->rank);
    int64_t extent = 0;
    for (int i = 0; i < tensor->rank; i++) {
        const int axis = axis_at(by, i);
        // Where all inside the batch axis is one element, the layout counts as contiguous.
        if (tensor->sizes[axis] == 0 || tensor->strides[axis] < extent ||
            (axis == 0 && extent == tensor->strides[1]))
            return false;
        extent = tensor->strides[axis] * tensor->sizes[axis];
    }
    return true;
}

void fw_set_suggested_strides(fw_tensor *result, const fw_tensor *model) {
    pack(result,
         model && fw_looks_channels_last(model) ? channels_last(result->rank)
                                                : row_major(result->rank),
         1);
}

// Positive if axis `a` belongs outside axis `b`, negative if inside, and 0 if no input says. The
// first input that is not broadcast along either axis decides.
static int compare_axes(const fw_tensor *shape, const fw_tensor *const *inputs, int count, int a,
                        int b) {
    for (int i = 0; i < count; i++) {
        const int64_t along_a = fw_abs(fw_broadcast_stride(inputs[i], shape, a));
        const int64_t along_b = fw_abs(fw_broadcast_stride(inputs[i], shape, b));
        if (along_a == 0 || along_b == 0)
            continue;
        if (along_a != along_b)
            return along_a > along_b ? 1 : -1;
        if (shape->sizes[a] > shape->sizes[b])
            return 1;
    }
    return 0;
}

// The comparison is no strict order, so only this very insertion sort gives PyTorch's answer.
static order infer_order(const fw_tensor *shape, const fw_tensor *const *inputs, int count) {
    order by = row_major(shape->rank);
    for (int i = 1; i < shape->rank; i++) {
        int moving = i;
        for (int j = i - 1; j >= 0; j--) {
            const int verdict =
                compare_axes(shape, inputs, count, axis_at(by, j), axis_at(by, moving));
            if (verdict < 0)
                break;
            if (verdict > 0) {
                by = swap_places(by, j, moving);
                moving = j;
            }
        }
    }
    return by;
}

// Inputs of the result's shape that agree on a dense layout pass it on as it is.
static bool adopt_shared_layout(fw_tensor *result, const fw_tensor *const *inputs, int count) {
    const int rank = result->rank;
    bool contiguous = true, last = rank == 4, identical = true;
    for (int i = 0; i < count; i++) {
        if (!fw_same_shape(inputs[i], result))
            return false;
        contiguous = contiguous && is_packed(inputs[i], row_major(rank));
        last = last && is_packed(inputs[i], channels_last(rank));
        for (int axis = 0; axis < rank; axis++)
            identical &= inputs[i]->strides[axis] == inputs[0]->strides[axis];
    }
    if (contiguous || last) {
        pack(result, contiguous ? row_major(rank) : channels_last(rank), 1);
        return true;
    }
    if (!identical || !is_dense(inputs[0]))
        return false;
    for (int axis = 0; axis < rank; axis++)
        result->strides[axis] = inputs[0]->strides[axis];
    return true;
}

void fw_set_preserved_strides(fw_tensor *result, const fw_tensor *model) {
    if (!is_dense(model)) {
        pack(result, infer_order(model, &model, 1), 1);
        return;
    }
    for (int axis = 0; axis < model->rank; axis++)
        result->strides[axis] = model->strides[axis];
}

void fw_set_elementwise_strides(fw_tensor *result, const fw_tensor *const *inputs, int count,
                                unsigned cast) {
    if (result->rank <= 1) {
        result->strides[0] = 1;
        return;
    }
    // PyTorch first makes dense copies of the inputs that it must cast, and then follows those.
    fw_tensor copies[FW_MAX_ELEMENTWISE_INPUTS];
    const fw_tensor *models[FW_MAX_ELEMENTWISE_INPUTS] = {NULL};
    for (int i = 0; i < count; i++) {
        models[i] = inputs[i];
        if (cast >> i & 1 && !is_dense(inputs[i])) {
            fw_copy_descriptor(&copies[i], inputs[i]);
            fw_set_preserved_strides(&copies[i], inputs[i]);
            models[i] = &copies[i];
        }
    }
    if (adopt_shared_layout(result, models, count))
        return;
    const order by = infer_order(result, models, count), plain = row_major(result->rank);
    // Only in a permuted result does a size of 0 make the outer strides 0.
    pack(result, by, by == plain);
}
