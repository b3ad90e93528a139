/* cuda-hello: finds libcuda.so.1 as an application does, and prints its version and GPUs.
 * With --hold MIB, it then keeps that much memory on the first GPU until it is stopped. */
#include "cuda/cuda_abi.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXIT_USAGE 2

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

static size_t parse_hold_mib(int argc, char **argv)
{
    if (argc == 1)
        return 0;
    if (argc == 3 && strcmp(argv[1], "--hold") == 0) {
        char *end;
        long long mib = strtoll(argv[2], &end, 10);
        if (!*end && mib > 0 && mib <= INT32_MAX)
            return mib;
    }
    fputs("usage: cuda-hello [--hold MIB]\n", stderr);
    exit(EXIT_USAGE);
}

static void leave(int signal_number)
{
    (void)signal_number;
    _exit(EXIT_SUCCESS);
}

static void hold(size_t mib)
{
    CUdevice device;
    CUcontext context;
    CUdeviceptr memory;
    CALL(cuDeviceGet, &device, 0);
    CALL(cuCtxCreate_v2, &context, 0, device);
    CALL(cuMemAlloc_v2, &memory, mib << 20);

    /* The first process of a container gets no signal that it does not handle. */
    signal(SIGTERM, leave);
    signal(SIGINT, leave);
    puts("holding");
    fflush(stdout);
    for (;;)
        pause();
}

int main(int argc, char **argv)
{
    size_t hold_mib = parse_hold_mib(argc, argv);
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
    if (hold_mib)
        hold(hold_mib);
    return EXIT_SUCCESS;
}
