/* A small libcuda.so.1. It sees the GPUs whose device files it can find, and runs nothing. */
#include "cuda/cuda_abi.h"
#include "state/place.h"

#include <ctype.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>

struct device {
    CUuuid gpu_uuid, own_uuid;
    unsigned gpu;
    int mig_slot; /* -1 for a whole GPU. */
};

struct CUctx_st {
    const struct device *device; /* NULL until it is made. */
    struct sim_claim claim;
    uint64_t mib;
};

/* Set at load. */
static struct sim_place place;
static const struct sim_state *state;
static const struct sim_node *node;
static char library_version[sizeof(node->library_version)];

/* Set by the first cuInit, whose outcome stands for the life of the process. */
static _Atomic CUresult init_result = CUDA_ERROR_NOT_INITIALIZED;
static struct device devices[SIM_MAX_GPUS];
static int device_count;

static pthread_mutex_t context_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct CUctx_st context;

__attribute__((constructor)) static void on_load(void)
{
    sim_place_find(&place);
    AUTO_CLOSE int fd = sim_place_open_state(&place, O_RDONLY);
    state = fd < 0 ? NULL : sim_state_map(fd);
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
static bool find_usable_part(unsigned index, struct device *out)
{
    const struct sim_gpu *gpu = &node->gpus[index];
    if (gpu->lost || !sim_gpu_is_listed(node, gpu) || !sim_place_has_gpu(&place, gpu))
        return false;
    *out = (struct device){parse_uuid(gpu->uuid), parse_uuid(gpu->uuid), index, -1};
    for (int slot = 0; slot < SIM_MIG_SLOTS; slot++) {
        if (sim_place_has_mig(&place, gpu, slot)) {
            out->own_uuid = parse_uuid(gpu->mig.slots[slot].uuid);
            out->mig_slot = slot;
            return true;
        }
    }
    return !gpu->mig_mode;
}

static CUresult find_devices(void)
{
    if (!node || node->driver == DRIVER_ABSENT || node->driver == DRIVER_NOT_LOADED)
        return CUDA_ERROR_NO_DEVICE;
    if (strcmp(library_version, node->driver_version) != 0)
        return CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
    for (unsigned i = 0; i < node->gpu_count; i++)
        if (find_usable_part(node->order[i], &devices[device_count]))
            device_count++;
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

static CUresult create_context(const struct device *device)
{
    if (context.device)
        return CUDA_ERROR_NOT_SUPPORTED;
    AUTO_CLOSE int fd = sim_place_open_state(&place, O_RDONLY);
    if (!sim_claim_take(fd, device->gpu, device->mig_slot, &context.claim))
        return CUDA_ERROR_OUT_OF_MEMORY;
    context.claim.fd = STEAL_FD(fd);
    context.device = device;
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext *out, unsigned flags UNUSED, CUdevice device)
{
    CUresult result = check(out, device);
    if (result != CUDA_SUCCESS)
        return result;
    pthread_mutex_lock(&context_mutex);
    result = create_context(&devices[device]);
    pthread_mutex_unlock(&context_mutex);
    if (result == CUDA_SUCCESS)
        *out = &context;
    return result;
}

static int64_t free_mib(const struct device *device)
{
    const struct sim_gpu *gpu = &node->gpus[device->gpu];
    const struct sim_mig_device *mig =
        device->mig_slot < 0 ? NULL : &gpu->mig.slots[device->mig_slot];
    int64_t total = gpu->memory_total_mib == SIM_ABSENT ? INT32_MAX : gpu->memory_total_mib;
    int64_t mib = mig ? gpu->mig.profiles[mig->profile].memory_mib
                      : total - gpu->memory_reserved_mib - gpu->memory_used_mib;

    struct sim_tenant tenants[SIM_MAX_TENANTS];
    size_t count = sim_tenants_read(state, context.claim.fd, device->gpu, tenants);
    for (size_t i = 0; i < count; i++)
        if (!mig || tenants[i].gi == mig->gi)
            mib -= sim_tenant_mib(&tenants[i]);
    return mib;
}

/* In whole MiB, at addresses that lead nowhere. */
static CUresult allocate(CUdeviceptr *out, size_t bytes)
{
    int64_t mib = (bytes - 1) / MIB + 1;
    if (!context.device)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (mib > free_mib(context.device) || !sim_claim_grow(context.claim, context.mib + mib))
        return CUDA_ERROR_OUT_OF_MEMORY;
    *out = (1 + context.mib) * MIB;
    context.mib += mib;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *out, size_t bytes)
{
    CUresult result = check(bytes ? out : NULL, 0);
    if (result != CUDA_SUCCESS)
        return result;
    pthread_mutex_lock(&context_mutex);
    result = allocate(out, bytes);
    pthread_mutex_unlock(&context_mutex);
    return result;
}
