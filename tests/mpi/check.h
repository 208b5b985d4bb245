// What the MPI tests share: assertions, a pattern of bytes, and the list of cases.

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define WORLD MPI_COMM_WORLD

#define CHECK(condition)                                                                    \
    do {                                                                                    \
        if (!(condition)) {                                                                 \
            fprintf(stderr, "%s:%d: rank %d: not so: %s\n", __FILE__, __LINE__, rank, #condition); \
            MPI_Abort(WORLD, 1);                                                            \
        }                                                                                   \
    } while (0)

// Every case but one runs on four ranks. `next` and `previous` are this rank's neighbours in a ring.
enum { RANKS = 4, LARGE = 300000 };
extern int rank, next, previous;
extern char *program;

// Empty, injected, one frame, several frames, and read by the receiver.
static const int sizes[] = {0, 8, 3000, 20000, LARGE};

static inline char pattern_at(int seed, int index) { return (char)(seed * 37 + index % 251); }

// A new buffer, which the caller frees.
static inline char *pattern(int seed, int len) {
    char *bytes = malloc(len + 1);
    for (int i = 0; i < len; i++) bytes[i] = pattern_at(seed, i);
    return bytes;
}

static inline int has_pattern(const char *bytes, int seed, int len) {
    for (int i = 0; i < len; i++)
        if (bytes[i] != pattern_at(seed, i)) return 0;
    return 1;
}

static inline int count_of(const MPI_Status *status, MPI_Datatype type) {
    int count;
    MPI_Get_count(status, type, &count);
    return count;
}

static inline long peak_kib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

void add_case(const char *name, void (*run)(void));

#define CASE(name)                                                              \
    static void name(void);                                                     \
    __attribute__((constructor)) static void add_##name(void) { add_case(#name, name); } \
    static void name(void)

// What a process that MPI_Comm_spawn started does.
void be_spawned(MPI_Comm parent);

// What each of two jobs does that were started apart. The one that accepts leaves its port in the file.
void meet_another_job(int accepts, const char *file);

// Rank 1 dies. Rank 0 prints the errors of a receive from it and of a send to it. Neither returns.
void outlive_a_peer(void);
