#include "driver/probe/poll.h"

static void read_ecc_counter(struct poll *poll, enum reading which, nvmlMemoryErrorType_t type,
                             nvmlEccCounterType_t scope)
{
    POLL_READ(poll, which, unsigned long long, nvmlDeviceGetTotalEccErrors, type, scope);
}

static void read_ecc(struct poll *poll)
{
    const nvmlMemoryErrorType_t corrected = NVML_MEMORY_ERROR_TYPE_CORRECTED;
    const nvmlMemoryErrorType_t uncorrected = NVML_MEMORY_ERROR_TYPE_UNCORRECTED;
    read_ecc_counter(poll, READING_ECC_CORRECTED_VOLATILE, corrected, NVML_VOLATILE_ECC);
    read_ecc_counter(poll, READING_ECC_UNCORRECTED_VOLATILE, uncorrected, NVML_VOLATILE_ECC);
    read_ecc_counter(poll, READING_ECC_CORRECTED_AGGREGATE, corrected, NVML_AGGREGATE_ECC);
    read_ecc_counter(poll, READING_ECC_UNCORRECTED_AGGREGATE, uncorrected, NVML_AGGREGATE_ECC);

    /* Where the errors are matters only once there are some. */
    if (reading_value(&poll->readings, READING_ECC_UNCORRECTED_VOLATILE) > 0)
        POLL_READ(poll, READING_ECC_UNCORRECTED_VOLATILE_SRAM, unsigned long long,
                  nvmlDeviceGetMemoryErrorCounter, uncorrected, NVML_VOLATILE_ECC,
                  NVML_MEMORY_LOCATION_SRAM);
}

static void read_remapped_rows(struct poll *poll)
{
    static const struct field_reading parts[] = {
        {NVML_FI_DEV_REMAPPED_COR, READING_REMAPPED_ROWS_CORRECTED},
        {NVML_FI_DEV_REMAPPED_UNC, READING_REMAPPED_ROWS_UNCORRECTED},
        {NVML_FI_DEV_REMAPPED_PENDING, READING_REMAP_PENDING},
        {NVML_FI_DEV_REMAPPED_FAILURE, READING_REMAP_FAILED},
    };

    unsigned values[ARRAY_LEN(parts)] = {0};
    nvmlReturn_t code = NVML(nvmlDeviceGetRemappedRows, poll->device, &values[0], &values[1],
                             &values[2], &values[3]);
    if (nvml_is_unsupported(code)) {
        poll_read_fields(poll, parts, ARRAY_LEN(parts));
        return;
    }
    for (size_t i = 0; i < ARRAY_LEN(parts); i++)
        poll_record(poll, parts[i].reading, code, values[i]);
}

static void read_repair_flags(struct poll *poll)
{
    nvmlRepairStatus_v1_t repair = {.version = nvmlRepairStatus_v1};
    nvmlReturn_t code = NVML(nvmlDeviceGetRepairStatus, poll->device, &repair);
    poll_record(poll, READING_REPAIR_PENDING, code,
                repair.bChannelRepairPending || repair.bTpcRepairPending);

    nvmlUnrepairableMemoryStatus_v1_t memory = {0};
    code = NVML(nvmlDeviceGetUnrepairableMemoryFlag_v1, poll->device, &memory);
    poll_record(poll, READING_UNREPAIRABLE_MEMORY, code, memory.bUnrepairableMemory != 0);

    nvmlEccSramErrorStatus_v1_t sram = {.version = nvmlEccSramErrorStatus_v1};
    code = NVML(nvmlDeviceGetSramEccErrorStatus, poll->device, &sram);
    if (code == NVML_ERROR_NO_PERMISSION) /* It is for root alone. */
        code = NVML_ERROR_NOT_SUPPORTED;
    poll_record(poll, READING_SRAM_THRESHOLD_EXCEEDED, code, sram.bThresholdExceeded != 0);
}

void poll_memory_errors(struct poll *poll)
{
    static const struct field_reading retired_pages[] = {
        {NVML_FI_DEV_RETIRED_SBE, READING_RETIRED_PAGES_SINGLE_BIT},
        {NVML_FI_DEV_RETIRED_DBE, READING_RETIRED_PAGES_DOUBLE_BIT},
        {NVML_FI_DEV_RETIRED_PENDING, READING_RETIREMENT_PENDING},
    };

    read_ecc(poll);
    poll_read_fields(poll, retired_pages, ARRAY_LEN(retired_pages));
    read_remapped_rows(poll);
    read_repair_flags(poll);
}
