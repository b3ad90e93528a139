/* The part of CUDA's driver interface that the simulator offers. Names are NVIDIA's. */
#pragma once

#include <stddef.h>

typedef enum {
    CUDA_SUCCESS = 0,
    CUDA_ERROR_INVALID_VALUE = 1,
    CUDA_ERROR_OUT_OF_MEMORY = 2,
    CUDA_ERROR_NOT_INITIALIZED = 3,
    CUDA_ERROR_NO_DEVICE = 100,
    CUDA_ERROR_INVALID_DEVICE = 101,
    CUDA_ERROR_INVALID_CONTEXT = 201,
    CUDA_ERROR_NOT_SUPPORTED = 801,
    CUDA_ERROR_SYSTEM_DRIVER_MISMATCH = 803,
} CUresult;

typedef int CUdevice;
typedef struct CUctx_st *CUcontext;
typedef unsigned long long CUdeviceptr;

typedef struct {
    char bytes[16];
} CUuuid;

CUresult cuInit(unsigned flags);
CUresult cuDriverGetVersion(int *out);
CUresult cuDeviceGetCount(int *out);
CUresult cuDeviceGet(CUdevice *out, int ordinal);

/* For a MIG device the first gives its GPU's UUID, and the second its own. */
CUresult cuDeviceGetUuid(CUuuid *out, CUdevice device);
CUresult cuDeviceGetUuid_v2(CUuuid *out, CUdevice device);

/* The simulator gives a process one context, which lasts with its memory until the process ends. */
CUresult cuCtxCreate_v2(CUcontext *out, unsigned flags, CUdevice device);
CUresult cuMemAlloc_v2(CUdeviceptr *out, size_t bytes);
