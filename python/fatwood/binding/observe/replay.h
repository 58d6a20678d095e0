// Running an operator's call again for `fatwood check`: as it is, in float64, and with noise.
#pragma once

#include <ATen/CPUGeneratorImpl.h>

#include <functional>

#include "../kernel.h"
#include "comparison.h"

namespace fatwood {

class Replay {
  public:
    using Kernel = std::function<void(c10::Stack *)>;

    // It copies the arguments, which the call may be about to change.
    Replay(const c10::OperatorHandle &op, const c10::Stack &given, Kernel stock)
        : op(op), schema(op.schema()), arguments(copy(given, false)), stock(std::move(stock)) {}

    // Takes the arguments and the results after fatwood's run. It is empty if stock cannot follow.
    std::optional<Comparison> compare(const c10::Stack &given, const c10::Stack &results) const {
        std::vector<std::string> names;
        const Tensors ours = outputs_of(given, results, &names);
        // Stock's can run out of bounds in halves.
        const bool unsafe =
            schema.name().starts_with("aten::grid_sampler") && given[0].toTensor().itemsize() == 2;
        const Tensors theirs = unsafe ? Tensors() : run(copy(arguments, false));
        const Tensors wide = run(copy(arguments, true)), &exact = wide.empty() ? theirs : wide;
        if (exact.empty())
            return std::nullopt;
        Comparison comparison;
        for (size_t i = 0; i < std::min(ours.size(), exact.size()); i++)
            if (ours[i].defined())
                comparison.add(i, names[i], ours[i], theirs.empty() ? at::Tensor() : theirs.at(i),
                               exact[i], error_limit(ours[i].scalar_type()));
        while (!wide.empty() && has_terms() && comparison.wants_probe() && probe(comparison)) {
        }
        return comparison;
    }

  private:
    using Tensors = std::vector<at::Tensor>;

    // With the same strides, even where they overlap.
    static at::Tensor copy(const at::Tensor &tensor, bool widens) {
        if (!tensor.defined() || tensor.unsafeGetTensorImpl()->is_wrapped_number())
            return tensor;
        const auto span = static_cast<int64_t>(
            at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), 1));
        return tensor.as_strided({span}, {1})
            .to(widens ? widened(tensor.scalar_type()) : tensor.scalar_type(), false, true)
            .as_strided(tensor.sizes(), tensor.strides(), 0);
    }

    c10::Stack copy(c10::Stack values, bool widens) const {
        for (size_t i = 0; i < values.size(); i++) {
            change_tensors(values[i],
                           [&](const at::Tensor &tensor) { return copy(tensor, widens); });
            if (widens && values[i].isInt() && kind_of(schema.arguments()[i]) == Kind::dtype)
                values[i] = widened(values[i].toScalarType());
        }
        return values;
    }

    // Empty if it fails.
    Tensors run(const c10::Stack &values) const {
        c10::Stack results = values;
        return what_went_wrong([&] { stock(&results); }) ? Tensors() : outputs_of(values, results);
    }

    // Most schemas leave their results unnamed.
    std::string name_of_result(size_t index) const {
        using Names = std::array<const char *, 3>;
        constexpr Names gradients = {"grad_input", "grad_weight", "grad_bias"};
        const std::pair<const char *, Names> usual[] = {
            {"batch_norm", {"output", "save_mean", "save_invstd"}},
            {"_norm", {"output", "mean", "rstd"}},
            {"_norm_backward", gradients},
            {"convolution_backward", gradients},
        };
        if (const std::string &name = schema.returns()[index].name(); !name.empty())
            return name;
        for (const auto &[ending, names] : usual)
            if (schema.name().ends_with(ending) && schema.returns().size() == names.size())
                return names[index];
        return schema.returns().size() > 1 ? c10::str("result[", index, "]") : "result";
    }

    // The results, and the arguments that it may have written.
    Tensors outputs_of(const c10::Stack &values, const c10::Stack &stack,
                       std::vector<std::string> *names = nullptr) const {
        Tensors tensors;
        const auto collect = [&](const c10::IValue &value, const std::string &name) {
            const auto items = value.isList() ? value.toListRef() : c10::ArrayRef(value);
            for (size_t i = 0; i < items.size(); i++) {
                tensors.push_back(items[i].isTensor() ? items[i].toTensor() : at::Tensor());
                if (names)
                    names->push_back(value.isList() ? c10::str(name, "[", i, "]") : name);
            }
        };
        const auto results = torch::jit::last(stack, schema.returns().size());
        for (size_t i = 0; i < results.size(); i++)
            if (!is_written(schema.returns()[i]))
                collect(results[i], name_of_result(i));
        for (size_t i = 0; i < values.size(); i++)
            if (may_write(schema, i))
                collect(values[i], schema.arguments()[i].name());
        // The order of ties is open, so only the values count.
        if (schema.name() == "aten::sort" || schema.name() == "aten::topk")
            tensors.resize(1);
        return tensors;
    }

    // A function of one number has none, however steep it is.
    bool has_terms() const {
        int inputs = 0;
        for (size_t i = 0; i < arguments.size(); i++)
            each_tensor(arguments[i],
                        [&](const at::Tensor &) { inputs += !schema.arguments()[i].is_out(); });
        return inputs > 1 || !op.hasTag(at::Tag::pointwise);
    }

    // In float64, with each input moved by a random fraction of up to `noise`.
    Tensors run_with(double noise, uint64_t seed) const {
        const at::Generator generator = at::detail::createCPUGenerator(seed);
        c10::Stack values = copy(arguments, true);
        for (size_t i = 0; i < values.size(); i++) {
            const std::string &name = schema.arguments()[i].name();
            // The kernel takes the exponential of these, and so has a term of 1 where they are 0.
            const bool logarithms = schema.name() == "aten::_log_softmax_backward_data" && i == 1;
            change_tensors(values[i], [&](const at::Tensor &x) {
                if (!x.defined() || !is_inexact(x) || name.ends_with("mask") ||
                    x.unsafeGetTensorImpl()->is_wrapped_number())
                    return x;
                const at::Tensor step =
                    x.new_empty(x.sizes(), at::kDouble).uniform_(-1, 1, generator).mul_(noise);
                return logarithms ? x.add(step) : x.mul(step.add_(1));
            });
        }
        return run(values);
    }

    // It goes both ways. Only one of them crosses a step, such as that of 6 // 3, which is no term.
    bool probe(Comparison &comparison) const {
        constexpr double noise = 0x1p-36; // Far above float64's roundings, and far below float32's.
        const Tensors up = run_with(noise, comparison.probes),
                      down = run_with(-noise, comparison.probes);
        if (up.empty() || down.empty())
            return false;
        comparison.add_probe([&](ComparedOutput &output, size_t index) {
            // A kernel adds halves in float32, so their terms are held to its limit.
            if (output.limit > 0)
                output.allow_for(output.change_in(up[index]).minimum(output.change_in(down[index])),
                                 std::min(1., error_limit(at::kFloat) / output.limit) / noise);
        });
        return true;
    }

    const c10::OperatorHandle &op;
    const c10::FunctionSchema &schema;
    const c10::Stack arguments;
    const Kernel stock;
};

} // namespace fatwood
