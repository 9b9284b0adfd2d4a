/* A libFuzzer target for the readers of code images. With -DSTANDALONE it is a tool for the tests:
 *
 *     fuzz_images lz4|zstd FILE BYTES   writes what FILE decompresses to, or fails
 *     fuzz_images damage FILE ROUNDS    reads damaged copies of an image, and counts the readable
 */
#include <stdio.h>
#include <stdlib.h>

#include "../../native/limiter/memory/images.h"
#include "decompress.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static char room[1 << 18];
    struct span input = {(const char *)data, size};
    lz4_decompress(input, &(struct output){room, 0, sizeof room});
    zstd_decompress(input, &(struct output){room, 0, sizeof room});
    size_of_image(data, size, 80);
    return 0;
}

#ifdef STANDALONE
static unsigned count_readable(struct span image, size_t rounds) {
    unsigned seed = 1, readable = 0;
    while (rounds--) {
        size_t length = rounds % 8 ? image.length : 1 + (size_t)rand_r(&seed) % image.length;
        char *copy = memcpy(malloc(length), image.at, length);
        for (int edits = rand_r(&seed) % 4; edits; edits--)
            copy[(size_t)rand_r(&seed) % length] = (char)rand_r(&seed);
        readable += size_of_image(copy, length, 80).is_known;
        free(copy);
    }
    return readable;
}

int main(int count, char **arguments) {
    static char bytes[1 << 22], room[1 << 22];
    FILE *file = count == 4 ? fopen(arguments[2], "r") : NULL;
    if (!file)
        return 2;
    struct span input = {bytes, fread(bytes, 1, sizeof bytes, file)};
    struct output output = {room, 0, smaller(strtoull(arguments[3], NULL, 10), sizeof room)};
    if (strcmp(arguments[1], "damage") == 0)
        return printf("%u\n", count_readable(input, output.capacity)) < 0;
    if (!(strcmp(arguments[1], "lz4") ? zstd_decompress : lz4_decompress)(input, &output))
        return 1;
    return fwrite(room, 1, output.length, stdout) != output.length;
}
#endif
