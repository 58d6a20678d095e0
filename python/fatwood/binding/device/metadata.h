// The operators that make tensors, or change or consult only their sizes and storage.
#pragma once

#include <ATen/Context.h>
#include <ATen/native/ResizeCommon.h>
#include <ATen/native/TensorFactories.h>

#include "route.h"

namespace fatwood {

inline c10::Device device_to_make_on(std::optional<c10::Layout> layout,
                                     std::optional<c10::Device> device,
                                     std::optional<bool> pinned) {
    keep_backward_on_this_thread();
    TORCH_CHECK_NOT_IMPLEMENTED(layout.value_or(at::kStrided) == at::kStrided,
                                "the fatwood device cannot make this in the layout ", *layout);
    TORCH_CHECK(!pinned.value_or(false), "Only dense CPU tensors can be pinned");
    return resolve(device.value_or(device_type));
}

inline bool fills_new_memory() {
    const at::Context &context = at::globalContext();
    return context.deterministicAlgorithms() && context.deterministicFillUninitializedMemory();
}

inline at::Tensor filled_if_deterministic(at::Tensor tensor) {
    if (fills_new_memory())
        at::native::fill_empty_deterministic_(tensor);
    return tensor;
}

inline at::Tensor empty(at::IntArrayRef sizes, std::optional<at::ScalarType> type,
                        std::optional<c10::Layout> layout, std::optional<c10::Device> device,
                        std::optional<bool> pinned, std::optional<c10::MemoryFormat> format) {
    const c10::DeviceGuard guard(device_to_make_on(layout, device, pinned));
    return filled_if_deterministic(at::detail::empty_generic(
        sizes, &DeviceAllocator::get(), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
        c10::dtype_or_default(type), format));
}

inline at::Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides,
                                std::optional<at::ScalarType> type,
                                std::optional<c10::Layout> layout,
                                std::optional<c10::Device> device, std::optional<bool> pinned) {
    const c10::DeviceGuard guard(device_to_make_on(layout, device, pinned));
    return filled_if_deterministic(at::detail::empty_strided_generic(
        sizes, strides, &DeviceAllocator::get(), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
        c10::dtype_or_default(type)));
}

inline at::Tensor &forget_storage(at::Tensor &self) {
    return self.set_(empty({0}, self.scalar_type(), {}, self.device(), {}, {}).storage());
}

// For an operator whose CPU kernel touches no memory itself.
inline void run_as_it_is(const c10::OperatorHandle &op, c10::DispatchKeySet keys,
                         c10::Stack *stack) {
    const c10::DispatchKey key = key_on(c10::kCPU, keys);
    // A new sparse tensor's members are made on the current device.
    c10::OptionalDeviceGuard guard;
    if (key != c10::DispatchKey::CPU)
        guard.reset_device(device_of(std::span(*stack).last(op.schema().arguments().size())));
    op.redispatchBoxed(c10::DispatchKeySet(key), stack);
}

// Whether its kernel for sparse, quantized or nested tensors only looks at them, or hands their
// members to other operators. Such a kernel serves any device.
inline bool serves_any_device(std::string_view name, c10::DispatchKey kind) {
    const auto is_among = [&](std::initializer_list<std::string_view> names) {
        return std::ranges::find(names, name) != names.end();
    };
    if (kind == c10::DispatchKey::Quantized)
        return is_among({"qscheme", "q_scale", "q_zero_point", "q_per_channel_axis",
                         "empty_quantized", "set_.source_Storage_storage_offset"});
    if (kind == c10::DispatchKey::NestedTensor)
        return is_among({"_nested_tensor_size", "_nested_tensor_strides",
                         "_nested_tensor_storage_offsets", "_to_copy", "empty_like",
                         "is_same_size"});
    return is_among({"_nnz", "sparse_dim", "dense_dim", "_dimI", "_dimV", "is_coalesced",
                     "_coalesced_", "empty.memory_format", "empty_like", "clone", "copy_",
                     "copy_sparse_to_sparse_", "_sparse_coo_tensor_with_dims",
                     "_sparse_coo_tensor_with_dims_and_tensors"});
}

// The CPU's kernels for these two touch memory only if the storage is too small.
inline void resize(const c10::OperatorHandle &op, c10::DispatchKeySet keys, c10::Stack *stack) {
    const std::span values = std::span(*stack).last(3);
    const at::Tensor &self = values[0].toTensor();
    const at::DimVector sizes = values[1].toDimVector();
    const auto old_bytes = static_cast<int64_t>(self.storage().nbytes());
    if (self.sizes() != sizes && std::ranges::all_of(sizes, [](int64_t size) { return size > 0; }))
        grow_storage(self.storage(), at::detail::computeStorageNbytesContiguous(
                                         sizes, self.itemsize(), self.storage_offset()));
    if (fills_new_memory())
        at::native::fill_resize_deterministic_(self, old_bytes);
    run_as_it_is(op, keys, stack);
}

inline void set_storage(const c10::OperatorHandle &op, c10::DispatchKeySet keys,
                        c10::Stack *stack) {
    const std::span values = std::span(*stack).last(5);
    const at::Tensor &self = values[0].toTensor();
    const c10::Storage storage = values[1].toStorage();
    const int64_t offset = values[2].toInt();
    const at::DimVector sizes = values[3].toDimVector(), strides = values[4].toDimVector();
    if (storage.device() == self.device() && offset >= 0 &&
        std::ranges::all_of(sizes, [](int64_t size) { return size > 0; }))
        grow_storage(
            storage,
            strides.empty()
                ? at::detail::computeStorageNbytesContiguous(sizes, self.itemsize(), offset)
                : at::detail::computeStorageNbytes(sizes, strides, self.itemsize(), offset));
    run_as_it_is(op, keys, stack);
}

// Without this, Module.to() would make new parameters, and so untie those that are shared.
inline bool can_swap_data(const at::Tensor &self, const at::Tensor &from) {
    const auto is_dense = [](const at::Tensor &tensor) {
        return tensor.key_set().has(c10::DispatchKey::Dense) &&
               (tensor.is_cpu() || tensor.is_privateuseone());
    };
    return (is_dense(self) && is_dense(from)) ||
           self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

} // namespace fatwood
