#include "string_list.h"

#include "base/text.h"

void strings_add(struct strings *strings, const char *text)
{
    strings->items = xreallocarray(strings->items, strings->count + 1, sizeof(char *));
    strings->items[strings->count++] = xstrdup(text);
}

bool strings_contain(const struct strings *strings, const char *text)
{
    for (size_t i = 0; i < strings->count; i++) {
        if (text_equal(strings->items[i], text))
            return true;
    }
    return false;
}

void strings_clear(struct strings *strings)
{
    for (size_t i = 0; i < strings->count; i++)
        free(strings->items[i]);
    free(strings->items);
    *strings = (struct strings){0};
}
