#include "core/grant.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

const char *read_grant(const char *path, struct grant_file *grant) {
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return strerror(errno);
    ssize_t size = pread(fd, grant, sizeof *grant, 0);
    close(fd);
    const size_t head = offsetof(struct grant_file, gpus);
    if (size < (ssize_t)head || memcmp(grant->magic, GRANT_MAGIC, sizeof grant->magic) != 0)
        return "it is not a Grant";
    if (grant->version != GRANT_VERSION)
        return "its version is unknown";
    if (grant->gpu_count > ((size_t)size - head) / sizeof(struct grant_gpu))
        return "it is cut short";
    return NULL;
}
