/* The HTTP endpoint: /metrics, /healthz and /readyz. */
#pragma once

#include "health/snapshot.h"

#include <event2/event.h>

struct http;

int http_new(struct event_base *base, const char *address, struct snapshot_source source,
             struct http **out, struct error *err);
void http_free(struct http *http);

/* With the real port, if port 0 was asked for. */
const char *http_address(const struct http *http);
