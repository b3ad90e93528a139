/* Memory use, load, power, heat and the PCIe link. */
#include "nvml/call.h"

static struct call call_memory(enum sim_function function, nvmlDevice_t device)
{
    struct call call = call_device(function, device);
    return call.mig->exists ? call : call_monitor(call);
}

static nvmlMemory_v2_t memory_of(struct call call)
{
    const struct sim_gpu *gpu = call.gpu;
    if (call.mig->exists) {
        uint64_t bytes = gpu->mig.profiles[call.mig->profile].memory_mib * MIB;
        return (nvmlMemory_v2_t){.version = nvmlMemory_v2, .total = bytes, .free = bytes};
    }
    nvmlMemory_v2_t memory = {.version = nvmlMemory_v2, .total = gpu->memory_total_mib * MIB};
    memory.reserved = MIN(gpu->memory_reserved_mib * MIB, memory.total);
    memory.used = MIN(gpu->memory_used_mib * MIB, memory.total - memory.reserved);
    memory.free = memory.total - memory.reserved - memory.used;
    return memory;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *out)
{
    struct call call = call_memory(FN_nvmlDeviceGetMemoryInfo, device);
    nvmlReturn_t result = call_check(call, out, call.gpu->memory_total_mib != SIM_ABSENT);
    if (result == NVML_SUCCESS) {
        nvmlMemory_v2_t memory = memory_of(call);
        *out = (nvmlMemory_t){memory.total, memory.free, memory.used + memory.reserved};
    }
    return result;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *out)
{
    struct call call = call_memory(FN_nvmlDeviceGetMemoryInfo_v2, device);
    nvmlReturn_t result =
        call_check_struct(call, out, nvmlMemory_v2, call.gpu->memory_total_mib != SIM_ABSENT);
    if (result == NVML_SUCCESS)
        *out = memory_of(call);
    return result;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *out)
{
    struct call call = call_gpu(FN_nvmlDeviceGetUtilizationRates, device);
    int64_t percent = call.gpu->utilization_percent;
    nvmlReturn_t result = call_check(call, out, percent != SIM_ABSENT && !call.gpu->mig_mode);
    if (result == NVML_SUCCESS)
        *out = (nvmlUtilization_t){.gpu = percent};
    return result;
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor,
                                      unsigned *out)
{
    struct call call = call_gpu(FN_nvmlDeviceGetTemperature, device);
    call.result = call_check(call, sensor == NVML_TEMPERATURE_GPU, true);
    return answer_uint(call, call.gpu->temperature, out);
}

nvmlReturn_t nvmlDeviceGetTemperatureThreshold(nvmlDevice_t device,
                                               nvmlTemperatureThresholds_t which, unsigned *out)
{
    struct call call = call_gpu(FN_nvmlDeviceGetTemperatureThreshold, device);
    const int64_t limits[] = {
        [NVML_TEMPERATURE_THRESHOLD_SHUTDOWN] = call.gpu->shutdown_temperature,
        [NVML_TEMPERATURE_THRESHOLD_SLOWDOWN] = call.gpu->slowdown_temperature,
        [NVML_TEMPERATURE_THRESHOLD_MEM_MAX] = call.gpu->memory_max_temperature,
        [NVML_TEMPERATURE_THRESHOLD_GPU_MAX] = call.gpu->max_temperature,
    };
    return answer_uint(call, which < ARRAY_LEN(limits) ? limits[which] : SIM_ABSENT, out);
}

nvmlReturn_t nvmlDeviceGetMarginTemperature(nvmlDevice_t device, nvmlMarginTemperature_v1_t *out)
{
    struct call call =
        call_since(call_gpu(FN_nvmlDeviceGetMarginTemperature, device), BRANCH_MARGIN_TEMPERATURE);
    int64_t now = call.gpu->temperature, limit = call.gpu->max_temperature;
    nvmlReturn_t result = call_check_struct(call, out, nvmlMarginTemperature_v1,
                                            now != SIM_ABSENT && limit != SIM_ABSENT);
    if (result == NVML_SUCCESS)
        out->marginTemperature = limit - now;
    return result;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *out)
{
    struct call call = call_gpu(FN_nvmlDeviceGetPowerUsage, device);
    return answer_uint(call, call.gpu->power_mw, out);
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned *out)
{
    struct call call = call_gpu(FN_nvmlDeviceGetEnforcedPowerLimit, device);
    return answer_uint(call, call.gpu->power_limit_mw, out);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long *out)
{
    struct call call = call_gpu(FN_nvmlDeviceGetCurrentClocksEventReasons, device);
    return answer_ull(call, call.gpu->clock_event_reasons, out);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long *out)
{
    struct call call = call_gpu(FN_nvmlDeviceGetCurrentClocksThrottleReasons, device);
    return answer_ull(call, call.gpu->clock_event_reasons, out);
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned *out)
{
    struct call call = call_gpu(FN_nvmlDeviceGetCurrPcieLinkWidth, device);
    return answer_uint(call, call.gpu->pcie_width, out);
}

nvmlReturn_t nvmlDeviceGetMaxPcieLinkWidth(nvmlDevice_t device, unsigned *out)
{
    struct call call = call_gpu(FN_nvmlDeviceGetMaxPcieLinkWidth, device);
    return answer_uint(call, call.gpu->pcie_max_width, out);
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t device, unsigned *out)
{
    struct call call = call_gpu(FN_nvmlDeviceGetCurrPcieLinkGeneration, device);
    return answer_uint(call, call.gpu->pcie_generation, out);
}

nvmlReturn_t nvmlDeviceGetMaxPcieLinkGeneration(nvmlDevice_t device, unsigned *out)
{
    struct call call = call_gpu(FN_nvmlDeviceGetMaxPcieLinkGeneration, device);
    return answer_uint(call, call.gpu->pcie_max_generation, out);
}

nvmlReturn_t nvmlDeviceGetPcieReplayCounter(nvmlDevice_t device, unsigned *out)
{
    struct call call = call_gpu(FN_nvmlDeviceGetPcieReplayCounter, device);
    return answer_uint(call, call.gpu->pcie_replays, out);
}
