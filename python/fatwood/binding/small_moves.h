// zero_ and copy_ of a small dense tensor, as memset and memcpy. PyTorch has the same short cuts,
// and finding a plan would take several times as long as the work.
#pragma once

#include <cstring>

#include "arguments.h"

namespace fatwood {

// The bytes that a tensor is, or 0 unless it is small, dense and wholly within its storage.
inline size_t small_dense_bytes(const at::Tensor &tensor) {
    constexpr int64_t most_elements = 32768; // The core shares more among threads.
    if (!is_plain(tensor) || !tensor.is_cpu() || tensor.numel() > most_elements ||
        to_dtype(tensor.scalar_type()) == FW_DTYPE_COUNT || !tensor.is_non_overlapping_and_dense())
        return 0;
    const size_t size = tensor.itemsize(), bytes = tensor.numel() * size;
    return tensor.storage_offset() * size + bytes <= tensor.storage().nbytes() ? bytes : 0;
}

// Each returns false, and writes nothing, if the call is not that simple.

[[gnu::noinline, gnu::flatten]] inline bool move_bytes(at::Tensor &zeroed) {
    const size_t bytes = small_dense_bytes(zeroed);
    void *data = bytes ? zeroed.mutable_data_ptr() : nullptr;
    if (data)
        std::memset(data, 0, bytes);
    return data;
}

// A copy of bools also makes each byte 0 or 1.
[[gnu::noinline, gnu::flatten]] inline bool move_bytes(at::Tensor &to, const at::Tensor &from,
                                                       bool /*non_blocking*/) {
    const size_t bytes = small_dense_bytes(to);
    if (!bytes || to.dtype() != from.dtype() || to.scalar_type() == at::kBool ||
        small_dense_bytes(from) != bytes || to.sizes() != from.sizes() ||
        !((to.is_contiguous() && from.is_contiguous()) || to.strides() == from.strides()))
        return false;
    // The output first, since ending its copy-on-write may move the input.
    void *target = to.mutable_data_ptr();
    const void *source = from.const_data_ptr();
    const uintptr_t distance =
        reinterpret_cast<uintptr_t>(target) - reinterpret_cast<uintptr_t>(source);
    if (!target || !source || distance < bytes || -distance < bytes)
        return false;
    std::memcpy(target, source, bytes);
    return true;
}

} // namespace fatwood
