/* Known traffic from rank 0 to rank 1, for ci/provider to find in rank 0's counters. */
#include <mpi.h>

enum { ACCESSES = 100, SENDS = 1000 };

int main(int count, char **arguments) {
    int rank, wrong = 0;
    static int memory[ACCESSES], values[SENDS], found[ACCESSES];
    static MPI_Request requests[SENDS];
    static MPI_Status statuses[SENDS];
    MPI_Win window;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);

    for (int index = 0; index < SENDS; index++) {
        values[index] = rank == 0 ? index : -1;
        if (rank == 0) MPI_Isend(&values[index], 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &requests[index]);
        if (rank == 1) MPI_Irecv(&values[index], 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &requests[index]);
    }
    MPI_Waitall(SENDS, requests, statuses);
    for (int index = 0; index < SENDS; index++) wrong |= values[index] != index;

    MPI_Win_create(memory, sizeof memory, sizeof *memory, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    for (int index = 0; rank == 0 && index < ACCESSES; index++) MPI_Put(&values[index], 1, MPI_INT, 1, index, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    for (int index = 0; rank == 0 && index < ACCESSES; index++) MPI_Get(&found[index], 1, MPI_INT, 1, index, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    for (int index = 0; index < ACCESSES; index++) wrong |= (rank == 0 ? found : memory)[index] != index;
    MPI_Win_free(&window);

    /* Only the window with this hint may leave an accumulate to the provider. */
    for (int is_hinted = 0; is_hinted < 2; is_hinted++) {
        MPI_Info hints;
        MPI_Info_create(&hints);
        if (is_hinted) MPI_Info_set(hints, "accumulate_ops", "same_op");
        memory[0] = 0;
        MPI_Win_create(memory, sizeof memory, sizeof *memory, hints, MPI_COMM_WORLD, &window);
        MPI_Win_fence(0, window);
        for (int index = 0; rank == 0 && index < ACCESSES; index++) MPI_Accumulate(&values[2], 1, MPI_INT, 1, 0, 1, MPI_INT, MPI_SUM, window);
        MPI_Win_fence(0, window);
        wrong |= rank == 1 && memory[0] != 2 * ACCESSES;
        MPI_Win_free(&window);
        MPI_Info_free(&hints);
    }
    MPI_Finalize();
    return wrong;
}
