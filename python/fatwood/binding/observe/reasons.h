// Why a call may never reach one of fatwood's kernels.
#pragma once

#include <c10/core/impl/TorchDispatchModeTLS.h>

#include "../kernel.h"

namespace fatwood {

// torch.compile and torch.export trace with fake tensors, on which nothing is computed.
inline bool is_tracing(c10::ArrayRef<c10::IValue> arguments) {
    using Modes = c10::impl::TorchDispatchModeTLS;
    // While the fake mode runs a meta kernel it is off the stack, and has set this key.
    bool fake = Modes::get_mode(c10::impl::TorchDispatchModeKey::FAKE) ||
                c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Meta);
    constexpr c10::DispatchKeySet keys({c10::DispatchKey::Python, c10::DispatchKey::Meta});
    for (const c10::IValue &value : arguments)
        each_tensor(value,
                    [&](const at::Tensor &tensor) { fake |= tensor.key_set().has_all(keys); });
    return fake;
}

// Null for a dense tensor on the CPU, or on fatwood's device.
inline const char *kind_of_tensor(const at::Tensor &tensor) {
    const c10::DispatchKeySet keys = tensor.key_set();
    const std::pair<bool, const char *> kinds[] = {
        {keys.has_backend(c10::BackendComponent::MetaBit), "meta tensor"},
        {keys.has(c10::DispatchKey::Sparse) || keys.has(c10::DispatchKey::SparseCsr),
         "sparse tensor"},
        {keys.has(c10::DispatchKey::NestedTensor), "nested tensor"},
        {keys.has(c10::DispatchKey::Quantized), "quantized tensor"},
        {keys.has(c10::DispatchKey::MkldnnCPU), "mkldnn tensor"},
        {keys.has(c10::DispatchKey::Python), "tensor subclass"},
        {!keys.has_backend(c10::BackendComponent::CPUBit) &&
             !keys.has_backend(c10::BackendComponent::PrivateUse1Bit),
         "another device"},
    };
    for (const auto &[applies, kind] : kinds)
        if (applies)
            return kind;
    return nullptr;
}

// That of the first argument which has one.
inline const char *kind_of_tensors(c10::ArrayRef<c10::IValue> arguments) {
    const char *kind = nullptr;
    for (const c10::IValue &value : arguments)
        each_tensor(value,
                    [&](const at::Tensor &tensor) { kind = kind ? kind : kind_of_tensor(tensor); });
    return kind;
}

// For a call on ordinary tensors. `overload` is null unless fatwood has the operator.
inline const char *why_not_reached(const Overload *overload) {
    if (!overload)
        return "no kernel";
    return overload->enabled ? "intercepted" : "not enabled";
}

} // namespace fatwood
