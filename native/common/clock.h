#pragma once

#include <stdint.h>
#include <time.h>

#define MICROSECOND_NS INT64_C(1000)
#define MILLISECOND_NS INT64_C(1000000)
#define SECOND_NS INT64_C(1000000000)

static inline int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND_NS + now.tv_nsec;
}

/* A signal may end it early. */
static inline void sleep_ns(int64_t ns) {
    nanosleep(&(struct timespec){ns / SECOND_NS, ns % SECOND_NS}, NULL);
}

static inline int64_t earlier(int64_t one, int64_t other) {
    return one < other ? one : other;
}

static inline int64_t later(int64_t one, int64_t other) {
    return one > other ? one : other;
}

static inline int64_t between(int64_t least, int64_t value, int64_t most) {
    return later(least, earlier(value, most));
}
