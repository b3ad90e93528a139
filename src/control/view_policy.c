#include "control/view.h"

static bool is_same(struct verdict a, struct verdict b)
{
    return a.severity == b.severity && a.remedy == b.remedy;
}

json_t *view_policy(const struct policy *policy)
{
    json_t *view = must(json_object());
    json_t *checks = json_put_array(view, "checks");
    for (unsigned reason = 0; reason < REASON_COUNT; reason++) {
        struct verdict verdict = policy_for_reason(policy, reason);
        json_t *item = json_add_object(checks);
        verdict_to_json(item, verdict);
        json_put_text(item, "meaning", reasons[reason].meaning);
        json_put_text(item, "next", verdict_next_step(verdict));
    }

    /* XID_MAX stands for all that are not listed. */
    json_t *xids = json_put_array(view, "xids");
    struct verdict others = policy_for_xid(policy, XID_MAX, true);
    for (unsigned xid = 1; xid <= XID_MAX; xid++) {
        struct verdict verdict = policy_for_xid(policy, xid, true);
        if (xid < XID_MAX && !xid_is_known(xid) && is_same(verdict, others))
            continue;
        json_t *item = json_add_object(xids);
        json_put_int(item, "xid", xid);
        verdict_to_json(item, verdict);
        if (verdict.severity == SEVERITY_NOTE) /* It raises no finding. */
            json_object_del(item, "reason");
        json_put_text(item, "meaning", xid_rule(xid)->meaning);
    }
    return view;
}

json_t *view_agent_policy(const struct snapshot *snapshot)
{
    return view_policy(snapshot->health->policy);
}
