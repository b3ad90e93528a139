/* Every key that the config file may have, by its path: "flags.plugin.passDeviceSpecs", or
 * "resources.gpus[].name" inside a list. */
#pragma once

#include "config/document.h"
#include "config/setting_table.h"

/* A key that is no row of the settings table. */
struct rule_key {
    const char *path;
    const char *schema; /* Its JSON Schema, but for the description. */
    const char *help;
    bool is_required;
};

extern const struct rule_key rule_keys[]; /* Ends with a NULL path. */

/* Holds a document's keys against those paths. A wrong one is an error, with its likely fix. One in
 * another letter case gets a notice. */
int keys_check(const struct document *document, struct text_list *notices, struct error *err);

/* Follows a path that has no list in it. NULL if it is not set. */
const struct value *keys_get(const struct document *document, const char *path);
