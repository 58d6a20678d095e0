// Where a call's results and workspace go.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty_strided.h>

#include <fatwood/fatwood.h>

namespace fatwood {

struct Place {
    c10::Device device = c10::DeviceType::CPU;
    c10::Allocator *allocator = nullptr; // If it is known, which spares a call of the dispatcher.

    // A program may have given the device another allocator than the one that is registered.
    static Place beside(const at::Tensor &tensor) {
        c10::Allocator *usual = c10::GetAllocator(tensor.device().type());
        return {tensor.device(), tensor.storage().allocator() == usual ? usual : nullptr};
    }

    [[gnu::noinline]] at::TensorBase empty(at::IntArrayRef sizes, at::IntArrayRef strides,
                                           at::ScalarType type) const {
        if (!allocator)
            return at::empty_strided(sizes, strides, type, at::kStrided, device, false);
        const c10::DispatchKeySet keys(c10::computeDispatchKey(type, at::kStrided, device));
        return at::detail::empty_strided_generic(sizes, strides, allocator, keys, type);
    }
};

// Workspace from the device's own allocator, which knows about streams and graphs.
class Workspace {
  public:
    explicit Workspace(Place place) : place(place) {}
    Workspace(const Workspace &) = delete;

    const fw_allocator allocator{allocate, this};

  private:
    static void *allocate(void *context, size_t bytes) {
        Workspace &own = *static_cast<Workspace *>(context);
        try {
            own.block = own.place.empty({static_cast<int64_t>(bytes)}, {1}, at::kByte);
            return own.block.mutable_data_ptr();
        } catch (const c10::Error &) {
            return nullptr;
        }
    }

    Place place;
    at::TensorBase block;
};

} // namespace fatwood
