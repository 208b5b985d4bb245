// Very many operations at once. TEST_BURST says how many, where the default is too few.

#include "check.h"

// A guest gets the variable even if it is empty.
static int burst(int usual) {
    const char *count = getenv("TEST_BURST");
    return count && *count ? atoi(count) : usual;
}

// Past the receiver's budget each receive takes a round trip, which is slow across two guests.
// The log shows its pace.
CASE(a_burst_of_unmatched_sends_stops_no_barrier) {
    enum { LEN = 2048 };
    int count = burst(100000);
    // Each message starts at another place, so that one out of order shows.
    char *out = pattern(0, LEN + 251), in[LEN];
    double start = MPI_Wtime();
    MPI_Request *sends = malloc(count * sizeof *sends);
    for (int i = 0; rank == 0 && i < count; i++) MPI_Isend(out + i % 251, LEN, MPI_BYTE, RANKS - 1, 0, WORLD, &sends[i]);
    MPI_Barrier(WORLD);
    // Whichever ranks the barrier pairs, this goes behind the burst.
    if (rank == 0) MPI_Send(NULL, 0, MPI_BYTE, RANKS - 1, 1, WORLD);
    for (int i = 0; rank == 0 && i < count; i++) MPI_Wait(&sends[i], MPI_STATUS_IGNORE);
    for (int i = 0; rank == RANKS - 1 && i < count; i++) {
        MPI_Recv(in, LEN, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(memcmp(in, out + i % 251, LEN) == 0);
        if ((i + 1) % (count / 10 + 1) == 0) fprintf(stderr, "%d received after %.2f s\n", i + 1, MPI_Wtime() - start);
    }
    if (rank == RANKS - 1) MPI_Recv(NULL, 0, MPI_BYTE, 0, 1, WORLD, MPI_STATUS_IGNORE);
    free(out), free(sends);
}

// The peak is the whole process's, so this must be a job's only case.
CASE(a_burst_of_puts_takes_little_memory) {
    int count = burst(200000);
    long *words = malloc(count * sizeof *words);
    MPI_Win window;
    for (int i = 0; i < count; i++) words[i] = rank == 0 ? i : -1;
    MPI_Win_create(words, count * sizeof *words, sizeof *words, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    long before = peak_kib();
    for (int i = 0; rank == 0 && i < count; i++) MPI_Put(&words[i], 1, MPI_LONG, RANKS - 1, i, 1, MPI_LONG, window);
    MPI_Win_fence(0, window);
    printf("the peak of rank %d rose by %ld KiB\n", rank, peak_kib() - before);
    CHECK(peak_kib() - before < 64 * 1024);
    for (int i = 0; rank == RANKS - 1 && i < count; i++) CHECK(words[i] == i);
    MPI_Win_free(&window);
    free(words);
}
