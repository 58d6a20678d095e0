// Stored models through fatwood/graph.h. tests/python/test_export.py compares them with PyTorch.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "harness.h"

static fw_model *load(const char *path) {
    fw_model *model = NULL;
    assert_int_equal(fw_model_load(path, &model), FW_OK);
    return model;
}

static void ports_are_described(void **unused) {
    (void)unused;
    fw_model *model = load(STORED "/language_1.fw");
    const fw_port *mask = fw_model_input(model, 1), *logits = fw_model_output(model, 0);
    assert_string_equal(mask->name, "mask");
    assert_int_equal(mask->dtype, FW_BOOL);
    assert_string_equal(logits->name, "logits");
    assert_string_equal(logits->shape, "[batch, length, 48]");
    assert_int_equal(logits->rank, 3);
    assert_memory_equal(logits->sizes, ((int64_t[]){FW_DYNAMIC, FW_DYNAMIC, 48}), 24);
    assert_null(fw_model_input(model, 2));
    assert_null(fw_model_output(model, 2));
    fw_model_destroy(model);
}

static void images_in_any_layout_give_what_pytorch_gave(void **unused) {
    (void)unused;
    static const double wanted[] = {-0.007923454, 0.21456482, 1.1811849, 0.76816702, 0.47312605};
    fw_model *model = load(STORED "/vision_1.fw");
    for (layout kind = 0; kind < EXPANDED; kind++) {
        buffer image = make_buffer(FW_FLOAT32, SIZES(1, 3, 12, 10), kind);
        for (int i = 0; i < 360; i++)
            *(float *)element_at(&image.tensor, &image.tensor, i) = (float)(i % 7 - 3);
        fw_tensor logits;
        assert_int_equal(fw_model_run(model, &image.tensor, 1, &logits, 1, NULL), FW_OK);
        assert_int_equal(fw_element_count(&logits), COUNT(wanted));
        assert_near(&logits, wanted, (double[]){1, 1, 1, 1, 1}, 20);
        fw_free(logits.data);
        unguard(image.memory);
    }
    fw_model_destroy(model);
}

enum { BATCH = 3, LONGEST = 40, CLASSES = 48 };

typedef struct {
    fw_model *model;
    const fw_runner *runner;
    int first_length, failures;
    double sums[LONGEST]; // Of the logits, by length.
} caller;

// More shapes than the model keeps plans for.
static void *call_at_every_length(void *context) {
    caller *self = context;
    int64_t ids[BATCH * LONGEST];
    bool mask[BATCH * LONGEST];
    for (int i = 0; i < BATCH * LONGEST; i++) {
        ids[i] = i * 7 % CLASSES;
        mask[i] = i % 5 != 1;
    }
    for (int turn = 0; turn < LONGEST; turn++) {
        const int64_t length = 1 + (self->first_length + turn) % LONGEST,
                      sizes[] = {1 + length % BATCH, length};
        const fw_tensor inputs[] = {fw_contiguous(ids, FW_INT64, 2, sizes),
                                    fw_contiguous(mask, FW_BOOL, 2, sizes)};
        fw_tensor outputs[2];
        if (fw_model_run(self->model, inputs, 2, outputs, 2, self->runner) != FW_OK) {
            self->failures++;
            continue;
        }
        self->failures += *(int64_t *)outputs[1].data != 2 * ids[length - 1] + 1;
        for (int i = 0; i < sizes[0] * length * CLASSES; i++)
            self->sums[length - 1] += ((float *)outputs[0].data)[i];
        fw_free(outputs[0].data);
        fw_free(outputs[1].data);
    }
    return NULL;
}

static void threads_share_a_model_and_get_the_same_bits(void **unused) {
    (void)unused;
    const size_t before = fw_memory_stats().in_use;
    caller alone = {.model = load(STORED "/language_1.fw")}, callers[4];
    call_at_every_length(&alone);
    assert_int_equal(alone.failures, 0);
    fw_model *shared = load(STORED "/language_1.fw");
    fw_runner *pool = NULL;
    pthread_t threads[COUNT(callers)];
    assert_int_equal(fw_thread_pool_create(3, &pool), FW_OK);
    for (int i = 0; i < (int)COUNT(callers); i++) {
        callers[i] = (caller){shared, i % 2 ? pool : NULL, .first_length = 11 * i};
        assert_int_equal(pthread_create(&threads[i], NULL, call_at_every_length, &callers[i]), 0);
    }
    for (size_t i = 0; i < COUNT(callers); i++)
        pthread_join(threads[i], NULL);
    for (size_t i = 0; i < COUNT(callers); i++) {
        assert_int_equal(callers[i].failures, 0);
        assert_memory_equal(callers[i].sums, alone.sums, sizeof alone.sums);
    }
    fw_thread_pool_destroy(pool);
    fw_model_destroy(alone.model);
    fw_model_destroy(shared);
    assert_int_equal(fw_memory_stats().in_use, before);
}

static void bad_inputs_are_refused_and_leave_the_outputs(void **unused) {
    (void)unused;
    const size_t before = fw_memory_stats().in_use;
    fw_model *model = load(STORED "/language_1.fw");
    int64_t ids[2 * (LONGEST + 1)] = {0, CLASSES};
    bool mask[COUNT(ids)] = {0};
    fw_tensor inputs[] = {fw_contiguous(ids, FW_INT64, SIZES(2, 3)),
                          fw_contiguous(mask, FW_BOOL, SIZES(2, 3))},
              outputs[2] = {{.rank = -7}, {.rank = -7}};
#define RUN(input_count, output_count)                                                             \
    fw_model_run(model, inputs, input_count, outputs, output_count, NULL)
    assert_refused(RUN(1, 2), FW_ERROR_PARAMETER, "inputs number 2, not 1");
    assert_refused(RUN(2, 3), FW_ERROR_PARAMETER, "outputs number 2, not 3");
    assert_refused(RUN(2, 2), FW_ERROR_VALUE, "48");
    inputs[1].sizes[1] = 4;
    assert_refused(RUN(2, 2), FW_ERROR_PARAMETER, "[batch, length], which here is [2, 3]");
    inputs[0].sizes[1] = inputs[1].sizes[1] = LONGEST + 1;
    assert_refused(RUN(2, 2), FW_ERROR_PARAMETER, "length <= 40");
    inputs[1].rank = 1;
    assert_refused(RUN(2, 2), FW_ERROR_PARAMETER, "`mask` has shape [2], but");
    inputs[1].dtype = FW_UINT8;
    assert_refused(RUN(2, 2), FW_ERROR_TYPE, "`mask` is uint8, but the model takes bool");
    inputs[0].data = NULL;
    assert_refused(RUN(2, 2), FW_ERROR_POINTER, "`ids` has no data");
    assert_refused(fw_model_run(NULL, inputs, 2, outputs, 2, NULL), FW_ERROR_POINTER, "`model`");
    assert_true(outputs[0].rank == -7 && outputs[1].rank == -7);
    fw_model_destroy(model);
    assert_int_equal(fw_memory_stats().in_use, before);
}

static fw_status load_bytes(const char *bytes, size_t count) {
    char path[] = "/tmp/fatwood-model-XXXXXX";
    const int descriptor = mkstemp(path);
    assert_int_equal(write(descriptor, bytes, count), count);
    close(descriptor);
    fw_model *model = NULL;
    const fw_status status = fw_model_load(path, &model);
    unlink(path);
    assert_true((model != NULL) == (status == FW_OK));
    fw_model_destroy(model);
    return status;
}

static void damaged_files_are_refused(void **unused) {
    (void)unused;
    static char bytes[1 << 16];
    FILE *file = fopen(STORED "/vision_1.fw", "rb");
    const size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    assert_int_equal(load_bytes(bytes, size), FW_OK);
    assert_refused(load_bytes(bytes, 0), FW_ERROR_VALUE, "empty");
    assert_refused(load_bytes(bytes, size + 64), FW_ERROR_VALUE, "too long");
    assert_refused(load_bytes("PK\3\4", 4), FW_ERROR_VALUE, "not a file that fatwood.export()");
    for (size_t place = 1; place < size; place += place < 80 ? 1 : 61) {
        assert_refused(load_bytes(bytes, place), FW_ERROR_VALUE, "truncated");
        const char flip = (char)(1 << random_below(8));
        bytes[place] = (char)(bytes[place] ^ flip);
        assert_int_not_equal(load_bytes(bytes, size), FW_OK);
        assert_true(place < 64 || strstr(fw_last_error(), "checksum"));
        bytes[place] = (char)(bytes[place] ^ flip);
    }
    bytes[8] = 2;
    assert_refused(load_bytes(bytes, size), FW_ERROR_NOT_SUPPORTED, "format 2 and needs a newer");
    bytes[8] = bytes[60] = 1;
    assert_refused(load_bytes(bytes, size), FW_ERROR_VALUE, "larger than the limit of 64 MiB");
}

static void paths_that_are_no_files_are_refused(void **unused) {
    (void)unused;
    char folder[] = "/tmp/fatwood-model-XXXXXX", pipe[64];
    fw_model *model = NULL;
    snprintf(pipe, sizeof pipe, "%s/%%s%%n", mkdtemp(folder));
    assert_refused(fw_model_load(pipe, &model), FW_ERROR_NOT_FOUND, "%s%n: No such file");
    assert_int_equal(mkfifo(pipe, 0600), 0);
    assert_refused(fw_model_load(pipe, &model), FW_ERROR_NOT_FOUND, "not a regular file");
    assert_refused(fw_model_load(folder, &model), FW_ERROR_NOT_FOUND, "not a regular file");
    assert_refused(fw_model_load(NULL, &model), FW_ERROR_POINTER, "`path`");
    unlink(pipe);
    rmdir(folder);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ports_are_described),
        cmocka_unit_test(images_in_any_layout_give_what_pytorch_gave),
        cmocka_unit_test(threads_share_a_model_and_get_the_same_bits),
        cmocka_unit_test(bad_inputs_are_refused_and_leave_the_outputs),
        cmocka_unit_test(damaged_files_are_refused),
        cmocka_unit_test(paths_that_are_no_files_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
