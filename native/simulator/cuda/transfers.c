/* Copies in a stream, which take the time that their link needs. The bytes move at once. */
#include <string.h>

#include "api.h"
#include "clock.h"
#include "copies.h"
#include "links.h"
#include "pinned.h"
#include "streams.h"

#define DIRECT_NS (2 * MICROSECOND_NS)
#define STAGED_NS (18 * MICROSECOND_NS)
#define WITHIN_A_CARD 900.0

static _Atomic bool may_access[MAX_GPUS][MAX_GPUS];

static CUresult take_time(CUstream stream, CUcontext context, int64_t latency_ns, double ns) {
    keep_link_busy(card_of(context->device));
    stream_submit(stream, context, latency_ns + (int64_t)ns);
    return CUDA_SUCCESS;
}

static CUresult cross_to_host(CUstream stream, CUcontext context, size_t bytes) {
    return take_time(stream, context, DIRECT_NS,
                     (double)bytes / host_rate(card_of(context->device)));
}

/* Zeros are not spelt out, since the host might need longer for that than the link. */
CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    CUcontext context;
    TRY(context_unless_capturing(&stream, &context));
    TRY(is_untouched(from, bytes) ? cuMemsetD8_v2(to, 0, bytes) : cuMemcpyHtoD_v2(to, from, bytes));
    return cross_to_host(stream, context, bytes);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    CUcontext context;
    TRY(context_unless_capturing(&stream, &context));
    struct counts counts = {0};
    if (!is_untouched(to, bytes) || count_contents(from, bytes, 0, &counts) || counts.nonzero_bytes)
        TRY(cuMemcpyDtoH_v2(to, from, bytes));
    return cross_to_host(stream, context, bytes);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    CUcontext context;
    TRY(context_unless_capturing(&stream, &context));
    TRY(cuMemcpyDtoD_v2(to, from, bytes));
    return take_time(stream, context, DIRECT_NS, (double)bytes / WITHIN_A_CARD);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
    CUcontext context;
    TRY(context_unless_capturing(&stream, &context));
    TRY(cuMemsetD8_v2(to, value, count));
    return take_time(stream, context, DIRECT_NS, (double)count / WITHIN_A_CARD);
}

/* An address that is not the heap's is the host's. */
static bool is_on_a_card(CUdeviceptr address) {
    return cuMemGetAddressRange_v2(NULL, NULL, address) == CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    if (is_on_a_card(to))
        return is_on_a_card(from) ? cuMemcpyDtoDAsync_v2(to, from, bytes, stream)
                                  : cuMemcpyHtoDAsync_v2(to, (void *)from, bytes, stream);
    if (is_on_a_card(from))
        return cuMemcpyDtoHAsync_v2((void *)to, from, bytes, stream);
    REQUIRE(to && from);
    TRY(cuStreamSynchronize(stream));
    memmove((void *)to, (void *)from, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t bytes, CUstream stream) {
    CUcontext context;
    CUdevice source, target;
    TRY(context_unless_capturing(&stream, &context));
    TRY(cuCtxGetDevice_v2(&source, from_context));
    TRY(cuCtxGetDevice_v2(&target, to_context));
    TRY(cuMemcpyDtoD_v2(to, from, bytes));
    if (source == target)
        return take_time(stream, context, DIRECT_NS, (double)bytes / WITHIN_A_CARD);
    bool is_direct = may_access[source][target] || may_access[target][source];
    double rate = peer_rate(card_of(source), card_of(target), is_direct);
    return take_time(stream, context, is_direct ? DIRECT_NS : STAGED_NS, (double)bytes / rate);
}

CUresult cuDeviceCanAccessPeer(int *can_access, CUdevice device, CUdevice peer) {
    TRY(check_device(device));
    TRY(check_device(peer));
    REQUIRE(can_access);
    *can_access = are_peers(card_of(device), card_of(peer));
    return CUDA_SUCCESS;
}

static CUresult set_access(CUcontext peer_context, bool is_wanted) {
    CUdevice own, peer;
    TRY(peer_context ? cuCtxGetDevice_v2(&own, NULL) : CUDA_ERROR_INVALID_CONTEXT);
    TRY(cuCtxGetDevice_v2(&peer, peer_context));
    if (is_wanted && !are_peers(card_of(own), card_of(peer)))
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    if (atomic_exchange(&may_access[own][peer], is_wanted) != is_wanted)
        return CUDA_SUCCESS;
    return is_wanted ? CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED : CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
    REQUIRE(flags == 0);
    return set_access(peer, true);
}

CUresult cuCtxDisablePeerAccess(CUcontext peer) {
    return set_access(peer, false);
}
