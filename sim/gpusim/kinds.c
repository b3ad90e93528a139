/* The kinds of value that keys have. Each error is the cure; key_parse says what was wrong. */
#include "base/text.h"
#include "gpusim/keys.h"

#include <errno.h>

/* Where strsep is to start on a list. An empty list has no items, not one empty item. */
static char *first_item(char *list)
{
    return list[0] ? list : NULL;
}

static int64_t number_at(const void *value)
{
    return *(const int64_t *)value;
}

static bool to_number(const char *text, int64_t min, int64_t max, int64_t *out)
{
    const char *hex = text_after(text, "0x");
    const char *digits = hex ? hex : text + (text[0] == '-');
    if (!*digits || digits[strspn(digits, hex ? "0123456789abcdefABCDEF" : "0123456789")])
        return false;
    errno = 0;
    int64_t number = strtoll(text, NULL, hex ? 16 : 10);
    if (errno || number < min || number > max)
        return false;
    *out = number;
    return true;
}

static int parse_number(const struct key *key, const char *text, void *value, struct error *err)
{
    if (to_number(text, key->min, key->max, value))
        return 0;
    return error_set(err, -EINVAL, "use a whole number from %lld to %lld", (long long)key->min,
                     (long long)key->max);
}

static json_t *render_number(const struct key *key UNUSED, const void *value)
{
    return json_integer(number_at(value));
}

static json_t *render_hex(const struct key *key UNUSED, const void *value)
{
    return json_sprintf("0x%llx", (unsigned long long)number_at(value));
}

static int parse_flag(const struct key *key UNUSED, const char *text, void *value,
                      struct error *err)
{
    bool flag;
    if (!text_to_bool(text, &flag))
        return error_set(err, -EINVAL, "use true or false");
    *(int64_t *)value = flag;
    return 0;
}

static json_t *render_flag(const struct key *key UNUSED, const void *value)
{
    return json_boolean(number_at(value));
}

/* Choices that are NVML's also go by number, so that a newer driver's values can be staged. */
static int parse_choice(const struct key *key, const char *text, void *value, struct error *err)
{
    char names[200] = "";
    for (int64_t i = 0; i <= key->max; i++) {
        if (!key->choices[i])
            continue;
        if (text_equal(key->choices[i], text)) {
            *(int64_t *)value = i;
            return 0;
        }
        TEXT_APPEND(names, "%s%s", names[0] ? ", " : "", key->choices[i]);
    }
    if (to_number(text, 0, key->required ? key->max : UINT8_MAX, value))
        return 0;
    return error_set(err, -EINVAL, "use one of %s", names);
}

static json_t *render_choice(const struct key *key, const void *value)
{
    int64_t number = number_at(value);
    bool named = number >= 0 && number <= key->max && key->choices[number];
    return named ? json_string(key->choices[number]) : json_integer(number);
}

/* Kept as given, control characters included: a driver's text is input to its clients. */
static int parse_text(const struct key *key, const char *text, void *value, struct error *err)
{
    if (strlen(text) >= key->size || (key->required && !text[0]))
        return error_set(err, -EINVAL, "use text of 1 to %zu bytes", key->size - 1);
    strncpy(value, text, key->size);
    return 0;
}

static json_t *render_text(const struct key *key, const void *value)
{
    AUTO_FREE char *text = must(strndup(value, key->size - 1));
    json_t *exact = text[0] ? json_string(text) : json_null();
    if (exact)
        return exact;
    text_clean(text, strlen(text) + 1);
    return json_string(text);
}

static int parse_driver_version(const struct key *key, const char *text, void *value,
                                struct error *err)
{
    if (text[0] < '1' || text[0] > '9' || !strchr(text, '.') || text[strspn(text, "0123456789.")])
        return error_set(err, -EINVAL, "use a version such as 570.148.08");
    return parse_text(key, text, value, err);
}

/* Stored as CUDA does it: 12.2 is 12020. */
static int parse_version(const struct key *key UNUSED, const char *text, void *value,
                         struct error *err)
{
    AUTO_FREE char *first = xstrdup(text);
    char *second = first;
    uint64_t major, minor;
    strsep(&second, ".");
    if (!second || !text_to_uint(first, 999, &major) || !text_to_uint(second, 99, &minor))
        return error_set(err, -EINVAL, "use MAJOR.MINOR, such as 9.0");
    *(int64_t *)value = major * 1000 + minor * 10;
    return 0;
}

static json_t *render_version(const struct key *key UNUSED, const void *value)
{
    int version = number_at(value);
    return json_sprintf("%d.%d", version / 1000, version % 1000 / 10);
}

static int parse_address(const struct key *key UNUSED, const char *text, void *value,
                         struct error *err)
{
    if (!sim_address_parse(text, value))
        return error_set(err, -EINVAL, "use a bus address such as 0000:3b:00.0");
    return 0;
}

static json_t *render_address(const struct key *key UNUSED, const void *value)
{
    const struct sim_address *address = value;
    return json_sprintf("%04x:%02x:%02x.0", address->domain, address->bus, address->device);
}

static int parse_pcie_path(const struct key *key UNUSED, const char *text, void *value,
                           struct error *err)
{
    AUTO_FREE char *list = xstrdup(text);
    int64_t *path = value;
    unsigned depth = 0;
    for (char *rest = first_item(list), *item; (item = strsep(&rest, "/"));)
        if (depth == SIM_PCIE_DEPTH || !to_number(item, 0, UINT16_MAX, &path[depth++]))
            return error_set(err, -EINVAL, "use up to %d numbers, such as 0/1/0", SIM_PCIE_DEPTH);
    while (depth < SIM_PCIE_DEPTH)
        path[depth++] = SIM_ABSENT;
    return 0;
}

static json_t *render_pcie_path(const struct key *key UNUSED, const void *value)
{
    const int64_t *path = value;
    char text[64] = "";
    for (unsigned i = 0; i < SIM_PCIE_DEPTH && path[i] != SIM_ABSENT; i++)
        TEXT_APPEND(text, "%s%d", i ? "/" : "", (int)path[i]);
    return json_string(text);
}

static const char *const peer_names[] = {
    [-PEER_NONE] = "none", [-PEER_SWITCH] = "switch", [-PEER_UNKNOWN] = "unknown"};

static bool to_peer(const char *text, int64_t *out)
{
    for (*out = PEER_UNKNOWN; *out < 0; ++*out)
        if (text_equal(peer_names[-*out], text))
            return true;
    return to_number(text, 0, SIM_MAX_GPUS - 1, out);
}

static int parse_links(const struct key *key UNUSED, const char *text, void *value,
                       struct error *err)
{
    AUTO_FREE char *list = xstrdup(text);
    struct sim_links *links = memset(value, 0, sizeof(*links));
    for (char *rest = first_item(list), *item; (item = strsep(&rest, ","));) {
        struct sim_link link = {0};
        int64_t count;
        if (!to_peer(strsep(&item, ":"), &link.peer) || !item ||
            !to_number(item, 1, INT_MAX, &count))
            return error_set(
                err, -EINVAL,
                "use PEER:COUNT,... where PEER is a GPU's index, switch, none or unknown");
        if (links->count + count > SIM_MAX_LINKS)
            return error_set(err, -EINVAL, "use at most %d links in all", SIM_MAX_LINKS);
        link.state = link.peer != PEER_NONE;
        while (count-- > 0)
            links->at[links->count++] = link;
    }
    return 0;
}

static json_t *render_links(const struct key *key UNUSED, const void *value)
{
    const struct sim_links *links = value;
    char text[SIM_MAX_LINKS * sizeof("unknown:1,")] = "";
    for (int start = 0, end = 0; start < links->count; start = end) {
        int peer = links->at[start].peer;
        while (end < links->count && links->at[end].peer == peer)
            end++;
        if (peer < 0)
            TEXT_APPEND(text, "%s%s:%d", start ? "," : "", peer_names[-peer], end - start);
        else
            TEXT_APPEND(text, "%s%d:%d", start ? "," : "", peer, end - start);
    }
    return json_string(text);
}

static int parse_functions(const struct key *key, const char *text, void *value, struct error *err)
{
    AUTO_FREE char *list = xstrdup(text);
    memset(value, 0, key->size);
    for (char *rest = first_item(list), *item; (item = strsep(&rest, ","));)
        if (functions_match(item, value, err) < 0)
            return err->code;
    return 0;
}

static int parse_fields(const struct key *key, const char *text, void *value, struct error *err)
{
    AUTO_FREE char *list = xstrdup(text);
    bool *marks = memset(value, 0, key->size);
    for (char *rest = first_item(list), *item; (item = strsep(&rest, ","));) {
        int64_t id;
        if (!to_number(item, 1, SIM_MAX_FIELD_ID, &id))
            return error_set(err, -EINVAL, "use a list of field ids from 1 to %d",
                             SIM_MAX_FIELD_ID);
        marks[id] = true;
    }
    return 0;
}

static json_t *render_marks(const struct key *key, const void *value)
{
    const bool *marks = value;
    json_t *list = json_array();
    for (size_t i = 0; i < key->size; i++)
        if (marks[i])
            json_array_append_new(list, key->kind == &kind_fields
                                            ? json_integer(i)
                                            : json_string(sim_function_name(i)));
    return list;
}

const struct kind kind_number = {parse_number, render_number, .is_number = true};
const struct kind kind_hex = {parse_number, render_hex, .is_number = true};
const struct kind kind_flag = {parse_flag, render_flag, .is_number = true};
const struct kind kind_choice = {parse_choice, render_choice, .is_number = true};
const struct kind kind_version = {parse_version, render_version, .is_number = true};
const struct kind kind_text = {parse_text, render_text};
const struct kind kind_driver_version = {parse_driver_version, render_text};
const struct kind kind_address = {parse_address, render_address};
const struct kind kind_pcie_path = {parse_pcie_path, render_pcie_path};
const struct kind kind_links = {parse_links, render_links};
const struct kind kind_functions = {parse_functions, render_marks};
const struct kind kind_fields = {parse_fields, render_marks};
