// The operators that make tensors, or change or consult only their sizes and storage.
#pragma once

#include <ATen/Context.h>
#include <ATen/native/ResizeCommon.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_fused_sdp_choice.h>

#include "route.h"

namespace fatwood {

inline c10::Device device_to_make_on(std::optional<c10::Layout> layout,
                                     std::optional<c10::Device> device,
                                     std::optional<bool> pinned) {
    keep_backward_on_this_thread();
    TORCH_CHECK(layout.value_or(at::kStrided) == at::kStrided,
                "the fatwood device has only dense tensors");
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
inline void run_as_it_is(const c10::OperatorHandle &op, c10::Stack *stack) {
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

// The CPU's kernels for these two touch memory only if the storage is too small.
inline void resize(const c10::OperatorHandle &op, c10::Stack *stack) {
    const std::span values = std::span(*stack).last(3);
    const at::Tensor &self = values[0].toTensor();
    const at::DimVector sizes = values[1].toDimVector();
    const auto old_bytes = static_cast<int64_t>(self.storage().nbytes());
    if (self.sizes() != sizes && std::ranges::all_of(sizes, [](int64_t size) { return size > 0; }))
        grow_storage(self.storage(), at::detail::computeStorageNbytesContiguous(
                                         sizes, self.itemsize(), self.storage_offset()));
    if (fills_new_memory())
        at::native::fill_resize_deterministic_(self, old_bytes);
    run_as_it_is(op, stack);
}

inline void set_storage(const c10::OperatorHandle &op, c10::Stack *stack) {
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
    run_as_it_is(op, stack);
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

// Attention is fused wherever it would be on the CPU. The choice reads no data.
inline int64_t choose_attention(const at::Tensor &query, const at::Tensor &key,
                                const at::Tensor &value, const std::optional<at::Tensor> &mask,
                                double dropout, bool is_causal, std::optional<double> scale,
                                bool enable_gqa) {
    const auto on_host = [](const at::Tensor &tensor) {
        const c10::Storage none(c10::Storage::use_byte_size_t(), 0,
                                c10::DataPtr(nullptr, c10::DeviceType::CPU));
        return at::Tensor(relocate(tensor, none, 0).set_requires_grad(tensor.requires_grad()));
    };
    return at::_fused_sdp_choice(on_host(query), on_host(key), on_host(value),
                                 mask && mask->defined() ? std::optional(on_host(*mask))
                                                         : std::nullopt,
                                 dropout, is_causal, scale, enable_gqa);
}

} // namespace fatwood
