/* A tenant that keeps launching one kernel, and says how many it completes.
 *
 *     busy PTX KERNEL AMOUNT [grid=N] [streams=N] [threads=N] [depth=N] [graph=1] [pause_us=N]
 *                            [long_every=N] [long_times=N] [copy_kib=N] [by_copy=1] [by_query=1]
 *                            [uneven=1]
 *
 * It prints `ready`, and reads when to begin and to end, in CLOCK_MONOTONIC's nanoseconds. After
 * each `depth` launches on each stream it synchronises, and prints the time, how many kernels that
 * completed, and how long it took. Every `long_every`th launch does the work of `long_times`, and
 * counts as that many. It can copy to the host before each synchronisation, and can wait by a small
 * copy or by asking. An uneven pause takes from half of its time to one and a half. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "clock.h"

#define MOST 16
#define GRAPH_KERNELS 4

typedef int (*function)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t,
                        uint64_t, uint64_t, uint64_t, uint64_t);

static void *driver;
static char **options;
static uint64_t context, kernel, amount, scratch;
static int64_t begin, end;

static void must(const char *name, const uint64_t a[11]) {
    int status = ((function)dlsym(driver, name))(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7],
                                                 a[8], a[9], a[10]);
    if (status) {
        fprintf(stderr, "%s gave %d\n", name, status);
        exit(1);
    }
}
#define MUST(name, ...) must(#name, (const uint64_t[11]){__VA_ARGS__})
#define AT(variable) (uintptr_t)(&(variable))

static uint64_t option(const char *name, uint64_t usual) {
    for (char **each = options; *each; each++)
        if (strncmp(*each, name, strlen(name)) == 0)
            return strtoull(*each + strlen(name) + 1, NULL, 10);
    return usual;
}

static void launch(uint64_t stream, uint64_t grid, uint64_t times) {
    uint64_t whole = amount * times;
    void *arguments[] = {&whole, &scratch};
    MUST(cuLaunchKernel, kernel, grid, 1, 1, 256, 1, 1, 0, stream, AT(arguments), 0);
}

static void wait_for(uint64_t stream) {
    static char host[1 << 25];
    function query = (function)dlsym(driver, "cuStreamQuery");
    uint64_t copied = option("copy_kib", 0) << 10;
    if (copied)
        MUST(cuMemcpyDtoHAsync_v2, AT(host), scratch, copied, stream);
    if (option("by_copy", 0))
        MUST(cuMemcpyDtoH_v2, AT(host), scratch, 8);
    else if (!option("by_query", 0))
        MUST(cuStreamSynchronize, stream);
    while (option("by_query", 0) && query(stream, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)) {
    }
}

static void *work(void *unused) {
    uint64_t streams[MOST], count = option("streams", 1), depth = option("depth", 1);
    uint64_t grid = option("grid", 1), graph = 0, replay = 0, pause_us = option("pause_us", 0);
    uint64_t launches = 0, long_every = option("long_every", 1),
             long_times = option("long_times", 1);
    unsigned seed = 1;
    MUST(cuCtxSetCurrent, context);
    for (uint64_t i = 0; i < count; i++)
        MUST(cuStreamCreate, AT(streams[i]), !option("by_copy", 0));
    if (option("graph", 0)) {
        MUST(cuStreamBeginCapture_v2, streams[0], 0);
        for (unsigned i = 0; i < GRAPH_KERNELS; i++)
            launch(streams[0], grid, 1);
        MUST(cuStreamEndCapture, streams[0], AT(graph));
        MUST(cuGraphInstantiateWithFlags, AT(replay), graph, 0);
    }
    while (now_ns() < begin)
        sleep_ns(later(0, begin - now_ns()));
    for (int64_t from; (from = now_ns()) < end;) {
        uint64_t done = 0;
        for (uint64_t i = 0; i < depth * count; i++) {
            uint64_t times = ++launches % long_every ? 1 : long_times;
            if (replay)
                MUST(cuGraphLaunch, replay, streams[i % count]);
            else
                launch(streams[i % count], grid, times);
            done += replay ? GRAPH_KERNELS : times;
        }
        for (uint64_t i = 0; i < count; i++)
            wait_for(streams[i]);
        printf("%lld %llu %lld\n", (long long)now_ns(), (unsigned long long)done,
               (long long)(now_ns() - from));
        int64_t thousandths = option("uneven", 0) ? 500 + rand_r(&seed) % 1000 : 1000;
        if (pause_us)
            sleep_ns((int64_t)pause_us * thousandths);
    }
    return unused;
}

int main(int count, char **arguments) {
    uint64_t module;
    long long from, to;
    pthread_t threads[MOST];
    if (count < 4 || !(driver = dlopen("libcuda.so.1", RTLD_LAZY)))
        return 2;
    options = arguments + 4;
    amount = strtoull(arguments[3], NULL, 10);
    MUST(cuInit, 0);
    MUST(cuDevicePrimaryCtxRetain, AT(context), 0);
    MUST(cuCtxSetCurrent, context);
    MUST(cuModuleLoad, AT(module), (uintptr_t)arguments[1]);
    MUST(cuModuleGetFunction, AT(kernel), module, (uintptr_t)arguments[2]);
    MUST(cuMemAlloc_v2, AT(scratch), 1 << 25);
    puts("ready");
    fflush(stdout);
    if (scanf("%lld %lld", &from, &to) != 2)
        return 2;
    begin = from;
    end = to;
    for (uint64_t i = 0; i < option("threads", 1); i++)
        pthread_create(&threads[i], NULL, work, NULL);
    for (uint64_t i = 0; i < option("threads", 1); i++)
        pthread_join(threads[i], NULL);
    return 0;
}
