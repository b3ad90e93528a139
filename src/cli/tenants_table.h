#pragma once

#include "base/json.h"

/* The tenants of a list of the views' GPUs. Nothing if there are none. */
void tenants_table_print(const json_t *gpus);
