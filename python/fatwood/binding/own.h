// The kernels of torch.ops.fatwood. PyTorch has none to fall back on, so a refusal is an error.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>

#include "kernel.h"

namespace fatwood {

// Its message starts with the operator's name, by which a takeover knows a refusal.
[[gnu::noinline]] inline void run_own(Overload &overload, const c10::OperatorHandle &op,
                                      c10::DispatchKeySet /*keys*/, c10::Stack *stack) {
    Call call(overload.name, overload.form);
    if (run_boxed(call, op, stack))
        return overload.count(call.tier);
    TORCH_CHECK(call.arguments.valid(), overload.name, ": an argument has an unsupported ",
                call.kind_of_reason(), " or more than ", int{FW_MAX_RANK}, " axes");
    TORCH_CHECK(false, call.reason());
}

// The CUDA kernels take only contiguous rows, so they get copies of what they decline.
inline void run_own_on_cuda(Overload &overload, const c10::OperatorHandle &op,
                            c10::DispatchKeySet /*keys*/, c10::Stack *stack) {
    for (const bool is_last : {false, true}) {
        Call call(overload.name, overload.form, overload.cuda);
        if (run_boxed(call, op, stack))
            return overload.count(call.tier);
        TORCH_CHECK(!call.was_invalid(), call.reason());
        TORCH_CHECK(!is_last, overload.name, ": on CUDA it takes dense tensors on one GPU that ",
                    "it has code for, with fewer than 2^31 rows and elements in a row");
        for (c10::IValue &value : std::span(*stack).last(overload.form.kinds.size()))
            change_tensors(value,
                           [](const at::Tensor &x) { return x.defined() ? x.contiguous() : x; });
    }
}

// Spares a call that needs no gradient the trip through Python's autograd kernel.
struct AutogradGate final : c10::OperatorKernel {
    explicit AutogradGate(c10::SafeKernelFunction recording) : recording(std::move(recording)) {}

    void operator()(const c10::OperatorHandle &op, c10::DispatchKeySet keys, c10::Stack *stack) {
        bool needs_grad = false;
        for (const c10::IValue &value : torch::jit::last(*stack, op.schema().arguments().size()))
            each_tensor(value, [&](const at::Tensor &tensor) {
                needs_grad |= tensor.requires_grad();
                // Python's kernel would drop the tangent in silence.
                TORCH_CHECK_NOT_IMPLEMENTED(!tensor._fw_grad(0).defined(), op.schema().name(),
                                            " has no forward-mode derivative");
            });
        if (needs_grad && c10::GradMode::is_enabled())
            return recording.callBoxed(op, keys, stack);
        const at::AutoDispatchBelowAutograd below;
        op.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
    }

    const c10::SafeKernelFunction recording;
};

inline void bind_own(Overload &overload, const c10::OperatorHandle &op) {
    using c10::DispatchKey;
    static auto *library =
        new torch::Library(torch::Library::IMPL, "fatwood", std::nullopt, __FILE__, __LINE__);
    const auto add = [&](DispatchKey key, torch::CppFunction kernel) {
        library->impl(overload.name, torch::dispatch(key, std::move(kernel)));
    };
    if (overload.cuda)
        return add(overload.key, torch::CppFunction::makeFromBoxedFunctor(
                                     std::make_unique<BoxedKernel<run_own_on_cuda>>(overload)));
    add(DispatchKey::CPU,
        torch::CppFunction::makeFromBoxedFunctor(std::make_unique<BoxedKernel<run_own>>(overload)));
    if (!op.hasKernelForDispatchKey(DispatchKey::Autograd))
        add(DispatchKey::Autograd, torch::autograd::autogradNotImplementedFallback());
    add(DispatchKey::AutogradCPU,
        torch::CppFunction::makeFromBoxedFunctor(std::make_unique<AutogradGate>(
            op.getComputedKernelForDispatchKey(DispatchKey::AutogradCPU))));
}

} // namespace fatwood
