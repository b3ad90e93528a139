#include "driver/nvml.h"

const char *nvml_call_name(unsigned call)
{
#define X(symbol, ...) #symbol,
    static const char *const names[CALL_COUNT] = {"", "dlopen", NVML_FUNCTIONS(X)};
#undef X
    return call < CALL_COUNT ? names[call] : "an unknown call";
}

struct short_text nvml_code_name(unsigned code)
{
#define NAMED(name)              \
    {                            \
        NVML_ERROR_##name, #name \
    }
    static const struct {
        unsigned code;
        const char *name;
    } names[] = {
        NAMED(UNINITIALIZED),
        NAMED(INVALID_ARGUMENT),
        NAMED(NOT_SUPPORTED),
        NAMED(NO_PERMISSION),
        NAMED(NOT_FOUND),
        NAMED(INSUFFICIENT_SIZE),
        NAMED(INSUFFICIENT_POWER),
        NAMED(DRIVER_NOT_LOADED),
        NAMED(TIMEOUT),
        NAMED(IRQ_ISSUE),
        NAMED(LIBRARY_NOT_FOUND),
        NAMED(FUNCTION_NOT_FOUND),
        NAMED(CORRUPTED_INFOROM),
        NAMED(GPU_IS_LOST),
        NAMED(RESET_REQUIRED),
        NAMED(OPERATING_SYSTEM),
        NAMED(LIB_RM_VERSION_MISMATCH),
        NAMED(IN_USE),
        NAMED(MEMORY),
        NAMED(NO_DATA),
        NAMED(INSUFFICIENT_RESOURCES),
        NAMED(NOT_READY),
        NAMED(GPU_NOT_FOUND),
        NAMED(INVALID_STATE),
        NAMED(UNKNOWN),
    };
#undef NAMED

    struct short_text out;
    TEXT_FORMAT(out.text, "error %u", code);
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        if (names[i].code == code)
            TEXT_FORMAT(out.text, "%s (%u)", names[i].name, code);
    }
    return out;
}

bool nvml_is_unsupported(nvmlReturn_t code)
{
    return code == NVML_ERROR_NOT_SUPPORTED || code == NVML_ERROR_FUNCTION_NOT_FOUND ||
           code == NVML_ERROR_NO_DATA || code == NVML_ERROR_ARGUMENT_VERSION_MISMATCH ||
           code == NVML_ERROR_DEPRECATED;
}

enum failure_kind nvml_failure_kind(nvmlReturn_t code)
{
    switch (code) {
    case NVML_ERROR_GPU_IS_LOST:
        return FAILURE_LOST;
    case NVML_ERROR_INSUFFICIENT_POWER:
    case NVML_ERROR_IRQ_ISSUE:
        return FAILURE_HARDWARE;
    case NVML_ERROR_RESET_REQUIRED:
        return FAILURE_RESET_REQUIRED;
    default:
        return code == NVML_SUCCESS || nvml_is_unsupported(code) ? FAILURE_NONE : FAILURE_NO_ANSWER;
    }
}
