/* Unix stream sockets, at paths of any length, and a listener that survives running out of
 * descriptors. All descriptors are non-blocking and close on exec. */
#pragma once

#include "base/error.h"

#include <event2/event.h>

/* Returns a connected descriptor, or a negative errno. Never waits. */
int socket_connect(const char *path, struct error *err);

struct listener;

/* Replaces whatever is at `path` with a socket that only this user can open. `on_accept` owns
 * the descriptor it is given. */
int listener_new(struct event_base *base, const char *path,
                 void (*on_accept)(int fd, void *context), void *context, struct listener **out,
                 struct error *err);

/* Also removes the socket file, unless it has become someone else's. */
void listener_free(struct listener *listener);

/* False once the socket file has been removed or replaced. */
bool listener_is_reachable(const struct listener *listener);
