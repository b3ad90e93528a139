/* NVML's functions and return codes by name. Safe in the agent: nothing here loads the library. */
#pragma once

#include "base/text.h"
#include "driver/nvml_abi.h"
#include "node/node.h"

#define NVML_LIBRARY "libnvidia-ml.so.1"

enum nvml_call {
    CALL_NONE,
    CALL_DLOPEN,
#define X(symbol, ...) CALL_##symbol,
    NVML_FUNCTIONS(X)
#undef X
        CALL_COUNT
};

/* Both accept any number. */
const char *nvml_call_name(unsigned call);
struct short_text nvml_code_name(unsigned code);

/* The driver or this GPU lacks the feature, which says nothing about health. */
bool nvml_is_unsupported(nvmlReturn_t code);

enum failure_kind nvml_failure_kind(nvmlReturn_t code);
