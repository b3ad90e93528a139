/* The requests that the commands make, of the agent or of a monitor of their own. */
#pragma once

#include "agent/monitor.h"
#include "base/json.h"

/* Returns the reply, or NULL after setting `err`. */
json_t *commands_answer(struct monitor *monitor, struct snapshot_source source,
                        const json_t *request, struct error *err);
