/* Documented calls for features that a simulated card lacks. `cuda.core` does not start unless it
 * finds them all, so they are there, and answer CUDA_ERROR_NOT_SUPPORTED. */
#pragma once

#define UNSUPPORTED_CALLS(X)                                                                       \
    X(12020, cuGraphNodeSetParams)                                                                 \
    X(12000, cuGraphExecUpdate)                                                                    \
    X(10000, cuGraphNodeFindInClone)                                                               \
    X(10000, cuGraphChildGraphNodeGetGraph)                                                        \
    X(11030, cuUserObjectCreate)                                                                   \
    X(11030, cuUserObjectRelease)                                                                  \
    X(11030, cuGraphRetainUserObject)                                                              \
    X(11030, cuGraphReleaseUserObject)                                                             \
    X(4010, cuIpcOpenEventHandle)                                                                  \
    X(11020, cuMemPoolSetAccess)                                                                   \
    X(11020, cuMemPoolImportFromShareableHandle)                                                   \
    X(11020, cuMemPoolImportPointer)                                                               \
    X(5050, cuLinkDestroy)                                                                         \
    X(3000, cuGraphicsUnmapResources)                                                              \
    X(3000, cuGraphicsUnregisterResource)                                                          \
    X(5000, cuMipmappedArrayGetLevel)                                                              \
    X(5000, cuTexObjectCreate)                                                                     \
    X(5000, cuTexObjectDestroy)                                                                    \
    X(5000, cuSurfObjectCreate)                                                                    \
    X(5000, cuSurfObjectDestroy)
