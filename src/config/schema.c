#include "config/schema.h"

#include "config/keys.h"

static json_t *new_map(void)
{
    return must(json_pack("{s:[ss], s:b, s:{}}", "type", "object", "null", "additionalProperties",
                          false, "properties"));
}

/* Takes `leaf`. Makes the maps and lists on the way to it. */
static void put_leaf(json_t *map, const char *path, json_t *leaf, const char *help,
                     bool is_required)
{
    for (size_t length; path[length = strcspn(path, ".[")];
         path += length + strspn(path + length, ".[]")) {
        AUTO_FREE char *name = must(strndup(path, length));
        json_t *properties = json_object_get(map, "properties");
        bool is_list = path[length] == '[';
        if (!json_object_get(properties, name))
            json_object_set_new(
                properties, name,
                is_list ? json_pack("{s:s, s:o}", "type", "array", "items", new_map()) : new_map());
        map = json_object_get(properties, name);
        map = is_list ? json_object_get(map, "items") : map;
    }
    json_put_text(leaf, "description", help);
    json_object_set_new(json_object_get(map, "properties"), path, leaf);
    if (is_required)
        json_array_append_new(json_object_get(map, "required") ?: json_put_array(map, "required"),
                              json_string(path));
}

static json_t *choices_of(const struct setting *setting)
{
    json_t *schema = must(json_object()), *list = json_put_array(schema, "enum");
    for (const char *const *choice = setting->choices; *choice; choice++)
        json_array_append_new(list, json_string(*choice));
    return schema;
}

static json_t *schema_of(const struct setting *setting)
{
    switch (setting->type) {
    case SETTING_BOOL:
        return json_pack("{s:s}", "type", "boolean");
    case SETTING_COUNT:
        return json_pack("{s:s, s:I, s:I}", "type", "integer", "minimum",
                         (json_int_t)setting->least, "maximum", (json_int_t)setting->most);
    case SETTING_DURATION:
        return json_pack("{s:[ss], s:s, s:i, s:i}", "type", "string", "integer", "pattern",
                         "^(0|([0-9.]+(ms|s|m|h|d))+)$", "minimum", 0, "maximum", 0);
    case SETTING_CHOICE:
        return choices_of(setting);
    case SETTING_CHOICES:
        return json_pack("{s:[o{s:s, s:o}]}", "anyOf", choices_of(setting), "type", "array",
                         "items", choices_of(setting));
    case SETTING_LIST:
        return json_pack("{s:[sss*]}", "type", "array", "string",
                         setting->takes_map ? "object" : NULL);
    default:
        return setting->no_effect ? json_object() : json_pack("{s:s}", "type", "string");
    }
}

json_t *schema_build(void)
{
    json_t *schema = must(json_pack(
        "{s:s, s:s, s:{s:b}}", "$schema", "http://json-schema.org/draft-07/schema#", "title",
        "gpuwarden's config file", "patternProperties", "^(x-|\\.|\\$schema$)", true));
    json_object_update_new(schema, new_map());
    for (const struct rule_key *rule = rule_keys; rule->path; rule++)
        put_leaf(schema, rule->path, must(json_loads(rule->schema, 0, NULL)), rule->help,
                 rule->is_required);
    for (const struct setting *setting = setting_table; setting->flag; setting++) {
        struct setting_key key = setting_key(setting);
        AUTO_FREE char *help = setting->no_effect ? xasprintf("No effect: %s.", setting->no_effect)
                                                  : xstrdup(setting->help);
        if (*key.text)
            put_leaf(schema, key.text, must(schema_of(setting)), help, false);
    }
    return schema;
}
