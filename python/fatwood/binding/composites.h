// Taking over an operator that PyTorch makes of others above autograd, such as `lstm`.
//
// The kernel replaces the composite one, for all devices. One at the CPU's keys would change how
// torch.compile and export decompose the operator. It offers each plain call on the CPU to a
// function in Python, which is the kernel of a twin operator with the same parameters.
//
// An operator that has kernels for sparse tensors, such as `mm`, is taken over at their keys
// instead, below autograd.
#pragma once

#include <ATen/PythonTorchFunctionTLS.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <c10/util/ParallelGuard.h>

#include "kernel.h"
#include "observe/check.h"

namespace fatwood {

class Composite final : public c10::OperatorKernel {
  public:
    using Key = c10::DispatchKey;
    static constexpr Key implicit = Key::CompositeImplicitAutograd;

    Composite(std::string_view name, Key key, c10::SafeKernelFunction stock,
              c10::OperatorHandle twin)
        : sparse(key != implicit), is_worthwhile(sparse ? has_many_entries : filter_of(name)),
          stock(std::move(stock)), twin(std::move(twin)) {}

    // For good, as with the other kernels.
    static Composite *install(const char *name, Key key, c10::SafeKernelFunction stock,
                              const char *twin) {
        static auto *aten =
            new torch::Library(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
        auto kernel = std::make_unique<Composite>(name, key, std::move(stock), find_operator(twin));
        Composite *installed = kernel.get();
        aten->impl(name, key, torch::CppFunction::makeFromBoxedFunctor(std::move(kernel)));
        return installed;
    }

    void operator()(const c10::OperatorHandle &op, c10::DispatchKeySet keys, c10::Stack *stack) {
        const auto ours = [&] { return try_twin(op, *stack); };
        const auto theirs = [&](c10::Stack *values) { stock.callBoxed(op, keys, values); };
        const Arguments arguments = torch::jit::last(*stack, op.schema().arguments().size());
        const bool on_cpu = enabled.load(std::memory_order_relaxed) &&
                            is_plain_thread(Key::AutocastCPU) && is_worthwhile(arguments) &&
                            are_plain(arguments, sparse ? cpu_keys | sparse_keys : cpu_keys);
        const bool offered = on_cpu || (serves_device.load(std::memory_order_relaxed) &&
                                        is_plain_thread(Key::AutocastPrivateUse1) &&
                                        are_plain(arguments, device_keys));
        // The dense operators that do a sparse call's work are each checked.
        const bool checks =
            on_cpu && !sparse && watching == Watch::check && !draws(op.schema(), arguments);
        if (!offered || !(checks ? Check::call(op, stack, ours, theirs) : ours()))
            theirs(stack);
    }

    std::atomic<bool> enabled = false, serves_device = false;

  private:
    static constexpr c10::DispatchKeySet cpu_keys{Key::CPU, Key::ADInplaceOrView, Key::AutogradCPU,
                                                  Key::AutocastCPU},
        sparse_keys{Key::SparseCPU, Key::SparseCsrCPU},
        device_keys{Key::PrivateUse1, Key::ADInplaceOrView, Key::AutogradPrivateUse1,
                    Key::AutocastPrivateUse1};

    using Arguments = c10::ArrayRef<c10::IValue>;
    using Filter = bool (*)(Arguments);

    // Most calls of these two drop nothing, or too little to repay the trip to Python.
    static Filter filter_of(std::string_view name) {
        if (name == "aten::dropout")
            return [](Arguments given) {
                constexpr int64_t fewest_elements = 1024;
                return given[2].toBool() && given[1].toDouble() != 0 &&
                       given[0].toTensor().sym_numel().maybe_as_int() >= fewest_elements;
            };
        if (name == "aten::scaled_dot_product_attention")
            return [](Arguments given) { return given[4].toDouble() != 0; };
        return [](Arguments /*given*/) { return true; };
    }

    // Fewer do not repay the trip to Python.
    static bool has_many_entries(Arguments given) {
        constexpr int64_t fewest_entries = 2048;
        return std::any_of(given.begin(), given.end(), [](const c10::IValue &value) {
            return value.isTensor() && value.toTensor().defined() &&
                   value.toTensor().layout() != at::kStrided &&
                   are_plain(value, cpu_keys | sparse_keys) &&
                   value.toTensor()._nnz() >= fewest_entries;
        });
    }

    static bool draws(const c10::FunctionSchema &schema, Arguments given) {
        const auto train = schema.argumentIndexWithName("train");
        for (const char *name : {"p", "dropout", "dropout_p"})
            if (const auto rate = schema.argumentIndexWithName(name))
                return given[*rate].toDouble() != 0 && (!train || given[*train].toBool());
        return false;
    }

    // No mode, transform, tracer or autocast expects to see PyTorch's own parts. And inside a
    // parallel region, waiting for the GIL could deadlock.
    static bool is_plain_thread(Key autocast) {
        const c10::impl::LocalDispatchKeySet local = c10::impl::tls_local_dispatch_key_set();
        return c10::default_included_set.isSupersetOf(local.included_) &&
               local.excluded_.has(autocast) && c10::impl::TorchDispatchModeTLS::stack_len() == 0 &&
               !c10::ParallelGuard::is_enabled();
    }

    static bool are_plain(Arguments values, c10::DispatchKeySet usual) {
        bool plain = true;
        for (const c10::IValue &value : values)
            each_tensor(value, [&](const at::Tensor &tensor) {
                plain &= usual.isSupersetOf(tensor.key_set()) && !tensor._fw_grad(0).defined();
            });
        return plain;
    }

    // PyTorch's own parts would not reach __torch_function__ either.
    struct WithoutTorchFunction {
        using State = at::impl::PythonTorchFunctionTLS;
        WithoutTorchFunction() { State::set_disabled_state(at::impl::ALL_DISABLED); }
        ~WithoutTorchFunction() { State::set_disabled_state(before); }
        const at::impl::TorchFunctionDisabledState before = State::get_disabled_state();
    };

    // The twin gives a list of the results, or an empty one to hand the call back.
    bool try_twin(const c10::OperatorHandle &op, c10::Stack &stack) const {
        const Arguments arguments = torch::jit::last(stack, op.schema().arguments().size());
        c10::Stack offered = arguments.vec();
        const WithoutTorchFunction guard;
        twin.callBoxedForDispatchKey(implicit, offered);
        const c10::ArrayRef<c10::IValue> results = offered.back().toListRef();
        if (results.empty())
            return false;
        TORCH_INTERNAL_ASSERT(results.size() == op.schema().returns().size());
        torch::jit::drop(stack, arguments.size());
        stack.insert(stack.end(), results.begin(), results.end());
        return true;
    }

    const bool sparse;
    const Filter is_worthwhile;
    const c10::SafeKernelFunction stock;
    const c10::OperatorHandle twin;
};

} // namespace fatwood
