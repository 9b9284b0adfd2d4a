#include "memory/images.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fatbin.h"

/* For an image in an unknown format. cuBLAS 12.4 and 13.1 have none. */
#define UNREADABLE UINT64_MAX

static bool is_word_character(char c) {
    return (c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_' ||
           c == '.' || c == '$' || c == '%' || c == ':';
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

static bool holds_variables(const Elf64_Shdr *section, struct span strings) {
    return section->sh_flags & SHF_ALLOC &&
           BEGINS_WITH(part_of(strings, section->sh_name, SIZE_MAX), ".nv.global");
}

static uint64_t bytes_in_symbols(struct span symbols, struct span sections, struct span strings) {
    Elf64_Sym symbol;
    Elf64_Shdr section;
    uint64_t total = 0;
    for (; read_from(symbols, 0, &symbol, sizeof symbol); skip(&symbols, sizeof symbol))
        if (read_from(sections, symbol.st_shndx * sizeof section, &section, sizeof section) &&
            holds_variables(&section, strings))
            total = smaller(total + smaller(symbol.st_size, LARGEST_BYTES), LARGEST_BYTES);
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
    /* `ptxas` writes a section's size in 32 bits, so the symbols may add up to more. */
    uint64_t by_sections = 0, by_symbols = 0;
    for (uint64_t at = 0; read_from(table, at, &section, sizeof section); at += sizeof section) {
        if (holds_variables(&section, strings))
            by_sections += smaller(section.sh_size, LARGEST_BYTES >> 2);
        if (section.sh_type == SHT_SYMTAB && !by_symbols)
            by_symbols = bytes_in_symbols(part_of(image, section.sh_offset, section.sh_size), table,
                                          strings);
    }
    return by_symbols > by_sections ? by_symbols : by_sections;
}

static uint64_t bytes_in_code(struct span code) {
    bool is_text = code.length && *code.at >= '\t' && *code.at <= '~';
    return is_text ? bytes_in_ptx(code) : bytes_in_cubin(code);
}

static uint64_t bytes_in(struct span image, unsigned capability) {
    struct fatbin_entry entry;
    if (!is_fatbin(image))
        return bytes_in_code(image);
    if (!fatbin_open(image, capability, false, &entry))
        return UNREADABLE;
    uint64_t bytes = bytes_in_code(entry.contents);
    free(entry.buffer);
    return bytes;
}

struct image_size size_of_image(const void *image, size_t length, unsigned capability) {
    uint64_t bytes = image ? bytes_in((struct span){image, length}, capability) : UNREADABLE;
    /* Small variables share blocks that the context has already. */
    return (struct image_size){bytes != UNREADABLE,
                               bytes != UNREADABLE && bytes >= MIB ? blocks_mib(bytes) : 0};
}

struct image_size size_of_image_file(const char *path, unsigned capability) {
    struct image_size size = {false, 0};
    struct stat file;
    int error_number = errno;
    int fd = path && stat(path, &file) == 0 && S_ISREG(file.st_mode)
                 ? open(path, O_RDONLY | O_CLOEXEC)
                 : -1;
    void *image =
        fd < 0 ? MAP_FAILED : mmap(NULL, (size_t)file.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (image != MAP_FAILED) {
        size = size_of_image(image, (size_t)file.st_size, capability);
        munmap(image, (size_t)file.st_size);
    }
    if (fd >= 0)
        close(fd);
    errno = error_number;
    return size;
}
