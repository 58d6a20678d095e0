// Making a tensor of any layout again, from memory on the other side: the device's or the host's.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/NestedTensorImpl.h>
#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/quantized/QTensorImpl.h>

#include <array>
#include <vector>

namespace fatwood {

// The dispatcher's kinds of tensor, in the order in which they decide a call's kernel.
inline constexpr std::array tensor_kinds = {c10::DispatchKey::NestedTensor,
                                            c10::DispatchKey::SparseCsr, c10::DispatchKey::Sparse,
                                            c10::DispatchKey::Quantized, c10::DispatchKey::Dense};

inline c10::DispatchKey key_on(c10::DeviceType side, c10::DispatchKey kind) {
    using Bit = c10::BackendComponent;
    return c10::toRuntimePerBackendFunctionalityKey(kind, side == c10::kCPU ? Bit::CPUBit
                                                                            : Bit::PrivateUse1Bit);
}

inline c10::DispatchKey key_on(c10::DeviceType side, c10::DispatchKeySet keys) {
    for (const c10::DispatchKey kind : tensor_kinds)
        if (keys.has(kind))
            return key_on(side, kind);
    return key_on(side, c10::DispatchKey::Dense);
}

// A view may have put the scales of its channels on the device.
inline at::QuantizerPtr quantizer_on_host(const at::Tensor &tensor) {
    const auto *own = dynamic_cast<at::PerChannelAffineQuantizer *>(tensor.quantizer().get());
    if (!own || (own->scales().is_cpu() && own->zero_points().is_cpu()))
        return tensor.quantizer();
    return at::make_per_channel_affine_quantizer(own->scales().cpu(), own->zero_points().cpu(),
                                                 own->axis(), own->scalar_type());
}

// The same tensor in another storage, whose start is `shift` bytes later.
inline at::Tensor relocate(const at::Tensor &tensor, c10::Storage storage, int64_t shift) {
    const c10::DispatchKeySet keys(key_on(storage.device_type(), tensor.key_set()));
    at::Tensor moved =
        tensor.is_quantized()
            ? at::detail::make_tensor<at::QTensorImpl>(std::move(storage), keys, tensor.dtype(),
                                                       quantizer_on_host(tensor))
            : at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, tensor.dtype());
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
        {key_on(device.type(), c10::DispatchKey::Dense), c10::DispatchKey::ZeroTensor});
    const size_t bytes = at::detail::computeStorageNbytesContiguous(sizes, c10::elementSize(type));
    at::Tensor zeros = at::detail::make_tensor<c10::TensorImpl>(
        c10::Storage(c10::Storage::use_byte_size_t(), bytes, c10::DataPtr(nullptr, device)), keys,
        c10::scalarTypeToTypeMeta(type));
    zeros.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
    return zeros;
}

// The dense tensors of which a sparse or nested one is made. A nested one's sizes stay on the host.
using Members = std::vector<at::Tensor>;

inline at::SparseTensorImpl *as_coo(const at::Tensor &tensor) {
    return static_cast<at::SparseTensorImpl *>(tensor.unsafeGetTensorImpl());
}

inline at::SparseCsrTensorImpl *as_compressed(const at::Tensor &tensor) {
    return static_cast<at::SparseCsrTensorImpl *>(tensor.unsafeGetTensorImpl());
}

inline Members members_of(const at::Tensor &tensor) {
    if (tensor.is_nested())
        return {at::native::get_nested_tensor_impl(tensor)->get_unsafe_storage_as_tensor()};
    if (tensor.layout() == at::kStrided)
        return {};
    if (tensor.is_sparse())
        return {as_coo(tensor)->indices(), as_coo(tensor)->values()};
    const at::SparseCsrTensorImpl *impl = as_compressed(tensor);
    return {impl->compressed_indices(), impl->plain_indices(), impl->values()};
}

// Gives a sparse tensor these members, and all else that `like` has.
inline void set_members(const at::Tensor &tensor, const at::Tensor &like, const Members &members) {
    const at::AutoDispatchBelowAutograd below;
    if (!tensor.is_sparse())
        return as_compressed(tensor)->set_member_tensors(members[0], members[1], members[2],
                                                         like.sizes());
    const at::SparseTensorImpl *model = as_coo(like);
    as_coo(tensor)->raw_resize_(model->sparse_dim(), model->dense_dim(), like.sizes());
    as_coo(tensor)->set_indices_and_values_unsafe(members[0], members[1]);
    as_coo(tensor)->set_coalesced(model->coalesced());
}

// The members' device must be the current one.
inline at::Tensor assemble(const at::Tensor &like, const Members &members) {
    if (like.is_nested()) {
        const at::native::NestedTensorImpl *model = at::native::get_nested_tensor_impl(like);
        return at::detail::make_tensor<at::native::NestedTensorImpl>(
            members[0], model->get_nested_sizes(), model->get_nested_strides(),
            model->get_storage_offsets());
    }
    const c10::Device device = members[0].device();
    const c10::DispatchKeySet keys(key_on(device.type(), like.key_set()));
    at::Tensor made = like.is_sparse()
                          ? at::detail::make_tensor<at::SparseTensorImpl>(keys, like.dtype())
                          : at::detail::make_tensor<at::SparseCsrTensorImpl>(
                                keys, device, like.layout(), like.dtype());
    set_members(made, like, members);
    return made;
}

} // namespace fatwood
