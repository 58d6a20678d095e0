// Every example in the C docs of 0.4.0, word for word, with checks between them. They must go on
// compiling and working. Run it beside the example back end, built as libexample.so.
#include <stdio.h>
#include <stdlib.h>

#include <fatwood/fatwood.h>

static fw_status status;

static void check(bool holds, int line) {
    if (status != FW_OK || !holds) {
        fprintf(stderr, "documented.c:%d failed: %s\n", line, fw_last_error());
        exit(EXIT_FAILURE);
    }
}

#define CHECK(holds) check(status == FW_OK && (holds), __LINE__)

static bool is_near(const void *floats, int index, float wanted) {
    const float error = ((const float *)floats)[index] - wanted;
    return error > -1e-4F && error < 1e-4F;
}

// clang-format off
static void call_on_the_host(const fw_runner *runner) {
    float data[] = {0, 10, 20, 30}, hundred = 100;
    bool bools[] = {false, true};
    const int64_t rows = 2, columns = 2;
    const fw_tensor target = fw_contiguous(&hundred, FW_FLOAT32, 0, NULL),
                    mask = fw_contiguous(bools, FW_BOOL, 1, &columns);

    fw_tensor x = fw_contiguous(data, FW_FLOAT32, 2, (int64_t[]){rows, columns});
    status = fw_lerp_scalar(&x, &x, &target, fw_float(0.1), NULL);
    CHECK(is_near(data, 0, 10) && is_near(data, 3, 37));

    fw_arg args[] = {fw_arg_tensor(&x), fw_arg_tensor(&target), fw_arg_scalar(fw_float(0.1))};
    fw_tensor y;
    status = fw_call("lerp.Scalar", args, 3, &y, NULL);
    CHECK(is_near(y.data, 0, 19));
    fw_free(y.data);

    fw_arg sum[] = {fw_arg_tensor(&x), fw_arg_ints((int64_t[]){1}, 1), fw_arg_scalar(fw_bool(false)), fw_arg_none()};
    status = fw_call("sum.dim_IntList", sum, 4, &y, NULL);
    CHECK(is_near(y.data, 1, 65));

    const fw_tensor *parameters = &y;
    const size_t count = 1;
    fw_arg decay[] = {fw_arg_tensors(parameters, count), fw_arg_scalar(fw_float(0.99))};
    status = fw_call("_foreach_mul_.Scalar", decay, 2, NULL, runner);
    CHECK(is_near(y.data, 1, 64.35F));
    fw_free(y.data);

    fw_plan *plan;
    status = fw_plan_create("lerp.Scalar", args, 3, NULL, &plan);
    const fw_tensor *result = fw_plan_output(plan, 0);
    void *out = malloc(fw_element_count(result) * fw_dtype_size(result->dtype));
    size_t size = fw_plan_workspace_size(plan, runner);
    void *workspace = malloc(size);
    status = fw_plan_run(plan, (void *[]){x.data, target.data, out}, 3, workspace, size, runner);
    fw_plan_destroy(plan);
    CHECK(is_near(out, 0, 19));
    free(workspace);
    free(out);

    fw_tensor none = {.flags = FW_TENSOR_ABSENT};
    fw_arg picks[] = {fw_arg_tensor(&x), fw_arg_tensors((fw_tensor[]){none, mask}, 2)};
    status = fw_call("index.Tensor", picks, 2, &y, runner); // x[:, mask]
    CHECK(y.sizes[1] == 1 && is_near(y.data, 1, 37));
    fw_free(y.data);

    // The options that the text names.
    const fw_options options = {.tier = FW_TIER_PORTABLE, .torch_release = 214, .runner = runner};
    status = fw_plan_create("index.Tensor", picks, 2, &options, &plan);
    CHECK(fw_plan_depends_on_data(plan) && fw_plan_output(plan, 0)->sizes[1] == 1);
    fw_plan_destroy(plan);
}

static void call_on_a_device(void) {
    float floats[] = {0.5F, 2};
    const int64_t count = 2;

    fw_accelerator *accelerator;
    fw_stream *stream;
    status = fw_accelerator_open("libexample.so", &accelerator);
    status = fw_stream_create(accelerator, 0, &stream);

    fw_tensor here = fw_contiguous(floats, FW_FLOAT32, 1, &count), x = here, y;
    here.flags = FW_TENSOR_ON_HOST;
    status = fw_device_alloc(stream, count * sizeof(float), &x.data);
    status = fw_device_copy(&x, &here, stream, NULL);
    fw_arg args[] = {fw_arg_tensor(&x), fw_arg_tensor(&x)};
    status = fw_device_call("sigmoid_backward", args, 2, &y, stream, NULL);
    status = fw_device_copy(&here, &y, stream, NULL);
    fw_accelerator_close(accelerator);
    CHECK(is_near(floats, 0, 0.125F) && is_near(floats, 1, -4));
}
// clang-format on

static void run_in_turn(void *context, int workers, fw_work *work, void *job) {
    (void)context;
    for (int worker = 0; worker < workers; worker++)
        work(job, worker);
}

int main(void) {
    const fw_runner runner = {run_in_turn, NULL, 4};
    call_on_the_host(&runner);
    call_on_a_device();
    return 0;
}
