// A worker's part in a map.
#include "base/status.h"
#include "engines/map/tiling.h"
#include "engines/map/tuning.h"

static bool run_dense(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_map *map = job->state;
    fw_tile *tiles = fw_map_tiles(map, workspace);
    bool fault = false;
    while (fw_claim_tasks(tasks)) {
        const int64_t begin = tasks->begin * MAP_DENSE_TASK,
                      end = fw_min(tasks->end * MAP_DENSE_TASK, job->spans[map->shape].count);
        for (int i = 0; i < job->tensor_count; i++) {
            const int64_t size = fw_size_of(tiles[i].dtype);
            if (fw_is_stream(&map->chain.operands[i]))
                tiles[i] = (fw_tile){data[i] + begin * size, tiles[i].dtype, 0, size};
        }
        fault |= fw_run_chain(&map->chain, tiles, 1, end - begin, workspace);
    }
    return fault;
}

void fw_run_map(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_map *map = job->state;
    double numbers[FW_MAP_NUMBERS];
    if (map->prologue && !map->prologue(job, data, numbers)) {
        while (fw_claim_tasks(tasks)) {
        }
        return;
    }
    _Alignas(FW_ALIGNMENT) char stack[MAP_STACK_BYTES];
    if (job->workspace_size == 0)
        workspace = stack;
    fw_tile *tiles = fw_map_tiles(map, workspace);
    for (int i = 0; i < job->tensor_count; i++)
        tiles[i] = (fw_tile){data[i], job->tensors[i].dtype, 0, 0};
    for (int i = job->tensor_count; i < map->chain.operand_count; i++)
        tiles[i] = (fw_tile){(char *)&numbers[i - job->tensor_count], FW_FLOAT64, 0, 0};
    if (!(map->tiling ? fw_run_map_tiles : run_dense)(job, data, tasks, workspace))
        return;
    if (map->refusal) {
        (void)FW_FAIL(job, FW_ERROR_VALUE, "%s", map->refusal);
        tasks->finding = FW_INVALID;
    } else if (map->flag != FW_NO_FLAG) {
        // Several workers may say so at once.
        __atomic_store((float *)data[map->flag], &(float){1}, __ATOMIC_RELAXED);
    }
}
