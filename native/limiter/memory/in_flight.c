#include "memory/in_flight.h"

#include <pthread.h>

#include "sizes.h"

static const void *thread_of(CUstream stream) {
    return stream == CU_STREAM_PER_THREAD ? (const void *)pthread_self() : NULL;
}

static bool is_at(const struct in_flight *frees, unsigned i, CUstream stream) {
    return frees->streams[i].bytes && frees->streams[i].stream == (stream ?: CU_STREAM_LEGACY) &&
           frees->streams[i].thread == thread_of(stream);
}

void in_flight_add(struct in_flight *frees, CUstream stream, uint64_t bytes) {
    unsigned at = 0, unused = TRACKED_STREAMS;
    for (; at < TRACKED_STREAMS && !is_at(frees, at, stream); at++)
        unused = frees->streams[at].bytes ? unused : at;
    if ((at = at < TRACKED_STREAMS ? at : unused) == TRACKED_STREAMS)
        return;
    frees->streams[at].stream = stream ?: CU_STREAM_LEGACY;
    frees->streams[at].thread = thread_of(stream);
    frees->streams[at].bytes += round_up(bytes, PITCH_ALIGNMENT);
}

void in_flight_reuse(struct in_flight *frees, CUstream stream, uint64_t bytes) {
    for (unsigned i = 0; i < TRACKED_STREAMS; i++)
        if (is_at(frees, i, stream))
            frees->streams[i].bytes =
                left_of(frees->streams[i].bytes, round_up(bytes, PITCH_ALIGNMENT));
}

bool in_flight_any(const struct in_flight *frees) {
    for (unsigned i = 0; i < TRACKED_STREAMS; i++)
        if (frees->streams[i].bytes)
            return true;
    return false;
}

uint64_t in_flight_elsewhere(const struct in_flight *frees, CUstream stream) {
    uint64_t bytes = 0;
    for (unsigned i = 0; i < TRACKED_STREAMS; i++)
        bytes += is_at(frees, i, stream) ? 0 : frees->streams[i].bytes;
    return bytes;
}

unsigned in_flight_others(const struct in_flight *frees, CUstream stream,
                          CUstream others[TRACKED_STREAMS]) {
    unsigned count = 0;
    for (unsigned i = 0; i < TRACKED_STREAMS; i++)
        if (is_at(frees, i, frees->streams[i].stream) && !is_at(frees, i, stream))
            others[count++] = frees->streams[i].stream;
    return count;
}
