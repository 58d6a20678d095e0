#include "runtime/memory/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"

// NOLINTNEXTLINE(performance-no-int-to-ptr): the pool reckons in addresses.
static void *pointer(uintptr_t address) { return (void *)address; }

static fw_range map(uintptr_t hint, size_t size) {
    void *got =
        mmap(pointer(hint), size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return got == MAP_FAILED ? (fw_range){0, 0} : (fw_range){(uintptr_t)got, (uintptr_t)got + size};
}

bool fw_unmap(fw_range pages) {
    return pages.begin == pages.end || munmap(pointer(pages.begin), fw_range_size(pages)) == 0;
}

bool fw_map_at(fw_range pages) {
    const fw_range got = map(pages.begin, fw_range_size(pages));
    if (got.begin != pages.begin)
        fw_unmap(got);
    return got.begin == pages.begin;
}

fw_range fw_map_anywhere(size_t size) {
    const fw_range got = map(0, fw_huge_ceil(size) + FW_HUGE_PAGE);
    if (!got.end)
        return got;
    const fw_range pages = {fw_huge_ceil(got.begin), fw_huge_ceil(got.begin) + fw_huge_ceil(size)};
    fw_unmap((fw_range){got.begin, pages.begin});
    fw_unmap((fw_range){pages.end, got.end});
    return pages;
}

static void advise(fw_range pages, int advice) {
    if (pages.begin < pages.end)
        madvise(pointer(pages.begin), fw_range_size(pages), advice);
}

void fw_ask_for_huge_pages(fw_range pages) { advise(pages, MADV_HUGEPAGE); }

void fw_offer(fw_range pages) { advise(pages, MADV_FREE); }

// Arm's small pages may have 16 or 64 KiB.
static uintptr_t small_page(void) { return (uintptr_t)sysconf(_SC_PAGESIZE); }

static fw_range small_pages_within(fw_range range) {
    const uintptr_t mask = small_page() - 1;
    return fw_range_common(range, (fw_range){(range.begin + mask) & ~mask, range.end & ~mask});
}

void fw_discard(fw_range range) {
    const fw_range pages = small_pages_within(range);
    // Or else the system would in time make huge pages of them again.
    advise(fw_huge_around(pages), MADV_NOHUGEPAGE);
    advise(pages, MADV_DONTNEED);
}

bool fw_is_mostly_resident(fw_range range) {
    const fw_range pages = small_pages_within(range);
    const size_t size = small_page(), total = fw_range_size(pages) / size;
    unsigned char flags[512];
    size_t resident = 0;
    for (size_t done = 0; done < total; done += sizeof flags) {
        const size_t count = (size_t)fw_min((int64_t)(total - done), sizeof flags);
        if (mincore(pointer(pages.begin + done * size), count * size, flags) != 0)
            return false;
        for (size_t i = 0; i < count; i++)
            resident += flags[i] & 1;
    }
    return 4 * resident >= 3 * total;
}
