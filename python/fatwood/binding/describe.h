// ATen's values as fatwood's arguments.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <fatwood/fatwood.h>

#include <array>

namespace fatwood {

// Indexed by fw_dtype.
inline constexpr std::array<at::ScalarType, FW_DTYPE_COUNT> scalar_types = {
    at::kBool, at::kByte,     at::kChar,  at::kShort,  at::kInt,          at::kLong,
    at::kHalf, at::kBFloat16, at::kFloat, at::kDouble, at::kComplexFloat, at::kComplexDouble};

// FW_DTYPE_COUNT if fatwood lacks the type.
inline fw_dtype to_dtype(at::ScalarType type) {
    static constexpr auto dtypes = [] {
        std::array<uint8_t, static_cast<size_t>(at::ScalarType::NumOptions)> table{};
        table.fill(FW_DTYPE_COUNT);
        for (size_t dtype = 0; dtype < scalar_types.size(); dtype++)
            table[static_cast<size_t>(scalar_types[dtype])] = dtype;
        return table;
    }();
    return static_cast<fw_dtype>(dtypes[static_cast<size_t>(type)]);
}

// Later releases of PyTorch have no named tensors.
template <class Tensor> bool has_names(const Tensor &tensor) {
    if constexpr (requires { tensor.has_names(); })
        return tensor.has_names();
    else
        return false;
}

// Whether a tensor is no more than its memory, sizes and strides.
inline bool is_plain(const at::Tensor &tensor) {
    return tensor.defined() && tensor.is_cpu() && tensor.layout() == at::kStrided &&
           tensor.has_storage() && !tensor.is_nested() && !tensor.is_conj() && !tensor.is_neg() &&
           !tensor._is_zerotensor() && !has_names(tensor);
}

inline bool describe(const at::Tensor &tensor, fw_tensor &described) {
    if (!is_plain(tensor) || tensor.dim() > FW_MAX_RANK)
        return false;
    const at::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
    described.dtype = to_dtype(tensor.scalar_type());
    described.rank = static_cast<int32_t>(sizes.size());
    described.flags = tensor.unsafeGetTensorImpl()->is_wrapped_number() ? FW_TENSOR_NUMBER : 0;
    int64_t last = tensor.storage_offset();
    for (size_t axis = 0; axis < sizes.size(); axis++) {
        described.sizes[axis] = sizes[axis];
        described.strides[axis] = strides[axis];
        last += (sizes[axis] - 1) * strides[axis];
    }
    // A storage can be shrunk under its tensor, and stock's kernels then run off its end.
    const size_t needed = (last + 1) * tensor.itemsize(), held = tensor.storage().nbytes();
    TORCH_CHECK(tensor.numel() == 0 || needed <= held, "a tensor of shape ", sizes, " needs ", needed,
                " bytes of storage, but its storage has ", held);
    return described.dtype != FW_DTYPE_COUNT;
}

// A call's arguments in fatwood's terms. They point into this object.
class Arguments {
  public:
    static constexpr size_t capacity = 12;

    // False if fatwood has no way to express one of the values.
    bool read(c10::ArrayRef<c10::IValue> values) {
        count = values.size();
        for (size_t i = 0; i < count; i++)
            if (i == capacity || !read(values[i], args[i], room[i]))
                return false;
        return true;
    }

    void allow_resize(size_t index) { room[index].flags |= FW_TENSOR_RESIZABLE; }
    const fw_arg *data() const { return args.data(); }
    size_t size() const { return count; }

  private:
    // A list of ints takes the place of the descriptor's sizes.
    static bool read(const c10::IValue &value, fw_arg &arg, fw_tensor &room) {
        if (value.isTensor()) {
            arg = fw_arg_tensor(&room);
            return describe(value.toTensor(), room);
        }
        if (value.isNone()) {
            arg = fw_arg_none();
        } else if (value.isDouble()) {
            arg = fw_arg_scalar(fw_float(value.toDouble()));
        } else if (value.isInt()) {
            arg = fw_arg_scalar(fw_int(value.toInt()));
        } else if (value.isBool()) {
            arg = fw_arg_scalar(fw_bool(value.toBool()));
        } else if (value.isComplexDouble()) {
            const c10::complex<double> number = value.toComplexDouble();
            arg = fw_arg_scalar(fw_complex(number.real(), number.imag()));
        } else if (value.isIntList() && value.toListRef().size() <= FW_MAX_RANK) {
            size_t length = 0;
            for (const c10::IValue &item : value.toListRef())
                room.sizes[length++] = item.toInt();
            arg = fw_arg_ints(room.sizes, length);
        } else {
            return false;
        }
        return true;
    }

    std::array<fw_arg, capacity> args;
    std::array<fw_tensor, capacity> room;
    size_t count = 0;
};

} // namespace fatwood
