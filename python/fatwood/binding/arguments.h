// ATen's values as fatwood's arguments.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <fatwood/fatwood.h>

#include <array>
#include <optional>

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

// `missing` is how many bytes its storage lacks: a storage can be shrunk under its tensor.
inline bool describe(const at::Tensor &tensor, fw_tensor &described, size_t &missing) {
    missing = 0;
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
    const size_t needed = (last + 1) * tensor.itemsize(), held = tensor.storage().nbytes();
    missing = tensor.numel() > 0 && needed > held ? needed - held : 0;
    return described.dtype != FW_DTYPE_COUNT;
}

// A call's arguments in fatwood's terms. Tensors are borrowed, and the fw_args point into this.
class Arguments {
  public:
    static constexpr size_t capacity = 12;

    void add(const at::Tensor &tensor) { set(count++, tensor); }

    void add(const at::Scalar &number) {
        if (number.isSymbolic() || number.type() == at::kUInt64)
            expressible = false;
        else if (number.isFloatingPoint())
            add(fw_arg_scalar(fw_float(number.toDouble())));
        else if (number.isComplex())
            add(fw_arg_scalar(
                fw_complex(number.toComplexDouble().real(), number.toComplexDouble().imag())));
        else
            add(fw_arg_scalar(number.isBoolean() ? fw_bool(number.toBool())
                                                 : fw_int(number.toLong())));
    }

    void add(int64_t number) { add(fw_arg_scalar(fw_int(number))); }
    void add(bool flag) { add(fw_arg_scalar(fw_bool(flag))); }

    void add(std::optional<double> number) {
        add(number ? fw_arg_scalar(fw_float(*number)) : fw_arg_none());
    }

    // The list must outlive this object.
    void add(at::IntArrayRef list) { add(fw_arg_ints(list.data(), list.size())); }

    void add(const c10::IValue &value) {
        if (value.isTensor()) {
            add(value.toTensor());
        } else if (value.isNone()) {
            add(fw_arg_none());
        } else if (value.isScalar()) {
            add(value.toScalar());
        } else if ((value.isIntList() || value.isBoolList()) &&
                   value.toListRef().size() <= FW_MAX_RANK) {
            // A boxed list is no array of ints, so it is copied to its unused descriptor.
            const c10::ArrayRef<c10::IValue> items = value.toListRef();
            int64_t *ints = descriptors[count].sizes;
            for (size_t i = 0; i < items.size(); i++)
                ints[i] = items[i].isBool() ? items[i].toBool() : items[i].toInt();
            add(at::IntArrayRef(ints, items.size()));
        } else {
            expressible = false;
        }
    }

    [[gnu::noinline]] void set(size_t index, const at::Tensor &tensor) {
        tensors[index] = &tensor;
        args[index] = fw_arg_tensor(&descriptors[index]);
        expressible &= describe(tensor, descriptors[index], missing[index]);
    }

    void allow_resize(size_t index) { descriptors[index].flags |= FW_TENSOR_RESIZABLE; }

    // Whether fatwood has a way to express every value. If not, nothing else here may be read.
    bool valid() const { return expressible; }
    size_t size() const { return count; }
    const fw_arg *data() const { return args.data(); }
    // Null for an argument of another kind.
    const at::Tensor *tensor(size_t index) const { return tensors[index]; }

    // Null if the storage is too short, so that only a call that does not read it runs.
    void *data_of(size_t index) const {
        return missing[index] ? nullptr : const_cast<void *>(tensors[index]->const_data_ptr());
    }

    // Stock's kernels would run off the end.
    void check_storage(size_t index) const {
        TORCH_CHECK(!tensors[index] || !missing[index], "the storage of a tensor of shape ",
                    tensors[index]->sizes(), " is ", missing[index], " bytes too short");
    }

  private:
    void add(fw_arg arg) {
        tensors[count] = nullptr;
        args[count++] = arg;
    }

    std::array<fw_arg, capacity> args;
    std::array<fw_tensor, capacity> descriptors;
    std::array<const at::Tensor *, capacity> tensors;
    std::array<size_t, capacity> missing;
    size_t count = 0;
    bool expressible = true;
};

} // namespace fatwood
