/* Finds the request that costs placement_choose the most CPU, over one family of topologies.
 * Prints its microseconds, the number of requests tried, and what it asked for. */
#include "placement/placement.h"

#include "base/text.h"

#include <stdio.h>
#include <time.h>

enum {
    SEEDS = 10,  /* Topologies tried in a family that is random. */
    REPEATS = 5, /* The best of these counts, which leaves out interrupts and cold caches. */
    NVLINK_SCORE = 100,
};

struct worst {
    int64_t cpu_ns;
    unsigned requests;
    unsigned size, available, required;
};

/* nrand48 is specified by POSIX, so every machine measures the same requests. */
static unsigned random_below(unsigned limit)
{
    static unsigned short state[3] = {1, 2, 3};
    return nrand48(state) % limit;
}

static uint64_t random_subset(uint64_t set, unsigned size)
{
    while (bit_count(set) > size)
        set &= ~BIT(random_below(PLACEMENT_MAX_GPUS));
    return set;
}

static unsigned pcie_score(unsigned a, unsigned b)
{
    return a / 2 == b / 2 ? 50 : a / 4 == b / 4 ? 40 : a / 8 == b / 8 ? 20 : 10;
}

/* Every set ties, which is the hardest case for a search that prunes. */
static unsigned uniform_score(UNUSED unsigned a, UNUSED unsigned b)
{
    return 18 * NVLINK_SCORE + 10;
}

static unsigned switch_score(unsigned a, unsigned b)
{
    return 18 * NVLINK_SCORE + pcie_score(a, b);
}

static unsigned random_score(UNUSED unsigned a, UNUSED unsigned b)
{
    return random_below(19) * NVLINK_SCORE + 10 * (1 + random_below(6));
}

/* A switch on which some pairs have lost links, and some cannot be read at all. */
static unsigned damaged_score(unsigned a, unsigned b)
{
    unsigned luck = random_below(10);
    return luck == 0 ? 0 : switch_score(a, b) - (luck == 1 ? random_below(19) * NVLINK_SCORE : 0);
}

static const struct family {
    const char *name;
    unsigned (*score)(unsigned a, unsigned b);
    unsigned topologies;
} families[] = {
    {"uniform", uniform_score, 1},
    {"switch", switch_score, 1},
    {"random", random_score, SEEDS},
    {"damaged", damaged_score, SEEDS},
};

static int64_t thread_cpu_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static void measure_request(const struct link_scores *scores, uint64_t available, uint64_t required,
                            unsigned size, struct worst *worst)
{
    int64_t best_ns = INT64_MAX;

    /* Once a request is no worse than the worst so far, more repeats cannot change the result. */
    for (int i = 0; i < REPEATS && best_ns > worst->cpu_ns; i++) {
        int64_t start_ns = thread_cpu_ns();
        uint64_t chosen = placement_choose(scores, available, required, size);
        int64_t took_ns = thread_cpu_ns() - start_ns;

        if (bit_count(chosen) != size || (chosen & ~available) || (required & ~chosen)) {
            fprintf(stderr, "placement-bench: a request for %u GPUs got a wrong set\n", size);
            exit(1);
        }
        best_ns = MIN(best_ns, took_ns);
    }
    if (best_ns > worst->cpu_ns) {
        *worst = (struct worst){best_ns, worst->requests, size, bit_count(available),
                                bit_count(required)};
    }
    worst->requests++;
}

static void measure_sizes(const struct link_scores *scores, uint64_t available, struct worst *worst)
{
    for (unsigned size = 1; size <= bit_count(available); size++) {
        measure_request(scores, available, 0, size, worst);
        measure_request(scores, available, random_subset(available, 1), size, worst);
        measure_request(scores, available, random_subset(available, (size + 1) / 2), size, worst);
    }
}

/* An empty node, and partly taken ones. A large node with only as many GPUs free as the exact
 * search takes is a case of its own. */
static void measure_node(const struct link_scores *scores, unsigned gpus, struct worst *worst)
{
    uint64_t all = low_bits(gpus);

    measure_sizes(scores, all, worst);
    measure_sizes(scores, random_subset(all, 1 + random_below(gpus)), worst);
    if (gpus > PLACEMENT_EXACT_MAX_GPUS)
        measure_sizes(scores, random_subset(all, PLACEMENT_EXACT_MAX_GPUS), worst);
}

static bool measure_family(const char *name, unsigned gpus, struct worst *worst)
{
    const struct family *family = NULL;
    struct link_scores scores = {0};

    for (size_t i = 0; i < ARRAY_LEN(families); i++) {
        if (text_equal(families[i].name, name))
            family = &families[i];
    }
    for (unsigned i = 0; family && i < family->topologies; i++) {
        for (unsigned a = 0; a < gpus; a++) {
            for (unsigned b = 0; b < a; b++)
                scores.pair[a][b] = scores.pair[b][a] = family->score(a, b);
        }
        measure_node(&scores, gpus, worst);
    }
    return family != NULL;
}

static bool read_number(uint64_t max, uint64_t *out)
{
    char word[16];
    return scanf("%15s", word) == 1 && text_to_uint(word, max, out);
}

static bool measure_input(unsigned gpus, struct worst *worst)
{
    struct link_scores scores = {0};
    uint64_t a, b, score;

    for (unsigned i = 0; i < gpus * (gpus - 1) / 2; i++) {
        if (!read_number(gpus - 1, &a) || !read_number(gpus - 1, &b) ||
            !read_number(UINT16_MAX, &score))
            return false;
        scores.pair[a][b] = scores.pair[b][a] = score;
    }
    measure_node(&scores, gpus, worst);
    return true;
}

int main(int argc, char **argv)
{
    struct worst worst = {0};
    uint64_t gpus;

    if (argc != 3 || !text_to_uint(argv[1], PLACEMENT_MAX_GPUS, &gpus) || gpus == 0 ||
        !(text_equal(argv[2], "-") ? measure_input(gpus, &worst)
                                   : measure_family(argv[2], gpus, &worst))) {
        fputs("Usage: placement-bench GPUS uniform|switch|random|damaged|-\n"
              "With \"-\", the input has a line \"A B SCORE\" for each pair.\n",
              stderr);
        return 2;
    }
    printf("%lld %u %u of %u, %u required\n", (long long)(worst.cpu_ns + 999) / 1000,
           worst.requests, worst.size, worst.available, worst.required);
    return 0;
}
