// PyTorch's CPU allocator over fatwood's pool.
#pragma once

#include <ATen/core/TensorBase.h>
#include <c10/core/CPUAllocator.h>

#include <fatwood/memory.h>

#include <atomic>

#include "shared.h"

namespace fatwood {

// malloc recycles smaller blocks well by itself.
inline constexpr size_t smallest_pooled = size_t{64} << 10;

inline std::atomic<bool> pooling = false;
inline c10::Allocator *previous = nullptr;

inline void free_pooled(void *block) {
    c10::profiledCPUMemoryReporter().Delete(block);
    fw_free(block);
}

// oneDNN keeps no deleter with a block: it asks whichever allocator is installed by then. So this
// takes blocks of either origin, and the allocator stays installed after disable().
inline void free_raw(void *block) {
    if (fw_memory_owns(block))
        free_pooled(block);
    else
        previous->raw_deallocate(block);
}

// Every element of the tensor is about to be written. If that is all of a block, the pool is told.
inline void will_fill(const at::TensorBase &tensor) {
    if (static_cast<size_t>(tensor.numel()) < smallest_pooled)
        return;
    const c10::Storage &storage = tensor.storage();
    if (storage.data_ptr().get_deleter() == free_pooled && tensor.nbytes() == storage.nbytes() &&
        tensor.is_non_overlapping_and_dense())
        fw_will_fill(storage.data_ptr().get_context());
}

// Null if it is too small for the pool, or if that fails.
inline c10::DataPtr allocate_pooled(size_t bytes) {
    void *block = bytes >= smallest_pooled ? fw_alloc(bytes) : nullptr;
    if (!block)
        return {};
    c10::profiledCPUMemoryReporter().New(block, bytes);
    return {block, block, free_pooled, c10::Device(c10::DeviceType::CPU)};
}

struct PoolAllocator final : c10::Allocator {
    c10::DataPtr allocate(size_t bytes) override {
        if (c10::DataPtr block = allocate_pooled(pooling || lent_to_device ? bytes : 0))
            return block;
        try {
            return previous->allocate(bytes);
        } catch (const c10::Error &) {
            // If this fails too, the user gets PyTorch's usual error.
            fw_empty_cache();
            return previous->allocate(bytes);
        }
    }

    c10::DeleterFnPtr raw_deleter() const override { return free_raw; }

    void copy_data(void *to, const void *from, size_t bytes) const override {
        default_copy_data(to, from, bytes);
    }
};

inline void install_allocator() {
    if (previous)
        return;
    previous = c10::GetCPUAllocator();
    // Never destroyed: every storage keeps a pointer to its allocator.
    static auto *allocator = new PoolAllocator;
    c10::SetCPUAllocator(allocator);
}

} // namespace fatwood
