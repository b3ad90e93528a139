/* A small libcuda.so.1. It sees the GPUs whose device files it can find, and runs nothing. */
#include "cuda/cuda_abi.h"
#include "state/place.h"

#include <ctype.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>

struct device {
    CUuuid gpu_uuid, own_uuid;
};

/* Set at load. */
static struct sim_place place;
static const struct sim_node *node;
static char library_version[sizeof(node->library_version)];

/* Set by the first cuInit, whose outcome stands for the life of the process. */
static _Atomic CUresult init_result = CUDA_ERROR_NOT_INITIALIZED;
static struct device devices[SIM_MAX_GPUS];
static int device_count;

__attribute__((constructor)) static void on_load(void)
{
    sim_place_find(&place);
    AUTO_CLOSE int fd = sim_place_open_state(&place, O_RDONLY);
    struct sim_state *state = fd < 0 ? NULL : sim_state_map(fd);
    if (!state)
        return;
    node = &state->node;
    memcpy(library_version, node->library_version, sizeof(library_version) - 1);
}

/* The hexadecimal digits after "GPU-" or "MIG-". */
static CUuuid parse_uuid(const char *text)
{
    CUuuid uuid = {0};
    size_t digits = 0;
    for (const char *c = strchrnul(text, '-'); *c && digits < 2 * sizeof(uuid.bytes); c++) {
        if (!isxdigit((unsigned char)*c))
            continue;
        char *byte = &uuid.bytes[digits++ / 2];
        *byte = *byte << 4 | strtol((char[]){*c, '\0'}, NULL, 16);
    }
    return uuid;
}

/* A process can use one MIG device of a GPU, and nothing else of a GPU in MIG mode. */
static const char *usable_part(const struct sim_gpu *gpu)
{
    if (gpu->lost || !sim_gpu_is_listed(node, gpu) || !sim_place_has_gpu(&place, gpu))
        return NULL;
    for (unsigned slot = 0; slot < SIM_MIG_SLOTS; slot++)
        if (sim_place_has_mig(&place, gpu, slot))
            return gpu->mig.slots[slot].uuid;
    return gpu->mig_mode ? NULL : gpu->uuid;
}

static CUresult find_devices(void)
{
    if (!node || node->driver == DRIVER_ABSENT || node->driver == DRIVER_NOT_LOADED)
        return CUDA_ERROR_NO_DEVICE;
    if (strcmp(library_version, node->driver_version) != 0)
        return CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
    for (unsigned i = 0; i < node->gpu_count; i++) {
        const struct sim_gpu *gpu = &node->gpus[node->order[i]];
        const char *uuid = usable_part(gpu);
        if (uuid)
            devices[device_count++] = (struct device){parse_uuid(gpu->uuid), parse_uuid(uuid)};
    }
    return device_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

static void init(void)
{
    init_result = find_devices();
}

CUresult cuInit(unsigned flags)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    pthread_once(&once, init);
    return init_result;
}

CUresult cuDriverGetVersion(int *out)
{
    if (!out)
        return CUDA_ERROR_INVALID_VALUE;
    *out = node ? sim_or_zero(node->cuda_version) : 0;
    return CUDA_SUCCESS;
}

static CUresult check(const void *out, CUdevice device)
{
    if (init_result != CUDA_SUCCESS)
        return CUDA_ERROR_NOT_INITIALIZED;
    if (!out)
        return CUDA_ERROR_INVALID_VALUE;
    return device >= 0 && device < device_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetCount(int *out)
{
    CUresult result = check(out, 0);
    if (result == CUDA_SUCCESS)
        *out = device_count;
    return result;
}

CUresult cuDeviceGet(CUdevice *out, int ordinal)
{
    CUresult result = check(out, ordinal);
    if (result == CUDA_SUCCESS)
        *out = ordinal;
    return result;
}

CUresult cuDeviceGetUuid(CUuuid *out, CUdevice device)
{
    CUresult result = check(out, device);
    if (result == CUDA_SUCCESS)
        *out = devices[device].gpu_uuid;
    return result;
}

CUresult cuDeviceGetUuid_v2(CUuuid *out, CUdevice device)
{
    CUresult result = check(out, device);
    if (result == CUDA_SUCCESS)
        *out = devices[device].own_uuid;
    return result;
}
