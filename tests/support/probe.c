/* Makes the driver calls that it reads from standard input, one on each line:
 *
 *     cuMemAlloc_v2 & 4096        ->  0 17592186044416
 *
 * `&` is an output and `&&` four of them; the answer is the status and then the outputs. A name
 * is reached by linking (with -DLINKED) or by `dlsym`; `name@version` by `cuGetProcAddress`. */
#include <dlfcn.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../native/limiter/driver.h"

typedef int (*any_function)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);

static void *by_dlsym(const char *name) {
    void *library = dlopen(name[0] == 'c' ? "libcuda.so.1" : "libnvidia-ml.so.1", RTLD_LAZY);
    return library ? dlsym(library, name) : NULL;
}

static any_function find(const char *name) {
    const char *at = strchr(name, '@');
    if (at) {
        char base[64];
        void *function = NULL;
        snprintf(base, sizeof base, "%.*s", (int)(at - name), name);
        ((__typeof__(&cuGetProcAddress_v2))by_dlsym("cuGetProcAddress_v2"))(base, &function,
                                                                            atoi(at + 1), 0, NULL);
        return (any_function)function;
    }
#ifdef LINKED
#define BY_LINKING(linked)                                                                         \
    if (strcmp(name, #linked) == 0)                                                                \
        return (any_function)(void *)linked;
    WRAPPED_ENTRY_POINTS(BY_LINKING)
#endif
    return (any_function)by_dlsym(name);
}

static void call(const char *name) {
    uint64_t arguments[6] = {0}, outputs[24] = {0};
    unsigned count = 0, output_count = 0;
    for (char *word; count < 6 && (word = strtok(NULL, " \n")); count++) {
        arguments[count] =
            word[0] == '&' ? (uintptr_t)&outputs[output_count] : strtoull(word, 0, 0);
        output_count += word[0] != '&' ? 0 : word[1] == '&' ? 4 : 1;
    }
    any_function function = find(name);
    printf("%d", function ? function(arguments[0], arguments[1], arguments[2], arguments[3],
                                     arguments[4], arguments[5])
                          : -1);
    for (unsigned i = 0; i < output_count; i++)
        printf(" %llu", (unsigned long long)outputs[i]);
    printf("\n");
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

int main(int argc, char **argv) {
    char line[256];
    setvbuf(stdin, NULL, _IONBF, 0);
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (argc > 1)
        puts("0"); /* the answer to `exec` */
    while (fgets(line, sizeof line, stdin)) {
        const char *name = strtok(line, " \n");
        if (strcmp(name, "churn") == 0) {
            churn_in_threads();
        } else if (strcmp(name, "sealed") == 0) {
            allocate_without_system_calls();
        } else if (strcmp(name, "fork") == 0) { /* the child reads on */
            pid_t child = fork();
            if (child)
                waitpid(child, NULL, 0);
            printf("0 %d\n", (int)getpid());
        } else if (strcmp(name, "exit") == 0) {
            _exit(0);
        } else if (strcmp(name, "exec") == 0) {
            execl(argv[0], argv[0], "again", (char *)NULL);
        } else if (strcmp(name, "close") == 0) {
            for (int fd = 3; fd < 1024; fd++)
                close(fd);
            puts("0");
        } else {
            call(name);
        }
    }
    return 0;
}
