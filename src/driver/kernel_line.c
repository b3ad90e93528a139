#include "driver/kernel_line.h"

/* A tenant chooses its process's name, and that name appears in Xid lines and at the start of other
 * kernel messages. So every pattern is anchored at the start and is longer than a name's 15 bytes,
 * and what follows the name is sought from the end. */

enum { FIRST_USER_PRIORITY = 8, NUMBER_MAX_DIGITS = 18 };

/* These two pass a NULL along, so that steps can be chained. */
static const char *skip(const char *text, const char *expected)
{
    return text ? text_after(text, expected) : NULL;
}

static const char *skip_number(const char *text, uint64_t *out)
{
    size_t digits = text ? strspn(text, "0123456789") : 0;
    if (digits == 0 || digits > NUMBER_MAX_DIGITS)
        return NULL;
    *out = strtoull(text, NULL, 10);
    return text + digits;
}

static const char *find_last(const char *text, const char *part)
{
    const char *last = NULL;
    for (; (text = strstr(text, part)); text++)
        last = text;
    return last;
}

struct kernel_record kernel_record_parse(const char *line)
{
    struct kernel_record record = {0};
    uint64_t priority = 0;
    const char *rest =
        skip(skip_number(skip(skip_number(line, &priority), ","), &record.sequence), ",");
    if (rest) {
        rest = strchr(rest, ';');
        record.has_sequence = true;
        record.message = rest && priority < FIRST_USER_PRIORITY ? rest + 1 : NULL;
    } else {
        rest = *line == '[' ? skip(strchr(line, ']'), "] ") : NULL;
        record.message = rest ?: line;
    }
    return record;
}

bool kernel_line_is_ours(const char *message)
{
    return text_after(message, "NVRM: ") || text_after(message, "nvidia-nvswitch");
}

/* "(PCI:0000:3b:00 GPU-I:05): 79, " and its older forms. Returns what follows. */
static const char *parse_error_head(const char *text, struct kernel_line *line)
{
    uint64_t number = 0;
    text = skip(text, "(");
    text = text ? pci_parse(skip(text, "PCI:") ?: text, &line->address) : NULL;
    if (skip(text, " GPU-I:")) {
        uint64_t gpu_instance = 0, compute_instance = UINT16_MAX;
        text = skip_number(skip(text, " GPU-I:"), &gpu_instance);
        text = skip_number(skip(text, " GPU-CI:"), &compute_instance) ?: text;
        line->event.names_instance = true;
        line->event.gpu_instance = MIN(gpu_instance, UINT16_MAX);
        line->event.compute_instance = MIN(compute_instance, UINT16_MAX);
    }
    text = skip_number(skip(text, "): "), &number);
    if (!text || (*text && *text != ','))
        return NULL;
    line->event.xid = MIN(number, UINT16_MAX);
    line->is_event = true;
    return text;
}

static void parse_xid(const char *text, struct kernel_line *line)
{
    if (!(text = parse_error_head(text, line)))
        return;
    const char *fatal = find_last(text, " Fatal "), *harmless = find_last(text, " Nonfatal ");
    const char *action = find_last(text, " to 0x");
    line->event.kind = GPU_EVENT_XID;
    line->event.says_fatal = fatal && (!harmless || fatal > harmless);
    if (action)
        line->event.recovery_action = MIN(strtoul(action + strlen(" to "), NULL, 16), UINT8_MAX);
}

static void parse_sxid(const char *text, struct kernel_line *line)
{
    if (!(text = parse_error_head(text, line)))
        return;
    line->event.kind = GPU_EVENT_SXID;
    line->event.says_fatal = skip(text, ", Fatal") != NULL;
}

static void set_lost(struct kernel_line *line, struct pci_address address)
{
    *line = (struct kernel_line){true, true, {.kind = GPU_EVENT_FELL_OFF_BUS}, address};
}

struct kernel_line kernel_line_parse(const char *message, struct pci_address *named)
{
    static const char fallen[] = "NVRM: fallen off the bus and is not responding";

    struct kernel_line line = {0};
    struct pci_address address;
    uint64_t unused;
    const char *rest;

    if ((rest = skip(message, "NVRM: Xid "))) {
        parse_xid(rest, &line);
    } else if ((rest = skip(skip_number(skip(message, "nvidia-nvswitch"), &unused), ": SXid "))) {
        parse_sxid(rest, &line);
    } else if (skip(message, "NVRM: loading NVIDIA UNIX")) {
        line = (struct kernel_line){.is_event = true, .event.kind = GPU_EVENT_DRIVER_LOADED};
    } else if ((rest = skip(message, "NVRM: The NVIDIA GPU ")) && pci_parse(rest, named)) {
        if (strstr(rest, fallen + strlen("NVRM: ")))
            set_lost(&line, STEAL_LEAVING(*named, (struct pci_address){0}));
    } else if (skip(message, fallen) && named->is_known) {
        set_lost(&line, STEAL_LEAVING(*named, (struct pci_address){0}));
    } else if ((rest = skip(message, "NVRM: GPU ")) &&
               (rest = pci_parse(skip(rest, "at ") ?: rest, &address))) {
        if (skip(rest, ": GPU has fallen off the bus") || skip(rest, " has fallen off the bus"))
            set_lost(&line, address);
        else if (skip(rest, ": RmInitAdapter failed"))
            line = (struct kernel_line){.is_complaint = true, .address = address};
    }
    return line;
}
