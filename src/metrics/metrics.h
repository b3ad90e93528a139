/* The body of /metrics. */
#pragma once

#include "health/snapshot.h"

#include <event2/buffer.h>

void metrics_render(const struct snapshot *snapshot, struct evbuffer *out);
