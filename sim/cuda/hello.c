/* cuda-hello: finds libcuda.so.1 as an application does, and prints its version and GPUs. */
#include "cuda/cuda_abi.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *library;

static void *must_load(void *loaded)
{
    if (loaded)
        return loaded;
    fprintf(stderr, "cuda-hello: %s\n", dlerror());
    exit(EXIT_FAILURE);
}

static void must_succeed(const char *name, CUresult result)
{
    if (result == CUDA_SUCCESS)
        return;
    fprintf(stderr, "cuda-hello: %s failed with error %d\n", name, result);
    exit(EXIT_FAILURE);
}

#define CALL(name, ...) \
    must_succeed(#name, ((__typeof__(name) *)must_load(dlsym(library, #name)))(__VA_ARGS__))

static void print_uuid(const char *prefix, CUuuid uuid)
{
    fputs(prefix, stdout);
    for (size_t i = 0; i < sizeof(uuid.bytes); i++)
        printf("%s%02x", i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "",
               (unsigned char)uuid.bytes[i]);
}

int main(void)
{
    int version = 0, count = 0;
    library = must_load(dlopen("libcuda.so.1", RTLD_NOW));
    CALL(cuDriverGetVersion, &version);
    printf("CUDA %d.%d\n", version / 1000, version % 1000 / 10);
    CALL(cuInit, 0);
    CALL(cuDeviceGetCount, &count);
    for (int i = 0; i < count; i++) {
        CUdevice device;
        CUuuid gpu, own;
        CALL(cuDeviceGet, &device, i);
        CALL(cuDeviceGetUuid, &gpu, device);
        CALL(cuDeviceGetUuid_v2, &own, device);
        printf("GPU %d:", i);
        print_uuid(" GPU-", gpu);
        if (memcmp(&gpu, &own, sizeof(gpu)) != 0)
            print_uuid(" MIG-", own);
        putchar('\n');
    }
    return EXIT_SUCCESS;
}
