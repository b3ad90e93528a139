#include "health/xid.h"

#define FATAL(reason, remedy)                            \
    {                                                    \
        REASON_##reason, SEVERITY_FENCE, REMEDY_##remedy \
    }

static const struct xid_rule fatal_rules[] = {
    {46, FATAL(FATAL_XID, RESET), "the GPU stopped processing"},
    {48, FATAL(UNCORRECTABLE_ECC, RESET), "double-bit ECC error"},
    {54, FATAL(FATAL_XID, REPLACE), "auxiliary power is not connected"},
    {62, FATAL(FATAL_XID, RESET), "an on-board microcontroller halted"},
    {64, FATAL(FATAL_XID, RESET), "a row remap or page retirement could not be recorded"},
    {74, FATAL(FATAL_XID, RESET), "NVLink error"},
    {79, FATAL(GPU_LOST, REBOOT), "the GPU has fallen off the bus"},
    {95, FATAL(UNCORRECTABLE_ECC, RESET), "uncontained memory error"},
    {110, FATAL(FATAL_XID, RESET), "security fault"},
    {119, FATAL(FATAL_XID, RESET), "the GPU's firmware processor (GSP) timed out"},
    {120, FATAL(FATAL_XID, RESET), "the GPU's firmware processor (GSP) crashed"},
    {136, FATAL(FATAL_XID, RESET), "NVLink training failed"},
    {140, FATAL(UNCORRECTABLE_ECC, RESET), "ECC error that the firmware could not handle"},
    {142, FATAL(FATAL_XID, REPLACE), "video encoder failure"},
    {143, FATAL(FATAL_XID, RESET), "the GPU failed to initialise"},
    {151, FATAL(FATAL_XID, REBOOT), "key rotation failed"},
    {155, FATAL(FATAL_XID, RESET), "NVLink fault raised by software"},
    {156, FATAL(FATAL_XID, RESET), "a hardware resource was retired"},
    {158, FATAL(FATAL_XID, RESET), "fatal timeout"},
};

const struct xid_rule *xid_find_fatal(unsigned xid)
{
    for (size_t i = 0; i < ARRAY_LEN(fatal_rules); i++) {
        if (fatal_rules[i].xid == xid)
            return &fatal_rules[i];
    }
    return NULL;
}
