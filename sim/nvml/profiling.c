/* GPM: metrics of the time between two samples. Here they are the keys' present values. */
#include "nvml/call.h"

struct nvmlGpmSample_st {
    const struct sim_gpu *gpu; /* NULL until it has been taken. */
};

static bool has_gpm(const struct sim_gpu *gpu)
{
    return gpu->gpm_graphics_percent != SIM_ABSENT;
}

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t *out)
{
    struct call call = call_since(call_gpu(FN_nvmlGpmQueryDeviceSupport, device), BRANCH_GPM);
    nvmlReturn_t result = call_check_struct(call, out, NVML_GPM_SUPPORT_VERSION, true);
    if (result == NVML_SUCCESS)
        out->isSupportedDevice = has_gpm(call.gpu);
    return result;
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *out)
{
    struct call call = call_since(call_node(FN_nvmlGpmSampleAlloc), BRANCH_GPM);
    nvmlReturn_t result = call_check(call, out, true);
    if (result != NVML_SUCCESS)
        return result;
    *out = calloc(1, sizeof(**out));
    return *out ? NVML_SUCCESS : NVML_ERROR_MEMORY;
}

nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample)
{
    nvmlReturn_t result = call_check(call_node(FN_nvmlGpmSampleFree), sample, true);
    if (result == NVML_SUCCESS)
        free(sample);
    return result;
}

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t sample)
{
    struct call call = call_gpu(FN_nvmlGpmSampleGet, device);
    nvmlReturn_t result = call_check(call, sample, has_gpm(call.gpu));
    if (result == NVML_SUCCESS)
        sample->gpu = call.gpu;
    return result;
}

static int64_t metric_of(const struct sim_gpu *gpu, unsigned id)
{
    switch (id) {
    case NVML_GPM_METRIC_GRAPHICS_UTIL:
        return gpu->gpm_graphics_percent;
    case NVML_GPM_METRIC_ANY_TENSOR_UTIL:
        return gpu->gpm_tensor_percent;
    case NVML_GPM_METRIC_DRAM_BW_UTIL:
        return gpu->gpm_dram_percent;
    case NVML_GPM_METRIC_PCIE_TX_PER_SEC:
        return gpu->gpm_pcie_tx_mib_per_s;
    case NVML_GPM_METRIC_PCIE_RX_PER_SEC:
        return gpu->gpm_pcie_rx_mib_per_s;
    default:
        return SIM_ABSENT;
    }
}

static bool is_valid(const nvmlGpmMetricsGet_t *request)
{
    return request->numMetrics <= ARRAY_LEN(request->metrics) && request->sample1 &&
           request->sample2 && request->sample1 != request->sample2 && request->sample1->gpu &&
           request->sample1->gpu == request->sample2->gpu;
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *request)
{
    nvmlReturn_t result = call_check_struct(call_node(FN_nvmlGpmMetricsGet), request,
                                            NVML_GPM_METRICS_GET_VERSION, true);
    if (result != NVML_SUCCESS)
        return result;
    if (!is_valid(request))
        return NVML_ERROR_INVALID_ARGUMENT;
    for (unsigned i = 0; i < request->numMetrics; i++) {
        nvmlGpmMetric_t *metric = &request->metrics[i];
        int64_t value = metric_of(request->sample2->gpu, metric->metricId);
        metric->nvmlReturn = value == SIM_ABSENT ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
        metric->value = sim_or_zero(value);
    }
    return NVML_SUCCESS;
}
