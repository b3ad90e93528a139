#include "health/finding.h"

const struct finding *findings_fence(const struct findings *findings)
{
    FOR_EACH_BIT(reason, findings->standing) {
        if (findings->by_reason[reason].verdict.severity == SEVERITY_FENCE)
            return &findings->by_reason[reason];
    }
    return NULL;
}

const char *reason_name(enum reason reason)
{
    static const char *const names[REASON_COUNT] = {
        [REASON_UNCORRECTABLE_ECC] = "UncorrectableEcc",
        [REASON_GPU_LOST] = "GpuLost",
        [REASON_FATAL_XID] = "FatalXid",
        [REASON_RESET_REQUIRED] = "ResetRequired",
        [REASON_DRIVER_HUNG] = "DriverHung",
        [REASON_DRIVER_CRASHED] = "DriverCrashed",
        [REASON_GPU_UNRESPONSIVE] = "GpuUnresponsive",
        [REASON_GPU_MISSING] = "GpuMissing",
        [REASON_DRIVER_UNAVAILABLE] = "DriverUnavailable",
        [REASON_HEALTH_UNREADABLE] = "HealthUnreadable",
        [REASON_EVENTS_UNAVAILABLE] = "EventsUnavailable",
        [REASON_TOPOLOGY_UNKNOWN] = "TopologyUnknown",
    };
    return names[reason];
}

const char *severity_name(enum severity severity)
{
    return (const char *const[]){"note", "warn", "fence"}[severity];
}

const char *remedy_name(enum remedy remedy)
{
    return (const char *const[]){"none", "reset", "reboot", "replace"}[remedy];
}
