/* Text to a setting's value, by type. */
#include "base/address.h"
#include "base/text.h"
#include "config/setting_table.h"

#include <errno.h>

#define DURATION_MAX_MS (INT64_C(24) * 86400000) /* Under 2^31, as timers and the probe need. */

static bool is_text(const struct setting *setting)
{
    return setting->type == SETTING_PATH || setting->type == SETTING_OPTIONAL_PATH ||
           setting->type == SETTING_ADDRESS || setting->type == SETTING_TEXT ||
           setting->type == SETTING_LIST;
}

void setting_placeholder(const struct setting *setting, char *out, size_t size)
{
    static const char *const by_type[] = {
        [SETTING_PATH] = "PATH", [SETTING_OPTIONAL_PATH] = "PATH", [SETTING_ADDRESS] = "HOST:PORT",
        [SETTING_BOOL] = "",     [SETTING_DURATION] = "DURATION",  [SETTING_CHOICE] = "",
        [SETTING_TEXT] = "TEXT", [SETTING_LIST] = "LIST",          [SETTING_COUNT] = "N",
    };
    text_copy(out, size, by_type[setting->type]);
    for (size_t i = 0; setting->choices && setting->choices[i]; i++)
        text_append(out, size, "%s%s", i ? "|" : "", setting->choices[i]);
}

static int parse_duration(const struct setting *setting, const char *text, int64_t *out,
                          struct error *err)
{
    int64_t ms;
    if (!text_to_duration_ms(text, &ms)) {
        if (*text && !text[strspn(text, "0123456789.")])
            return error_set(err, -EINVAL, "it needs a unit, as in %ss or %sms", text, text);
        return error_set(err, -EINVAL, "expected a duration, such as 500ms, 2s or 1m30s");
    }
    if (ms < setting->least || ms > DURATION_MAX_MS)
        return error_set(err, -EINVAL, "it must be from %s to %s",
                         text_duration(setting->least).text, text_duration(DURATION_MAX_MS).text);
    *out = ms;
    return 0;
}

static int parse_count(const struct setting *setting, const char *text, int64_t *out,
                       struct error *err)
{
    uint64_t count;
    if (!text_to_uint(text, setting->most, &count) || (int64_t)count < setting->least)
        return error_set(err, -EINVAL, "expected a whole number from %jd to %jd",
                         (intmax_t)setting->least, (intmax_t)setting->most);
    *out = (int64_t)count;
    return 0;
}

static int parse_choice(const struct setting *setting, const char *text, int *out,
                        struct error *err)
{
    struct suggestion suggestion = {text};
    for (int i = 0; setting->choices[i]; i++) {
        if (strcasecmp(text, setting->choices[i]) == 0) {
            *out = i;
            return 0;
        }
        suggestion_offer(&suggestion, setting->choices[i]);
    }
    char choices[128];
    setting_placeholder(setting, choices, sizeof(choices));
    if (suggestion.best)
        return error_set(err, -EINVAL, "expected one of %s; did you mean %s?", choices,
                         suggestion.best);
    return error_set(err, -EINVAL, "expected one of %s", choices);
}

int setting_assign(const struct setting *setting, struct settings *settings, const char *text,
                   struct error *err)
{
    void *member = (char *)settings + setting->offset;
    struct address address;

    switch (setting->type) {
    case SETTING_BOOL:
        return text_to_bool(text, member) ? 0 : error_set(err, -EINVAL, "expected true or false");
    case SETTING_DURATION:
        return parse_duration(setting, text, member, err);
    case SETTING_COUNT:
        return parse_count(setting, text, member, err);
    case SETTING_CHOICE:
        return parse_choice(setting, text, member, err);
    case SETTING_PATH:
        if (!*text)
            return error_set(err, -EINVAL, "expected a path, such as %s", setting->initial);
        break;
    case SETTING_ADDRESS:
        if (*text && address_parse(text, &address, err) < 0)
            return err->code;
        break;
    case SETTING_OPTIONAL_PATH:
    case SETTING_TEXT:
    case SETTING_LIST:
        break;
    }
    setting_release(setting, settings);
    *(char **)member = xstrdup(text);
    return 0;
}

void setting_release(const struct setting *setting, struct settings *settings)
{
    char **member = (void *)((char *)settings + setting->offset);
    if (is_text(setting))
        free(STEAL(*member));
}
