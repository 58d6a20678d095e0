// zero_, fill_, copy_ and cat of small dense tensors, as plain stores. PyTorch has such short cuts
// too, and finding a plan would take longer than the work.
#pragma once

#include <ATen/Dispatch.h>
#include <ATen/EmptyTensor.h>
#include <c10/util/accumulate.h>

#include <cstring>

#include "arguments.h"

namespace fatwood {

inline constexpr int64_t most_elements = 32768; // The core shares more among threads.

inline bool has_short_cut(std::string_view name) {
    return name == "zero_" || name == "fill_.Scalar" || name == "copy_" || name == "cat";
}

// The bytes that a tensor is, or 0 unless it is small, dense and wholly within its storage.
inline size_t small_dense_bytes(const at::Tensor &tensor) {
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

// Sets 16 bytes to copies of a number. False if it does not fit, on which PyTorch's paths disagree.
[[gnu::noinline]] inline bool repeat(const at::Scalar &value, at::ScalarType type, char *bytes) {
    try {
        AT_DISPATCH_ALL_TYPES_AND_COMPLEX_AND3(at::kBool, at::kHalf, at::kBFloat16, type, "", [&] {
            std::array<scalar_t, 16 / sizeof(scalar_t)> elements;
            elements.fill(value.to<scalar_t>());
            std::memcpy(bytes, elements.data(), sizeof elements);
        });
        return true;
    } catch (const std::exception &) {
        return false;
    }
}

[[gnu::noinline, gnu::flatten]] inline bool move_bytes(at::Tensor &filled,
                                                       const at::Scalar &value) {
    constexpr size_t most_bytes = 8192; // The core's wider stores gain on more.
    const size_t bytes = small_dense_bytes(filled);
    std::array<char, 16> pattern;
    if (!bytes || bytes > most_bytes || value.isSymbolic() ||
        !repeat(value, filled.scalar_type(), pattern.data()))
        return false;
    char *data = static_cast<char *>(filled.mutable_data_ptr());
    if (!data)
        return false;
    const size_t rest = bytes % pattern.size();
    for (size_t done = 0; done < bytes - rest; done += pattern.size())
        std::memcpy(data + done, pattern.data(), pattern.size());
    std::memcpy(data + bytes - rest, pattern.data(), rest);
    return true;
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

// Whether `piece` is small, row-major, and like `first` but for its size along `axis`.
inline bool joins(const at::Tensor &piece, const at::Tensor &first, int64_t axis) {
    bool alike = small_dense_bytes(piece) && piece.is_contiguous() && piece.const_data_ptr() &&
                 piece.dtype() == first.dtype() && piece.dim() == first.dim();
    for (int64_t each = 0; alike && each < first.dim(); each++)
        alike = each == axis || piece.sizes()[each] == first.sizes()[each];
    return alike;
}

[[gnu::noinline, gnu::flatten]] inline bool
join_bytes(at::Tensor &result, const at::ITensorListRef &list, int64_t axis) {
    constexpr int64_t most_rows = 8; // The core copies narrow pieces down many rows at once.
    if (!list.isUnboxed() || list.empty())
        return false;
    const at::TensorList pieces = list.toUnboxed();
    const at::Tensor &first = pieces[0];
    // The result is row-major if any piece does not look channels-last.
    if (!small_dense_bytes(first) || first.scalar_type() == at::kBool || axis < -first.dim() ||
        axis >= first.dim() || first.suggest_memory_format() != at::MemoryFormat::Contiguous)
        return false;
    axis += axis < 0 ? first.dim() : 0;
    at::DimVector sizes(first.sizes());
    const int64_t rows = c10::multiply_integers(sizes.begin(), sizes.begin() + axis);
    int64_t elements = sizes[axis] = 0;
    for (const at::Tensor &piece : pieces) {
        if (rows > most_rows || !joins(piece, first, axis) ||
            (elements += piece.numel()) > most_elements)
            return false;
        sizes[axis] += piece.sizes()[axis];
    }
    result = at::detail::empty_cpu(sizes, first.scalar_type());
    char *to = static_cast<char *>(result.mutable_data_ptr());
    const size_t pitch = result.nbytes() / rows;
    for (const at::Tensor &piece : pieces) {
        const char *from = static_cast<const char *>(piece.const_data_ptr());
        const size_t length = piece.nbytes() / rows;
        for (int64_t row = 0; row < rows; row++)
            std::memcpy(to + row * pitch, from + row * length, length);
        to += length;
    }
    return true;
}

} // namespace fatwood
