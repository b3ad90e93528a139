/* ECC counters, and the state of the repairs that follow an error. */
#include "nvml/call.h"

nvmlReturn_t nvmlDeviceGetEccMode(nvmlDevice_t device, nvmlEnableState_t *current,
                                  nvmlEnableState_t *pending)
{
    struct call call = call_gpu(FN_nvmlDeviceGetEccMode, device);
    nvmlReturn_t result = call_check(call, current && pending, call.gpu->ecc_mode != SIM_ABSENT);
    if (result == NVML_SUCCESS)
        *current = *pending = sim_gpu_has_ecc(call.gpu);
    return result;
}

static struct call call_counter(enum sim_function function, nvmlDevice_t device,
                                nvmlMemoryErrorType_t type, nvmlEccCounterType_t scope)
{
    struct call call = call_gpu(function, device);
    bool valid = type <= NVML_MEMORY_ERROR_TYPE_UNCORRECTED && scope <= NVML_AGGREGATE_ECC;
    call.result = call_check(call, valid, sim_gpu_has_ecc(call.gpu));
    return call;
}

static int64_t total_errors(const struct sim_gpu *gpu, nvmlMemoryErrorType_t type,
                            nvmlEccCounterType_t scope)
{
    bool is_volatile = scope == NVML_VOLATILE_ECC;
    if (type == NVML_MEMORY_ERROR_TYPE_CORRECTED)
        return is_volatile ? gpu->ecc_corrected_volatile : gpu->ecc_corrected_aggregate;
    return is_volatile ? gpu->ecc_uncorrected_volatile : gpu->ecc_uncorrected_aggregate;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t scope, unsigned long long *out)
{
    struct call call = call_counter(FN_nvmlDeviceGetTotalEccErrors, device, type, scope);
    return answer_ull(call, total_errors(call.gpu, type, scope), out);
}

nvmlReturn_t nvmlDeviceGetMemoryErrorCounter(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                             nvmlEccCounterType_t scope,
                                             nvmlMemoryLocation_t location, unsigned long long *out)
{
    struct call call = call_counter(FN_nvmlDeviceGetMemoryErrorCounter, device, type, scope);
    int64_t total = total_errors(call.gpu, type, scope);
    int64_t sram = scope == NVML_VOLATILE_ECC ? call.gpu->sram_uncorrected_volatile
                                              : call.gpu->sram_uncorrected_aggregate;
    if (type == NVML_MEMORY_ERROR_TYPE_CORRECTED)
        sim_put(&sram, 0);

    if (location == NVML_MEMORY_LOCATION_SRAM)
        return answer_ull(call, sram, out);
    if (location != NVML_MEMORY_LOCATION_DRAM || total == SIM_ABSENT)
        return answer_ull(call, SIM_ABSENT, out);
    return answer_ull(call, MAX(total - sim_or_zero(sram), 0), out);
}

nvmlReturn_t nvmlDeviceGetSramEccErrorStatus(nvmlDevice_t device, nvmlEccSramErrorStatus_v1_t *out)
{
    struct call call = call_gpu(FN_nvmlDeviceGetSramEccErrorStatus, device);
    const struct sim_gpu *gpu = call.gpu;
    bool supported = sim_gpu_has_ecc(gpu) && gpu->sram_threshold_exceeded != SIM_ABSENT;
    nvmlReturn_t result = call_check_struct(call, out, nvmlEccSramErrorStatus_v1, supported);
    if (result == NVML_SUCCESS)
        *out = (nvmlEccSramErrorStatus_v1_t){
            .version = nvmlEccSramErrorStatus_v1,
            .aggregateUncParity = sim_or_zero(gpu->sram_uncorrected_aggregate),
            .aggregateUncBucketSm = sim_or_zero(gpu->sram_uncorrected_aggregate),
            .volatileUncParity = sim_or_zero(gpu->sram_uncorrected_volatile),
            .bThresholdExceeded = gpu->sram_threshold_exceeded,
        };
    return result;
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned *corrected,
                                       unsigned *uncorrected, unsigned *pending, unsigned *failure)
{
    struct call call = call_gpu(FN_nvmlDeviceGetRemappedRows, device);
    const struct sim_gpu *gpu = call.gpu;
    bool supported = gpu->remap_corrected != SIM_ABSENT || gpu->remap_uncorrected != SIM_ABSENT ||
                     gpu->remap_pending != SIM_ABSENT || gpu->remap_failure != SIM_ABSENT;
    nvmlReturn_t result =
        call_check(call, corrected && uncorrected && pending && failure, supported);
    if (result == NVML_SUCCESS) {
        *corrected = sim_or_zero(gpu->remap_corrected);
        *uncorrected = sim_or_zero(gpu->remap_uncorrected);
        *pending = sim_or_zero(gpu->remap_pending);
        *failure = sim_or_zero(gpu->remap_failure);
    }
    return result;
}

nvmlReturn_t nvmlDeviceGetRepairStatus(nvmlDevice_t device, nvmlRepairStatus_v1_t *out)
{
    struct call call =
        call_since(call_gpu(FN_nvmlDeviceGetRepairStatus, device), BRANCH_REPAIR_STATUS);
    int64_t channel = call.gpu->channel_repair_pending, tpc = call.gpu->tpc_repair_pending;
    nvmlReturn_t result = call_check_struct(call, out, nvmlRepairStatus_v1,
                                            channel != SIM_ABSENT || tpc != SIM_ABSENT);
    if (result == NVML_SUCCESS) {
        out->bChannelRepairPending = sim_or_zero(channel);
        out->bTpcRepairPending = sim_or_zero(tpc);
    }
    return result;
}

nvmlReturn_t nvmlDeviceGetUnrepairableMemoryFlag_v1(nvmlDevice_t device,
                                                    nvmlUnrepairableMemoryStatus_v1_t *out)
{
    struct call call = call_since(call_gpu(FN_nvmlDeviceGetUnrepairableMemoryFlag_v1, device),
                                  BRANCH_UNREPAIRABLE_FLAG);
    return answer_uint(call, call.gpu->unrepairable, out ? &out->bUnrepairableMemory : NULL);
}

nvmlReturn_t nvmlDeviceValidateInforom(nvmlDevice_t device)
{
    struct call call = call_gpu(FN_nvmlDeviceValidateInforom, device);
    int64_t corrupt = call.gpu->inforom_corrupt;
    nvmlReturn_t result = call_check(call, true, corrupt != SIM_ABSENT);
    return result == NVML_SUCCESS && corrupt ? NVML_ERROR_CORRUPTED_INFOROM : result;
}
