/* The stand-in's command language: one line in, one line out. */
#pragma once

#include "kubelet.h"

#include <stdio.h>

struct session {
    struct kubelet kubelet;
    struct plugin *plugin; /* The resource that commands are about. */
    int64_t timeout_ms;
};

/* Runs the event loop until the command is over, then prints "ok ..." or "error ...". */
void commands_run(struct session *session, char *line);

void commands_describe(FILE *out);
