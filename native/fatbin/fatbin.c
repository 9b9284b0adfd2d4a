#include "fatbin.h"

#include <stdlib.h>

#include "decompress.h"

#define FATBIN_MAGIC "\x50\xed\x55\xba"
#define WRAPPER_MAGIC "\xb1\x43\x62\x46" /* of `fatbinary_section.h` */
#define LARGEST_ENTRY (UINT64_C(1) << 34)

enum { PTX = 1, CUBIN = 2 };
enum { BY_LZ4 = 0x2000, BY_ZSTD = 0x8000 };

struct file_head {
    uint32_t magic;
    uint16_t version, head_bytes;
    uint64_t bytes;
};

struct entry_head {
    uint16_t kind, version;
    uint32_t head_bytes;
    uint64_t bytes;
    uint32_t compressed_bytes, unread[2], capability, name[2];
    uint64_t flags, unread_too, decompressed_bytes;
};

/* The wrapper holds a pointer, which means nothing in a file. */
static bool is_wrapper(struct span image) {
    return image.length == UNKNOWN_LENGTH && BEGINS_WITH(image, WRAPPER_MAGIC);
}

bool is_fatbin(struct span image) {
    return is_wrapper(image) || BEGINS_WITH(image, FATBIN_MAGIC);
}

static struct span entries_of(struct span image) {
    struct file_head head;
    if (is_wrapper(image))
        memcpy(&image.at, image.at + 8, sizeof image.at);
    if (!image.at || !BEGINS_WITH(image, FATBIN_MAGIC) || !read_from(image, 0, &head, sizeof head))
        return (struct span){"", 0};
    return part_of(image, head.head_bytes, head.bytes);
}

/* A cubin runs within its major version, and goes before PTX, which runs on anything later. */
static uint64_t suitability(const struct entry_head *head, unsigned capability, bool ptx_only) {
    if (head->kind != PTX && (head->kind != CUBIN || ptx_only))
        return 0;
    if (head->capability > capability ||
        (head->kind == CUBIN && head->capability / 10 != capability / 10))
        return 1;
    return (uint64_t)head->kind << 32 | head->capability;
}

static bool decompress(const struct entry_head *head, struct fatbin_entry *entry) {
    struct span compressed = part_of(entry->contents, 0, head->compressed_bytes);
    struct output output = {.capacity = head->decompressed_bytes};
    if (output.capacity > LARGEST_ENTRY || !(output.at = malloc(output.capacity)))
        return false;
    if (head->flags & BY_ZSTD ? zstd_decompress(compressed, &output)
                              : head->flags & BY_LZ4 && lz4_decompress(compressed, &output)) {
        *entry = (struct fatbin_entry){{output.at, output.length}, output.at};
        return true;
    }
    free(output.at);
    return false;
}

bool fatbin_open(struct span image, unsigned capability, bool ptx_only,
                 struct fatbin_entry *entry) {
    struct span rest = entries_of(image);
    struct entry_head head, chosen = {0};
    while (read_from(rest, 0, &head, sizeof head) && head.head_bytes >= sizeof head) {
        struct span contents;
        skip(&rest, head.head_bytes);
        take(&rest, head.bytes, &contents);
        if (suitability(&head, capability, ptx_only) > suitability(&chosen, capability, ptx_only)) {
            *entry = (struct fatbin_entry){contents, NULL};
            chosen = head;
        }
    }
    return chosen.kind && (!chosen.compressed_bytes || decompress(&chosen, entry));
}
