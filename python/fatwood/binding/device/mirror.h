// A device's tensors as CPU tensors, for the length of one call.
//
// On the built-in back end a mirror is the very same memory. Otherwise the part of each storage
// that the call uses is copied out, once, so that tensors which share memory still do.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/NestedTensorImpl.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/flat_hash_map.h>

#include "../arguments.h"
#include "../threads.h"
#include "memory.h"

namespace fatwood {

inline bool is_on_device(const at::Tensor &tensor) {
    return tensor.defined() && tensor.is_privateuseone();
}

// The bytes of its storage up to its last element.
inline size_t reach_of(const at::Tensor &tensor) {
    return at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize(),
                                            tensor.storage_offset());
}

inline void grow_storage(const c10::Storage &storage, size_t bytes) {
    if (bytes > storage.nbytes())
        resize_storage(storage, bytes);
}

// Copies the elements, of any dtype, as they are stored. False if the core has no way to.
inline bool copy_bits(const at::Tensor &to, const at::Tensor &from) {
    constexpr std::array by_size = {FW_UINT8, FW_INT16, FW_INT32, FW_INT64, FW_COMPLEX128};
    if (to.dim() > FW_MAX_RANK)
        return false;
    std::array<fw_tensor, 2> sides;
    for (const auto &[side, tensor] : {std::pair{&sides[0], &to}, std::pair{&sides[1], &from}}) {
        TORCH_CHECK(reach_of(*tensor) <= tensor->storage().nbytes(),
                    "the storage of a tensor of shape ", tensor->sizes(), " is too short");
        *side = fw_contiguous(tensor == &to ? to.mutable_data_ptr()
                                            : const_cast<void *>(from.const_data_ptr()),
                              by_size[std::countr_zero(to.itemsize())], static_cast<int>(to.dim()),
                              to.sizes().data());
        std::ranges::copy(tensor->strides(), side->strides);
        side->flags = tensor->is_cpu() ? FW_TENSOR_ON_HOST : 0;
    }
    const fw_runner threads = torch_runner();
    const fw_status status = fw_device_copy(
        &sides[0], &sides[1], native_stream((to.is_cpu() ? from : to).device()), &threads);
    if (status != FW_ERROR_OVERLAP)
        check_device(status);
    return status == FW_OK;
}

// The same tensor in another storage, whose start is `shift` bytes later.
inline at::Tensor relocate(const at::Tensor &tensor, c10::Storage storage, int64_t shift) {
    const c10::DispatchKey key =
        storage.device().is_cpu() ? c10::DispatchKey::CPU : c10::DispatchKey::PrivateUse1;
    at::Tensor moved =
        at::detail::make_tensor<c10::TensorImpl>(std::move(storage), key, tensor.dtype());
    c10::TensorImpl *impl = moved.unsafeGetTensorImpl();
    const int64_t offset =
        tensor.storage_offset() - shift / static_cast<int64_t>(tensor.itemsize());
    impl->set_sizes_and_strides(tensor.sizes(), tensor.strides(), std::max<int64_t>(offset, 0));
    impl->_set_conj(tensor.is_conj());
    impl->_set_neg(tensor.is_neg());
    if (tensor.unsafeGetTensorImpl()->is_wrapped_number())
        impl->set_wrapped_number(true);
    return moved;
}

inline at::Tensor zero_tensor(at::IntArrayRef sizes, at::ScalarType type, c10::Device device) {
    const c10::DispatchKeySet keys(
        {device.is_cpu() ? c10::DispatchKey::CPU : c10::DispatchKey::PrivateUse1,
         c10::DispatchKey::ZeroTensor});
    const size_t bytes = at::detail::computeStorageNbytesContiguous(sizes, c10::elementSize(type));
    at::Tensor zeros = at::detail::make_tensor<c10::TensorImpl>(
        c10::Storage(c10::Storage::use_byte_size_t(), bytes, c10::DataPtr(nullptr, device)), keys,
        c10::scalarTypeToTypeMeta(type));
    zeros.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
    return zeros;
}

// nn.TransformerEncoder makes nested tensors by itself. One is a dense buffer, and sizes on the
// host.
inline at::Tensor buffer_of(const at::Tensor &nested) {
    return at::native::get_nested_tensor_impl(nested)->get_unsafe_storage_as_tensor();
}

inline at::Tensor nest_like(const at::Tensor &nested, const at::Tensor &buffer) {
    const at::native::NestedTensorImpl *model = at::native::get_nested_tensor_impl(nested);
    return at::detail::make_tensor<at::native::NestedTensorImpl>(buffer, model->get_nested_sizes(),
                                                                 model->get_nested_strides(),
                                                                 model->get_storage_offsets());
}

class Mirror {
  public:
    // Every tensor must be added before any is reflected.
    void add(const at::Tensor &tensor, bool written) {
        Pair &pair = pairs[tensor.unsafeGetTensorImpl()];
        pair.device = tensor.is_nested() ? buffer_of(tensor) : tensor;
        pair.written |= written;
        key = tensor.is_nested() ? c10::DispatchKey::NestedTensorCPU : key;
        if (!tensor._is_zerotensor())
            cover(pair.device, written);
    }

    at::Tensor reflect(const at::Tensor &tensor) {
        Pair &pair = pairs[tensor.unsafeGetTensorImpl()];
        if (!pair.host.defined()) {
            pair.host = make_mirror(pair.device);
            originals.emplace(pair.host.unsafeGetTensorImpl(), tensor.unsafeGetTensorImpl());
        }
        return tensor.is_nested() ? nest_like(tensor, pair.host) : pair.host;
    }

    c10::DispatchKey key = c10::DispatchKey::CPU; // That of the mirrors.

    void write_back() {
        for (auto &[impl, region] : regions)
            if (!accelerator && region.written && region.host.data() != region.device.data())
                take_memory(region);
        for (const auto &[impl, pair] : pairs)
            if (pair.written)
                write_back(pair.device, pair.host);
    }

    // Makes one of the call's results the device's.
    at::Tensor adopt(const at::Tensor &result, c10::Device device) {
        if (const auto found = originals.find(result.unsafeGetTensorImpl());
            found != originals.end())
            return pairs[found->second].device;
        TORCH_CHECK_NOT_IMPLEMENTED(result.layout() == at::kStrided && !result.is_quantized(),
                                    "the fatwood device has no sparse or quantized tensors");
        if (result._is_zerotensor())
            return zero_tensor(result.sizes(), result.scalar_type(), device);
        return result.is_nested() ? nest_like(result, adopt_dense(buffer_of(result), device))
                                  : adopt_dense(result, device);
    }

  private:
    struct Region {
        c10::Storage device, host;
        size_t begin = SIZE_MAX, end = 0; // The part of `device` that `host` stands for.
        bool written = false;
    };

    struct Pair {
        at::Tensor device, host;
        bool written = false;
    };

    void cover(const at::Tensor &tensor, bool written) {
        Region &region = regions[tensor.storage().unsafeGetStorageImpl()];
        region.device = tensor.storage();
        region.written |= written;
        if (!accelerator || tensor.numel() == 0)
            return;
        // Elements keep their alignment, on which some kernels' rounding depends.
        region.begin =
            std::min(region.begin, tensor.storage_offset() * tensor.itemsize() / 64 * 64);
        region.end = std::max(region.end, std::min(reach_of(tensor), tensor.storage().nbytes()));
    }

    at::Tensor make_mirror(const at::Tensor &tensor) {
        if (tensor._is_zerotensor())
            return zero_tensor(tensor.sizes(), tensor.scalar_type(), c10::DeviceType::CPU);
        Region &region = regions[tensor.storage().unsafeGetStorageImpl()];
        if (!region.host)
            fetch(region);
        std::optional<c10::InferenceMode> mode;
        if (tensor.is_inference() != c10::InferenceMode::is_enabled())
            mode.emplace(tensor.is_inference());
        at::Tensor mirror = relocate(tensor, region.host, static_cast<int64_t>(region.begin));
        if (!tensor.is_inference())
            mirror.unsafeGetTensorImpl()->set_version_counter(
                tensor.unsafeGetTensorImpl()->version_counter());
        return mirror;
    }

    at::Tensor adopt_dense(const at::Tensor &result, c10::Device device) {
        const c10::Storage &host = result.storage();
        Region &region = by_host[host.unsafeGetStorageImpl()];
        if (!region.device)
            region = {.device = deliver(result, device), .host = host, .begin = 0};
        return relocate(result, region.device, -static_cast<int64_t>(region.begin));
    }

    static c10::DataPtr borrow(const c10::Storage &storage, bool written) {
        void *data = written ? storage.mutable_data() : const_cast<void *>(storage.data());
        return {data, c10::Storage(storage).unsafeReleaseStorageImpl(),
                [](void *owner) {
                    c10::raw::intrusive_ptr::decref(static_cast<c10::StorageImpl *>(owner));
                },
                c10::DeviceType::CPU};
    }

    void fetch(Region &region) {
        const c10::Storage::use_byte_size_t tag;
        c10::Allocator *allocator = c10::GetCPUAllocator();
        region.begin = std::min(region.begin, region.end);
        if (accelerator) {
            const size_t bytes = region.end - region.begin;
            region.host = c10::Storage(tag, static_cast<int64_t>(bytes), allocator, true);
            copy_bytes(region.host.mutable_data(), c10::DeviceType::CPU,
                       static_cast<const char *>(region.device.data()) + region.begin,
                       region.device.device(), bytes);
        } else {
            region.host =
                c10::Storage(tag, region.device.nbytes(), borrow(region.device, region.written),
                             allocator, region.device.resizable());
        }
        by_host.emplace(region.host.unsafeGetStorageImpl(), region);
    }

    // The call has resized an output, and so moved its storage.
    static void take_memory(const Region &region) {
        const size_t bytes = region.host.nbytes();
        region.device.set_data_ptr_noswap(
            DeviceAllocator::adopt(std::move(region.host.mutable_data_ptr()), bytes));
        region.device.set_nbytes(bytes);
        region.host.set_data_ptr_noswap(borrow(region.device, true));
    }

    static void write_back(const at::Tensor &tensor, const at::Tensor &host) {
        c10::TensorImpl *impl = tensor.unsafeGetTensorImpl();
        if (tensor.sizes() != host.sizes() || tensor.strides() != host.strides()) {
            grow_storage(tensor.storage(), at::detail::computeStorageNbytes(
                                               host.sizes(), host.strides(), host.itemsize(),
                                               tensor.storage_offset()));
            impl->set_sizes_and_strides(host.sizes(), host.strides());
        }
        impl->_set_conj(host.is_conj());
        impl->_set_neg(host.is_neg());
        if (tensor.numel() == 0 || tensor.const_data_ptr() == host.const_data_ptr() ||
            (accelerator && copy_bits(tensor, host)))
            return;
        copy_bytes(tensor.mutable_data_ptr(), tensor.device(), host.const_data_ptr(), host.device(),
                   reach_of(tensor) - tensor.storage_offset() * tensor.itemsize());
    }

    static c10::Storage deliver(const at::Tensor &result, c10::Device device) {
        const c10::Storage::use_byte_size_t tag;
        const c10::Storage &host = result.storage();
        DeviceAllocator &allocator = DeviceAllocator::get();
        if (!accelerator && result.use_count() == 1 && host.use_count() == 1)
            return {tag, host.nbytes(),
                    DeviceAllocator::adopt(std::move(host.mutable_data_ptr()), host.nbytes()),
                    &allocator, true};
        c10::Storage storage(tag, host.sym_nbytes(), &allocator, true);
        copy_bytes(storage.mutable_data(), device, host.data(), host.device(), host.nbytes());
        return storage;
    }

    ska::flat_hash_map<const c10::StorageImpl *, Region> regions, by_host;
    ska::flat_hash_map<const c10::TensorImpl *, Pair> pairs;
    ska::flat_hash_map<const c10::TensorImpl *, const c10::TensorImpl *> originals; // Of mirrors.
};

} // namespace fatwood
