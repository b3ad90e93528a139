/* One row for each setting: its names, its type, its default and its help. */
#pragma once

#include "config/settings.h"

enum setting_type {
    SETTING_PATH,          /* char *, not empty */
    SETTING_OPTIONAL_PATH, /* char * */
    SETTING_ADDRESS,       /* char *, HOST:PORT or empty */
    SETTING_TEXT,          /* char * */
    SETTING_LIST,          /* char *, with commas; a repeated flag adds to it */
    SETTING_COUNT,         /* int64_t */
    SETTING_BOOL,          /* bool */
    SETTING_DURATION,      /* int64_t, in ms */
    SETTING_CHOICE,        /* int, an index into `choices` */
};

struct setting {
    const char *flag;
    enum setting_type type;
    size_t offset; /* In struct settings. */
    unsigned group;
    const char *initial;
    const char *help;
    const char *alias;          /* A second name for the flag. */
    const char *env[2];         /* Variables besides GPUWARDEN_<FLAG>, which beats them. */
    const char *const *choices; /* Ends with NULL. */
    int64_t least, most;        /* For a count. A duration has only the first, in ms. */
};

enum { SETTING_MAX_ROWS = 128 };

extern const struct setting setting_table[]; /* Ends with a NULL flag. */

/* Parses `text` and stores it. The error says what is wrong and what would be right, and leaves it
 * to the caller to say where the text came from. */
int setting_assign(const struct setting *setting, struct settings *settings, const char *text,
                   struct error *err);
void setting_release(const struct setting *setting, struct settings *settings);

/* "DURATION", "auto|always|never" and so on, for help. Empty for a switch. */
void setting_placeholder(const struct setting *setting, char *out, size_t size);
