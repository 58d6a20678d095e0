// ATen's values as fatwood's arguments.
#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <fatwood/fatwood.h>

#include <array>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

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

inline void draw_words(void *context, uint32_t *words, size_t count) {
    at::CPUGeneratorImpl &generator = *static_cast<at::CPUGeneratorImpl *>(context);
    const std::lock_guard lock(generator.mutex_);
    for (size_t i = 0; i < count; i++)
        words[i] = generator.random();
}

// A call's arguments in fatwood's terms. Tensors are borrowed, and the fw_args point into this.
class Arguments {
  public:
    // This lives on the stack, of which a thread may have only 32 KiB. The masks that have a bit
    // for each argument are as wide as its capacity.
    static constexpr size_t capacity = 32, usual_tensors = 6, most_ints = 3 * size_t{FW_MAX_RANK};

    // Each tensor among the arguments, in order, whether it is alone or in a list.
    struct Entry {
        const at::Tensor *tensor;
        size_t argument;
        size_t missing; // The bytes that its storage lacks.

        // Null if the storage is too short, so that only a call that does not read it runs.
        void *data() const {
            return missing || !tensor->defined() ? nullptr
                                                 : const_cast<void *>(tensor->const_data_ptr());
        }

        // Stock's kernels would run off the end.
        void check_storage() const {
            TORCH_CHECK(!missing, "the storage of a tensor of shape ", tensor->sizes(), " is ",
                        missing, " bytes too short");
        }
    };

    Arguments() {} // Defaulting it could zero the arrays.
    Arguments(const Arguments &) = delete;

    // It must come first, if there may be more tensors than usual.
    void reserve(size_t tensors) {
        if (tensors <= usual_tensors)
            return;
        more_descriptors.reset(descriptors = new fw_tensor[tensors]);
        more_entries.reset(entries = new Entry[tensors]);
    }

    [[gnu::noinline]] void add(const at::Tensor &tensor) {
        add(tensor.defined() ? fw_arg_tensor(append(tensor)) : fw_arg_none());
    }

    [[gnu::noinline]] void add(const at::Scalar &number) { add(fw_arg_scalar(convert(number))); }

    void add(int64_t number) { add(fw_arg_scalar(fw_int(number))); }
    void add(bool flag) { add(fw_arg_scalar(fw_bool(flag))); }
    void add(double number) { add(fw_arg_scalar(fw_float(number))); }

    void add(at::ScalarType type) { add(fw_arg_dtype(to_dtype(type))); }

    // A list or text must outlive this object.
    void add(at::IntArrayRef list) { add(fw_arg_ints(list.data(), list.size())); }

    void add(std::string_view text) {
        fw_arg arg = fw_arg_text(nullptr);
        arg.as.text = {text.data(), text.size()};
        add(arg);
    }

    template <class T> void add(const std::optional<T> &value) {
        if (value)
            add(*value);
        else
            add(fw_arg_none());
    }

    void add(const c10::IValue &value) {
        if (value.isTensor())
            add(value.toTensor());
        else if (value.isNone())
            add(fw_arg_none());
        else if (value.isScalar())
            add(value.toScalar());
        else if (value.isString())
            add(std::string_view(value.toStringRef()));
        else if (value.isTensorList() || value.isOptionalTensorList())
            add_tensors(value.toListRef(), !value.isTensorList());
        else if (value.isIntList() || value.isBoolList())
            add_ints(value.toListRef());
        else if (value.isList())
            add_scalars(value.toListRef());
        else if (value.isGenerator() && value.toGenerator().device().is_cpu())
            add(fw_arg_generator({draw_words, value.toGenerator().get<at::CPUGeneratorImpl>()}));
        else
            expressible = false;
    }

    // Describes an entry again, as this tensor.
    void set(size_t entry, const at::Tensor &tensor) {
        entries[entry].tensor = &tensor;
        expressible &= describe(tensor, descriptors[entry], entries[entry].missing);
    }

    void mark_host_tensors() {
        for (size_t i = 0; i < entry_count; i++)
            if (entries[i].tensor->defined() && entries[i].tensor->is_cpu())
                descriptors[i].flags |= FW_TENSOR_ON_HOST;
    }

    void allow_resize(size_t entry) { descriptors[entry].flags |= FW_TENSOR_RESIZABLE; }

    // Whether fatwood has a way to express every value. If not, only tensors() may be read.
    bool valid() const { return expressible; }
    bool has_lists() const { return listed; }
    size_t size() const { return count; }
    const fw_arg *data() const { return args.data(); }
    c10::ArrayRef<Entry> tensors() const { return {entries, entry_count}; }

  private:
    void add(fw_arg arg) { args[count++] = arg; }

    const fw_tensor *append(const at::Tensor &tensor) {
        entries[entry_count].argument = count;
        set(entry_count, tensor);
        return &descriptors[entry_count++];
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

    void append_none() {
        static const at::Tensor none;
        entries[entry_count] = {&none, count, 0};
        descriptors[entry_count++] = {.flags = FW_TENSOR_ABSENT};
    }

    void add_tensors(c10::ArrayRef<c10::IValue> items, bool optional) {
        listed = true;
        for (const c10::IValue &item : items) {
            if (optional && (item.isNone() || !item.toTensor().defined()))
                append_none();
            else
                append(item.toTensor());
        }
        add(fw_arg_tensors(descriptors + entry_count - items.size(), items.size()));
    }

    // A boxed list is no array of ints.
    void add_ints(c10::ArrayRef<c10::IValue> items) {
        expressible &= items.size() <= FW_MAX_RANK && int_count + items.size() <= most_ints;
        add(fw_arg_ints(ints.data() + int_count, items.size()));
        for (size_t i = 0; i < items.size() && expressible; i++)
            ints[int_count++] = items[i].isBool() ? items[i].toBool() : items[i].toInt();
    }

    // No operator has two such lists.
    void add_scalars(c10::ArrayRef<c10::IValue> items) {
        for (const c10::IValue &item : items) {
            expressible &= item.isScalar();
            scalars.push_back(expressible ? convert(item.toScalar()) : fw_int(0));
        }
        add(fw_arg_scalars(scalars.data(), scalars.size()));
    }

    size_t count = 0, entry_count = 0, int_count = 0;
    bool expressible = true, listed = false;
    std::unique_ptr<fw_tensor[]> more_descriptors;
    std::unique_ptr<Entry[]> more_entries;
    std::vector<fw_scalar> scalars;
    std::array<fw_arg, capacity> args;
    std::array<Entry, usual_tensors> usual_entries;
    std::array<fw_tensor, usual_tensors> usual_descriptors;
    Entry *entries = usual_entries.data();
    fw_tensor *descriptors = usual_descriptors.data();
    std::array<int64_t, most_ints> ints;
};

} // namespace fatwood
