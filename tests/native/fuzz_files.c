/* Gives the limiter's readers damaged Grant, Usage and Measured files, and then uses what opened.
 * It is a libFuzzer target. With -DSTANDALONE it makes its own inputs from a seed. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../../native/limiter/grant.h"
#include "ledger.h"

static unsigned long opened;

struct file {
    int fd;
    char path[32];
};

/* A sound file, and then every five bytes of input are one edit to it. */
static struct file damaged(const char *magic, size_t size, const uint8_t *edits, size_t length) {
    struct file file = {(int)syscall(SYS_memfd_create, "fuzz", 0), ""};
    snprintf(file.path, sizeof file.path, "/proc/self/fd/%d", file.fd);
    uint32_t fields[2] = {1, 3}; /* the version, and a count of GPUs or slots */
    long failed = ftruncate(file.fd, (off_t)size) | pwrite(file.fd, magic, 8, 0) |
                  pwrite(file.fd, fields, sizeof fields, 8);
    for (; length >= 5; edits += 5, length -= 5) {
        size_t at = (size_t)(edits[1] | edits[2] << 8) % (edits[0] % 8 ? 4096 : 128) % size;
        failed |= edits[0] == 255 ? ftruncate(file.fd, (off_t)at)
                                  : pwrite(file.fd, edits + 3, 2, (off_t)at);
    }
    if (failed < 0)
        abort();
    return file;
}

static void use(struct ledger *ledger, const struct grant_file *grant) {
    int fd = slots_reopen(&ledger->slots);
    ledger->own = &ledger->slots.file->slots[slots_claim(&ledger->slots, fd, 1)];
    for (unsigned gpu = 0; gpu < grant->gpu_count; gpu++) {
        struct budget budget = {gpu, grant->gpus[gpu].memory_mib, grant->gpus[gpu].headroom_mib,
                                true};
        ledger_await_measurement(ledger, gpu);
        ledger_used_mib(ledger, budget);
        if (ledger_reserve(ledger, budget, 2))
            account_settle(&ledger->own->accounts[gpu], 2, 2);
    }
    close(fd);
    opened++;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct grant_file grant;
    struct ledger ledger = {0};
    void *measured = NULL;
    size_t third = size / 3;
    struct file files[] = {
        damaged(GRANT_MAGIC, sizeof grant, data, third),
        damaged(USAGE_MAGIC, sizeof *ledger.slots.file, data + third, third),
        damaged(MEASURED_MAGIC, sizeof *ledger.measured, data + 2 * third, third),
    };
    map_versioned_file(files[2].path, MEASURED_MAGIC, sizeof *ledger.measured, false, &measured);
    ledger.measured = measured;
    if (!read_grant(files[0].path, &grant) && !slots_open(&ledger.slots, files[1].path)) {
        use(&ledger, &grant);
        munmap(ledger.slots.file, sizeof *ledger.slots.file);
    }
    if (measured)
        munmap(measured, sizeof *ledger.measured);
    for (unsigned i = 0; i < COUNT_OF(files); i++)
        close(files[i].fd);
    return 0;
}

#ifdef STANDALONE
int main(int argc, char **argv) {
    unsigned seed = 1;
    for (int round = argc > 1 ? atoi(argv[1]) : 0; round > 0; round--) {
        uint8_t data[450];
        size_t size = (size_t)rand_r(&seed) % sizeof data;
        for (size_t i = 0; i < size; i++)
            data[i] = (uint8_t)rand_r(&seed);
        LLVMFuzzerTestOneInput(data, size);
    }
    printf("%lu\n", opened);
    return 0;
}
#endif
