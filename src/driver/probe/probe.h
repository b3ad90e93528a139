/* The probe: the child process that loads NVML, with one thread for each GPU, one for events, and
 * the main one for start-up and then topology. */
#pragma once

/* Returns an exit status if the driver cannot be opened, and otherwise runs until it is killed. */
int probe_main(int argc, char **argv);
