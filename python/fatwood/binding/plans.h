// The process keeps the plans of its latest calls, since planning is most of what a small call
// costs, or one on a list of small tensors.
#pragma once

#include <ATen/Version.h>
#include <c10/util/SmallVector.h>

#include <fatwood/binding.h>
#include <fatwood/fatwood.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "threads.h"

namespace fatwood {

// All that a plan depends on, as words. That leaves out the floats of the argument `scale`.
class PlanKey {
  public:
    PlanKey(const char *name, std::span<const fw_arg> args, const fw_arg *scale,
            const fw_options &options) {
        add(reinterpret_cast<intptr_t>(name));
        add(options.default_dtype | options.launch_only << 8 | int64_t{fw_float_mode()} << 16);
        for (const fw_arg &arg : args) {
            in_scale = &arg == scale;
            add(arg);
        }
        // Work is cut to suit the threads. Asking for their number would slow a tiny call.
        if (elements > most_for_any_threads)
            add(torch_runner().threads);
    }

    bool is_whole() const { return words.size() <= longest; }
    size_t hash() const { return mixed * 0x9E3779B97F4A7C15 >> 32; }

    bool matches(const std::vector<int64_t> &other) const {
        return words.size() == other.size() &&
               std::memcmp(words.data(), other.data(), words.size_in_bytes()) == 0;
    }

    c10::SmallVector<int64_t, 80> words;
    bool omits_floats = false;

  private:
    static constexpr size_t longest = 65536, most_for_any_threads = 1024;

    static uint64_t mix(uint64_t sum, int64_t word) {
        return std::rotl(sum, 7) + static_cast<uint64_t>(word);
    }

    void add(int64_t word) {
        words.push_back(word);
        mixed = mix(mixed, word);
    }

    // In locals, since a store to `words` might otherwise change a member.
    void add(const fw_tensor &tensor) {
        const size_t rank = tensor.rank;
        add(tensor.dtype | tensor.rank << 8 | tensor.flags << 16);
        words.resize_for_overwrite(words.size() + 2 * rank);
        int64_t *next = words.end() - 2 * rank;
        uint64_t sum = mixed, count = 1;
        for (size_t axis = 0; axis < rank; axis++) {
            const int64_t size = tensor.sizes[axis], stride = tensor.strides[axis];
            *next++ = size;
            *next++ = stride;
            sum = mix(mix(sum, size), stride);
            count *= size;
        }
        mixed = sum;
        elements += count;
    }

    void add(const fw_scalar &scalar) {
        add(scalar.kind);
        if (in_scale && scalar.kind == FW_SCALAR_FLOAT) {
            omits_floats = true;
            return;
        }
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
        case FW_ARG_NONE: return;
        case FW_ARG_GENERATOR:
            // A plan keeps the generator's address, and so suits any that comes to lie there.
            return add(reinterpret_cast<intptr_t>(
                static_cast<const fw_twister_lender *>(arg.as.generator.context)->owner));
        case FW_ARG_TENSOR: return add(*arg.as.tensor);
        case FW_ARG_SCALAR: return add(arg.as.scalar);
        case FW_ARG_INTS: return add(arg.as.ints.values, arg.as.ints.count);
        case FW_ARG_TENSORS: return add(arg.as.tensors.items, arg.as.tensors.count);
        case FW_ARG_SCALARS: return add(arg.as.scalars.items, arg.as.scalars.count);
        case FW_ARG_TEXT: return add(arg.as.text.characters, arg.as.text.length);
        case FW_ARG_DTYPE: return add(arg.as.dtype);
        }
    }

    uint64_t mixed = 0;
    size_t elements = 0;
    bool in_scale = false;
};

// How PyTorch packs 4-bit weights follows its own vector kernels. fatwood reads two of the ways.
inline int64_t int4_block() {
    static const bool has_avx512 = at::get_cpu_capability() == "AVX512",
                      has_avx2 = at::get_cpu_capability() == "AVX2";
    if (has_avx512)
        return 64;
    return has_avx2 ? 32 : -1;
}

// A plan, or null if the call was refused. While it lives, no other call can have it or replace it.
class Plan {
  public:
    Plan(const char *name, std::span<const fw_arg> args, int scale_argument, fw_options options) {
        const fw_arg *scale = scale_argument < 0 ? nullptr : &args[scale_argument];
        const PlanKey key(name, args, scale, options);
        if (key.is_whole()) {
            place = &cache[key.hash() % cache.size()];
            held.reset(place->exchange(nullptr, std::memory_order_acquire));
        }
        if (!held)
            held = std::make_unique<Held>();
        if (held->plan && key.matches(held->key) &&
            (!key.omits_floats || fw_plan_rescale(held->plan, scale)))
            return;
        held->forget();
        held->declined = false;
        const fw_runner runner = torch_runner();
        options.runner = &runner;
        options.int4_block = int4_block();
        options.storage = held->storage.data();
        options.storage_size = held->storage.size();
        status = fw_plan_create(name, args.data(), args.size(), &options, &held->plan);
        keeps = status == FW_OK && place && held->admit(key);
    }

    Plan(const Plan &) = delete;

    ~Plan() {
        if (!keeps)
            held->forget();
        if (place)
            delete place->exchange(held.release(), std::memory_order_acq_rel);
    }

    const fw_plan *get() const { return held->plan; }
    fw_status refusal() const { return status; }

    // Whether the CUDA back end has declined it before, and so need not be asked again.
    bool &declined() const { return held->declined; }

  private:
    // A larger plan is kept only once its call has come again, and while all such fit the budget.
    static constexpr size_t most_always_kept = 65536, budget = size_t{32} << 20;
    static inline std::atomic<size_t> spent = 0;

    struct Held {
        Held() {} // Defaulting it could zero the storage.
        ~Held() { forget(); }

        void forget() {
            fw_plan_destroy(std::exchange(plan, nullptr));
            if (charge) {
                spent -= std::exchange(charge, 0);
                key = std::vector<int64_t>();
            }
        }

        // Whether to keep the plan that has just been made.
        [[gnu::noinline]] bool admit(const PlanKey &wanted) {
            const bool repeats = std::exchange(last_hash, wanted.hash()) == wanted.hash();
            const size_t size = fw_plan_size(plan) + wanted.words.size_in_bytes();
            if (fw_plan_depends_on_data(plan))
                return false;
            if (size > most_always_kept && (!repeats || (spent += charge = size) > budget))
                return false;
            key.assign(wanted.words.begin(), wanted.words.end());
            return true;
        }

        fw_plan *plan = nullptr;
        bool declined = false;
        size_t charge = 0, last_hash = 0;
        std::vector<int64_t> key;
        std::array<char, FW_PLAN_STORAGE / 2> storage;
    };

    // A call takes its plan out and puts it back, so there is no lock to wait for or to lose in a
    // fork. Another thread that wants it meanwhile makes its own.
    static inline std::array<std::atomic<Held *>, 512> cache{};

    fw_status status = FW_OK;
    bool keeps = true;
    std::unique_ptr<Held> held;
    std::atomic<Held *> *place = nullptr;
};

} // namespace fatwood
