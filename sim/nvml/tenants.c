/* The lists of processes, and each one's share of the load. */
#include "nvml/tenants.h"

#include "base/clock.h"

#include <string.h>

/* Each version of a record is the start of the next. Only early R535 wrote all of this one. */
struct record {
    nvmlProcessInfo_v2_t info;
    unsigned long long protected_memory;
};

enum version { V1, V2, V3 };

static unsigned index_of(struct call call)
{
    return call.gpu - call.node->gpus;
}

static size_t read_all(struct call call, struct sim_tenant *out)
{
    return sim_tenants_read(process_state(), process_lock_fd(), index_of(call), out);
}

uint64_t tenants_mib(struct call call)
{
    struct sim_tenant tenants[SIM_MAX_TENANTS];
    uint64_t mib = 0;
    for (size_t i = 0, count = read_all(call, tenants); i < count; i++)
        if (!call.mig->exists || tenants[i].gi == call.mig->gi)
            mib += sim_tenant_mib(&tenants[i]);
    return mib;
}

static size_t read_list(struct call call, enum sim_list list, struct sim_tenant *out)
{
    size_t kept = 0;
    for (size_t i = 0, count = read_all(call, out); i < count; i++) {
        bool here = !call.mig->exists || (out[i].gi == call.mig->gi && out[i].ci == call.mig->ci);
        if (here && out[i].pid && out[i].lists & BIT(list))
            out[kept++] = out[i];
    }
    return kept;
}

static void write_record(const struct sim_tenant *tenant, char *out, size_t size)
{
    struct record record;
    memset(&record, 0, sizeof(record));
    record.info.pid = tenant->pid;
    record.info.usedGpuMemory = tenant->mib == SIM_UNKNOWN_MIB ? ULLONG_MAX : tenant->mib * MIB;
    record.info.gpuInstanceId = tenant->gi == SIM_NO_INSTANCE ? UINT_MAX : tenant->gi;
    record.info.computeInstanceId = tenant->ci == SIM_NO_INSTANCE ? UINT_MAX : tenant->ci;
    memcpy(out, &record, size);
}

static nvmlReturn_t answer_list(enum sim_function function, enum sim_list list,
                                enum version version, nvmlDevice_t device, unsigned *count,
                                void *out)
{
    struct call call = call_since(call_usage(function, device), version == V3 ? BRANCH_LIST_V3 : 0);
    nvmlReturn_t result = call_check(call, count && (out || *count == 0), true);
    if (result != NVML_SUCCESS)
        return result;

    struct sim_tenant tenants[SIM_MAX_TENANTS];
    unsigned room = *count;
    *count = read_list(call, list, tenants);
    if (*count > room)
        return NVML_ERROR_INSUFFICIENT_SIZE;
    if (*count > 0 && call.gpu->process_list_grows > 0) {
        process_state()->node.gpus[index_of(call)].process_list_grows--;
        *count = room + 1;
        return NVML_ERROR_INSUFFICIENT_SIZE;
    }

    const size_t sizes[] = {[V1] = sizeof(nvmlProcessInfo_v1_t),
                            [V2] = sizeof(nvmlProcessInfo_v2_t),
                            [V3] = call.gpu->process_record_bytes};
    for (unsigned i = 0; i < *count; i++)
        write_record(&tenants[i], (char *)out + i * sizes[version], sizes[version]);
    return NVML_SUCCESS;
}

#define DEFINE_LIST(name, list, version, record)                          \
    nvmlReturn_t name(nvmlDevice_t device, unsigned *count, record out[]) \
    {                                                                     \
        return answer_list(FN_##name, list, version, device, count, out); \
    }
#define DEFINE_LISTS(name, list)                           \
    DEFINE_LIST(name, list, V1, nvmlProcessInfo_v1_t)      \
    DEFINE_LIST(name##_v2, list, V2, nvmlProcessInfo_v2_t) \
    DEFINE_LIST(name##_v3, list, V3, nvmlProcessInfo_v2_t)

DEFINE_LISTS(nvmlDeviceGetComputeRunningProcesses, LIST_COMPUTE)
DEFINE_LISTS(nvmlDeviceGetGraphicsRunningProcesses, LIST_GRAPHICS)
DEFINE_LISTS(nvmlDeviceGetMPSComputeRunningProcesses, LIST_MPS)

/* A busy process has one sample, taken now. An idle one has none. */
nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device,
                                             nvmlProcessUtilizationSample_t *out, unsigned *count,
                                             unsigned long long last_seen_us)
{
    struct call call = call_gpu(FN_nvmlDeviceGetProcessUtilization, device);
    bool supported = call.gpu->utilization_percent != SIM_ABSENT && !call.gpu->mig_mode &&
                     call.gpu->architecture != NVML_DEVICE_ARCH_KEPLER;
    nvmlReturn_t result = call_check(call, count, supported);
    if (result != NVML_SUCCESS)
        return result;

    struct sim_tenant tenants[SIM_MAX_TENANTS];
    unsigned long long now_us = clock_wall_ms() * 1000;
    size_t tenant_count = now_us > last_seen_us ? read_all(call, tenants) : 0;
    unsigned room = out ? *count : 0, busy = 0;
    for (size_t i = 0; i < tenant_count; i++) {
        unsigned percent = tenants[i].utilization_percent;
        if (percent && busy < room)
            out[busy] = (nvmlProcessUtilizationSample_t){tenants[i].pid, now_us, .smUtil = percent};
        busy += percent > 0;
    }
    *count = busy;
    if (busy == 0)
        return NVML_ERROR_NOT_FOUND;
    return busy > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}
