#include "base/error.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

int error_set(struct error *err, int code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(err->text, sizeof(err->text), format, args);
    va_end(args);
    return err->code = code;
}

PRINTF_LIKE(4, 0)
static int join(struct error *err, int code, const char *cause, const char *format, va_list args)
{
    char doing[sizeof(err->text)];
    vsnprintf(doing, sizeof(doing), format, args);
    return error_set(err, code, "%s: %s", doing, cause);
}

int error_from_errno(struct error *err, const char *format, ...)
{
    int number = errno > 0 ? errno : EIO;
    va_list args;
    va_start(args, format);
    int code = join(err, -number, strerror(number), format, args);
    va_end(args);
    return code;
}

int error_wrap(struct error *err, const char *format, ...)
{
    struct error cause = *err;
    va_list args;
    va_start(args, format);
    int code = join(err, cause.code, cause.text, format, args);
    va_end(args);
    return code;
}
