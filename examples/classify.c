// Prints an image's five likeliest classes: classify MODEL IMAGE
// The model is any exported ImageNet classifier (docs/export.md). The image is a binary PPM.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <fatwood/aten.h>
#include <fatwood/fatwood.h>

static void check(fw_status status) {
    if (status != FW_OK) {
        fprintf(stderr, "%s\n", fw_last_error());
        exit(EXIT_FAILURE);
    }
}

// As [1, 3, height, width]. The strides say that a pixel's colours lie side by side.
static fw_tensor read_image(const char *path) {
    FILE *file = fopen(path, "rb");
    int64_t width = 0, height = 0;
    void *pixels = NULL;
    if (file && fscanf(file, "P6 %5" SCNd64 " %5" SCNd64 " 255%*c", &width, &height) == 2)
        pixels = fw_alloc(3 * width * height);
    if (!pixels || fread(pixels, 3 * width, height, file) != (size_t)height)
        check(fw_set_error(FW_ERROR_VALUE, "cannot read %s as a binary PPM", path));
    fclose(file);
    return (fw_tensor){pixels, FW_UINT8, 4, 0, {1, 3, height, width}, {0, 1, 3 * width, 3}};
}

int main(int count, char **arguments) {
    if (count != 3)
        check(fw_set_error(FW_ERROR_PARAMETER, "usage: classify MODEL IMAGE"));
    fw_runner *threads = NULL;
    fw_model *model = NULL;
    check(fw_thread_pool_create(0, &threads));
    check(fw_model_load(arguments[1], &model));
    const fw_port *port = fw_model_input(model, 0);
    if (!port || port->rank != 4)
        check(fw_set_error(FW_ERROR_PARAMETER, "the model takes no image"));

    // Scale the colours as in training, and the image to the size that the model takes.
    fw_tensor image = read_image(arguments[2]), colours, input, logits, odds, best[2];
    fw_tensor mean = {(float[]){123.675F, 116.28F, 103.53F}, FW_FLOAT32, 3, 0, {3, 1, 1}, {1}};
    fw_tensor spread = {(float[]){58.395F, 57.12F, 57.375F}, FW_FLOAT32, 3, 0, {3, 1, 1}, {1}};
    const int64_t *size = &port->sizes[2];
    check(fw_aten_sub_Tensor(&colours, &image, &mean, fw_int(1), threads));
    check(fw_aten_div__Tensor(&colours, &spread, threads));
    check(fw_aten__upsample_bilinear2d_aa(&input, &colours, size, 2, false, NULL, NULL, threads));

    check(fw_model_run(model, &input, 1, &logits, 1, threads));

    check(fw_aten__softmax(&odds, &logits, 1, false, threads));
    check(fw_aten_topk(best, &odds, 5, 1, true, true, threads));
    for (int i = 0; i < 5; i++)
        printf("class %" PRId64 ": %.2f%%\n", ((int64_t *)best[1].data)[i],
               100 * ((float *)best[0].data)[i]);
    const fw_tensor *made[] = {&image, &colours, &input, &logits, &odds, best, best + 1};
    for (int i = 0; i < 7; i++)
        fw_free(made[i]->data);
    fw_model_destroy(model);
    fw_thread_pool_destroy(threads);
    return 0;
}
