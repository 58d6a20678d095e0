// The process keeps the plans of its latest small calls, since planning is most of what those cost.
#pragma once

#include <fatwood/fatwood.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <memory>
#include <span>

#include "threads.h"

namespace fatwood {

// All that a plan depends on, as words.
class PlanKey {
  public:
    PlanKey() {} // Defaulting it could zero the array.

    PlanKey(const char *name, std::span<const fw_arg> args, const fw_options &options) {
        add(reinterpret_cast<intptr_t>(name));
        add(options.default_dtype | options.launch_only << 8 | int64_t{fw_float_mode()} << 16);
        for (const fw_arg &arg : args)
            add(arg);
    }

    // Only a short key is whole.
    bool is_whole() const { return length <= words.size(); }
    size_t hash() const { return mixed * 0x9E3779B97F4A7C15 >> 32; }

    bool matches(const PlanKey &other) const {
        return mixed == other.mixed && length == other.length &&
               std::memcmp(words.data(), other.words.data(), length * sizeof(int64_t)) == 0;
    }

    void assign(const PlanKey &other) {
        length = other.length;
        mixed = other.mixed;
        std::memcpy(words.data(), other.words.data(), length * sizeof(int64_t));
    }

  private:
    void add(int64_t word) {
        if (length < words.size())
            words[length] = word;
        length++;
        mixed = std::rotl(mixed, 7) + static_cast<uint64_t>(word);
    }

    void add(const fw_tensor &tensor) {
        add(tensor.dtype | tensor.rank << 8 | tensor.flags << 16);
        for (int axis = 0; axis < tensor.rank; axis++) {
            add(tensor.sizes[axis]);
            add(tensor.strides[axis]);
        }
    }

    void add(const fw_scalar &scalar) {
        add(scalar.kind);
        add(scalar.kind <= FW_SCALAR_INT ? scalar.integer : std::bit_cast<int64_t>(scalar.real));
        if (scalar.kind == FW_SCALAR_COMPLEX)
            add(std::bit_cast<int64_t>(scalar.imaginary));
    }

    template <class T> void add(const T *items, size_t count) {
        add(static_cast<int64_t>(count));
        for (size_t i = 0; i < count && is_whole(); i++)
            add(items[i]);
    }

    void add(const fw_arg &arg) {
        add(arg.kind);
        switch (arg.kind) {
        case FW_ARG_NONE:
        case FW_ARG_GENERATOR: return;
        case FW_ARG_TENSOR: return add(*arg.as.tensor);
        case FW_ARG_SCALAR: return add(arg.as.scalar);
        case FW_ARG_INTS: return add(arg.as.ints.values, arg.as.ints.count);
        case FW_ARG_TENSORS: return add(arg.as.tensors.items, arg.as.tensors.count);
        case FW_ARG_SCALARS: return add(arg.as.scalars.items, arg.as.scalars.count);
        case FW_ARG_TEXT: return add(arg.as.text.characters, arg.as.text.length);
        case FW_ARG_DTYPE: return add(arg.as.dtype);
        }
    }

    size_t length = 0;
    uint64_t mixed = 0;
    std::array<int64_t, 80> words;
};

// A plan, or null if the call was refused. While it lives, no other call can have it or replace it.
class Plan {
  public:
    Plan(const char *name, std::span<const fw_arg> args, fw_options options) {
        const PlanKey key(name, args, options);
        if (key.is_whole()) {
            place = &cache[key.hash() % cache.size()];
            held.reset(place->exchange(nullptr, std::memory_order_acquire));
        }
        if (!held)
            held = std::make_unique<Held>();
        if (held->plan && held->key.matches(key))
            return;
        held->forget();
        held->declined = false;
        const fw_runner runner = torch_runner();
        options.runner = &runner;
        options.storage = held->storage.data();
        options.storage_size = held->storage.size();
        status = fw_plan_create(name, args.data(), args.size(), &options, &held->plan);
        if (status == FW_OK && place)
            held->key.assign(key);
    }

    Plan(const Plan &) = delete;

    ~Plan() {
        // Only a large call has large tables, and it can afford to make them again.
        if (fw_plan_size(held->plan) > most_kept || fw_plan_depends_on_data(held->plan))
            held->forget();
        if (place)
            delete place->exchange(held.release(), std::memory_order_acq_rel);
    }

    const fw_plan *get() const { return held->plan; }
    fw_status refusal() const { return status; }

    // Whether the CUDA back end has declined it before, and so need not be asked again.
    bool &declined() const { return held->declined; }

  private:
    static constexpr size_t most_kept = 65536;

    struct Held {
        Held() {} // Defaulting it could zero the storage.
        ~Held() { forget(); }
        void forget() { fw_plan_destroy(std::exchange(plan, nullptr)); }

        fw_plan *plan = nullptr;
        bool declined = false;
        PlanKey key;
        std::array<char, FW_PLAN_STORAGE / 2> storage;
    };

    // A call takes its plan out and puts it back, so there is no lock to wait for or to lose in a
    // fork. Another thread that wants it meanwhile makes its own.
    static inline std::array<std::atomic<Held *>, 512> cache{};

    fw_status status = FW_OK;
    std::unique_ptr<Held> held;
    std::atomic<Held *> *place = nullptr;
};

} // namespace fatwood
