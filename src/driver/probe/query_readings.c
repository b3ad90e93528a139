#include "driver/probe/lane.h"
#include "driver/probe/query.h"

/* One poll in progress. */
struct poll {
    nvmlDevice_t device;
    struct readings readings;
    enum failure_kind failure;
    struct call_result result; /* The first call that failed that badly. */
};

uint64_t query_field_value(const nvmlFieldValue_t *field)
{
    switch (field->valueType) {
    case NVML_VALUE_TYPE_DOUBLE:
        return field->value.dVal > 0 && field->value.dVal < 1e18 ? (uint64_t)field->value.dVal : 0;
    case NVML_VALUE_TYPE_UNSIGNED_INT:
        return field->value.uiVal;
    case NVML_VALUE_TYPE_SIGNED_INT:
        return MAX(field->value.siVal, 0);
    case NVML_VALUE_TYPE_UNSIGNED_SHORT:
        return field->value.usVal;
    case NVML_VALUE_TYPE_UNSIGNED_LONG:
        return field->value.ulVal;
    case NVML_VALUE_TYPE_SIGNED_LONG_LONG:
        return MAX(field->value.sllVal, 0);
    default:
        return field->value.ullVal;
    }
}

nvmlReturn_t query_field(nvmlDevice_t device, unsigned id, uint64_t *out)
{
    nvmlFieldValue_t field = {.fieldId = id};
    nvmlReturn_t code = NVML(nvmlDeviceGetFieldValues, device, 1, &field);
    if (code != NVML_SUCCESS)
        return code;
    *out = query_field_value(&field);
    return field.nvmlReturn;
}

static enum failure_kind classify(nvmlReturn_t code)
{
    switch (code) {
    case NVML_ERROR_GPU_IS_LOST:
        return FAILURE_LOST;
    case NVML_ERROR_RESET_REQUIRED:
        return FAILURE_RESET_REQUIRED;
    default:
        return code == NVML_SUCCESS || nvml_is_unsupported(code) ? FAILURE_NONE : FAILURE_NO_ANSWER;
    }
}

static void note_outcome(struct poll *poll, nvmlReturn_t code)
{
    if (classify(code) > poll->failure) {
        poll->failure = classify(code);
        poll->result = (struct call_result){lane_last_result().call, code};
    }
}

static void record(struct poll *poll, enum reading which, nvmlReturn_t code, uint64_t value)
{
    note_outcome(poll, code);
    if (code == NVML_SUCCESS) {
        poll->readings.known |= BIT(which);
        poll->readings.value[which] = value;
    } else if (nvml_is_unsupported(code)) {
        poll->readings.unsupported |= BIT(which);
    }
}

/* For a call whose last parameter receives the reading, as a `type`. */
#define READ(poll, which, type, symbol, ...)                                       \
    do {                                                                           \
        type value_ = 0;                                                           \
        nvmlReturn_t code_ = NVML(symbol, (poll)->device, ##__VA_ARGS__, &value_); \
        record(poll, which, code_, value_);                                        \
    } while (0)

static void read_memory(struct poll *poll)
{
    nvmlMemory_v2_t memory = {.version = nvmlMemory_v2};
    nvmlReturn_t code = NVML(nvmlDeviceGetMemoryInfo_v2, poll->device, &memory);
    record(poll, READING_MEMORY_RESERVED_BYTES, code, memory.reserved);

    if (nvml_is_unsupported(code)) {
        /* Before R510. Here `used` includes what the driver reserves. */
        nvmlMemory_t old = {0};
        code = NVML(nvmlDeviceGetMemoryInfo, poll->device, &old);
        memory.total = old.total;
        memory.used = old.used;
    }
    record(poll, READING_MEMORY_TOTAL_BYTES, code, memory.total);
    record(poll, READING_MEMORY_USED_BYTES, code, memory.used);
}

static void read_load(struct poll *poll)
{
    nvmlUtilization_t utilization = {0};
    nvmlReturn_t code = NVML(nvmlDeviceGetUtilizationRates, poll->device, &utilization);
    record(poll, READING_UTILIZATION_PERCENT, code, utilization.gpu);

    READ(poll, READING_TEMPERATURE_CELSIUS, unsigned, nvmlDeviceGetTemperature,
         NVML_TEMPERATURE_GPU);
    READ(poll, READING_POWER_MILLIWATTS, unsigned, nvmlDeviceGetPowerUsage);
    READ(poll, READING_POWER_LIMIT_MILLIWATTS, unsigned, nvmlDeviceGetEnforcedPowerLimit);
}

static void read_ecc_counter(struct poll *poll, enum reading which, nvmlMemoryErrorType_t type,
                             nvmlEccCounterType_t scope)
{
    READ(poll, which, unsigned long long, nvmlDeviceGetTotalEccErrors, type, scope);
}

static void read_ecc(struct poll *poll)
{
    const nvmlMemoryErrorType_t corrected = NVML_MEMORY_ERROR_TYPE_CORRECTED;
    const nvmlMemoryErrorType_t uncorrected = NVML_MEMORY_ERROR_TYPE_UNCORRECTED;
    read_ecc_counter(poll, READING_ECC_CORRECTED_VOLATILE, corrected, NVML_VOLATILE_ECC);
    read_ecc_counter(poll, READING_ECC_UNCORRECTED_VOLATILE, uncorrected, NVML_VOLATILE_ECC);
    read_ecc_counter(poll, READING_ECC_CORRECTED_AGGREGATE, corrected, NVML_AGGREGATE_ECC);
    read_ecc_counter(poll, READING_ECC_UNCORRECTED_AGGREGATE, uncorrected, NVML_AGGREGATE_ECC);
}

struct message query_readings(unsigned index, nvmlDevice_t device)
{
    struct poll poll = {.device = device};
    read_memory(&poll);
    read_load(&poll);
    read_ecc(&poll);

    if (poll.readings.known && poll.failure == FAILURE_NO_ANSWER) {
        /* One dead sensor is not a dead GPU. */
        poll.failure = FAILURE_NONE;
    } else if (!poll.readings.known && poll.failure == FAILURE_NONE) {
        /* With nothing to read, this is the one call left that can show a lost GPU. */
        char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
        note_outcome(&poll, NVML(nvmlDeviceGetUUID, device, uuid, sizeof(uuid)));
    }
    return (struct message){
        .type = MESSAGE_POLL,
        .index = index,
        .poll = {poll.readings, poll.failure, poll.result},
    };
}
