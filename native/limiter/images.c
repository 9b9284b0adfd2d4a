#include "images.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sizes.h"

#define FATBIN_MAGIC 0xba55ed50u
#define WRAPPER_MAGIC 0x466243b1u /* of `fatbinary_section.h`, which the runtime passes on */
#define FATBIN_PTX 1
#define UNREADABLE UINT64_MAX
#define LARGEST_BYTES (UINT64_C(1) << 50)

struct span {
    const char *at;
    size_t length;
};

static struct span part_of(struct span whole, uint64_t offset, uint64_t length) {
    if (offset > smaller(whole.length, LARGEST_BYTES))
        return (struct span){whole.at, 0};
    return (struct span){whole.at + offset, smaller(whole.length - offset, length)};
}

static bool read_from(struct span whole, uint64_t offset, void *to, size_t bytes) {
    struct span part = part_of(whole, offset, bytes);
    return part.length == bytes && memcpy(to, part.at, bytes);
}

/* Reads no further than the first difference, since a string may end there. */
static bool begins_with(struct span text, const char *prefix, size_t length) {
    return text.length >= length && strncmp(text.at, prefix, length) == 0;
}
#define BEGINS_WITH(text, literal) begins_with(text, literal, sizeof literal - 1)

static bool has_magic(struct span image, uint32_t magic) {
    return begins_with(image, (const char *)&magic, sizeof magic);
}

static bool is_word_character(char c) {
    return (c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_' ||
           c == '.' || c == '$' || c == '%' || c == ':';
}

static void skip(struct span *text, size_t count) {
    *text = part_of(*text, count, SIZE_MAX);
}

static void skip_past(struct span *text, size_t opening, const char *end) {
    const char *found;
    skip(text, opening);
    found = memmem(text->at, text->length, end, strlen(end));
    skip(text, found ? (size_t)(found - text->at) + strlen(end) : text->length);
}

/* A word or one sign, after any blanks, comments and strings. Empty at the end. */
static struct span next_token(struct span *text) {
    while (text->length) {
        if ((unsigned char)*text->at <= ' ')
            skip(text, 1);
        else if (BEGINS_WITH(*text, "//"))
            skip_past(text, 2, "\n");
        else if (BEGINS_WITH(*text, "/*"))
            skip_past(text, 2, "*/");
        else if (*text->at == '"')
            skip_past(text, 1, "\"");
        else
            break;
    }
    size_t length = 0;
    while (length < text->length && is_word_character(text->at[length]))
        length++;
    struct span token = part_of(*text, 0, length ?: 1);
    skip(text, token.length);
    return token;
}

#define IS(token, literal) ((token).length == sizeof literal - 1 && BEGINS_WITH(token, literal))

static uint64_t leading_number(struct span token) {
    uint64_t number = 0;
    for (; token.length && *token.at >= '0' && *token.at <= '9'; skip(&token, 1))
        number = smaller(number * 10 + (uint64_t)(*token.at - '0'), LARGEST_BYTES);
    return number;
}

/* What follows `.global`, as in `.align 4 .v2 .f32 table[16][4];`. */
static uint64_t declared_bytes(struct span *text) {
    uint64_t bytes = 1;
    for (struct span token; (token = next_token(text)).length && !strchr(";=,{", *token.at);) {
        uint64_t width = *token.at == '.' ? leading_number(part_of(token, 2, SIZE_MAX)) : 0;
        if (IS(token, "["))
            bytes = times(bytes, leading_number(next_token(text)));
        else if (IS(token, ".managed"))
            bytes = 0;
        else if (width)
            bytes = times(bytes, token.at[1] == 'v' ? width : width / 8);
    }
    return smaller(bytes, LARGEST_BYTES);
}

static uint64_t bytes_in_ptx(struct span text) {
    text.length = strnlen(text.at, smaller(text.length, LARGEST_BYTES));
    uint64_t total = 0;
    for (struct span token, before = {0}; (token = next_token(&text)).length; before = token)
        if (IS(token, ".global") && !IS(before, ".extern") && !IS(before, ".ptr"))
            total = smaller(total + declared_bytes(&text), LARGEST_BYTES);
    return total;
}

static uint64_t bytes_in_cubin(struct span image) {
    Elf64_Ehdr head;
    Elf64_Shdr names, section;
    if (!BEGINS_WITH(image, ELFMAG "\2") || !read_from(image, 0, &head, sizeof head) ||
        head.e_shentsize != sizeof section || head.e_shstrndx >= head.e_shnum)
        return UNREADABLE;
    struct span table = part_of(image, head.e_shoff, head.e_shnum * sizeof section);
    if (!read_from(table, head.e_shstrndx * sizeof names, &names, sizeof names))
        return UNREADABLE;
    struct span strings = part_of(image, names.sh_offset, names.sh_size);
    uint64_t total = 0;
    for (uint64_t at = 0; read_from(table, at, &section, sizeof section); at += sizeof section)
        if (section.sh_flags & SHF_ALLOC &&
            BEGINS_WITH(part_of(strings, section.sh_name, SIZE_MAX), ".nv.global"))
            total += smaller(section.sh_size, LARGEST_BYTES >> 2);
    return total;
}

/* Its entries are one program for several chips, so the first that is not compressed will do. */
static uint64_t bytes_in_fatbin(struct span image) {
    struct {
        uint32_t magic;
        uint16_t version, head_bytes;
        uint64_t bytes;
    } head;
    struct {
        uint16_t kind, version;
        uint32_t head_bytes;
        uint64_t bytes;
        uint32_t compressed_bytes;
    } entry;
    if (!has_magic(image, FATBIN_MAGIC) || !read_from(image, 0, &head, sizeof head))
        return UNREADABLE;
    struct span rest = part_of(image, head.head_bytes, head.bytes);
    while (read_from(rest, 0, &entry, sizeof entry) && entry.head_bytes >= sizeof entry) {
        skip(&rest, entry.head_bytes);
        struct span contents = part_of(rest, 0, entry.bytes);
        uint64_t bytes = entry.compressed_bytes     ? UNREADABLE
                         : entry.kind == FATBIN_PTX ? bytes_in_ptx(contents)
                                                    : bytes_in_cubin(contents);
        if (bytes != UNREADABLE)
            return bytes;
        skip(&rest, contents.length);
    }
    return UNREADABLE;
}

static uint64_t bytes_in(struct span image) {
    struct {
        uint32_t magic, version;
        const char *fatbin;
    } wrapper;
    if (image.length == UNKNOWN_LENGTH && has_magic(image, WRAPPER_MAGIC) &&
        read_from(image, 0, &wrapper, sizeof wrapper))
        return wrapper.fatbin ? bytes_in_fatbin((struct span){wrapper.fatbin, UNKNOWN_LENGTH})
                              : UNREADABLE;
    if (has_magic(image, FATBIN_MAGIC))
        return bytes_in_fatbin(image);
    bool is_text = *image.at >= '\t' && *image.at <= '~';
    return is_text ? bytes_in_ptx(image) : bytes_in_cubin(image);
}

struct image_size size_of_image(const void *image, size_t length) {
    uint64_t bytes = image && length ? bytes_in((struct span){image, length}) : UNREADABLE;
    /* Small variables share blocks that the context has already. */
    return (struct image_size){bytes != UNREADABLE,
                               bytes != UNREADABLE && bytes >= MIB ? blocks_mib(bytes) : 0};
}

struct image_size size_of_image_file(const char *path) {
    struct image_size size = {false, 0};
    struct stat file;
    int error_number = errno;
    int fd = path && stat(path, &file) == 0 && S_ISREG(file.st_mode)
                 ? open(path, O_RDONLY | O_CLOEXEC)
                 : -1;
    void *image =
        fd < 0 ? MAP_FAILED : mmap(NULL, (size_t)file.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (image != MAP_FAILED) {
        size = size_of_image(image, (size_t)file.st_size);
        munmap(image, (size_t)file.st_size);
    }
    if (fd >= 0)
        close(fd);
    errno = error_number;
    return size;
}
