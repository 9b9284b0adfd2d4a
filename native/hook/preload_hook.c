/* An OCI createRuntime hook: `aliquot-preload-hook FILE`, with the container's state as its input.
 *
 * FILE is mounted over the container's /etc/ld.so.preload, and its first line is ours. This
 * puts the image's own list after that line. At this stage the hook has the host's mounts, in which
 * nothing hides the image's file, and no process of the container has run.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define IMAGES_LIST "/etc/ld.so.preload"
#define LONGEST_LIST (64 * 1024)
#define DEEPEST_KEY 2

/* Reads up to the closing quote. A string that does not fit becomes empty. */
static void read_string(FILE *json, char *text) {
    size_t length = 0;
    for (int c; (c = getc(json)) != EOF && c != '"'; length++) {
        unsigned code;
        if (c == '\\' && (c = getc(json)) == 'u' && fscanf(json, "%4x", &code) == 1)
            c = (int)code; /* Go writes <, > and & so */
        if (length < PATH_MAX)
            text[length] = (char)c;
    }
    text[length < PATH_MAX ? length : 0] = '\0';
}

/* Finds the string below `count` nested keys. */
static bool find_string(FILE *json, const char *const keys[], int count, char *text) {
    bool is_on_the_way[DEEPEST_KEY + 1] = {true}, is_value = false;
    int depth = 0;
    for (int c; (c = getc(json)) != EOF;) {
        if (c == '"') {
            read_string(json, text);
            if (depth < 1 || depth > count)
                continue;
            if (!is_value)
                is_on_the_way[depth] = is_on_the_way[depth - 1] && !strcmp(text, keys[depth - 1]);
            else if (depth == count && is_on_the_way[depth])
                return true;
        } else if (c && strchr("{[}],:", c)) {
            depth += (c == '{' || c == '[') - (c == '}' || c == ']');
            is_value = c == ':';
        }
    }
    return false;
}

/* From then on, no link in the image can lead to a file of the host's. */
static bool enter_the_image(void) {
    char path[PATH_MAX];
    if (!find_string(stdin, (const char *[]){"bundle"}, 1, path) || chdir(path))
        return false;
    FILE *config = fopen("config.json", "r");
    return config && find_string(config, (const char *[]){"root", "path"}, 2, path) &&
           !chdir(path) && !chroot(".");
}

static int refuse(const char *problem) {
    fprintf(stderr, "aliquot: the image's %s cannot take effect: %s\n", IMAGES_LIST, problem);
    return EXIT_FAILURE;
}

int main(int count, char **arguments) {
    static char list[LONGEST_LIST + 1];
    int merged = count == 2 ? open(arguments[1], O_RDWR) : -1;
    ssize_t length = merged < 0 ? -1 : read(merged, list, PATH_MAX);
    const char *line_end = length > 0 ? memchr(list, '\n', (size_t)length) : NULL;
    if (!line_end)
        return refuse("the container's own list is missing or damaged; create the pod anew");
    off_t kept = line_end + 1 - list;
    if (ftruncate(merged, kept))
        return refuse(strerror(errno));

    /* A runtime that keeps the image out of the host's reach must still start every slice. */
    struct stat file;
    if (!enter_the_image() || stat(IMAGES_LIST, &file) || !S_ISREG(file.st_mode))
        return EXIT_SUCCESS;
    length = read(open(IMAGES_LIST, O_RDONLY | O_NONBLOCK), list, sizeof list);
    if (length > LONGEST_LIST)
        return refuse("it is over 64 KiB; shorten it");
    if (length < 0 || pwrite(merged, list, (size_t)length, kept) != length)
        return refuse(strerror(errno));
    return EXIT_SUCCESS;
}
