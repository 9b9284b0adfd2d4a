#include "host_copy.h"

#include <string.h>
#include <sys/mman.h>

#include "blocks.h"
#include "clock.h"

#define SPOILT_WORD 0xdeadbeefu

static char *copy;
static uint64_t copy_bytes;

/* One that was never touched has no contents. */
static bool has_contents(const struct backing *backing) {
    return backing->device != ON_HOST && backing->blocks;
}

/* A block is a `struct block`, and then its bytes if it is spelt out. Returns the size of all. */
static uint64_t save(char *to) {
    uint64_t at = 0;
    for (struct backing *backing = all_backings; backing; backing = backing->next)
        for (uint64_t offset = 0; has_contents(backing) && offset < backing->bytes;
             offset += BLOCK_BYTES) {
            struct block block;
            block.is_spelt_out = !block_repeats(backing, offset, &block.word);
            if (to) {
                memcpy(to + at, &block, sizeof block);
                if (block.is_spelt_out)
                    memcpy(to + at + sizeof block, block_bytes(backing, offset), BLOCK_BYTES);
                block_set(backing, offset, SPOILT_WORD);
            }
            at += sizeof block + (block.is_spelt_out ? BLOCK_BYTES : 0);
        }
    return at;
}

bool host_copy_make(uint64_t bytes) {
    for (const struct backing *backing = all_backings; backing; backing = backing->next)
        if (backing->is_flat || backing->account == UNATTRIBUTED)
            return false;
    copy_bytes = round_up((uint64_t)later((int64_t)bytes, (int64_t)save(NULL)) + 1, BLOCK_BYTES);
    copy = mmap(NULL, copy_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED)
        return false;
    madvise(copy, copy_bytes, MADV_HUGEPAGE);
    for (uint64_t at = 0; at < copy_bytes; at += PAGE_BYTES)
        copy[at] = 1;
    save(copy);
    return true;
}

void host_copy_return(void) {
    const char *from = copy;
    for (struct backing *backing = all_backings; backing; backing = backing->next)
        for (uint64_t offset = 0; has_contents(backing) && offset < backing->bytes;
             offset += BLOCK_BYTES) {
            struct block block;
            memcpy(&block, from, sizeof block);
            from += sizeof block;
            block_set(backing, offset, block.is_spelt_out ? 0 : block.word);
            if (block.is_spelt_out) {
                memcpy(block_bytes(backing, offset), from, BLOCK_BYTES);
                from += BLOCK_BYTES;
            }
        }
    munmap(copy, copy_bytes);
}
