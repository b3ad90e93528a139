/* Prometheus's text format. */
#pragma once

#include "base/util.h"

#include <event2/buffer.h>

struct family {
    const char *name, *type, *help;
};

struct exposition {
    struct evbuffer *out;
    const struct family *family;
    bool has_header;
};

/* The header is written with the first sample, so a family that has none is absent. */
void exposition_begin(struct exposition *exposition, const struct family *family);

/* After the value come pairs of strings, label and value. */
#define exposition_sample(exposition, value, ...) \
    exposition_write(exposition, "", value, (const char *const[]){__VA_ARGS__ __VA_OPT__(, ) NULL})

/* `suffix` goes after the family's name, as a histogram needs. `labels` ends with a NULL label. */
void exposition_write(struct exposition *exposition, const char *suffix, double value,
                      const char *const *labels);
