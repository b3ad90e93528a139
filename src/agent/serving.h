/* Offers the node's GPUs to the kubelet, and keeps the offer in step with their health. */
#pragma once

#include "config/settings.h"
#include "health/snapshot.h"

#include <event2/event.h>

struct serving;

struct serving *serving_new(struct event_base *base, const struct settings *settings);
void serving_free(struct serving *serving);

/* Nothing is offered until the inventory is complete and has a GPU. */
void serving_update(struct serving *serving, const struct snapshot *snapshot);

/* Call now and then, for what inotify misses. */
void serving_check(struct serving *serving);

/* Adds the kubelet's side to a snapshot. */
void serving_describe(const struct serving *serving, struct snapshot *snapshot);
