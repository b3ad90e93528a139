#pragma once

#include "base/json.h"

/* Draws view_status's JSON for a person. */
void status_table_print(const json_t *view);
