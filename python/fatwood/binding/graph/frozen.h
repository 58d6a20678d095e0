// What is kept of frozen weights, and how a change to them is noticed.
#pragma once

#include <ATen/core/Tensor.h>

#include <list>
#include <mutex>

namespace fatwood {

// All that PyTorch knows of a tensor's contents. The weak pointer keeps another storage from taking
// this one's address.
class Stamp {
  public:
    explicit Stamp(const at::Tensor &tensor)
        : storage(tensor.storage().getWeakStorageImpl()), data(tensor.const_data_ptr()),
          version(version_of(tensor)) {}

    bool is_in(const c10::StorageImpl *other) const {
        return storage._unsafe_get_target() == other;
    }

    bool is_of(const at::Tensor &tensor) const {
        return is_in(tensor.storage().unsafeGetStorageImpl()) && data == tensor.const_data_ptr();
    }

    bool matches(const at::Tensor &tensor) const {
        return is_of(tensor) && version == version_of(tensor);
    }

    bool is_gone() const { return storage.expired(); }

  private:
    static int64_t version_of(const at::Tensor &tensor) {
        return tensor.is_inference() ? 0 : tensor._version();
    }

    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    const void *data;
    int64_t version;
};

// The buffers that a variant's constant sections have left, for one model's weights.
struct Constants {
    std::vector<std::pair<int32_t, Stamp>> sources;
    std::vector<std::pair<int32_t, at::Tensor>> buffers;
};

// A model has several graphs, such as for a prompt and for a token. They share a packed matrix
// while any of them keeps it.
class PackedMatrices {
  public:
    // `view` tells which elements of the weight it holds.
    static at::Tensor find(const at::Tensor &weight, const std::vector<int64_t> &view) {
        const std::lock_guard lock(get().mutex);
        for (const Entry &entry : get().entries)
            if (entry.source.matches(weight) && entry.view == view)
                if (auto packed = entry.packed.lock(); packed.defined())
                    return at::Tensor(std::move(packed));
        return {};
    }

    static void add(const at::Tensor &weight, std::vector<int64_t> view, const at::Tensor &packed) {
        const std::lock_guard lock(get().mutex);
        get().entries.remove_if([](const Entry &entry) { return entry.packed.expired(); });
        get().entries.push_back({Stamp(weight), std::move(view), Weak(packed.getIntrusivePtr())});
    }

  private:
    using Weak = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

    struct Entry {
        Stamp source;
        std::vector<int64_t> view;
        Weak packed;
    };

    static PackedMatrices &get() {
        static auto *matrices = new PackedMatrices;
        return *matrices;
    }

    std::mutex mutex;
    std::list<Entry> entries;
};

} // namespace fatwood
