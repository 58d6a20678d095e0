// The pools' sets of ranges, against a flag for each address.
#include "harness.h"
#include "runtime/memory/ranges.h"

enum { FIRST = 1, END = 600 };

static bool present[END + 1];

// The first run of flags that ends after `address`.
static fw_range run_after(uintptr_t address) {
    while (address < END && !present[address])
        address++;
    fw_range run = {address, address};
    while (present[run.end])
        run.end++;
    while (run.end > address && present[run.begin - 1])
        run.begin--;
    return run.end > address ? run : (fw_range){0, 0};
}

static void assert_same(fw_range got, fw_range wanted) {
    assert_int_equal(got.begin, wanted.begin);
    assert_int_equal(got.end, wanted.end);
}

static void check_searches(const fw_ranges *set, uintptr_t address, size_t size) {
    assert_same(fw_ranges_find(set, address), run_after(address));
    fw_range best = {0, 0};
    size_t runs = 0;
    for (fw_range run = run_after(0); run.end; run = run_after(run.end), runs++)
        if (fw_range_size(run) >= size && (!best.end || fw_range_size(run) < fw_range_size(best)))
            best = run;
    assert_same(fw_ranges_best_fit(set, size), best);
    assert_int_equal(set->count, runs);
    fw_range before = {0, 0};
    for (fw_range each = fw_ranges_best_fit(set, 1); each.end;
         before = each, each = fw_ranges_next_larger(set, each), runs--) {
        assert_true(fw_range_size(before) <= fw_range_size(each));
        assert_same(fw_ranges_next_smaller(set, each), before);
    }
    assert_int_equal(runs, 0);
}

static void test_a_set_agrees_with_flags(void **unused) {
    (void)unused;
    fw_ranges set = {0};
    for (uint64_t step = 0; step < case_count(20000); step++) {
        const uintptr_t begin = FIRST + (uintptr_t)random_below(END - 20);
        const fw_range range = {begin, begin + 1 + (uintptr_t)random_below(step % 8 ? 4 : 18)};
        const bool adds = random_below(2);
        size_t inside = 0;
        for (uintptr_t at = range.begin; at < range.end; at++) {
            inside += present[at];
            present[at] = adds;
        }
        assert_true(fw_ranges_reserve(&set, set.count + 1));
        assert_int_equal(fw_ranges_overlap(&set, range), inside);
        assert_int_equal(fw_ranges_remove(&set, range), inside);
        assert_true(fw_ranges_reserve(&set, set.count + 1));
        if (adds)
            assert_same(fw_ranges_add(&set, range), run_after(begin));
        check_searches(&set, (uintptr_t)random_below(END), 1 + (size_t)random_below(20));
    }
    fw_ranges_destroy(&set);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_a_set_agrees_with_flags)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
