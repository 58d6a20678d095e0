// Reading a public struct that was compiled against an earlier or a later release.
#pragma once

#include <stdbool.h>
#include <string.h>

// Fields that `given` is too short for become 0. False if it is longer and sets one of the others.
static inline bool fw_read_sized(void *own, size_t own_size, const void *given, size_t given_size) {
    if (given_size == own_size) {
        memcpy(own, given, own_size);
        return true;
    }
    memset(own, 0, own_size);
    memcpy(own, given, given_size < own_size ? given_size : own_size);
    for (size_t i = own_size; i < given_size; i++)
        if (((const char *)given)[i])
            return false;
    return true;
}
