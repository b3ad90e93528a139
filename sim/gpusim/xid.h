/* What the driver does when it raises an Xid. */
#pragma once

#include "gpusim/change.h"

struct xid {
    unsigned number;
    const char *text;    /* NULL for the usual text. */
    const char *command; /* Of the process to blame, if `pid` is not 0. */
    unsigned pid;
    unsigned gi, ci; /* The MIG instance that was hit, if `has_gi` and `has_ci`. */
    bool has_gi, has_ci;
    bool nonfatal; /* For Xids 144 to 150, whose line says which they are. */
    bool no_event, no_log, no_action;
};

void xid_raise(struct change *change, unsigned gpu, const struct xid *xid);
