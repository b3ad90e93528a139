#include "metrics/exposition.h"

#include <inttypes.h>
#include <string.h>

static void add_text(struct evbuffer *out, const char *text)
{
    evbuffer_add(out, text, strlen(text));
}

static void add_label_value(struct evbuffer *out, const char *value)
{
    for (;;) {
        size_t plain = strcspn(value, "\"\\\n");
        evbuffer_add(out, value, plain);
        if (!value[plain])
            return;
        evbuffer_add(out, (char[]){'\\', value[plain] == '\n' ? 'n' : value[plain]}, 2);
        value += plain + 1;
    }
}

void exposition_begin(struct exposition *exposition, const struct family *family)
{
    exposition->family = family;
    exposition->has_header = false;
}

void exposition_write(struct exposition *exposition, const char *suffix, double value,
                      const char *const *labels)
{
    struct evbuffer *out = exposition->out;
    const struct family *family = exposition->family;
    if (!exposition->has_header)
        evbuffer_add_printf(out, "# HELP %s %s\n# TYPE %s %s\n", family->name, family->help,
                            family->name, family->type);
    exposition->has_header = true;

    add_text(out, family->name);
    add_text(out, suffix);
    for (const char *const *label = labels; *label; label += 2) {
        add_text(out, label == labels ? "{" : ",");
        add_text(out, label[0]);
        add_text(out, "=\"");
        add_label_value(out, label[1]);
        add_text(out, label[2] ? "\"" : "\"}");
    }
    if (value >= 0 && value < 0x1p63 && value == (double)(int64_t)value)
        evbuffer_add_printf(out, " %" PRId64 "\n", (int64_t)value);
    else
        evbuffer_add_printf(out, " %.12g\n", value);
}
