#include "tracking.h"

#include <sys/mman.h>

#include "sizes.h"
#include "table.h"
#include "usage_format.h"

/* An allocation's word is its address, with one of these while it changes hands. */
#define BUSY (UINT64_C(1) << 63)
#define DOOMED (UINT64_C(1) << 62)

/* A shared block's word is its number, its GPU, and how many allocations touch it. */
#define USER_BITS 16
#define USERS ((UINT64_C(1) << USER_BITS) - 1)

struct record {
    uint64_t bytes;
    _Atomic(CUcontext) context;
    unsigned gpu;
};

static struct table allocations, shared_blocks;
static struct record *records; /* one for each cell of `allocations` */
static atomic_uint shared_block_count[MAX_GPUS];

static size_t reserved_bytes(void) {
    return table_cells(TABLE_LEVELS) * (2 * sizeof(uint64_t) + sizeof(struct record));
}

/* Only address space is taken here. Pages come as the tables fill. */
bool tracking_start(void) {
    if (records)
        return true;
    void *space = mmap(NULL, reserved_bytes(), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (space == MAP_FAILED)
        return false;
    madvise(space, reserved_bytes(), MADV_NOHUGEPAGE);
    allocations.cells = space;
    shared_blocks.cells = allocations.cells + table_cells(TABLE_LEVELS);
    records = (void *)(shared_blocks.cells + table_cells(TABLE_LEVELS));
    return true;
}

void tracking_stop(void) {
    if (records)
        munmap((void *)allocations.cells, reserved_bytes());
    records = NULL;
    allocations.levels_used = shared_blocks.levels_used = 0;
    for (unsigned gpu = 0; gpu < MAX_GPUS; gpu++)
        shared_block_count[gpu] = 0;
}

static uint64_t block_key(uint64_t block, unsigned gpu) {
    return ((block + 1) * MAX_GPUS + gpu) << USER_BITS;
}

/* True if the block must be paid for. Two threads can both enter the same new block; it is then
 * paid for twice and released twice, which errs on the safe side. */
static bool use_block(uint64_t block, unsigned gpu) {
    uint64_t key = block_key(block, gpu), word;
    size_t cell;
    while ((cell = table_find(&shared_blocks, key, ~USERS, &word)) != NO_CELL)
        if (atomic_compare_exchange_strong(&shared_blocks.cells[cell], &word, word + 1))
            return false;
    table_insert(&shared_blocks, key, key + 1);
    shared_block_count[gpu]++;
    return true;
}

/* True if that was the block's last user. */
static bool leave_block(uint64_t block, unsigned gpu) {
    uint64_t key = block_key(block, gpu), word;
    size_t cell;
    while ((cell = table_find(&shared_blocks, key, ~USERS, &word)) != NO_CELL) {
        uint64_t rest = (word & USERS) == 1 ? 0 : word - 1;
        if (!atomic_compare_exchange_strong(&shared_blocks.cells[cell], &word, rest))
            continue;
        if (rest)
            return false;
        break;
    }
    shared_block_count[gpu]--;
    return true;
}

/* Blocks that an allocation covers are its own. Only its first and last can be shared. */
static uint32_t count_blocks(const struct allocation *allocation,
                             bool (*change)(uint64_t block, unsigned gpu)) {
    uint64_t start = allocation->address, end = start + allocation->bytes;
    uint64_t first = start / BLOCK_BYTES, last = (end - 1) / BLOCK_BYTES;
    uint64_t blocks = last - first + 1;
    if (start % BLOCK_BYTES || allocation->bytes < BLOCK_BYTES)
        blocks -= !change(first, allocation->gpu);
    if (end % BLOCK_BYTES && last != first)
        blocks -= !change(last, allocation->gpu);
    return clamp32(blocks * BLOCK_MIB);
}

bool tracking_add(const struct allocation *allocation, uint32_t *added_mib) {
    *added_mib = count_blocks(allocation, use_block);
    size_t cell = table_insert(&allocations, allocation->address, allocation->address | BUSY);
    if (cell == NO_CELL)
        return false;
    records[cell].bytes = allocation->bytes;
    records[cell].gpu = allocation->gpu;
    atomic_store_explicit(&records[cell].context, allocation->context, memory_order_relaxed);
    atomic_store_explicit(&allocations.cells[cell], allocation->address, memory_order_release);
    return true;
}

uint32_t tracking_drop_blocks(const struct allocation *allocation) {
    return count_blocks(allocation, leave_block);
}

bool tracking_has_shared_blocks(unsigned gpu) {
    return shared_block_count[gpu] > 0;
}

bool tracking_begin_free(CUdeviceptr address, size_t *record) {
    if (!address || address & (BUSY | DOOMED))
        return false;
    uint64_t word;
    *record = table_find(&allocations, address, UINT64_MAX, &word);
    return *record != NO_CELL &&
           atomic_compare_exchange_strong(&allocations.cells[*record], &word, address | BUSY);
}

uint32_t tracking_end_free(size_t record, bool freed, unsigned *gpu) {
    struct allocation allocation = {.address = allocations.cells[record] & ~(BUSY | DOOMED),
                                    .bytes = records[record].bytes,
                                    .gpu = records[record].gpu};
    atomic_store_explicit(&allocations.cells[record], freed ? 0 : allocation.address,
                          memory_order_release);
    *gpu = allocation.gpu;
    return freed ? tracking_drop_blocks(&allocation) : 0;
}

void tracking_begin_destroy(CUcontext context) {
    for (size_t cell = 0, end = table_cells(allocations.levels_used); cell < end; cell++) {
        uint64_t word = allocations.cells[cell];
        if (word && !(word & (BUSY | DOOMED)) && records[cell].context == context)
            atomic_compare_exchange_strong(&allocations.cells[cell], &word, word | DOOMED);
    }
}

uint32_t tracking_end_destroy(CUcontext context, bool destroyed) {
    uint32_t released_mib = 0;
    unsigned gpu;
    for (size_t cell = 0, end = table_cells(allocations.levels_used); cell < end; cell++) {
        uint64_t word = allocations.cells[cell];
        if (word & DOOMED && records[cell].context == context &&
            atomic_compare_exchange_strong(&allocations.cells[cell], &word, word ^ (DOOMED | BUSY)))
            released_mib += tracking_end_free(cell, destroyed, &gpu);
    }
    return released_mib;
}
