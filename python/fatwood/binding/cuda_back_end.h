// Running the CUDA back end's kernels on PyTorch's own CUDA tensors.
#pragma once

#include <c10/core/DeviceGuard.h>

#include <fatwood/nodes.h>

#include "arguments.h"
#include "shared.h"

namespace fatwood {

struct CudaBackEnd {
    fw_accelerator *accelerator = nullptr;
    c10::DeviceType type = c10::DeviceType::CUDA;
    // PyTorch's aoti_torch_get_current_cuda_stream, which spares linking with its CUDA libraries.
    int32_t (*get_stream)(int32_t device, void **stream) = nullptr;
    // The back end's rule. Without it no call is left to PyTorch for the sake of speed.
    bool (*torch_is_faster)(const fw_device_node *node) = nullptr;

    // Planning a list takes about a microsecond for each tensor, twice PyTorch's time, which only
    // large items hide from a GPU.
    bool has_small_items(const c10::IValue &first) const {
        constexpr size_t least_bytes = 2 << 20;
        if (!torch_is_faster || !first.isTensorList())
            return false;
        size_t bytes = 0;
        for (const c10::IValue &item : first.toListRef())
            bytes += item.toTensor().numel() * item.toTensor().element_size();
        return bytes < least_bytes * first.toListRef().size();
    }

    // The device of a call, unless its results might belong on another.
    std::optional<c10::Device> device_of(const Arguments &arguments) const {
        const c10::Device device = arguments.tensors().front().tensor->device();
        for (const Arguments::Entry &entry : arguments.tensors())
            if (entry.tensor->device() != device &&
                (!entry.tensor->is_cpu() ||
                 arguments.data()[entry.argument].kind == FW_ARG_TENSORS))
                return std::nullopt;
        return device.type() == type ? std::optional(device) : std::nullopt;
    }

    fw_stream *current_stream(c10::Device device) const {
        void *native = nullptr;
        fw_stream *stream = nullptr;
        TORCH_CHECK(get_stream(device.index(), &native) == 0, "cannot get the current stream of ",
                    device);
        check_device(fw_stream_borrow(accelerator, device.index(), native, &stream));
        return stream;
    }
};

} // namespace fatwood
