/* The older and the per-thread variants of the linear copies. */
#include "api.h"
#include "process.h"
#include "streams.h"

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
    return cuMemcpyAsync(to, from, bytes, NULL) ?: cuStreamSynchronize(NULL);
}
SAME_AS(cuMemcpy_ptds, cuMemcpy);

CUresult cuMemcpyAsync_ptsz(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return cuMemcpyAsync(to, from, bytes, per_thread(stream));
}

CUresult cuMemcpyPeerAsync_ptsz(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                                CUcontext from_context, size_t bytes, CUstream stream) {
    return cuMemcpyPeerAsync(to, to_context, from, from_context, bytes, per_thread(stream));
}

#define VARIANTS(name, OldTo, OldFrom, To, From)                                                   \
    CUresult name(OldTo to, OldFrom from, unsigned bytes) {                                        \
        return name##_v2(to, from, bytes);                                                         \
    }                                                                                              \
    CUresult name##_v2_ptds(To to, From from, size_t bytes) {                                      \
        return name##_v2(to, from, bytes);                                                         \
    }                                                                                              \
    CUresult name##Async(OldTo to, OldFrom from, unsigned bytes, CUstream stream) {                \
        return name##Async_v2(to, from, bytes, stream);                                            \
    }                                                                                              \
    CUresult name##Async_v2_ptsz(To to, From from, size_t bytes, CUstream stream) {                \
        return name##Async_v2(to, from, bytes, per_thread(stream));                                \
    }
VARIANTS(cuMemcpyHtoD, unsigned, const void *, CUdeviceptr, const void *)
VARIANTS(cuMemcpyDtoH, void *, unsigned, void *, CUdeviceptr)
VARIANTS(cuMemcpyDtoD, unsigned, unsigned, CUdeviceptr, CUdeviceptr)
