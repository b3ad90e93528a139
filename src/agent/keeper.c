#include "agent/keeper.h"

#include "store/state.h"
#include "store/store.h"

#include <errno.h>

/* So a storm of harmless Xids costs a write every ten seconds. */
enum { POLLS_BETWEEN_MINOR_SAVES = 5 };

bool keeper_says_released(struct keeper *keeper, const struct node *node)
{
    struct file_mark mark = store_mark(keeper->dir);
    if (!file_mark_equal(mark, keeper->peeked)) {
        struct error damage;
        AUTO_JSON json_t *state = store_load(keeper->dir, false, &damage);
        keeper->peeked = mark;
        keeper->is_released = state_is_released(state, node);
    }
    return keeper->is_released;
}

bool keeper_load(struct keeper *keeper, bool is_owner, struct node *node, struct health *health)
{
    struct error damage;
    AUTO_JSON json_t *state = store_load(keeper->dir, is_owner, &damage);
    keeper->has_damaged_file = store_has_damaged_file(keeper->dir);
    if (damage.code && (is_owner || damage.code != -EACCES))
        TEXT_COPY(keeper->damage, damage.text);
    else if (keeper->has_damaged_file)
        TEXT_FORMAT(keeper->damage, "%s/state.json.damaged was set aside earlier", keeper->dir);
    if (is_owner)
        keeper->store = store_new(keeper->dir);
    return state && state_apply(state, node, health);
}

static void write_state(struct keeper *keeper, struct health *health, bool must_be_there)
{
    AUTO_JSON json_t *state = state_encode(health);
    store_save(keeper->store, state, must_be_there);
    health->unsaved = UNSAVED_NOTHING;
    keeper->saved_at_ms = health->moment.now_ms;
    keeper->saved_gpus = health->node->known;
}

void keeper_save(struct keeper *keeper, struct health *health)
{
    if (keeper->has_damaged_file && !store_has_damaged_file(keeper->dir)) {
        keeper->has_damaged_file = false;
        keeper->damage[0] = '\0';
    }
    health_report(health, REASON_STATE_DAMAGED, keeper->damage);
    if (!keeper->store)
        return;

    /* A write that failed is tried again as if something minor had changed. */
    bool is_owed = health->unsaved || findings_get(&health->of_node, REASON_STATE_NOT_SAVED);
    if (health->unsaved == UNSAVED_FENCES || keeper->saved_gpus != health->node->known)
        write_state(keeper, health, true);
    else if (is_owed && health->moment.now_ms - keeper->saved_at_ms >=
                            POLLS_BETWEEN_MINOR_SAVES * health->limits.poll_interval_ms)
        write_state(keeper, health, false);

    char problem[400];
    store_problem(keeper->store, problem, sizeof(problem));
    health_report(health, REASON_STATE_NOT_SAVED, problem);
}

void keeper_clear(struct keeper *keeper, struct health *health)
{
    if (keeper->store && health->unsaved)
        write_state(keeper, health, false);
    store_free(STEAL(keeper->store));
}
