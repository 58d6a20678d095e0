// The version, statuses and kernel tiers.
//
// A program built against this release runs on any later one. Enums only gain values. Each public
// struct is frozen, unless its comment says how its size reaches the other side. Such a struct
// gains fields only at its end, each 8 bytes wide and with 0 for the old behaviour.
#ifndef FATWOOD_BASE_H
#define FATWOOD_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FW_VERSION "0.11.0"

#ifdef __cplusplus
#define FW_API extern "C" __attribute__((visibility("default")))
#else
#define FW_API __attribute__((visibility("default")))
#endif

// The version of the library that is loaded.
FW_API const char *fw_version(void);

typedef enum fw_status {
    FW_OK = 0,
    FW_ERROR_PARAMETER,     // A wrong count or kind of arguments, or a wrong rank or shape.
    FW_ERROR_TYPE,          // A dtype that the operator refuses, or a result that cannot be cast.
    FW_ERROR_VALUE,         // A number out of range.
    FW_ERROR_POINTER,       // A null or misaligned pointer.
    FW_ERROR_OVERLAP,       // An output that overlaps itself or another tensor.
    FW_ERROR_MEMORY,        // A failed allocation, or too little workspace.
    FW_ERROR_NOT_SUPPORTED, // Valid in PyTorch, but there is no kernel for it here.
    FW_ERROR_NOT_FOUND,     // No operator has this name.
    FW_ERROR_INTERNAL,      // A fault in fatwood or in the system under it.
} fw_status;

// "ok", "parameter", "type" and so on.
FW_API const char *fw_status_name(fw_status status);

// Explains this thread's latest failure. Valid until its next one.
FW_API const char *fw_last_error(void);

// Sets what fw_last_error() returns, as printf would, and returns `status`.
FW_API fw_status fw_set_error(fw_status status, const char *format, ...)
    __attribute__((cold, format(printf, 2, 3)));

// The instruction set that a kernel is compiled for.
typedef enum fw_tier {
    FW_TIER_DEFAULT = 0, // Stands for fw_default_tier().
    FW_TIER_PORTABLE,
    FW_TIER_NEON,
    FW_TIER_AVX2,
    FW_TIER_AVX512,
    FW_TIER_COUNT,
} fw_tier;

// "portable", "neon", "avx2" or "avx512".
FW_API const char *fw_tier_name(fw_tier tier);

// Whether this build has the tier and this processor can run it.
FW_API bool fw_tier_available(fw_tier tier);

// The tier named by the environment variable FATWOOD_ISA, which is read once, or else the best
// one available. Fails if the variable names a tier that is unknown or not available.
FW_API fw_status fw_default_tier(fw_tier *tier);

#endif
