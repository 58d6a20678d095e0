// Enlarges a tiny image, and fades it towards grey by a weight for each column.
#include <stdio.h>
#include <stdlib.h>

#include <fatwood/fatwood.h>

static void check(fw_status status) {
    if (status != FW_OK) {
        fprintf(stderr, "%s error: %s\n", fw_status_name(status), fw_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(void) {
    fw_runner *threads = NULL;
    check(fw_thread_pool_create(0, &threads));

    // By name, with ATen's arguments. A functional form allocates its result.
    float pixels[] = {0, 8, 16, 24};
    const fw_tensor image = fw_contiguous(pixels, FW_FLOAT32, 4, (int64_t[]){1, 1, 2, 2});
    const int64_t size[] = {2, 4};
    const fw_arg args[] = {fw_arg_tensor(&image), fw_arg_ints(size, 2), fw_arg_none(),
                           fw_arg_none()};
    fw_tensor large;
    check(fw_call("upsample_nearest2d", args, 4, &large, threads));

    // By a typed function, in place. The other two tensors broadcast.
    float level = 12, ramp[] = {0, 0.25F, 0.5F, 1};
    const fw_tensor grey = fw_contiguous(&level, FW_FLOAT32, 0, NULL);
    const fw_tensor weight = fw_contiguous(ramp, FW_FLOAT32, 1, (int64_t[]){4});
    check(fw_lerp(&large, &large, &grey, &weight, threads));

    for (int i = 0; i < 8; i++)
        printf("%g%c", ((float *)large.data)[i], i % 4 == 3 ? '\n' : ' ');
    fw_free(large.data);
    fw_thread_pool_destroy(threads);
    return 0;
}
