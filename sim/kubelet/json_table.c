/* json-table: JSON to tab-separated rows, for scripts that run where there is no jq. */
#include "base/text.h"

#include <jansson.h>
#include <stdio.h>

static const json_t *look_up(const json_t *value, const char *path)
{
    AUTO_FREE char *keys = xstrdup(path);
    char *rest = NULL;

    for (char *key = strtok_r(keys, ".", &rest); key; key = strtok_r(NULL, ".", &rest)) {
        uint64_t index;
        bool is_index = json_is_array(value) && text_to_uint(key, SIZE_MAX, &index);
        value = is_index ? json_array_get(value, index) : json_object_get(value, key);
    }
    return value;
}

static void print_cell(const json_t *value)
{
    char text[1024] = "-";

    if (json_is_string(value)) {
        TEXT_COPY(text, json_string_value(value));
    } else if (value) {
        AUTO_FREE char *json = must(json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT));
        TEXT_COPY(text, json);
    }
    fputs(text, stdout);
}

static void print_row(const json_t *row, char **paths)
{
    for (char **path = paths; *path; path++) {
        print_cell(look_up(row, *path));
        putchar(path[1] ? '\t' : '\n');
    }
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fputs("Usage: json-table ROWS COLUMN... <FILE\n\n"
              "Each argument is a path of keys, such as readings.power_watts or gpus.0.tenants.\n"
              "ROWS names an array or one object (\".\" is the whole). A value that is absent\n"
              "prints as \"-\".\n",
              stderr);
        return 2;
    }

    json_error_t error;
    json_auto_t *document = json_loadf(stdin, 0, &error);
    if (!document) {
        fprintf(stderr, "json-table: line %d: %s\n", error.line, error.text);
        return 1;
    }
    const json_t *rows = look_up(document, argv[1]);
    if (!json_is_object(rows) && !json_is_array(rows)) {
        fprintf(stderr, "json-table: the input has no array or object at \"%s\"\n", argv[1]);
        return 1;
    }

    if (json_is_object(rows))
        print_row(rows, argv + 2);
    for (size_t i = 0; i < json_array_size(rows); i++)
        print_row(json_array_get(rows, i), argv + 2);
    return 0;
}
