// A graph's latest variants and plans. Each is counted by its users, so that a run outlasts the
// eviction of its plan.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "graph/bounds.h"

// A plan is quick to make again, and few keep the allocator's memory in the processor's cache.
enum { MOST_PLANS = 8, MOST_VARIANTS = 4 };

typedef struct {
    atomic_int users;
    fw_graph_variant *variant;
    void *state;
    void (*forget)(void *state);
} variant_entry;

typedef struct {
    fw_lease lease;
    atomic_int users;
    fw_graph_plan *plan;
    variant_entry *source;
    int64_t symbols[];
} plan_entry;

struct fw_graph_cache {
    const fw_graph *graph;
    fw_graph_host host;
    pthread_mutex_t lock;
    // The latest used come first. The last place holds what has been evicted, or else NULL.
    void *plans[MOST_PLANS + 1], *variants[MOST_VARIANTS + 1];
};

static fw_status no_memory(void) {
    return fw_set_error(FW_ERROR_MEMORY, "graph: no memory for a plan");
}

static void release_variant(variant_entry *entry) {
    if (!entry || --entry->users > 0)
        return;
    if (entry->state)
        entry->forget(entry->state);
    fw_variant_destroy(entry->variant);
    free(entry);
}

void fw_end_lease(fw_lease *lease) {
    plan_entry *entry = (plan_entry *)lease;
    if (!entry || --entry->users > 0)
        return;
    fw_graph_plan_destroy(entry->plan);
    release_variant(entry->source);
    free(entry);
}

fw_graph_cache *fw_graph_cache_create(const fw_graph *graph, const fw_graph_host *host) {
    fw_graph_cache *cache = malloc(sizeof *cache);
    if (cache)
        *cache = (fw_graph_cache){graph, *host, .lock = PTHREAD_MUTEX_INITIALIZER};
    return cache;
}

void fw_graph_cache_destroy(fw_graph_cache *cache) {
    for (int i = 0; cache && i < MOST_PLANS; i++)
        fw_end_lease(cache->plans[i]);
    for (int i = 0; cache && i < MOST_VARIANTS; i++)
        release_variant(cache->variants[i]);
    free(cache);
}

// Those before `place` move back.
static void put_first(void **entries, int place, void *entry) {
    memmove(entries + 1, entries, place * sizeof *entries);
    entries[0] = entry;
}

static fw_status add_variant(fw_graph_cache *cache, const int64_t *symbols,
                             const fw_graph_options *options, fw_graph_plan **plan) {
    variant_entry *entry = malloc(sizeof *entry);
    if (!entry)
        return no_memory();
    *entry = (variant_entry){1, .forget = cache->host.forget};
    fw_status status = fw_graph_optimize(cache->graph, symbols, options, &entry->variant);
    if (status == FW_OK)
        status = fw_variant_plan(entry->variant, symbols, plan);
    if (status == FW_OK)
        entry->state = cache->host.adopt(cache->host.context, entry->variant);
    if (!entry->state) {
        release_variant(entry);
        return status == FW_OK ? no_memory() : status;
    }
    put_first(cache->variants, MOST_VARIANTS, entry);
    return FW_OK;
}

// Leaves the plan's variant first.
static fw_status make_plan(fw_graph_cache *cache, const int64_t *symbols,
                           const fw_graph_options *options, fw_graph_plan **plan) {
    if (options->untrusted)
        FW_TRY(fw_check_graph_bounds(cache->graph, symbols, NULL));
    for (int i = 0; cache->variants[i]; i++) {
        variant_entry *entry = cache->variants[i];
        if (fw_variant_plan(entry->variant, symbols, plan) == FW_OK) {
            put_first(cache->variants, i, entry);
            return FW_OK;
        }
    }
    return add_variant(cache, symbols, options, plan);
}

// Leaves it first.
static fw_status find_plan(fw_graph_cache *cache, const int64_t *symbols, size_t bytes,
                           const fw_graph_options *options) {
    for (int i = 0; cache->plans[i]; i++) {
        plan_entry *entry = cache->plans[i];
        if (!bytes || memcmp(entry->symbols, symbols, bytes) == 0) {
            put_first(cache->plans, i, entry);
            return FW_OK;
        }
    }
    plan_entry *entry = calloc(1, sizeof *entry + bytes);
    if (!entry)
        return no_memory();
    entry->users = 1;
    const fw_status status = make_plan(cache, symbols, options, &entry->plan);
    if (status != FW_OK) {
        fw_graph_plan_destroy(entry->plan);
        free(entry);
        return status;
    }
    if (bytes)
        memcpy(entry->symbols, symbols, bytes);
    entry->source = cache->variants[0];
    entry->source->users++;
    entry->lease = (fw_lease){entry->plan, entry->source->state};
    put_first(cache->plans, MOST_PLANS, entry);
    return FW_OK;
}

fw_status fw_lease_plan(fw_graph_cache *cache, const int64_t *symbols, size_t count,
                        const fw_graph_options *options, fw_lease **lease) {
    pthread_mutex_lock(&cache->lock);
    const fw_status status = find_plan(cache, symbols, count * sizeof *symbols, options);
    plan_entry *found = status == FW_OK ? cache->plans[0] : NULL;
    if (found)
        found->users++;
    void *old_plan = cache->plans[MOST_PLANS], *old_variant = cache->variants[MOST_VARIANTS];
    cache->plans[MOST_PLANS] = cache->variants[MOST_VARIANTS] = NULL;
    pthread_mutex_unlock(&cache->lock);
    // The host may need locks of its own to forget a variant.
    fw_end_lease(old_plan);
    release_variant(old_variant);
    *lease = (fw_lease *)found;
    return status;
}
