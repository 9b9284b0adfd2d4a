/* Makes the driver calls that it reads from standard input, one on each line:
 *
 *     cuMemAlloc_v2 & 4096        ->  0 17592186044416
 *
 * An argument is a number, `&` for an output, `[1,2]` for a structure of 64-bit words, `'text` or
 * `<file`. The answer is the status, and then the words of the outputs and structures. A name is
 * reached by linking (with -DLINKED) or by `dlsym`, and `name@` by `cuGetProcAddress`. */
#include <dlfcn.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../native/limiter/core/driver.h"

#define MOST_ARGUMENTS 14
#define MOST_WORDS 40

typedef int (*any_function)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
typedef int (*long_function)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t,
                             uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);

static void *by_dlsym(const char *name) {
    if (strncmp(name, "cu", 2) != 0 && strncmp(name, "nvml", 4) != 0)
        return dlsym(RTLD_DEFAULT, name);
    void *library = dlopen(name[0] == 'c' ? "libcuda.so.1" : "libnvidia-ml.so.1", RTLD_LAZY);
    return library ? dlsym(library, name) : NULL;
}

/* Tries each CUDA version until one gives the variant that has this symbol. */
static void *by_proc_address(char *symbol) {
    void *wanted = by_dlsym(symbol), *found = NULL;
    char *per_thread = strstr(symbol, "_pt");
    symbol[strcspn(symbol, "_")] = '\0';
    __typeof__(&cuGetProcAddress_v2) look_up = by_dlsym("cuGetProcAddress_v2");
    for (int version = 2000; version < 14000 && found != wanted;
         version += version % 1000 < 90 ? 10 : 910)
        look_up(symbol, &found, version, per_thread ? 2 : 0, NULL);
    return found == wanted ? found : NULL;
}

static any_function find(const char *name) {
    char symbol[64];
    snprintf(symbol, sizeof symbol, "%.*s", (int)strcspn(name, "@"), name);
    if (strchr(name, '@'))
        return (any_function)by_proc_address(symbol);
#ifdef LINKED
#define BY_LINKING(linked)                                                                         \
    if (strcmp(name, #linked) == 0)                                                                \
        return (any_function)(void *)linked;
    WRAPPED_ENTRY_POINTS(BY_LINKING)
#endif
    return (any_function)by_dlsym(name);
}

static char *contents_of(const char *path) {
    static char texts[64][1 << 16]; /* A library's image may have to outlast the call. */
    static unsigned count;
    char *text = texts[count++ % 64];
    FILE *file = fopen(path, "r");
    text[fread(text, 1, sizeof *texts - 1, file)] = '\0';
    fclose(file);
    return text;
}

static void call(const char *name) {
    uint64_t a[MOST_ARGUMENTS] = {0}, words[MOST_ARGUMENTS][MOST_WORDS] = {{0}};
    unsigned shown[MOST_ARGUMENTS] = {0}, count = 0;
    for (char *word; count < MOST_ARGUMENTS && (word = strtok(NULL, " \n")); count++) {
        a[count] = (uintptr_t)words[count];
        if (word[0] == '&')
            shown[count] = 1;
        else if (word[0] == '[')
            while (*word != ']')
                words[count][shown[count]++] = strtoull(word + 1, &word, 0);
        else if (word[0] == '\'' || word[0] == '<')
            a[count] = (uintptr_t)(word[0] == '<' ? contents_of(word + 1) : word + 1);
        else
            a[count] = strtoull(word, NULL, 0);
    }
    long_function function = (long_function)(void *)find(name);
    printf("%d", function ? function(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9],
                                     a[10], a[11], a[12], a[13])
                          : -1);
    for (unsigned i = 0; i < count; i++)
        for (unsigned word = 0; word < shown[i]; word++)
            printf(" %llu", (unsigned long long)words[i][word]);
    printf("\n");
}

/* whose NAME  ->  0, and 1 if the function that this route gives is the limiter's */
static void say_whose(void) {
    Dl_info place = {0};
    void *function = (void *)find(strtok(NULL, " \n"));
    printf("0 %d\n", dladdr(function, &place) && strstr(place.dli_fname, "libaliquot.so"));
}

static uint64_t number(void) {
    return strtoull(strtok(NULL, " \n"), NULL, 0);
}

static struct {
    CUcontext context;
    uint64_t rounds, smallest, largest;
    _Atomic uint64_t refused, failed;
} churning;

/* Keeps up to four allocations, and replaces them at random. */
static void *churn(void *seed) {
    unsigned state = (unsigned)(uintptr_t)seed;
    any_function allocate = find("cuMemAlloc_v2"), release = find("cuMemFree_v2");
    find("cuCtxSetCurrent")((uintptr_t)churning.context, 0, 0, 0, 0, 0);
    uint64_t held[4] = {0};
    for (uint64_t round = 0; round < churning.rounds + 4; round++) {
        uint64_t *slot = &held[round < churning.rounds ? (unsigned)rand_r(&state) % 4 : round % 4];
        churning.failed += *slot && release(*slot, 0, 0, 0, 0, 0) != CUDA_SUCCESS;
        *slot = 0;
        uint64_t spread = churning.largest - churning.smallest + 1;
        uint64_t bytes = churning.smallest + (uint64_t)rand_r(&state) % spread;
        if (round < churning.rounds)
            churning.refused += allocate((uintptr_t)slot, bytes, 0, 0, 0, 0) != CUDA_SUCCESS;
    }
    return NULL;
}

/* churn THREADS ROUNDS SMALLEST LARGEST  ->  failed frees, refused allocations */
static void churn_in_threads(void) {
    pthread_t threads[16];
    uint64_t count = number();
    churning.rounds = number();
    churning.smallest = number();
    churning.largest = number();
    find("cuCtxGetCurrent")((uintptr_t)&churning.context, 0, 0, 0, 0, 0);
    for (uint64_t i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, churn, (void *)(i + 1));
    for (uint64_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    printf("%llu %llu\n", (unsigned long long)churning.failed,
           (unsigned long long)churning.refused);
}

/* churn-pool POOL ROUNDS LARGEST  ->  calls that went wrong. POOL 0 is the device's own. */
static void churn_in_pool(void) {
    uint64_t pool = number(), rounds = number(), largest = number(), held[16] = {0}, wrong = 0;
    any_function allocate = find(pool ? "cuMemAllocFromPoolAsync" : "cuMemAllocAsync");
    any_function release = find("cuMemFreeAsync"), finish = find("cuStreamSynchronize");
    any_function report = find("cuMemGetInfo_v2");
    unsigned state = 1;
    for (uint64_t round = 0; round < rounds + 16; round++) {
        uint64_t *slot = &held[round < rounds ? (unsigned)rand_r(&state) % 16 : round % 16];
        wrong += *slot && release(*slot, 0, 0, 0, 0, 0) != CUDA_SUCCESS;
        *slot = 0;
        uint64_t bytes = 1 + ((uint64_t)rand_r(&state) % largest >> rand_r(&state) % 8), room,
                 total;
        int status = round < rounds ? allocate((uintptr_t)slot, bytes, pool, 0, 0, 0) : 0;
        wrong += status != CUDA_SUCCESS && status != CUDA_ERROR_OUT_OF_MEMORY;
        if (round % 50 == 0)
            wrong += finish(0, 0, 0, 0, 0, 0) ||
                     report((uintptr_t)&room, (uintptr_t)&total, 0, 0, 0, 0) || room > total;
    }
    printf("%llu\n", (unsigned long long)wrong);
}

/* sealed BYTES  ->  0, unless the kernel ends us for a system call other than `write` */
static void allocate_without_system_calls(void) {
    uint64_t bytes = number(), addresses[50];
    any_function allocate = find("cuMemAlloc_v2"), release = find("cuMemFree_v2");
    int status = 0;
    for (int round = 0; round < 100; round++) {
        if (round == 1) /* the first has grown the simulator's heap */
            status |= prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT);
        for (int i = 0; i < 50; i++)
            status |= allocate((uintptr_t)&addresses[i], bytes, 0, 0, 0, 0);
        for (int i = 0; i < 50; i++)
            status |= release(addresses[i], 0, 0, 0, 0, 0);
    }
    syscall(SYS_exit, write(STDOUT_FILENO, status ? "1\n" : "0\n", 2) != 2);
}

/* stepped BYTES  ->  0, and then it stops for its parent to step it through an allocation, a
 * refusal and a free */
static void allocate_step_by_step(void) {
    uint64_t bytes = number(), first, second;
    any_function allocate = find("cuMemAlloc_v2"), release = find("cuMemFree_v2");
    for (int round = 0; round < 2; round++) {
        if (round == 1) { /* the first has bound the symbols */
            printf("%ld\n", ptrace(PTRACE_TRACEME, 0, 0, 0));
            raise(SIGSTOP);
        }
        allocate((uintptr_t)&first, bytes, 0, 0, 0, 0);
        allocate((uintptr_t)&second, bytes, 0, 0, 0, 0);
        release(first, 0, 0, 0, 0, 0);
    }
    _exit(0);
}

static const char *program;
static void serve(void);

static void *serve_on(void *unused) {
    (void)unused;
    puts("0");
    serve();
    exit(0);
}

/* leave-main-thread  ->  0, from another thread, which reads on */
static void leave_main_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, serve_on, NULL);
    syscall(SYS_exit, 0); /* `pthread_exit` needs a library that small images lack */
}

static void serve(void) {
    char line[1024];
    while (fgets(line, sizeof line, stdin)) {
        const char *name = strtok(line, " \n");
        if (strcmp(name, "churn") == 0) {
            churn_in_threads();
        } else if (strcmp(name, "churn-pool") == 0) {
            churn_in_pool();
        } else if (strcmp(name, "stepped") == 0) {
            allocate_step_by_step();
        } else if (strcmp(name, "sealed") == 0) {
            allocate_without_system_calls();
        } else if (strcmp(name, "leave-main-thread") == 0) {
            leave_main_thread();
        } else if (strcmp(name, "whose") == 0) {
            say_whose();
        } else if (strcmp(name, "zero") == 0) { /* the address of a word that holds 0 */
            static const uint64_t zero;
            printf("0 %llu\n", (unsigned long long)(uintptr_t)&zero);
        } else if (strcmp(name, "fork") == 0) { /* the child reads on */
            pid_t child = fork();
            if (child)
                waitpid(child, NULL, 0);
            printf("0 %d\n", (int)getpid());
        } else if (strcmp(name, "exit") == 0) {
            _exit(0);
        } else if (strcmp(name, "exec") == 0) {
            execl(program, program, "again", (char *)NULL);
        } else if (strcmp(name, "close-all") == 0) {
            for (int fd = 3; fd < 1024; fd++)
                close(fd);
            puts("0");
        } else {
            call(name);
        }
    }
}

int main(int argc, char **argv) {
    program = argv[0];
    setvbuf(stdin, NULL, _IONBF, 0);
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (argc > 1)
        puts("0"); /* the answer to `exec` */
    serve();
    return 0;
}
