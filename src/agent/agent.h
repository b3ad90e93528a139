/* The agent: one event loop that never blocks, and holds no descriptor of the driver's. */
#pragma once

#include "config/settings.h"

/* Runs until SIGTERM, SIGINT or SIGQUIT, and then returns 0. A reload changes `settings`. */
int agent_run(struct settings *settings, struct error *err);
