// How often each kind of a graph's nodes has run, for stats().
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <string>

namespace fatwood {

class NodeCounts {
  public:
    using Report = void(const char *name, const char *tier, uint64_t calls);
    // A name, a tier and their calls. It lasts.
    using Entry = std::pair<const std::pair<std::string, const char *>, std::atomic<uint64_t>>;

    static Entry *find(const char *label, const char *tier) {
        const std::lock_guard lock(get().mutex);
        return &*get().calls.try_emplace({std::string("graph::") + label, tier}).first;
    }

    static void report(Report *each) {
        for (const Entry *entry : all())
            each(entry->first.first.c_str(), entry->first.second, entry->second);
    }

    static void reset() {
        for (Entry *entry : all())
            entry->second = 0;
    }

  private:
    static NodeCounts &get() {
        static auto *counts = new NodeCounts;
        return *counts;
    }

    static std::vector<Entry *> all() {
        const std::lock_guard lock(get().mutex);
        std::vector<Entry *> entries;
        for (Entry &entry : get().calls)
            entries.push_back(&entry);
        return entries;
    }

    std::mutex mutex;
    std::map<std::pair<std::string, const char *>, std::atomic<uint64_t>> calls;
};

} // namespace fatwood
