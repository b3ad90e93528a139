/* The files that show a node to its clients: the driver root, sysfs and procfs. */
#pragma once

#include "base/error.h"
#include "state/node.h"

/* Each writes what differs between the two. A node that is being created was all zeros before.
 * The first goes before the new state is published. The second goes after, because the library
 * reads its version from the state as it loads. */
int tree_update(const char *dir, const struct sim_node *before, const struct sim_node *node,
                struct error *err);
int tree_install_driver(const char *dir, const struct sim_node *before, const struct sim_node *node,
                        struct error *err);
