#pragma once

#include "base/util.h"

/* Strings that the list owns, in the form that protobuf-c takes. */
struct strings {
    char **items;
    size_t count;
};

#define AUTO_STRINGS __attribute__((cleanup(strings_clear)))

void strings_add(struct strings *strings, const char *text);
bool strings_contain(const struct strings *strings, const char *text);
void strings_clear(struct strings *strings);
