// ATen's values as fatwood's arguments.
#pragma once

#include <ATen/core/IListRef.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <fatwood/fatwood.h>

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "generators.h"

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
    return tensor.defined() && (tensor.is_cpu() || tensor.is_cuda() || tensor.is_privateuseone()) &&
           tensor.layout() == at::kStrided && tensor.has_storage() && !tensor.is_nested() &&
           !tensor.is_conj() && !tensor.is_neg() && !tensor._is_zerotensor() && !has_names(tensor);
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
    described.data = missing ? nullptr : const_cast<void *>(tensor.const_data_ptr());
    return described.dtype != FW_DTYPE_COUNT;
}

// A list whose items never move, and are not initialised. The usual few need no allocation.
template <class T, size_t usual> class FixedList {
  public:
    FixedList() {} // Defaulting it could zero the array.
    FixedList(const FixedList &) = delete;

    // It must come first, if there may be more items than usual.
    void reserve(size_t most) {
        if (most > usual)
            more.reset(items = new T[most]);
    }

    T &append() { return items[count++]; }
    T &operator[](size_t index) { return items[index]; }
    size_t size() const { return count; }
    T *data() const { return items; }
    T *end() const { return items + count; }

  private:
    std::unique_ptr<T[]> more;
    size_t count = 0;
    std::array<T, usual> nearby;
    T *items = nearby.data();
};

// What only the schema says of a boxed argument.
enum class Kind : uint8_t { other, dtype, tensors, optional_tensors, ints, scalars, generator };

inline Kind kind_of(const c10::Argument &argument) {
    const std::string type = argument.type()->str();
    if (argument.real_type()->str().starts_with("ScalarType"))
        return Kind::dtype;
    if (type.starts_with("Generator"))
        return Kind::generator;
    if (type.find('[') == std::string::npos)
        return Kind::other;
    if (type.starts_with("Tensor"))
        return type.starts_with("Tensor?") ? Kind::optional_tensors : Kind::tensors;
    return type.starts_with("int") || type.starts_with("bool") ? Kind::ints : Kind::scalars;
}

// A call's arguments in fatwood's terms. Tensors are borrowed, and the fw_args point into this.
class Arguments {
  public:
    // This lives on the stack, of which a thread may have only 32 KiB.
    static constexpr size_t usual_arguments = 16, usual_tensors = 6, usual_ints = 32;

    // Each tensor among the arguments, in order, whether it is alone or in a list.
    struct Entry {
        const at::Tensor *tensor;
        size_t missing; // The bytes that its storage lacks.
        uint32_t argument;
        bool updated; // The call writes it, although it is no output.

        // Null if the storage is too short, so that only a call that does not read it runs.
        void *data() const {
            return missing || !tensor->defined() ? nullptr
                                                 : const_cast<void *>(tensor->const_data_ptr());
        }

        // Stock's kernels would run off the end.
        void check_storage() const {
            if (missing)
                refuse_storage();
        }

        [[gnu::noinline]] void refuse_storage() const {
            TORCH_CHECK(false, "the storage of a tensor of shape ", tensor->sizes(), " is ",
                        missing, " bytes too short");
        }
    };

    Arguments() {} // Defaulting it could zero the arrays.
    Arguments(const Arguments &) = delete;

    // A whole boxed call.
    void add_all(const c10::IValue *values, std::span<const Kind> kinds) {
        size_t tensor_count = 0, int_count = 0, scalar_count = 0;
        for (size_t i = 0; i < kinds.size(); i++) {
            if (!values[i].isList())
                tensor_count += values[i].isTensor();
            else if (kinds[i] == Kind::ints)
                int_count += values[i].toListRef().size();
            else if (kinds[i] == Kind::scalars)
                scalar_count += values[i].toListRef().size();
            else
                tensor_count += values[i].toListRef().size();
        }
        args.reserve(kinds.size());
        reserve_tensors(tensor_count);
        ints.reserve(int_count);
        scalars.reserve(scalar_count);
        for (size_t i = 0; i < kinds.size(); i++)
            values[i].isList() ? add_list(values[i].toListRef(), kinds[i])
                               : add_boxed(values[i], kinds[i]);
    }

    // The first argument of cat, whose only other tensor is `out`.
    [[gnu::noinline, gnu::flatten]] void add(const at::ITensorListRef &list) {
        listed = true;
        reserve_tensors(list.size() + 1);
        for (const at::Tensor &item : list)
            append(item);
        add(fw_arg_tensors(descriptors.data(), descriptors.size()));
    }

    [[gnu::noinline]] void add(const at::Tensor &tensor) {
        add(tensor.defined() ? fw_arg_tensor(append(tensor)) : fw_arg_none());
    }

    [[gnu::noinline, gnu::flatten]] void add(const at::Scalar &number) {
        add(fw_arg_scalar(convert(number)));
    }

    [[gnu::noinline]] void add(int64_t number) { add(fw_arg_scalar(fw_int(number))); }
    [[gnu::noinline]] void add(bool flag) { add(fw_arg_scalar(fw_bool(flag))); }
    void add(double number) { add(fw_arg_scalar(fw_float(number))); }

    void add(at::ScalarType type) { add(fw_arg_dtype(to_dtype(type))); }

    // A list or text must outlive this object.
    [[gnu::noinline]] void add(at::IntArrayRef list) { add(fw_arg_ints(list.data(), list.size())); }

    void add(std::string_view text) {
        fw_arg arg = fw_arg_text(nullptr);
        arg.as.text = {text.data(), text.size()};
        add(arg);
    }

    template <class T> [[gnu::noinline]] void add(const std::optional<T> &value) {
        if (value)
            add(*value);
        else
            add(fw_arg_none());
    }

    // Describes an entry again, as this tensor.
    void set(size_t entry, const at::Tensor &tensor) {
        entries[entry].tensor = &tensor;
        expressible &= describe(tensor, descriptors[entry], entries[entry].missing);
    }

    void mark_host_tensors() {
        for (size_t i = 0; i < entries.size(); i++)
            if (entries[i].tensor->defined() && entries[i].tensor->is_cpu())
                descriptors[i].flags |= FW_TENSOR_ON_HOST;
    }

    void allow_resize(size_t entry) { descriptors[entry].flags |= FW_TENSOR_RESIZABLE; }

    void mark_updated(size_t entry) { entries[entry].updated = true; }

    // Whether fatwood has a way to express every value. If not, only tensors() may be read.
    bool valid() const { return expressible; }
    bool has_lists() const { return listed; }
    size_t size() const { return args.size(); }
    const fw_arg *data() const { return args.data(); }
    c10::ArrayRef<Entry> tensors() const { return {entries.data(), entries.size()}; }

  private:
    void add(fw_arg arg) { args.append() = arg; }

    void reserve_tensors(size_t count) {
        descriptors.reserve(count);
        entries.reserve(count);
    }

    fw_tensor &append_entry(const at::Tensor &tensor) {
        entries.append() = {&tensor, 0, static_cast<uint32_t>(args.size()), false};
        return descriptors.append();
    }

    [[gnu::noinline, gnu::flatten]] const fw_tensor *append(const at::Tensor &tensor) {
        const fw_tensor &described = append_entry(tensor);
        set(entries.size() - 1, tensor);
        return &described;
    }

    fw_scalar convert(const at::Scalar &number) {
        if (number.isSymbolic() || number.type() == at::kUInt64) {
            expressible = false;
            return fw_int(0);
        }
        if (number.isFloatingPoint())
            return fw_float(number.toDouble());
        if (number.isComplex())
            return fw_complex(number.toComplexDouble().real(), number.toComplexDouble().imag());
        return number.isBoolean() ? fw_bool(number.toBool()) : fw_int(number.toLong());
    }

    void add_boxed(const c10::IValue &value, Kind kind) {
        if (value.isTensor())
            return add(value.toTensor());
        if (value.isScalar())
            return kind == Kind::dtype ? add(value.toScalarType()) : add(value.toScalar());
        if (value.isString())
            return add(std::string_view(value.toStringRef()));
        if (kind == Kind::generator)
            return add_generator(value.isNone() ? at::detail::getDefaultCPUGenerator()
                                                : value.toGenerator());
        expressible &= value.isNone();
        add(fw_arg_none());
    }

    // No operator takes two.
    void add_generator(const at::Generator &generator) {
        if (!generator.defined() || !generator.device().is_cpu()) {
            expressible = false;
            return add(fw_arg_none());
        }
        lender = lender_of(generator);
        add(fw_arg_generator(fw_lent_generator(&lender)));
    }

    void add_list(c10::ArrayRef<c10::IValue> items, Kind kind) {
        if (kind == Kind::ints)
            return add_ints(items);
        if (kind == Kind::scalars)
            return add_scalars(items);
        static const at::Tensor none;
        const fw_tensor *first = descriptors.end();
        listed = true;
        for (const c10::IValue &item : items) {
            if (kind == Kind::optional_tensors && (item.isNone() || !item.toTensor().defined()))
                append_entry(none) = {.flags = FW_TENSOR_ABSENT};
            else
                append(item.toTensor());
        }
        add(fw_arg_tensors(first, items.size()));
    }

    // A boxed list is no array of ints, and its items may be symbolic.
    void add_ints(c10::ArrayRef<c10::IValue> items) {
        add(fw_arg_ints(ints.end(), items.size()));
        for (const c10::IValue &item : items) {
            expressible &= item.isInt() || item.isBool();
            if (expressible)
                ints.append() = item.isBool() ? item.toBool() : item.toInt();
        }
    }

    void add_scalars(c10::ArrayRef<c10::IValue> items) {
        add(fw_arg_scalars(scalars.end(), items.size()));
        for (const c10::IValue &item : items) {
            expressible &= item.isScalar();
            if (expressible)
                scalars.append() = convert(item.toScalar());
        }
    }

    bool expressible = true, listed = false;
    FixedList<fw_arg, usual_arguments> args;
    FixedList<Entry, usual_tensors> entries;
    FixedList<fw_tensor, usual_tensors> descriptors;
    FixedList<int64_t, usual_ints> ints;
    FixedList<fw_scalar, 1> scalars;
    fw_twister_lender lender;
};

} // namespace fatwood
