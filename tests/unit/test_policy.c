#include "unit.h"

#include "health/policy.h"

static struct policy policy;
static char skipped[64];

static int parse(const char *rules, const char *disable, const char *enable, struct error *err)
{
    return policy_parse(&policy, (struct policy_text){rules, disable, enable}, skipped,
                        sizeof(skipped), err);
}

TEST(xid_verdicts)
{
    static const struct {
        const char *claim, *rules, *disable, *enable;
        unsigned xid;
        const char *want;
    } cases[] = {
        {"a pod's own bug is only noted", "", "", "", 31, "XidWarning note none"},
        {"a double-bit error earns a reset", "", "", "", 48, "UncorrectableEcc fence reset"},
        {"a reset cannot reach a GPU off the bus", "", "", "", 79, "GpuLost fence reboot"},
        {"a contained error leaves the GPU in service", "", "", "", 94, "ContainedEcc warn none"},
        {"an unknown code never fences", "", "", "", 999, "XidWarning warn none"},
        {"nor one beyond any table", "", "", "", 65535, "XidWarning warn none"},
        {"an NVLink 5 error must say Fatal", "", "", "", 145, "XidWarning note none"},
        {"a listed Xid is ignored", "", " 48, 109 ", "", 48, "XidWarning note reset"},
        {"an unlisted one is not", "", "48,109", "", 119, "FatalXid fence reset"},
        {"all are ignored", "", "ALL", "45", 119, "XidWarning note reset"},
        {"but an enable beats a disable", "", "all", "45", 45, "FatalXid fence reset"},
        {"and a rule beats both", "xid45=warn", "all", "45", 45, "XidWarning warn none"},
        {"a rule sets the remedy", "XID109=Fence/Reboot", "", "", 109, "FatalXid fence reboot"},
        {"a reason's rule reaches its Xids", "FatalXid=warn", "", "", 119, "XidWarning warn reset"},
        {"but not those of tenants", "XidWarning=fence", "", "", 31, "XidWarning note none"},
        {"the last rule wins", "xid62=note,xid62=fence", "", "", 62, "FatalXid fence reset"},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct error err;
        char got[64];
        assert_int_equal(parse(cases[i].rules, cases[i].disable, cases[i].enable, &err), 0);
        struct verdict verdict = policy_for_xid(&policy, cases[i].xid, false);
        TEXT_FORMAT(got, "%s %s %s", reasons[verdict.reason].name, severity_names[verdict.severity],
                    remedy_names[verdict.remedy]);
        if (!text_equal(got, cases[i].want))
            fail_msg("%s: got %s", cases[i].claim, got);
    }
}

TEST(disabling_all_spares_only_the_fences_that_are_not_checks)
{
    struct error err;
    assert_int_equal(parse("", "all,bogus,-1", "", &err), 0);
    assert_string_equal(skipped, "bogus,-1");
    assert_int_equal(policy_for_reason(&policy, REASON_ROW_REMAP_FAILED).severity, SEVERITY_WARN);
    assert_int_equal(policy_for_reason(&policy, REASON_DRIVER_RELEASED).severity, SEVERITY_FENCE);

    assert_int_equal(parse("", "xids", "", &err), 0);
    assert_int_equal(policy_for_reason(&policy, REASON_ROW_REMAP_FAILED).severity, SEVERITY_FENCE);
}

TEST(a_bad_rule_is_named_with_its_cure)
{
    static const char *const cases[][2] = {
        {"PcieDegarded=fence", "did you mean PcieDegraded?"},
        {"xid48", "KEY=SEVERITY"},
        {"xid48=fatal", "note, warn or fence"},
        {"xid48=fence/restart", "none, reset, reboot or replace"},
        {"xid1000=fence", "xid0 to xid999"},
        {"OnProbation=note", "is not a check"},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct error err;
        assert_true(parse(cases[i][0], "", "", &err) < 0);
        assert_contains(err.text, cases[i][0]);
        assert_contains(err.text, cases[i][1]);
    }
}

UNIT_MAIN(cmocka_unit_test(xid_verdicts),
          cmocka_unit_test(disabling_all_spares_only_the_fences_that_are_not_checks),
          cmocka_unit_test(a_bad_rule_is_named_with_its_cure))
