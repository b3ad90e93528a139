#include "base/util.h"

#include <stdio.h>
#include <string.h>

void *must(void *allocated)
{
    if (!allocated) {
        fputs("gpuwarden: out of memory\n", stderr);
        abort();
    }
    return allocated;
}

void *xcalloc(size_t count, size_t size)
{
    return must(calloc(MAX(count, 1), size));
}

void *xreallocarray(void *old, size_t count, size_t size)
{
    return must(reallocarray(old, MAX(count, 1), size));
}

void *xgrow(void *items, size_t count, size_t size)
{
    bool is_full = (count & (count - 1)) == 0;
    return is_full ? xreallocarray(items, 2 * count, size) : items;
}

char *xstrdup(const char *text)
{
    return must(strdup(text));
}

char *xvasprintf(const char *format, va_list args)
{
    char *text = NULL;
    return must(vasprintf(&text, format, args) < 0 ? NULL : text);
}

char *xasprintf(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = xvasprintf(format, args);
    va_end(args);
    return text;
}
