// A compiled graph, with its recent variants and plans. Any number of threads may use it.
//
// Freeing a tensor may need the GIL, so none is freed while the lock is held.
#pragma once

#include <fatwood/compiler.h>

#include "../kernel.h"
#include "counts.h"
#include "frozen.h"

namespace fatwood {

template <auto destroy> struct Destroys {
    template <class T> void operator()(T *pointer) const { destroy(pointer); }
};

struct Variant {
    explicit Variant(const fw_graph_variant *made) : outline(*fw_variant_outline_of(made)) {
        fw_tier tier = torch_tier;
        fw_default_tier(&tier);
        std::map<NodeCounts::Entry *, uint64_t> totals;
        for (const fw_section &section : sections()) {
            first_nodes.push_back(nullptr);
            for (const char *label : std::span(section.labels, section.node_count)) {
                if (section.call.id < FW_CALL_KERNELS)
                    continue;
                first_nodes.back() =
                    NodeCounts::find(label, section.call.id < 0 ? fw_tier_name(tier) : "torch");
                totals[first_nodes.back()] += !section.constant;
            }
            has_constants |= section.constant;
        }
        nodes.assign(totals.begin(), totals.end());
    }

    std::span<const fw_section> sections() const {
        return {outline.sections, static_cast<size_t>(outline.section_count)};
    }

    const fw_variant_outline &outline;
    bool has_constants = false;
    std::vector<std::pair<NodeCounts::Entry *, uint64_t>> nodes; // In each run.
    std::vector<NodeCounts::Entry *> first_nodes;                // For a section of one node.
    std::list<std::shared_ptr<const Constants>> constants;       // Under the graph's lock.
};

struct GraphPlan {
    explicit GraphPlan(fw_lease *lease)
        : lease(lease), own(lease->plan),
          variant(static_cast<std::shared_ptr<Variant> *>(lease->state)->get()) {}

    std::unique_ptr<fw_lease, Destroys<fw_end_lease>> lease;
    const fw_graph_plan *own;
    Variant *variant;
};

class Graph {
  public:
    explicit Graph(fw_graph *graph) : own(graph), cache(fw_graph_cache_create(graph, &host)) {}

    // Null if the core cannot run the graph at these sizes.
    std::shared_ptr<const GraphPlan> plan_for(at::IntArrayRef symbols) {
        fw_graph_options options = {options_for(false, false), fw_lent_generator(&lender),
                                    watching == Watch::profile, false, false};
        options.calls.runner = &runner;
        options.calls.int4_block = int4_block();
        fw_lease *lease = nullptr;
        if (cache)
            fw_lease_plan(cache.get(), symbols.data(), symbols.size(), &options, &lease);
        return lease ? std::make_shared<GraphPlan>(lease) : nullptr;
    }

    // Null unless they have been made from these very inputs. Those of older values are dropped.
    std::shared_ptr<const Constants> constants_for(Variant &variant,
                                                   const std::vector<at::Tensor> &buffers) {
        std::shared_ptr<const Constants> found;
        drop_constants(variant, [&](const std::shared_ptr<const Constants> &each) {
            bool same_weights = true, same_values = true, gone = false;
            for (const auto &[buffer, stamp] : each->sources) {
                same_weights &= stamp.is_of(buffers[buffer]);
                same_values &= stamp.matches(buffers[buffer]);
                gone |= stamp.is_gone();
            }
            found = same_values ? each : found;
            return gone || (same_weights && !same_values);
        });
        return found;
    }

    void keep(Variant &variant, std::shared_ptr<const Constants> constants) {
        const std::lock_guard lock(mutex);
        variant.constants.push_front(std::move(constants));
    }

    // Drops what has been made from a storage that is being freed.
    void forget(const c10::StorageImpl *storage) {
        std::unique_lock lock(mutex);
        const std::vector<std::weak_ptr<Variant>> all = variants;
        lock.unlock();
        for (const std::weak_ptr<Variant> &each_variant : all)
            if (const std::shared_ptr<Variant> variant = each_variant.lock())
                drop_constants(*variant, [&](const std::shared_ptr<const Constants> &each) {
                    return std::ranges::any_of(each->sources, [&](const auto &source) {
                        return source.second.is_in(storage);
                    });
                });
    }

  private:
    template <class Test> void drop_constants(Variant &variant, Test is_useless) {
        decltype(variant.constants) dropped;
        const std::lock_guard lock(mutex);
        for (auto each = variant.constants.begin(); each != variant.constants.end();)
            if (const auto own_place = each++; is_useless(*own_place))
                dropped.splice(dropped.end(), variant.constants, own_place);
    }

    static void *adopt(void *context, const fw_graph_variant *made) noexcept {
        try {
            Graph &self = *static_cast<Graph *>(context);
            auto variant = std::make_shared<Variant>(made);
            const std::lock_guard lock(self.mutex);
            std::erase_if(self.variants, std::mem_fn(&std::weak_ptr<Variant>::expired));
            self.variants.push_back(variant);
            return new std::shared_ptr<Variant>(std::move(variant));
        } catch (const std::bad_alloc &) {
            return nullptr;
        }
    }

    const fw_graph_host host = {
        adopt, [](void *state) { delete static_cast<std::shared_ptr<Variant> *>(state); }, this};
    const std::unique_ptr<fw_graph, Destroys<fw_graph_destroy>> own;
    const std::unique_ptr<fw_graph_cache, Destroys<fw_graph_cache_destroy>> cache;
    const fw_runner runner = torch_runner();
    fw_twister_lender lender = lender_of(at::detail::getDefaultCPUGenerator());
    std::mutex mutex;
    std::vector<std::weak_ptr<Variant>> variants;
};

} // namespace fatwood
