#pragma once

#include "base/json.h"

/* A JSON Schema of the config file, for editors. It asks for the proper spelling and types, and so
 * is stricter than the agent. */
json_t *schema_build(void);
