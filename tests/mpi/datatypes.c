// Derived datatypes whose two ends are cut differently, and those of large messages.

#include "check.h"

#ifdef OPEN_MPI
// Where the bytes of one element lie: blocks of these lengths, in turn, with a byte between them.
struct shape {
    int lengths[6];
};

// Bytes for an odd length and doubles for the others, so that a frame can end inside an element.
static MPI_Datatype shaped(const struct shape *shape, int *size) {
    MPI_Datatype types[6], fields, type;
    MPI_Aint places[6], extent = 0;
    int counts[6], blocks = 0;
    for (*size = 0; blocks < 6 && shape->lengths[blocks]; blocks++) {
        int len = shape->lengths[blocks];
        types[blocks] = len % 8 ? MPI_BYTE : MPI_DOUBLE, counts[blocks] = len % 8 ? len : len / 8;
        places[blocks] = extent, extent += len + 1, *size += len;
    }
    MPI_Type_create_struct(blocks, counts, places, types, &fields);
    MPI_Type_create_resized(fields, 0, extent, &type);
    MPI_Type_free(&fields);
    MPI_Type_commit(&type);
    return type;
}

// A new buffer with a message of `len` bytes in that shape, and zeros everywhere else.
static char *spread(const struct shape *shape, int seed, int len, int room) {
    char *memory = calloc(room, 1), *at = memory;
    for (int done = 0, block = 0; done < len; at++, block = block < 5 && shape->lengths[block + 1] ? block + 1 : 0)
        for (int i = 0; i < shape->lengths[block] && done < len; i++) *at++ = pattern_at(seed, done++);
    return memory;
}

// The ends' signatures differ, which MPI forbids and MPICH notices.
CASE(short_and_long_blocks_meet_in_every_pairing) {
    enum { ROOM = 2 * LARGE };
    static const struct shape shapes[] = {{{8}}, {{3, 16, 1}}, {{40000}}, {{5, 40001, 24, 20000, 7}}};
    char *in = malloc(ROOM);
    for (int i = 0; i < COUNT(shapes) * COUNT(shapes); i++) {
        const struct shape *from = &shapes[i / COUNT(shapes)], *to = &shapes[i % COUNT(shapes)];
        int out_size, in_size;
        MPI_Datatype out_type = shaped(from, &out_size), in_type = shaped(to, &in_size);
        int count = 200000 / out_size, len = count * out_size, in_count = len / in_size + 1;
        // To the next rank: posted early, and as a matched probe. Then to this rank itself.
        for (int way = 0; way < 3; way++) {
            int target = way < 2 ? next : rank, source = way < 2 ? previous : rank;
            char *out = spread(from, rank, len, ROOM), *expected = spread(to, source, len, ROOM);
            MPI_Request requests[2];
            MPI_Status statuses[2];
            MPI_Message message;
            memset(in, 0, ROOM);
            if (way != 1) MPI_Irecv(in, in_count, in_type, source, i, WORLD, &requests[0]);
            MPI_Isend(out, count, out_type, target, i, WORLD, &requests[1]);
            if (way == 1) {
                MPI_Mprobe(source, i, WORLD, &message, MPI_STATUS_IGNORE);
                MPI_Imrecv(in, in_count, in_type, &message, &requests[0]);
            }
            MPI_Waitall(2, requests, statuses);
            CHECK(count_of(&statuses[0], MPI_BYTE) == len && memcmp(in, expected, ROOM) == 0);
            free(out), free(expected);
        }
        MPI_Type_free(&out_type), MPI_Type_free(&in_type);
    }
    free(in);
}
#endif

CASE(a_matched_receive_fills_a_strided_datatype) {
    for (int i = 1; i < COUNT(sizes); i++) {
        int len = sizes[i];
        char *out = pattern(rank, len), *in = calloc(LARGE, 2);
        MPI_Datatype spaced;
        MPI_Request send;
        MPI_Message message;
        MPI_Type_vector(len, 1, 2, MPI_BYTE, &spaced);
        MPI_Type_commit(&spaced);
        MPI_Isend(out, len, MPI_BYTE, next, 0, WORLD, &send);
        MPI_Mprobe(previous, 0, WORLD, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(in, 1, spaced, &message, MPI_STATUS_IGNORE);
        for (int j = 0; j < len; j++) CHECK(in[2 * j] == pattern_at(previous, j) && in[2 * j + 1] == 0);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        MPI_Type_free(&spaced);
        free(out), free(in);
    }
}

// Rank 0 sends every other block of 64 MiB. The peak is the whole process's, so each case is its job's only one.
static void send_every_other_block(int words) {
    enum { WORDS = 4 << 20 };
    if (rank != 0 && rank != RANKS - 1) return;
    long *memory = malloc(2 * WORDS * sizeof *memory);
    MPI_Datatype type;
    MPI_Type_vector(WORDS / words, words, 2 * words, MPI_LONG, &type);
    MPI_Type_commit(&type);
    for (int i = 0; i < 2 * WORDS; i++) memory[i] = rank == 0 ? i : -1;
    long before = peak_kib();
    if (rank == 0) MPI_Send(memory, 1, type, RANKS - 1, 0, WORLD);
    else MPI_Recv(memory, 1, type, 0, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(peak_kib() - before < 16 * 1024);
    for (int i = 0; rank != 0 && i < 2 * WORDS; i++) CHECK(memory[i] == (i / words % 2 ? -1 : i));
    MPI_Type_free(&type);
    free(memory);
}

CASE(pml_copies_no_whole_message_of_short_blocks) { send_every_other_block(1); }

// ci/mpi reads from the counters that they were not packed.
CASE(pml_moves_long_blocks_in_place) { send_every_other_block(1 << 15); }

// Nor are these, which on verbs must be longer for that.
CASE(pml_moves_a_local_message_of_24_kib_in_place) {
    const char *transport = getenv("VERBLINE_TRANSPORT");
    int len = transport && strcmp(transport, "verbs") == 0 ? 64 << 10 : 24 << 10;
    char *out = pattern(rank, len), *in = malloc(len);
    for (int i = 0; i < 16; i++) {
        MPI_Sendrecv(out, len, MPI_BYTE, next, 0, in, len, MPI_BYTE, previous, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(has_pattern(in, previous, len));
    }
    free(out), free(in);
}
