// Running a back end's kernels on another library's device: on CUDA's ordinary tensors.
#pragma once

#include <ATen/ops/empty_strided.h>
#include <c10/core/DeviceGuard.h>

#include "arguments.h"
#include "shared.h"

namespace fatwood {

struct Guest {
    fw_accelerator *accelerator = nullptr;
    c10::DeviceType type = c10::DeviceType::CUDA;
    // PyTorch's aoti_torch_get_current_cuda_stream, which spares linking with its CUDA libraries.
    int32_t (*get_stream)(int32_t device, void **stream) = nullptr;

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

// Workspace from the device's own allocator, which knows about streams and graphs.
class Workspace {
  public:
    explicit Workspace(c10::Device device) : device(device) {}
    Workspace(const Workspace &) = delete;

    const fw_allocator allocator{allocate, this};

  private:
    static void *allocate(void *context, size_t bytes) {
        Workspace &own = *static_cast<Workspace *>(context);
        try {
            own.block = at::empty_strided({static_cast<int64_t>(bytes)}, {1}, at::kByte,
                                          at::kStrided, own.device, false);
            return own.block.mutable_data_ptr();
        } catch (const c10::Error &) {
            return nullptr;
        }
    }

    c10::Device device;
    at::Tensor block;
};

} // namespace fatwood
