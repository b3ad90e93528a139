/* A finding is something wrong, with a reason, its evidence, a time and a remedy. */
#pragma once

#include "base/util.h"

/* When several findings fence a GPU, the first here is given as the cause. */
enum reason {
    REASON_UNCORRECTABLE_ECC,
    REASON_GPU_LOST,
    REASON_FATAL_XID,
    REASON_RESET_REQUIRED,
    REASON_DRIVER_HUNG,
    REASON_DRIVER_CRASHED,
    REASON_GPU_UNRESPONSIVE,
    REASON_GPU_MISSING,
    REASON_DRIVER_UNAVAILABLE,
    REASON_HEALTH_UNREADABLE,
    REASON_EVENTS_UNAVAILABLE,
    REASON_TOPOLOGY_UNKNOWN,
    REASON_COUNT
};

/* Both mildest first. */
enum severity { SEVERITY_NOTE, SEVERITY_WARN, SEVERITY_FENCE };
enum remedy { REMEDY_NONE, REMEDY_RESET, REMEDY_REBOOT, REMEDY_REPLACE };

struct verdict {
    enum reason reason;
    enum severity severity;
    enum remedy remedy;
};

struct finding {
    struct verdict verdict;
    int64_t since_wall_ms;
    unsigned xid; /* 0 if none. */
    char evidence[512];
};

/* Those of one GPU, or of the node: at most one for each reason. */
struct findings {
    uint64_t standing; /* A mask of reasons. */
    struct finding by_reason[REASON_COUNT];
};

/* The one that fences, or NULL. */
const struct finding *findings_fence(const struct findings *findings);

/* Static text. The names are metric labels, and promised to stay. */
const char *reason_name(enum reason reason);
const char *severity_name(enum severity severity);
const char *remedy_name(enum remedy remedy);
