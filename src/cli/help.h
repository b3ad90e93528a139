#pragma once

#include "cli/command.h"

#include <stdio.h>

/* `commands` ends with NULL. */
void help_overview(FILE *out, const struct command *const *commands);
void help_command(const struct command *command);
