/* What every unit test program shares: cmocka, its main, and seeded random numbers. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/text.h"

#include <stdio.h>

#define TEST(name) static void name(UNUSED void **state)

/* With --list, prints the tests' names. With a word, runs those that have it in their name. */
#define UNIT_MAIN(...)                                                       \
    int main(int argc, char **argv)                                          \
    {                                                                        \
        const struct CMUnitTest tests[] = {__VA_ARGS__};                     \
        if (argc > 1 && text_equal(argv[1], "--list")) {                     \
            for (size_t i = 0; i < ARRAY_LEN(tests); i++)                    \
                puts(tests[i].name);                                         \
            return 0;                                                        \
        }                                                                    \
        AUTO_FREE char *filter = xasprintf("*%s*", argc > 1 ? argv[1] : ""); \
        cmocka_set_test_filter(filter);                                      \
        return cmocka_run_group_tests(tests, NULL, NULL);                    \
    }

#define assert_contains(text, part)                          \
    do {                                                     \
        if (!strstr(text, part))                             \
            fail_msg("\"%s\" is not in \"%s\"", part, text); \
    } while (0)

/* SplitMix64, so that a seed gives the same numbers everywhere. */
static inline uint64_t random_next(uint64_t *seed)
{
    uint64_t z = *seed += 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
}

static inline unsigned random_below(uint64_t *seed, unsigned limit)
{
    return random_next(seed) % limit;
}
