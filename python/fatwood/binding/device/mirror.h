// A device's tensors as CPU tensors, for the length of one call.
//
// On the built-in back end a mirror is the very same memory. Otherwise the part of each storage
// that the call uses is copied out, once, so that tensors which share memory still do.
#pragma once

#include <ATen/EmptyTensor.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/flat_hash_map.h>

#include "../arguments.h"
#include "../threads.h"
#include "layouts.h"
#include "memory.h"

namespace fatwood {

inline bool is_on_device(const at::Tensor &tensor) {
    return tensor.defined() && tensor.is_privateuseone();
}

inline std::optional<c10::Device> named_device(std::span<const c10::IValue> values) {
    const auto found = std::ranges::find_if(values, &c10::IValue::isDevice);
    return found == values.end() ? std::nullopt : std::optional(found->toDevice());
}

// Which of the back end's devices a call is for: the one that it names, or else its first tensor's.
inline c10::Device device_of(std::span<const c10::IValue> values) {
    std::optional<c10::Device> device = named_device(values);
    if (device && device->type() != device_type)
        device.reset();
    for (const c10::IValue &value : values)
        each_tensor(value, [&](const at::Tensor &tensor) {
            if (!device && is_on_device(tensor))
                device = tensor.device();
        });
    return resolve(device.value_or(device_type));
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

class Mirror {
  public:
    // Every argument must be added before any is reflected.
    void add(const c10::IValue &argument, bool written) {
        each_tensor(argument, [&](const at::Tensor &tensor) {
            if (is_on_device(tensor))
                for (const at::Tensor &member : Members(add_pair(tensor, written).members))
                    add_pair(member, written);
        });
    }

    void reflect(c10::IValue &argument) {
        change_tensors(argument, [&](const at::Tensor &tensor) {
            if (!is_on_device(tensor))
                return tensor;
            Members mirrors = pairs.at(tensor.unsafeGetTensorImpl()).members;
            for (at::Tensor &member : mirrors)
                member = host_of(member, {});
            return host_of(tensor, mirrors);
        });
    }

    void write_back() {
        for (auto &[impl, region] : regions)
            if (!accelerator && region.written && region.host.data() != region.device.data())
                take_memory(region);
        for (const auto &[impl, pair] : pairs)
            if (pair.written && pair.members.empty())
                write_back(pair.device, pair.host);
        for (const auto &[impl, pair] : pairs)
            if (pair.written && pair.device.layout() != at::kStrided)
                write_back_sparse(pair);
    }

    // Makes the tensors among a call's results the device's.
    void adopt(c10::IValue &result, c10::Device device) {
        change_tensors(result, [&](const at::Tensor &tensor) {
            return tensor.defined() && !is_on_device(tensor) ? adopt(tensor, device) : tensor;
        });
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
        Members members; // The device's, if it has any.
    };

    const Pair &add_pair(const at::Tensor &tensor, bool written) {
        Pair &pair = pairs[tensor.unsafeGetTensorImpl()];
        if (!pair.device.defined())
            pair = {.device = tensor, .members = members_of(tensor)};
        pair.written |= written;
        if (pair.members.empty() && !tensor._is_zerotensor())
            cover(tensor, written);
        return pair;
    }

    // `mirrors` are those of its members.
    at::Tensor host_of(const at::Tensor &tensor, const Members &mirrors) {
        Pair &pair = pairs.at(tensor.unsafeGetTensorImpl());
        if (pair.host.defined())
            return pair.host;
        std::optional<c10::InferenceMode> mode;
        if (tensor.is_inference() != c10::InferenceMode::is_enabled())
            mode.emplace(tensor.is_inference());
        pair.host = mirrors.empty() ? make_mirror(tensor) : assemble(tensor, mirrors);
        // Some kernels work out what their backward needs only if there will be one.
        if (tensor.requires_grad())
            pair.host.set_requires_grad(true);
        originals.emplace(pair.host.unsafeGetTensorImpl(), tensor.unsafeGetTensorImpl());
        return pair.host;
    }

    // Null unless it is a mirror.
    const at::Tensor *original_of(const at::Tensor &tensor) const {
        const auto found = originals.find(tensor.unsafeGetTensorImpl());
        return found == originals.end() ? nullptr : &pairs.at(found->second).device;
    }

    at::Tensor adopt(const at::Tensor &result, c10::Device device) {
        if (const at::Tensor *original = original_of(result))
            return *original;
        TORCH_CHECK_NOT_IMPLEMENTED(!result.is_mkldnn(),
                                    "the fatwood device has no mkldnn tensors");
        if (result._is_zerotensor())
            return zero_tensor(result.sizes(), result.scalar_type(), device);
        Members members = members_of(result);
        for (at::Tensor &member : members)
            member = original_of(member) ? *original_of(member) : adopt_dense(member, device);
        return members.empty() ? adopt_dense(result, device) : assemble(result, members);
    }

    // A new member may be a view of an old one's storage, beyond what has been written back.
    void write_back_sparse(const Pair &pair) {
        Members members = members_of(pair.host);
        for (at::Tensor &member : members)
            member = adopt(original_of(member) ? member : member.clone(), pair.device.device());
        set_members(pair.device, pair.host, members);
    }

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
        if (tensor.is_quantized())
            at::get_qtensorimpl(tensor)->set_quantizer_(host.quantizer());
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
