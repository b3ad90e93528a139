#include "health/finding.h"

const char *finding_next_step(const struct finding *finding)
{
    if (finding->verdict.severity == SEVERITY_FENCE && finding->verdict.remedy == REMEDY_RESET &&
        finding->latch.is_set && !finding->latch.signs)
        return "Reboot the node, or reset the GPU when no pod uses it: \"gpuwarden driver "
               "release\", "
               "\"nvidia-smi --gpu-reset -i UUID\", \"gpuwarden driver resume\". Nothing that the "
               "driver shows would prove a reset, so after one, run \"gpuwarden unfence --force\" "
               "on it.";
    return verdict_next_step(finding->verdict);
}

const struct finding *findings_get(const struct findings *findings, enum reason reason)
{
    return findings->standing & BIT(reason) ? &findings->by_reason[reason] : NULL;
}

uint64_t findings_fencing(const struct findings *findings)
{
    uint64_t mask = 0;
    FOR_EACH_BIT(reason, findings->standing)
        mask |= findings->by_reason[reason].verdict.severity == SEVERITY_FENCE ? BIT(reason) : 0;
    return mask;
}

uint64_t findings_faults(const struct findings *findings, enum blame blame)
{
    uint64_t mask = 0;
    FOR_EACH_BIT(reason, findings_fencing(findings))
        mask |= reasons[reason].blame == blame ? BIT(reason) : 0;
    return mask;
}

const struct finding *findings_fence(const struct findings *findings)
{
    uint64_t mask = findings_fencing(findings) & ~BIT(REASON_MIG_INSTANCE_FAULT);
    return mask ? &findings->by_reason[__builtin_ctzll(mask)] : NULL;
}
