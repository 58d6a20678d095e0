// Lending the state of PyTorch's generator to a run, under the generator's own lock.
#pragma once

#include <ATen/CPUGeneratorImpl.h>

#include <fatwood/random.h>

#include <cstring>
#include <mutex>
#include <optional>
#include <type_traits>

namespace fatwood {

static_assert(at::MERSENNE_STATE_N == FW_TWISTER_WORDS);

// The engine's one member. Its accessors would copy all 2.5 KiB.
inline at::mt19937_data_pod &data_of(at::mt19937 &engine) {
    static_assert(std::is_standard_layout_v<at::mt19937> &&
                  sizeof(at::mt19937) == sizeof(at::mt19937_data_pod));
    return reinterpret_cast<at::mt19937_data_pod &>(engine);
}

// PyTorch's count of the words that are left is one more than ours.
inline void borrow_twister(void *owner, fw_twister *twister) {
    at::CPUGeneratorImpl &generator = *static_cast<at::CPUGeneratorImpl *>(owner);
    generator.mutex_.lock();
    at::mt19937 engine = generator.engine();
    const at::mt19937_data_pod &data = data_of(engine);
    std::memcpy(twister->words, data.state_.data(), sizeof twister->words);
    twister->next = data.next_;
    twister->left = data.left_ - 1;
    const std::optional<double> normal = generator.next_double_normal_sample();
    twister->has_normal = normal.has_value();
    twister->normal = normal.value_or(0);
}

inline void give_back_twister(void *owner, const fw_twister *twister) {
    at::CPUGeneratorImpl &generator = *static_cast<at::CPUGeneratorImpl *>(owner);
    at::mt19937 engine = generator.engine();
    at::mt19937_data_pod &data = data_of(engine);
    std::memcpy(data.state_.data(), twister->words, sizeof twister->words);
    data.next_ = twister->next;
    data.left_ = static_cast<int>(twister->left) + 1;
    generator.set_engine(engine);
    generator.set_next_double_normal_sample(twister->has_normal ? std::optional(twister->normal)
                                                                : std::nullopt);
    generator.mutex_.unlock();
}

inline void draw_words(void *owner, uint32_t *words, size_t count) {
    at::CPUGeneratorImpl &generator = *static_cast<at::CPUGeneratorImpl *>(owner);
    const std::lock_guard lock(generator.mutex_);
    for (size_t i = 0; i < count; i++)
        words[i] = generator.random();
}

inline fw_twister_lender lender_of(const at::Generator &generator) {
    return {borrow_twister, give_back_twister, draw_words, generator.get<at::CPUGeneratorImpl>()};
}

} // namespace fatwood
