#include "base/tier.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

static pthread_once_t once = PTHREAD_ONCE_INIT;
static bool available[FW_TIER_COUNT], dot_products[FW_TIER_COUNT];
static fw_processor processor;
static char requested[32];   // FATWOOD_ISA
static fw_tier default_tier; // FW_TIER_DEFAULT if `requested` names no tier

static void detect_processor(void) {
    available[FW_TIER_PORTABLE] = true;
#ifdef _SC_LEVEL2_CACHE_SIZE
    processor.l2_bytes = fw_max(sysconf(_SC_LEVEL2_CACHE_SIZE), 0);
#endif
#if defined(__x86_64__)
    // clang's __builtin_cpu_supports does not know F16C.
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    __get_cpuid(1, &eax, &ebx, &ecx, &edx);
    __builtin_cpu_init();
    available[FW_TIER_AVX2] =
        __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && (ecx & bit_F16C);
#if defined(FW_EMULATE_AVX512)
    available[FW_TIER_AVX512] = processor.multiplies_bfloat16 = available[FW_TIER_AVX2];
    dot_products[FW_TIER_AVX512] = true;
#elif defined(FW_HAS_avx512)
    available[FW_TIER_AVX512] = available[FW_TIER_AVX2] && __builtin_cpu_supports("avx512f") &&
                                __builtin_cpu_supports("avx512bw") &&
                                __builtin_cpu_supports("avx512dq") &&
                                __builtin_cpu_supports("avx512vl");
#endif
    processor.adds_apart = __builtin_cpu_is("amd");
    processor.is_intel = __builtin_cpu_is("intel");
    processor.multiplies_bfloat16 |= __builtin_cpu_supports("avx512bf16") != 0;
    // With AVX512-FP16 alone, oneDNN widens float16 as we do.
    // Older compilers have no names for these.
    enum { AMX_BF16 = 1 << 22, AVX512_FP16 = 1 << 23, AMX_FP16 = 1 << 21, AVX_NE_CONVERT = 1 << 5 };
    const unsigned features = __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) ? edx : 0;
    const bool has_more = __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx),
               converts = has_more && edx & AVX_NE_CONVERT;
    processor.multiplies_float16 = has_more && eax & AMX_FP16;
    enum { AVX_VNNI = 1 << 4 };
    dot_products[FW_TIER_AVX2] = has_more && eax & AVX_VNNI;
    dot_products[FW_TIER_AVX512] |= __builtin_cpu_supports("avx512vnni") != 0;
    processor.has_matrix_unit = features & AMX_BF16;
    if (converts || __builtin_cpu_supports("avx512bw"))
        processor.onednn_dtypes |= 1U << FW_BFLOAT16;
    if (converts || features & AVX512_FP16)
        processor.onednn_dtypes |= 1U << FW_FLOAT16;
#elif defined(__aarch64__)
    available[FW_TIER_NEON] = true;
    dot_products[FW_TIER_NEON] = getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#endif
}

static void initialise(void) {
    detect_processor();
    const char *variable = getenv("FATWOOD_ISA");
    snprintf(requested, sizeof requested, "%s", variable ? variable : "");
    for (fw_tier tier = FW_TIER_PORTABLE; tier < FW_TIER_COUNT; tier++)
        if (requested[0] ? strcmp(requested, fw_tier_name(tier)) == 0 : available[tier])
            default_tier = tier;
}

const char *fw_tier_name(fw_tier tier) {
    static const char *const names[] = {"default", "portable", "neon", "avx2", "avx512"};
    return (size_t)tier < FW_COUNT(names) ? names[tier] : "unknown";
}

bool fw_tier_available(fw_tier tier) {
    pthread_once(&once, initialise);
    return (size_t)tier < FW_TIER_COUNT && available[tier];
}

fw_processor fw_describe_processor(void) {
    pthread_once(&once, initialise);
    return processor;
}

bool fw_has_dot_products(fw_tier tier) {
    pthread_once(&once, initialise);
    return dot_products[tier];
}

fw_status fw_choose_tier(fw_tier wanted, fw_tier *tier, bool *forced) {
    pthread_once(&once, initialise);
    const bool by_option = wanted != FW_TIER_DEFAULT;
    const fw_tier chosen = by_option ? wanted : default_tier;
    if (chosen == FW_TIER_DEFAULT)
        return fw_set_error(FW_ERROR_VALUE,
                            "FATWOOD_ISA is \"%s\", not portable, avx2, avx512 or neon", requested);
    if ((size_t)chosen >= FW_TIER_COUNT || !available[chosen])
        return fw_set_error(FW_ERROR_NOT_SUPPORTED, "%s asks for %s, which this processor lacks",
                            by_option ? "the option `tier`" : "FATWOOD_ISA", fw_tier_name(chosen));
    *tier = chosen;
    *forced = by_option || requested[0];
    return FW_OK;
}

fw_status fw_default_tier(fw_tier *tier) {
    if (!tier)
        return fw_set_error(FW_ERROR_POINTER, "fw_default_tier: `tier` is null");
    bool forced = false;
    return fw_choose_tier(FW_TIER_DEFAULT, tier, &forced);
}
