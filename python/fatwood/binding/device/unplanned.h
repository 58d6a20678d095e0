// A back end's kernel for a call that the core cannot plan. PyTorch's meta kernel checks the call
// and gives its results' shapes, unless the back end adds its own outputs.
#pragma once

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>

#include "../kernel.h"
#include "mirror.h"

namespace fatwood {

// What an operator's functional, in-place and out forms have in common.
inline std::string inputs_of(const c10::FunctionSchema &schema) {
    std::string text = schema.name();
    if (text.ends_with('_') && !text.ends_with("__"))
        text.pop_back();
    for (const c10::Argument &argument : schema.arguments())
        if (!argument.is_out())
            text += " " + argument.type()->str() + " " + argument.name();
    return text;
}

struct UnplannedKernel {
    std::string text; // With its namespace.
    c10::OperatorName name;
    const fw_backend_kernel *row;
};

// It is first called once the back end is open. Never destroyed, as routes are made during exit.
inline const std::vector<UnplannedKernel> &unplanned_kernels() {
    static const auto *all = [] {
        auto *found = new std::vector<UnplannedKernel>;
        while (const fw_backend_kernel *row = fw_unplanned_kernel(accelerator, found->size())) {
            const std::string text =
                c10::str(std::strstr(row->name, "::") ? "" : "aten::", row->name);
            found->push_back({text, torch::jit::parseName(text), row});
        }
        return found;
    }();
    return *all;
}

inline const fw_backend_kernel *find_unplanned_kernel(const c10::FunctionSchema &schema) {
    const fw_backend_kernel *found = nullptr;
    for (const auto &[text, name, kernel] : unplanned_kernels()) {
        if (name == schema.operator_name())
            return kernel;
        if (!name.name.starts_with(schema.name()) && !schema.name().starts_with(name.name))
            continue;
        const auto other = c10::Dispatcher::singleton().findSchema(name);
        found = other && inputs_of(other->schema()) == inputs_of(schema) ? kernel : found;
    }
    return found;
}

class UnplannedCall : fw_launch {
  public:
    UnplannedCall(const fw_backend_kernel *own, const c10::OperatorHandle &op, c10::Stack *stack,
                  c10::Device device)
        : fw_launch{.kernel = own}, op(op), schema(op.schema()), stack(stack),
          values(torch::jit::last(*stack, schema.arguments().size()).vec()), place(device) {}

    // Replaces the arguments on the stack with the results, or else says why not.
    bool run(std::string &reason) {
        const bool adds = kernel->flags & FW_KERNEL_ADDS_OUTPUTS;
        const bool in_place =
            !values.empty() && is_written(schema.arguments()[0]) && !schema.arguments()[0].is_out();
        if (adds && in_place && !schema.returns().empty())
            results = {values[0]};
        if (!adds && !make_results()) {
            reason = "PyTorch cannot tell its results' shapes, so the kernel must add its outputs";
            return false;
        }
        add_output = adds ? append : nullptr;
        if (!launch(reason))
            return false;
        for (const auto &[tensor, stand_in] : written)
            if (!tensor.is_same(stand_in))
                tensor.copy_(stand_in);
        if (adds && !in_place)
            collect_added();
        torch::jit::drop(*stack, values.size());
        stack->insert(stack->end(), results.begin(), results.end());
        return true;
    }

  private:
    using Pairs = std::vector<std::pair<at::Tensor, at::Tensor>>;

    static const at::Tensor *partner(const Pairs &pairs, const at::Tensor &tensor) {
        for (const auto &[first, second] : pairs)
            if (first.is_same(tensor))
                return &second;
        return nullptr;
    }

    static at::Tensor empty_like(const at::Tensor &tensor, c10::Device device) {
        return at::empty_strided(tensor.sizes(), tensor.strides(), tensor.options().device(device));
    }

    bool make_results() {
        Pairs originals;
        results = values;
        for (c10::IValue &value : results) {
            change_tensors(value, [&](const at::Tensor &tensor) {
                if (!is_on_device(tensor))
                    return tensor;
                return originals.emplace_back(empty_like(tensor, c10::kMeta), tensor).first;
            });
            if (value.isDevice())
                value = c10::Device(c10::kMeta);
            if (value.isGenerator())
                value = c10::IValue();
        }
        try {
            op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::Meta), &results);
        } catch (const c10::NotImplementedError &) {
            return false;
        }
        for (const auto &[meta, tensor] : originals)
            if (meta.sizes() != tensor.sizes())
                tensor.resize_(meta.sizes(), meta.suggest_memory_format());
        for (c10::IValue &result : results)
            change_tensors(result, [&](const at::Tensor &meta) {
                const at::Tensor *given = partner(originals, meta);
                return given ? *given : meta.defined() ? empty_like(meta, place) : meta;
            });
        return true;
    }

    bool shares_memory(const at::Tensor &tensor) const {
        int aliases = 0;
        for (const c10::IValue &value : values)
            each_tensor(value,
                        [&](const at::Tensor &each) { aliases += each.is_alias_of(tensor); });
        return aliases > 1 || at::has_internal_overlap(tensor) == at::MemOverlap::Yes;
    }

    bool suits_flags(const at::Tensor &tensor) const {
        if (kernel->flags & FW_KERNEL_AS_GIVEN)
            return true;
        return is_on_device(tensor) &&
               (tensor.is_contiguous() || !(kernel->flags & FW_KERNEL_CONTIGUOUS));
    }

    // The tensor itself, or a copy if the kernel could not take it as it is.
    at::Tensor present(const at::Tensor &tensor, bool is_output) {
        if (const at::Tensor *seen = is_output ? partner(written, tensor) : nullptr)
            return *seen;
        const bool suits =
            !tensor.defined() || (suits_flags(tensor) && !(is_output && shares_memory(tensor)));
        at::Tensor seen =
            suits ? tensor
                  : at::empty(tensor.sizes(), tensor.options().device(place)).copy_(tensor);
        if (is_output)
            written.emplace_back(tensor, seen);
        return seen;
    }

    bool describe_output(const at::Tensor &tensor) {
        size_t missing = 0;
        fw_tensor &output = described.emplace_back(fw_tensor{.flags = FW_TENSOR_ABSENT});
        outputs = described.data();
        output_count = described.size();
        return !tensor.defined() || (describe(tensor, output, missing) && !missing);
    }

    bool launch(std::string &reason) {
        c10::Stack inputs;
        std::vector<Kind> kinds;
        for (size_t i = 0; i < values.size() && !schema.arguments()[i].is_out(); i++) {
            kinds.push_back(kind_of(schema.arguments()[i]));
            change_tensors(inputs.emplace_back(values[i].isDevice() ? c10::IValue() : values[i]),
                           [&](const at::Tensor &x) { return present(x, may_write(schema, i)); });
        }
        Arguments arguments;
        arguments.add_all(inputs.data(), kinds);
        arguments.mark_host_tensors();
        for (const Arguments::Entry &entry : arguments.tensors())
            entry.check_storage();
        bool valid = arguments.valid(), has_work = add_output || results.empty();
        for (c10::IValue output : results.empty() ? written_arguments() : results)
            change_tensors(output, [&](const at::Tensor &tensor) {
                valid &= describe_output(present(tensor, true));
                has_work |= tensor.defined() && tensor.numel() > 0;
                return tensor;
            });
        if (!valid) {
            reason = "an argument has a type, a dtype or a rank that fatwood's headers lack";
            return false;
        }
        args = arguments.data();
        arg_count = arguments.size();
        const fw_status status = has_work ? fw_launch_unplanned(this, native_stream(place)) : FW_OK;
        if (status == FW_ERROR_NOT_SUPPORTED)
            reason = fw_last_error();
        else
            check_device(status);
        return status == FW_OK;
    }

    // An `out` that the kernel has yet to size is not among them.
    c10::Stack written_arguments() const {
        c10::Stack found;
        for (size_t i = 0; i < values.size(); i++)
            if (is_written(schema.arguments()[i]) &&
                !(add_output && schema.arguments()[i].is_out()))
                found.push_back(values[i]);
        return found;
    }

    static fw_failure append(fw_launch *launch, fw_dtype dtype, int rank, const int64_t *sizes) {
        if (static_cast<unsigned>(dtype) >= FW_DTYPE_COUNT || rank < 0 || rank > FW_MAX_RANK)
            return "an output has no valid dtype or rank";
        UnplannedCall &call = *static_cast<UnplannedCall *>(launch);
        return what_went_wrong([&] {
            const at::TensorOptions options = at::dtype(scalar_types[dtype]).device(call.place);
            call.describe_output(
                call.added.emplace_back(at::empty({sizes, sizes + rank}, options)));
        });
    }

    void collect_added() {
        const std::vector<c10::Argument> &returns = schema.returns();
        if (returns.size() == 1 && returns[0].type()->kind() == c10::TypeKind::ListType) {
            results.emplace_back(added);
            return;
        }
        TORCH_CHECK(added.size() == returns.size(), "the back end's kernel for ", kernel->name,
                    " has added ", added.size(), " outputs, not ", returns.size());
        for (size_t i = 0; i < returns.size(); i++) {
            if (is_written(returns[i])) {
                const at::Tensor &out = values[values.size() - returns.size() + i].toTensor();
                at::native::resize_output(out, added[i].sizes());
                results.emplace_back(out.copy_(added[i]));
            } else if (returns[i].type()->kind() == c10::TypeKind::TensorType) {
                results.emplace_back(added[i]);
            } else {
                results.emplace_back(added[i].item());
            }
        }
    }

    const c10::OperatorHandle &op;
    const c10::FunctionSchema &schema;
    c10::Stack *const stack;
    const c10::Stack values;
    const c10::Device place;
    c10::Stack results;
    Pairs written; // Each tensor that the kernel writes, and what it sees of it.
    std::vector<at::Tensor> added;
    std::vector<fw_tensor> described; // The outputs.
};

} // namespace fatwood
