// Sums over a team: neighbouring threads, a power of two of them.
#pragma once

#include "parameters.h"

// Every thread of the block must call it, and each gets its own team's sum. The order is fixed.
FW_INLINE double sum_of_team(double x, uint32_t team) {
#ifdef __CUDACC__
    enum { WARP = 32 };
    for (uint32_t distance = (team < WARP ? team : WARP) / 2; distance > 0; distance /= 2)
        x += __shfl_xor_sync(~0U, x, distance);
    if (team <= WARP)
        return x;
    __shared__ double of_warps[FW_THREADS / WARP];
    __syncthreads(); // The last sum's may still be being read.
    if (threadIdx.x % WARP == 0)
        of_warps[threadIdx.x / WARP] = x;
    __syncthreads();
    const double *own = of_warps + (threadIdx.x & ~(team - 1)) / WARP;
    x = 0;
    for (uint32_t warp = 0; warp < team / WARP; warp++)
        x += own[warp];
    return x;
#else
    return host_sum_of_team(x, team);
#endif
}
