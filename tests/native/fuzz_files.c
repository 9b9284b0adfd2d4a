/* Gives the limiter's readers damaged Grant, Usage, Measured and time files and statuses, and then
 * uses what opened. It works in the current folder.
 * It is a libFuzzer target. With -DSTANDALONE it makes its own inputs from a seed. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../../native/limiter/compute/time_format.h"
#include "../../native/limiter/compute/turns.h"
#include "../../native/limiter/core/grant.h"
#include "clock.h"
#include "ledger.h"

#define ID_OF_A 0xe40c292cu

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
                                true, NULL};
        ledger_await_measurement(ledger, gpu);
        ledger_used_mib(ledger, budget);
        if (ledger_reserve(ledger, budget, 2))
            account_settle(&ledger->own->accounts[gpu], 2, 2);
    }
    close(fd);
    opened++;
}

/* In place, since the slice's own stay mapped. Every ten bytes of input set one word. */
static void rewrite(const char *path, const char *magic, size_t size, const uint8_t *edits,
                    size_t length) {
    int64_t words[sizeof(struct time_file) / 8] = {0, 1};
    memcpy(words, magic, 8);
    for (; length >= 10; edits += 10, length -= 10) {
        int64_t *word = &words[edits[0] % smaller(size / 8, 48)];
        memcpy(word, edits + 2, 8);
        *word = edits[1] % 2 ? now_ns() + (int32_t)*word : edits[1] % 8 ? *word : INT64_MIN;
        *word = edits[1] % 16 == 8 ? INT64_MAX : *word;
    }
    int fd = open(path, O_WRONLY | O_CREAT, 0600);
    if (write(fd, words, size) < 0 || close(fd))
        abort();
}

static void take_turns(const uint8_t *data, size_t size) {
    static const char *const statuses[] = {"board0/own", "board0/a", "board0/b"};
    static struct grant_file grant = {.gpu_count = 1};
    static struct live_page live = {.gpus = {{.compute_percent = 30,
                                              .weight = 3000,
                                              .top_rank = 2,
                                              .listed = {{.id = ID_OF_A, .rank = 2}}}}};
    size_t part = size / 4;
    mkdir("board0", 0700);
    rewrite("time", TIME_MAGIC, sizeof(struct time_file), data, part);
    for (unsigned i = 0; i < COUNT_OF(statuses); i++)
        rewrite(statuses[i], STATUS_MAGIC, sizeof(struct share_status), data + (i + 1) * part,
                part);
    if (size % 8 == 1 && truncate("board0/b", (off_t)(size % 64)))
        abort();
    if (!turns_follow_page(0, now_ns())) {
        if ((symlink("board0/own", "notice0") && access("notice0", F_OK)) ||
            turns_open(".", &grant, &live))
            return;
    }
    /* Under `aliquot run` a tenant can write its page too. */
    uint32_t odd = size > 4 ? data[0] * 0x01010101u >> data[1] % 32 : 0;
    live.gpus[0].weight = size % 3 ? 3000 : odd | 1;
    live.gpus[0].rank = size % 4 == 0;
    live.gpus[0].unlisted_weight = live.gpus[0].listed[0].weight = odd;
    turns_follow_page(0, now_ns());
    int64_t now = now_ns(), claim = 0;
    for (int step = 0; step < 4; step++, now += 7 * MILLISECOND_NS) {
        struct permission permission = turns_ask(0, step * MILLISECOND_NS, now);
        int64_t wait_ns = turns_give_way(0, step * MILLISECOND_NS, now) ?: permission.wait_ns;
        if (wait_ns < 0 || wait_ns > SECOND_NS || permission.wait_ns < 0 ||
            permission.wait_ns > SECOND_NS)
            abort();
        turns_keep(0, &claim, turns_grace(0, now + turns_slack(0, claim, now, now)), now);
        turns_charge(0, now - MILLISECOND_NS, MILLISECOND_NS, permission.company, now);
    }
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
    take_turns(data, size);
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
