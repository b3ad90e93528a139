#include "cli/help.h"

#include "cli/terminal.h"
#include "config/setting_table.h"

void help_overview(FILE *out, const struct command *const *commands)
{
    fputs("gpuwarden offers a node's NVIDIA GPUs to Kubernetes, and keeps pods off sick ones.\n\n"
          "Usage: gpuwarden COMMAND [FLAGS]\n\nCommands:\n",
          out);
    for (; *commands; commands++)
        fprintf(out, "  %-16s%s\n", (*commands)->name, (*commands)->summary);
    fputs(
        "\n\"gpuwarden COMMAND --help\" lists a command's flags. \"gpuwarden --version\" gives the "
        "version.\n",
        out);
}

static void print_setting(const struct setting *setting)
{
    char placeholder[128], help[512];
    setting_placeholder(setting, placeholder, sizeof(placeholder));
    printf("  --%s%s%s\n", setting->flag, *placeholder ? " " : "", placeholder);

    TEXT_COPY(help, setting->help);
    if (*setting->initial && !text_equal(setting->initial, "false"))
        TEXT_APPEND(help, " Default: %s.", setting->initial);
    if (setting->env[0])
        TEXT_APPEND(help, " Also $%s.", setting->env[0]);
    terminal_print_wrapped(8, help);
}

void help_command(const struct command *command)
{
    printf("Usage: gpuwarden %s%s%s [FLAGS]\n\n", command->name, *command->operands ? " " : "",
           command->operands);
    terminal_print_wrapped(0, command->details);
    puts("\nFlags:");
    for (const struct setting *setting = setting_table; setting->flag; setting++) {
        if ((setting->group & command->groups) && !setting->no_effect)
            print_setting(setting);
    }
    puts("\nA flag can also be set in the environment: --state-dir as GPUWARDEN_STATE_DIR, and so "
         "on.");
}
