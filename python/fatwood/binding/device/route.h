// The kernel for any operator on the device: the back end's, or else fatwood's on the CPU, or else
// PyTorch's.
#pragma once

#include "../kernel.h"
#include "autograd.h"
#include "generator.h"
#include "mirror.h"
#include "unplanned.h"

namespace fatwood {

enum class Fallback { allow, warn, error };
inline Fallback on_fallback = Fallback::allow;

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
          unplanned(find_unplanned_kernel(schema)),
          has_kernel(unplanned ||
                     (overload && fw_accelerator_has_kernel(accelerator, overload->name))),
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

    void run(const c10::OperatorHandle &op, c10::DispatchKeySet keys, c10::Stack *stack) {
        keep_backward_on_this_thread();
        const c10::DispatchKey key = key_on(c10::kCPU, keys);
        const bool dense = key == c10::DispatchKey::CPU;
        TORCH_CHECK_NOT_IMPLEMENTED(op.hasComputedKernelForDispatchKey(key), "the fatwood device ",
                                    "cannot run ", name, ": PyTorch has no ", key,
                                    " kernel to fall back on");
        const std::span values = std::span(*stack).last(roles.size());
        const Place place = locate(values);
        // PyTorch's own kernel goes through the items, each of which comes back to the device.
        const bool in_parts = is_foreach ? place.stray || (accelerator && !has_kernel)
                                         : accelerator && !has_kernel && has_parts;
        if (dense && in_parts &&
            op.hasKernelForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd))
            return op.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd, *stack);
        TORCH_CHECK(
            !place.stray,
            "Expected all tensors to be on the same device, but found at least two devices, ",
            place.device, " and ", *place.stray, "! (in ", name, ")");
        const c10::DeviceGuard guard(place.device);
        if (dense && is_copy && copy_directly(stack))
            return;
        for (size_t i = 0; i < values.size(); i++)
            if (roles[i].is_generator)
                values[i] = host_generator(values[i].isNone() ? default_generator(place.device)
                                                              : values[i].toGenerator());
        const bool transfers = is_transfer || (is_copy && values[0].toTensor().device() !=
                                                              values[1].toTensor().device());
        std::string reason =
            dense ? "the back end has no kernel for it" : "a back end takes only dense tensors";
        if (dense && has_kernel && !transfers && try_back_end(op, stack, place.device, reason))
            return;
        if (accelerator && !transfers)
            report("the CPU", reason);
        run_on_host(op, key, stack, place, transfers);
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
        bool makes_elsewhere;             // The call names another device for its result.
    };

    Place locate(std::span<const c10::IValue> values) const {
        const c10::Device device = device_of(values);
        const std::optional<c10::Device> named = named_device(values);
        std::optional<c10::Device> stray;
        for (size_t i = 0; i < values.size(); i++) {
            each_tensor(values[i], [&](const at::Tensor &tensor) {
                const bool excused = is_copy || named ||
                                     (tensor.is_cpu() && (roles[i].may_be_elsewhere ||
                                                          (tensor.dim() == 0 && !roles[i].written &&
                                                           !(is_foreach && values[i].isList()))));
                if (tensor.device() != device && !excused)
                    stray = tensor.device();
            });
        }
        return {device, stray, named && named->type() != device_type};
    }

    // A copy that changes nothing is the table's to do, and one with another accelerator PyTorch's.
    bool copy_directly(c10::Stack *stack) {
        const at::Tensor to = stack->end()[-3].toTensor(), from = stack->end()[-2].toTensor();
        const bool foreign =
            !(to.is_cpu() || is_on_device(to)) || !(from.is_cpu() || is_on_device(from));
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
        bool ran = false;
        if (unplanned) {
            ran = UnplannedCall(unplanned, op, stack, device).run(reason);
        } else {
            Call call(overload->name, overload->form, device, native_stream(device));
            ran = run_boxed(call, op, stack);
            reason = ran ? "" : call.reason();
        }
        if (ran)
            count_on_back_end();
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

    void run_on_cpu(const c10::OperatorHandle &op, c10::DispatchKeySet keys, c10::Stack *stack,
                    bool transfers) {
        const bool reports = !accelerator && !transfers && on_fallback != Fallback::allow;
        // The kernel of one of fatwood's own operators counts its calls itself.
        const bool has_own = overload && keys.has(c10::DispatchKey::Dense);
        if (has_own && !overload->form.has_stock)
            return op.redispatchBoxed(keys, stack);
        if (!has_own || !overload->stock) {
            if (reports)
                report("PyTorch's CPU kernel",
                       has_own ? "the program has replaced it" : "fatwood has none");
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

    void run_on_host(const c10::OperatorHandle &op, c10::DispatchKey key, c10::Stack *stack,
                     const Place &place, bool transfers) {
        const LendToDevice lent;
        // Any autocasting has been done, by the device's rules.
        const c10::impl::ExcludeDispatchKeyGuard no_casts(c10::DispatchKey::AutocastCPU);
        const std::span values = std::span(*stack).last(roles.size());
        const bool to_host = place.makes_elsewhere || (is_copy && values[0].toTensor().is_cpu());
        Mirror mirror;
        for (size_t i = 0; i < values.size(); i++)
            mirror.add(values[i], roles[i].written);
        for (c10::IValue &value : values) {
            mirror.reflect(value);
            if (value.isDevice() && value.toDevice().type() == device_type)
                value = c10::Device(c10::DeviceType::CPU);
        }
        run_on_cpu(op, c10::DispatchKeySet(key), stack, transfers);
        mirror.write_back();
        for (c10::IValue &result :
             std::span(*stack).last(to_host ? 0 : op.schema().returns().size()))
            mirror.adopt(result, place.device);
    }

    Overload *const overload; // Null unless fatwood has the operator.
    const fw_backend_kernel *const unplanned;
    const bool has_kernel, is_copy, is_transfer, is_foreach, has_parts;
    std::vector<Role> roles;
    std::atomic<bool> warned = false;
};

} // namespace fatwood
