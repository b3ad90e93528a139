/* The lock that makes one agent the node's own, while an old and a new one overlap. The kernel
 * releases it when its holder dies, however that happens. */
#pragma once

#include "base/error.h"

/* Makes the state directory if need be. Returns the lock file's descriptor, or a negative errno. */
int lock_open(const char *state_dir, struct error *err);

/* Never waits. False only if another process holds it. */
bool lock_try(int fd);

/* An agent in observe mode holds a second lock, so that one who waits can tell that nobody is
 * serving. */
int lock_mark_observer(const char *state_dir);
bool lock_is_an_observers(const char *state_dir);
