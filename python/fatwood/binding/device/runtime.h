// The back end in use, each thread's device and streams, and events.
#pragma once

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <fatwood/fatwood.h>

#include <array>
#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>

#include "../shared.h"

namespace fatwood {

inline constexpr c10::DeviceType device_type = c10::DeviceType::PrivateUse1;

// Null for the built-in back end, which is the host's memory and has nothing to wait for.
inline fw_accelerator *accelerator = nullptr;

inline int device_count() { return accelerator ? fw_accelerator_devices(accelerator) : 1; }

inline thread_local c10::DeviceIndex current_device = 0;
inline thread_local std::array<uint8_t, FW_MAX_DEVICES> current_streams{};

// Gives a device that has no index the current one.
inline c10::Device resolve(c10::Device device) {
    TORCH_CHECK(device.index() < device_count(), "there is no device ", device,
                ": the back end has ", device_count());
    return {device_type, device.has_index() ? device.index() : current_device};
}

// As with CUDA, new streams come round from a fixed set. The first is the default one.
inline constexpr int streams_per_device = 33;

inline fw_stream *native_stream(c10::Stream stream) {
    static std::array<std::array<std::atomic<fw_stream *>, streams_per_device>, FW_MAX_DEVICES> all;
    static std::mutex creating;
    std::atomic<fw_stream *> &slot = all.at(resolve(stream.device()).index()).at(stream.id());
    if (accelerator && !slot) {
        const std::lock_guard lock(creating);
        fw_stream *made = slot;
        if (!made)
            check_device(fw_stream_create(accelerator, stream.device_index(), &made));
        slot = made;
    }
    return slot;
}

inline c10::Stream current_stream(c10::Device device) {
    const c10::Device whole = resolve(device);
    return c10::Stream(c10::Stream::UNSAFE, whole, current_streams[whole.index()]);
}

inline fw_stream *native_stream(c10::Device device) {
    return native_stream(current_stream(device));
}

struct Guard final : c10::impl::DeviceGuardImplInterface {
    using Clock = std::chrono::steady_clock;
    struct Event {
        ~Event() { fw_event_destroy(native); }
        fw_event *native = nullptr;
        Clock::time_point time = Clock::now(); // For the built-in back end.
    };

    static const fw_event *native_event(void *event) {
        return event ? static_cast<Event *>(event)->native : nullptr;
    }

    c10::DeviceType type() const override { return device_type; }
    c10::DeviceIndex deviceCount() const noexcept override {
        return static_cast<c10::DeviceIndex>(device_count());
    }
    c10::DeviceCapability getDeviceCapability(c10::Device /*device*/) const override { return {}; }

    c10::Device getDevice() const override { return {device_type, current_device}; }
    void setDevice(c10::Device device) const override { current_device = resolve(device).index(); }
    void uncheckedSetDevice(c10::Device device) const noexcept override {
        current_device = device.index();
    }
    c10::Device exchangeDevice(c10::Device device) const override {
        return {device_type, std::exchange(current_device, resolve(device).index())};
    }

    c10::Stream getStream(c10::Device device) const override { return current_stream(device); }
    c10::Stream getDefaultStream(c10::Device device) const override {
        return c10::Stream(c10::Stream::DEFAULT, resolve(device));
    }
    c10::Stream getNewStream(c10::Device device, int /*priority*/) const override {
        static std::atomic<unsigned> made = 0;
        return c10::Stream(c10::Stream::UNSAFE, resolve(device),
                           1 + made++ % (streams_per_device - 1));
    }
    c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*urgent*/) const override {
        return getNewStream(device, 0);
    }
    c10::Stream exchangeStream(c10::Stream stream) const override {
        const c10::Stream before = current_stream(stream.device());
        current_streams[before.device_index()] = static_cast<uint8_t>(stream.id());
        return before;
    }

    void synchronizeStream(const c10::Stream &stream) const override {
        if (accelerator)
            check_device(fw_stream_synchronize(native_stream(stream)));
    }
    bool queryStream(const c10::Stream &stream) const override {
        bool idle = true;
        if (accelerator)
            check_device(fw_stream_query(native_stream(stream), &idle));
        return idle;
    }
    void synchronizeDevice(c10::DeviceIndex index) const override {
        if (fw_stream *stream = native_stream(c10::Device(device_type, index)))
            check_device(fw_device_synchronize(stream));
    }

    void record(void **event, const c10::Stream &stream, c10::DeviceIndex index,
                c10::EventFlag flag) const override {
        auto made = std::make_unique<Event>();
        if (accelerator)
            check_device(fw_event_record(native_stream(stream),
                                         flag != c10::EventFlag::PYTORCH_DEFAULT, &made->native));
        destroyEvent(std::exchange(*event, made.release()), index);
    }
    void destroyEvent(void *event, c10::DeviceIndex /*index*/) const noexcept override {
        delete static_cast<Event *>(event);
    }
    void synchronizeEvent(void *event) const override {
        if (native_event(event))
            check_device(fw_event_synchronize(native_event(event)));
    }
    void block(void *event, const c10::Stream &stream) const override {
        if (native_event(event))
            check_device(fw_stream_wait_event(native_stream(stream), native_event(event)));
    }
    bool queryEvent(void *event) const override {
        bool reached = true;
        if (native_event(event))
            check_device(fw_event_query(native_event(event), &reached));
        return reached;
    }
    double elapsedTime(void *start, void *end, c10::DeviceIndex /*index*/) const override {
        TORCH_CHECK(start && end, "both events must be recorded first");
        const auto on_host = static_cast<Event *>(end)->time - static_cast<Event *>(start)->time;
        double milliseconds = std::chrono::duration<double, std::milli>(on_host).count();
        if (accelerator)
            check_device(fw_event_elapsed(native_event(start), native_event(end), &milliseconds));
        return milliseconds;
    }
};

} // namespace fatwood
