// Runs the named cases in one MPI job, or with no arguments lists them. ci/mpi drives it.
// With `accept FILE` or `connect FILE` it is one of two jobs that meet. With `outlive` a rank dies.

#include "check.h"

int rank, next, previous;
char *program;

static struct {
    const char *name;
    void (*run)(void);
} cases[64];
static int case_count;

void add_case(const char *name, void (*run)(void)) {
    if (case_count == COUNT(cases)) abort();
    cases[case_count].name = name;
    cases[case_count++].run = run;
}

static void run_case(const char *name) {
    int found = 0;
    while (found < case_count && strcmp(cases[found].name, name) != 0) found++;
    CHECK(found < case_count);
    // Keeps one case's messages from another's wildcard receives.
    if (!strstr(name, "first_contact") && !strstr(name, "no_world")) MPI_Barrier(WORLD);
    cases[found].run();
}

int main(int argc, char **argv) {
    if (argc == 1) {
        for (int i = 0; i < case_count; i++) puts(cases[i].name);
        return 0;
    }
    if (strstr(argv[1], "no_world")) {
        run_case(argv[1]);
        printf("rank %d passed\n", rank);
        return 0;
    }
    // The thread level changes what an MPI asks of a provider, so only those cases raise it.
    int wanted = MPI_THREAD_SINGLE, provided, size;
    for (int i = 1; i < argc; i++)
        if (strstr(argv[i], "threads")) wanted = MPI_THREAD_MULTIPLE;
    program = argv[0];
    MPI_Init_thread(&argc, &argv, wanted, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    CHECK(provided >= wanted);
    next = (rank + 1) % size;
    previous = (rank + size - 1) % size;

    MPI_Comm parent;
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) {
        be_spawned(parent);
        return MPI_Finalize();
    }
    if (argc == 3 && (strcmp(argv[1], "accept") == 0 || strcmp(argv[1], "connect") == 0)) {
        meet_another_job(strcmp(argv[1], "accept") == 0, argv[2]);
        return MPI_Finalize();
    }
    if (strcmp(argv[1], "outlive") == 0) outlive_a_peer();
    CHECK(size >= RANKS);
    for (int i = 1; i < argc; i++) run_case(argv[i]);
    MPI_Finalize();
    printf("rank %d passed\n", rank);
    return 0;
}
