// The device's allocator, pinned memory, and copies of raw bytes.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Storage.h>

#include <pthread.h>
#include <sys/sysinfo.h>

#include <cstring>
#include <map>

#include "runtime.h"

namespace fatwood {

inline void copy_bytes(void *to, c10::Device to_device, const void *from, c10::Device from_device,
                       size_t bytes) {
    if (!accelerator && bytes > 0)
        std::memcpy(to, from, bytes);
    if (!accelerator || bytes == 0)
        return;
    const auto describe = [length = static_cast<int64_t>(bytes)](const void *data,
                                                                 c10::Device device) {
        fw_tensor tensor = fw_contiguous(const_cast<void *>(data), FW_UINT8, 1, &length);
        tensor.flags = device.is_cpu() ? FW_TENSOR_ON_HOST : 0;
        return tensor;
    };
    const fw_tensor target = describe(to, to_device), source = describe(from, from_device);
    check_device(fw_device_copy(
        &target, &source, native_stream(to_device.is_cpu() ? from_device : to_device), nullptr));
}

class DeviceAllocator final : public c10::DeviceAllocator {
  public:
    // Never destroyed: every storage keeps a pointer to its allocator.
    static DeviceAllocator &get() {
        static auto *allocator = new DeviceAllocator;
        return *allocator;
    }

    c10::DataPtr allocate(size_t bytes) override {
        const c10::Device device(device_type, current_device);
        if (bytes == 0)
            return {nullptr, device};
        if (!accelerator) {
            const LendToDevice lent;
            return adopt(c10::GetCPUAllocator()->allocate(bytes), bytes);
        }
        fw_stream *stream = native_stream(device);
        void *data = nullptr;
        check_device(fw_device_alloc(stream, bytes, &data));
        return {data, new Block(device.index(), bytes, {}, stream, data), Block::release, device};
    }

    // Makes host memory the built-in back end's.
    static c10::DataPtr adopt(c10::DataPtr host, size_t bytes) {
        void *data = host.get();
        return {data,
                new Block(0, bytes, std::move(host), nullptr, data),
                Block::release,
                {device_type, 0}};
    }

    void copy_data(void *to, const void *from, size_t bytes) const override {
        const c10::Device device(device_type, current_device);
        copy_bytes(to, device, from, device, bytes);
    }

    bool is_simple_data_ptr(const c10::DataPtr &data) const override {
        return !data || data.get_deleter() == Block::release;
    }

    bool initialized() override { return true; }

    // The pool sees for itself which streams use a block.
    void recordStream(const c10::DataPtr & /*data*/, c10::Stream /*stream*/) override {}

    void emptyCache(c10::MempoolId_t /*pool*/) override {
        for (c10::DeviceIndex index = 0; accelerator && index < device_count(); index++)
            check_device(fw_device_empty_cache(native_stream(c10::Device(device_type, index))));
        fw_empty_cache();
    }

    c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
        Usage &own = usage_of(index);
        const size_t held =
            accelerator
                ? fw_device_memory_stats(native_stream(c10::Device(device_type, index))).held
                : fw_memory_stats().held;
        c10::CachingDeviceAllocator::DeviceStats stats;
        auto &allocated = stats.allocated_bytes[0], &reserved = stats.reserved_bytes[0];
        allocated.current = own.current;
        allocated.peak = own.peak;
        reserved.current = std::max(static_cast<int64_t>(held), allocated.current);
        reserved.peak = own.most_held =
            std::max({own.most_held.load(), reserved.current, allocated.peak});
        return stats;
    }

    void resetAccumulatedStats(c10::DeviceIndex /*index*/) override {}

    void resetPeakStats(c10::DeviceIndex index) override {
        Usage &own = usage_of(index);
        own.peak = own.current.load();
        own.most_held = 0;
    }

    std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex /*index*/) override {
        TORCH_CHECK_NOT_IMPLEMENTED(!accelerator, "a back end does not report its free memory");
        struct sysinfo system {};
        sysinfo(&system);
        return {system.freeram * system.mem_unit, system.totalram * system.mem_unit};
    }

  private:
    struct Usage {
        std::atomic<int64_t> current, peak, most_held;
    };

    static Usage &usage_of(c10::DeviceIndex index) {
        static std::array<Usage, FW_MAX_DEVICES> all;
        return all[resolve({device_type, index}).index()];
    }

    struct Block {
        Block(c10::DeviceIndex index, size_t bytes, c10::DataPtr host, fw_stream *stream,
              void *data)
            : usage(usage_of(index)), bytes(bytes), host(std::move(host)), stream(stream),
              data(data) {
            const int64_t now = usage.current += static_cast<int64_t>(bytes);
            for (int64_t peak = usage.peak;
                 peak < now && !usage.peak.compare_exchange_weak(peak, now);) {
            }
        }

        static void release(void *context) {
            const std::unique_ptr<Block> block(static_cast<Block *>(context));
            block->usage.current -= static_cast<int64_t>(block->bytes);
            fw_device_free(block->stream, block->data, block->bytes);
        }

        Usage &usage;
        size_t bytes;
        c10::DataPtr host; // On the built-in back end.
        fw_stream *stream; // On any other.
        void *data;
    };
};

inline void resize_storage(const c10::Storage &storage, size_t bytes) {
    TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
    const c10::DeviceGuard guard(storage.device());
    c10::DataPtr data = DeviceAllocator::get().allocate(bytes);
    copy_bytes(data.get(), storage.device(), storage.data(), storage.device(),
               storage.data() ? std::min(bytes, storage.nbytes()) : 0);
    storage.set_data_ptr_noswap(std::move(data));
    storage.set_nbytes(bytes);
}

// Copies wait until they are done, so any host memory will do. This only remembers its blocks.
class PinnedAllocator final : public c10::Allocator {
  public:
    static PinnedAllocator &get() {
        static auto *allocator = new PinnedAllocator;
        return *allocator;
    }

    c10::DataPtr allocate(size_t bytes) override {
        c10::DataPtr host = c10::GetCPUAllocator()->allocate(std::max<size_t>(bytes, 1));
        void *data = host.get();
        const std::lock_guard lock(mutex);
        blocks.emplace(static_cast<const char *>(data),
                       Block{std::move(host), std::max<size_t>(bytes, 1)});
        return {data, data, release, c10::Device(c10::DeviceType::CPU)};
    }

    void copy_data(void *to, const void *from, size_t bytes) const override {
        default_copy_data(to, from, bytes);
    }

    bool owns(const void *data) {
        const std::lock_guard lock(mutex);
        const char *address = static_cast<const char *>(data);
        const auto below = blocks.lower_bound(address);
        return below != blocks.end() && std::less()(address, below->first + below->second.bytes);
    }

  private:
    // A DataLoader may fork while another's thread is pinning.
    PinnedAllocator() {
        const auto unlock = [] { get().mutex.unlock(); };
        pthread_atfork([] { get().mutex.lock(); }, unlock, unlock);
    }

    static void release(void *data) {
        const std::lock_guard lock(get().mutex);
        get().blocks.erase(static_cast<const char *>(data));
    }

    struct Block {
        c10::DataPtr host;
        size_t bytes;
    };

    std::mutex mutex;
    std::map<const char *, Block, std::greater<>> blocks;
};

} // namespace fatwood
