/* The state directory's files. state.json is replaced at once, which is enough to outlast the
 * agent. state.json.bak follows with fsync, to outlast the power, and stands in if the first is
 * damaged. */
#pragma once

#include "base/file.h"
#include "base/json.h"

/* Returns the state, which has passed state_check, or NULL if there is none. `damage` gets what was
 * wrong, with a code of 0 if nothing was. Only the owner sets a damaged file aside. */
json_t *store_load(const char *dir, bool is_owner, struct error *damage);

struct file_mark store_mark(const char *dir);

/* A file that was set aside is still there. */
bool store_has_damaged_file(const char *dir);

struct store;

struct store *store_new(const char *dir);

/* Gives the last writes a moment to end. */
void store_free(struct store *store);

/* With `must_be_there`, it returns once the file has been replaced. This is the one place where the
 * agent waits: for half a second at most, and not at all on a disk that is known to be stuck. */
void store_save(struct store *store, const json_t *state, bool must_be_there);

/* Why the last save has not been written; empty if it has, or is about to be. */
void store_problem(struct store *store, char *out, size_t size);
