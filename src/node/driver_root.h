#pragma once

/* Where a driver's libraries may be, under its root. Ends with NULL. */
extern const char *const driver_library_dirs[];
