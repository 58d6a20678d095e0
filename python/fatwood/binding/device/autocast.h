// Autocasting on the device. It follows the CPU's rules, since the CPU's kernels stand behind it.
#pragma once

#include <set>

#include "route.h"

// <ATen/autocast_mode.h> has these, but would double the time to compile.
namespace at::autocast {
TORCH_API ScalarType get_autocast_dtype(DeviceType device_type);
TORCH_API Tensor cached_cast(ScalarType to_type, const Tensor &arg, DeviceType device_type);
} // namespace at::autocast

namespace fatwood {

class AutocastKernel final : public c10::OperatorKernel {
  public:
    // PyTorch tells which operators the CPU casts, but not how. Those not named here take float32.
    explicit AutocastKernel(const std::string &name)
        : narrows(name.starts_with("conv") ||
                  std::set<std::string_view>{
                      "_addmm_activation", "_convolution", "_native_multi_head_attention", "addbmm",
                      "addmm", "baddbmm", "bmm", "linalg_vecdot", "linear", "matmul",
                      "mkldnn_rnn_layer", "mm", "prelu", "scaled_dot_product_attention"}
                      .contains(name)),
          promotes(name == "cat" || name == "stack" || name == "index_copy") {}

    void operator()(const c10::OperatorHandle &op, c10::DispatchKeySet /*keys*/,
                    c10::Stack *stack) const {
        const c10::impl::ExcludeDispatchKeyGuard once(c10::DispatchKey::AutocastPrivateUse1);
        const std::span values = std::span(*stack).last(op.schema().arguments().size());
        at::ScalarType type =
            narrows || promotes ? at::autocast::get_autocast_dtype(device_type) : at::kFloat;
        for (const c10::IValue &value : promotes ? values : values.first(0))
            each_tensor(value, [&](const at::Tensor &tensor) {
                if (is_on_device(tensor) && tensor.is_floating_point() &&
                    tensor.scalar_type() != at::kDouble && tensor.scalar_type() != type)
                    type = at::kFloat;
            });
        for (c10::IValue &value : values)
            change_tensors(value, [&](const at::Tensor &tensor) {
                return at::autocast::cached_cast(type, tensor, device_type);
            });
        op.callBoxed(stack);
    }

  private:
    bool narrows, promotes;
};

} // namespace fatwood
