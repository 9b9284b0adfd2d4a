/* The driver's linear copies, in every variant. `X` gets a name, its parameters and its arguments.
 */
#pragma once

#include "cuda_api.h"

/* clang-format off */
#define AT_ONCE(X, name, To, From, Size) X(name, (To to, From from, Size bytes), to, from, bytes)
#define IN_A_STREAM(X, name, To, From, Size)                                                       \
    X(name, (To to, From from, Size bytes, CUstream stream), to, from, bytes, stream)
#define TO_A_PEER(X, name)                                                                         \
    X(name, (CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,       \
             size_t bytes, CUstream stream), to, to_context, from, from_context, bytes, stream)

#define ONE_WAY(X, name, OldTo, OldFrom, To, From)                                                 \
    AT_ONCE(X, name, OldTo, OldFrom, unsigned)                                                     \
    AT_ONCE(X, name##_v2, To, From, size_t)                                                        \
    AT_ONCE(X, name##_v2_ptds, To, From, size_t)                                                   \
    IN_A_STREAM(X, name##Async, OldTo, OldFrom, unsigned)                                          \
    IN_A_STREAM(X, name##Async_v2, To, From, size_t)                                               \
    IN_A_STREAM(X, name##Async_v2_ptsz, To, From, size_t)

#define COPY_CALLS(X)                                                                              \
    ONE_WAY(X, cuMemcpyHtoD, unsigned, const void *, CUdeviceptr, const void *)                    \
    ONE_WAY(X, cuMemcpyDtoH, void *, unsigned, void *, CUdeviceptr)                                \
    ONE_WAY(X, cuMemcpyDtoD, unsigned, unsigned, CUdeviceptr, CUdeviceptr)                         \
    AT_ONCE(X, cuMemcpy, CUdeviceptr, CUdeviceptr, size_t)                                         \
    AT_ONCE(X, cuMemcpy_ptds, CUdeviceptr, CUdeviceptr, size_t)                                    \
    IN_A_STREAM(X, cuMemcpyAsync, CUdeviceptr, CUdeviceptr, size_t)                                \
    IN_A_STREAM(X, cuMemcpyAsync_ptsz, CUdeviceptr, CUdeviceptr, size_t)                           \
    TO_A_PEER(X, cuMemcpyPeerAsync)                                                                \
    TO_A_PEER(X, cuMemcpyPeerAsync_ptsz)
/* clang-format on */

#define DECLARE_COPY(name, parameters, ...) CUresult name parameters;
#pragma GCC visibility push(default)
COPY_CALLS(DECLARE_COPY)
#pragma GCC visibility pop
