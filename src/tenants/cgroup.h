#pragma once

#include "node/tenant.h"

/* From the text of /proc/PID/cgroup: v1 or v2, either cgroup driver, any runtime, and as seen from
 * inside a cgroup namespace. Pure. */
struct origin cgroup_parse(const char *text);
