// A model file's header and checksum, and its mapping.
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "graph/model/model.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the weights are used where they lie");

enum { VERSION = 1, LONGEST_DESCRIPTION = 64 << 20 };

typedef struct {
    char magic[8];
    int64_t version, size;
    uint64_t checksum[4]; // Of all that follows.
    int64_t description_size;
} header;

void fw_add_to_checksum(uint64_t sums[4], const void *bytes, size_t count) {
    uint64_t a = sums[0], b = sums[1], c = sums[2], d = sums[3];
#pragma GCC unroll 8
    for (size_t i = 0; i < count / sizeof(uint32_t); i++) {
        uint32_t word = 0;
        memcpy(&word, (const char *)bytes + i * sizeof word, sizeof word);
        d += c += b += a += word;
    }
    memcpy(sums, (uint64_t[]){a, b, c, d}, 4 * sizeof *sums);
}

void fw_drop_pages(const char *start, int64_t bytes) {
    const size_t before = (uintptr_t)start % (size_t)sysconf(_SC_PAGESIZE);
    madvise((char *)start - before, before + (size_t)bytes, MADV_DONTNEED);
}

static fw_status check_header(const header *own, int64_t read, int64_t size) {
    if (read == 0 || memcmp(own->magic, "FATWOOD", fw_min(read, sizeof own->magic)) != 0)
        return fw_set_error(FW_ERROR_VALUE, "it is %s",
                            read ? "not a file that fatwood.export() has written" : "empty");
    if (read < (int64_t)sizeof *own)
        return fw_set_error(FW_ERROR_VALUE, "it is truncated, within its header");
    if (own->version > VERSION)
        return fw_set_error(FW_ERROR_NOT_SUPPORTED,
                            "it is in format %" PRId64 " and needs a newer fatwood; " FW_VERSION
                            " reads up to format %d",
                            own->version, VERSION);
    if (size != own->size)
        return fw_set_error(FW_ERROR_VALUE, "it is %s: it has %" PRId64 " bytes, not %" PRId64,
                            size < own->size ? "truncated" : "too long", size, own->size);
    if (own->description_size > LONGEST_DESCRIPTION)
        return fw_set_error(FW_ERROR_VALUE, "its graph is larger than the limit of %d MiB",
                            LONGEST_DESCRIPTION >> 20);
    if (own->version < 1 || own->description_size < 0 ||
        own->description_size > size - (int64_t)sizeof *own ||
        (size | own->description_size) % FW_ALIGNMENT)
        return fw_set_error(FW_ERROR_VALUE, "its header is damaged");
    return FW_OK;
}

// Piece by piece, since weights that will be packed need not all be in memory at once.
static fw_status check_contents(const fw_model_file *file, const header *own) {
    enum { PIECE = 4 << 20 };
    uint64_t sums[4] = {0};
    for (int64_t done = offsetof(header, description_size); done < file->size; done += PIECE) {
        const int64_t bytes = fw_min(PIECE, file->size - done);
        fw_add_to_checksum(sums, file->start + done, (size_t)bytes);
        fw_drop_pages(file->start + done, bytes);
    }
    return memcmp(sums, own->checksum, sizeof sums) == 0
               ? FW_OK
               : fw_set_error(FW_ERROR_VALUE, "it is damaged: its checksum does not match");
}

static fw_status system_error(void) {
    return fw_set_error(errno == ENOMEM ? FW_ERROR_MEMORY : FW_ERROR_NOT_FOUND, "%m");
}

static fw_status map(int descriptor, fw_model_file *file) {
    struct stat facts;
    header own = {.version = 0};
    if (fstat(descriptor, &facts) != 0)
        return system_error();
    if (!S_ISREG(facts.st_mode))
        return fw_set_error(FW_ERROR_NOT_FOUND, "it is not a regular file");
    const ssize_t got = read(descriptor, &own, sizeof own);
    if (got < 0)
        return system_error();
    FW_TRY(check_header(&own, got, facts.st_size));
    const char *start = mmap(NULL, (size_t)own.size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (start == MAP_FAILED)
        return system_error();
    *file = (fw_model_file){start, own.size, start + sizeof own,
                            start + sizeof own + own.description_size};
    return check_contents(file, &own);
}

fw_status fw_map_model_file(const char *path, fw_model_file *file) {
    // Opening a pipe would otherwise wait for its writer.
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return system_error();
    const fw_status status = map(descriptor, file);
    close(descriptor);
    return status;
}

void fw_unmap_model_file(const fw_model_file *file) {
    if (file->start)
        munmap((void *)file->start, (size_t)file->size);
}
