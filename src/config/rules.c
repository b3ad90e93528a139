#include "config/rules.h"

struct naming_rule *rules_add_naming(struct rules *rules)
{
    rules->naming = xgrow(rules->naming, rules->naming_count, sizeof(*rules->naming));
    rules->naming[rules->naming_count] = (struct naming_rule){0};
    return &rules->naming[rules->naming_count++];
}

struct sharing_rule *rules_add_sharing(struct rules *rules)
{
    rules->sharing = xgrow(rules->sharing, rules->sharing_count, sizeof(*rules->sharing));
    rules->sharing[rules->sharing_count] = (struct sharing_rule){0};
    return &rules->sharing[rules->sharing_count++];
}

void rules_clear(struct rules *rules)
{
    for (unsigned i = 0; i < rules->sharing_count; i++)
        text_list_clear(&rules->sharing[i].devices);
    free(rules->naming);
    free(rules->sharing);
    *rules = (struct rules){0};
}
