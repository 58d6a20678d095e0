// Random numbers are drawn on the host, so a device's generator is a CPU one in disguise.
#pragma once

#include <ATen/CPUGeneratorImpl.h>

#include "runtime.h"

namespace fatwood {

class Generator final : public c10::GeneratorImpl {
  public:
    Generator(c10::Device device, at::Generator host)
        : GeneratorImpl(device, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)),
          host(std::move(host)) {}

    void set_current_seed(uint64_t seed) override {
        const std::lock_guard lock(host.mutex());
        host.set_current_seed(seed);
    }
    uint64_t seed() override {
        const std::lock_guard lock(host.mutex());
        return host.seed();
    }
    void set_state(const c10::TensorImpl &state) override {
        const std::lock_guard lock(host.mutex());
        host.unsafeGetGeneratorImpl()->set_state(state);
    }
    c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
        const std::lock_guard lock(host.unsafeGetGeneratorImpl()->mutex_);
        return host.unsafeGetGeneratorImpl()->get_state();
    }
    uint64_t current_seed() const override { return host.current_seed(); }
    // It has no offset, but pickling asks for one.
    uint64_t get_offset() const override { return 0; }
    void set_offset(uint64_t offset) override {
        TORCH_CHECK(offset == 0, "a fatwood generator has no offset");
    }

    at::Generator host;

  private:
    Generator *clone_impl() const override { return new Generator(device(), host.clone()); }
};

// Python makes them, so that it has them too.
inline at::Generator &default_generator(c10::Device device) {
    static auto *all = new std::array<at::Generator, FW_MAX_DEVICES>;
    return (*all)[resolve(device).index()];
}

inline const at::Generator &host_generator(const at::Generator &generator) {
    TORCH_CHECK(generator.device().type() == device_type,
                "Expected a 'fatwood' device type for generator but found '",
                generator.device().type(), "'");
    return generator.get<Generator>()->host;
}

} // namespace fatwood
