#include "cli/tenants_table.h"

#include "cli/terminal.h"

#include <stdio.h>

enum { COLUMNS = 7 };

static void add_owner(struct table *table, const json_t *tenant)
{
    const char *pod = json_get_text(tenant, "pod"), *container = json_get_text(tenant, "container");
    if (*pod)
        table_add(table, STYLE_PLAIN, ALIGN_LEFT, "%s/%s%s%s", json_get_text(tenant, "namespace"),
                  pod, *container ? "/" : "", container);
    else if (*json_get_text(tenant, "pod_uid"))
        table_add(table, STYLE_PLAIN, ALIGN_LEFT, "pod %s", json_get_text(tenant, "pod_uid"));
    else if (*json_get_text(tenant, "container_id"))
        table_add(table, STYLE_PLAIN, ALIGN_LEFT, "container %.12s",
                  json_get_text(tenant, "container_id"));
    else
        table_add(table, STYLE_DIM, ALIGN_LEFT,
                  text_equal(json_get_text(tenant, "standing"), "unknown") ? "-" : "(host)");
}

static void add_amount(struct table *table, int64_t amount, int64_t divisor, const char *unit)
{
    if (amount < 0)
        table_add(table, STYLE_DIM, ALIGN_RIGHT, "-");
    else
        table_add(table, STYLE_PLAIN, ALIGN_RIGHT, "%jd%s", (intmax_t)(amount / divisor), unit);
}

static void add_row(struct table *table, const json_t *gpu, const json_t *tenant)
{
    const char *standing = json_get_text(tenant, "standing");
    bool is_suspect = text_equal(standing, "foreign") || text_equal(standing, "zombie");
    add_amount(table, json_get_int(gpu, "index", -1), 1, "");
    add_amount(table, json_get_int(tenant, "pid", -1), 1, "");
    table_add(table, STYLE_PLAIN, ALIGN_LEFT, "%s",
              *json_get_text(tenant, "process") ? json_get_text(tenant, "process") : "-");
    add_amount(table, json_get_int(tenant, "memory_used_bytes", -1), MIB, " MiB");
    add_amount(table, json_get_int(tenant, "utilization_percent", -1), 1, "%");
    table_add(table, is_suspect ? STYLE_WARN : STYLE_PLAIN, ALIGN_LEFT, "%s", standing);
    add_owner(table, tenant);
}

void tenants_table_print(const json_t *gpus)
{
    static const char *const titles[COLUMNS] = {"GPU",  "PID",      "PROCESS", "MEMORY",
                                                "LOAD", "STANDING", "POD"};
    static const enum alignment alignments[COLUMNS] = {ALIGN_RIGHT, ALIGN_RIGHT, ALIGN_LEFT,
                                                       ALIGN_RIGHT, ALIGN_RIGHT};

    struct table table = {0};
    const json_t *gpu, *tenant;
    size_t i, j;
    json_array_foreach(gpus, i, gpu) {
        json_array_foreach(json_object_get(gpu, "tenants"), j, tenant) {
            while (table.count < COLUMNS)
                table_add(&table, STYLE_BOLD, alignments[table.count], "%s", titles[table.count]);
            add_row(&table, gpu, tenant);
        }
    }
    if (table.count > 0)
        putchar('\n');
    table_flush(&table, COLUMNS);
}
