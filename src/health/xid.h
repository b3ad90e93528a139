/* What an Xid error means for the GPU that reported it. Pure: no I/O, no clock. */
#pragma once

#include "health/finding.h"

struct xid_rule {
    unsigned xid;
    struct verdict verdict;
    const char *meaning;
};

/* NULL unless the Xid is fatal. New drivers bring new codes, and fencing on those would let an
 * upgrade empty a cluster. */
const struct xid_rule *xid_find_fatal(unsigned xid);
