// The kernel for any operator on the device: the back end's, or else fatwood's on the CPU, or else
// PyTorch's.
#pragma once

#include <c10/core/AutogradState.h>

#include "../kernel.h"
#include "generator.h"
#include "mirror.h"

namespace fatwood {

enum class Fallback { allow, warn, error };
inline Fallback on_fallback = Fallback::allow;

// On a thread of its own, a backward would start a second team of OpenMP threads, and the two would
// fight for the cores. A program can still ask for that, since this is done once for each thread.
inline void keep_backward_on_this_thread() {
    static thread_local bool done = false;
    if (!std::exchange(done, true))
        c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
}

// PyTorch makes these of other operators, but knows of none for this device.
inline bool picks_parts_by_device(const c10::FunctionSchema &schema) {
    const std::string &name = schema.name();
    return name == "aten::convolution" || name == "aten::_convolution" ||
           name == "aten::convolution_backward";
}

class Route {
  public:
    Route(const c10::FunctionSchema &schema, Overload *overload)
        : name(c10::toString(schema.operator_name())), overload(overload),
          has_kernel(overload && fw_accelerator_has_kernel(accelerator, overload->name)),
          is_copy(name == "aten::copy_"), is_transfer(name == "aten::_local_scalar_dense"),
          is_foreach(name.starts_with("aten::_foreach_")),
          has_parts(overload && overload->composite && !is_copy && !picks_parts_by_device(schema)) {
        for (const c10::Argument &argument : schema.arguments()) {
            const std::string &own = argument.name();
            const std::string type = argument.real_type()->str();
            roles.push_back(
                {may_write(schema, roles.size()),
                 is_copy || type == "Tensor?[]" || own == "scalars" || own.ends_with("_lengths"),
                 type.starts_with("Generator")});
        }
    }

    void run(const c10::OperatorHandle &op, c10::Stack *stack) {
        keep_backward_on_this_thread();
        const std::span values = std::span(*stack).last(roles.size());
        const Place place = locate(values);
        // PyTorch's own kernel goes through the items, each of which comes back to the device.
        const bool in_parts = is_foreach ? place.stray || (accelerator && !has_kernel)
                                         : accelerator && !has_kernel && has_parts;
        if (in_parts && op.hasKernelForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd))
            return op.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd, *stack);
        TORCH_CHECK(
            !place.stray,
            "Expected all tensors to be on the same device, but found at least two devices, ",
            place.device, " and ", *place.stray, "! (in ", name, ")");
        const c10::DeviceGuard guard(place.device);
        if (is_copy && copy_directly(stack))
            return;
        const bool transfers = is_transfer || (is_copy && values[0].toTensor().device() !=
                                                              values[1].toTensor().device());
        std::string reason = "the back end has no kernel for it";
        if (has_kernel && !transfers && try_back_end(op, stack, place.device, reason))
            return;
        if (accelerator && !transfers)
            report("the CPU", reason);
        run_on_host(op, stack, place.device, transfers);
    }

    const std::string name;
    std::atomic<uint64_t> on_back_end = 0, on_torch = 0; // An overload counts the rest.

  private:
    struct Role {
        bool written, may_be_elsewhere, is_generator;
    };

    struct Place {
        c10::Device device;
        std::optional<c10::Device> stray; // That of a tensor which ought to be there too.
    };

    Place locate(std::span<const c10::IValue> values) const {
        std::optional<c10::Device> device, stray;
        for (size_t i = 0; i < values.size(); i++) {
            if (values[i].isDevice() && values[i].toDevice().type() == device_type && !device)
                device = resolve(values[i].toDevice());
            each_tensor(values[i], [&](const at::Tensor &tensor) {
                if (is_on_device(tensor) && !device)
                    device = tensor.device();
                const bool excused =
                    is_copy || (tensor.is_cpu() && (roles[i].may_be_elsewhere ||
                                                    (tensor.dim() == 0 && !roles[i].written &&
                                                     !(is_foreach && values[i].isList()))));
                if (tensor.device() != device && !excused)
                    stray = tensor.device();
            });
        }
        return {device.value_or(resolve(device_type)), stray};
    }

    // A copy that changes nothing is the table's to do, and one with another accelerator PyTorch's.
    bool copy_directly(c10::Stack *stack) {
        const at::Tensor to = stack->end()[-3].toTensor(), from = stack->end()[-2].toTensor();
        const bool foreign = !(to.is_cpu() || is_on_device(to)) ||
                             !(from.is_cpu() || is_on_device(from)) || to.layout() != from.layout();
        TORCH_CHECK_NOT_IMPLEMENTED(to.layout() == from.layout(),
                                    "the fatwood device has only dense tensors");
        if (foreign) {
            to.copy_(from.cpu());
        } else {
            const bool alike = to.dtype() == from.dtype() && to.sizes() == from.sizes() &&
                               to.strides() == from.strides() &&
                               to.is_non_overlapping_and_dense() &&
                               to.is_conj() == from.is_conj() && to.is_neg() == from.is_neg() &&
                               !from._is_zerotensor() && !to._is_zerotensor();
            const bool crosses =
                is_on_device(to) && is_on_device(from) && to.device() != from.device();
            if (!accelerator || !alike || crosses || !copy_bits(to, from))
                return false;
            count_on_back_end();
        }
        torch::jit::drop(*stack, 2);
        return true;
    }

    [[gnu::noinline]] bool try_back_end(const c10::OperatorHandle &op, c10::Stack *stack,
                                        c10::Device device, std::string &reason) {
        Call call(overload->name, overload->form, device, native_stream(device));
        const bool ran = run_boxed(call, op, stack);
        if (ran)
            count_on_back_end();
        else
            reason = call.reason();
        return ran;
    }

    void count_on_back_end() {
        on_back_end++;
        give_verdict({fw_accelerator_name(accelerator), ""});
    }

    void report(const char *runner, const std::string &reason) {
        TORCH_CHECK(on_fallback != Fallback::error, name, " would fall back to ", runner,
                    ", but FATWOOD_FALLBACK is error: ", reason);
        if (on_fallback == Fallback::warn && !warned.exchange(true)) {
            TORCH_WARN(name, " falls back to ", runner, ": ", reason);
        }
    }

    void reflect(std::span<c10::IValue> values, Mirror &mirror, c10::Device device) const {
        for (size_t i = 0; i < values.size(); i++)
            each_tensor(values[i], [&](const at::Tensor &tensor) {
                if (is_on_device(tensor))
                    mirror.add(tensor, roles[i].written);
            });
        for (size_t i = 0; i < values.size(); i++) {
            c10::IValue &value = values[i];
            change_tensors(value, [&](const at::Tensor &tensor) {
                return is_on_device(tensor) ? mirror.reflect(tensor) : tensor;
            });
            if (value.isDevice() && value.toDevice().type() == device_type)
                value = c10::Device(c10::DeviceType::CPU);
            if (roles[i].is_generator)
                value = host_generator(value.isNone() ? default_generator(device)
                                                      : value.toGenerator());
        }
    }

    void run_on_cpu(const c10::OperatorHandle &op, c10::DispatchKeySet keys, c10::Stack *stack,
                    bool transfers) {
        const bool reports = !accelerator && !transfers && on_fallback != Fallback::allow;
        if (!overload || !overload->stock) {
            if (reports)
                report("PyTorch's CPU kernel",
                       overload ? "the program has replaced it" : "fatwood has none");
            on_torch += !transfers;
            return op.redispatchBoxed(keys, stack);
        }
        const char *reason = nullptr;
        const Outcome outcome = try_boxed(*overload, op, stack, reports ? &reason : nullptr);
        if (outcome.ran)
            return;
        if (reports)
            report("PyTorch's CPU kernel", reason);
        run_stock_boxed(*overload, outcome, op, keys, stack);
    }

    void run_on_host(const c10::OperatorHandle &op, c10::Stack *stack, c10::Device device,
                     bool transfers) {
        const LendToDevice lent;
        // Any autocasting has been done, by the device's rules.
        const c10::impl::ExcludeDispatchKeyGuard no_casts(c10::DispatchKey::AutocastCPU);
        const bool to_host = is_copy && stack->end()[-3].toTensor().is_cpu();
        Mirror mirror;
        reflect(std::span(*stack).last(roles.size()), mirror, device);
        run_on_cpu(op, c10::DispatchKeySet(mirror.key), stack, transfers);
        mirror.write_back();
        for (c10::IValue &result :
             std::span(*stack).last(to_host ? 0 : op.schema().returns().size()))
            change_tensors(result, [&](const at::Tensor &tensor) {
                return tensor.defined() && !is_on_device(tensor) ? mirror.adopt(tensor, device)
                                                                 : tensor;
            });
    }

    Overload *const overload; // Null unless fatwood has the operator.
    const bool has_kernel, is_copy, is_transfer, is_foreach, has_parts;
    std::vector<Role> roles;
    std::atomic<bool> warned = false;
};

} // namespace fatwood
