// Products by triples against float64, on the data that could upset Winograd's inner product.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engines/gemm/gemm.h"
#include "engines/gemm/triples.h"
#include "harness.h"

typedef struct {
    int64_t rows, depth, columns;
    guarded a, b, result;
} product;

static float *a_at(const product *self, int64_t row, int64_t k) {
    return (float *)self->a.start + row * self->depth + k;
}

static float *b_at(const product *self, int64_t k, int64_t column) {
    return (float *)self->b.start + k * self->columns + column;
}

static float result_at(const product *self, int64_t row, int64_t column) {
    return ((float *)self->result.start)[row * self->columns + column];
}

static void multiply(const product *self) {
    const int64_t size = sizeof(float);
    const fw_tile wide = {NULL, FW_FLOAT32, self->columns * size, size};
    const fw_gemm gemm = {{{NULL, FW_FLOAT32, self->depth * size, size}, wide, wide, wide},
                          self->rows,
                          self->columns,
                          self->depth,
                          .alpha = 1,
                          .prepacked = true,
                          .takes_triples = true};
    fw_gemm_plan plan;
    fw_plan_gemm(&plan, &gemm, FW_TIER_AVX512);
    assert_ptr_equal(plan.config, fw_triples_config_for(FW_TIER_AVX512));
    const guarded packed = guard(fw_packed_size(&plan)),
                  workspace = guard(fw_round_up(plan.workspace_size, FW_ALIGNMENT));
    fw_gemm_block block = {{self->a.start, self->b.start, NULL, self->result.start},
                           .rows = self->rows,
                           self->columns,
                           self->depth,
                           workspace.start};
    fw_pack_right(&plan, &block, packed.start);
    block.data[FW_RIGHT] = packed.start;
    fw_run_gemm(&plan, &block);
    unguard(packed);
    unguard(workspace);
}

// Each result's error is held against its own terms, so that nothing else may swamp it.
static void assert_accurate(const product *self) {
    double errors = 0, squares = 0;
    for (int64_t i = 0; i < self->rows; i++) {
        for (int64_t j = 0; j < self->columns; j++) {
            double sum = 0, magnitudes = 0;
            for (int64_t k = 0; k < self->depth; k++) {
                const double term = (double)*a_at(self, i, k) * *b_at(self, k, j);
                sum += term;
                magnitudes += fabs(term);
            }
            const double got = result_at(self, i, j);
            if (isnan(sum) ? !isnan(got) : got != sum && !(fabs(got - sum) <= 3e-6 * magnitudes))
                fail_msg("%g for %g, of terms that add up to %g", got, sum, magnitudes);
            if (isfinite(sum) && magnitudes > 0) {
                errors += pow((got - sum) / magnitudes, 2);
                squares += pow(sum / magnitudes, 2);
            }
        }
    }
    assert_true(sqrt(errors) <= 1e-6 * sqrt(squares));
}

static void check(void (*change)(const product *)) {
    if (!fw_tier_available(FW_TIER_AVX512) || !fw_triples_config_for(FW_TIER_AVX512))
        skip();
    for (uint64_t seed = 0; seed < case_count(16); seed++) {
        seed_random(seed);
        product self = {1 + random_below(seed % 4 == 1 ? 300 : 30), 96 + random_below(700),
                        .columns = 96 + random_below(100)};
        self.a = guard(self.rows * self.depth * sizeof(float));
        self.b = guard(self.depth * self.columns * sizeof(float));
        self.result = guard(self.rows * self.columns * sizeof(float));
        for (int64_t i = 0; i < self.rows * self.depth; i++)
            *a_at(&self, 0, i) = (float)random_between(seed % 2 ? -1 : 0, 1);
        for (int64_t i = 0; i < self.depth * self.columns; i++)
            *b_at(&self, 0, i) = (float)random_between(-1, 1);
        change(&self);
        multiply(&self);
        assert_accurate(&self);
        unguard(self.a);
        unguard(self.b);
        unguard(self.result);
    }
}

static void scale(float *first, int64_t step, int64_t count, float factor) {
    for (int64_t i = 0; i < count; i++)
        first[i * step] *= factor;
}

static float any_size(void) { return (float)pow(10, random_between(-4, 4)); }

static void scale_everything(const product *self) {
    for (int64_t i = 0; i < self->rows; i++)
        scale(a_at(self, i, 0), 1, self->depth, any_size());
    for (int64_t j = 0; j < self->columns; j++)
        scale(b_at(self, 0, j), self->columns, self->depth, any_size());
    for (int64_t k = 0; k < self->depth; k++) {
        const float factor = any_size();
        scale(a_at(self, 0, k), self->depth, self->rows, factor);
        scale(b_at(self, k, 0), 1, self->columns, 1 / factor);
    }
}

static void plant_odd_values(const product *self) {
    static const float values[] = {INFINITY, -INFINITY, NAN, 1e30F, 1e6F};
    for (int i = 0; i < 4; i++) {
        const int64_t k = random_below(self->depth);
        *a_at(self, random_below(self->rows), k) = PICK(values);
        *b_at(self, k, random_below(self->columns)) = 0;
    }
    *b_at(self, random_below(self->depth), random_below(self->columns)) = values[random_below(3)];
}

static void plant_odd_lines(const product *self) {
    static const float factors[] = {0, 1e-25F, 1e25F};
    scale(a_at(self, random_below(self->rows), 0), 1, self->depth, PICK(factors));
    scale(b_at(self, 0, random_below(self->columns)), self->columns, self->depth, 0);
    scale(b_at(self, random_below(self->depth), 0), 1, self->columns, 0);
}

// Half of the results depend only on inputs that are far smaller than the rest.
static void make_blocks(const product *self) {
    for (int64_t k = 0; k < self->depth; k++) {
        scale(a_at(self, 0, k), self->depth, self->rows, k % 2 ? 1 : 1e6F);
        scale(b_at(self, k, k % 2), 2, self->columns / 2, 0);
    }
}

static void rows_columns_and_terms_may_have_any_size(void **unused) {
    (void)unused;
    check(scale_everything);
}

static void an_outlier_touches_only_its_own_results(void **unused) {
    (void)unused;
    check(plant_odd_values);
}

static void zeros_give_zeros(void **unused) {
    (void)unused;
    check(plant_odd_lines);
}

static void sparse_weights_keep_their_inputs_apart(void **unused) {
    (void)unused;
    check(make_blocks);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(rows_columns_and_terms_may_have_any_size),
                                       cmocka_unit_test(an_outlier_touches_only_its_own_results),
                                       cmocka_unit_test(zeros_give_zeros),
                                       cmocka_unit_test(sparse_weights_keep_their_inputs_apart)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
