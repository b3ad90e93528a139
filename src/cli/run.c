#include "agent/agent.h"
#include "cli/command.h"

static int run(struct settings *settings)
{
    struct error err;
    if (agent_run(settings, &err) == 0)
        return EXIT_SUCCESS;
    complain("%s", err.text);
    return EXIT_FAILURE;
}

const struct command command_run = {
    .name = "run",
    .operands = "",
    .summary = "Run the agent: serve GPUs to the kubelet and watch their health.",
    .details = "Runs the agent in the foreground, logging to stderr, until SIGTERM or SIGINT. It "
               "waits for a driver or a kubelet that is not there yet. If another agent uses the "
               "same state directory, it stands by and takes over when that one exits.",
    .groups = GROUP_AGENT | GROUP_STATE | GROUP_DRIVER,
    .run = run,
};
