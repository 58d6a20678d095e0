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
    explicit Variant(fw_graph_variant *made) : own(made), outline(*fw_variant_outline_of(made)) {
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

    const std::unique_ptr<fw_graph_variant, Destroys<fw_variant_destroy>> own;
    const fw_variant_outline &outline;
    bool has_constants = false;
    std::vector<std::pair<NodeCounts::Entry *, uint64_t>> nodes; // In each run.
    std::vector<NodeCounts::Entry *> first_nodes;                // For a section of one node.
    std::list<std::shared_ptr<const Constants>> constants;       // Under the graph's lock.
};

struct GraphPlan {
    std::shared_ptr<Variant> variant;
    std::vector<int64_t> symbols;
    std::unique_ptr<fw_graph_plan, Destroys<fw_graph_plan_destroy>> own;
};

class Graph {
  public:
    explicit Graph(fw_graph *graph) : own(graph) {}

    // Null if the core cannot run the graph at these sizes.
    std::shared_ptr<const GraphPlan> plan_for(at::IntArrayRef symbols) {
        std::list<std::shared_ptr<const GraphPlan>> old_plans;
        std::list<std::shared_ptr<Variant>> old_variants;
        const std::lock_guard lock(mutex);
        for (auto plan = plans.begin(); plan != plans.end(); plan++) {
            if (symbols.equals((*plan)->symbols)) {
                plans.splice(plans.begin(), plans, plan);
                return plans.front();
            }
        }
        fw_graph_plan *made = nullptr;
        auto variant = variants.begin();
        while (variant != variants.end() &&
               fw_variant_plan((*variant)->own.get(), symbols.data(), &made) != FW_OK)
            variant++;
        if (made)
            variants.splice(variants.begin(), variants, variant);
        else if (!add_variant(symbols, &made))
            return nullptr;
        plans.push_front(std::make_shared<GraphPlan>(
            GraphPlan{variants.front(), symbols.vec(), decltype(GraphPlan::own)(made)}));
        trim(plans, most_plans, old_plans);
        trim(variants, most_variants, old_variants);
        return plans.front();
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
        const std::list<std::shared_ptr<Variant>> all = variants;
        lock.unlock();
        for (const std::shared_ptr<Variant> &variant : all)
            drop_constants(*variant, [&](const std::shared_ptr<const Constants> &each) {
                return std::ranges::any_of(each->sources, [&](const auto &source) {
                    return source.second.is_in(storage);
                });
            });
    }

  private:
    // A plan is quick to make again, and few keep the allocator's memory in the cache.
    static constexpr size_t most_plans = 8, most_variants = 4;

    template <class List> static void trim(List &list, size_t most, List &dropped) {
        if (list.size() > most)
            dropped.splice(dropped.end(), list, std::prev(list.end()));
    }

    template <class Test> void drop_constants(Variant &variant, Test is_useless) {
        decltype(variant.constants) dropped;
        const std::lock_guard lock(mutex);
        for (auto each = variant.constants.begin(); each != variant.constants.end();)
            if (const auto own_place = each++; is_useless(*own_place))
                dropped.splice(dropped.end(), variant.constants, own_place);
    }

    bool add_variant(at::IntArrayRef symbols, fw_graph_plan **plan) {
        fw_graph_options options = {options_for(false, false), fw_lent_generator(&lender),
                                    watching == Watch::profile};
        options.calls.runner = &runner;
        options.calls.int4_block = int4_block();
        fw_graph_variant *made = nullptr;
        if (fw_graph_optimize(own.get(), symbols.data(), &options, &made) != FW_OK)
            return false;
        auto variant = std::make_shared<Variant>(made);
        if (fw_variant_plan(made, symbols.data(), plan) != FW_OK)
            return false;
        variants.push_front(std::move(variant));
        return true;
    }

    const std::unique_ptr<fw_graph, Destroys<fw_graph_destroy>> own;
    const fw_runner runner = torch_runner();
    fw_twister_lender lender = lender_of(at::detail::getDefaultCPUGenerator());
    std::mutex mutex;
    std::list<std::shared_ptr<Variant>> variants; // The latest used come first.
    std::list<std::shared_ptr<const GraphPlan>> plans;
};

} // namespace fatwood
