/* The kind of value that mig_profiles has: NAME:ID:MIB:MULTIPROCESSORS,... */
#include "base/text.h"
#include "gpusim/keys.h"

#include <errno.h>

/* In the order of NVML's constants. A second plain 1g profile is the one with more memory. */
static const struct {
    unsigned slices;
    const char *suffix;
} shapes[NVML_GPU_INSTANCE_PROFILE_COUNT] = {
    {1, ""},     {2, ""},    {3, ""},    {4, ""},        {7, ""},        {8, ""},
    {6, ""},     {1, "+me"}, {2, "+me"}, {1, ""},        {1, "+gfx"},    {2, "+gfx"},
    {4, "+gfx"}, {1, "-me"}, {2, "-me"}, {1, "+me.all"}, {2, "+me.all"},
};

static bool take_number(char **rest, uint64_t min, uint32_t *out)
{
    uint64_t number;
    if (!*rest || !text_to_uint(strsep(rest, ":"), INT32_MAX, &number) || number < min)
        return false;
    *out = number;
    return true;
}

static bool add_profile(struct sim_profile *profiles, char *item)
{
    const char *name = strsep(&item, ":");
    const char *size = name[0] ? text_after(name + 1, "g.") : NULL;
    const char *suffix = size ? text_after(size + strspn(size, "0123456789"), "gb") : NULL;
    struct sim_profile profile = {.slices = name[0] - '0'};
    if (!suffix || strlen(name) >= sizeof(profile.name) || !take_number(&item, 0, &profile.id) ||
        !take_number(&item, 1, &profile.memory_mib) ||
        !take_number(&item, 1, &profile.multiprocessors) || item)
        return false;
    TEXT_COPY(profile.name, name);
    for (size_t i = 0; i < ARRAY_LEN(shapes); i++) {
        if (!profiles[i].slices && shapes[i].slices == profile.slices &&
            text_equal(shapes[i].suffix, suffix)) {
            profiles[i] = profile;
            return true;
        }
    }
    return false;
}

static int parse_profiles(const struct key *key, const char *text, void *value, struct error *err)
{
    AUTO_FREE char *list = xstrdup(text);
    memset(value, 0, key->size);
    for (char *rest = list[0] ? list : NULL; rest;)
        if (!add_profile(value, strsep(&rest, ",")))
            return error_set(err, -EINVAL,
                             "use a list of NAME:ID:MIB:MULTIPROCESSORS, as in 3g.20gb:9:20096:42");
    return 0;
}

static json_t *render_profiles(const struct key *key UNUSED, const void *value)
{
    const struct sim_profile *profiles = value;
    json_t *list = json_array();
    for (size_t i = 0; i < ARRAY_LEN(shapes); i++)
        if (profiles[i].slices)
            json_array_append_new(list, json_sprintf("%s:%u:%u:%u", profiles[i].name,
                                                     profiles[i].id, profiles[i].memory_mib,
                                                     profiles[i].multiprocessors));
    return list;
}

const struct kind kind_profiles = {parse_profiles, render_profiles};
